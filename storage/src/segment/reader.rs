//! Reads a segment one page of one column at a time.

use std::{
    collections::HashMap,
    ops::Range,
    sync::{Arc, OnceLock},
};

use arrow::{
    array::{ArrayRef, AsArray, ListArray},
    datatypes::Field,
};
use bytes::Bytes;
use hearth_types::{Column, Error, FieldId, FileName, Result, SegmentMeta};
use parquet::{
    arrow::{
        ProjectionMask,
        arrow_reader::{
            ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelectionPolicy, RowSelector,
        },
    },
    file::metadata::{PageIndexPolicy, ParquetMetaDataReader},
};

use super::{
    VectorColumn,
    blocks::{BlockReader, PageSource},
    parquet_error,
};
use crate::{Files, RemoteFile, files::in_file};

pub struct Segment {
    blocks: BlockReader,
    pub(super) parquet: ArrowReaderMetadata,
    /// Every column has one Parquet leaf, so this is its position among both the roots and the leaves.
    positions: HashMap<FieldId, usize>,
    /// The first row of each row group, then the row count.
    group_starts: Vec<usize>,
    page_rows: usize,
    run_pages: usize,
    first_keys: Vec<Bytes>,
    vectors: Vec<(FieldId, VectorColumn)>,
}

impl Segment {
    pub fn open(files: &Files, meta: &SegmentMeta) -> Result<Self> {
        let remote = RemoteFile::segment(meta);
        let trailer = Bytes::from(files.read(&meta.file, remote.as_ref(), meta.data_bytes)?);
        let name = meta.file.name;
        let (blocks, guide) = BlockReader::open(files, &meta.stored(), remote.as_ref(), &trailer)?;
        let mut footer = ParquetMetaDataReader::new().with_page_index_policy(PageIndexPolicy::Required);
        let parquet = footer
            .try_parse_sized(&trailer, meta.file.bytes)
            .and_then(|()| ArrowReaderMetadata::try_new(Arc::new(footer.finish()?), ArrowReaderOptions::new()))
            .map_err(|error| in_file(name)(Error::corrupt(error)))?;

        let roots = parquet.parquet_schema().root_schema().get_fields().iter();
        let positions = roots.map(|root| FieldId(root.get_basic_info().id() as u32)).zip(0..).collect();
        let mut group_starts = vec![0];
        for group in parquet.metadata().row_groups() {
            group_starts.push(group_starts[group_starts.len() - 1] + group.num_rows() as usize);
        }
        if group_starts.last() != Some(&(meta.rows as usize))
            || guide.page_rows == 0
            || guide.run_pages == 0
            || guide.first_keys.len() != meta.rows.div_ceil(guide.page_rows) as usize
        {
            return Err(in_file(name)(Error::corrupt("it does not hold the rows that were committed")));
        }

        let (page_rows, run_pages, first_keys) = (guide.page_rows as usize, guide.run_pages as usize, guide.first_keys);
        let mut segment =
            Self { blocks, parquet, positions, group_starts, page_rows, run_pages, first_keys, vectors: Vec::new() };
        for shape in guide.vectors {
            let pages = segment.parquet_pages(segment.position(shape.field)?);
            let column = VectorColumn::new(segment.blocks.clone(), &shape, segment.rows(), pages);
            segment.vectors.push((shape.field, column.map_err(in_file(name))?));
        }
        Ok(segment)
    }

    pub fn name(&self) -> FileName {
        self.blocks.file.name
    }

    /// Whether all of it is on this disk, as a copy or in the cache. If not, a read may wait for a peer or a store.
    pub fn is_local(&self) -> bool {
        self.blocks.file.is_local()
    }

    pub fn remote(&self) -> Option<&RemoteFile> {
        self.blocks.file.remote.as_ref()
    }

    pub fn run_count(&self) -> usize {
        self.page_count().div_ceil(self.run_pages)
    }

    /// The only page of a run that can have a row with this identity.
    pub fn page_with(&self, run: usize, key: &[u8]) -> Option<usize> {
        let keys = self.first_keys.chunks(self.run_pages).nth(run)?;
        Some(run * self.run_pages + keys.partition_point(|first| first[..] <= *key).checked_sub(1)?)
    }

    /// The bytes that it takes to read some rows of one page of a column.
    pub fn ranges(&self, field: FieldId, rows: Range<usize>) -> Vec<Range<u64>> {
        let ranges = match (self.vectors(field), self.positions.get(&field)) {
            (Some(vectors), _) => vectors.ranges(rows),
            (None, Some(&position)) => self.page_ranges(position, self.rows_of(self.page_of(rows.start))),
            (None, None) => Vec::new(),
        };
        ranges.into_iter().map(|range| self.blocks.blocks_around(range)).collect()
    }

