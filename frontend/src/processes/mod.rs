//! The sessions of this frontend, for SHOW PROCESSLIST and KILL.

mod running;

use std::{
    collections::BTreeMap,
    future::pending,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicU32, AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use arrow::array::RecordBatch;
use hearth_query::text::{excerpt, redact};
use hearth_types::{Code, Error, NodeId, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, watch};

pub(crate) use self::running::interruption;
use crate::{
    node::Node,
    observe::{Filters, History, QueryId},
};

const SHOWN_CHARS_MAX: usize = 1_024;
/// The low bits of a session's id count, and the rest say whose it is. Some clients take an id for signed.
const COUNTER_BITS: u32 = 20;
const TAGS: u64 = 1 << (31 - COUNTER_BITS);
/// Each blocks a thread, and the runtime would stop if it had none to spare.
pub(crate) const GATHERERS_MAX: usize = 64;
const NOT_OWNER: Code = Code(1095);

type Registry = Mutex<BTreeMap<u32, Weak<Process>>>;

pub(crate) struct Processes {
    node: OnceLock<Weak<Node>>,
    by_id: Arc<Registry>,
    last_id: AtomicU32,
    started: Instant,
    sessions: AtomicU64,
    statements: AtomicU64,
    pub history: History,
    pub filters: Filters,
    /// For the statements that wait for other frontends, and for those that measure readiness.
    pub gatherers: [Semaphore; 2],
}

struct Activity {
    database: Option<String>,
    /// `None` between statements.
    statement: Option<(QueryId, Arc<str>)>,
    since: Instant,
    /// The tables that were made for this statement.
    gathered: BTreeMap<String, RecordBatch>,
    /// It has seen those from before this statement.
    kills: watch::Receiver<bool>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Listed {
    pub id: u32,
    pub user: String,
    pub database: Option<String>,
    pub statement: Option<(QueryId, String)>,
    pub elapsed: Duration,
}

pub(crate) struct Process {
    pub id: u32,
    pub user: Arc<str>,
    /// It runs statements for another's statement, and is neither listed nor recorded.
    pub is_assistant: bool,
    activity: Mutex<Activity>,
    /// Sent by each KILL. It says whether the connection is to end too.
    kills: watch::Sender<bool>,
    registry: Arc<Registry>,
}

/// A statement as others may see it.
pub(crate) fn shown(sql: &str) -> String {
    redact(&excerpt(sql, SHOWN_CHARS_MAX)).into_owned()
}

fn tag(frontend: NodeId) -> u32 {
    (frontend.0.wrapping_sub(1) % TAGS) as u32
}

pub(crate) fn may_have_issued(frontend: NodeId, id: u32) -> bool {
    id >> COUNTER_BITS == tag(frontend)
}

impl Default for Processes {
    fn default() -> Self {
        let (node, by_id, last_id, sessions, statements, history, filters) = Default::default();
        let gatherers = [GATHERERS_MAX; 2].map(Semaphore::new);
        Self { node, by_id, last_id, started: Instant::now(), sessions, statements, history, filters, gatherers }
    }
}

impl Processes {
    /// Statements are recorded from now on, by the node's settings.
    pub fn attach(&self, node: &Arc<Node>) {
        self.node.get_or_init(|| Arc::downgrade(node));
    }

    /// An id that no session in the cluster has.
    pub fn next_id(&self, frontend: NodeId) -> u32 {
        loop {
            let count = self.last_id.fetch_add(1, Ordering::Relaxed) % (1 << COUNTER_BITS);
            let id = tag(frontend) << COUNTER_BITS | count;
            if id != 0 && !self.by_id.lock().contains_key(&id) {
                return id;
            }
        }
    }

    pub fn add(&self, id: u32, user: Arc<str>) -> Arc<Process> {
        let process = Process::new(id, user, false, self.by_id.clone());
        self.by_id.lock().insert(id, Arc::downgrade(&process));
        self.sessions.fetch_add(1, Ordering::Relaxed);
        process
    }

    /// One user's, or everyone's.
    pub fn list(&self, owner: Option<&str>) -> Vec<Listed> {
        // The last reference to a process must not be dropped under the lock, which its drop takes.
        let all: Vec<_> = self.by_id.lock().values().cloned().collect();
        let listed = |process: Arc<Process>| {
            let Activity { database, statement, since, .. } = &*process.activity.lock();
            let (user, statement) =
                (process.user.to_string(), statement.as_ref().map(|(id, sql)| (*id, sql.to_string())));
            Listed { id: process.id, user, database: database.clone(), statement, elapsed: since.elapsed() }
        };
        all.iter().filter_map(Weak::upgrade).filter(|process| process.is_of(owner)).map(listed).collect()
    }

    pub fn status(&self) -> [(&'static str, u64); 6] {
        let all = self.list(None);
        [
            ("Connections", self.sessions.load(Ordering::Relaxed)),
            ("Questions", self.statements.load(Ordering::Relaxed)),
            ("Slow_queries", self.history.slow_count()),
            ("Threads_connected", all.len() as u64),
            ("Threads_running", all.iter().filter(|session| session.statement.is_some()).count() as u64),
            ("Uptime", self.started.elapsed().as_secs()),
        ]
    }

    /// Returns whether the session is here.
    pub fn kill(&self, id: u32, only_query: bool, owner: Option<&str>) -> Result<bool> {
        let process = self.by_id.lock().get(&id).and_then(Weak::upgrade);
        let Some(process) = process else { return Ok(false) };
        if !process.is_of(owner) {
            return Err(Error::coded(NOT_OWNER, format_args!("You are not owner of thread {id}")));
        }
        process.kills.send_modify(|ends_connection| *ends_connection |= !only_query);
        Ok(true)
    }

    pub fn count_statement(&self) {
        self.statements.fetch_add(1, Ordering::Relaxed);
    }
}

impl Process {
    fn new(id: u32, user: Arc<str>, is_assistant: bool, registry: Arc<Registry>) -> Arc<Self> {
        let (database, gathered, (kills, seen)) = (Some("default".into()), BTreeMap::new(), watch::channel(false));
        let activity = Mutex::new(Activity { database, statement: None, since: Instant::now(), gathered, kills: seen });
        Arc::new(Self { id, user, is_assistant, activity, kills, registry })
    }

    pub fn assistant(&self) -> Arc<Self> {
        Self::new(self.id, self.user.clone(), true, self.registry.clone())
    }

    fn is_of(&self, owner: Option<&str>) -> bool {
        owner.is_none_or(|owner| *self.user == *owner)
    }

    pub fn is_running(&self) -> bool {
        self.activity.lock().statement.is_some()
    }

    /// A statement that names the table again gets the same rows, at no more cost.
    pub fn once_per_statement(&self, table: &str, gather: impl FnOnce() -> Result<RecordBatch>) -> Result<RecordBatch> {
        if let Some(rows) = self.activity.lock().gathered.get(table) {
            return Ok(rows.clone());
        }
        gather().inspect(|rows| drop(self.activity.lock().gathered.insert(table.to_owned(), rows.clone())))
    }

    /// Resolves once there has been a KILL of either kind since the statement started.
    pub async fn interrupted(&self) {
        let mut kills = self.activity.lock().kills.clone();
        let _ = kills.changed().await;
    }

    pub fn set_database(&self, database: &Option<String>) {
        self.activity.lock().database.clone_from(database);
    }

    pub fn killed(&self) -> impl Future<Output = ()> + use<> {
        let mut kills = self.kills.subscribe();
        async move {
            // The sender goes when the session is reset, which is no KILL.
            if kills.wait_for(|ends_connection| *ends_connection).await.is_err() {
                pending().await
            }
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let mut registry = self.registry.lock();
        // After a reset, the id is already another's.
        if registry.get(&self.id).is_some_and(|listed| std::ptr::eq(listed.as_ptr(), self)) {
            registry.remove(&self.id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observe::{Ended, Kind};

    #[test]
    fn a_user_sees_and_kills_only_their_own_sessions_and_slow_statements() {
        let processes = Processes::default();
        let sessions = [(1, "ann"), (2, "bob")].map(|(id, user)| processes.add(id, user.into()));
        for Process { id, user, .. } in sessions.iter().map(Arc::as_ref) {
            let (database, sql, elapsed, rows, error) = Default::default();
            let ended =
                Ended { id: None, kind: Kind::Read, connection_id: *id, user, database, sql, elapsed, rows, error };
            processes.history.record(ended, Duration::ZERO);
        }
        for (owner, ids) in [(Some("ann"), &[1][..]), (Some("eve"), &[]), (None, &[1, 2])] {
            assert_eq!(Vec::from_iter(processes.list(owner).iter().map(|session| session.id)), ids);
            assert_eq!(Vec::from_iter(processes.history.slow(owner).iter().map(|slow| slow.connection_id)), ids);
        }
        assert_eq!(processes.kill(2, false, Some("ann")).unwrap_err().code, NOT_OWNER);
        assert!(!*sessions[1].kills.borrow());
        assert_eq!((processes.kill(1, false, Some("ann")), processes.kill(2, false, None)), (Ok(true), Ok(true)));
        assert!(sessions.iter().all(|session| *session.kills.borrow()));
    }

    #[test]
    fn an_id_names_its_frontend_and_is_not_issued_again_while_in_use() {
        let (processes, frontend) = (Processes::default(), NodeId(3));
        let first = processes.add(processes.next_id(frontend), "root".into());
        assert!(may_have_issued(frontend, first.id) && !may_have_issued(NodeId(2), first.id));
        processes.last_id.store(1 << COUNTER_BITS, Ordering::Relaxed);
        assert_eq!(processes.next_id(frontend), first.id + 1);
    }
}
