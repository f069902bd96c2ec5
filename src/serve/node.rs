//! A node: a frontend, a backend or both over one data directory, and the ports that serve them.

use std::{
    convert::Infallible,
    future::pending,
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use hearth_backend::{BackendOptions, LocalBackend};
use hearth_frontend::{Frontend, FrontendOptions};
use hearth_protocols::{Listener, flight, http, mysql, resp};
use hearth_query::plan::{Engine, EngineOptions};
use hearth_rpc::{
    Backend, BackendSettings, Backends, PeerFiles, Threads,
    net::{Network, NetworkOptions, Roles, Routes, Server},
    tls::{Tls, Trust},
};
use hearth_storage::disk::{Disk, LocalDisk};
use hearth_types::{Error, Result};
use tokio::{
    net::{TcpListener, TcpSocket},
    task::JoinSet,
    time::timeout,
};

use super::{Budget, address};

pub const SPILL_DIR: &str = "spill";
/// A pool that opens all its connections at once must not find the queue full.
const BACKLOG: u32 = 1_024;
/// What is still running after this is cancelled.
const DRAIN_TIME_MAX: Duration = Duration::from_secs(20);

pub struct Settings {
    pub roles: Roles,
    pub data_dir: PathBuf,
    pub bind: IpAddr,
    pub advertise: Option<String>,
    pub join: Option<String>,
    pub cluster_secret: Option<String>,
    pub tls: Option<Tls>,
    pub trust: Option<Trust>,
    pub mysql_port: u16,
    pub http_port: u16,
    pub flight_port: u16,
    pub redis_port: u16,
    pub rpc_port: u16,
    pub memory: Budget,
    pub disk_cache_bytes: u64,
    /// The memory settings of these two are taken from the budget.
    pub frontend: FrontendOptions,
    pub engine: EngineOptions,
}

pub struct Node {
    pub frontend: Option<Arc<Frontend>>,
    pub mysql_address: Option<SocketAddr>,
    pub http_address: SocketAddr,
    pub flight_address: Option<SocketAddr>,
    pub redis_address: Option<SocketAddr>,
    pub rpc_address: SocketAddr,
    network: Arc<Network>,
    servers: JoinSet<Infallible>,
    /// Dropped first: the other nodes must see a lost connection, not streams that end because their threads have.
    rpc: Server,
    _threads: Threads,
}

impl Node {
    pub async fn start(settings: Settings) -> Result<Self> {
        let Settings { roles, bind, memory, .. } = settings;
        let is_exposed = !bind.to_canonical().is_loopback();
        let rpc_ip = rpc_ip(&settings, is_exposed)?;
        let disk: Arc<dyn Disk> = Arc::new(LocalDisk::open(&settings.data_dir)?);
        // A taken port is reported before the slow part. Nothing is accepted until the end.
        let mysql = roles.frontend.then(|| listen(bind, settings.mysql_port, "--mysql-port")).transpose()?;
        let (http, rpc) =
            (listen(bind, settings.http_port, "--http-port")?, listen(rpc_ip, settings.rpc_port, "--rpc-port")?);
        let flight = roles.frontend.then(|| listen(bind, settings.flight_port, "--flight-port")).transpose()?;
        let flight_address = flight.as_ref().map(TcpListener::local_addr).transpose()?;
        let redis = roles.frontend.then(|| listen(bind, settings.redis_port, "--redis-port")).transpose()?;
        let redis_address = redis.as_ref().map(TcpListener::local_addr).transpose()?;
        let mysql_address = mysql.as_ref().map(TcpListener::local_addr).transpose()?;
        let (http_address, rpc_address) = (http.local_addr()?, rpc.local_addr()?);

        let options = NetworkOptions {
            roles,
            secret: settings.cluster_secret.unwrap_or_default(),
            address: address::advertised(settings.advertise.as_deref(), rpc_address)?,
            bind: Some(rpc_ip),
            mysql_port: mysql_address.map(|address| address.port()),
            http_port: Some(http_address.port()),
            join: settings.join,
            tls: settings.tls.clone(),
            trust: settings.trust,
        };
        let network = Network::open(disk.clone(), options).await?;
        let options = FrontendOptions {
            needs_root_password: is_exposed,
            offers_tls: settings.tls.is_some(),
            data_dir: Some(std::path::absolute(&settings.data_dir)?),
            query_memory_bytes: memory.query_bytes,
            vector_cache_size: memory.vector_cache_bytes,
            ..settings.frontend
        };
        let backend = roles
            .backend
            .then(|| open_backend(&disk, &network, &memory, settings.disk_cache_bytes, &options))
            .transpose()?;
        let engine = EngineOptions {
            query_bytes: memory.query_bytes,
            process_bytes: memory.limit_bytes(),
            release_memory: super::memory::release,
            spill_dir: Some(settings.data_dir.join(SPILL_DIR)),
            ..settings.engine
        };
        let engine = Engine::new(Arc::new(Backends::new(network.clone(), backend)), engine)?;
        let (threads, mut routes) = (Threads::start()?, Routes::default());
        if roles.backend {
            engine.serve_backend(&mut routes, threads.clone(), tail_cache_bytes(&memory));
        }
        let frontend = match roles.frontend {
            true => Some(Frontend::open(disk, engine, threads.clone(), options).await?),
            false => None,
        };
        frontend.iter().for_each(|frontend| frontend.add_routes(&mut routes));
        let rpc = network.serve(rpc, routes)?;

        let mut servers = JoinSet::new();
        let port = |socket| Listener { socket, tls: settings.tls.clone() };
        let (mysql, http, flight, redis) = (mysql.map(port), port(http), flight.map(port), redis.map(port));
        if let (Some(frontend), Some(mysql), Some(flight), Some(redis)) = (&frontend, mysql, flight, redis) {
            servers.spawn(resp::serve(redis, frontend.clone())?);
            servers.spawn(flight::serve(flight, frontend.clone()));
            servers.spawn(mysql::serve(mysql, frontend.clone()));
            servers.spawn(http::serve(http, frontend.clone(), http_address));
        } else {
            let network = network.clone();
            servers.spawn(http::serve_health(http, move || network.is_admitted()));
        }
        network.announce().await;
        if let Some(error) = network.removed().now_or_never() {
            return Err(error);
        }
        Ok(Self {
            frontend,
            mysql_address,
            http_address,
            flight_address,
            redis_address,
            rpc_address,
            network,
            servers,
            rpc,
            _threads: threads,
        })
    }

    /// Resolves when the node cannot go on. Being dropped from the cluster while it runs is no failure.
    pub async fn ended(&self) -> Result<()> {
        let failed = async {
            match &self.frontend {
                Some(frontend) => frontend.stopped().await,
                None => pending().await,
            }
        };
        tokio::select! {
            error = failed => Err(error),
            notice = self.network.removed() => {
                tracing::warn!("{notice}");
                Ok(())
            }
        }
    }

    /// Has the other nodes take over, and finishes the work in hand.
    pub async fn drain(&self) {
        let drained = timeout(DRAIN_TIME_MAX, async {
            let frontend = async {
                if let Some(frontend) = &self.frontend {
                    frontend.drain().await;
                }
            };
            tokio::join!(self.network.begin_drain(), frontend);
            self.network.drained().await;
        });
        if drained.await.is_err() {
            tracing::warn!("cancelling what is still running after {DRAIN_TIME_MAX:?}");
        }
    }

    /// Closes every connection, which cancels its statement, and then the frontend.
    pub async fn stop(mut self) {
        self.servers.shutdown().await;
        drop(self.rpc);
        if let Some(frontend) = &self.frontend {
            frontend.shutdown().await;
        }
    }
}

/// Without a secret, anyone who reaches the RPC port could read and change everything.
fn rpc_ip(settings: &Settings, is_exposed: bool) -> Result<IpAddr> {
    if !is_exposed || settings.cluster_secret.is_some() {
        return Ok(settings.bind);
    }
    if settings.roles != Roles::BOTH || settings.join.is_some() {
        let remedy = "give --cluster-secret-file or set HEARTH_CLUSTER_SECRET";
        return Err(Error::invalid(format_args!("--bind {} needs a cluster secret: {remedy}", settings.bind)));
    }
    Ok(Ipv4Addr::LOCALHOST.into())
}

/// The part of the data cache for the tails that other nodes' frontends send.
fn tail_cache_bytes(memory: &Budget) -> u64 {
    memory.data_cache_bytes / 8
}

fn open_backend(
    disk: &Arc<dyn Disk>,
    network: &Arc<Network>,
    memory: &Budget,
    disk_cache_bytes: u64,
    options: &FrontendOptions,
) -> Result<Arc<dyn Backend>> {
    let options = BackendOptions {
        cache_bytes: memory.data_cache_bytes - tail_cache_bytes(memory),
        settings: BackendSettings {
            vector_cache_bytes: memory.vector_cache_bytes,
            build_threads: options.vector_index_build_parallelism,
            device: Default::default(),
        },
        disk_cache_bytes,
        data_dir: options.data_dir.clone(),
        peers: Some(Arc::new(PeerFiles::new(network.clone()))),
    };
    Ok(Arc::new(LocalBackend::open(disk.clone(), options)?))
}

fn listen(ip: IpAddr, port: u16, flag: &str) -> Result<TcpListener> {
    let address = SocketAddr::new(ip, port);
    let listener = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }.and_then(|socket| {
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    });
    listener.map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => Error::unavailable(format_args!("{address} is in use: choose another {flag}")),
        _ => Error::unavailable(format_args!("cannot listen on {address}: {error}")),
    })
}
