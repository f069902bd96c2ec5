//! Rows that share an identity, and which of them counts. A row's rivals are all in its own tablet.
//!
//! Everything here is derived from the rows and cached. A cache miss works it out again, and never means that nothing
//! is hidden.

mod changes; // The change feed.
mod live; // Masks for scans and searches.
mod lookup; // Rows by their identity.
mod segments;
mod survivors; // What a compaction keeps.
mod tail;

use arrow::{
    array::{Array, ArrayRef, AsArray, Int64Array},
    buffer::NullBuffer,
    compute::cast,
    datatypes::{DataType, Int64Type},
};
pub(crate) use changes::changes;
use hearth_types::{Hidden, Keys, Result, TableDef};
pub(crate) use live::{Layout, Resolver};
pub(crate) use lookup::lookup;
pub(crate) use segments::Rivals;
pub(crate) use survivors::survivors;
pub(crate) use tail::TailKeys;

/// The sequence value, then the stamp. The highest counts.
pub(crate) type Rank = (Option<i64>, i64);

/// What decides between some rows.
pub(crate) struct Identities {
    pub keys: Keys,
    sequences: Option<Int64Array>,
    stamps: Int64Array,
    /// Valid where the row is a tombstone.
    deleted_at: Option<NullBuffer>,
}

impl Identities {
    pub fn read(table: &TableDef, column: impl Fn(usize) -> Result<ArrayRef>) -> Result<Self> {
        let integers = |position| {
            Ok::<_, hearth_types::Error>(
                cast(&column(position)?, &DataType::Int64)?.as_primitive::<Int64Type>().clone(),
            )
        };
        Ok(Self {
            keys: Keys::encode(&table.identity().into_iter().map(&column).collect::<Result<Vec<_>>>()?)?,
            sequences: table.sequence.map(|field| integers(table.position(field))).transpose()?,
            stamps: integers(table.hidden(Hidden::Stamp))?,
            deleted_at: column(table.hidden(Hidden::DeletedAt))?.nulls().cloned(),
        })
    }

    pub fn rank(&self, row: usize) -> Rank {
        let sequence = self.sequences.as_ref().filter(|sequences| sequences.is_valid(row));
        (sequence.map(|sequences| sequences.value(row)), self.stamps.value(row))
    }

    pub fn stamp(&self, row: usize) -> i64 {
        self.stamps.value(row)
    }

    pub fn is_tombstone(&self, row: usize) -> bool {
        self.deleted_at.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }

    fn memory_bytes(&self) -> usize {
        self.keys.memory_bytes() + self.keys.len() * 16
    }
}

/// A row that has some identity.
#[derive(Clone, Copy)]
struct Found {
    row: u32,
    rank: Rank,
    is_tombstone: bool,
}
