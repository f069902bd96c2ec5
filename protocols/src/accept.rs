//! The accept loop that every port shares: one task for each connection, and a bound on their number.

use std::{convert::Infallible, io::Write, time::Duration};

use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

const KEEPALIVE_AFTER: Duration = Duration::from_secs(300);
const RETRY_AFTER: Duration = Duration::from_millis(100);

pub type Listener = TcpListener;

/// Serves each connection with `serve`. One past `connections_max` is sent `refusal` and closed.
pub async fn accept<F>(
    listener: Listener,
    connections_max: usize,
    refusal: &[u8],
    serve: impl Fn(TcpStream) -> F,
) -> Infallible
where
    F: Future<Output = ()> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        let socket = match listener.accept().await {
            Ok((socket, _)) => socket,
            Err(error) => {
                // Running out of descriptors fails every call at once, until some are closed.
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(RETRY_AFTER).await;
                continue;
            }
        };
        while connections.try_join_next().is_some() {}
        if connections.len() >= connections_max {
            // A new socket's buffer has room for this, so the write does not wait.
            let _ = socket.into_std().and_then(|mut socket| socket.write_all(refusal));
            continue;
        }
        // Both fail only on a socket that is already dead, which its first read reports.
        let _ = socket.set_nodelay(true);
        let _ = SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_AFTER));
        connections.spawn(serve(socket));
    }
}
