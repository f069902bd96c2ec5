//! The rows that are scored without an inverted list: those not indexed yet, the few that a narrow filter leaves, and
//! those without a vector.

use arrow::array::{Array, ArrayRef, AsArray};
use hearth_index::{Hit, distance};
use hearth_query::{index_metric, same_dim};
use hearth_rpc::{Goal, ReadStats, Search};
use hearth_types::{Result, vector};
use rayon::prelude::*;

use super::{
    Searcher,
    candidates::{Candidates, Selection},
    nearest::Nearest,
};
use crate::{ahead::Ahead, source::gather};

/// Below this many floats, waking other threads costs more than it saves.
const PARALLEL_FLOATS_MIN: usize = 1 << 20;
/// Vectors that stay in a core's cache while every query passes over them.
const TILE_BYTES: usize = 128 << 10;
const FEW_ROWS_AT_ONCE: usize = 512;

/// The planner checks this too, but may have done so before the column had its first vector.
pub(super) fn check_dim(dim: usize, Search { read, ask }: &Search) -> Result<()> {
    same_dim(dim, ask.vectors.dim())
        .map_err(|error| error.context(format_args!("Column '{}'", read.table.column(ask.index.field).name)))
}

/// Vectors that are read together, from the candidates at this position.
#[derive(Clone, Copy)]
enum Piece<'a> {
    Page(usize, usize),
    Rows(usize, &'a [u32]),
    AtHand(usize, &'a [u32], &'a ArrayRef),
}

