//! Keeps what the change feed needs. The rows that a flush or a compaction drops go to a file of the tablet's *history*,
//! in the same swap. A table that only grows has none. Expiry raises the version that the feed can start from.

use std::sync::Arc;

use hearth_catalog::{Change, Table};
use hearth_rpc::{Keep, Merge};
use hearth_types::{Result, SegmentMeta, TableId, Tablet, Version};
use tokio::time::sleep;

use super::{Work, policy::Merging};
use crate::{job::Job, node::Node};

/// For a table that states no retention.
const SECONDS_DEFAULT: u32 = 24 * 60 * 60;
const BYTES_DEFAULT: u64 = 8 << 20;
/// A merged file expires with its newest row, so it may span one part in this many of the retention.
const SPAN_SHARE: i64 = 4;
/// In maintenance intervals.
const ROUND_INTERVALS: u32 = 10;

fn seconds(table: &Table) -> i64 {
    table.def.change_retention_seconds.unwrap_or(SECONDS_DEFAULT).into()
}

/// The change that keeps the rows which a flush (with no `merge`) or a compaction has left out of its outputs.
pub(super) async fn of_dropped(
    job: &Job,
    table: &Table,
    tablet: &Arc<Tablet>,
    merge: Option<Merge>,
    outputs: &[SegmentMeta],
) -> Result<Option<Change>> {
    let inputs = merge.iter().flat_map(|merge| &merge.segments).map(|&position| &tablet.segments[position]);
    let (rows, bytes) = match merge {
        Some(_) => inputs.fold((0, 0), |(rows, bytes), it| (rows + u64::from(it.rows), bytes + it.decoded_bytes)),
        None => (tablet.tail_rows, tablet.tail_bytes),
    };
    let dropped = rows - outputs.iter().map(|output| u64::from(output.rows)).sum::<u64>();
    if dropped == 0 {
        return Ok(None);
    }
    // No row that outranks one of them is newer, and none that one of them has held off.
    let version = tablet.version().max(table.history_version(tablet.id));
    let is_kept =
        table.def.change_retention_seconds.map_or(bytes / rows * dropped <= BYTES_DEFAULT, |seconds| seconds > 0);
    if !is_kept || version <= table.changes_after {
        return Ok(Some(Change::ForgetChanges(version)));
    }
    let (forgets, keep) = match &merge {
        Some(merge) => (merge.forget_before.is_some(), Keep::Dropped),
        None => (false, Keep::DroppedFromTail),
    };
    let written = job.write_history(table, tablet.clone(), Merge { keep, ..merge.unwrap_or_default() }).await?;
    Ok(written.map(|segment| {
        let segment =
            SegmentMeta { version, supersedes: forgets, written: [chrono::Utc::now().timestamp(); 2], ..segment };
        Change::History { tablet: tablet.id, inputs: Vec::new(), segment }
    }))
}

/// The newest version whose changes need be kept no longer.
fn expired(table: &Table, now: i64) -> Option<Version> {
    let mut history: Vec<_> = table.history().map(|(_, segment)| segment).collect();
    let all = table.segments().map(|(_, segment)| segment).chain(history.clone());
    let by_age = all.filter(|segment| segment.written[1] + seconds(table) < now).map(|segment| segment.version).max();
    history.sort_by_key(|segment| segment.version);
    let mut bytes = 0;
    let by_size = history.iter().rev().find(|segment| {
        bytes += segment.decoded_bytes;
        bytes > BYTES_DEFAULT && table.def.change_retention_seconds.is_none()
    });
    by_age.max(by_size.map(|segment| segment.version)).filter(|&version| version > table.changes_after)
}

/// Adjacent files of one tablet that are worth merging, as its segments. One that forgot tombstones keeps its version.
fn to_merge(node: &Node, table: &Table) -> Option<Tablet> {
    let span_seconds_max = Some(seconds(table) / SPAN_SHARE);
    let merging = Merging { bytes_max: node.options.segment_bytes_max, fully: false, span_seconds_max };
    table.history.iter().find_map(|(&id, files)| {
        let run = files.split(|file| file.supersedes).find_map(|files| Some(&files[merging.run(files)?]))?;
        Some(Tablet { id, segments: run.to_vec(), ..Tablet::default() })
    })
}

pub(super) async fn forget(node: &Arc<Node>, table: TableId, version: Version) -> Result<()> {
    Job::begin(node).await?.swap(table, vec![Change::ForgetChanges(version)]).await
}

async fn tidy(node: &Arc<Node>, id: TableId) -> Result<()> {
    let _lock = node.locks.lock(id, Work::History).await;
    loop {
        let catalog = node.machine.current();
        let table = catalog.table_by_id(id)?;
        if let Some(version) = expired(table, chrono::Utc::now().timestamp()) {
            return forget(node, id, version).await;
        }
        let Some(files) = to_merge(node, table) else { return Ok(()) };
        let (tablet, inputs) = (files.id, Vec::from_iter(files.segments.iter().map(|file| file.file.name)));
        let merge = Merge { segments: (0..inputs.len()).collect(), keep: Keep::Everything, ..Merge::default() };
        let job = Job::begin(node).await?;
        let Some(segment) = job.write_history(table, Arc::new(files), merge).await? else { return Ok(()) };
        job.swap(id, vec![Change::History { tablet, inputs, segment }]).await?;
    }
}

pub(super) async fn keep_tidy(node: Arc<Node>) {
    let mut retries = super::background::Retries::default();
    loop {
        sleep(node.options.maintenance_interval * ROUND_INTERVALS).await;
        let (catalog, now) = (node.machine.current(), chrono::Utc::now().timestamp());
        let is_due = |table: &&Table| expired(table, now).is_some() || to_merge(&node, table).is_some();
        let due = catalog.tables.values().filter(|table| node.is_in_charge() && !retries.is_waiting(table.def.id));
        let due: Vec<_> = due.filter(is_due).map(|table| table.def.id).collect();
        drop(catalog);
        for table in due {
            retries.record(&node, table, "tidy the changes of", tidy(&node, table).await);
        }
    }
}
