//! The part of a search that uses the index. Of a cooled segment it fetches only the vectors that it rescores, in one round
//! of requests.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    error::Error as StdError,
};

use arrow::buffer::BooleanBuffer;
use hearth_index::{Basis, Found, Hit, Part, Query, VectorSource};
use hearth_query::index_metric;
use hearth_rpc::{Extent, Goal, ReadStats, Search, Width};
use hearth_storage::{Fetched, Meter, segment::VectorColumn};
use hearth_types::{Error, Result};
use parking_lot::Mutex;

use super::{
    Searcher,
    candidates::Candidates,
    exact,
    index::{Index, add_lists},
};
use crate::ahead::Ahead;

/// How many vectors are asked of an object store at once.
const COOLED_LOOKAHEAD: usize = 256;

/// With fewer of the rows left than this, deletions count as a filter.
const WHOLE_SHARE_MIN: f32 = 0.9;

const CACHE_TOO_SMALL: &str =
    "vector_cache_size is too small for the index, so some lists were read from storage, which is slower";

/// The rows of cooled segments that the search has said it will read.
struct Announced<'a> {
    ahead: Ahead<'a>,
    candidates: &'a [Candidates],
    waiting: Mutex<(Vec<(usize, u32)>, Fetched)>,
}

pub(super) struct StoredVectors<'a> {
    column: &'a VectorColumn,
    meter: &'a Meter,
    /// For a segment that is read from an object store, with its position among the candidates.
    announced: Option<(&'a Announced<'a>, usize)>,
}

impl<'a> StoredVectors<'a> {
    pub fn local(column: &'a VectorColumn, meter: &'a Meter) -> Self {
        Self { column, meter, announced: None }
    }
}

impl VectorSource for StoredVectors<'_> {
    fn read(&self, row: u32, out: &mut [f32]) -> Result<(), Box<dyn StdError + Send + Sync>> {
        if let Some((Announced { ahead, candidates, waiting }, part)) = self.announced
            && let (rows, fetched) = &mut *waiting.lock()
            && rows.contains(&(part, row))
        {
            *fetched = ahead
                .rows(rows.drain(..).map(|(part, row)| (&candidates[part].source, row as usize..row as usize + 1)))?;
        }
        Ok(self.meter.during(|| self.column.read_row(row as usize, out))?)
    }

    fn prefetch(&self, row: u32) {
        self.announced.inspect(|(announced, part)| announced.waiting.lock().0.push((*part, row)));
    }

    fn lookahead(&self) -> Option<usize> {
        self.announced.map(|_| COOLED_LOOKAHEAD)
    }
}

fn words(mask: &BooleanBuffer) -> Cow<'_, [u64]> {
    match bytemuck::try_cast_slice(mask.values()) {
        Ok(words) if mask.offset() == 0 => Cow::Borrowed(words),
        _ => mask.bit_chunks().iter_padded().collect(),
    }
}

impl Searcher<'_> {
    /// The hits of each vector, or nothing if no candidate has lists. One whose lists turn out to be damaged loses them.
    pub(super) fn search_lists(
        &self,
        goal: Goal,
        all: &mut [Candidates],
        stats: &mut ReadStats,
    ) -> Result<Vec<Vec<Hit>>> {
        loop {
            let found = self.search_once(goal, all, stats)?;
            let mut absent: BTreeMap<usize, BTreeSet<u32>> = BTreeMap::new();
            for &(part, list) in found.iter().flat_map(|found| &found.absent) {
                absent.entry(part as usize).or_default().insert(list);
            }
            if absent.is_empty() {
                for found in &found {
                    stats.lists_probed += found.lists_probed as u64;
                    stats.rows_scanned += found.rows_scanned;
                    stats.rows_rescored += found.rows_rescored;
                }
                if all.iter().any(|it| it.index.as_ref().is_some_and(|index| index.is_crowded_out)) {
                    stats.warning.get_or_insert_with(|| CACHE_TOO_SMALL.into());
                }
                return Ok(found.into_iter().map(|found| found.hits).collect());
            }
            add_lists(self.store, all, absent)?;
        }
    }

    fn search_once(&self, goal: Goal, all: &[Candidates], stats: &mut ReadStats) -> Result<Vec<Found>> {
        let (Search { read, ask }, column, mut indexed) = (self.search, [self.column()], Vec::with_capacity(all.len()));
        let ahead = Ahead::uncached(self.store, &read.table, &column);
        let announced = Announced { ahead, candidates: all, waiting: Mutex::default() };
        let mut extent = Extent { nlist: 0, dim: ask.vectors.dim(), rows: 0, qualifying: 0 };
        for (position, Candidates { source, rows, index, qualifying_share, .. }) in all.iter().enumerate() {
            let Some(Index { centroids, lists, .. }) = index else { continue };
            exact::check_dim(centroids.dim(), self.search)?;
            debug_assert_eq!(centroids.metric(), index_metric(ask.index.metric));
            let column = source.vectors(&read.table, column[0]);
            let column = column.ok_or_else(|| Error::internal("indexed vectors differ in length"))?;
            let announced = (source.is_cooled() && !source.is_local()).then_some((&announced, position));
            let vectors = StoredVectors { column, meter: self.meter, announced };
            indexed.push((position as u32, centroids, lists, rows.mask().map(words), vectors));
            extent.nlist = extent.nlist.max(centroids.nlist());
            extent.rows += lists.len() as u64;
            extent.qualifying += (lists.len() as f64 * qualifying_share) as u64;
        }
        if indexed.is_empty() {
            return Ok(Vec::new());
        }
        let parts: Vec<_> = indexed
            .iter()
            .map(|(_, centroids, lists, mask, vectors)| Part { centroids, lists, mask: mask.as_deref(), vectors })
            .collect();
        let (nprobe, is_measured) = ask.width.lists(goal.k, extent);
        let share = extent.qualifying as f32 / extent.rows.max(1) as f32;
        let basis = match ask.width {
            _ if !is_measured => Basis::Stated,
            Width::Recall { is_whole: true, .. } if share >= WHOLE_SHARE_MIN => Basis::Measured,
            _ => Basis::MeasuredForSubset(share),
        };
        let Goal { k, radius, keep_ties } = goal;
        let query = |number| Query {
            radius,
            keep_ties,
            basis,
            ..Query::top(ask.vectors.get(number), k.unwrap_or(usize::MAX), nprobe)
        };
        let queries: Vec<_> = (0..ask.vectors.count).map(query).collect();
        let mut found = self.store.devices.search((ask.device, self.is_quick), &parts, &queries, stats)?;
        for Found { hits, absent, .. } in &mut found {
            let parts = hits.iter_mut().map(|hit| &mut hit.part).chain(absent.iter_mut().map(|(part, _)| part));
            parts.for_each(|part| *part = indexed[*part as usize].0);
        }
        Ok(found)
    }
}
