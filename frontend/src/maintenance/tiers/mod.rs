//! Moves segments between the tiers, and keeps the cooled ones free of rows that no longer count.
//!
//! A move is a compaction whose output is uploaded and read back before the swap. The backends' copies are collected
//! only after that, like any other file that the catalog no longer names.

pub(super) mod lakes; // Publishes cooled rows to other engines.
mod plan;
pub(super) mod sweep; // Deletes the objects that nothing needs.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Instant,
};

use futures::future::join_all;
use hearth_catalog::{Catalog, Change, Role, Table};
use hearth_rpc::{Keep, Merge, ObjectWork, SegmentRows};
use hearth_types::{
    ErrorKind, PartitionId, Result, TableId, Tablet, Version, failpoint,
    tier::{Cooled, Tier},
};
pub(crate) use plan::Rules;
use plan::Step;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::{Effort, Work, background::Retries, history, index, segments};
use crate::{job::Job, node::Node};

/// In maintenance intervals.
const ROUND_INTERVALS: u32 = 5;

/// What MODIFY PARTITION asks for.
#[derive(Serialize, Deserialize)]
pub(crate) struct Move {
    pub partitions: HashSet<PartitionId>,
    pub tier: Tier,
    pub resource: Option<String>,
}

fn rules<'a>(catalog: &'a Catalog, table: &'a Table) -> impl Iterator<Item = Rules<'a>> {
    let now = chrono::Utc::now().timestamp();
    table.def.partitions.iter().map(move |partition| Rules { catalog, table, partition, now })
}

fn is_due(node: &Node, catalog: &Catalog, table: &Table) -> bool {
    rules(catalog, table).any(|rules| {
        let step =
            |tablet| rules.next_step(tablet, (None, Effort::Due), catalog.version, node.options.segment_bytes_max);
        table.tablets_of(rules.partition).any(|tablet| !matches!(step(tablet), Ok(None)))
    })
}

pub(super) async fn keep_tiers(node: Arc<Node>) {
    let (mut retries, mut keeper) = (Retries::default(), sweep::Keeper::default());
    // When each table's cooled rows were last checked for deleted ones.
    let mut reclaimed: HashMap<TableId, Instant> = HashMap::new();
    loop {
        sleep(node.options.maintenance_interval * ROUND_INTERVALS).await;
        let catalog = node.machine.current();
        if !node.is_in_charge() || catalog.policies.is_empty() && catalog.lakes.is_empty() {
            continue;
        }
        reclaimed.retain(|_, at| at.elapsed() < node.options.lake_lag);
        let cooled: HashSet<_> = catalog.cooled().map(|(def, ..)| def.id).collect();
        let named = catalog.databases.values().flat_map(|database| database.tables.values());
        let due = named.filter(|&&id| !retries.is_waiting(id)).filter_map(|id| {
            let reclaims = cooled.contains(id) && !reclaimed.contains_key(id);
            (reclaims || is_due(&node, &catalog, catalog.tables.get(id)?)).then_some((*id, reclaims))
        });
        let due: Vec<_> = due.collect();
        drop(catalog);
        for (table, reclaims) in due {
            let (started, outcome) = (Instant::now(), settle(&node, table, None, Effort::Due, reclaims).await);
            reclaimed.extend((reclaims && outcome.is_ok()).then_some((table, started)));
            retries.record(&node, table, "cool", outcome);
        }
        keeper.round(&node).await;
    }
}

/// Takes every step that is due or asked for, and publishes the outcome. With `reclaims`, every tablet's cooled
/// segments lose the rows that no longer count. Those of a tablet that has just cooled more always do.
pub(super) async fn settle(
    node: &Arc<Node>,
    id: TableId,
    request: Option<&Move>,
    effort: Effort,
    reclaims: bool,
) -> Result<()> {
    // Lists are cheaper to build while the rows are here. If that fails they are built later.
    if request.is_some() || is_due_now(node, id) {
        let _ = index::catch_up(node, id, None).await;
    }
    let _lock = node.locks.lock(id, Work::Rewrite).await;
    let (def, newest) = node.snapshot().await.and_then(|it| Ok((it.table_by_id(id)?.def.clone(), it.version)))?;
    for partition in &def.partitions {
        let request = request.filter(|request| request.partitions.contains(&partition.id));
        for &tablet in &partition.tablets {
            let mut reclaims = reclaims;
            loop {
                let catalog = node.machine.current();
                let table = catalog.table_by_id(id)?;
                let partition = table.def.partitions.iter().find(|live| live.id == partition.id);
                let Some((partition, stored)) = partition.zip(table.tablets.get(&tablet)) else { break };
                let rules = Rules { catalog: &catalog, table, partition, now: chrono::Utc::now().timestamp() };
                let step = match rules.next_step(stored, (request, effort), newest, node.options.segment_bytes_max)? {
                    None if reclaims => reclaiming_step(node, &catalog, table, stored, newest).await?,
                    step => step,
                };
                match step {
                    None => break,
                    Some(Step::Retier(segments)) => retier(node, table, stored, segments).await?,
                    Some(Step::Rewrite(inputs, place)) => {
                        rewrite(node, table, stored, inputs, place).await?;
                        reclaims = true;
                    }
                }
            }
        }
    }
    lakes::publish_table(node, id, node.options.lake_grace).await
}

