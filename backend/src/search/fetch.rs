//! Turns hits into rows, a bounded batch at a time.

use std::{iter, mem, ops::Range, sync::Arc};

use arrow::{
    array::{Float64Array, RecordBatch, UInt32Array},
    datatypes::{DataType, Field, SchemaRef},
};
use hearth_index::Hit;
use hearth_rpc::{Chunk, Read, ReadStats};
use hearth_storage::Meter;
use hearth_types::Result;
use tokio::{
    runtime::{Handle, RuntimeFlavor},
    task::block_in_place,
};

use crate::{
    ahead::Ahead,
    source::{Source, batch, gather, output_schema},
    store::Store,
};

const BATCH_ROWS: usize = 1024;

pub(crate) struct Found {
    store: Arc<Store>,
    read: Read,
    schema: SchemaRef,
    sources: Vec<Source>,
    hits: Vec<Hit>,
    /// The vector of each hit, if there are several vectors.
    numbers: Option<UInt32Array>,
    /// `None` once the last chunk has gone. There is always one, to carry the statistics.
    next_hit: Option<usize>,
    stats: ReadStats,
    meter: Meter,
}

impl Found {
    pub(super) fn new(
        store: Arc<Store>,
        read: Read,
        sources: Vec<Source>,
        found: Vec<Vec<Hit>>,
        stats: ReadStats,
        meter: Meter,
    ) -> Self {
        let numbers = (0..).zip(&found).flat_map(|(number, hits)| iter::repeat_n(number, hits.len()));
        let numbers = (found.len() > 1).then(|| UInt32Array::from_iter_values(numbers.collect::<Vec<_>>()));
        let number = numbers.as_ref().map(|_| Field::new("vector", DataType::UInt32, false));
        let schema = output_schema(&read, iter::once(Field::new("distance", DataType::Float64, true)).chain(number));
        let hits = found.into_iter().flatten().collect();
        Self { store, read, schema, sources, hits, numbers, next_hit: Some(0), stats, meter }
    }

    fn is_decoded(&self, range: Range<usize>) -> bool {
        self.hits[range].iter().all(|hit| {
            let source = &self.sources[hit.part as usize];
            let page = source.page_of(hit.row as usize);
            self.read.columns.iter().all(|&column| source.is_decoded(&self.store, &self.read.table, column, page))
        })
    }

    fn batch(&self, range: Range<usize>) -> Result<RecordBatch> {
        let hits = &self.hits[range.clone()];
        let rows = || hits.iter().map(|hit| (&self.sources[hit.part as usize], hit.row as usize));
        let ahead = Ahead::cached(&self.store, &self.read.table, &self.read.columns);
        let _fetched = ahead.rows(rows().map(|(source, row)| (source, row..row + 1)))?;
        let columns = self.read.columns.iter().map(|&column| gather(&self.store, &self.read.table, column, rows()));
        let mut columns = columns.collect::<Result<Vec<_>>>()?;
        let distances = hits.iter().map(|hit| (!hit.distance.is_nan()).then_some(hit.distance));
        columns.push(Arc::new(distances.collect::<Float64Array>()));
        columns.extend(self.numbers.iter().map(|numbers| Arc::new(numbers.slice(range.start, range.len())) as _));
        batch(&self.schema, columns, hits.len())
    }
}

impl Iterator for Found {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Self::Item> {
        let start = self.next_hit?;
        let end = self.hits.len().min(start + BATCH_ROWS);
        self.next_hit = (end < self.hits.len()).then_some(end);
        let gather = || self.meter.during(|| self.batch(start..end));
        // This thread may serve sockets, and a page of long values takes milliseconds to decode.
        let can_yield = Handle::try_current().is_ok_and(|it| it.runtime_flavor() == RuntimeFlavor::MultiThread);
        let batch = if can_yield && !self.is_decoded(start..end) { block_in_place(gather) } else { gather() };
        let stats = ReadStats { traffic: self.meter.take(), ..mem::take(&mut self.stats) };
        Some(batch.map(|batch| Chunk { batch, stats }))
    }
}
