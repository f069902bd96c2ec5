//! HTTP connections: their number, their TLS, their patience and their end.

use std::{convert::Infallible, time::Duration};

use axum::{Json, Router};
use hearth_rpc::tls::Tls;
use http::{Request, StatusCode};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::json;
use tokio::{io::AsyncReadExt, net::TcpStream, time::timeout};
use tower::ServiceExt;

use crate::{
    accept::{Listener, Peer, accept},
    credentials,
};

const CONNECTIONS_MAX: usize = 256;
/// For a request's headers, and for each piece of its body.
pub const IDLE_MAX: Duration = Duration::from_secs(60);
const DRAIN_TIME_MAX: Duration = Duration::from_secs(600);
const REFUSAL: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\ncontent-type: application/json\r\n\r\n\
    {\"Status\": \"Fail\", \"Message\": \"too many HTTP connections\"}";

pub async fn serve(listener: Listener, router: Router) -> Infallible {
    accept(listener, CONNECTIONS_MAX, REFUSAL, |socket, peer| serve_connection(socket, peer, router.clone())).await
}

async fn serve_connection(socket: TcpStream, peer: Peer, mut router: Router) {
    let Ok(Ok(mut socket)) = timeout(IDLE_MAX, Tls::accept(peer.tls.as_ref(), socket)).await else { return };
    let is_secure = socket.is_secure();
    if let Err(error) = peer.check(is_secure) {
        let refusal = json!({ "Status": "Fail", "Message": error.message, "ErrorCode": error.code.0 });
        router = Router::new().fallback(move || std::future::ready((StatusCode::FORBIDDEN, Json(refusal))));
    }
    let service = service_fn(move |mut request: Request<Incoming>| {
        credentials::stamp(request.headers_mut(), peer.address, is_secure);
        router.clone().oneshot(request)
    });
    let served = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_MAX)
        .serve_connection(TokioIo::new(&mut socket), service)
        .await;
    // Closing with bytes unread resets the connection, and a client that is still sending would lose our reply. One
    // that waited for `100 Continue` has been answered already, and sends nothing.
    if served.is_ok() {
        let mut discarded = vec![0; 64 << 10];
        let drain = async { while let Ok(Ok(1..)) = timeout(IDLE_MAX, socket.read(&mut discarded)).await {} };
        let _ = timeout(DRAIN_TIME_MAX, drain).await;
    }
}
