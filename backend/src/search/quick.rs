//! Tells the searches that take less time than waking another thread would be worth.

use std::cell::LazyCell;

use hearth_index::few_rows;
use hearth_rpc::{Ask, Device, Extent, Search};
use hearth_types::{SegmentMeta, TabletId};

use super::{FilterKey, Kept, candidates::Selection, picked::Codes};
use crate::{postings::Wanted, source::Source, store::Store};

const K_MAX: usize = 256;
/// Floats' worth of codes and tail rows to scan: a few hundred microseconds.
const WORK_MAX: u64 = 16 << 20;
/// A tail holds whole floats, not codes, and may still have to be decoded.
const TAIL_WORK_PER_BYTE: u64 = 8;
/// For a row whose vector is not at hand, if its code is scored and if its vector is read.
const WORK_PER_CODE: u64 = 16 << 10;
const WORK_PER_READ: u64 = 160 << 10;

/// Whether the search is small, and has all that it needs in memory or on this disk.
pub(crate) fn is_quick(store: &Store, search: &Search) -> bool {
    let Ask { goal, vectors, device, groups, .. } = &search.ask;
    let is_plain = goal.radius.is_none() && !goal.keep_ties && groups.is_none() && vectors.count <= 1;
    is_plain
        && *device != Device::Gpu
        && goal.k.is_some_and(|k| k <= K_MAX)
        && work(store, search).is_some_and(|work| work <= WORK_MAX)
}

/// `None` if something would have to be loaded or made.
fn work(store: &Store, search @ Search { read, ask }: &Search) -> Option<u64> {
    let filter = read.filter.as_ref().map(|filter| FilterKey::of(store, &read.table, filter, ask.index.field));
    let wanted = LazyCell::new(|| read.filter.as_ref().map_or(Vec::new(), |filter| Wanted::by(filter, &read.table)));
    let (mut extent, mut work) = (Extent { nlist: 1, dim: ask.vectors.dim(), rows: 0, qualifying: 0 }, 0);
    for tablet in &read.tablets {
        store.is_resolved(tablet).then_some(())?;
        work += tablet.tail_bytes * TAIL_WORK_PER_BYTE;
        for segment in &tablet.segments {
            let qualifying = match &filter {
                None => u64::from(segment.rows),
                Some(key) => match key.as_ref()?.known(store, segment.file.name) {
                    Some(Kept { count, vectors, .. }) if count == 0 || vectors.is_some() => {
                        work += (count * extent.dim) as u64 * TAIL_WORK_PER_BYTE;
                        continue;
                    }
                    Some(Kept { rows: Selection::Few(rows), .. }) => {
                        work += few_rows_work(store, search, segment, rows.len())?;
                        continue;
                    }
                    Some(Kept { count, .. }) => count as u64,
                    None => {
                        work += new_filter_work(store, search, (tablet.id, segment), &wanted)?;
                        continue;
                    }
                },
            };
            let lists = segment.index(ask.index.id).filter(|lists| store.is_loaded(segment, lists))?;
            extent.rows += u64::from(lists.vectors);
            extent.qualifying += qualifying.min(lists.vectors.into());
            extent.nlist = extent.nlist.max(lists.centroids.nlist as usize);
        }
    }
    let (lists, _) = ask.width.lists(ask.goal.k, extent);
    let scanned = extent.rows * lists.min(extent.nlist) as u64 / extent.nlist as u64;
    Some(work + scanned * extent.dim as u64)
}

/// It is known only if postings are at hand and leave few rows, and the filter's columns are decoded.
fn new_filter_work(
    store: &Store,
    search @ Search { read, .. }: &Search,
    (tablet, segment): (TabletId, &SegmentMeta),
    wanted: &[Wanted],
) -> Option<u64> {
    let rows = wanted.iter().filter_map(|wanted| wanted.count(store, &read.table, segment.file.name)).min()?;
    (segment.cooled.is_none() && rows <= few_rows(segment.rows as usize)).then_some(())?;
    let work = few_rows_work(store, search, segment, rows)?;
    let source = Source::segment(store, tablet, segment).ok()?;
    let is_decoded = |&column: &usize| {
        !read.table.column_at(column).ty.is_vector()
            && (0..source.page_count()).all(|page| source.is_decoded(store, &read.table, column, page))
    };
    read.filter.as_ref()?.columns.iter().all(is_decoded).then_some(work)
}

fn few_rows_work(store: &Store, search: &Search, segment: &SegmentMeta, rows: usize) -> Option<u64> {
    let lists = segment.index(search.ask.index.id).filter(|lists| store.is_loaded(segment, lists))?;
    match Codes::are_ready(store, search, lists, rows) {
        Some(are_ready) => are_ready.then_some(rows as u64 * WORK_PER_CODE),
        None => Some(rows as u64 * WORK_PER_READ),
    }
}