fn is_due_now(node: &Node, id: TableId) -> bool {
    let catalog = node.machine.current();
    catalog.tables.get(&id).is_some_and(|table| is_due(node, &catalog, table))
}

async fn reclaiming_step(
    node: &Node,
    catalog: &Catalog,
    table: &Table,
    tablet: &Arc<Tablet>,
    newest: Version,
) -> Result<Option<Step>> {
    // Later writes do not count, or a stream of upserts would keep this going.
    let segments = tablet.segments.iter().filter(|segment| segment.version <= newest).cloned().collect();
    let (tail, pending) = (tablet.tail.iter().filter(|piece| piece.version <= newest), Vec::new());
    let (tail_rows, tail_bytes) =
        tail.clone().fold((0, 0), |sum, it| (sum.0 + u64::from(it.rows), sum.1 + it.ipc.len() as u64));
    let tail_superseding = tail.clone().filter(|piece| piece.supersedes).count() as u32;
    let earlier = Tablet {
        id: tablet.id,
        segments,
        tail: tail.cloned().collect(),
        tail_rows,
        tail_bytes,
        tail_superseding,
        pending,
    };
    let cooled: Vec<_> = (0..earlier.segments.len()).filter(|&at| earlier.segments[at].cooled.is_some()).collect();
    let merge = Merge { segments: cooled.clone(), ..Merge::default() };
    let rows = segments::reclaimable(node, catalog, table, &Arc::new(earlier), merge).await?;
    let position = cooled.into_iter().zip(rows).find(|(_, rows)| *rows > 0).map(|(position, _)| position);
    Ok(position.map(|at| Step::Rewrite(vec![at], tablet.segments[at].cooled.as_deref().cloned())))
}

async fn rewrite(
    node: &Arc<Node>,
    table: &Table,
    tablet: &Arc<Tablet>,
    positions: Vec<usize>,
    place: Option<Cooled>,
) -> Result<()> {
    let inputs: Vec<_> = positions.iter().map(|&position| &tablet.segments[position]).collect();
    let rows = |keep, clustering| {
        SegmentRows::Merged(
            tablet.clone(),
            Merge { segments: positions.clone(), forget_before: None, keep, clustering },
        )
    };
    if let Some(place) = &place {
        lakes::claim(node, &place.folder, table.def.id).await?;
    }
    let (job, mut outputs) = (Job::begin(node).await?, Vec::new());
    match place {
        None => outputs.extend(job.write_segment(table, tablet.id, rows(Keep::All, None)).await?),
        Some(place) => {
            outputs.extend(job.cool(table, tablet.id, rows(Keep::Rows, plan::clustering(&table.def)), place).await?);
            failpoint::reach("uploaded").await;
            if inputs.iter().any(|input| input.tombstones > 0) {
                outputs.extend(job.write_segment(table, tablet.id, rows(Keep::Tombstones, None)).await?);
            }
        }
    }
    let inputs = inputs.iter().map(|input| input.file.name).collect();
    let merge = Merge { segments: positions.clone(), ..Merge::default() };
    let dropped = history::of_dropped(&job, table, tablet, Some(merge), &outputs).await?;
    let compacted = Change::Compact { tablet: tablet.id, inputs, outputs, alone_with: None };
    job.swap(table.def.id, [compacted].into_iter().chain(dropped).collect()).await?;
    failpoint::reach("cooled").await;
    Ok(())
}

async fn retier(node: &Arc<Node>, table: &Table, tablet: &Tablet, moves: Vec<(usize, Cooled)>) -> Result<()> {
    let change = |(position, place): &(usize, Cooled)| {
        let (segment, Cooled { tier, warmed_at, .. }) = (tablet.segments[*position].file.name, place.clone());
        Change::Retier { tablet: tablet.id, segment, tier, warmed_at }
    };
    Job::begin(node).await?.swap(table.def.id, moves.iter().map(change).collect()).await?;
    let cold = moves.iter().filter(|(_, place)| place.tier == Tier::Cold);
    let files = cold.flat_map(|(position, _)| tablet.segments[*position].own_files()).map(|file| file.meta.name);
    // A backend that misses this evicts them when it needs the room.
    match on_every_backend(node, ObjectWork::Evict(files.collect())).await {
        Err(error) if error.kind != ErrorKind::Unavailable => Err(error),
        _ => Ok(()),
    }
}

/// On every one that is alive.
pub(crate) async fn on_every_backend(node: &Node, work: ObjectWork) -> Result<()> {
    let backends = node.serving(&node.machine.current(), Role::Backend);
    let outcomes = join_all(backends.into_iter().map(|id| {
        let (backend, work) = (node.backends.get(id), work.clone());
        async move { backend.objects(work).await.map_err(|error| error.context(format_args!("Backend {id}"))) }
    }));
    outcomes.await.into_iter().collect()
}
