//! The columns that a table has beyond those declared. They follow the declared ones, in this order.
//!
//! A row's *identity* is its key and, in a DUPLICATE table, its row id. Segments are sorted by it. Of the rows with one
//! identity, that with the highest sequence value and then the highest stamp counts, unless it is a tombstone.

use std::sync::LazyLock;

use crate::{Column, ColumnType, FieldId, KeyModel, TableDef, Version};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hidden {
    /// Never reused. NULL in a keyed table.
    RowId,
    /// See [`stamp`]. A file or a piece without this column has one stamp for all its rows.
    Stamp,
    /// Set in a tombstone, to the time of the deletion in Unix seconds. A tombstone has only its identity and sequence.
    DeletedAt,
    /// Stored nowhere: the tablet that the row was read from.
    Tablet,
}

/// Below the ids that Iceberg reserves, and above any that a table reaches.
const FIRST_FIELD: u32 = 2_000_000_000;
/// No declared column's name may start with this.
pub const HIDDEN_PREFIX: &str = "__hearth_";

static COLUMNS: LazyLock<[Column; 4]> = LazyLock::new(|| {
    let mut ids = FIRST_FIELD..;
    ["row_id", "stamp", "deleted_at", "tablet"].map(|name| {
        Column::new(FieldId(ids.next().unwrap_or_default()), format!("{HIDDEN_PREFIX}{name}"), ColumnType::BigInt)
    })
});

/// A commit's writes to one tablet are its steps.
pub const STEPS_MAX: u32 = 1 << 20;

/// Orders writes: by commit, and then by step within it.
pub fn stamp(version: Version, step: u32) -> i64 {
    (version.0 * u64::from(STEPS_MAX) + u64::from(step)) as i64
}

pub fn version_of(stamp: i64) -> Version {
    Version(stamp as u64 / u64::from(STEPS_MAX))
}

impl Version {
    /// Of rows that their own statement or transaction reads before they are committed. It is after every commit.
    pub const PENDING: Self = Self(1 << 42);
}

impl Hidden {
    pub fn column(self) -> &'static Column {
        &COLUMNS[self as usize]
    }
}

impl TableDef {
    pub fn hidden(&self, column: Hidden) -> usize {
        self.columns.len() + column as usize
    }

    /// A declared column or a hidden one.
    pub fn column_at(&self, position: usize) -> &Column {
        self.columns.get(position).unwrap_or_else(|| &COLUMNS[position - self.columns.len()])
    }

    /// The columns of rows on their way to being stored.
    pub fn stored_columns(&self) -> impl Iterator<Item = &Column> {
        (0..self.hidden(Hidden::Tablet)).map(|position| self.column_at(position))
    }

    /// The positions of the columns that make up a row's identity.
    pub fn identity(&self) -> Vec<usize> {
        let row_id = (self.model == KeyModel::Duplicate).then(|| self.hidden(Hidden::RowId));
        self.key.iter().map(|&field| self.position(field)).chain(row_id).collect()
    }
}
