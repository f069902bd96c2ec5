//! The replicated keyspace, and the way that a request takes through it.
//!
//! A batch names the version that it follows, and applies to no other. So safety never rests on who believes that it
//! leads: a deposed leader's batch is refused, and its requests are run again.

mod executor; // Runs requests on the leader, and commits their effects.
mod export; // For backups.
mod forward; // From any other member to the leader.
mod machine; // The committed keyspace.
mod request;
mod subscribers;
mod waiters; // Blocked readers.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use bytes::Bytes;
use hearth_consensus::{Group, GroupOptions, Transport};
use hearth_storage::disk::Disk;
use hearth_types::{Error, ErrorKind, NodeId, Result, codec};
use tokio::runtime::Handle;

use self::{executor::Executor, forward::Forwarder, machine::Machine, request::Request};
pub(crate) use self::{
    request::{Step, Watch},
    subscribers::{Inbox, Subscribers, Topic},
};
use crate::{
    Blob, Permit, Reply,
    commands::Draft,
    keyspace::{Db, Keyspace, Lifetimes},
};

/// How long a request looks for a leader. Several elections fit in it.
const LEADER_WAIT_MAX: Duration = Duration::from_secs(8);
const RETRY_DELAY: Duration = Duration::from_millis(10);

/// Unix time in milliseconds.
pub type Clock = Arc<dyn Fn() -> u64 + Send + Sync>;

pub fn system_clock() -> Clock {
    Arc::new(|| SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64))
}

pub struct StoreOptions {
    pub group: GroupOptions,
    /// Carries requests to the leader's [`Store::receive`].
    pub forwarding: Arc<dyn Transport>,
    /// Where commits and forwarded requests are awaited.
    pub runtime: Handle,
    pub clock: Clock,
    /// The leader's is the one that counts, as for the next.
    pub memory_bytes_max: u64,
    pub script_time_max: Duration,
}

pub struct Store {
    executor: Executor,
    forwarder: Forwarder,
    group: Arc<Group<Machine>>,
    pub(crate) machine: Arc<Machine>,
    node: NodeId,
    clock: Clock,
    pub(crate) memory_bytes_max: u64,
    pub(crate) script_time_max: Duration,
}

impl Store {
    pub async fn open(disk: Arc<dyn Disk>, options: StoreOptions) -> Result<Arc<Self>> {
        let machine = Arc::new(Machine::default());
        let group = Arc::new(Group::open(disk, options.group.clone(), machine.clone()).await?);
        Ok(Arc::new(Self {
            executor: Executor::start(group.clone(), machine.clone(), &options)?,
            forwarder: Forwarder::start(group.clone(), &options),
            node: options.group.node,
            clock: options.clock,
            memory_bytes_max: options.memory_bytes_max,
            script_time_max: options.script_time_max,
            group,
            machine,
        }))
    }

    /// For its messages, its members and its end. Only the store proposes to it.
    pub fn group(&self) -> &Group<Machine> {
        &self.group
    }

    /// Answers the requests that another member has forwarded.
    pub async fn receive(&self, message: Bytes) -> Result<Bytes> {
        let requests: Vec<Request> = codec::decode(&message)?;
        let outcomes = futures::future::join_all(requests.into_iter().map(|request| self.executor.run(request))).await;
        // The requests have run, so this must not look like a refusal.
        codec::encode(&outcomes).map(Bytes::from).map_err(Error::outcome_unknown)
    }

    /// Runs one command in database 0. A blocking one does not wait.
    pub async fn call(&self, words: Vec<Blob>, permit: &Permit) -> Result<Reply> {
        match self.run_with(Step::Transaction([].into(), [words].into()), permit).await? {
            Reply::Array(mut replies) => replies.pop().map_or(Ok(Reply::Null), Reply::into_result),
            other => Ok(other),
        }
    }

    /// Does nothing if this member has these rules already, or later ones.
    pub async fn set_lifetimes(&self, lifetimes: Lifetimes) -> Result<()> {
        let known = self.machine.current().lifetimes.clone();
        if known.revision >= lifetimes.revision || known.by_prefix == lifetimes.by_prefix {
            return Ok(());
        }
        self.run_one(Step::Lifetimes(lifetimes)).await.map(drop)
    }

    pub(crate) async fn run_one(&self, step: Step) -> Result<Reply> {
        self.run_with(step, &Permit::ALL).await
    }

    async fn run_with(&self, step: Step, permit: &Permit) -> Result<Reply> {
        self.run(Db(0), &[step], permit).await?.pop().map_or(Ok(Reply::Null), Reply::into_result)
    }

    /// A keyspace with every write that was acknowledged, anywhere, before this call.
    pub(crate) async fn keyspace(&self) -> Result<Arc<Keyspace>> {
        self.group.read_barrier().await?;
        Ok(self.machine.current())
    }

    /// Runs a blocked command again. It has seen `version` since it arrived, so a read of that or any later one is
    /// linearizable with no barrier.
    pub(crate) async fn run_again(&self, db: Db, steps: &[Step], permit: &Permit, version: u64) -> Result<Vec<Reply>> {
        let keyspace = Some(self.machine.current()).filter(|keyspace| keyspace.version >= version);
        match keyspace.map(|keyspace| request::read(&mut Draft::new(keyspace), db, steps, permit, (self.clock)())) {
            Some(replies) if !replies.is_empty() => Ok(replies),
            _ => self.run(db, steps, permit).await,
        }
    }

    /// Runs the first of the steps, and as many more as suits it, and gives their replies.
    /// After [`ErrorKind::OutcomeUnknown`] any number of them may have run, and after another error none has.
    pub(crate) async fn run(&self, db: Db, steps: &[Step], permit: &Permit) -> Result<Vec<Reply>> {
        if steps.first().is_some_and(Step::is_read) {
            let replies = request::read(&mut Draft::new(self.keyspace().await?), db, steps, permit, (self.clock)());
            if !replies.is_empty() {
                return Ok(replies);
            }
        }
        let deadline = Instant::now() + LEADER_WAIT_MAX;
        loop {
            let request = Request { db, steps: steps.to_vec(), permit: permit.clone() };
            let outcome = match self.group.leader() == Some(self.node) {
                true => self.executor.run(request).await,
                false => self.forwarder.run(request).await,
            };
            match outcome {
                Err(error) if error.kind == ErrorKind::Unavailable && Instant::now() < deadline => {}
                outcome => return outcome,
            }
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }
}
