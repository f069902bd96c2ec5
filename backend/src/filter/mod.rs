//! Applies a filter: first to page statistics or postings, then to the rows that may match.

mod conjuncts;
mod like;

use std::{
    collections::HashSet,
    sync::{Arc, OnceLock},
};

use arrow::{
    array::{ArrayRef, BooleanArray, BooleanBufferBuilder, UInt64Array},
    buffer::BooleanBuffer,
    datatypes::{Schema, SchemaRef},
};
use datafusion::{
    common::{Column, ScalarValue, pruning::PruningStatistics},
    physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder},
};
use hearth_rpc::{Filter, ReadStats};
use hearth_storage::segment::{ColumnStatistics, Zones};
use hearth_types::{Result, TableDef};

use self::conjuncts::Conjuncts;
use crate::{
    ahead::Ahead,
    postings::Wanted,
    source::{Rows, Source, batch, gather},
    store::Store,
};

/// Fewer pages are tested as quickly as postings are read, and need none to be made.
const POSTINGS_PAGES_MIN: usize = 8;
/// Picking a row out to test it costs as much as testing this many where they lie.
const ROWS_PER_PICK: usize = 32;

pub(crate) fn unset(rows: usize) -> BooleanBufferBuilder {
    let mut mask = BooleanBufferBuilder::new(rows);
    mask.append_n(rows, false);
    mask
}

/// The rows that count and pass.
pub(crate) enum Passed {
    /// In order.
    Rows(Vec<u32>),
    Mask(BooleanBuffer),
}

pub(crate) struct RowFilter {
    filter: Arc<Filter>,
    table: Arc<TableDef>,
    pruning: OnceLock<Option<PruningPredicate>>,
    wanted: OnceLock<Vec<Wanted>>,
    conjuncts: OnceLock<Conjuncts>,
    /// The filter's own, except that tombstones may have left any column NULL.
    schema: SchemaRef,
}

impl RowFilter {
    pub fn new(filter: Arc<Filter>, table: Arc<TableDef>) -> Self {
        let fields = filter.schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        Self {
            schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            filter,
            table,
            pruning: OnceLock::new(),
            wanted: OnceLock::new(),
            conjuncts: OnceLock::new(),
        }
    }

    fn pruning(&self) -> Option<&PruningPredicate> {
        let build = || {
            let builder = PruningPredicateBuilder::new().with_file_schema(self.filter.schema.clone());
            builder.try_build(self.filter.predicate.clone()).ok().filter(|pruning| !pruning.always_true())
        };
        self.pruning.get_or_init(build).as_ref()
    }

    /// For each page, whether it may hold a matching row.
    pub fn candidate_pages(&self, source: &Source) -> Result<Vec<bool>> {
        let every_page = || Ok(vec![true; source.page_count()]);
        let Rows::Segment(segment, _) = &source.rows else { return every_page() };
        let Some(pruning) = self.pruning() else { return every_page() };
        let columns: Vec<_> = self.filter.columns.iter().map(|&column| self.table.column_at(column)).collect();
        let zones = segment.zones(&columns)?;
        // A cast can fail on a page's bounds and yet succeed on its rows.
        let Ok(kept) = pruning.prune(&Statistics { filter: &self.filter, zones: &zones }) else { return every_page() };
        let mut pages = vec![false; source.page_count()];
        for (rows, _) in zones.rows.iter().zip(kept).filter(|(_, kept)| *kept) {
            pages[source.page_of(rows.start)..=source.page_of(rows.end - 1)].fill(true);
        }
        Ok(pages)
    }

    pub fn ahead<'a>(&'a self, store: &'a Store) -> Ahead<'a> {
        Ahead::cached(store, &self.table, &self.filter.columns)
    }