impl Searcher<'_> {
    /// Offers the rows to `nearest`, which has an entry for each of the search's vectors.
    pub(super) fn score_exactly(
        &self,
        all: &[Candidates],
        nearest: &mut [Nearest],
        stats: &mut ReadStats,
    ) -> Result<()> {
        let (table, mut pieces, mut total) = (&self.search.read.table, Vec::new(), 0);
        for (part, candidates) in all.iter().enumerate().filter(|(_, it)| it.index.is_none() && it.codes.is_none()) {
            let Candidates { source, rows, .. } = candidates;
            if let Selection::Few(rows) = rows {
                match &candidates.at_hand {
                    Some((rows, vectors)) => pieces.push(Piece::AtHand(part, rows, vectors)),
                    None => pieces.extend(rows.chunks(FEW_ROWS_AT_ONCE).map(|rows| Piece::Rows(part, rows))),
                }
                let counter = if candidates.has_lists { &mut stats.rows_rescored } else { &mut stats.rows_unindexed };
                *counter += (rows.len() * nearest.len()) as u64;
                total += rows.len();
                continue;
            }
            let mut pages = Vec::new();
            for (page, range) in (0..source.page_count()).map(|page| (page, source.rows_of(page))) {
                let count =
                    rows.mask().map_or(range.len(), |mask| mask.slice(range.start, range.len()).count_set_bits());
                stats.rows_unindexed += (count * nearest.len()) as u64;
                total += count;
                pages.extend((count > 0).then_some(page));
            }
            if source.is_cooled() {
                // These wait on a network, which the threads that all searches share must not.
                let score = |page| self.score(all, Piece::Page(part, page), 0, nearest);
                Ahead::cached(self.store, table, &[self.column()]).each_page(source, &pages, score)?;
            } else {
                pieces.extend(pages.into_iter().map(|page| Piece::Page(part, page)));
            }
        }
        let score_all =
            |first, nearest: &mut [Nearest]| pieces.iter().try_for_each(|&it| self.score(all, it, first, nearest));
        match nearest {
            _ if total * self.search.ask.vectors.floats.len() < PARALLEL_FLOATS_MIN => score_all(0, nearest),
            [only] => {
                let goal = only.goal;
                let score =
                    |mut nearest: [Nearest; 1], &piece| self.score(all, piece, 0, &mut nearest).map(|()| nearest);
                let shares: Result<Vec<_>> = pieces.par_iter().try_fold(|| [Nearest::new(goal)], score).collect();
                shares?.into_iter().flatten().flat_map(Nearest::finish).for_each(|hit| only.offer(hit));
                Ok(())
            }
            _ => {
                let share = nearest.len().div_ceil(rayon::current_num_threads());
                nearest
                    .par_chunks_mut(share)
                    .enumerate()
                    .try_for_each(|(task, nearest)| score_all(task * share, nearest))
            }
        }
    }

    /// For the search's vectors from the `first`.
    fn score(&self, all: &[Candidates], piece: Piece, first: usize, nearest: &mut [Nearest]) -> Result<()> {
        let Search { read, ask } = self.search;
        let (Piece::Page(part, _) | Piece::Rows(part, _) | Piece::AtHand(part, ..)) = piece;
        let source = &all[part].source;
        // Each row, and its place in the array.
        let (array, rows): (_, Vec<_>) = match piece {
            Piece::Page(_, page) => {
                let start = source.rows_of(page).start;
                let rows = all[part].rows_in(page).into_iter().map(|row| (row, row as usize - start));
                (self.meter.during(|| source.page(self.store, &read.table, self.column(), page))?, rows.collect())
            }
            Piece::Rows(_, rows) => {
                let picks = rows.iter().map(|&row| (source, row as usize));
                let array = self.meter.during(|| gather(self.store, &read.table, self.column(), picks))?;
                (array, rows.iter().copied().zip(0..).collect())
            }
            Piece::AtHand(_, rows, vectors) => {
                let counts =
                    |&(row, _): &(u32, usize)| source.live.as_ref().is_none_or(|live| live.value(row as usize));
                (vectors.clone(), rows.iter().copied().zip(0..).filter(counts).collect())
            }
        };
        let rows: Vec<_> =
            rows.into_iter().filter_map(|(row, at)| Some((row, vector::at(array.as_list(), at)?))).collect();
        rows.iter().try_for_each(|(_, vector)| check_dim(vector.len(), self.search))?;
        let (metric, part) = (index_metric(ask.index.metric), part as u32);
        for tile in rows.chunks(TILE_BYTES.div_ceil(size_of::<f32>() * ask.vectors.dim())) {
            for (number, nearest) in (first..).zip(&mut *nearest) {
                let query = ask.vectors.get(number);
                tile.iter()
                    .for_each(|&(row, it)| nearest.offer(Hit { part, row, distance: distance(metric, it, query) }));
            }
            super::check_size(nearest.iter().map(Nearest::len))?;
        }
        Ok(())
    }

    /// Rows at a NULL distance sort last, so they fill a top-k that has run out of others. Their distance is NaN here.
    pub(super) fn pad_with_nulls(&self, goal: Goal, all: &[Candidates], found: &mut [Vec<Hit>]) -> Result<()> {
        let is_short = |k: &usize| goal.radius.is_none() && found.iter().any(|hits| hits.len() < *k);
        let Some(k) = goal.k.filter(is_short) else { return Ok(()) };
        let (wanted, mut nulls) = (if goal.keep_ties { usize::MAX } else { k }, Vec::new());
        let (table, is_from_null) = (&self.search.read.table, self.search.ask.vectors.dim() == 0);
        for (part, candidates) in (0..).zip(all) {
            let source = &candidates.source;
            for page in 0..source.page_count() {
                let range = source.rows_of(page);
                let valid = match source.vectors(table, self.column()) {
                    _ if is_from_null || nulls.len() >= wanted => None,
                    Some(stored) => stored.nulls().map(|nulls| nulls.slice(range.start, range.len())),
                    None => source.page(self.store, table, self.column(), page)?.nulls().cloned(),
                };
                if nulls.len() < wanted && (is_from_null || valid.is_some()) {
                    let is_null = |row: &u32| valid.as_ref().is_none_or(|it| it.is_null(*row as usize - range.start));
                    let rows = candidates.rows_in(page).into_iter().filter(is_null);
                    nulls.extend(rows.map(|row| Hit { part, row, distance: f64::NAN }));
                }
            }
        }
        let padding = |hits: &Vec<Hit>| if hits.len() < k { nulls.len().min(wanted - hits.len()) } else { 0 };
        super::check_size(found.iter().map(|hits| hits.len() + padding(hits)))?;
        found.iter_mut().for_each(|hits| hits.extend_from_slice(&nulls[..padding(hits)]));
        Ok(())
    }
}
