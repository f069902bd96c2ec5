//! The server side of the MySQL protocol, version 4.1 and later: text statements and prepared ones.
//!
//! A connection is one task, and its statements run on that task. A small statement costs one read and one write.
//! There is no compression, LOAD DATA LOCAL or server-side cursor.

mod cell; // One Arrow value, in the few shapes that MySQL has.
mod column; // Column definitions.
mod connection; // The command loop.
mod field; // The integers and strings that packets are made of.
mod handshake; // Greeting and login.
mod outbox; // Outgoing packets.
mod param; // Parameters of prepared statements.
mod row; // Text and binary rows.
mod statements; // A connection's prepared statements.
mod text; // Values as text and as JSON.
mod wire; // The socket, and incoming packets.

use std::{convert::Infallible, sync::Arc};

use hearth_frontend::Frontend;
use hearth_types::{Code, Error};

use crate::accept::{Listener, accept};

const CONNECTIONS_MAX: usize = 1_024;

mod capability {
    pub const LONG_PASSWORD: u32 = 1;
    pub const FOUND_ROWS: u32 = 1 << 1;
    pub const LONG_FLAG: u32 = 1 << 2;
    pub const CONNECT_WITH_DB: u32 = 1 << 3;
    pub const PROTOCOL_41: u32 = 1 << 9;
    pub const SSL: u32 = 1 << 11;
    pub const TRANSACTIONS: u32 = 1 << 13;
    pub const SECURE_CONNECTION: u32 = 1 << 15;
    pub const MULTI_STATEMENTS: u32 = 1 << 16;
    pub const MULTI_RESULTS: u32 = 1 << 17;
    pub const PLUGIN_AUTH: u32 = 1 << 19;
    pub const PLUGIN_AUTH_LENENC_DATA: u32 = 1 << 21;
    pub const DEPRECATE_EOF: u32 = 1 << 24;

    pub const OFFERED: u32 = LONG_PASSWORD
        | FOUND_ROWS
        | LONG_FLAG
        | CONNECT_WITH_DB
        | PROTOCOL_41
        | TRANSACTIONS
        | SECURE_CONNECTION
        | MULTI_STATEMENTS
        | MULTI_RESULTS
        | PLUGIN_AUTH
        | PLUGIN_AUTH_LENENC_DATA
        | DEPRECATE_EOF;
}

/// Why a command stopped short of its normal reply.
#[derive(Debug)]
enum Stop {
    /// The client is told, and may send another command.
    Failed(Error),
    /// The client is told, and the connection is closed.
    Fatal(Error),
    /// There is nobody to tell.
    Disconnected,
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub async fn serve(listener: Listener, frontend: Arc<Frontend>) -> Infallible {
    let mut refusal = outbox::Outbox::default();
    let message = format!("Too many connections: the limit is {CONNECTIONS_MAX}, or what `ulimit -n` allows");
    refusal.error(&Error::coded(Code::TOO_MANY_CONNECTIONS, message));
    let serve = |socket, peer| connection::serve(socket, peer, frontend.clone());
    accept(listener, CONNECTIONS_MAX, refusal.bytes(), serve).await
}
