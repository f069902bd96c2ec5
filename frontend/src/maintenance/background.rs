//! The loops that look for due work. Flushes have their own, so that a long rebuild never lets tails grow.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use hearth_catalog::{Alter, Command, Table};
use hearth_query::rows::due_partitions;
use hearth_rpc::{Task, net::Identity};
use hearth_types::{Code, ErrorKind, FileName, Result, TableId, Tablet, TabletId, Version};
use tokio::time::sleep;

use super::{Effort, Health, Work, collect, history, index, repair::Repairer, scrub, segments, tiers, warmth};
use crate::{
    job,
    node::{Node, Phase},
};

const RETRY_DELAY_MAX: Duration = Duration::from_secs(10);
/// In maintenance intervals: the least and the most between two collections.
const COLLECT_INTERVALS: [u32; 2] = [5, 300];
/// And between two rounds of repair, and two searches for missing files.
const REPAIR_INTERVALS: u32 = 2;
const AUDIT_INTERVALS: u32 = 25;

pub(crate) fn start(node: &Arc<Node>) -> Vec<Task<()>> {
    let threads = &node.threads;
    vec![
        threads.spawn(flush(node.clone())),
        threads.spawn(rewrite(node.clone())),
        threads.spawn(collector(node.clone())),
        threads.spawn(calendar(node.clone())),
        threads.spawn(repair(node.clone())),
        threads.spawn(tiers::keep_tiers(node.clone())),
        threads.spawn(history::keep_tidy(node.clone())),
        threads.spawn(warmth::keep_warm(node.clone())),
        threads.spawn(scrub::scrubber(node.clone())),
    ]
}

/// Tables whose last work failed, and when to try again.
#[derive(Default)]
pub(super) struct Retries(HashMap<TableId, (Instant, Duration)>);

impl Retries {
    pub fn is_waiting(&self, table: TableId) -> bool {
        self.0.get(&table).is_some_and(|(failed, delay)| failed.elapsed() < *delay)
    }

    pub fn record(&mut self, node: &Node, table: TableId, work: &str, outcome: Result<()>) {
        let (previous, catalog) = (self.0.remove(&table), node.machine.current());
        self.0.retain(|table, _| catalog.tables.contains_key(table));
        let (Err(error), Some(Table { def, .. })) = (outcome, catalog.tables.get(&table)) else { return };
        if error.kind != ErrorKind::Conflict {
            tracing::error!("cannot {work} {}.{}: {error}", def.database, def.name);
        }
        let delay = previous.map_or(node.options.maintenance_interval, |(_, delay)| RETRY_DELAY_MAX.min(delay * 2));
        self.0.insert(table, (Instant::now(), delay));
    }
}

async fn flush(node: Arc<Node>) {
    let (options, mut retries) = (&node.options, Retries::default());
    // When each tail's first piece was first seen. The catalog has no clock.
    let mut seen: HashMap<(TabletId, Version), Instant> = HashMap::new();
    loop {
        sleep(options.maintenance_interval).await;
        let catalog = node.machine.current();
        if catalog.tail_bytes == 0 || !node.is_in_charge() {
            continue;
        }
        let first_piece = |tablet: &Tablet| Some((tablet.id, tablet.tail.front()?.version));
        let tails =
            catalog.tables.values().flat_map(|table| table.tablets.values()).filter_map(|tablet| first_piece(tablet));
        seen = tails.map(|tail| (tail, seen.get(&tail).copied().unwrap_or_else(Instant::now))).collect();
        let is_crowded = catalog.tail_bytes >= options.tails_bytes_max / 2;
        let is_due = |tablet: &Tablet| {
            let age = first_piece(tablet).and_then(|tail| seen.get(&tail)).map(Instant::elapsed);
            age.is_some_and(|age| is_crowded || age >= options.flush_age || tablet.tail_bytes >= options.flush_bytes)
        };
        let due = catalog.tables.values().filter(|table| table.tablets.values().any(|tablet| is_due(tablet)));
        let due: Vec<_> = due.map(|table| table.def.id).filter(|&table| !retries.is_waiting(table)).collect();
        drop(catalog);
        for table in due {
            retries.record(&node, table, "flush", segments::flush(&node, table, is_due).await);
        }
    }
}

/// Changes whenever a table may have new work: its indexes, its segments or the known damage have changed.
fn fingerprint(table: &Table, health: &Health) -> (Vec<u64>, Vec<FileName>, Vec<FileName>) {
    let indexes = table.def.indexes.iter().map(|index| index.id.0).collect();
    (indexes, table.files().collect(), health.lost_index_files(table))
}

