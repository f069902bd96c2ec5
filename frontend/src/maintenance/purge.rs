//! ADMIN PURGE TABLE: rewrites whatever holds a deleted or replaced value, and waits until the old bytes are gone.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::try_join_all;
use hearth_catalog::{Command, Role};
use hearth_rpc::ObjectWork;
use hearth_types::{Error, Result, TableId, Version};
use tokio::time::sleep;

use super::{
    Effort, collect, history, index, segments,
    tiers::{self, lakes, sweep},
};
use crate::{
    cluster::{Ask, ask},
    node::Node,
};

const READERS_WAIT_MAX: Duration = Duration::from_secs(60);

async fn check_all_are_alive(node: &Node) -> Result<()> {
    let members: Vec<_> = node.snapshot().await?.members.keys().copied().collect();
    node.network.probe(members.clone()).await;
    members.into_iter().find(|&member| !node.network.is_serving(member)).map_or(Ok(()), |down| {
        Err(Error::unavailable(format_args!("Node {down} is down, and may hold deleted values: start it, or drop it")))
    })
}

pub(super) async fn purge(node: &Arc<Node>, table: TableId) -> Result<()> {
    check_all_are_alive(node).await?;
    segments::flush(node, table, |_| true).await?;
    // A tombstone can go only after the cooled rows that it hides.
    tiers::settle(node, table, None, Effort::Purge, true).await?;
    segments::compact(node, table, Effort::Purge).await?;
    let newest = node.snapshot().await?.table_by_id(table)?.history().map(|(_, file)| file.version).max();
    if let Some(version) = newest {
        history::forget(node, table, version).await?;
    }
    // A centroid is a mean of rows, perhaps of one.
    index::rebuild(node, table).await?;
    lakes::publish_table(node, table, Duration::ZERO).await?;

    let clean = node.commit(Command::ForgetKeys(table)).await?;
    let frontends: Vec<_> = node.machine.current().nodes(Role::Frontend).collect();
    try_join_all(frontends.into_iter().map(|frontend| ask(node, frontend, Ask::Erase(clean)))).await?;
    collect(node).await?;
    sweep::sweep_table(node, table).await?;
    sweep::trim_caches(node).await?;
    tiers::on_every_backend(node, ObjectWork::ForgetRows).await?;
    check_all_are_alive(node).await
}

/// Returns once this frontend has nothing from before a version: no reader, job, log entry or snapshot.
pub(crate) async fn erase(node: &Node, clean: Version) -> Result<()> {
    node.group.read_barrier().await?;
    let started = Instant::now();
    let is_old = || {
        let held = node.machine.held();
        held.iter().any(|catalog| catalog.version < clean) || held[0].jobs.keys().any(|job| job.0 < clean.0)
    };
    while is_old() {
        if started.elapsed() > READERS_WAIT_MAX {
            let reader = "A transaction, query, load or backup from before the purge is still running";
            return Err(Error::invalid(format_args!("{reader}, and keeps the old files: end it, and purge again")));
        }
        sleep(Duration::from_millis(20)).await;
    }
    // A log file that has entries on both sides of a snapshot goes with the next one.
    node.group.snapshot().await?;
    node.commit(Command::ReserveRowIds).await?;
    node.group.snapshot().await
}
