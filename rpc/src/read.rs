//! Scans, and what they and searches return.

use std::sync::Arc;

use arrow::{array::RecordBatch, datatypes::SchemaRef};
use bytes::Bytes;
use datafusion::physical_plan::PhysicalExpr;
use hearth_types::{
    Hidden, SegmentMeta, TableDef, Tablet, TabletId, Version,
    tier::{Origin, Traffic},
};
use serde::{Deserialize, Serialize};

use crate::JoinKeys;

/// Some columns of the rows that pass a filter, in some tablets as of one version.
#[derive(Clone, Debug)]
pub struct Read {
    pub table: Arc<TableDef>,
    pub tablets: Vec<Arc<Tablet>>,
    /// Positions in the table, hidden columns included.
    pub columns: Arc<[usize]>,
    pub filter: Option<Arc<Filter>>,
    /// In place of a filter: only the rows with these identities, found without a scan.
    pub identities: Option<Arc<[Bytes]>>,
    /// Or a row for each change that some commits made.
    pub changes: Option<Arc<Changes>>,
    /// A scan may leave out the rows that fail these.
    pub join_keys: Vec<JoinKeys>,
}

impl Read {
    pub fn new(
        table: Arc<TableDef>,
        tablets: Vec<Arc<Tablet>>,
        columns: Arc<[usize]>,
        filter: Option<Arc<Filter>>,
    ) -> Self {
        Self { table, tablets, columns, filter, identities: None, changes: None, join_keys: Vec::new() }
    }

    /// Stored ones, before the filter.
    pub fn rows(&self) -> u64 {
        self.tablets.iter().map(|tablet| tablet.rows()).sum()
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Changes {
    pub after: Version,
    pub until: Version,
    /// The files of the tablets' histories with a version after `after`.
    pub history: Vec<(TabletId, Arc<SegmentMeta>)>,
}

impl Changes {
    /// The hidden columns that then hold each change's version and its [`Operation`].
    pub const VERSION: Hidden = Hidden::Stamp;
    pub const OPERATION: Hidden = Hidden::DeletedAt;
}

/// In their order within a commit. A row that moves to another tablet is deleted, and then inserted.
#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Delete,
    Update,
    Insert,
}

#[derive(Debug)]
pub struct Filter {
    /// Refers to `schema`.
    pub predicate: Arc<dyn PhysicalExpr>,
    pub schema: SchemaRef,
    /// The position in the table of each field of `schema`.
    pub columns: Vec<usize>,
}

/// One of `count` disjoint parts of a scan, each spread over all of it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Share {
    pub number: usize,
    pub count: usize,
}

impl Share {
    pub const WHOLE: Self = Self { number: 0, count: 1 };
    /// Shares take turns at about this many rows.
    pub const TURN_ROWS: u64 = 8192;
}

/// Rows, possibly none, and the work done since the previous chunk.
#[derive(Clone, Debug)]
pub struct Chunk {
    pub batch: RecordBatch,
    pub stats: ReadStats,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadStats {
    pub pages_read: u64,
    pub pages_pruned: u64,
    pub lists_probed: u64,
    /// Rows whose codes were scanned.
    pub rows_scanned: u64,
    /// Rows among those whose exact distance was needed.
    pub rows_rescored: u64,
    /// Rows that no index holds yet, all scored exactly.
    pub rows_unindexed: u64,
    /// What probed the lists, and why that was not the GPU, if the user should know.
    pub device: Option<Arc<str>>,
    pub warning: Option<String>,
    /// By [`Origin`].
    pub traffic: [Traffic; Origin::ALL.len()],
}
