//! The vocabulary that every other crate shares: ids, errors, schemas and file metadata.

pub mod codec;
mod error;
pub mod failpoint;
mod files;
mod hidden;
mod ids;
pub mod json;
mod keys;
pub mod lake;
pub mod limits;
mod message;
mod partition;
pub mod recall;
mod schema;
mod size;
pub mod system;
mod table;
mod tablet;
pub mod thread;
pub mod tier;
pub mod vector;

pub use error::{Code, Error, ErrorKind, Result};
pub use files::{CentroidsMeta, FileKind, FileMeta, FileName, IndexFileMeta, SegmentMeta, StoredFile};
pub use hidden::{HIDDEN_PREFIX, Hidden, STEPS_MAX, stamp, version_of};
pub use ids::{FieldId, IndexId, JobId, NodeId, PartitionId, TableId, TabletId, Version};
pub use keys::{KeySet, KeySetBuilder, KeySketch, Keys};
pub use message::{excerpt, panic_message};
pub use partition::{Dynamic, ListValue, Partition, Partitioning, TimeUnit};
pub use schema::{Column, ColumnDefault, ColumnType, Element};
pub use size::{parse_seconds, parse_size};
pub use table::{Distribution, IndexDef, KeyModel, Metric, StateDef, TableDef};
pub use tablet::{Tablet, TailPiece, decoded_bytes};
