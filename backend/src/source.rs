//! A segment and a run of a tail, read in the same way.

use std::{ops::Range, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, RecordBatchOptions, new_empty_array},
    buffer::BooleanBuffer,
    compute::interleave,
    datatypes::{Field, Schema, SchemaRef},
};
use hearth_query::rows::{initial_values, widen};
use hearth_rpc::Read;
use hearth_storage::segment::{Segment, VectorColumn};
use hearth_types::{Error, Hidden, Result, SegmentMeta, TableDef, Tablet, TabletId, vector};

use crate::store::{PageKey, Store};

#[derive(Clone)]
pub(crate) struct Source {
    pub rows: Rows,
    tablet: TabletId,
    /// The rows that count, or `None` if all do.
    pub live: Option<BooleanBuffer>,
}

#[derive(Clone)]
pub(crate) enum Rows {
    /// With the stamp of rows that have none of their own.
    Segment(Arc<Segment>, i64),
    /// One page long, with the table's stored columns.
    Run(RecordBatch),
}

impl Store {
    /// The tablet's segments in order, then the runs of its tail and of its pending rows.
    pub fn sources(&self, table: &TableDef, tablet: &Tablet) -> Result<Vec<Source>> {
        let runs = [self.tail(table, tablet)?, Self::pending(table, tablet)?];
        let mut masks = self.live(table, tablet, &runs[0], &runs[1])?.into_iter();
        let mut sources = Vec::with_capacity(tablet.segments.len() + runs[0].len());
        for (segment, live) in tablet.segments.iter().zip(&mut masks) {
            sources.push(Source { live, ..Source::segment(self, tablet.id, segment)? });
        }
        for (runs, live) in runs.into_iter().zip(masks) {
            let mut start = 0;
            for run in runs {
                let live = live.as_ref().map(|live| live.slice(start, run.num_rows()));
                start += run.num_rows();
                sources.push(Source { live, ..Source::run(tablet.id, run) });
            }
        }
        Ok(sources)
    }
}

impl Source {
    pub fn segment(store: &Store, tablet: TabletId, meta: &SegmentMeta) -> Result<Self> {
        Ok(Self { rows: Rows::Segment(store.segment(meta)?, meta.stamp()), tablet, live: None })
    }

    pub fn run(tablet: TabletId, run: RecordBatch) -> Self {
        Self { rows: Rows::Run(run), tablet, live: None }
    }

    /// Whether they count or not.
    pub fn with_every_row(&self) -> Self {
        Self { live: None, ..self.clone() }
    }

    pub fn rows(&self) -> usize {
        match &self.rows {
            Rows::Segment(segment, _) => segment.rows(),
            Rows::Run(batch) => batch.num_rows(),
        }
    }

    pub fn is_local(&self) -> bool {
        !matches!(&self.rows, Rows::Segment(segment, _) if !segment.is_local())
    }

    pub fn page_count(&self) -> usize {
        self.page_of(self.rows() - 1) + 1
    }

    pub fn page_of(&self, row: usize) -> usize {
        match &self.rows {
            Rows::Segment(segment, _) => segment.page_of(row),
            Rows::Run(_) => 0,
        }
    }

    pub fn rows_of(&self, page: usize) -> Range<usize> {
        match &self.rows {
            Rows::Segment(segment, _) => segment.rows_of(page),
            Rows::Run(batch) => 0..batch.num_rows(),
        }
    }

    pub fn live_in(&self, page: usize) -> Option<BooleanBuffer> {
        let rows = self.rows_of(page);
        self.live.as_ref().map(|live| live.slice(rows.start, rows.len()))
    }

    /// Set when single vectors of the column can be read without their page.
    pub fn vectors(&self, table: &TableDef, column: usize) -> Option<&VectorColumn> {
        match &self.rows {
            Rows::Segment(segment, _) => segment.vectors(table.column_at(column).id),
            Rows::Run(_) => None,
        }
    }

    /// As the table now has the column, whatever it had when the rows were written.
    pub fn read_page(&self, table: &TableDef, position: usize, page: usize) -> Result<ArrayRef> {
        let (column, rows) = (table.column_at(position), self.rows_of(page).len());
        let constant = |value| Ok(Arc::new(Int64Array::from_value(value, rows)) as ArrayRef);
        match &self.rows {
            _ if position == table.hidden(Hidden::Tablet) => constant(self.tablet.0 as i64),
            Rows::Run(batch) => Ok(batch.column(position).clone()),
            Rows::Segment(segment, _) if segment.has(column.id) => widen(&segment.read_page(column, page)?, column.ty),
            Rows::Segment(_, stamp) if position == table.hidden(Hidden::Stamp) => constant(*stamp),
            Rows::Segment(..) => initial_values(column, rows),
        }
    }

