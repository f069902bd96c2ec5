//! The RPC port: it admits nodes, hands each connection to its lane, and routes calls to their handlers.

use std::{collections::HashMap, convert::Infallible, io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{Stream, StreamExt, future::BoxFuture, stream};
use hearth_types::{Error, NodeId, Result, codec};
use http_body_util::BodyExt;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tonic::body::Body;

use super::{
    Lane, Network, Request,
    client::{CONNECTION_WINDOW_BYTES, FRAME_BYTES_MAX, PING_INTERVAL, PING_TIME_MAX, STREAM_WINDOW_BYTES},
    greeting::Greeting,
    grpc::{self, Replies},
    handshake::{self, HANDSHAKE_TIME_MAX, Hello, Verdict},
};
use crate::{
    Task,
    tls::{Socket, Tls},
};

/// Connections that have yet to prove themselves. Further ones wait in the kernel's queue.
const HANDSHAKES_MAX: usize = 256;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

type Handler = Box<dyn Fn(Bytes) -> Replies<Bytes> + Send + Sync>;
pub type HttpService = Box<dyn Fn(http::Request<Body>) -> BoxFuture<'static, http::Response<Body>> + Send + Sync>;

#[derive(Default)]
pub struct Routes {
    handlers: HashMap<&'static str, Handler>,
    /// Takes every call that is not ours.
    other: Option<HttpService>,
}

impl Routes {
    pub fn streaming<R: Request, S>(&mut self, handle: impl Fn(R) -> S + Send + Sync + 'static)
    where
        S: Stream<Item = Result<R::Reply>> + Send + 'static,
    {
        let handler = move |request: Bytes| match codec::decode(&request) {
            Ok(request) => handle(request).map(|reply| codec::encode(&reply?).map(Bytes::from)).boxed(),
            Err(error) => stream::iter([Err(error)]).boxed(),
        };
        self.handlers.insert(R::PATH, Box::new(handler));
    }

    /// The handler gets its own clone of `state`.
    pub fn unary<R: Request, T, F>(&mut self, state: &T, handle: impl Fn(T, R) -> F + Send + Sync + 'static)
    where
        T: Clone + Send + Sync + 'static,
        F: Future<Output = Result<R::Reply>> + Send + 'static,
    {
        let state = state.clone();
        self.streaming(move |request: R| stream::once(handle(state.clone(), request)));
    }

    pub fn otherwise(&mut self, service: HttpService) {
        self.other = Some(service);
    }

    async fn answer(&self, request: http::Request<Body>) -> http::Response<Body> {
        let path = request.uri().path();
        match (self.handlers.get(path), &self.other) {
            (Some(handler), _) => grpc::answer(request, handler).await,
            (None, Some(other)) if !path.starts_with("/hearth.") => other(request).await,
            _ if path.starts_with("/hearth.Frontend/") => grpc::refusal(Error::invalid("it is not a frontend")),
            _ => grpc::refusal(Error::invalid(format_args!("the node does not serve {path}"))),
        }
    }
}

/// Dropping it closes the port and its connections, and ends the greetings.
pub struct Server {
    _tasks: [Task<()>; 2],
}

impl Network {
    pub fn serve(self: &Arc<Self>, listener: TcpListener, mut routes: Routes) -> Result<Server> {
        routes.unary(self, async |network, greeting: Greeting| Ok(network.answer(&greeting)));
        let control = self.runtime(Lane::Control);
        let listener = {
            let (listener, _entered) = (listener.into_std()?, control.enter());
            TcpListener::from_std(listener)?
        };
        let accepting = control.spawn(self.clone().accept(listener, Arc::new(routes)));
        Ok(Server { _tasks: [accepting.into(), control.spawn(self.clone().keep_greeting()).into()] })
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, routes: Arc<Routes>) {
        let (mut handshakes, mut connections) = (JoinSet::new(), JoinSet::new());
        loop {
            tokio::select! {
                accepted = listener.accept(), if handshakes.len() < HANDSHAKES_MAX => match accepted {
                    Ok((socket, _)) => drop(handshakes.spawn(timeout(HANDSHAKE_TIME_MAX, self.clone().admit(socket)))),
                    Err(_) => sleep(ACCEPT_RETRY_DELAY).await,
                },
                Some(admitted) = handshakes.join_next() => {
                    if let Ok(Ok(Some((socket, lane)))) = admitted {
                        let serving = self.clone().serve_connection(socket, lane, routes.clone());
                        connections.spawn_on(serving, self.runtime(lane));
                    }
                }
                Some(_) = connections.join_next() => {}
            }
        }
    }

    async fn admit(self: Arc<Self>, socket: TcpStream) -> Option<(Socket, Lane)> {
        let (from, tls) = (socket.peer_addr().ok()?, self.options.tls.as_ref());
        socket.set_nodelay(true).ok()?;
        let mut socket = Tls::accept(tls, socket).await.ok()?;
        let lacks_tls = !socket.is_secure() && tls.is_some_and(|tls| tls.is_required);
        let judge = |hello: &Hello| match hello {
            _ if lacks_tls => Verdict::NeedsTls,
            Hello { cluster, .. } if ![0, self.cluster].contains(cluster) => Verdict::OtherCluster,
            Hello { from, .. } if self.directory.read().roster.has_removed(*from) => Verdict::Removed,
            Hello { to, .. } if ![NodeId::default(), self.node()].contains(to) => Verdict::OtherNode,
            _ => Verdict::Welcome,
        };
        match handshake::admit(&mut socket, &self.options.secret, judge).await {
            Ok((hello, Verdict::Welcome)) => return Some((socket, hello.lane)),
            // The caller reports it, and it would fill this log.
            refused => tracing::debug!("refused a connection from {from}: {refused:?}"),
        }
        None
    }

    async fn serve_connection(self: Arc<Self>, mut socket: Socket, lane: Lane, routes: Arc<Routes>) -> io::Result<()> {
        socket.move_here()?;
        let service = hyper::service::service_fn(move |request: http::Request<hyper::body::Incoming>| {
            let (routes, running) = (routes.clone(), (lane == Lane::Data).then(|| self.serving.begin()));
            async move {
                let response = routes.answer(request.map(Body::new)).await;
                let counted = move |frame| (frame, &running).0;
                Ok::<_, Infallible>(response.map(|body| body.map_frame(counted)))
            }
        });
        hyper::server::conn::http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIME_MAX)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES_MAX)
            // The caller is one of us. A shuffle needs all its streams at once, and cancelling one resets them all.
            .max_concurrent_streams(None)
            .max_pending_accept_reset_streams(usize::MAX)
            .max_local_error_reset_streams(None)
            .serve_connection(TokioIo::new(socket), service)
            .await
            .map_err(io::Error::other)
    }
}
