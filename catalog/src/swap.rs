//! Swaps, which move rows between files and leave out those that no longer count.

use std::sync::Arc;

use hearth_types::{Error, FileName, IndexId, Result, SegmentMeta, Tablet, TabletId, Version};

use crate::{Catalog, Change, Swap, Table, lake_key};

pub(crate) fn stale() -> Error {
    Error::conflict("the table's files changed meanwhile")
}

impl Catalog {
    pub(crate) fn swap(&mut self, swap: Swap) -> Result<()> {
        self.end_job(swap.job)?;
        for change in &swap.changes {
            let Change::Compact { outputs, .. } = change else { continue };
            outputs.iter().try_for_each(|segment| self.check_folder(segment))?;
        }
        let table = self.table_mut(swap.table)?;
        let mut flushed_bytes = 0;
        for change in swap.changes {
            match change {
                Change::Flush { tablet, first, segment } => {
                    let segment = table.adopt(segment);
                    flushed_bytes += flush(table.tablet_mut(tablet)?, first, segment)?;
                }
                Change::Compact { tablet, inputs, outputs, alone_with } => {
                    table.folders.extend(outputs.iter().filter_map(|it| Some(lake_key(&it.cooled.as_ref()?.folder))));
                    let outputs = outputs.into_iter().map(|segment| table.adopt(segment)).collect();
                    compact(table.tablet_mut(tablet)?, &inputs, outputs, alone_with)?;
                }
                Change::Retier { tablet, segment, tier, warmed_at } => {
                    let cooled = Arc::make_mut(table.segment_mut(tablet, segment)?.cooled.as_mut().ok_or_else(stale)?);
                    (cooled.tier, cooled.warmed_at) = (tier, warmed_at);
                }
                Change::History { tablet, inputs, segment } => table.add_history(tablet, &inputs, segment)?,
                Change::ForgetChanges(version) => table.forget_changes(version),
                Change::Unindex(index) => {
                    table.centroids.remove(&index);
                    table.calibrations.remove(&index);
                    for (tablet, segment) in table.clone().segments() {
                        table.segment_mut(tablet, segment.file.name)?.indexes.retain(|lists| lists.index != index);
                    }
                }
                Change::Lists { tablet, segment, lists } => {
                    table.require_index(lists.index)?;
                    let segment = table.segment_mut(tablet, segment)?;
                    segment.indexes.retain(|other| other.index != lists.index);
                    segment.indexes.push(lists);
                }
                Change::Calibration { index, calibration } => {
                    table.require_index(index)?;
                    table.calibrations.insert(index, calibration);
                }
                Change::Centroids { index, centroids } => {
                    table.require_index(index)?;
                    table.centroids.insert(index, centroids);
                }
            }
        }
        self.tail_bytes -= flushed_bytes;
        self.add_copies(swap.table, swap.copies)
    }
}

/// Moves the start of the tail into a segment, and returns the bytes freed.
fn flush(tablet: &mut Tablet, first: Version, segment: Arc<SegmentMeta>) -> Result<u64> {
    if tablet.tail.front().is_none_or(|piece| piece.version != first) {
        return Err(stale());
    }
    let (mut rows, mut bytes, may_hide_rows) = (0, 0, tablet.may_hide_rows());
    while let Some(piece) = tablet.tail.front().filter(|piece| piece.version <= segment.version) {
        rows += u64::from(piece.rows);
        bytes += piece.ipc.len() as u64;
        tablet.tail_superseding -= u32::from(piece.supersedes);
        tablet.tail.pop_front();
    }
    check_rows(may_hide_rows, rows, segment.rows)?;
    tablet.tail_rows -= rows;
    tablet.tail_bytes -= bytes;
    insert(tablet, segment);
    Ok(bytes)
}

fn insert(tablet: &mut Tablet, segment: Arc<SegmentMeta>) {
    tablet.segments.insert(tablet.segments.partition_point(|older| older.version <= segment.version), segment);
}

/// Rows keep their stamps, so the inputs need not be adjacent.
fn compact(
    tablet: &mut Tablet,
    inputs: &[FileName],
    outputs: Vec<Arc<SegmentMeta>>,
    alone_with: Option<Vec<FileName>>,
) -> Result<()> {
    let names = tablet.segments.iter().map(|segment| segment.file.name);
    if alone_with.is_some_and(|all| !names.eq(all) || tablet.tail_rows > 0) {
        return Err(stale());
    }
    let may_hide_rows = tablet.may_hide_rows();
    let replaced: Vec<_> = tablet.segments.extract_if(.., |segment| inputs.contains(&segment.file.name)).collect();
    if replaced.len() != inputs.len() {
        return Err(stale());
    }
    let rows = replaced.iter().map(|input| u64::from(input.rows)).sum();
    check_rows(may_hide_rows, rows, outputs.iter().map(|output| output.rows).sum())?;
    outputs.into_iter().for_each(|segment| insert(tablet, segment));
    Ok(())
}

fn check_rows(may_hide_rows: bool, replaced: u64, written: u32) -> Result<()> {
    if u64::from(written) > replaced || u64::from(written) < replaced && !may_hide_rows {
        return Err(Error::internal(format_args!("a swap would replace {replaced} rows with {written}")));
    }
    Ok(())
}

impl Table {
    pub(crate) fn tablet_mut(&mut self, id: TabletId) -> Result<&mut Tablet> {
        self.tablets.get_mut(&id).map(Arc::make_mut).ok_or_else(stale)
    }

    fn segment_mut(&mut self, tablet: TabletId, name: FileName) -> Result<&mut SegmentMeta> {
        self.tablet_mut(tablet)?
            .segments
            .iter_mut()
            .find(|live| live.file.name == name)
            .map(Arc::make_mut)
            .ok_or_else(stale)
    }

    fn require_index(&self, id: IndexId) -> Result<()> {
        self.def.indexes.iter().find(|index| index.id == id).map(drop).ok_or_else(stale)
    }

    /// Takes in a new segment, less the lists of any index that was dropped while it was written.
    pub(crate) fn adopt(&self, mut segment: SegmentMeta) -> Arc<SegmentMeta> {
        segment.indexes.retain(|lists| self.require_index(lists.index).is_ok());
        Arc::new(segment)
    }
}
