//! How nodes talk: the one interface through which a frontend reaches data, and the network beneath it.
//!
//! A request carries all that it needs from the catalog, so a backend keeps no notion of what is visible.

mod build;
mod in_flight;
mod join_keys;
pub mod net;
mod read;
mod remote;
mod search;
mod threads;
pub mod tls;

use std::sync::Arc;

use async_trait::async_trait;
pub use build::{BuildLists, Calibrate, Clustering, Keep, Merge, ObjectWork, SegmentRows, Train, WriteSegment};
use bytes::Bytes;
use futures::stream::BoxStream;
use hearth_types::{CentroidsMeta, FileName, IndexFileMeta, Result, SegmentMeta, StoredFile, TableDef, Tablet};
pub use in_flight::{InFlight, Running};
pub use join_keys::{JoinKeys, KeySet};
pub use read::{Changes, Chunk, Filter, Operation, Read, ReadStats, Share};
pub use remote::{BackendService, Backends, FetchTail, PeerFiles, ReadRequest, RemoteBackend, Retry};
pub use search::{Ask, Device, DeviceReport, Extent, Goal, Search, Searched, Vectors, Width};
use serde::{Deserialize, Serialize};
pub use threads::{OwnedRuntime, Task, Threads, join_error};

pub type Chunks = BoxStream<'static, Result<Chunk>>;

#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// Streams one share of the rows, in no particular order. The work is done as the stream is polled.
    fn scan(&self, read: Read, share: Share) -> Chunks;

    /// Streams the rows that a search finds, with their distance as an extra column. If it has several vectors, the
    /// number of each row's vector follows, and the rows come in that order.
    async fn search(&self, search: Search) -> Result<Chunks>;

    /// Returns once the file is synced, as do the next three. `None` when a merge leaves no row.
    async fn write_segment(&self, request: WriteSegment) -> Result<Option<SegmentMeta>>;

    /// `None` when the segments hold no vector.
    async fn train(&self, request: Train) -> Result<Option<CentroidsMeta>>;

    async fn build_lists(&self, request: BuildLists) -> Result<IndexFileMeta>;

    /// The curve of a [`Calibration`](hearth_types::recall::Calibration).
    async fn calibrate(&self, request: Calibrate) -> Result<Vec<(f32, Vec<u32>)>>;

    async fn device(&self) -> Result<DeviceReport>;

    async fn most_searched(&self) -> Result<Searched>;

    /// Fetches the file from other backends, unless the copy here is sound.
    async fn copy_file(&self, file: StoredFile) -> Result<()>;

    /// For each of the merge's segments, how many rows a compaction of it alone would drop.
    async fn reclaimable(&self, table: Arc<TableDef>, tablet: Arc<Tablet>, merge: Merge) -> Result<Vec<u32>>;

    async fn objects(&self, work: ObjectWork) -> Result<()>;

    /// Checks every byte of the copy here.
    async fn verify_file(&self, file: StoredFile) -> Result<()>;

    /// Some of the copy here, unchecked.
    async fn read_file(&self, name: FileName, offset: u64, bytes: usize) -> Result<Bytes>;

    /// Files that were needed here and were missing or unreadable.
    async fn damaged_files(&self) -> Result<Vec<FileName>>;

    async fn list_files(&self) -> Result<Inventory>;

    /// Refused if any file has been copied here since that listing: it may be one of these, wanted again.
    async fn delete_files(&self, files: Vec<FileName>, listing: u64) -> Result<()>;

    async fn configure(&self, settings: BackendSettings) -> Result<()>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inventory {
    pub files: Vec<FileName>,
    pub damaged: Vec<FileName>,
    pub listing: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackendSettings {
    pub vector_cache_bytes: u64,
    pub build_threads: usize,
    /// For builds. A search names its own.
    pub device: Device,
}
