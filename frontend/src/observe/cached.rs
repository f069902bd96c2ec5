//! Records a cached search or key lookup, which is too short to be listed as running.

use std::time::Instant;

use hearth_types::Error;

use super::{Ended, Kind};
use crate::{node::Node, session::State};

/// One in this many is parsed for its filters, which is too few to show in the 99th percentile.
const SAMPLED: u32 = 256;

pub(crate) fn record_cached(node: &Node, state: &State, sql: &str, started: Instant, error: Option<&Error>) {
    let (process, database) = (&state.process, state.database.as_deref());
    let (elapsed, slow_after) = (started.elapsed(), node.globals.lock().slow_after);
    let (connection_id, user) = (process.id, &process.user);
    let ended = Ended { id: None, kind: Kind::Cached, connection_id, user, database, sql, elapsed, rows: None, error };
    node.processes.history.record(ended, slow_after);
    if error.is_none() && rand::random_ratio(1, SAMPLED) {
        node.processes.filters.count(sql, &node.machine.current(), database, SAMPLED.into());
    }
}
