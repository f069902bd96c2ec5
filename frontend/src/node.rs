//! What every session and background task of a frontend shares.

use std::{collections::HashSet, sync::Arc};

use hearth_catalog::{Catalog, CatalogMachine, Command, Need, ROOT, Rights, Role};
use hearth_consensus::Group;
use hearth_query::plan::{Engine, Lookup, Template};
use hearth_rpc::{Backends, InFlight, Running, Threads, join_error, net::Network};
use hearth_state::Store;
use hearth_storage::objects::{Bucket, Buckets};
use hearth_types::{Error, NodeId, Result, Version, tier::Resource};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::sync::{Semaphore, watch};

use crate::{
    FrontendOptions, backpressure::Backpressure, maintenance::TableLocks, processes::Processes, throttle::Throttle,
    variables::Settings, write::Ids,
};

pub(crate) struct Node {
    pub options: FrontendOptions,
    pub machine: Arc<CatalogMachine>,
    pub group: Group<CatalogMachine>,
    pub state: Arc<Store>,
    pub network: Arc<Network>,
    pub backends: Arc<Backends>,
    pub buckets: Buckets,
    pub engine: Engine,
    pub threads: Threads,
    /// By the shape of their statement.
    pub templates: Cache<String, Arc<Template>>,
    pub lookups: Cache<String, Arc<Lookup>>,
    pub ids: Ids,
    /// What SET GLOBAL has changed since the start.
    pub globals: Mutex<Settings>,
    pub backpressure: Backpressure,
    /// Each large write holds one while it buffers rows.
    pub large_writes: Semaphore,
    /// Each load holds one while it reads its files.
    pub readers: Arc<Semaphore>,
    pub locks: TableLocks,
    /// Those of the jobs that this process is working on.
    pub tickets: Mutex<HashSet<u64>>,
    pub throttle: Throttle,
    pub statements: InFlight,
    pub processes: Processes,
    pub phase: watch::Sender<Phase>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Phase {
    /// The catalog is as old as the last snapshot, and may not even have root's password.
    CatchingUp,
    Serving,
    Draining,
    Failed(Error),
}

impl Node {
    /// A catalog with every commit acknowledged, anywhere, before this call.
    pub async fn snapshot(&self) -> Result<Arc<Catalog>> {
        self.group.read_barrier().await?;
        Ok(self.machine.current())
    }

    /// As of the newest commit that this frontend has.
    pub fn rights(&self, user: &Arc<str>, account: Version) -> Result<Rights> {
        self.machine.current().accounts.rights(user, account)
    }

    pub fn require(&self, user: &Arc<str>, account: Version, need: Need) -> Result<()> {
        if &**user == ROOT { Ok(()) } else { self.rights(user, account)?.check(need) }
    }

    /// Returns once the commit is durable, and visible here.
    pub async fn commit(&self, command: Command) -> Result<Version> {
        self.group.propose(command).await?
    }

    /// Runs blocking calls to an object store.
    pub async fn in_bucket<T: Send + 'static>(
        &self,
        resource: &Arc<Resource>,
        work: impl FnOnce(&Bucket) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let bucket = self.buckets.get(resource)?;
        tokio::task::spawn_blocking(move || work(&bucket)).await.map_err(join_error)?
    }

    /// The nodes of a role that answer and take work.
    pub fn serving(&self, catalog: &Catalog, role: Role) -> Vec<NodeId> {
        catalog.nodes(role).filter(|&node| self.network.is_serving(node)).collect()
    }

    /// Whether background work is this frontend's to do.
    pub fn is_in_charge(&self) -> bool {
        *self.phase.borrow() == Phase::Serving && self.group.leads()
    }

    pub async fn stop_groups(&self) {
        tokio::join!(self.group.shutdown(), self.state.group().shutdown());
    }

    /// A statement holds this until its last row has gone.
    pub fn begin_statement(&self) -> Result<Running> {
        // The borrow holds off a drain until the statement counts. One that is refused must not count, or clients
        // that retry would keep the drain from its lull.
        let phase = self.phase.borrow();
        if *phase == Phase::Draining { Err(Error::shutting_down()) } else { Ok(self.statements.begin()) }
    }
}
