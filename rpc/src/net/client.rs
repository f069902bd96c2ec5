//! Calls to other nodes. There is one connection for each node and lane, made again whenever it is lost, to whatever
//! address the node has by then.

use std::{
    io,
    net::SocketAddr,
    pin::Pin,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{StreamExt, TryFutureExt, TryStreamExt, stream::BoxStream};
use hearth_types::{Error, NodeId, Result};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpSocket, TcpStream, lookup_host},
    runtime::Handle,
    time::timeout,
};
use tonic::transport::{Channel, Endpoint};

use super::{
    Lane, Network, NetworkOptions, Request, grpc,
    handshake::{self, HANDSHAKE_TIME_MAX, Hello, Verdict},
};
use crate::tls::Socket;

/// A connection whose peer is frozen or cut off fails, with all its calls, after the sum of these.
pub(super) const PING_INTERVAL: Duration = Duration::from_secs(1);
pub(super) const PING_TIME_MAX: Duration = Duration::from_secs(4);
pub(super) const STREAM_WINDOW_BYTES: u32 = 2 << 20;
/// As large as can be, so that streams which nobody is reading yet cannot stall the others.
pub(super) const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;
pub(super) const FRAME_BYTES_MAX: u32 = 256 << 10;

#[derive(Debug)]
pub struct CallError {
    pub error: Error,
    /// The callee returned the error, as opposed to not being reached.
    pub(super) is_answer: bool,
    pub may_have_arrived: bool,
}

#[derive(Clone)]
struct OnRuntime(Handle);

impl hyper::rt::Executor<Pin<Box<dyn Future<Output = ()> + Send>>> for OnRuntime {
    fn execute(&self, work: Pin<Box<dyn Future<Output = ()> + Send>>) {
        self.0.spawn(work);
    }
}

pub(super) fn channel<F>(runtime: Handle, mut connect: impl FnMut() -> F + Send + 'static) -> Channel
where
    F: Future<Output = Result<Socket>> + Send + 'static,
{
    Endpoint::from_static("http://hearth")
        .executor(OnRuntime(runtime))
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIME_MAX)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES_MAX)
        .connect_with_connector_lazy(tower::service_fn(move |_| connect().map_ok(TokioIo::new)))
}

async fn open_socket(address: &str, options: &NetworkOptions) -> io::Result<TcpStream> {
    let mut outcome = Err(io::Error::other("its name has no address"));
    for target in lookup_host(address).await? {
        let socket = if target.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        let same_kind = |ip: &std::net::IpAddr| {
            (ip.is_ipv4(), ip.is_loopback()) == (target.is_ipv4(), target.ip().is_loopback()) && !ip.is_unspecified()
        };
        if let Some(ip) = options.bind.filter(same_kind) {
            socket.bind(SocketAddr::new(ip, 0))?;
        }
        outcome = socket.connect(target).await.and_then(|socket| socket.set_nodelay(true).map(|()| socket));
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

pub(super) async fn connect(address: &str, options: &NetworkOptions, hello: Hello) -> Result<(Socket, Verdict)> {
    let connected = timeout(HANDSHAKE_TIME_MAX, async {
        let socket = open_socket(address, options).await.map_err(Error::node_lost)?;
        let mut socket = match &options.trust {
            Some(trust) => trust.connect(address.rsplit_once(':').map_or(address, |(host, _)| host), socket).await?,
            None if options.tls.as_ref().is_some_and(|tls| tls.is_required) => {
                return Err(Error::invalid("TLS is required, so calls to other nodes need --tls-ca-file"));
            }
            None => Socket::Plain(socket),
        };
        let verdict = handshake::introduce(&mut socket, &options.secret, hello).await?;
        Ok((socket, verdict))
    });
    connected.await.map_err(|_| Error::node_lost("connecting timed out"))?
}

async fn connect_to(network: Weak<Network>, to: NodeId, lane: Lane) -> Result<Socket> {
    let network = network.upgrade().ok_or_else(Error::shutting_down)?;
    let address = network.peer(to).ok_or_else(|| Error::node_lost("its address is unknown"))?.card.address;
    let hello = Hello { cluster: network.cluster, from: network.node(), to, lane, nonce: rand::random() };
    let (socket, verdict) = connect(&address, &network.options, hello).await?;
    if verdict == Verdict::Removed {
        network.is_removed.send_replace(true);
    }
    verdict.check().map(|()| socket)
}

impl Network {
    pub fn channel(&self, to: NodeId, lane: Lane) -> Channel {
        if let Some(channel) = self.channels.read().get(&(to, lane)) {
            return channel.clone();
        }
        let (network, roster) = (self.this.clone(), self.directory.read().roster.clone());
        let mut channels = self.channels.write();
        channels.retain(|(node, _), _| !roster.has_removed(*node));
        let open = || channel(self.runtime(lane).clone(), move || connect_to(network.clone(), to, lane));
        channels.entry((to, lane)).or_insert_with(open).clone()
    }

    /// A call has no time limit: it ends when the callee answers or stops answering pings.
    pub fn try_call<R: Request>(
        &self,
        to: NodeId,
        request: &R,
    ) -> impl Future<Output = Result<R::Reply, CallError>> + Send + use<R> {
        grpc::unary(self.channel(to, R::LANE), request).map_err(self.naming(to))
    }

    pub fn call<R: Request>(&self, to: NodeId, request: &R) -> impl Future<Output = Result<R::Reply>> + Send + use<R> {
        self.try_call(to, request).map_err(|failure| failure.error)
    }

    /// Dropping the stream cancels the callee's work.
    pub fn stream<R: Request>(&self, to: NodeId, request: &R) -> BoxStream<'static, Result<R::Reply>> {
        let naming = self.naming(to);
        grpc::streaming(self.channel(to, R::LANE), request).map_err(move |failure| naming(failure).error).boxed()
    }

    fn naming(&self, to: NodeId) -> impl Fn(CallError) -> CallError + Send + use<> {
        let network = self.this.clone();
        move |mut failure| {
            if !failure.is_answer {
                let peer = network.upgrade().and_then(|network: Arc<Self>| network.peer(to));
                let address = peer.map(|peer| format!(" at {}", peer.card.address)).unwrap_or_default();
                failure.error = failure.error.context(format_args!("cannot reach node {to}{address}"));
            }
            failure
        }
    }
}
