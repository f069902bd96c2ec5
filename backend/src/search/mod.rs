//! Vector search over tablets. Indexed segments share one IVF search. Tails, and segments whose lists are missing or
//! damaged, are scored exactly, so a row is found from the moment it is committed.

mod candidates;
mod exact;
mod fetch;
mod groups;
mod index;
mod lists;
mod nearest;
mod picked;
mod quick;
mod remembered;

use std::sync::Arc;

use futures::{StreamExt, stream};
use hearth_index::Hit;
use hearth_rpc::{Chunks, Goal, ReadStats, Search, Share};
use hearth_storage::Meter;
use hearth_types::{Error, Result};

use self::{candidates::Candidates, fetch::Found, nearest::Nearest};
pub(crate) use self::{
    quick::is_quick,
    remembered::{FilterKey, Kept},
};
use crate::{scan::scan, store::Store};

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
            self.search_picked(goal, all, stats)?.into_iter().for_each(|hit| nearest[0].offer(hit));
            self.score_exactly(all, &mut nearest, stats)?;
        }
        let mut found: Vec<_> = nearest.into_iter().map(Nearest::finish).collect();
        self.pad_with_nulls(goal, all, &mut found)?;
        Ok(found)
    }
}
