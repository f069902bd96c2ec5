//! Scans, one page at a time. A column that only the output needs is read for pages that have a matching row.

use std::{iter, sync::Arc};

use arrow::{
    array::{BooleanArray, RecordBatch},
    buffer::BooleanBuffer,
    compute::FilterBuilder,
    datatypes::SchemaRef,
};
use hearth_rpc::{Chunk, Read, ReadStats, Share};
use hearth_storage::Meter;
use hearth_types::{Error, Result, SegmentMeta};

use crate::{
    ahead::Ahead,
    filter::RowFilter,
    identity::{changes, lookup},
    join_filter::JoinFilter,
    source::{Source, batch, gather, output_schema},
    store::Store,
};

/// Vectors are fetched one by one when fewer than one row in this many matches.
const SPARSE_RATIO: usize = 8;

type Pages = Box<dyn Iterator<Item = Result<Chunk>> + Send>;

struct Scan {
    store: Arc<Store>,
    read: Read,
    filter: Option<RowFilter>,
    schema: SchemaRef,
    share: Share,
    joins: JoinFilter,
}

pub(crate) fn scan(store: Arc<Store>, read: Read, share: Share) -> impl Iterator<Item = Result<Chunk>> + Send {
    let filter = read.filter.clone().map(|filter| RowFilter::new(filter, read.table.clone()));
    let (joins, schema) = (JoinFilter::new(&read), output_schema(&read, None));
    let scan = Arc::new(Scan { store, filter, schema, read, share, joins });
    let (tablets, meter, mut turns) = (0..scan.read.tablets.len(), Meter::default(), 0);
    let mut chunks = tablets.flat_map(move |number| {
        let first = number + turns;
        turns += turns_in(&scan.read.tablets[number].segments);
        scan.clone().tablet(number, first).unwrap_or_else(failure)
    });
    iter::from_fn(move || {
        let chunk = meter.during(|| chunks.next())?;
        Some(chunk.map(|chunk| Chunk { stats: ReadStats { traffic: meter.take(), ..chunk.stats }, ..chunk }))
    })
}

/// Cooled segments count for none, so that a share knows which of them to open first.
fn turns_in(segments: &[Arc<SegmentMeta>]) -> usize {
    let hot = segments.iter().filter(|segment| segment.cooled.is_none());
    hot.map(|segment| (u64::from(segment.rows) / Share::TURN_ROWS) as usize).sum()
}

fn failure(error: Error) -> Pages {
    Box::new(iter::once(Err(error)))
}

impl Scan {
    fn is_mine(&self, unit: usize) -> bool {
        unit % self.share.count == self.share.number
    }

    fn tablet(self: Arc<Self>, number: usize, first: usize) -> Result<Pages> {
        // The other shares open the other tablets. With few, it is cheaper to let them share one request.
        if number == 0 && self.read.tablets.len() > self.share.count {
            let mine = self.read.tablets.iter().skip(self.share.number).step_by(self.share.count);
            self.store.open_cooled(mine.flat_map(|tablet| &tablet.segments), None)?;
        }
        let tablet = &self.read.tablets[number];
        if let Some(range) = &self.read.changes {
            let found = self.is_mine(number).then(|| changes(self.store.clone(), &self.read, range, tablet));
            return Ok(Box::new(found.transpose()?.into_iter().flatten()));
        }
        if let Some(identities) = &self.read.identities {
            let found = self.is_mine(number).then(|| lookup(&self.store, &self.read, tablet, identities));
            return Ok(Box::new(found.into_iter()));
        }
        let sources = self.store.sources(&self.read.table, tablet)?;
        // A tail goes whole to one share, because two shares may see it cut into different runs.
        let pages = move |(part, source): (usize, _)| {
            let segments = &self.read.tablets[number].segments;
            let before = &segments[..segments.len().min(part)];
            self.clone().pages(first + before.len() + turns_in(before), source).unwrap_or_else(failure)
        };
        Ok(Box::new(sources.into_iter().enumerate().flat_map(pages)))
    }

