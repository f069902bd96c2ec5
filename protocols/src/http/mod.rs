//! The HTTP/1.1 server: loads, metrics, the console, and the routes for agents. What reads or changes data does so
//! through a logged-in session.

mod changes;
mod connection;
mod console;
mod headers; // What a load's headers ask for.
mod load;
mod mcp;
mod metrics;
mod rejects; // What an ErrorURL lists.
mod reply; // Doris's reply.
mod request;
mod rows;
mod site; // Refuses other sites' pages.
mod system; // Doris's list of nodes.
mod tools; // MCP's.

use std::{convert::Infallible, future::ready, net::SocketAddr, sync::Arc};

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode, Uri, header},
    middleware::from_fn,
    response::{IntoResponse, Redirect, Response},
    routing::{get, post, put},
};
use hearth_frontend::{Frontend, Session, observe::Sketches};
use hearth_types::{Code, Error, ErrorKind, Result};
use serde_json::{Value, json};

use self::connection::IDLE_MAX;
use crate::{
    accept::Listener,
    credentials::{self, Credentials},
};

const NEEDS_PRIVILEGE: Code = Code(1227);
/// MySQL's numbers for a database, a table or a statement that is not allowed.
const FORBIDDEN: [Code; 3] = [Code(1044), Code(1142), NEEDS_PRIVILEGE];

struct Server {
    frontend: Arc<Frontend>,
    address: SocketAddr,
    rejects: rejects::Rejects,
    logins: console::Logins,
    readiness: metrics::Readiness,
}

impl Server {
    /// Loopback is all that protects a user with no password, and DNS would take another site's page past it.
    async fn login(&self, headers: &HeaderMap) -> Result<Session> {
        if matches!(credentials::credentials(headers)?, Credentials::Basic { password, .. } if password.is_empty())
            && self.address.ip().to_canonical().is_loopback()
            && site::has_foreign_name(headers)
        {
            let message = "Access denied: without a password, name this server as localhost or by its address";
            return Err(Error::coded(Code::ACCESS_DENIED, message));
        }
        credentials::login(&self.frontend, headers).await
    }

    /// A loader may use any name for this server, since a browser's PUT always has an Origin.
    async fn login_loader(&self, headers: &HeaderMap) -> Result<Session> {
        match headers.contains_key(header::ORIGIN) {
            true => self.login(headers).await,
            false => credentials::login(&self.frontend, headers).await,
        }
    }
}

pub async fn serve(listener: Listener, frontend: Arc<Frontend>, address: SocketAddr) -> Infallible {
    let (rejects, logins, readiness) = Default::default();
    let router = Router::new()
        .route("/", get(home))
        .route("/api/health", get(health))
        .route("/api/{database}/{table}/_stream_load", put(load::stream_load))
        .route("/api/{database}/{table}/_load", put(load::load_files))
        .route("/api/{database}/{table}/_changes", get(changes::poll))
        .route("/api/_load_error_log", get(rejects::list))
        .route("/api/schema", get(schema))
        .route("/mcp", post(mcp::serve))
        .route("/metrics", get(metrics::of_frontend))
        .route("/rest/v1/system", get(system::nodes))
        .merge(console::routes())
        .fallback(async || no_route(StatusCode::NOT_FOUND))
        .method_not_allowed_fallback(async || no_route(StatusCode::METHOD_NOT_ALLOWED))
        .layer(from_fn(site::guard))
        .with_state(Arc::new(Server { frontend, address, rejects, logins, readiness }));
    connection::serve(listener, router).await
}

/// A backend's port, which has only the health check and metrics.
pub async fn serve_health(
    listener: Listener,
    is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static,
) -> Infallible {
    let metrics = {
        let is_ready = is_ready.clone();
        move || ready(metrics::of_backend(is_ready()))
    };
    let health = move || {
        ready(match is_ready() {
            true => healthy(),
            false => failure(StatusCode::SERVICE_UNAVAILABLE, "no frontend has answered yet"),
        })
    };
    let router = Router::new()
        .route("/api/health", get(health))
        .route("/metrics", get(metrics))
        .fallback(async || failure(StatusCode::NOT_FOUND, "this is a backend: send loads to a frontend"))
        .layer(from_fn(site::guard));
    connection::serve(listener, router).await
}

/// A browser is sent to the console.
async fn home(headers: HeaderMap) -> Response {
    match headers.get(header::ACCEPT).is_some_and(|kinds| kinds.as_bytes().starts_with(b"text/html")) {
        true => Redirect::temporary("console/").into_response(),
        false => no_route(StatusCode::NOT_FOUND).into_response(),
    }
}

async fn schema(State(server): State<Arc<Server>>, uri: Uri, headers: HeaderMap) -> Result<Json<Sketches>, Failure> {
    let session = server.login(&headers).await?;
    let [database, table] = request::params(&uri, ["database", "table"])?;
    Ok(Json(session.sketches(database, table).await?))
}

async fn health(State(server): State<Arc<Server>>) -> (StatusCode, Json<Value>) {
    match server.frontend.ready().await {
        Ok(()) => healthy(),
        Err(error) => failure(StatusCode::SERVICE_UNAVAILABLE, &error.message),
    }
}

fn healthy() -> (StatusCode, Json<Value>) {
    (StatusCode::OK, Json(json!({ "Status": "OK" })))
}

fn no_route(status: StatusCode) -> (StatusCode, Json<Value>) {
    let routes = "the routes are GET /console/, /metrics, /api/health, /api/schema, /rest/v1/system and \
        /api/{database}/{table}/_changes, POST /mcp, and PUT /api/{database}/{table}/_stream_load";
    failure(status, routes)
}

fn failure(status: StatusCode, message: &str) -> (StatusCode, Json<Value>) {
    (status, Json(json!({ "Status": "Fail", "Message": message })))
}

/// An error, under the status that suits it.
struct Failure(Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Self(Error { kind, code, message }) = self;
        let status = match kind {
            ErrorKind::Invalid if FORBIDDEN.contains(&code) => StatusCode::FORBIDDEN,
            ErrorKind::Invalid if code == Code::CHANGES_GONE => StatusCode::GONE,
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::Conflict | ErrorKind::Unavailable | ErrorKind::OutcomeUnknown => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::Corrupt | ErrorKind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        };
        reply::unauthorized(failure(status, &message).into_response(), code)
    }
}
