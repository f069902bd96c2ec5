//! The accept loop that every port shares: one task for each connection, and a bound on their number.

use std::{convert::Infallible, io::Write, mem, net::IpAddr, time::Duration};

use hearth_rpc::tls::Tls;
use hearth_types::{Code, Error, system};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

const KEEPALIVE_AFTER: Duration = Duration::from_secs(300);
const RETRY_AFTER: Duration = Duration::from_millis(100);

pub struct Listener {
    pub socket: TcpListener,
    pub tls: Option<Tls>,
}

/// Who has connected, and what it is offered.
#[derive(Clone)]
pub struct Peer {
    pub address: IpAddr,
    pub tls: Option<Tls>,
}

impl Peer {
    /// Refuses a connection that stays in the clear, if TLS is required.
    pub fn check(&self, is_secure: bool) -> Result<(), Error> {
        if !is_secure && self.tls.as_ref().is_some_and(|tls| tls.is_required) {
            return Err(Error::coded(Code::TLS_REQUIRED, "This server requires TLS"));
        }
        Ok(())
    }
}

/// Serves each connection with `serve`. One past `connections_max` is sent `refusal` and closed. So is one that would
/// take the last descriptors: a log that cannot open its next file stops the node.
pub async fn accept<F>(
    listener: Listener,
    connections_max: usize,
    refusal: &[u8],
    serve: impl Fn(TcpStream, Peer) -> F,
) -> Infallible
where
    F: Future<Output = ()> + Send + 'static,
{
    let (mut connections, mut has_warned) = (JoinSet::new(), false);
    loop {
        let (socket, from) = match listener.socket.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                // Running out of descriptors fails every call at once, until some are closed.
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(RETRY_AFTER).await;
                continue;
            }
        };
        while connections.try_join_next().is_some() {}
        let lacks_descriptors = system::is_among_last_descriptors(&socket);
        if lacks_descriptors && !mem::replace(&mut has_warned, true) {
            tracing::warn!("refusing connections, since descriptors are running out: raise `ulimit -n`");
        }
        if connections.len() >= connections_max || lacks_descriptors {
            // A new socket's buffer has room for this, so the write does not wait.
            let _ = socket.into_std().and_then(|mut socket| socket.write_all(refusal));
            continue;
        }
        // Both fail only on a socket that is already dead, which its first read reports.
        let _ = socket.set_nodelay(true);
        let _ = SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_AFTER));
        connections.spawn(serve(socket, Peer { address: from.ip().to_canonical(), tls: listener.tls.clone() }));
    }
}
