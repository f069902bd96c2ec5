//! One statement's rows, by tablet. They end as pieces for the log or, once there are too many, as segments.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
    sync::Arc,
};

use arrow::{
    array::{Array, RecordBatch},
    compute::concat_batches,
};
use futures::{StreamExt, TryStreamExt, stream};
use hearth_catalog::{Catalog, Table, TableWrite};
use hearth_query::rows::split;
use hearth_rpc::SegmentRows;
use hearth_types::{
    Error, FieldId, Hidden, KeySetBuilder, KeySketch, Result, SegmentMeta, TableDef, TabletId, TailPiece,
    decoded_bytes, vector::Dims,
};
use tokio::sync::SemaphorePermit;

use super::{Draft, Intent, Rows};
use crate::{maintenance::FILES_AT_ONCE, node::Node};

/// What an array costs beyond its values, which matters when many tablets each get a few rows.
const ARRAY_OVERHEAD_BYTES: u64 = 256;
/// And what it costs to find a row by its key.
const INDEX_ENTRY_BYTES: u64 = 64;
/// A transaction's small writes may together put this many times a statement's limit in the log.
const INLINE_STATEMENTS_MAX: u64 = 8;

#[derive(Default)]
struct Buffer {
    batches: Vec<RecordBatch>,
    bytes: u64,
    /// The last row with each identity, if the statement looks keys up.
    last_with: HashMap<Box<[u8]>, (usize, usize)>,
    index_bytes: u64,
}

pub(super) struct Buffers<'a> {
    node: &'a Arc<Node>,
    draft: Draft,
    table: Arc<TableDef>,
    /// With the segments written so far.
    part: TableWrite,
    supersedes: bool,
    looks_up: bool,
    keys: KeySetBuilder,
    by_tablet: BTreeMap<TabletId, Buffer>,
    bytes: u64,
    index_bytes: u64,
    /// Held once the write is too large for the log.
    large: Option<SemaphorePermit<'a>>,
}

impl<'a> Buffers<'a> {
    pub fn new(node: &'a Arc<Node>, draft: Draft, table: &Arc<TableDef>, intent: &Intent) -> Self {
        let read_at = (intent.reads || draft.is_transaction).then(|| draft.snapshot.version);
        Self {
            node,
            part: TableWrite { table: table.id, revision: table.revision, read_at, ..TableWrite::default() },
            draft,
            table: table.clone(),
            supersedes: intent.supersedes,
            looks_up: intent.looks_up,
            keys: KeySetBuilder::default(),
            by_tablet: BTreeMap::new(),
            bytes: 0,
            index_bytes: 0,
            large: None,
        }
    }

    pub fn overwrite(&mut self, tablets: Vec<TabletId>) {
        self.part.overwrites = tablets;
    }

    pub fn note_given(&mut self, auto_increment: u64) {
        self.part.auto_given = self.part.auto_given.max(auto_increment);
    }

    /// Returns the definition to go on with.
    pub fn adopt_partitions(&mut self, later: &Table) -> Result<Arc<TableDef>> {
        self.draft.snapshot = self.draft.snapshot.with_partitions_of(later)?;
        Ok(self.draft.snapshot.table_by_id(later.def.id)?.def.clone())
    }

    /// With every row that the draft has, except those that are still buffered here.
    pub fn view(&self) -> Result<Arc<Catalog>> {
        let has_effect = !self.part.segments.is_empty() || !self.part.overwrites.is_empty();
        self.draft.view_with(has_effect.then_some(&self.part))
    }

    /// The last buffered row with this identity, which is `None` inside if it is a tombstone.
    pub fn buffered(&self, tablet: TabletId, identity: &[u8]) -> Option<Option<RecordBatch>> {
        let buffer = self.by_tablet.get(&tablet)?;
        let &(batch, row) = buffer.last_with.get(identity)?;
        let batch = &buffer.batches[batch];
        Some(batch.column(self.table.hidden(Hidden::DeletedAt)).is_null(row).then(|| batch.slice(row, 1)))
    }