async fn rewrite(node: Arc<Node>) {
    let (mut retries, mut settled, mut last_seen) = (Retries::default(), HashMap::new(), None);
    loop {
        sleep(node.options.maintenance_interval).await;
        if !node.is_in_charge() {
            continue;
        }
        let catalog = node.machine.current();
        let health = Health::ask(&node, &catalog).await;
        let now = Some((catalog.version, health.clone()));
        if std::mem::replace(&mut last_seen, now.clone()) == now && retries.0.is_empty() {
            continue;
        }
        settled.retain(|table, _| catalog.tables.contains_key(table));
        let tables = catalog.tables.values().map(|table| (table.def.id, fingerprint(table, &health)));
        let due: Vec<_> =
            tables.filter(|(table, now)| settled.get(table) != Some(now) && !retries.is_waiting(*table)).collect();
        drop(catalog);
        for (table, before) in due {
            // Its holder may be waiting for an object store, and the other tables need not.
            if node.locks.is_held(table, Work::Rewrite) {
                last_seen = None;
                continue;
            }
            let indexed = index::catch_up(&node, table, None).await;
            let outcome = indexed.and(segments::compact(&node, table, Effort::Due).await);
            settled.remove(&table);
            settled.extend(outcome.is_ok().then_some((table, before)));
            retries.record(&node, table, "index or compact", outcome);
        }
    }
}

async fn collector(node: Arc<Node>) {
    let [soonest, latest] = COLLECT_INTERVALS.map(|intervals| node.options.maintenance_interval * intervals);
    let mut settled: Option<(Version, Instant)> = None;
    loop {
        // Even with no commit, a cancelled write may have left a file after the last collection.
        let is_due =
            |(version, at): (Version, Instant)| version != node.machine.current().version || at.elapsed() >= latest;
        if *node.phase.borrow() == Phase::Serving {
            // If this fails, it is tried again the next time round.
            let _ = job::abort_abandoned(&node).await;
        }
        if node.is_in_charge() && settled.is_none_or(is_due) {
            settled = match collect(&node).await {
                Ok(collected) => (!collected.is_pending).then(|| (collected.version, Instant::now())),
                Err(error) if error.kind == ErrorKind::Conflict || error.code == Code::NODE_LOST => None,
                Err(error) => {
                    tracing::warn!("cannot delete unused files: {error}");
                    Some((node.machine.current().version, Instant::now()))
                }
            };
        }
        sleep(soonest).await;
    }
}

/// Adds and drops the partitions that tables' rules ask for as time passes.
async fn calendar(node: Arc<Node>) {
    loop {
        sleep(node.options.maintenance_interval * AUDIT_INTERVALS).await;
        let (catalog, now) = (node.machine.current(), chrono::Utc::now().timestamp_micros());
        let due: Vec<_> = catalog
            .tables
            .values()
            .filter(|_| node.is_in_charge())
            .filter_map(|table| due_partitions(&table.def, now))
            .collect();
        drop(catalog);
        for def in due {
            let name = format!("{}.{}", def.database, def.name);
            match node.commit(Command::Alter(vec![Alter { def, checked_at: None }])).await {
                Ok(_) => tracing::info!("brought the partitions of {name} up to date"),
                Err(error) => tracing::debug!("cannot change the partitions of {name} yet: {error}"),
            }
        }
    }
}

async fn repair(node: Arc<Node>) {
    let interval = node.options.maintenance_interval;
    let (mut repairer, mut audited, mut logged) = (Repairer::default(), Instant::now(), None);
    let mut is_busy = false;
    loop {
        if !is_busy {
            sleep(interval * REPAIR_INTERVALS).await;
        }
        // A node that has always been alone has nowhere to copy from or to.
        if !node.is_in_charge() || node.machine.current().last_node == Identity::FOUNDER {
            is_busy = false;
            continue;
        }
        let audits = is_busy || audited.elapsed() >= interval * AUDIT_INTERVALS;
        audited = if audits { Instant::now() } else { audited };
        let outcome = repairer.round(&node, audits).await;
        is_busy = outcome == Ok(true);
        let error = outcome.err();
        if let Some(error) = error.as_ref().filter(|&error| Some(error) != logged.as_ref()) {
            tracing::warn!("cannot repair every copy: {error}");
        }
        logged = error;
    }
}