    /// The dictionary, which lies before the first page, and the Parquet pages that have the rows.
    fn page_ranges(&self, position: usize, rows: Range<usize>) -> Vec<Range<u64>> {
        let (group, metadata) = (self.group_of(rows.start), self.parquet.metadata());
        let Some(index) = metadata.offset_index() else { return Vec::new() };
        let pages = index[group][position].page_locations();
        let page_of = |row: usize| {
            &pages[pages.partition_point(|page| self.group_starts[group] + page.first_row_index as usize <= row) - 1]
        };
        let (first, last) = (page_of(rows.start), page_of(rows.end - 1));
        let dictionary = metadata.row_group(group).column(position).byte_range().0..pages[0].offset as u64;
        let data = first.offset as u64..last.offset as u64 + last.compressed_page_size as u64;
        [dictionary, data].into_iter().filter(|range| !range.is_empty()).collect()
    }

    fn group_of(&self, row: usize) -> usize {
        self.group_starts.partition_point(|&start| start <= row) - 1
    }

    pub fn memory_bytes(&self) -> usize {
        self.blocks.checksums.len()
            + self.first_keys.iter().map(|key| size_of::<Bytes>() + key.len()).sum::<usize>()
            + self.parquet.metadata().memory_size()
    }

    pub fn rows(&self) -> usize {
        self.group_starts[self.group_starts.len() - 1]
    }

    pub fn page_count(&self) -> usize {
        self.rows().div_ceil(self.page_rows)
    }

    pub fn page_of(&self, row: usize) -> usize {
        row / self.page_rows
    }

    pub fn rows_of(&self, page: usize) -> Range<usize> {
        page * self.page_rows..self.rows().min((page + 1) * self.page_rows)
    }

    /// `None` unless the column holds vectors of one length.
    pub fn vectors(&self, field: FieldId) -> Option<&VectorColumn> {
        self.vectors.iter().find(|(id, _)| *id == field).map(|(_, column)| column)
    }

    /// False for a column that was added after the segment was written.
    pub fn has(&self, field: FieldId) -> bool {
        self.positions.contains_key(&field)
    }

    /// In the type that the column had when the segment was written.
    pub fn read_page(&self, column: &Column, page: usize) -> Result<ArrayRef> {
        let rows = self.rows_of(page);
        if let Some(vectors) = self.vectors(column.id) {
            return Ok(Arc::new(vectors.read_rows(rows)?));
        }
        let array = self.decode(self.position(column.id)?, rows)?;
        let Some(lists) = array.as_list_opt::<i32>() else { return Ok(array) };
        let (element, offsets, values, nulls) = lists.clone().into_parts();
        let element = Field::new_list_field(element.data_type().clone(), true);
        Ok(Arc::new(ListArray::try_new(element.into(), offsets, values, nulls)?))
    }

    fn decode(&self, position: usize, rows: Range<usize>) -> Result<ArrayRef> {
        let group = self.group_of(rows.start);
        let selection = vec![RowSelector::skip(rows.start - self.group_starts[group]), RowSelector::select(rows.len())];
        let failure = Arc::new(OnceLock::new());
        let source = PageSource { blocks: self.blocks.clone(), failure: failure.clone() };
        let mut reader = ParquetRecordBatchReaderBuilder::new_with_metadata(source, self.parquet.clone())
            .with_projection(ProjectionMask::roots(self.parquet.parquet_schema(), [position]))
            .with_row_groups(vec![group])
            .with_row_selection(selection.into())
            .with_row_selection_policy(RowSelectionPolicy::Selectors)
            .with_batch_size(rows.len())
            .build()
            .map_err(parquet_error)?;
        match reader.next() {
            Some(Ok(batch)) if batch.num_rows() == rows.len() => Ok(batch.column(0).clone()),
            Some(Err(error)) => Err(failure.get_or_init(|| in_file(self.name())(Error::corrupt(error))).clone()),
            _ => Err(in_file(self.name())(Error::corrupt("a page has too few rows"))),
        }
    }

    pub(super) fn position(&self, field: FieldId) -> Result<usize> {
        let missing = || in_file(self.name())(Error::corrupt(format_args!("it has no field {field}")));
        self.positions.get(&field).copied().ok_or_else(missing)
    }

    /// The first row and the bytes of each Parquet page of a column.
    pub(super) fn parquet_pages(&self, position: usize) -> Vec<(usize, Range<u64>)> {
        let groups = self.parquet.metadata().offset_index().into_iter().flatten().zip(&self.group_starts);
        let pages = groups.flat_map(|(columns, start)| {
            columns[position].page_locations().iter().map(move |page| {
                let offset = page.offset as u64;
                (start + page.first_row_index as usize, offset..offset + page.compressed_page_size as u64)
            })
        });
        pages.collect()
    }
}