    pub async fn add(&mut self, table: &TableDef, rows: Rows) -> Result<()> {
        if rows.len() == 0 {
            return Ok(());
        }
        if self.supersedes {
            self.keys.add(&rows.identities(table)?);
        }
        for (tablet, batch) in split(&rows.batch, &rows.tablets)? {
            let bytes = decoded_bytes(&batch) + ARRAY_OVERHEAD_BYTES * batch.num_columns() as u64;
            let buffer = self.by_tablet.entry(tablet).or_default();
            if self.looks_up {
                let keys = Rows { batch: batch.clone(), tablets: Vec::new() }.identities(table)?;
                buffer
                    .last_with
                    .extend(keys.iter().zip(0..).map(|(key, row)| (key.into(), (buffer.batches.len(), row))));
                let bytes = keys.memory_bytes() as u64 + INDEX_ENTRY_BYTES * keys.len() as u64;
                (buffer.index_bytes, self.index_bytes) = (buffer.index_bytes + bytes, self.index_bytes + bytes);
            }
            buffer.batches.push(batch);
            (buffer.bytes, self.bytes) = (buffer.bytes + bytes, self.bytes + bytes);
        }
        let options = &self.node.options;
        if self.bytes > options.inline_bytes_max {
            self.spill_to(options.write_buffer_bytes.min(options.query_memory_bytes / 8)).await?;
        }
        Ok(())
    }

    /// Makes this a large write, and turns the largest buffers into segments until at most `bytes` are left.
    async fn spill_to(&mut self, bytes: u64) -> Result<()> {
        if self.large.is_none() {
            self.large = Some(self.node.large_writes.acquire().await.map_err(Error::internal)?);
        }
        if self.bytes + self.index_bytes <= bytes {
            return Ok(());
        }
        let (job, step, supersedes) = (self.draft.job(self.node).await?, self.draft.next_step()?, self.supersedes);
        let table = self.draft.snapshot.table_by_id(self.table.id)?;
        let mut smallest_first: Vec<_> = mem::take(&mut self.by_tablet).into_iter().collect();
        smallest_first.sort_by_key(|(_, buffer)| buffer.bytes);
        let mut spilled = Vec::new();
        while let Some((tablet, buffer)) = smallest_first.pop_if(|_| self.bytes + self.index_bytes > bytes) {
            (self.bytes, self.index_bytes) = (self.bytes - buffer.bytes, self.index_bytes - buffer.index_bytes);
            let written = job.write_segment(table, tablet, SegmentRows::New(buffer.batches));
            spilled.push(async move {
                written
                    .await
                    .map(|segment| segment.map(|segment| (tablet, SegmentMeta { step, supersedes, ..segment })))
            });
        }
        self.by_tablet.extend(smallest_first);
        let written: Vec<_> = stream::iter(spilled).buffered(FILES_AT_ONCE).try_collect().await?;
        self.part.segments.extend(written.into_iter().flatten());
        Ok(())
    }

    pub async fn finish(mut self, dims: Vec<(FieldId, Dims)>) -> Result<Draft> {
        self.node.backpressure.check_disk(self.bytes)?;
        let options = &self.node.options;
        let is_log_full = self.node.machine.current().tail_bytes >= options.tails_bytes_max
            || self.draft.inline_bytes() + self.bytes > INLINE_STATEMENTS_MAX * options.inline_bytes_max;
        if self.large.is_some() || is_log_full {
            self.spill_to(0).await?;
        }
        let (step, table) = (self.draft.next_step()?, &self.table);
        // A stamp is the piece's own, and a keyed table has no row ids.
        let hidden = [Hidden::RowId, Hidden::DeletedAt].into_iter().skip(table.is_keyed().into());
        let columns: Vec<_> = (0..table.columns.len()).chain(hidden.map(|column| table.hidden(column))).collect();
        for (tablet, buffer) in self.by_tablet {
            let rows = concat_batches(buffer.batches[0].schema_ref(), &buffer.batches)?.project(&columns)?;
            let keys = if self.looks_up {
                KeySketch::of(buffer.last_with.keys().map(|key| &key[..]))
            } else {
                KeySketch::default()
            };
            self.part.pieces.push((tablet, TailPiece { keys, ..TailPiece::encode(&rows, step, self.supersedes)? }));
        }
        self.draft.push(TableWrite { dims, keys: self.keys.finish(), ..self.part })?;
        Ok(self.draft)
    }
}
