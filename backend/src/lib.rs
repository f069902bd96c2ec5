//! A backend holds files and caches, and does the work that a request describes: scan, search, flush, compact, index
//! and copy. It never decides what is visible.

mod ahead;
mod build;
mod clustering;
mod device;
mod filter;
mod heat;
mod identity;
mod join_filter;
mod merge;
mod objects;
mod postings;
mod scan;
mod search;
mod source;
mod store;
mod tail;
mod write;

use std::{path::PathBuf, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, stream};
use hearth_rpc::{
    Backend, BackendSettings, BuildLists, Calibrate, Chunks, Device, DeviceReport, Inventory, Merge, ObjectWork, Read,
    Search, Searched, Share, Train, WriteSegment,
};
use hearth_storage::{Files, Peers, Remote, disk::Disk, objects::Buckets};
use hearth_types::{
    CentroidsMeta, Error, FileName, IndexFileMeta, Result, SegmentMeta, StoredFile, TableDef, Tablet, failpoint, system,
};
use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::{device::Devices, heat::Heat, store::Store};

#[derive(Clone)]
pub struct BackendOptions {
    /// For decoded pages and tails. Indexes have their own budget, in the settings.
    pub cache_bytes: u64,
    pub settings: BackendSettings,
    /// For warm rows.
    pub disk_cache_bytes: u64,
    /// Where the default resource is.
    pub data_dir: Option<PathBuf>,
    pub peers: Option<Arc<dyn Peers>>,
}

impl Default for BackendOptions {
    fn default() -> Self {
        Self {
            cache_bytes: 1 << 30,
            settings: BackendSettings { vector_cache_bytes: 1 << 30, build_threads: 1, device: Device::Auto },
            disk_cache_bytes: 1 << 30,
            data_dir: None,
            peers: None,
        }
    }
}

/// The backend in this process.
pub struct LocalBackend {
    store: Arc<Store>,
    heat: Arc<Heat>,
    /// Apart from the pool that searches use, so that a build never queues ahead of a query.
    builders: Mutex<Arc<ThreadPool>>,
}

impl LocalBackend {
    pub fn open(disk: Arc<dyn Disk>, options: BackendOptions) -> Result<Self> {
        let heat = Arc::new(Heat::open(disk.clone()));
        let remote = Remote::open(disk.clone(), Buckets::new(options.data_dir), options.disk_cache_bytes)?;
        let files = options.peers.into_iter().fold(Files::open(disk)?.with_remote(remote), Files::with_peers);
        let store = Arc::new(Store::new(files, options.cache_bytes, Devices::open(&options.settings)));
        store.set_index_capacity(options.settings.vector_cache_bytes);
        Ok(Self { store, heat, builders: Mutex::new(build_pool(options.settings.build_threads)?) })
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Store>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.store.clone();
        tokio::task::spawn_blocking(move || work(store)).await.map_err(Error::internal)?
    }

    async fn building<T: Send + 'static>(&self, work: impl FnOnce(&Store) -> Result<T> + Send + 'static) -> Result<T> {
        let pool = self.builders.lock().clone();
        self.blocking(move |store| pool.install(|| work(&store))).await
    }
}

fn build_pool(threads: usize) -> Result<Arc<ThreadPool>> {
    let builder = ThreadPoolBuilder::new().num_threads(threads).thread_name(|number| format!("index-build-{number}"));
    builder.start_handler(|_| system::give_way()).build().map(Arc::new).map_err(Error::unavailable)
}

#[async_trait]
impl Backend for LocalBackend {
    fn scan(&self, read: Read, share: Share) -> Chunks {
        stream::iter(scan::scan(self.store.clone(), read, share)).boxed()
    }

    async fn search(&self, search: Search) -> Result<Chunks> {
        self.heat.count(&search);
        // Waking another thread would take longer than a small search does.
        if search::is_quick(&self.store, &search) {
            return search::search(self.store.clone(), search, true);
        }
        self.blocking(move |store| search::search(store, search, false)).await
    }

    async fn write_segment(&self, request: WriteSegment) -> Result<Option<SegmentMeta>> {
        self.blocking(move |store| write::write_segment(&store, request)).await
    }

    async fn reclaimable(&self, table: Arc<TableDef>, tablet: Arc<Tablet>, merge: Merge) -> Result<Vec<u32>> {
        self.blocking(move |store| merge::reclaimable(&store, &table, &tablet, &merge)).await
    }

    async fn objects(&self, work: ObjectWork) -> Result<()> {
        self.blocking(move |store| objects::run(&store, work)).await
    }

    async fn train(&self, request: Train) -> Result<Option<CentroidsMeta>> {
        self.building(move |store| build::train(store, &request)).await
    }

    async fn build_lists(&self, request: BuildLists) -> Result<IndexFileMeta> {
        let is_hot = request.segment.cooled.is_none() && self.heat.is_hot(request.index.id);
        self.building(move |store| {
            let lists = build::build_lists(store, &request, is_hot)?;
            // Otherwise the first search after the swap waits for them, and it is the one to report a fault.
            if is_hot && store.index_bytes() + lists.file.bytes <= store.index_capacity() {
                let _ = store.lists(&request.segment, &lists);
            }
            Ok(lists)
        })
        .await
    }

    async fn calibrate(&self, request: Calibrate) -> Result<Vec<(f32, Vec<u32>)>> {
        self.building(move |store| build::calibrate(store, &request)).await
    }

    async fn device(&self) -> Result<DeviceReport> {
        Ok(self.store.devices.report(self.store.index_bytes()))
    }

    async fn most_searched(&self) -> Result<Searched> {
        let heat = self.heat.clone();
        self.blocking(move |store| Ok(Searched { tablets: heat.most_searched(), run: *store.lists_run.lock() })).await
    }

    async fn copy_file(&self, file: StoredFile) -> Result<()> {
        failpoint::reach("copying").await;
        self.blocking(move |store| store.restore(&file, None)).await
    }

    async fn verify_file(&self, file: StoredFile) -> Result<()> {
        self.blocking(move |store| store.files.verify(&file)).await
    }

    async fn read_file(&self, name: FileName, offset: u64, bytes: usize) -> Result<Bytes> {
        self.blocking(move |store| store.files.read_unchecked(name, offset, bytes).map(Bytes::from)).await
    }

    async fn damaged_files(&self) -> Result<Vec<FileName>> {
        Ok(self.store.files.damaged())
    }

    async fn list_files(&self) -> Result<Inventory> {
        self.blocking(|store| store.inventory()).await
    }

    async fn delete_files(&self, files: Vec<FileName>, listing: u64) -> Result<()> {
        failpoint::reach("deleting").await;
        self.blocking(move |store| store.delete(&files, listing)).await
    }

    async fn configure(&self, settings: BackendSettings) -> Result<()> {
        self.store.set_index_capacity(settings.vector_cache_bytes);
        self.store.devices.configure(&settings);
        let mut builders = self.builders.lock();
        if builders.current_num_threads() != settings.build_threads {
            *builders = build_pool(settings.build_threads)?;
        }
        Ok(())
    }
}
