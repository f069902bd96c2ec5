//! Flush, compaction, indexing, cooling, repair and garbage collection, all directed by the leader. Each but the last writes
//! files under a job and then proposes a swap, which applies only if its inputs are still live, so a deposed leader's
//! work loses harmlessly. None changes the result of an exact query.

mod background;
mod balance;
mod collect;
mod health;
mod history;
mod index;
mod policy;
mod purge;
mod repair;
mod scrub;
mod segments;
mod tiers;
mod warmth;

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

pub(crate) use background::start;
pub(crate) use collect::collect;
pub(crate) use health::Health;
use hearth_catalog::Table;
use hearth_rpc::net::{Lane, Request};
use hearth_types::{Code, ErrorKind, Result, SegmentMeta, TableId};
pub(crate) use index::Build;
use parking_lot::Mutex;
pub(crate) use purge::erase;
pub(crate) use repair::stored_files;
use serde::{Deserialize, Serialize};
pub(crate) use tiers::{Move, Rules, on_every_backend};
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

use crate::node::Node;

/// Files written side by side, so that their syncs overlap.
pub(crate) const FILES_AT_ONCE: usize = 4;
/// For a statement's work that is cut short by a change of leader.
const ATTEMPTS_MAX: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Work {
    Flush,
    /// Compaction and indexing, which both replace segments. A flush never waits for them.
    Rewrite,
    History,
    Repair,
    /// Of a folder in an object store, by a hash of its name.
    Publish,
    /// A write that has lost to another, and is run again.
    Retry,
}

/// How much is rewritten.
#[derive(Clone, Copy, PartialEq)]
enum Effort {
    /// What pays for itself.
    Due,
    /// All that can be merged, and every row that no longer counts.
    Compact,
    /// Whatever holds a value that is gone.
    Purge,
}

impl Effort {
    /// Whether a segment is rewritten for the columns that it was written with.
    fn is_outdated(self, table: &Table, segment: &SegmentMeta) -> bool {
        segment.cooled.is_some() && segment.revision < table.reshaped_at
            || self == Self::Purge && segment.revision < table.column_dropped_at
    }
}

/// Keeps two workers from doing the same work. Safety does not depend on it: the second swap would be refused.
#[derive(Default)]
pub(crate) struct TableLocks(Mutex<HashMap<(TableId, Work), Weak<Lock>>>);

type Lock = AsyncMutex<()>;

impl TableLocks {
    pub fn is_held(&self, table: TableId, work: Work) -> bool {
        self.0.lock().get(&(table, work)).is_some_and(|lock| lock.strong_count() > 0)
    }

    pub async fn lock(&self, table: TableId, work: Work) -> OwnedMutexGuard<()> {
        let lock = {
            let mut locks = self.0.lock();
            locks.retain(|_, lock| lock.strong_count() > 0);
            let lock = locks.get(&(table, work)).and_then(Weak::upgrade).unwrap_or_default();
            locks.insert((table, work), Arc::downgrade(&lock));
            lock
        };
        lock.lock_owned().await
    }
}

/// What a statement asks for. Doing it twice is the same as doing it once.
#[derive(Serialize, Deserialize)]
pub(crate) enum Maintain {
    Compact(TableId),
    BuildIndex(TableId, Build),
    Repair(TableId),
    Flush(TableId),
    Move(TableId, Move),
    Purge(TableId),
    /// Empties a resource that is about to be dropped.
    Vacate(String),
}

impl Request for Maintain {
    const PATH: &str = "/hearth.Frontend/Maintain";
    const LANE: Lane = Lane::Data;
    type Reply = ();
}

/// Has the leader do it, since that is where the locks keep it from racing with the background work.
pub(crate) async fn run(node: &Arc<Node>, request: Maintain) -> Result<()> {
    for attempt in 1.. {
        node.group.read_barrier().await?;
        let leader = node.group.members().leader;
        let outcome = match leader.filter(|&leader| leader != node.network.node()) {
            Some(leader) => node.network.call(leader, &request).await,
            None => run_here(node, &request).await,
        };
        let Err(error) = outcome else { break };
        let is_passing = error.kind == ErrorKind::Conflict
            || error.code == Code::SHUTTING_DOWN
            || error.kind != ErrorKind::Invalid
                && node.group.read_barrier().await.is_ok()
                && node.group.members().leader != leader;
        if !is_passing || attempt == ATTEMPTS_MAX {
            return Err(error);
        }
    }
    Ok(())
}

pub(crate) async fn run_here(node: &Arc<Node>, request: &Maintain) -> Result<()> {
    match *request {
        Maintain::Compact(table) => {
            segments::flush(node, table, |_| true).await?;
            // The cooled rows go first, so that the tombstones which hide them can go too.
            let cooled = tiers::settle(node, table, None, Effort::Compact, true).await;
            segments::compact(node, table, Effort::Compact).await.and(cooled)?;
            free_space(node, table).await
        }
        Maintain::Flush(table) => segments::flush(node, table, |_| true).await,
        Maintain::Move(table, ref request) => {
            let def = node.snapshot().await?.table_by_id(table)?.def.clone();
            let moved = def.partitions.iter().filter(|partition| request.partitions.contains(&partition.id));
            let tablets: Vec<_> = moved.flat_map(|partition| &partition.tablets).collect();
            segments::flush(node, table, |tablet| tablets.contains(&&tablet.id)).await?;
            tiers::settle(node, table, Some(request), Effort::Due, false).await?;
            free_space(node, table).await
        }
        Maintain::Purge(table) => purge::purge(node, table).await,
        Maintain::Vacate(ref resource) => tiers::sweep::vacate(node, resource).await,
        Maintain::BuildIndex(table, ref build) => {
            segments::flush(node, table, |tablet| build.covers(tablet.id)).await?;
            index::catch_up(node, table, Some(build)).await
        }
        Maintain::Repair(table) => {
            scrub::table_now(node, table).await?;
            repair::table_now(node, table).await?;
            index::catch_up(node, table, None).await
        }
    }
}

/// The space is freed later if some node does not answer now.
async fn free_space(node: &Node, table: TableId) -> Result<()> {
    let freed = async { collect(node).await.map(|_| tiers::sweep::sweep_table(node, table))?.await }.await;
    freed.or_else(
        |error| if error.code == Code::NODE_LOST || error.kind == ErrorKind::Conflict { Ok(()) } else { Err(error) },
    )
}
