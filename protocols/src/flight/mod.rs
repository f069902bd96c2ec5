//! The Flight SQL server.
//!
//! A call is authenticated before its message is read. A statement runs in GetFlightInfo, so a write happens once,
//! fetched or not. A query's rows wait, a few batches at a time, for the one DoGet of their ticket.

mod actions; // Prepared statements, cancelling, and the session's options.
mod client; // One session, with its statements and results.
mod clients; // Finding a call's session.
mod ingest;
mod metadata; // Catalogs, tables and keys.
mod options; // The messages for a session's options.
mod params;
mod results;
mod service;

use std::{convert::Infallible, io::Cursor, sync::Arc, time::Duration};

use arrow_flight::flight_service_server::FlightServiceServer;
use hearth_frontend::Frontend;
use hearth_rpc::tls::Tls;
use hearth_types::{Code, Error, ErrorKind, excerpt, limits::PACKET_BYTES_MAX};
use http::{Request, Response, header::AUTHORIZATION};
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{
    io::{self, AsyncReadExt},
    net::TcpStream,
    time::{sleep, timeout},
};
use tonic::{Status, body::Body};
use tower::ServiceExt;

use self::clients::{Clients, Connection};
use crate::{
    accept::{Listener, Peer, accept},
    unwind,
};

const CONNECTIONS_MAX: usize = 1_024;
const CALLS_MAX: u32 = 64;
/// A batch of rows or of parameters. Any other message is at most a statement.
const PUT_BYTES_MAX: usize = 256 << 20;
const WINDOW_BYTES: u32 = 4 << 20;
const PING_INTERVAL: Duration = Duration::from_secs(60);
const GREETING_TIME_MAX: Duration = Duration::from_secs(60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

pub async fn serve(mut listener: Listener, frontend: Arc<Frontend>) -> Infallible {
    listener.tls = listener.tls.map(Tls::for_http2);
    let clients = Arc::new(Clients::new(frontend));
    let sweeping = async {
        loop {
            sleep(SWEEP_INTERVAL).await;
            clients.sweep();
        }
    };
    let accepting =
        accept(listener, CONNECTIONS_MAX, b"", |socket, peer| serve_connection(socket, peer, clients.clone()));
    tokio::select! {
        never = accepting => never,
        never = sweeping => never,
    }
}

async fn serve_connection(socket: TcpStream, peer: Peer, clients: Arc<Clients>) {
    // Pings start only after the client's greeting, which is 24 bytes long.
    let greeted = async {
        let (mut socket, mut greeting) = (Tls::accept(peer.tls.as_ref(), socket).await?, [0; 24]);
        socket.read_exact(&mut greeting).await.map(|_| (socket, greeting))
    };
    let Ok(Ok((socket, greeting))) = timeout(GREETING_TIME_MAX, greeted).await else { return };
    let (allowed, (reader, writer)) = (peer.check(socket.is_secure()), io::split(socket));
    let socket = io::join(Cursor::new(greeting).chain(reader), writer);
    let connection = Arc::new(Connection::new(clients, peer.address));
    let service = service_fn(|request| {
        let (allowed, answering) = (allowed.clone(), answer(connection.clone(), request));
        let answer = unwind::contain(async { allowed.map(|()| answering)?.await });
        async { Ok::<_, Infallible>(answer.await.flatten().unwrap_or_else(|error| status(error).into_http())) }
    });
    // A connection that fails has nobody to tell.
    let _ = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .max_concurrent_streams(CALLS_MAX)
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .max_send_buf_size(WINDOW_BYTES as usize)
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(5 * PING_INTERVAL)
        .serve_connection(TokioIo::new(socket), service)
        .await;
}

async fn answer(connection: Arc<Connection>, request: Request<Incoming>) -> Result<Response<Body>, Error> {
    let path = request.uri().path();
    let client = connection.client(request.headers(), path.ends_with("/Handshake")).await?;
    let bytes_max = if path.ends_with("/DoPut") { PUT_BYTES_MAX } else { PACKET_BYTES_MAX };
    let bearer = format!("Bearer {:032x}", client.token).parse().map_err(Error::internal)?;
    let service = FlightServiceServer::new(service::Service(client)).max_decoding_message_size(bytes_max);
    let Ok(mut response) = service.oneshot(request).await;
    // ADBC takes a token from any reply, and so keeps its session when it reconnects.
    response.headers_mut().insert(AUTHORIZATION, bearer);
    Ok(response)
}

/// The message has MySQL's number and SQLSTATE, as its command-line client prints them.
fn status(error: Error) -> Status {
    use tonic::Code::*;
    let code = match (error.code, error.kind) {
        (Code::ACCESS_DENIED, _) => Unauthenticated,
        (code, _) if code.is_denial() || code == Code::TLS_REQUIRED => PermissionDenied,
        (Code::UNKNOWN_TABLE | Code::UNKNOWN_DATABASE | Code::DROP_UNKNOWN_TABLE | Code::UNKNOWN_STATEMENT, _) => {
            NotFound
        }
        (Code::TABLE_EXISTS | Code::DATABASE_EXISTS, _) => AlreadyExists,
        (Code::UNSUPPORTED, _) => Unimplemented,
        (Code::TIMEOUT, _) => DeadlineExceeded,
        (_, ErrorKind::OutcomeUnknown) => Unknown,
        // Not Cancelled, which pyarrow raises as KeyboardInterrupt.
        (Code::INTERRUPTED, _) => Aborted,
        (_, ErrorKind::Invalid) => InvalidArgument,
        (_, ErrorKind::Conflict) => Aborted,
        (_, ErrorKind::Unavailable) => Unavailable,
        (_, ErrorKind::Corrupt) => DataLoss,
        (_, ErrorKind::Internal) => Internal,
    };
    // It travels in a header, and clients limit those to 8 KiB.
    Status::new(code, format!("ERROR {} ({}): {}", error.code.0, error.code.sql_state(), excerpt(&error.message, 600)))
}
