//! The backends as a frontend sees them.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use futures::{StreamExt, stream};
use hearth_types::{
    CentroidsMeta, Code, Error, FileName, IndexFileMeta, NodeId, Result, SegmentMeta, StoredFile, TableDef, Tablet,
};
use parking_lot::RwLock;

use super::{
    messages::*,
    tails::{SUFFIX_BYTES_MAX, SentTails},
};
use crate::{
    Backend, BackendSettings, BuildLists, Calibrate, Chunk, Chunks, DeviceReport, InFlight, Inventory, Merge,
    ObjectWork, Read, Search, Searched, SegmentRows, Share, Train, WriteSegment, net::Network,
};

/// Long enough for a backend with the only copy to restart, or for a frozen one to be noticed.
const RETRY_TIME_MAX: Duration = Duration::from_secs(8);
const RETRY_DELAY: Duration = Duration::from_millis(100);

pub struct Backends {
    pub network: Arc<Network>,
    local: Option<Arc<dyn Backend>>,
    remote: RwLock<HashMap<NodeId, Arc<RemoteBackend>>>,
}

impl Backends {
    /// Calls to the `local` one skip the network.
    pub fn new(network: Arc<Network>, local: Option<Arc<dyn Backend>>) -> Self {
        Self { network, local, remote: RwLock::default() }
    }

    pub fn get(&self, node: NodeId) -> Arc<dyn Backend> {
        self.local.clone().filter(|_| node == self.network.node()).unwrap_or_else(|| self.remote(node))
    }

    pub fn remote(&self, node: NodeId) -> Arc<RemoteBackend> {
        if let Some(backend) = self.remote.read().get(&node) {
            return backend.clone();
        }
        let (network, tails, reads) = (self.network.clone(), SentTails::new(), InFlight::default());
        let mut remote = self.remote.write();
        remote.retain(|node, _| network.peer(*node).is_some());
        remote.entry(node).or_insert_with(|| Arc::new(RemoteBackend { network, node, tails, reads })).clone()
    }
}

/// Lets work that lost a backend be tried again, for a while, on those that are left.
#[derive(Default)]
pub struct Retry {
    first_failure: Option<Instant>,
}

impl Retry {
    /// Returns once it is known which of the nodes are alive, or with the error if it is final.
    pub async fn after(&mut self, error: Error, network: &Network, nodes: Vec<NodeId>) -> Result<()> {
        if error.code != Code::NODE_LOST || nodes.is_empty() {
            return Err(error);
        }
        match self.first_failure {
            Some(first) if first.elapsed() >= RETRY_TIME_MAX => return Err(error),
            Some(_) => tokio::time::sleep(RETRY_DELAY).await,
            None => self.first_failure = Some(Instant::now()),
        }
        tracing::debug!("trying again after: {error}");
        network.probe(nodes).await;
        Ok(())
    }
}

pub struct RemoteBackend {
    network: Arc<Network>,
    node: NodeId,
    tails: SentTails,
    reads: InFlight,
}

impl RemoteBackend {
    /// This node's scans and searches that are running there.
    pub fn reads_in_flight(&self) -> u64 {
        self.reads.count()
    }

    fn rows(&self, table: &TableDef, tablets: &[Arc<Tablet>]) -> WireRows {
        let mut budget_bytes = SUFFIX_BYTES_MAX;
        let tablets = tablets.iter().map(|tablet| self.tails.describe(tablet, &mut budget_bytes)).collect();
        WireRows { origin: self.network.node(), table: Arc::new(table.without_partitions()), tablets }
    }

    pub fn scan_request(&self, read: &Read, share: Share) -> Result<ReadRequest> {
        let filter = read.filter.as_deref().map(WireFilter::encode).transpose()?;
        let rows = self.rows(&read.table, &read.tablets);
        Ok(ReadRequest {
            rows,
            columns: read.columns.clone(),
            filter,
            identities: read.identities.clone(),
            changes: read.changes.clone(),
            search: None,
            share,
        })
    }

