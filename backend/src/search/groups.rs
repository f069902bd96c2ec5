//! The k nearest groups of rows: ever more of the nearest rows are found, until they belong to k groups.

use std::collections::HashSet;

use arrow::row::{RowConverter, SortField};
use hearth_index::Hit;
use hearth_rpc::{Goal, ReadStats};
use hearth_types::Result;

use super::{Searcher, candidates::Candidates};
use crate::{ahead::Ahead, source::gather};

/// The rows that are first asked for, for each group, and the least and the most by which a round multiplies them.
const ROWS_PER_GROUP: usize = 4;
const GROWTH: (usize, usize) = (2, 16);
/// Beyond this many rows, and one in [`SCAN_SHARE`] of them all, a scan is quicker.
const ROWS_MAX: usize = 16_384;
const SCAN_SHARE: usize = 16;

impl Searcher<'_> {
    /// Each group's nearest row. `None` if so many rows are needed that they should all be scanned.
    pub(super) fn nearest_groups(
        &self,
        columns: &[usize],
        all: &mut [Candidates],
        stats: &mut ReadStats,
    ) -> Result<Option<Vec<Hit>>> {
        let goal = self.search.ask.goal;
        let (k, total) = (goal.k.unwrap_or(usize::MAX), all.iter().map(|it| it.source.rows()).sum::<usize>());
        let mut rows = k.saturating_mul(ROWS_PER_GROUP);
        loop {
            // A scan knows nothing of the radius.
            if goal.radius.is_none() && rows > ROWS_MAX.max(total / SCAN_SHARE) {
                return Ok(None);
            }
            let hits = self.nearest(Goal { k: Some(rows), ..goal }, all, stats)?.swap_remove(0);
            let mut firsts = self.first_of_each(columns, all, &hits)?;
            if firsts.len() >= k || hits.len() < rows {
                let last = k.checked_sub(1).and_then(|last| firsts.get(last)).map(|hit| hit.distance.to_bits());
                let ties =
                    firsts.iter().skip(k).take_while(|hit| goal.keep_ties && Some(hit.distance.to_bits()) == last);
                firsts.truncate(k.saturating_add(ties.count()));
                return Ok(Some(firsts));
            }
            rows = rows.saturating_mul((k.saturating_mul(2) / firsts.len()).clamp(GROWTH.0, GROWTH.1));
        }
    }

    fn first_of_each(&self, columns: &[usize], all: &[Candidates], hits: &[Hit]) -> Result<Vec<Hit>> {
        let (table, mut seen) = (&self.search.read.table, HashSet::new());
        let rows = || hits.iter().map(|hit| (&all[hit.part as usize].source, hit.row as usize));
        let _fetched = Ahead::cached(self.store, table, columns).rows(rows().map(|(of, row)| (of, row..row + 1)))?;
        let keys =
            columns.iter().map(|&column| gather(self.store, table, column, rows())).collect::<Result<Vec<_>>>()?;
        let converter = RowConverter::new(keys.iter().map(|key| SortField::new(key.data_type().clone())).collect())?;
        let keys = converter.convert_columns(&keys)?;
        Ok(hits.iter().zip(&keys).filter(|(_, key)| seen.insert(*key)).map(|(hit, _)| *hit).collect())
    }
}
