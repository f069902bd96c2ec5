//! The MySQL, Flight SQL, HTTP and Redis servers. They turn bytes into calls on the frontend's `Session` or its
//! session state, and see nothing below those.
//!
//! Each `serve` runs until it is dropped, which closes its connections and cancels their statements.

mod accept;
mod credentials;
pub mod flight;
pub mod http;
pub mod mysql;
pub mod resp;
mod unwind;

pub use accept::Listener;
