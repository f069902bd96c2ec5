//! Vector search over tablets. Indexed segments share one IVF search. Tails, and segments whose lists are missing or
//! damaged, are scored exactly, so a row is found from the moment it is committed.

mod candidates;
mod exact;
mod fetch;
mod groups;
mod lists;
mod nearest;
mod remembered;

use std::sync::Arc;

use futures::{StreamExt, stream};
use hearth_index::Hit;
use hearth_rpc::{Ask, Chunks, Device, Extent, Goal, ReadStats, Search, Share};
use hearth_storage::Meter;
use hearth_types::{Error, Result};

pub(crate) use self::remembered::{FilterKey, Kept};
use self::{
    candidates::{Candidates, Selection},
    fetch::Found,
    nearest::Nearest,
};
use crate::{scan::scan, store::Store};

const QUICK_K_MAX: usize = 256;
/// Floats' worth of codes and tail rows to scan: a few hundred microseconds.
const QUICK_WORK_MAX: u64 = 16 << 20;
/// A tail holds whole floats, not codes, and may still have to be decoded.
const TAIL_WORK_PER_BYTE: u64 = 8;
/// For the vectors of one search together, beyond what any one of them finds. Only ties can reach it.
const HITS_MAX: usize = 1 << 23;

struct Searcher<'a> {
    store: &'a Store,
    search: &'a Search,
    meter: &'a Meter,
    is_quick: bool,
}

fn check_size(counts: impl Iterator<Item = usize>) -> Result<()> {
    let (total, most) = counts.fold((0, 0), |(total, most), count| (total + count, count.max(most)));
    if total - most > HITS_MAX { Err(Error::invalid("too many rows tie for the last place")) } else { Ok(()) }
}

/// Whether the search is small, and has all that it needs in memory.
pub(crate) fn is_quick(store: &Store, Search { read, ask }: &Search) -> bool {
    let Ask { goal, vectors, .. } = ask;
    let is_plain = goal.radius.is_none() && !goal.keep_ties && ask.groups.is_none();
    if !is_plain || vectors.count > 1 || ask.device == Device::Gpu || goal.k.is_none_or(|k| k > QUICK_K_MAX) {
        return false;
    }
    let filter = read.filter.as_ref().map(|filter| FilterKey::of(store, &read.table, filter, ask.index.field));
    let (mut extent, mut exact_bytes) = (Extent { nlist: 1, dim: vectors.dim(), rows: 0, qualifying: 0 }, 0);
    for tablet in &read.tablets {
        if !store.is_resolved(tablet) {
            return false;
        }
        exact_bytes += tablet.tail_bytes;
        for segment in &tablet.segments {
            let qualifying = match filter.as_ref().map(|key| key.as_ref()?.known(store, segment.file.name)) {
                None => u64::from(segment.rows),
                Some(Some(Kept { count, vectors: at_hand, .. })) if count == 0 || at_hand.is_some() => {
                    exact_bytes += (count * vectors.dim()) as u64;
                    continue;
                }
                Some(Some(Kept { rows: Selection::All | Selection::Mask(_), count, .. })) => count as u64,
                Some(_) => return false,
            };
            let Some(lists) = segment.index(ask.index.id).filter(|lists| store.is_loaded(segment, lists)) else {
                return false;
            };
            extent.rows += u64::from(lists.vectors);
            extent.qualifying += qualifying.min(lists.vectors.into());
            extent.nlist = extent.nlist.max(lists.centroids.nlist as usize);
        }
    }
    let (lists, _) = ask.width.lists(goal.k, extent);
    let scanned = extent.rows * lists.min(extent.nlist) as u64 / extent.nlist as u64;
    scanned * vectors.dim() as u64 + exact_bytes * TAIL_WORK_PER_BYTE <= QUICK_WORK_MAX
}

pub(crate) fn search(store: Arc<Store>, search: Search, is_quick: bool) -> Result<Chunks> {
    let (mut stats, meter) = (ReadStats::default(), Meter::default());
    let searcher = Searcher { store: &store, search: &search, meter: &meter, is_quick };
    let (candidates, found) = meter.during(|| {
        let mut candidates = candidates::gather(&store, &search, &mut stats)?;
        let found = match &search.ask.groups {
            Some(columns) => searcher.nearest_groups(columns, &mut candidates, &mut stats)?.map(|hits| vec![hits]),
            None => Some(searcher.nearest(search.ask.goal, &mut candidates, &mut stats)?),
        };
        Ok::<_, Error>((candidates, found))
    })?;
    let Some(mut found) = found else {
        return Ok(stream::iter(scan(store, search.read, Share::WHOLE)).boxed());
    };
    if !search.ask.ordered {
        found.iter_mut().for_each(|hits| hits.sort_unstable_by_key(|hit| (hit.part, hit.row)));
    }
    let sources = candidates.into_iter().map(|candidates| candidates.source).collect();
    Ok(stream::iter(Found::new(store, search.read, sources, found, stats, meter)).boxed())
}

impl Searcher<'_> {
    /// The position of the vectors in the table.
    fn column(&self) -> usize {
        self.search.read.table.position(self.search.ask.index.field)
    }

    /// For each of the search's vectors, its hits, nearest first. A hit's `part` is its position in `all`.
    fn nearest(&self, goal: Goal, all: &mut [Candidates], stats: &mut ReadStats) -> Result<Vec<Vec<Hit>>> {
        let vectors = &self.search.ask.vectors;
        let mut nearest: Vec<_> = (0..vectors.count).map(|_| Nearest::new(goal)).collect();
        if vectors.dim() > 0 {
            for (nearest, hits) in nearest.iter_mut().zip(self.search_lists(goal, all, stats)?) {
                nearest.start_with(hits);
            }
            self.score_exactly(all, &mut nearest, stats)?;
        }
        let mut found: Vec<_> = nearest.into_iter().map(Nearest::finish).collect();
        self.pad_with_nulls(goal, all, &mut found)?;
        Ok(found)
    }
}