    /// The rows that pass, among those given or all.
    pub fn page_mask(
        &self,
        store: &Store,
        source: &Source,
        page: usize,
        among: Option<BooleanBuffer>,
    ) -> Result<BooleanBuffer> {
        let columns = self.filter.columns.iter().map(|&column| source.page(store, &self.table, column, page));
        self.test(columns.collect::<Result<_>>()?, source.rows_of(page).len(), among)
    }

    fn test(&self, columns: Vec<ArrayRef>, rows: usize, among: Option<BooleanBuffer>) -> Result<BooleanBuffer> {
        self.conjuncts.get_or_init(|| Conjuncts::of(&self.filter)).test(&batch(&self.schema, columns, rows)?, among)
    }

    /// The rows that count and pass, if postings show them to be few. Without `may_make`, only those at hand are used.
    fn posted(&self, store: &Store, source: &Source, may_make: bool) -> Result<Option<Vec<u32>>> {
        let Rows::Segment(segment, _) = &source.rows else { return Ok(None) };
        let (table, mut fewest) = (&self.table, None::<Vec<u32>>);
        for wanted in self.wanted.get_or_init(|| Wanted::by(&self.filter, table)) {
            if may_make || wanted.count(store, table, segment.name()).is_some() {
                let rows_max = fewest.as_ref().map_or(source.rows() / ROWS_PER_PICK, Vec::len);
                fewest = wanted.rows(store, table, (source, segment), rows_max)?.or(fewest);
            }
        }
        let Some(mut rows) = fewest else { return Ok(None) };
        rows.retain(|&row| source.live.as_ref().is_none_or(|live| live.value(row as usize)));
        if rows.is_empty() {
            return Ok(Some(rows));
        }
        let picks = || rows.iter().map(|&row| (source, row as usize));
        let columns = self.filter.columns.iter().map(|&column| gather(store, table, column, picks()));
        let passed = self.test(columns.collect::<Result<_>>()?, rows.len(), None)?;
        Ok(Some(passed.set_indices().map(|at| rows[at]).collect()))
    }

    pub fn passed(&self, store: &Store, source: &Source, stats: &mut ReadStats) -> Result<Passed> {
        let is_large = !source.is_cooled() && source.page_count() >= POSTINGS_PAGES_MIN;
        if is_large && let Some(rows) = self.posted(store, source, false)? {
            return Ok(Passed::Rows(rows));
        }
        let candidates = self.candidate_pages(source)?;
        let pages: Vec<_> = (0..candidates.len()).filter(|&page| candidates[page]).collect();
        if is_large
            && pages.len() >= POSTINGS_PAGES_MIN
            && let Some(rows) = self.posted(store, source, true)?
        {
            return Ok(Passed::Rows(rows));
        }
        let mut mask = BooleanBufferBuilder::new(source.rows());
        stats.pages_read += pages.len() as u64;
        stats.pages_pruned += (candidates.len() - pages.len()) as u64;
        self.ahead(store).each_page(source, &pages, |page| {
            mask.append_n(source.rows_of(page).start - mask.len(), false);
            self.page_mask(store, source, page, source.live_in(page)).map(|passed| mask.append_buffer(&passed))
        })?;
        mask.append_n(source.rows() - mask.len(), false);
        Ok(Passed::Mask(mask.finish()))
    }
}

struct Statistics<'a> {
    filter: &'a Filter,
    zones: &'a Zones,
}

impl Statistics<'_> {
    fn column(&self, column: &Column) -> Option<&ColumnStatistics> {
        self.zones.columns[self.filter.schema.index_of(&column.name).ok()?].as_ref()
    }
}

impl PruningStatistics for Statistics<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        Some(self.column(column)?.min.clone())
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        Some(self.column(column)?.max.clone())
    }

    fn num_containers(&self) -> usize {
        self.zones.rows.len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(self.column(column)?.null_counts.clone())
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(UInt64Array::from_iter_values(self.zones.rows.iter().map(|rows| rows.len() as u64))))
    }

    fn contained(&self, _column: &Column, _values: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
