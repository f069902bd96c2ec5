//! Tails, decoded once and extended as they grow. Each piece has the columns that its table had when it was written,
//! and is given those that the table has now.

use std::sync::Arc;

use arrow::{
    array::{Int64Array, RecordBatch},
    compute::concat_batches,
    datatypes::SchemaRef,
};
use bytes::Bytes;
use hearth_query::rows::{initial_values, widen};
use hearth_types::{Column, Hidden, KeySketch, Result, TableDef, Tablet, TailPiece, Version, decoded_bytes, stamp};

use crate::store::Store;

/// What a lookup spends on passing over pieces, before it decodes them all at once instead.
const SKETCH_TESTS_MAX: usize = 256;
/// A query that copied more would be noticeably slower than the others.
const FULL_RUN_BYTES: u64 = 128 << 10;

/// A tail only grows until it is flushed, so two with the same first piece are prefixes of one another.
#[derive(Clone, Default)]
pub(crate) struct DecodedTail {
    first: Version,
    /// Of the table's definition.
    revision: Version,
    pieces: usize,
    /// Each is full, or over twice as long as the next, so there are few and a row is copied few times.
    runs: Vec<RecordBatch>,
}

fn first_version(tablet: &Tablet) -> Option<Version> {
    tablet.tail.front().map(|piece| piece.version)
}

fn decode(table: &TableDef, schema: &SchemaRef, piece: &TailPiece) -> Result<RecordBatch> {
    let (written, rows) = (piece.decode()?, piece.rows as usize);
    let column = |(column, name): (&Column, &String)| match written.column_by_name(name) {
        Some(values) => widen(values, column.ty),
        None if column.id == Hidden::Stamp.column().id => {
            Ok(Arc::new(Int64Array::from_value(stamp(piece.version, piece.step), rows)) as _)
        }
        None => initial_values(column, rows),
    };
    let columns = table.stored_columns().zip(schema.fields().iter().map(|field| field.name())).map(column);
    Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?)?)
}

impl DecodedTail {
    fn extend(&mut self, table: &TableDef, tablet: &Tablet) -> Result<()> {
        let (new, schema) = (tablet.tail.skip(self.pieces), table.stored_schema());
        let mut batches = new.iter().map(|piece| decode(table, &schema, piece)).collect::<Result<Vec<_>>>()?;
        let mut rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        while let Some(run) = self.runs.pop_if(|run| run.num_rows() <= 2 * rows && decoded_bytes(run) < FULL_RUN_BYTES)
        {
            rows += run.num_rows();
            batches.insert(0, run);
        }
        self.runs.push(concat_batches(&schema, &batches)?);
        self.pieces = tablet.tail.len();
        Ok(())
    }
}

impl Store {
    /// The rows of the tablet's tail, oldest first, with the table's stored columns.
    pub fn tail(&self, table: &TableDef, tablet: &Tablet) -> Result<Vec<RecordBatch>> {
        self.tail_unless(table, tablet, |_| false)
    }

    /// The same, but they stay in the cache only if queries have put them there, which need them until the swap.
    pub fn tail_to_flush(&self, table: &TableDef, tablet: &Tablet) -> Result<Vec<RecordBatch>> {
        let is_read = self.tails.peek(&tablet.id).is_some_and(|(tail, _)| Some(tail.first) == first_version(tablet));
        let runs = self.tail(table, tablet);
        if !is_read {
            self.tails.remove(&tablet.id);
        }
        runs
    }

    /// The start of those rows, at least up to the last that has one of these identities. Decoding pieces one at a time
    /// would take much of a one-row INSERT's time, and a new key is in none of them.
    pub fn tail_with(&self, table: &TableDef, tablet: &Tablet, identities: &[Bytes]) -> Result<Vec<RecordBatch>> {
        self.tail_unless(table, tablet, |new_pieces| {
            let is_absent = |key: &Bytes| {
                let key = KeySketch::of([&key[..]].into_iter());
                !tablet.tail.iter().rev().take(new_pieces).any(|piece| piece.keys.may_have(key))
            };
            new_pieces * identities.len() <= SKETCH_TESTS_MAX && identities.iter().all(is_absent)
        })
    }

    /// `can_do_without` is asked about so many of the newest pieces, which have yet to be decoded.
    fn tail_unless(
        &self,
        table: &TableDef,
        tablet: &Tablet,
        can_do_without: impl Fn(usize) -> bool,
    ) -> Result<Vec<RecordBatch>> {
        let Some(first) = first_version(tablet) else { return Ok(Vec::new()) };
        let revision = table.revision;
        let cached = self.tails.get(&tablet.id).map(|(tail, _)| tail);
        let cached = cached.filter(|tail| (tail.first, tail.revision) == (first, revision));
        let mut tail = cached.unwrap_or_else(|| Arc::new(DecodedTail { first, revision, ..DecodedTail::default() }));
        if tail.pieces < tablet.tail.len() && !can_do_without(tablet.tail.len() - tail.pieces) {
            Arc::make_mut(&mut tail).extend(table, tablet)?;
            self.tails.insert(tablet.id, (tail.clone(), tablet.tail_bytes));
        }
        let mut left = tablet.tail_rows as usize;
        let visible = tail.runs.iter().map_while(|run| {
            let rows = run.num_rows().min(left);
            left -= rows;
            (rows > 0).then(|| run.slice(0, rows))
        });
        Ok(visible.collect())
    }

    /// One transaction's own rows, as one run or none. They are never cached, since no other may see them.
    pub fn pending(table: &TableDef, tablet: &Tablet) -> Result<Vec<RecordBatch>> {
        if tablet.pending.is_empty() {
            return Ok(Vec::new());
        }
        let schema = table.stored_schema();
        let pieces = tablet.pending.iter().map(|piece| decode(table, &schema, piece)).collect::<Result<Vec<_>>>()?;
        Ok(vec![concat_batches(&schema, &pieces)?])
    }
}
