//! Session state: a Redis keyspace, replicated by a Raft group of its own.
//!
//! The leader runs commands and scripts in order, and logs their *effects* in batches. No reply leaves before its
//! batch is committed. Any member answers reads from its own copy, after a read barrier, and forwards the rest.
//! The crate knows nothing of SQL, of accounts, or of how its messages travel.

mod blob; // Byte strings.
mod commands; // What each command means, as effects and a reply.
mod glob;
mod keyspace; // The data, and the effects that change it.
pub mod limits;
mod live; // The keyspace as SQL reads and writes it.
mod lua; // The sandbox.
mod number;
mod permit;
mod reply;
pub mod resp; // The wire protocol, and what a connection remembers.
mod store; // The Raft group, and the way from a request to its leader.
#[cfg(test)]
mod tests;

pub use blob::Blob;
pub use keyspace::Lifetimes;
pub use live::{Key, Live, View};
pub use permit::Permit;
pub use reply::Reply;
pub use store::{Clock, Store, StoreOptions, system_clock};
