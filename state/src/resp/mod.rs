//! The Redis protocol, RESP2 and RESP3, over any byte stream. Whatever a client sends, or fails to read, ends at most
//! its own connection.

mod blocking; // Waiting for a key.
mod connection; // The loop, and pipelining.
mod decode;
mod encode;
mod greeting; // Logging in, and what a client says about itself.
mod info;
mod subscriptions;
mod transaction;
mod wire; // The socket and its buffers.

use std::sync::Arc;

use hearth_types::Result;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{Permit, Store};

/// The release whose replies these are. Clients choose their commands by it.
pub const REDIS_VERSION: &str = "7.2.0";

/// What a connection needs from the server around it.
pub trait Gate: Send + Sync {
    /// Whether this is the user's password. A connection starts as `default` if that user's is empty.
    fn admits(&mut self, user: &str, password: &str) -> impl Future<Output = Result<bool>> + Send;

    /// What the user that was last admitted may do now. `None` ends the connection.
    fn permit(&mut self) -> Option<Permit>;
}

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Socket for S {}

/// Serves one client until it leaves. `id` is unique among this store's connections.
pub async fn serve(socket: impl Socket, store: Arc<Store>, gate: impl Gate, id: u64) {
    // Every error here is the end of the connection, and the client's own doing or already told to it.
    let _ = connection::Connection::new(socket, store, gate, id).serve().await;
}
