//! Requests that write a file. The frontend names the file, under a job that it has opened in the catalog.

use std::sync::Arc;

use arrow::array::RecordBatch;
use hearth_types::{
    CentroidsMeta, FieldId, FileName, IndexDef, IndexId, SegmentMeta, StoredFile, TableDef, Tablet, Version,
    tier::Object,
};
use serde::{Deserialize, Serialize};

#[derive(Debug)]
pub struct WriteSegment {
    pub name: FileName,
    pub table: Arc<TableDef>,
    pub rows: SegmentRows,
}

/// Of the rows with one identity, only the one that counts is written.
#[derive(Clone, Debug)]
pub enum SegmentRows {
    /// A load's rows, with the table's stored columns. There is at least one, and a later one outranks an earlier.
    New(Vec<RecordBatch>),
    /// A flush of the tablet's whole tail.
    Tail(Arc<Tablet>),
    Merged(Arc<Tablet>, Merge),
}

/// A compaction of some of a tablet's segments. It leaves out the rows that nothing needs any more.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Merge {
    /// Positions in the tablet.
    pub segments: Vec<usize>,
    /// Under a sequence column, tombstones from before this time go too, if they hide nothing. There must be no tail.
    pub forget_before: Option<i64>,
    pub keep: Keep,
    pub clustering: Option<Clustering>,
}

/// Other engines would take a tombstone for a row, so cooling leaves them in a hot segment of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Keep {
    #[default]
    All,
    Rows,
    Tombstones,
    /// The rest are for a tablet's history, whose files are in no order: the rows that `All` leaves out,
    Dropped,
    /// those that a flush does, and every row of some such files.
    DroppedFromTail,
    Everything,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Clustering {
    pub fields: Vec<FieldId>,
    /// The user chose them, so they count for more than lookups by key do.
    pub is_stated: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ObjectWork {
    /// Copies a file from the backends or from another object, and verifies the new object.
    Upload { file: StoredFile, from: Option<Object>, to: Object },
    /// Makes a synced copy here.
    Download { file: StoredFile, from: Object },
    /// Succeeds if this backend can read the object.
    Find(Object),
    /// Fills the caches with these segments and their lists.
    WarmUp(Vec<Arc<SegmentMeta>>),
    /// Loads the lists that these segments have for an index.
    LoadLists(Vec<(Arc<SegmentMeta>, IndexId)>),
    /// Takes these files out of the caches.
    Evict(Vec<FileName>),
    /// Takes all others out of the disk cache, unless they were made after `newest`.
    Retain { files: Vec<FileName>, newest: Version },
    /// Empties the caches in memory.
    ForgetRows,
}

/// Trains centroids on a sample of the segments.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Train {
    pub name: FileName,
    pub index: IndexDef,
    pub segments: Vec<Arc<SegmentMeta>>,
    pub nlist: usize,
}

/// Assigns a segment's rows to existing centroids.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BuildLists {
    pub name: FileName,
    pub index: IndexDef,
    pub segment: Arc<SegmentMeta>,
    pub centroids: CentroidsMeta,
}

/// Measures the probe widths that some segments' rows need. They all have lists of these centroids.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Calibrate {
    pub index: IndexDef,
    pub segments: Vec<Arc<SegmentMeta>>,
    pub centroids: CentroidsMeta,
}
