//! HTTP connections: their number, their patience and their end.

use std::{convert::Infallible, time::Duration};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{io::AsyncReadExt, net::TcpStream, time::timeout};

use crate::accept::{Listener, accept};

const CONNECTIONS_MAX: usize = 256;
/// For a request's headers, and for each piece of its body.
pub const IDLE_MAX: Duration = Duration::from_secs(60);
const DRAIN_TIME_MAX: Duration = Duration::from_secs(600);
const REFUSAL: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\ncontent-type: application/json\r\n\r\n\
    {\"Status\": \"Fail\", \"Message\": \"too many HTTP connections\"}";

pub async fn serve(listener: Listener, router: Router) -> Infallible {
    accept(listener, CONNECTIONS_MAX, REFUSAL, |socket| serve_connection(socket, router.clone())).await
}

async fn serve_connection(mut socket: TcpStream, router: Router) {
    let served = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_MAX)
        .serve_connection(TokioIo::new(&mut socket), TowerToHyperService::new(router))
        .await;
    // Closing with bytes unread resets the connection, and a client that is still sending would lose our reply. One
    // that waited for `100 Continue` has been answered already, and sends nothing.
    if served.is_ok() {
        let mut discarded = vec![0; 64 << 10];
        let drain = async { while let Ok(Ok(1..)) = timeout(IDLE_MAX, socket.read(&mut discarded)).await {} };
        let _ = timeout(DRAIN_TIME_MAX, drain).await;
    }
}
