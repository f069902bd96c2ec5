//! Brings a table's indexes up to date: new centroids when they are due, lists for each segment that lacks them,
//! and then a calibration. Searches go on meanwhile, with whichever centroids each segment names.

use std::{collections::HashSet, sync::Arc};

use hearth_catalog::{Change, Table};
use hearth_rpc::Calibrate;
use hearth_types::{
    CentroidsMeta, ErrorKind, FileName, IndexDef, IndexId, Result, SegmentMeta, TableId, TabletId, failpoint,
    recall::Calibration,
};
use serde::{Deserialize, Serialize};

use super::{Health, Work, policy};
use crate::{job::Job, node::Node};

/// Lists are committed as they reach this many rows, so that a restart loses little.
const ROWS_PER_SWAP: u64 = 1 << 20;

/// What BUILD INDEX asks for. `None` means all.
#[derive(Serialize, Deserialize)]
pub(crate) struct Build {
    pub index: Option<IndexId>,
    pub tablets: Option<HashSet<TabletId>>,
}

impl Build {
    pub fn covers(&self, tablet: TabletId) -> bool {
        self.tablets.as_ref().is_none_or(|tablets| tablets.contains(&tablet))
    }
}

/// Without a request, does what is due in the background.
pub(super) async fn catch_up(node: &Arc<Node>, id: TableId, request: Option<&Build>) -> Result<()> {
    let _lock = node.locks.lock(id, Work::Rewrite).await;
    let def = node.snapshot().await?.table_by_id(id)?.def.clone();
    let mut outcome = Ok(());
    for index in
        def.indexes.iter().filter(|index| request.and_then(|build| build.index).is_none_or(|only| only == index.id))
    {
        let mut caught_up = catch_up_index(node, id, index, request, false).await;
        // Building lists is one way to find out that the centroids are damaged.
        if caught_up.as_ref().is_err_and(|error| error.kind == ErrorKind::Corrupt) {
            caught_up = catch_up_index(node, id, index, request, false).await;
        }
        outcome = outcome.and(caught_up).and(calibrate(node, id, index).await);
    }
    outcome
}

/// Leaves no centroid that was trained before this call.
pub(super) async fn rebuild(node: &Arc<Node>, id: TableId) -> Result<()> {
    let _lock = node.locks.lock(id, Work::Rewrite).await;
    let def = node.snapshot().await?.table_by_id(id)?.def.clone();
    for index in &def.indexes {
        catch_up_index(node, id, index, None, true).await?;
        calibrate(node, id, index).await?;
    }
    Ok(())
}

async fn catch_up_index(
    node: &Arc<Node>,
    id: TableId,
    index: &IndexDef,
    request: Option<&Build>,
    retrains: bool,
) -> Result<()> {
    let catalog = node.snapshot().await?;
    let table = catalog.table_by_id(id)?;
    let damaged = Health::ask(node, &catalog).await.lost_index_files(table);
    let current = table.centroids.get(&index.id).copied();
    let usable = current.filter(|centroids| !retrains && !damaged.contains(&centroids.file.name));
    let rows_min = if request.is_some() || current.is_some() { 1 } else { node.options.index_rows_min };
    let centroids = match policy::lists_to_train(table, index, usable.as_ref(), rows_min) {
        Some(nlist) => train(node, table, index, nlist).await?,
        None => usable,
    };
    let centroids = match centroids {
        Some(centroids) => centroids,
        None if retrains && current.is_some() => {
            return Job::begin(node).await?.swap(id, vec![Change::Unindex(index.id)]).await;
        }
        None => return Ok(()),
    };
    // It says where new centroids are, and keeps them.
    let catalog = node.machine.current();
    let table = catalog.table_by_id(id)?;

    let is_behind = |(tablet, segment): &(TabletId, &Arc<SegmentMeta>)| {
        // New centroids are not worth reading a cooled segment again.
        let will_do =
            |of: FileName| of == centroids.file.name || segment.cooled.is_some() && !retrains && !damaged.contains(&of);
        let is_current = |file: FileName, of: FileName| will_do(of) && !damaged.contains(&file);
        request.is_none_or(|build| build.covers(*tablet))
            && !segment.index(index.id).is_some_and(|lists| is_current(lists.file.name, lists.centroids.file.name))
    };
    let mut behind = table.segments().filter(is_behind).collect::<Vec<_>>().into_iter();
    let mut outcome = Ok(());
    while behind.len() > 0 {
        let (job, mut changes, mut rows) = (Job::begin(node).await?, Vec::new(), 0);
        while rows < ROWS_PER_SWAP
            && let Some((tablet, segment)) = behind.next()
        {
            rows += u64::from(segment.rows);
            match job.build_lists(table, (index, segment.clone(), centroids)).await {
                Ok(lists) => changes.push(Change::Lists { tablet, segment: segment.file.name, lists }),
                Err(error) => outcome = Err(error),
            }
        }
        failpoint::reach("indexed").await;
        job.swap(id, changes).await?;
    }
    outcome
}

async fn train(node: &Arc<Node>, table: &Table, index: &IndexDef, nlist: usize) -> Result<Option<CentroidsMeta>> {
    let job = Job::begin(node).await?;
    let Some(centroids) = job.train(table, index, nlist).await? else { return Ok(None) };
    job.swap(table.def.id, vec![Change::Centroids { index: index.id, centroids }]).await?;
    Ok(Some(centroids))
}

async fn calibrate(node: &Arc<Node>, id: TableId, index: &IndexDef) -> Result<()> {
    let catalog = node.machine.current();
    let table = catalog.table_by_id(id)?;
    let Some(centroids) = table.centroids.get(&index.id) else { return Ok(()) };
    let Some((segments, vectors)) = policy::segments_to_calibrate(table, index, centroids) else { return Ok(()) };
    let job = Job::begin(node).await?;
    let calibration = Calibration {
        centroids: centroids.file.checksum,
        nlist: centroids.nlist,
        version: catalog.version,
        vectors,
        curve: job.calibrate(table, Calibrate { index: index.clone(), segments, centroids: *centroids }).await?,
    };
    job.swap(id, vec![Change::Calibration { index: index.id, calibration: Arc::new(calibration) }]).await
}
