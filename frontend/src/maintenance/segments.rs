//! Flushes tails into segments, and merges segments.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use hearth_catalog::{Catalog, Change, Role, Table};
use hearth_query::plan::no_backend;
use hearth_rpc::{Merge, SegmentRows};
use hearth_types::{Error, Result, SegmentMeta, TableId, Tablet, Version, failpoint, tier::Tier};

use super::{
    Effort, FILES_AT_ONCE, Rules, Work, history,
    policy::{self, Merging},
};
use crate::{job::Job, node::Node};

/// How long a deleted row's sequence value holds off late rows, unless its table says otherwise.
const LATENESS_SECONDS_DEFAULT: u32 = 24 * 60 * 60;

pub(super) async fn flush(node: &Arc<Node>, id: TableId, is_due: impl Fn(&Tablet) -> bool) -> Result<()> {
    let _lock = node.locks.lock(id, Work::Flush).await;
    let catalog = node.snapshot().await?;
    let table = catalog.table_by_id(id)?;
    let due = table.tablets.values().filter(|tablet| is_due(tablet));
    let due: Vec<_> = due.filter_map(|tablet| Some((tablet.tail.front()?.version, tablet.clone()))).collect();
    if due.is_empty() {
        return Ok(());
    }
    let job = Job::begin(node).await?;
    let writes: Vec<_> = due.into_iter().map(|(first, tablet)| flush_tail(&job, table, first, tablet)).collect();
    let changes = stream::iter(writes).buffered(FILES_AT_ONCE).try_concat().await?;
    failpoint::reach("flushed").await;
    job.swap(id, changes).await
}

async fn flush_tail(job: &Job, table: &Table, first: Version, tablet: Arc<Tablet>) -> Result<Vec<Change>> {
    let written = job.write_segment(table, tablet.id, SegmentRows::Tail(tablet.clone())).await?;
    let segment = written.ok_or_else(|| Error::internal("a flush wrote no row"))?;
    let dropped = history::of_dropped(job, table, &tablet, None, std::slice::from_ref(&segment)).await?;
    Ok([Change::Flush { tablet: tablet.id, first, segment }].into_iter().chain(dropped).collect())
}

/// Merges the hot segments that are worth it. A tablet that fails does not hold up the others.
pub(super) async fn compact(node: &Arc<Node>, id: TableId, effort: Effort) -> Result<()> {
    let _lock = node.locks.lock(id, Work::Rewrite).await;
    let (def, newest) = node.snapshot().await.and_then(|it| Ok((it.table_by_id(id)?.def.clone(), it.version)))?;
    let mut outcome = Ok(());
    let tablets = def.partitions.iter().flat_map(|it| it.tablets.iter().map(move |&tablet| (it, tablet)));
    for (partition, tablet) in tablets.collect::<Vec<_>>() {
        let merged = async {
            loop {
                let catalog = node.snapshot().await?;
                let table = catalog.table_by_id(id)?;
                let Some(stored) = table.tablets.get(&tablet) else { return Ok(()) };
                let rules = Rules { catalog: &catalog, table, partition, now: chrono::Utc::now().timestamp() };
                let Some(merge) = next_merge(node, &rules, stored, newest, effort).await? else { return Ok(()) };
                let inputs = merge.segments.iter().map(|&position| stored.segments[position].file.name).collect();
                let alone_with = merge.forget_before.map(|_| stored.segments.iter().map(|it| it.file.name).collect());
                let job = Job::begin(node).await?;
                let rows = SegmentRows::Merged(stored.clone(), merge.clone());
                let outputs = Vec::from_iter(job.write_segment(table, tablet, rows).await?);
                let dropped = history::of_dropped(&job, table, stored, Some(merge), &outputs).await?;
                failpoint::reach("compacted").await;
                let compacted = Change::Compact { tablet, inputs, outputs, alone_with };
                job.swap(id, [compacted].into_iter().chain(dropped).collect()).await?;
            }
        };
        outcome = outcome.and(merged.await);
    }
    outcome
}

/// Only among rows up to `newest`, or a steady stream of writes would keep a compaction going.
async fn next_merge(
    node: &Node,
    rules: &Rules<'_>,
    tablet: &Arc<Tablet>,
    newest: Version,
    effort: Effort,
) -> Result<Option<Merge>> {
    let (table, is_hot) = (rules.table, |segment: &&Arc<SegmentMeta>| segment.cooled.is_none());
    let candidates = tablet.segments.iter().enumerate().filter(|(_, it)| is_hot(it) && it.version <= newest);
    let (positions, segments): (Vec<_>, Vec<_>) = candidates.map(|(position, it)| (position, it.clone())).unzip();
    let awaits_late_rows = table.def.sequence.is_some() && segments.iter().any(|segment| segment.tombstones > 0);
    if effort == Effort::Purge && awaits_late_rows && tablet.tail_rows > 0 {
        return Err(Error::conflict("Rows keep arriving that a deleted key may have to hold off: pause the writes"));
    }
    let forget_before = |inputs: usize| {
        let lateness = table.def.lateness_seconds.unwrap_or(LATENESS_SECONDS_DEFAULT);
        let is_whole = inputs == tablet.segments.iter().filter(is_hot).count() && tablet.tail_rows == 0;
        let time = if effort == Effort::Purge {
            Some(i64::MAX)
        } else {
            is_whole.then(|| rules.now + 1 - i64::from(lateness))
        };
        time.filter(|_| awaits_late_rows)
    };
    let span_seconds_max = rules.span_seconds_max(Tier::Hot).filter(|_| effort != Effort::Compact);
    let merging =
        Merging { bytes_max: node.options.segment_bytes_max, fully: effort == Effort::Compact, span_seconds_max };
    let mut run = merging.run(&segments);
    if run.is_none() {
        let each = Merge { segments: positions.clone(), forget_before: forget_before(1), ..Merge::default() };
        let rows = reclaimable(node, rules.catalog, table, tablet, each).await?;
        let outdated = || segments.iter().position(|segment| effort.is_outdated(table, segment));
        run = policy::segment_to_purge(&segments, &rows, effort != Effort::Due).or_else(outdated).map(|at| at..at + 1);
    }
    Ok(run.map(|run| Merge {
        forget_before: forget_before(run.len()),
        segments: positions[run].to_vec(),
        ..Merge::default()
    }))
}

/// For each of the merge's segments, how many rows a compaction of it alone would drop.
pub(super) async fn reclaimable(
    node: &Node,
    catalog: &Catalog,
    table: &Table,
    tablet: &Arc<Tablet>,
    each: Merge,
) -> Result<Vec<u32>> {
    let Some(&first) = each.segments.first().filter(|_| tablet.may_hide_rows()) else { return Ok(Vec::new()) };
    let serving = node.serving(catalog, Role::Backend);
    let mut nodes =
        table.holders(tablet.segments[first].file.name).iter().chain(table.homes(tablet.id)).chain(&serving);
    let backend = node.backends.get(*nodes.find(|node| serving.contains(node)).ok_or_else(|| no_backend(catalog))?);
    backend.reclaimable(table.def.clone(), tablet.clone(), each).await
}