    pub fn search_request(&self, Search { read, ask }: Search) -> Result<ReadRequest> {
        Ok(ReadRequest { search: Some(ask), ..self.scan_request(&read, Share::WHOLE)? })
    }

    pub fn read(&self, request: &ReadRequest) -> Chunks {
        let running = self.reads.begin();
        let decode = move |chunk: Result<WireChunk>| {
            let (WireChunk { rows, stats }, _running) = (chunk?, &running);
            let batch = decode_rows(&rows)?.pop().ok_or_else(|| Error::internal("a chunk without a batch"))?;
            Ok(Chunk { batch, stats })
        };
        self.network.stream(self.node, request).map(decode).boxed()
    }
}

#[async_trait]
impl Backend for RemoteBackend {
    fn scan(&self, read: Read, share: Share) -> Chunks {
        match self.scan_request(&read, share) {
            Ok(request) => self.read(&request),
            Err(error) => stream::iter([Err(error)]).boxed(),
        }
    }

    async fn search(&self, search: Search) -> Result<Chunks> {
        Ok(self.read(&self.search_request(search)?))
    }

    async fn write_segment(&self, WriteSegment { name, table, rows }: WriteSegment) -> Result<Option<SegmentMeta>> {
        let (new, tablet, merge) = match rows {
            SegmentRows::New(batches) => (Some(encode_rows(&batches)?), None, None),
            SegmentRows::Tail(tablet) => (None, Some(tablet), None),
            SegmentRows::Merged(tablet, merge) => (None, Some(tablet), Some(merge)),
        };
        let request = WriteRequest { name, rows: self.rows(&table, tablet.as_slice()), new, merge };
        let written = self.network.call(self.node, &request);
        drop(request);
        written.await
    }

    async fn reclaimable(&self, table: Arc<TableDef>, tablet: Arc<Tablet>, merge: Merge) -> Result<Vec<u32>> {
        self.network.call(self.node, &Reclaimable { rows: self.rows(&table, &[tablet]), merge }).await
    }

    async fn objects(&self, work: ObjectWork) -> Result<()> {
        self.network.call(self.node, &work).await
    }

    async fn train(&self, request: Train) -> Result<Option<CentroidsMeta>> {
        self.network.call(self.node, &request).await
    }

    async fn build_lists(&self, request: BuildLists) -> Result<IndexFileMeta> {
        self.network.call(self.node, &request).await
    }

    async fn calibrate(&self, request: Calibrate) -> Result<Vec<(f32, Vec<u32>)>> {
        self.network.call(self.node, &request).await
    }

    async fn device(&self) -> Result<DeviceReport> {
        self.network.call(self.node, &NameDevice).await
    }

    async fn most_searched(&self) -> Result<Searched> {
        self.network.call(self.node, &ListSearched).await
    }

    async fn copy_file(&self, file: StoredFile) -> Result<()> {
        self.network.call(self.node, &CopyFile(file)).await
    }

    async fn verify_file(&self, file: StoredFile) -> Result<()> {
        self.network.call(self.node, &VerifyFile(file)).await
    }

    async fn read_file(&self, name: FileName, offset: u64, bytes: usize) -> Result<bytes::Bytes> {
        self.network.call(self.node, &ReadFile { name, offset, bytes }).await
    }

    async fn damaged_files(&self) -> Result<Vec<FileName>> {
        self.network.call(self.node, &ListDamaged).await
    }

    async fn list_files(&self) -> Result<Inventory> {
        self.network.call(self.node, &ListFiles).await
    }

    async fn delete_files(&self, files: Vec<FileName>, listing: u64) -> Result<()> {
        self.network.call(self.node, &DeleteFiles { files, listing }).await
    }

    async fn configure(&self, settings: BackendSettings) -> Result<()> {
        self.network.call(self.node, &settings).await
    }
}
