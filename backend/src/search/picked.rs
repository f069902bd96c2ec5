//! The few rows that a narrow filter leaves, when their vectors are not at hand and their codes are. A code costs a
//! tenth of what a read does, and the answer is as exact.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, UInt32Array},
    datatypes::UInt32Type,
};
use hearth_index::{Hit, Part, Picked, Query};
use hearth_rpc::{Ask, Goal, ReadStats, Search};
use hearth_types::{Error, IndexFileMeta, Result};

use super::{
    Searcher,
    candidates::{Candidates, Selection},
    exact::check_dim,
    index::{Index, Stored},
    lists::StoredVectors,
};
use crate::{
    device::failure,
    store::{PageKey, Store},
};

/// Fewer rows are read: they would not repay the making of a segment's positions.
const ROWS_MIN: usize = 24;
/// Somewhat more than k rows are read in any case.
const ROWS_PER_HIT_MIN: usize = 2;

pub(super) struct Codes {
    index: Index,
    positions: ArrayRef,
}

/// Positions are kept as the only page of their lists' file.
fn key(Search { read, ask }: &Search, lists: &IndexFileMeta) -> PageKey {
    (lists.file.name, ask.index.field, read.table.column(ask.index.field).ty, 0)
}

/// Several vectors would share each read.
fn is_worthwhile(Ask { vectors, goal, .. }: &Ask, rows: usize) -> bool {
    vectors.count == 1 && rows >= ROWS_MIN && goal.k.is_none_or(|k| k <= rows / ROWS_PER_HIT_MIN)
}

impl Codes {
    /// `None` if so many `rows` are better read. Lists are never loaded for this.
    pub fn open(store: &Store, search: &Search, (segment, lists): Stored, rows: usize) -> Result<Option<Self>> {
        let bytes = u64::from(segment.rows) * size_of::<u32>() as u64;
        if !is_worthwhile(&search.ask, rows) || !store.is_loaded(segment, lists) || !store.is_worth_caching(bytes) {
            return Ok(None);
        }
        let Some(index) = Index::open_whole(store, (segment, lists))? else { return Ok(None) };
        let make = || Ok::<_, Error>((Arc::new(UInt32Array::from(index.lists.positions())) as ArrayRef, bytes));
        let (positions, _) = store.pages.get_or_insert_with(&key(search, lists), make)?;
        Ok(Some(Self { index, positions }))
    }

    /// Whether [`Codes::open`] would use loaded lists, and has nothing to make. `None` if it would not use them.
    pub fn are_ready(store: &Store, search: &Search, lists: &IndexFileMeta, rows: usize) -> Option<bool> {
        is_worthwhile(&search.ask, rows).then(|| store.pages.contains_key(&key(search, lists)))
    }
}

impl Searcher<'_> {
    /// The hits among the candidates that have [`Codes`], for the search's only vector.
    pub(super) fn search_picked(&self, goal: Goal, all: &[Candidates], stats: &mut ReadStats) -> Result<Vec<Hit>> {
        let (mut coded, mut picked) = (Vec::new(), Vec::new());
        for (number, Candidates { source, rows, codes, .. }) in (0..).zip(all) {
            let column = || source.vectors(&self.search.read.table, self.column());
            if let (Some(Codes { index, positions }), Selection::Few(rows)) = (codes, rows) {
                check_dim(index.centroids.dim(), self.search)?;
                let column = column().ok_or_else(|| Error::internal("indexed vectors differ in length"))?;
                coded.push((number, index, StoredVectors::local(column, self.meter)));
                picked.push(Picked { rows, positions: positions.as_primitive::<UInt32Type>().values() });
            }
        }
        if coded.is_empty() {
            return Ok(Vec::new());
        }
        let parts: Vec<_> = coded
            .iter()
            .map(|(_, Index { centroids, lists, .. }, vectors)| Part { centroids, lists, mask: None, vectors })
            .collect();
        let Goal { k, radius, keep_ties } = goal;
        let top = Query::top(self.search.ask.vectors.get(0), k.unwrap_or(usize::MAX), usize::MAX);
        let found =
            hearth_index::search_picked(&parts, &picked, &Query { radius, keep_ties, ..top }).map_err(failure)?;
        stats.rows_scanned += found.rows_scanned;
        stats.rows_rescored += found.rows_rescored;
        Ok(found.hits.into_iter().map(|hit| Hit { part: coded[hit.part as usize].0, ..hit }).collect())
    }
}
