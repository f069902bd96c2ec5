//! The rows that a search looks among: those of each source that count and pass the filter.

use std::sync::Arc;

use arrow::{array::ArrayRef, buffer::BooleanBuffer};
use hearth_index::few_rows;
use hearth_rpc::{ReadStats, Search};
use hearth_types::Result;

use super::{FilterKey, Kept, index::Index, picked::Codes};
use crate::{
    filter::{Passed, RowFilter, unset},
    source::Source,
    store::Store,
};

/// Of a long mask of deletions, one word in this many is counted.
const COUNT_STRIDE: usize = 16;

pub(super) struct Candidates {
    pub source: Source,
    pub rows: Selection,
    /// A few rows, some of which may no longer count, and their vectors.
    pub at_hand: Option<(Arc<[u32]>, ArrayRef)>,
    /// `None` if the rows are scored exactly.
    pub index: Option<Index>,
    /// Set if a few rows are scored through their codes.
    pub codes: Option<Codes>,
    pub has_lists: bool,
    /// Of the rows. Without a filter it is an estimate.
    pub qualifying_share: f64,
}

#[derive(Clone)]
pub(super) enum Selection {
    All,
    Mask(BooleanBuffer),
    /// In order. Reading their vectors costs less than a probe would.
    Few(Arc<[u32]>),
}

impl Selection {
    pub fn mask(&self) -> Option<&BooleanBuffer> {
        if let Self::Mask(mask) = self { Some(mask) } else { None }
    }

    pub fn bytes(&self) -> u64 {
        match self {
            Self::All => 0,
            Self::Mask(mask) => mask.len() as u64 / 8,
            Self::Few(rows) => size_of_val(&**rows) as u64,
        }
    }
}

impl Candidates {
    /// The qualifying rows of a page.
    pub fn rows_in(&self, page: usize) -> Vec<u32> {
        let rows = self.source.rows_of(page);
        match &self.rows {
            Selection::All => rows.map(|row| row as u32).collect(),
            Selection::Mask(mask) => {
                mask.slice(rows.start, rows.len()).set_indices().map(|row| (rows.start + row) as u32).collect()
            }
            Selection::Few(few) => {
                let before = |end: usize| few.partition_point(|&row| (row as usize) < end);
                few[before(rows.start)..before(rows.end)].to_vec()
            }
        }
    }
}

/// Counting all of it would take a good part of a search's time.
fn share_set(mask: &BooleanBuffer) -> f64 {
    let words = mask.values().as_chunks::<8>().0;
    if words.len() < 64 * COUNT_STRIDE {
        return mask.count_set_bits() as f64 / mask.len().max(1) as f64;
    }
    let set: u32 = words.iter().step_by(COUNT_STRIDE).map(|word| u64::from_le_bytes(*word).count_ones()).sum();
    f64::from(set) / (64 * words.len().div_ceil(COUNT_STRIDE)) as f64
}

/// Also gives the number of rows.
pub(super) fn select(passed: Passed, source: &Source) -> (Selection, usize) {
    let few = if source.is_cooled() { 0 } else { few_rows(source.rows()) };
    match passed {
        Passed::Rows(rows) => {
            let count = rows.len();
            if count <= few {
                return (Selection::Few(rows.into()), count);
            }
            let mut mask = unset(source.rows());
            rows.into_iter().for_each(|row| mask.set_bit(row as usize, true));
            (Selection::Mask(mask.finish()), count)
        }
        Passed::Mask(mask) => match mask.count_set_bits() {
            count if count == mask.len() => (Selection::All, count),
            count if count <= few => (Selection::Few(mask.set_indices_u32().collect()), count),
            count => (Selection::Mask(mask), count),
        },
    }
}

/// Those of the kept rows that count.
fn still_live(Kept { rows, count, .. }: Kept, source: &Source) -> (Selection, usize) {
    let Some(live) = &source.live else { return (rows, count) };
    let passed = match rows {
        Selection::All => Passed::Mask(live.clone()),
        Selection::Mask(mask) => Passed::Mask(&mask & live),
        Selection::Few(rows) => Passed::Rows(rows.iter().copied().filter(|&row| live.value(row as usize)).collect()),
    };
    select(passed, source)
}

pub(super) fn gather(store: &Arc<Store>, search: &Search, stats: &mut ReadStats) -> Result<Vec<Candidates>> {
    let Search { read, ask } = search;
    let filter = read.filter.clone().map(|filter| RowFilter::new(filter, read.table.clone()));
    let key = read.filter.as_ref().and_then(|filter| FilterKey::of(store, &read.table, filter, ask.index.field));
    let (mut all, mut again) = (Vec::new(), Vec::new());
    let (mut probed, mut stored) = (Vec::new(), Vec::new());
    store.open_cooled(read.tablets.iter().flat_map(|tablet| &tablet.segments), Some(ask.index.id))?;
    for tablet in &read.tablets {
        for (part, source) in store.sources(&read.table, tablet)?.into_iter().enumerate() {
            let mut at_hand = None;
            let (rows, qualifying_share) = match (&filter, &source.live) {
                (None, None) => (Selection::All, 1.0),
                (None, Some(live)) => (Selection::Mask(live.clone()), share_set(live)),
                (Some(filter), _) => {
                    let kept =
                        key.as_ref().map(|key| key.kept(store, (&read.table, filter), (&source, &mut again), stats));
                    let kept = kept.transpose()?.flatten();
                    if let Some(Kept { rows: Selection::Few(rows), vectors: Some(vectors), .. }) = &kept {
                        at_hand = Some((rows.clone(), vectors.clone()));
                    }
                    match kept.map_or_else(
                        || filter.passed(store, &source, stats).map(|passed| select(passed, &source)),
                        |kept| Ok(still_live(kept, &source)),
                    )? {
                        (_, 0) => continue,
                        (rows, count) => (rows, count as f64 / source.rows() as f64),
                    }
                }
            };
            let lists = tablet.segments.get(part).and_then(|segment| Some((segment, segment.index(ask.index.id)?)));
            // A segment from before the column was added has no vector at all.
            let lists = lists.filter(|_| source.vectors(&read.table, read.table.position(ask.index.field)).is_some());
            if let Some(lists) = lists.filter(|_| !matches!(rows, Selection::Few(_))) {
                probed.push(all.len());
                stored.push(lists);
            }
            let codes = match (&rows, &at_hand, lists) {
                (Selection::Few(few), None, Some(lists)) => Codes::open(store, search, lists, few.len())?,
                _ => None,
            };
            let has_lists = lists.is_some();
            all.push(Candidates { index: None, codes, has_lists, rows, at_hand, qualifying_share, source });
        }
    }
    probed.into_iter().zip(Index::open_all(store, &stored)?).for_each(|(part, index)| all[part].index = index);
    if let Some(key) = key.filter(|_| !again.is_empty()) {
        key.keep_vectors(store, &read.table, again);
    }
    Ok(all)
}
