//! Serves this node's backend to the other nodes.

use std::sync::Arc;

use datafusion::execution::TaskContext;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use hearth_types::{Result, SegmentMeta, Tablet, failpoint};

use super::{messages::*, tails::CachedTails};
use crate::{
    Backend, BackendSettings, BuildLists, Calibrate, Chunk, Chunks, ObjectWork, Read, Search, SegmentRows, Threads,
    Train, WriteSegment,
    net::{Network, Routes},
};

pub struct BackendService {
    backend: Arc<dyn Backend>,
    network: Arc<Network>,
    /// What filters may call.
    functions: Arc<TaskContext>,
    tails: CachedTails,
}

impl BackendService {
    pub fn new(backend: Arc<dyn Backend>, network: Arc<Network>, functions: Arc<TaskContext>, tail_bytes: u64) -> Self {
        Self { backend, network, functions, tails: CachedTails::new(tail_bytes) }
    }

    pub fn add_routes(self: &Arc<Self>, routes: &mut Routes, threads: Threads) {
        let service = self.clone();
        routes.streaming(move |request: ReadRequest| {
            // A small search is quicker than a change of threads, and a large one moves itself.
            let is_small = request.search.as_ref().is_some_and(|ask| ask.ordered && ask.vectors.count == 1)
                || request.identities.as_ref().is_some_and(|identities| identities.len() == 1);
            let encode = |Chunk { batch, stats }| Ok(WireChunk { rows: encode_rows(&[batch])?, stats });
            let chunks = service.read(request).map(move |chunk| encode(chunk?)).boxed();
            if is_small { chunks } else { threads.pump(chunks) }
        });
        routes.unary(self, async |service, request: WriteRequest| service.write(request).await);
        routes.unary(self, async |service, Reclaimable { rows, merge }| {
            let tablet = service.tablets(&rows).await?.pop().unwrap_or_default();
            service.backend.reclaimable(rows.table, tablet, merge).await
        });
        let backend = &self.backend;
        routes.unary(backend, async |backend, request: Train| backend.train(request).await);
        routes.unary(backend, async |backend, request: BuildLists| backend.build_lists(request).await);
        routes.unary(backend, async |backend, request: Calibrate| backend.calibrate(request).await);
        routes.unary(backend, async |backend, ListSearched| backend.most_searched().await);
        routes.unary(backend, async |backend, NameDevice| backend.device().await);
        routes.unary(backend, async |backend, CopyFile(file)| backend.copy_file(file).await);
        routes.unary(self, async |service, work: ObjectWork| {
            matches!(work, ObjectWork::ForgetRows).then(|| service.tails.clear());
            service.backend.objects(work).await
        });
        routes.unary(backend, async |backend, VerifyFile(file)| backend.verify_file(file).await);
        routes.unary(backend, async |backend, ReadFile { name, offset, bytes }| {
            backend.read_file(name, offset, bytes).await
        });
        routes.unary(backend, async |backend, ListDamaged| backend.damaged_files().await);
        routes.unary(backend, async |backend, ListFiles| backend.list_files().await);
        routes
            .unary(backend, async |backend, DeleteFiles { files, listing }| backend.delete_files(files, listing).await);
        routes.unary(backend, async |backend, settings: BackendSettings| backend.configure(settings).await);
    }

    async fn tablets(&self, rows: &WireRows) -> Result<Vec<Arc<Tablet>>> {
        try_join_all(rows.tablets.iter().map(|tablet| self.tails.complete(rows, tablet, &self.network))).await
    }

    /// The work is done as the stream is polled.
    pub fn read(self: &Arc<Self>, request: ReadRequest) -> Chunks {
        let service = self.clone();
        let chunks = async move {
            failpoint::reach("reading").await;
            let ReadRequest { rows, columns, filter, identities, changes, search, share } = request;
            let filter = filter.map(|filter| filter.decode(&rows.table, &service.functions)).transpose()?;
            let tablets = service.tablets(&rows).await?;
            let read = Read { identities, changes, ..Read::new(rows.table, tablets, columns, filter) };
            match search {
                None => Ok(service.backend.scan(read, share)),
                Some(ask) => service.backend.search(Search { read, ask }).await,
            }
        };
        stream::once(chunks).try_flatten().boxed()
    }

    async fn write(&self, request: WriteRequest) -> Result<Option<SegmentMeta>> {
        let rows = match (self.tablets(&request.rows).await?.pop(), request.merge) {
            (Some(tablet), Some(merge)) => SegmentRows::Merged(tablet, merge),
            (Some(tablet), None) => SegmentRows::Tail(tablet),
            (None, _) => SegmentRows::New(decode_rows(&request.new.unwrap_or_default())?),
        };
        self.backend.write_segment(WriteSegment { name: request.name, table: request.rows.table, rows }).await
    }
}