    /// This share's pages of a source, whose windows are dealt out in turn from `first`.
    fn pages(self: Arc<Self>, first: usize, source: Source) -> Result<Pages> {
        let window = source.window();
        let mut pages: Vec<_> = (0..source.page_count()).filter(|page| self.is_mine(first + page / window)).collect();
        let mut stats = ReadStats::default();
        if let Some(filter) = self.filter.as_ref().filter(|_| !pages.is_empty()) {
            let candidates = filter.candidate_pages(&source)?;
            stats.pages_pruned = pages.extract_if(.., |page| !candidates[*page]).count() as u64;
        }
        let pruned = (stats.pages_pruned > 0).then(|| Ok(self.nothing(stats)));
        let starts = (0..pages.len()).step_by(window);
        let read =
            move |start: usize| self.clone().window(source.clone(), &pages[start..pages.len().min(start + window)]);
        Ok(Box::new(pruned.into_iter().chain(starts.flat_map(move |start| read(start).unwrap_or_else(failure)))))
    }

    /// Pages whose bytes are fetched together: first the filter's columns, and then what the matching rows need.
    fn window(self: Arc<Self>, source: Source, pages: &[usize]) -> Result<Pages> {
        let (store, table) = (&self.store, &self.read.table);
        let _fetched = self.filter.as_ref().map(|filter| filter.ahead(store).pages(&source, pages)).transpose()?;
        let mask = |&page: &usize| {
            let among = self.joins.narrow(store, &source, page)?;
            Ok(match &self.filter {
                Some(filter) => (page, Some(filter.page_mask(store, &source, page, among)?)),
                None => (page, among),
            })
        };
        let masks = pages.iter().map(mask).collect::<Result<Vec<_>>>()?;
        let wanted = masks.iter().filter(|_| source.is_cooled()).flat_map(|(page, mask)| {
            let rows = source.rows_of(*page);
            match mask.as_ref().filter(|mask| mask.count_set_bits() * SPARSE_RATIO < rows.len()) {
                Some(sparse) => sparse.set_indices().map(|row| rows.start + row..rows.start + row + 1).collect(),
                None => vec![rows],
            }
        });
        let fetched = Ahead::cached(store, table, &self.read.columns).rows(wanted.map(|rows| (&source, rows)))?;
        Ok(Box::new(masks.into_iter().map(move |(page, mask)| (self.read_page(&source, page, mask), &fetched).0)))
    }

    fn nothing(&self, stats: ReadStats) -> Chunk {
        Chunk { batch: RecordBatch::new_empty(self.schema.clone()), stats }
    }

    fn read_page(&self, source: &Source, page: usize, mask: Option<BooleanBuffer>) -> Result<Chunk> {
        let stats = ReadStats { pages_read: 1, ..ReadStats::default() };
        let (store, table, rows) = (&self.store, &self.read.table, source.rows_of(page));
        let count = mask.as_ref().map_or(rows.len(), |mask| mask.count_set_bits());
        if count == 0 {
            return Ok(self.nothing(stats));
        }
        let mask = mask.filter(|_| count < rows.len()).map(|mask| {
            let picker = FilterBuilder::new(&BooleanArray::new(mask.clone(), None));
            (mask, if self.read.columns.len() > 1 { picker.optimize() } else { picker }.build())
        });
        let columns = self.read.columns.iter().map(|&column| match &mask {
            None => source.page(store, table, column, page),
            Some((mask, _)) if count * SPARSE_RATIO < rows.len() && source.vectors(table, column).is_some() => {
                let matches: Vec<_> = mask.set_indices().map(|row| (source, rows.start + row)).collect();
                gather(store, table, column, matches.into_iter())
            }
            Some((_, picker)) => Ok(picker.filter(&source.page(store, table, column, page)?)?),
        });
        Ok(Chunk { batch: batch(&self.schema, columns.collect::<Result<_>>()?, count)?, stats })
    }
}