    /// `None` for a column that is not cached.
    fn page_key(&self, table: &TableDef, position: usize, page: usize) -> Option<PageKey> {
        let (Rows::Segment(segment, _), column) = (&self.rows, table.column_at(position)) else { return None };
        // Vectors need no decoding, so the operating system's cache serves them as well as ours would.
        let is_cached = position < table.hidden(Hidden::Stamp) && segment.vectors(column.id).is_none();
        is_cached.then(|| (segment.name(), column.id, column.ty, page))
    }

    /// Whether [`Source::page`] has nothing to decode.
    pub fn is_decoded(&self, store: &Store, table: &TableDef, position: usize, page: usize) -> bool {
        self.page_key(table, position, page).is_none_or(|key| store.pages.contains_key(&key))
    }

    /// [`Source::read_page`], through the cache.
    pub fn page(&self, store: &Store, table: &TableDef, position: usize, page: usize) -> Result<ArrayRef> {
        let Some(key) = self.page_key(table, position, page) else { return self.read_page(table, position, page) };
        let decode = || {
            let array = self.read_page(table, position, page)?;
            let bytes = array.get_array_memory_size() as u64;
            Ok::<_, Error>((array, bytes))
        };
        Ok(store.pages.get_or_insert_with(&key, decode)?.0)
    }
}

/// One column of some rows, in the order given.
pub(crate) fn gather<'a>(
    store: &Store,
    table: &TableDef,
    column: usize,
    rows: impl ExactSizeIterator<Item = (&'a Source, usize)>,
) -> Result<ArrayRef> {
    if table.column_at(column).ty.is_vector() {
        return gather_vectors(store, table, column, rows);
    }
    let (mut pages, mut picks) = (Vec::with_capacity(rows.len()), Vec::with_capacity(rows.len()));
    let mut previous = None;
    for (source, row) in rows {
        let page = source.page_of(row);
        if previous.replace((source as *const Source, page)) != previous {
            pages.push(source.page(store, table, column, page)?);
        }
        picks.push((pages.len() - 1, row - source.rows_of(page).start));
    }
    if pages.is_empty() {
        return Ok(new_empty_array(&table.column_at(column).ty.arrow()));
    }
    pick(&pages.iter().map(|page| page.as_ref()).collect::<Vec<_>>(), &picks)
}

fn gather_vectors<'a>(
    store: &Store,
    table: &TableDef,
    column: usize,
    rows: impl ExactSizeIterator<Item = (&'a Source, usize)>,
) -> Result<ArrayRef> {
    let mut vectors = vector::Builder::with_capacity(rows.len(), 0);
    for (source, row) in rows {
        match source.vectors(table, column) {
            Some(stored) if stored.is_valid(row) => vectors.push_with(|floats| {
                let start = floats.len();
                floats.resize(start + stored.dim(), 0.0);
                stored.read_row(row, &mut floats[start..])
            })?,
            Some(_) => vectors.push(None),
            None => {
                let page = source.page_of(row);
                let array = source.page(store, table, column, page)?;
                vectors.push(vector::at(array.as_list(), row - source.rows_of(page).start));
            }
        }
    }
    Ok(Arc::new(vectors.finish()))
}

/// Takes each `(array, row)`. Vectors are copied whole, which Arrow's general kernel does not promise.
pub(crate) fn pick(arrays: &[&dyn Array], picks: &[(usize, usize)]) -> Result<ArrayRef> {
    if *arrays[0].data_type() != vector::data_type() {
        return Ok(interleave(arrays, picks)?);
    }
    let lists: Vec<_> = arrays.iter().map(|array| array.as_list::<i32>()).collect();
    let floats = picks.iter().map(|&(array, row)| lists[array].value_length(row) as usize).sum();
    let mut vectors = vector::Builder::with_capacity(picks.len(), floats);
    picks.iter().for_each(|&(array, row)| vectors.push(vector::at(lists[array], row)));
    Ok(Arc::new(vectors.finish()))
}

pub(crate) fn output_schema(read: &Read, extra: impl IntoIterator<Item = Field>) -> SchemaRef {
    let fields = read.columns.iter().map(|&column| read.table.column_at(column).field());
    Arc::new(Schema::new(fields.chain(extra).collect::<Vec<_>>()))
}

/// A batch that keeps its row count when it has no columns, as for `count(*)`.
pub(crate) fn batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}
