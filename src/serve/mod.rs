//! `hearth serve`, `frontend` and `backend`: one node, until a signal or a fatal error stops it.

mod address;
#[cfg(feature = "faiss")]
mod faiss;
mod flags; // Flags, variables and the config file.
mod memory; // Sizes, and the split of the memory limit.
mod node; // The wiring.
mod process; // The runtime, signals and limits of the process.
mod tuning;

use std::io::{self, Write};

use hearth_rpc::net::Roles;
use hearth_types::Result;

pub use self::{
    flags::Flags,
    memory::Budget,
    node::{Node, Settings},
    process::{StopSignals, run_async},
};

pub fn run(flags: Flags, roles: Roles) -> Result<()> {
    let settings = flags.with_config()?.settings(roles)?;
    run_async(async {
        let mut signals = StopSignals::listen()?;
        // Joining waits for as long as it takes.
        let node = tokio::select! {
            node = Node::start(settings) => node?,
            () = signals.next() => return Ok(()),
        };
        let mysql = node.mysql_address.map(|address| format!("mysql: {address}\n")).unwrap_or_default();
        let flight = node.flight_address.map(|address| format!("flight: {address}\n")).unwrap_or_default();
        let redis = node.redis_address.map(|address| format!("redis: {address}\n")).unwrap_or_default();
        // A server whose stdout is closed still serves.
        let _ = write!(io::stdout(), "{mysql}http: {}\nrpc: {}\n{flight}{redis}", node.http_address, node.rpc_address);
        let (outcome, drains) = tokio::select! {
            () = signals.next() => (Ok(()), true),
            outcome = node.ended() => (outcome, false),
        };
        // Every acknowledged write is already durable, so a second signal need not wait.
        tokio::select! {
            () = node.drain(), if drains => {}
            () = signals.next(), if drains => {}
            else => {}
        }
        node.stop().await;
        outcome
    })
}
