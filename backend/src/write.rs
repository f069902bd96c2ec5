//! Sorts rows by their identity into a new segment, for a load or a flush.

use std::{collections::HashSet, time::SystemTime};

use arrow::{
    array::{Array, RecordBatch},
    datatypes::SchemaRef,
};
use hearth_rpc::{Keep, SegmentRows, WriteSegment};
use hearth_storage::segment::SegmentWriter;
use hearth_types::{FileName, Hidden, Keys, Result, SegmentMeta, TableDef, Version, decoded_bytes, version_of};

use crate::{identity::Identities, source::pick, store::Store};

pub(crate) fn write_segment(store: &Store, request: WriteSegment) -> Result<Option<SegmentMeta>> {
    let table = &request.table;
    let sorter = Sorter { store, table, name: request.name, schema: table.stored_schema() };
    match request.rows {
        SegmentRows::New(batches) => sorter.write(&batches, sorter.counting(&batches, |_| ())?, false).map(Some),
        SegmentRows::Tail(tablet) => {
            let batches = store.tail_to_flush(table, &tablet)?;
            store.tail_keys.retain(|(id, _), _| *id != tablet.id);
            let version = tablet.tail.back().map(|piece| piece.version).unwrap_or_default();
            let segment = sorter.write(&batches, sorter.counting(&batches, |_| ())?, true)?;
            Ok(Some(SegmentMeta { version, supersedes: tablet.tail_superseding > 0, ..segment }))
        }
        SegmentRows::Merged(tablet, merge) if merge.keep == Keep::DroppedFromTail => {
            let batches = store.tail_to_flush(table, &tablet)?;
            let flushed: HashSet<_> = sorter.counting(&batches, |_| ())?.into_iter().collect();
            // The feed shows only what a commit left.
            let mut rows = sorter.counting(&batches, version_of)?;
            rows.retain(|row| !flushed.contains(row));
            (!rows.is_empty()).then(|| sorter.write(&batches, rows, true)).transpose()
        }
        SegmentRows::Merged(tablet, merge) => sorter.merge(&tablet, &merge),
    }
}

pub(crate) struct Sorter<'a> {
    pub store: &'a Store,
    pub table: &'a TableDef,
    name: FileName,
    pub schema: SchemaRef,
}

pub(crate) struct Output {
    pub writer: SegmentWriter,
    /// Of all that will be written.
    pub rows: u64,
    pub decoded_bytes: u64,
    revision: Version,
    /// Positions among the stored columns. Hidden ones that would say nothing are left out.
    columns: Vec<usize>,
    identity: Vec<usize>,
}

impl Output {
    pub fn write(&mut self, batches: &[RecordBatch], picks: &[(usize, usize)]) -> Result<()> {
        let column = |&column: &usize| {
            pick(&batches.iter().map(|batch| batch.column(column).as_ref()).collect::<Vec<&dyn Array>>(), picks)
        };
        let schema = batches[0].schema_ref().project(&self.columns)?.into();
        let page = RecordBatch::try_new(schema, self.columns.iter().map(column).collect::<Result<_>>()?)?;
        let first = batches[picks[0].0].slice(picks[0].1, 1).project(&self.identity)?;
        self.writer.write_page(&page, Keys::encode(first.columns())?.get(0))
    }

    /// As if its rows had been written now.
    pub fn finish(self) -> Result<SegmentMeta> {
        let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs() as i64);
        Ok(SegmentMeta { written: [now; 2], revision: self.revision, ..self.writer.finish()? })
    }
}

impl Sorter<'_> {
    pub fn output(&self, rows: u64, decoded_bytes: u64, has_stamps: bool, has_tombstones: bool) -> Result<Output> {
        let table = self.table;
        let hidden =
            [(Hidden::RowId, !table.is_keyed()), (Hidden::Stamp, has_stamps), (Hidden::DeletedAt, has_tombstones)];
        let hidden = hidden.into_iter().filter_map(|(column, is_used)| is_used.then_some(table.hidden(column)));
        let columns: Vec<_> = (0..table.columns.len()).chain(hidden).collect();
        let stored: Vec<_> = columns.iter().map(|&column| table.column_at(column).clone()).collect();
        Ok(Output {
            writer: SegmentWriter::create(&self.store.files, self.name, &stored, rows, decoded_bytes)?,
            rows,
            decoded_bytes,
            revision: table.revision,
            columns,
            identity: table.identity(),
        })
    }

    /// For each identity, and each `period` of its rows' stamps, the batch and the row that counts. In that order.
    fn counting<P: Ord>(&self, batches: &[RecordBatch], period: impl Fn(i64) -> P) -> Result<Vec<(usize, usize)>> {
        let read = |batch: &RecordBatch| Identities::read(self.table, |column| Ok(batch.column(column).clone()));
        let identities = batches.iter().map(read).collect::<Result<Vec<_>>>()?;
        let rows_of = |(number, batch): (usize, &RecordBatch)| (0..batch.num_rows()).map(move |row| (number, row));
        let mut order: Vec<_> = batches.iter().enumerate().flat_map(rows_of).collect();
        let key =
            |(batch, row): (usize, usize)| (identities[batch].keys.get(row), period(identities[batch].stamp(row)));
        order.sort_by_key(|&at| key(at));
        order.dedup_by(|later, kept| {
            let is_rival = key(*later) == key(*kept);
            if is_rival && identities[later.0].rank(later.1) >= identities[kept.0].rank(kept.1) {
                *kept = *later;
            }
            is_rival
        });
        Ok(order)
    }

    fn write(&self, batches: &[RecordBatch], order: Vec<(usize, usize)>, has_stamps: bool) -> Result<SegmentMeta> {
        let (all, deleted_at) =
            (batches.iter().map(|it| it.num_rows() as u64).sum(), self.table.hidden(Hidden::DeletedAt));
        let tombstones =
            order.iter().filter(|&&(batch, row)| batches[batch].column(deleted_at).is_valid(row)).count() as u32;
        let (rows, bytes) = (order.len() as u64, batches.iter().map(decoded_bytes).sum());
        let mut output = self.output(rows, share(bytes, rows, all), has_stamps, tombstones > 0)?;
        for picks in order.chunks(output.writer.page_rows()) {
            output.write(batches, picks)?;
        }
        Ok(SegmentMeta { tombstones, ..output.finish()? })
    }
}

pub(crate) fn share(bytes: u64, rows: u64, of_rows: u64) -> u64 {
    (u128::from(bytes) * u128::from(rows) / u128::from(of_rows.max(1))) as u64
}
