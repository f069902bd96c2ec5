//! How nodes find, authenticate and call each other.
//!
//! A call names a node, never an address. Nodes greet each other twice a second, which spreads their addresses and
//! shows who is alive. Neither needs a quorum, and neither decides anything that safety depends on.

mod client; // Connections, and calls on them.
mod directory; // What is known of the other nodes.
mod greeting;
mod grpc; // Our messages as gRPC.
mod handshake;
mod identity;
mod join;
mod server;

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{Arc, Weak},
    time::Instant,
};

pub use client::CallError;
pub use directory::{Card, Peer, Roster, Status};
use hearth_storage::disk::Disk;
use hearth_types::{Error, NodeId, Result};
pub use identity::Identity;
pub use join::{Join, Joined};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
pub use server::{HttpService, Routes, Server};
use tokio::{
    runtime::{Builder, Handle},
    sync::{Notify, watch},
};
use tonic::transport::Channel;

use self::directory::Directory;
use crate::{
    InFlight,
    threads::OwnedRuntime,
    tls::{Tls, Trust},
};

const REMOVED: &str = "this node was dropped from its cluster; to add the machine again, use an empty data directory";

/// A message, and what it is answered with: one reply, or a stream of them.
pub trait Request: Serialize + DeserializeOwned + Send + 'static {
    const PATH: &'static str;
    const LANE: Lane;
    type Reply: Serialize + DeserializeOwned + Send + 'static;
}

/// Each lane has its own connections and threads, so that no query or copy can delay Raft or a greeting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Lane {
    Control,
    Data,
    /// Session state's Raft group, and the requests forwarded to its leader.
    State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roles {
    pub frontend: bool,
    pub backend: bool,
}

impl Roles {
    pub const BOTH: Self = Self { frontend: true, backend: true };

    fn command(self) -> &'static str {
        match (self.frontend, self.backend) {
            (true, true) => "hearth serve",
            (true, false) => "hearth frontend",
            (false, _) => "hearth backend",
        }
    }
}

#[derive(Clone)]
pub struct NetworkOptions {
    pub roles: Roles,
    /// Empty when there is none.
    pub secret: String,
    /// The `host:port` at which other nodes reach this one.
    pub address: String,
    /// Calls come from this address where they can.
    pub bind: Option<IpAddr>,
    pub mysql_port: Option<u16>,
    pub http_port: Option<u16>,
    /// The `host:port` of a frontend.
    pub join: Option<String>,
    /// For the calls that it answers.
    pub tls: Option<Tls>,
    /// With this, the calls that it makes have TLS.
    pub trust: Option<Trust>,
}

impl Default for NetworkOptions {
    fn default() -> Self {
        let (secret, address, bind, mysql_port, http_port, join, tls, trust) = Default::default();
        Self { roles: Roles::BOTH, secret, address, bind, mysql_port, http_port, join, tls, trust }
    }
}

pub struct Network {
    this: Weak<Self>,
    options: NetworkOptions,
    disk: Arc<dyn Disk>,
    cluster: u128,
    card: Card,
    started: Instant,
    /// Locked while it is saved.
    identity: Mutex<Identity>,
    directory: RwLock<Directory>,
    channels: RwLock<HashMap<(NodeId, Lane), Channel>>,
    /// Calls on the data lane that this node is serving.
    serving: InFlight,
    is_draining: watch::Sender<bool>,
    is_removed: watch::Sender<bool>,
    /// Asks for a round of greetings now.
    news: Notify,
    control: OwnedRuntime,
    state: OwnedRuntime,
    data: Handle,
}

impl Network {
    /// Founds a cluster, joins one or rejoins its own. The data lane runs on the caller's runtime.
    pub async fn open(disk: Arc<dyn Disk>, options: NetworkOptions) -> Result<Arc<Self>> {
        let mut identity = Identity::open(disk.as_ref(), options.roles, options.join.is_some())?;
        if let Some(seed) = &options.join {
            join::through(seed, &options, &mut identity)
                .await
                .map_err(|error| error.context(format_args!("--join {seed}")))?;
            identity.save(disk.as_ref())?;
        }
        let thread = |name| Builder::new_multi_thread().worker_threads(1).thread_name(name).enable_all().build();
        let (control, state) = (thread("rpc-control")?, thread("rpc-state")?);
        let card = Card::of(&identity, &options);
        Ok(Arc::new_cyclic(|this| Self {
            this: this.clone(),
            directory: RwLock::new(Directory::new(card.node, &identity.peers)),
            cluster: identity.cluster,
            identity: Mutex::new(identity),
            channels: RwLock::default(),
            serving: InFlight::default(),
            is_draining: watch::Sender::new(false),
            is_removed: watch::Sender::new(false),
            news: Notify::new(),
            control: OwnedRuntime::new(control),
            state: OwnedRuntime::new(state),
            data: Handle::current(),
            card,
            started: Instant::now(),
            options,
            disk,
        }))
    }

    pub fn node(&self) -> NodeId {
        self.card.node
    }

    pub fn identity(&self) -> Identity {
        self.identity.lock().clone()
    }

    /// Blocks until the change is durable.
    pub fn update_identity(&self, change: impl FnOnce(&mut Identity)) -> Result<()> {
        let mut identity = self.identity.lock();
        change(&mut identity);
        identity.save(self.disk.as_ref())
    }

    /// Resolves once the node has learnt that it was dropped from the cluster.
    pub async fn removed(&self) -> Error {
        let _ = self.is_removed.subscribe().wait_for(|removed| *removed).await;
        Error::invalid(REMOVED)
    }

    pub fn runtime(&self, lane: Lane) -> &Handle {
        match lane {
            Lane::Control => self.control.handle(),
            Lane::Data => &self.data,
            Lane::State => self.state.handle(),
        }
    }
}
