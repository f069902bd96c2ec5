//! The sessions of this frontend, for SHOW PROCESSLIST and KILL. A statement is stopped by dropping its work.

use std::{
    collections::BTreeMap,
    future::pending,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use hearth_query::text::{excerpt, redact};
use hearth_types::{Code, Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::Outcome;

const SHOWN_CHARS_MAX: usize = 1_024;

type Registry = Mutex<BTreeMap<u32, Weak<Process>>>;

pub(crate) struct Processes {
    by_id: Arc<Registry>,
    started: Instant,
    sessions: AtomicU64,
    statements: AtomicU64,
}

#[derive(Clone)]
pub(crate) struct Activity {
    pub user: Arc<str>,
    pub database: Option<String>,
    /// `None` between statements.
    pub statement: Option<String>,
    pub since: Instant,
}

pub(crate) struct Process {
    pub id: u32,
    pub user: Arc<str>,
    activity: Mutex<Activity>,
    /// Sent by each KILL. It says whether the connection is to end too.
    kills: watch::Sender<bool>,
    registry: Arc<Registry>,
}

/// A statement, from its start until its last row is read.
pub(crate) struct Running {
    process: Arc<Process>,
    kills: watch::Receiver<bool>,
    deadline: Option<Instant>,
}

impl Default for Processes {
    fn default() -> Self {
        Self { by_id: Arc::default(), started: Instant::now(), sessions: 0.into(), statements: 0.into() }
    }
}

impl Processes {
    pub fn add(&self, id: u32, user: Arc<str>) -> Arc<Process> {
        let activity =
            Mutex::new(Activity { user: user.clone(), database: None, statement: None, since: Instant::now() });
        let process =
            Arc::new(Process { id, user, activity, kills: watch::Sender::new(false), registry: self.by_id.clone() });
        self.by_id.lock().insert(id, Arc::downgrade(&process));
        self.sessions.fetch_add(1, Ordering::Relaxed);
        process
    }

    pub fn list(&self) -> Vec<(u32, Activity)> {
        // The last reference to a process must not be dropped under the lock, which its drop takes.
        let all: Vec<_> = self.by_id.lock().values().cloned().collect();
        all.iter().filter_map(Weak::upgrade).map(|process| (process.id, process.activity.lock().clone())).collect()
    }

    pub fn status(&self) -> [(&'static str, u64); 5] {
        let all = self.list();
        [
            ("Connections", self.sessions.load(Ordering::Relaxed)),
            ("Questions", self.statements.load(Ordering::Relaxed)),
            ("Threads_connected", all.len() as u64),
            ("Threads_running", all.iter().filter(|(_, activity)| activity.statement.is_some()).count() as u64),
            ("Uptime", self.started.elapsed().as_secs()),
        ]
    }

    pub fn kill(&self, id: u32, only_query: bool) -> Result<()> {
        let process = self.by_id.lock().get(&id).and_then(Weak::upgrade);
        let process =
            process.ok_or_else(|| Error::coded(Code::UNKNOWN_THREAD, format_args!("Unknown thread id: {id}")))?;
        process.kills.send_modify(|ends_connection| *ends_connection |= !only_query);
        Ok(())
    }

    pub fn count_statement(&self) {
        self.statements.fetch_add(1, Ordering::Relaxed);
    }

    pub fn start(&self, process: &Arc<Process>, sql: &str, time_max: Option<Duration>) -> Running {
        // Before it is listed, so that a KILL of what is listed is never missed.
        let (kills, now) = (process.kills.subscribe(), Instant::now());
        let mut activity = process.activity.lock();
        (activity.statement, activity.since) = (Some(redact(&excerpt(sql, SHOWN_CHARS_MAX)).into_owned()), now);
        Running { process: process.clone(), kills, deadline: time_max.map(|time| now + time) }
    }
}

impl Process {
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

impl Running {
    pub async fn finish<T>(&mut self, writes: bool, work: impl Future<Output = Result<T>>) -> Result<T> {
        let late = async {
            match self.deadline {
                Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
                None => pending().await,
            }
        };
        let interrupted = "Query execution was interrupted";
        tokio::select! {
            biased;
            _ = self.kills.changed() => Err(match writes {
                false => Error::coded(Code::INTERRUPTED, interrupted),
                true => Error {
                    kind: ErrorKind::OutcomeUnknown,
                    code: Code::INTERRUPTED,
                    message: format!("{interrupted}. It changed nothing, unless it had begun to commit"),
                },
            }),
            () = late => Err(Error::coded(Code::TIMEOUT, format_args!("{interrupted}: max_execution_time has passed"))),
            result = work => result,
        }
    }

    /// Goes on watching while the rows are read.
    pub fn watch(self, outcome: Outcome) -> Outcome {
        let Outcome::Rows { columns, batches } = outcome else { return outcome };
        let batches = stream::try_unfold(
            (self, batches),
            async |(mut running, mut batches): (Self, hearth_query::plan::Batches)| {
                let next = running.finish(false, async { batches.next().await.transpose() }).await?;
                Ok(next.map(|batch| (batch, (running, batches))))
            },
        );
        Outcome::Rows { columns, batches: batches.boxed() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let mut activity = self.process.activity.lock();
        (activity.statement, activity.since) = (None, Instant::now());
    }
}
