//! The HTTP/1.1 server: a health check and loads.

mod connection;
mod headers; // What a load's headers ask for.
mod load;
mod rejects; // What an ErrorURL lists.
mod reply; // Doris's reply.

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode},
    routing::{get, put},
};
use hearth_frontend::{Frontend, Session};
use hearth_types::Result;
use serde_json::{Value, json};

use self::connection::IDLE_MAX;
use crate::{accept::Listener, credentials};

struct Server {
    frontend: Arc<Frontend>,
    address: SocketAddr,
    rejects: rejects::Rejects,
}

impl Server {
    async fn login(&self, headers: &HeaderMap) -> Result<Session> {
        credentials::login(&self.frontend, headers).await
    }
}

pub async fn serve(listener: Listener, frontend: Arc<Frontend>, address: SocketAddr) -> Infallible {
    let router = Router::new()
        .route("/api/health", get(health))
        .route("/api/{database}/{table}/_stream_load", put(load::stream_load))
        .route("/api/{database}/{table}/_load", put(load::load_files))
        .route("/api/_load_error_log", get(rejects::list))
        .fallback(async || no_route(StatusCode::NOT_FOUND))
        .method_not_allowed_fallback(async || no_route(StatusCode::METHOD_NOT_ALLOWED))
        .with_state(Arc::new(Server { frontend, address, rejects: Default::default() }));
    connection::serve(listener, router).await
}

/// A backend's port, which has only the health check.
pub async fn serve_health(
    listener: Listener,
    is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static,
) -> Infallible {
    let health = move || {
        std::future::ready(match is_ready() {
            true => healthy(),
            false => failure(StatusCode::SERVICE_UNAVAILABLE, "no frontend has answered yet"),
        })
    };
    let router = Router::new()
        .route("/api/health", get(health))
        .fallback(async || failure(StatusCode::NOT_FOUND, "this is a backend: send loads to a frontend"));
    connection::serve(listener, router).await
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
    failure(status, "the routes are GET /api/health and PUT /api/{database}/{table}/_stream_load")
}

fn failure(status: StatusCode, message: &str) -> (StatusCode, Json<Value>) {
    (status, Json(json!({ "Status": "Fail", "Message": message })))
}
