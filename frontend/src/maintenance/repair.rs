//! Puts a sound copy of every file on each of its homes, and only then gives up the copies elsewhere. That is all of
//! repair, rebalancing and decommissioning: they differ only in why the homes or the copies changed.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use hearth_catalog::{Catalog, Command, Lease, Replicate, Role, Table};
use hearth_types::{Error, ErrorKind, FileKind, FileName, NodeId, Result, StoredFile, TableId, TabletId, failpoint};

use super::{FILES_AT_ONCE, Health, Work, balance::Balancer};
use crate::{job::Job, node::Node};

/// Copies are committed in rounds of at most this many files, or as many as reach this size.
const ROUND_FILES_MAX: usize = 256;
const ROUND_BYTES: u64 = 1 << 30;
/// Before trying again to make a copy for which no sound source was found.
const HOPELESS_DELAY: Duration = Duration::from_secs(60);

/// Each file that backends hold, with its tablet unless it is centroids, which belong on every backend.
pub(crate) fn stored_files(table: &Table) -> Vec<(StoredFile, Option<TabletId>)> {
    let own = table
        .segments()
        .chain(table.history())
        .flat_map(|(tablet, segment)| segment.hot_files().map(move |file| (file, Some(tablet))));
    let in_use = table.segments().flat_map(|(_, segment)| &segment.indexes).map(|lists| &lists.centroids);
    let centroids: HashMap<_, _> = in_use.chain(table.centroids.values()).map(|of| (of.file.name, of.file)).collect();
    centroids.into_values().map(|file| (file.into(), None)).chain(own).collect()
}

#[derive(Default)]
pub(super) struct Repairer {
    hopeless: HashMap<(FileName, NodeId), Instant>,
}

impl Repairer {
    /// One round for every table. Returns whether anything changed.
    pub async fn round(&mut self, node: &Arc<Node>, audits: bool) -> Result<bool> {
        self.hopeless.retain(|_, since| since.elapsed() < HOPELESS_DELAY);
        let catalog = node.snapshot().await?;
        let health = if audits { Health::audit(node, &catalog).await } else { Health::ask(node, &catalog).await };
        let mut has_changed = rehome(node, &catalog, &health).await?;
        let mut outcome = Ok(());
        for table in catalog.tables.keys() {
            match self.table(node, *table, &health).await {
                Ok(changed) => has_changed |= changed,
                Err(error) => outcome = Err(error),
            }
        }
        outcome.map(|()| has_changed)
    }

    async fn table(&mut self, node: &Arc<Node>, id: TableId, health: &Health) -> Result<bool> {
        let _lock = node.locks.lock(id, Work::Repair).await;
        let catalog = node.machine.current();
        let Some(table) = catalog.tables.get(&id) else { return Ok(false) };
        let everywhere: Vec<_> = catalog.active(Role::Backend).collect();
        let (mut wanted, mut surplus) = (Vec::new(), Vec::new());
        for (file, tablet) in stored_files(table) {
            let name = file.meta.name;
            let (homes, holders) = (tablet.map_or(&everywhere[..], |tablet| table.homes(tablet)), table.holders(name));
            let lacking: Vec<_> = homes.iter().filter(|&&home| !health.is_sound(table, name, home)).collect();
            if let Some(tablet) = tablet.filter(|_| lacking.is_empty() && !homes.is_empty()) {
                surplus.extend(
                    holders.iter().filter(|holder| !homes.contains(holder)).map(|&holder| (tablet, name, holder)),
                );
            }
            let can_copy = |home: &&NodeId| {
                let has_source = holders.iter().any(|holder| holder != *home && health.alive.contains(holder));
                has_source && health.alive.contains(home) && !self.hopeless.contains_key(&(name, **home))
            };
            let sound = holders.iter().filter(|&&holder| health.is_sound(table, name, holder)).count();
            wanted.extend(lacking.into_iter().filter(can_copy).map(|&home| (sound, file, home)));
        }
        if wanted.is_empty() && surplus.is_empty() {
            return Ok(false);
        }
        // The files that are nearest to being lost go first.
        wanted.sort_by_key(|(sound, ..)| *sound);
        let mut bytes = 0;
        let filling = wanted.iter().position(|(_, file, _)| {
            bytes += file.meta.bytes;
            bytes >= ROUND_BYTES
        });
        wanted.truncate(filling.map_or(usize::MAX, |last| last + 1).min(ROUND_FILES_MAX));

        let job = Job::begin_with(
            node,
            Lease { copying: wanted.iter().map(|(_, file, _)| file.meta.name).collect(), ..Lease::default() },
        )
        .await?;
        let copies: Vec<_> = wanted.iter().map(|&(_, file, home)| job.copy(file, home)).collect();
        let outcomes: Vec<_> = stream::iter(copies).buffered(FILES_AT_ONCE).collect().await;
        failpoint::reach("copied").await;
        job.commit(|job, added| Command::Replicate(Replicate { job, table: id, added, surplus })).await?;
        let mut outcome = Ok(true);
        for ((_, file, home), copied) in wanted.into_iter().zip(outcomes) {
            match copied {
                Ok(()) if health.is_bad(file.meta.name, home) => {
                    tracing::info!("repaired {} on backend {home}", file.meta.name)
                }
                Ok(()) => {}
                Err(error) => {
                    self.hopeless
                        .extend((error.kind == ErrorKind::Corrupt).then(|| ((file.meta.name, home), Instant::now())));
                    outcome = Err(error.context(format_args!("backend {home}")));
                }
            }
        }
        outcome
    }
}

async fn rehome(node: &Node, catalog: &Catalog, health: &Health) -> Result<bool> {
    let active: BTreeSet<_> = catalog.active(Role::Backend).collect();
    let sets = [&active & &health.alive, &(&active - &health.alive) - &health.gone, &active & &health.gone];
    let mut balancer = Balancer::new(sets, catalog.tables.values().flat_map(|table| table.homes.values()));
    let mut has_changed = false;
    for table in catalog.tables.values() {
        let mut changes = Vec::new();
        for partition in &table.def.partitions {
            let mut homes: Vec<_> = partition.tablets.iter().map(|&tablet| table.homes(tablet).to_vec()).collect();
            balancer.balance(&mut homes, table.def.replication_num as usize);
            changes.extend(
                partition.tablets.iter().copied().zip(homes).filter(|(tablet, homes)| table.homes(*tablet) != homes),
            );
        }
        if !changes.is_empty() {
            node.commit(Command::Rehome(table.def.id, changes)).await?;
            has_changed = true;
        }
    }
    Ok(has_changed)
}

/// Fails if some of the table's rows are left without a sound copy.
pub(super) async fn table_now(node: &Arc<Node>, id: TableId) -> Result<()> {
    let mut repairer = Repairer::default();
    loop {
        let catalog = node.snapshot().await?;
        let health = Health::audit(node, &catalog).await;
        match repairer.table(node, id, &health).await {
            Ok(true) => continue,
            // That copy is not tried again, and is reported below if it was the last hope.
            Err(error) if error.kind == ErrorKind::Corrupt => continue,
            outcome => outcome?,
        };
        let table = catalog.table_by_id(id)?;
        let is_lost = |&file: &FileName| {
            file.kind == FileKind::Segment
                && !table.holders(file).iter().any(|&holder| health.is_sound(table, file, holder))
        };
        return stored_files(table).iter().map(|(file, _)| file.meta.name).find(is_lost).map_or(Ok(()), |file| {
            Err(Error::corrupt(format_args!("No live backend has a sound copy of file data/{file}; see SHOW TABLETS")))
        });
    }
}
