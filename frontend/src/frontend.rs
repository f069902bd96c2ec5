//! Starting and stopping a frontend.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use hearth_catalog::{CatalogMachine, Role};
use hearth_formats::Spool;
use hearth_query::plan::Engine;
use hearth_rpc::{InFlight, Task, Threads, net::Routes};
use hearth_state::Store;
use hearth_storage::{disk::Disk, objects::Buckets};
use hearth_types::{Error, Result};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::{
    sync::{Semaphore, watch},
    time::timeout,
};

use crate::{
    FrontendOptions,
    backpressure::Backpressure,
    cluster, maintenance,
    node::{Node, Phase},
};

const TEMPLATES_MAX: usize = 1024;
const LARGE_WRITES_MAX: usize = 4;
/// How long a login waits for a frontend that has just started.
const CATCH_UP_WAIT_MAX: Duration = Duration::from_secs(8);
/// Lets the last statement's reply leave.
const LAST_REPLY_TIME: Duration = Duration::from_millis(50);

pub struct Frontend {
    pub(crate) node: Arc<Node>,
    background: Mutex<Vec<Task<()>>>,
    started: Instant,
}

impl Frontend {
    /// The only voter is ready when this returns. Any other frontend needs its routes served first.
    pub async fn open(
        disk: Arc<dyn Disk>,
        engine: Engine,
        threads: Threads,
        options: FrontendOptions,
    ) -> Result<Arc<Self>> {
        let (backends, machine) = (engine.backends.clone(), Arc::new(CatalogMachine::default()));
        let network = backends.network.clone();
        let node = Arc::new(Node {
            group: cluster::open_group(disk.clone(), &network, &options, machine.clone()).await?,
            state: cluster::state::open(disk, &network, &options).await?,
            templates: Cache::new(TEMPLATES_MAX),
            lookups: Cache::new(TEMPLATES_MAX),
            buckets: Buckets::new(options.data_dir.clone()),
            ids: Default::default(),
            globals: Mutex::new(options.default_settings()),
            backpressure: Backpressure::new(&options)?,
            large_writes: Semaphore::new(LARGE_WRITES_MAX),
            readers: Arc::new(Semaphore::new(LARGE_WRITES_MAX)),
            locks: Default::default(),
            tickets: Default::default(),
            throttle: Default::default(),
            statements: InFlight::default(),
            phase: watch::Sender::new(Phase::CatchingUp),
            processes: Default::default(),
            options,
            machine,
            network,
            backends,
            engine,
            threads,
        });
        if node.group.members().voters.iter().eq([&node.network.node()])
            && let Err(error) = cluster::catch_up(&node).await
        {
            node.stop_groups().await;
            return Err(error);
        }
        let mut background = maintenance::start(&node);
        background.push(node.threads.spawn(cluster::keep_members(node.clone())));
        background.push(node.threads.spawn(cluster::state::follow_catalog(node.clone())));
        Ok(Arc::new(Self { node, background: Mutex::new(background), started: Instant::now() }))
    }

    /// Adds the routes by which other nodes use this frontend.
    pub fn add_routes(&self, routes: &mut Routes) {
        cluster::add_routes(&self.node, routes);
    }

    /// Waits a while for the catalog to catch up after a start.
    pub async fn caught_up(&self) -> Result<()> {
        if self.node.network.is_dropped_frontend() {
            return Err(Error::unavailable("This node is no longer a frontend: connect to another"));
        }
        let mut phase = self.node.phase.subscribe();
        let _ = timeout(CATCH_UP_WAIT_MAX, phase.wait_for(|phase| *phase != Phase::CatchingUp)).await;
        match &*phase.borrow() {
            Phase::Serving => Ok(()),
            Phase::CatchingUp => {
                Err(Error::unavailable("No quorum: this frontend has yet to reach a majority of the others"))
            }
            Phase::Draining => Err(Error::shutting_down()),
            Phase::Failed(error) => Err(error.clone()),
        }
    }

    /// Succeeds when a statement could run.
    pub async fn ready(&self) -> Result<()> {
        self.caught_up().await?;
        self.node.group.read_barrier().await
    }

    /// Resolves, with the cause, when the frontend can commit nothing more.
    pub async fn stopped(&self) -> Error {
        let mut phase = self.node.phase.subscribe();
        loop {
            if let Phase::Failed(error) = &*phase.borrow_and_update() {
                return error.clone();
            }
            tokio::select! {
                error = self.node.group.stopped() => return error,
                error = self.node.state.group().stopped() => return error,
                _ = phase.changed() => {}
            }
        }
    }

    /// Refuses new statements, hands over the leadership, and returns when the running ones are done.
    pub async fn drain(&self) {
        let node = &self.node;
        node.phase.send_replace(Phase::Draining);
        self.background.lock().clear();
        let alive = node.serving(&node.machine.current(), Role::Frontend).into_iter().collect();
        let (catalog, state) = tokio::join!(node.group.retire(&alive), node.state.group().retire(&alive));
        if let Err(error) = catalog.and(state) {
            tracing::warn!("cannot hand over the leadership: {error}");
        }
        node.statements.lull(LAST_REPLY_TIME).await;
    }

    pub async fn shutdown(&self) {
        self.background.lock().clear();
        self.node.stop_groups().await;
    }

    /// Session state, for clients that [`Self::authenticate`] has let in.
    pub fn state(&self) -> &Arc<Store> {
        &self.node.state
    }

    /// Returns once a table has a newer version, or is gone. The caller checks privileges.
    pub async fn table_passes(&self, database: &str, name: &str, version: u64) {
        let has_passed = |catalog: &hearth_catalog::Catalog| {
            version > catalog.version.0
                || !catalog.table(database, name).is_ok_and(|table| table.version().0 <= version)
        };
        let mut phase = self.node.phase.subscribe();
        tokio::select! {
            () = self.node.machine.until(has_passed) => {}
            _ = phase.wait_for(|phase| *phase != Phase::Serving) => {}
        }
    }

    /// Where uploads wait.
    pub fn spool(&self) -> Spool {
        Spool::new(&self.node.options.places.spool_dir)
    }

    pub fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn next_connection_id(&self) -> u32 {
        self.node.processes.next_id(self.node.network.node())
    }

    /// Deletes, now, the files that nothing needs. It also happens in the background.
    pub async fn collect_garbage(&self) -> Result<()> {
        maintenance::collect(&self.node).await.map(drop)
    }
}
