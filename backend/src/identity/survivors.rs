//! The rows that a compaction must keep: those that count, and the tombstones that still hide something.
//!
//! A row that another outranks can never count again, so it goes whether or not its rival is among the inputs.

use arrow::{
    array::{AsArray, BooleanBufferBuilder},
    buffer::BooleanBuffer,
    datatypes::Int64Type,
};
use hearth_rpc::{Keep, Merge};
use hearth_types::{Hidden, Result, TableDef, Tablet};

use super::segments::{Finder, rivals};
use crate::store::Store;

pub(crate) struct Survivors {
    pub rows: BooleanBuffer,
    pub tombstones: u32,
    /// One of them outranks a row that is not among the inputs.
    pub supersedes: bool,
}

/// Of the tablet's segment at `part`, which is one of the merge's.
pub(crate) fn survivors(
    store: &Store,
    table: &TableDef,
    tablet: &Tablet,
    merge: &Merge,
    part: usize,
) -> Result<Survivors> {
    let segment = &tablet.segments[part];
    let rows = segment.rows as usize;
    if merge.keep == Keep::Everything {
        return Ok(Survivors { rows: BooleanBuffer::new_set(rows), tombstones: segment.tombstones, supersedes: false });
    }
    if !tablet.may_hide_rows() && matches!(merge.keep, Keep::All | Keep::Rows) {
        return Ok(Survivors { rows: BooleanBuffer::new_set(rows), tombstones: 0, supersedes: false });
    }
    let (mut kept, mut hides) = (BooleanBufferBuilder::new(rows), BooleanBufferBuilder::new(rows));
    kept.append_n(rows, true);
    hides.append_n(rows, false);
    let mut meet = |row: u32, wins: bool, is_input: bool| match wins {
        true if is_input => {}
        true => hides.set_bit(row as usize, true),
        false => kept.set_bit(row as usize, false),
    };
    for (other, rival) in tablet.segments.iter().enumerate().filter(|(other, _)| *other != part) {
        let is_input = merge.segments.contains(&other);
        // In the order in which scans have asked for them.
        if part < other {
            rivals(store, table, segment, rival)?.iter().for_each(|&(row, _, wins)| meet(row, wins, is_input));
        } else {
            rivals(store, table, rival, segment)?.iter().for_each(|&(_, row, loses)| meet(row, !loses, is_input));
        }
    }
    let mut finder = Finder::open(store, table, segment)?;
    let tail = store.tail_keys(table, tablet, &store.tail(table, tablet)?)?;
    for row in 0..tablet.tail_rows as usize {
        let (key, rank) = tail.read().rows.get(row).map(|row| (row.key.clone(), row.rank)).unwrap_or_default();
        finder.find(&key)?.into_iter().for_each(|ours| meet(ours.row, ours.rank > rank, false));
    }

    let (mut tombstones, mut dead) = (0, BooleanBufferBuilder::new(rows));
    dead.append_n(rows, false);
    for page in (0..finder.source.page_count()).filter(|_| segment.tombstones > 0) {
        let deleted_at = finder.source.read_page(table, table.hidden(Hidden::DeletedAt), page)?;
        for (row, deleted_at) in finder.source.rows_of(page).zip(deleted_at.as_primitive::<Int64Type>()) {
            let Some(deleted_at) = deleted_at.filter(|_| kept.get_bit(row)) else { continue };
            let awaits_late_rows =
                table.sequence.is_some() && merge.forget_before.is_none_or(|time| deleted_at >= time);
            kept.set_bit(row, awaits_late_rows || hides.get_bit(row));
            dead.set_bit(row, true);
            tombstones += u32::from(kept.get_bit(row));
        }
    }
    let (rows, tombstones) = match merge.keep {
        Keep::All | Keep::Everything | Keep::DroppedFromTail => (kept.finish(), tombstones),
        Keep::Dropped => (!&kept.finish(), segment.tombstones - tombstones),
        Keep::Rows => (&kept.finish() & &!&dead.finish(), 0),
        Keep::Tombstones => (&kept.finish() & &dead.finish(), tombstones),
    };
    Ok(Survivors { supersedes: tombstones > 0 || (&rows & &hides.finish()).count_set_bits() > 0, rows, tombstones })
}
