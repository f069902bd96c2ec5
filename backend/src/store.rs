//! The backend's files, behind bounded caches. Files are immutable and their names are never reused, so a cached
//! value is never stale.

use std::{cell::Cell, collections::HashSet, hash::Hash, ops::Range, sync::Arc};

use arrow::array::ArrayRef;
use hearth_index::{Centroids, Damaged, Directory, Lists};
use hearth_rpc::Inventory;
use hearth_storage::{Files, RemoteFile, segment::Segment};
use hearth_types::{
    CentroidsMeta, ColumnType, Error, ErrorKind, FieldId, FileMeta, FileName, IndexFileMeta, Result, SegmentMeta,
    StoredFile, TabletId, Version, tier::Object,
};
use parking_lot::{Mutex, RwLock};
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter, sync::DefaultLifecycle};
use tokio::sync::Semaphore;

use crate::{
    device::Devices,
    identity::{Identities, Layout, Resolver, Rivals, TailKeys},
    search::{FilterKey, Kept},
    tail::DecodedTail,
};

/// Each open segment holds a file descriptor, so none counts as less than its share of this many.
const OPEN_SEGMENTS_MAX: u64 = 4096;
const OPEN_SEGMENTS_BYTES: u64 = 512 << 20;
/// What is worked out from one segment may take one part in this many of the page cache.
const DERIVED_SHARE: u64 = 4;

#[derive(Clone)]
pub(crate) struct ByBytes;

/// A cached value carries its own size.
impl<K, V> Weighter<K, (V, u64)> for ByBytes {
    fn weight(&self, _key: &K, value: &(V, u64)) -> u64 {
        value.1.max(1)
    }
}

pub(crate) type Cache<K, V> = quick_cache::sync::Cache<K, (V, u64), ByBytes>;
pub(crate) type PageKey = (FileName, FieldId, ColumnType, usize);

/// One shard, since a value must fit in a shard and one index may be most of the budget.
fn cache<K: Eq + Hash, V: Clone>(bytes: u64) -> Cache<K, V> {
    let options = OptionsBuilder::new().shards(1).estimated_items_capacity(4096).weight_capacity(bytes).build();
    let options = options.expect("the options are complete");
    Cache::with_options(options, ByBytes, DefaultHashBuilder::default(), DefaultLifecycle::default())
}

#[derive(Clone)]
enum IndexPart {
    Centroids(Arc<Centroids>),
    Lists(Arc<Lists>),
}

pub(crate) struct Store {
    pub files: Files,
    pub devices: Devices,
    pub tails: Cache<TabletId, Arc<DecodedTail>>,
    segments: Cache<FileName, Arc<Segment>>,
    pub pages: Cache<PageKey, ArrayRef>,
    pub kept: Cache<(FileName, Arc<FilterKey>), Kept>,
    /// The turn to read vectors into `kept`.
    pub keeping: Arc<Semaphore>,
    pub hasher: DefaultHashBuilder,
    /// A segment's stamp is part of these keys, since it has another until it is committed.
    pub identities: Cache<(FileName, i64, usize), Arc<Identities>>,
    pub rivals: Cache<[(FileName, i64); 2], Arc<Rivals>>,
    pub tail_keys: Cache<(TabletId, Version), Arc<RwLock<TailKeys>>>,
    pub resolvers: Cache<Layout, Arc<Mutex<Resolver>>>,
    indexes: RwLock<Arc<Cache<FileName, IndexPart>>>,
    directories: Cache<FileName, Arc<Directory>>,
    /// Changes whenever a copy begins, and at every start. Locked while files are deleted.
    listing: Mutex<u64>,
    /// Changes whenever lists leave the cache other than to make room.
    pub lists_run: Mutex<u64>,
}

impl Store {
    pub fn new(files: Files, cache_bytes: u64, devices: Devices) -> Self {
        Self {
            files,
            devices,
            tails: cache(cache_bytes / 8),
            segments: cache(OPEN_SEGMENTS_BYTES),
            pages: cache(cache_bytes / 16 * 9),
            kept: cache(cache_bytes / 16),
            keeping: Arc::new(Semaphore::new(1)),
            hasher: DefaultHashBuilder::default(),
            identities: cache(cache_bytes / 8),
            rivals: cache(cache_bytes / 32),
            tail_keys: cache(cache_bytes / 16),
            resolvers: cache(cache_bytes / 32),
            indexes: RwLock::new(Arc::new(cache(0))),
            directories: cache(OPEN_SEGMENTS_BYTES / 8),
            listing: Mutex::new(rand::random()),
            lists_run: Mutex::new(rand::random()),
        }
    }

    /// The cache is replaced, since resizing scales its record of evictions, and a deep cut would leave none for good. A
    /// full cache admits a value only by that record.
    pub fn set_index_capacity(&self, bytes: u64) {
        let mut indexes = self.indexes.write();
        if indexes.capacity() != bytes {
            let resized = cache(bytes);
            indexes.iter().for_each(|(name, part)| resized.insert(name, part));
            *indexes = Arc::new(resized);
        }
    }

    pub fn index_bytes(&self) -> u64 {
        self.indexes.read().weight()
    }

    pub fn index_capacity(&self) -> u64 {
        self.indexes.read().capacity()
    }

    /// Whether so large an array would stay among the pages for long enough to repay its making.
    pub fn is_worth_caching(&self, bytes: u64) -> bool {
        bytes <= self.pages.capacity() / DERIVED_SHARE
    }

    pub fn segment(&self, meta: &SegmentMeta) -> Result<Arc<Segment>> {
        let open = || {
            let segment = Segment::open(&self.files, meta)?;
            let bytes = (segment.memory_bytes() as u64).max(OPEN_SEGMENTS_BYTES / OPEN_SEGMENTS_MAX);
            Ok::<_, Error>((Arc::new(segment), bytes))
        };
        let segment = self.segments.get_or_insert_with(&meta.file.name, open)?.0;
        if segment.remote().zip(meta.cooled.as_ref()).is_none_or(|(file, cooled)| file.is_as(cooled)) {
            return Ok(segment);
        }
        // It has changed its tier, or its resource has new keys.
        let reopened = open()?;
        self.segments.insert(meta.file.name, reopened.clone());
        Ok(reopened.0)
    }

    pub fn is_open(&self, meta: &SegmentMeta) -> bool {
        self.segments.contains_key(&meta.file.name)
    }

    pub fn centroids(&self, meta: &CentroidsMeta) -> Result<Arc<Centroids>> {
        let part = self.index_part(
            &meta.file,
            || None,
            |bytes| {
                let centroids = Centroids::from_bytes(bytes)?;
                let size = centroids.memory_bytes();
                Ok((IndexPart::Centroids(Arc::new(centroids)), size))
            },
        )?;
        let IndexPart::Centroids(centroids) = part else { return Err(Error::internal("lists in place of centroids")) };
        Ok(centroids)
    }

    pub fn lists(&self, segment: &SegmentMeta, meta: &IndexFileMeta) -> Result<Arc<Lists>> {
        let centroids = self.centroids(&meta.centroids)?;
        let part = self.index_part(
            &meta.file,
            || RemoteFile::lists(segment, meta),
            |bytes| {
                let lists = Lists::from_bytes(bytes, &centroids)?;
                let size = lists.memory_bytes();
                Ok((IndexPart::Lists(Arc::new(lists)), size))
            },
        )?;
        let IndexPart::Lists(lists) = part else { return Err(Error::internal("centroids in place of lists")) };
        Ok(lists)
    }

    pub fn has_lists(&self, meta: &IndexFileMeta) -> bool {
        self.indexes.read().contains_key(&meta.file.name)
    }

    pub fn directory(&self, segment: &SegmentMeta, meta: &IndexFileMeta) -> Result<Arc<Directory>> {
        let load = || {
            let centroids = self.centroids(&meta.centroids)?;
            let read = self.section(meta, RemoteFile::lists(segment, meta).as_ref(), 0..meta.directory_bytes);
            let directory = read.and_then(|bytes| Directory::from_bytes(&bytes, &centroids).map_err(Error::corrupt));
            let directory = directory.inspect_err(|error| self.note(meta.file.name, error))?;
            let size = directory.memory_bytes() as u64;
            Ok::<_, Error>((Arc::new(directory), size))
        };
        Ok(self.directories.get_or_insert_with(&meta.file.name, load)?.0)
    }

    /// The directory of a lists file, or one list.
    pub fn section(&self, meta: &IndexFileMeta, remote: Option<&RemoteFile>, range: Range<u64>) -> Result<Vec<u8>> {
        self.files.read_range(&meta.file, remote, range, &check_section)
    }

    pub fn note(&self, file: FileName, error: &Error) {
        if error.kind == ErrorKind::Corrupt {
            self.files.report_damage(file);
        }
    }

    fn index_part(
        &self,
        file: &FileMeta,
        remote: impl FnOnce() -> Option<RemoteFile>,
        decode: impl FnOnce(&[u8]) -> Result<(IndexPart, usize), Damaged>,
    ) -> Result<IndexPart> {
        let load = || {
            let damaged = |damage| Error::corrupt(format_args!("index file {}: {damage}", file.name));
            let read = self.files.read(file, remote().as_ref(), 0).and_then(|bytes| decode(&bytes).map_err(damaged));
            let (part, size) = read.inspect_err(|error| self.note(file.name, error))?;
            Ok::<_, Error>((part, size as u64))
        };
        // A load must not hold up a resizing, and so every other search.
        let indexes = self.indexes.read().clone();
        Ok(indexes.get_or_insert_with(&file.name, load)?.0)
    }

    pub fn is_loaded(&self, segment: &SegmentMeta, lists: &IndexFileMeta) -> bool {
        self.segments.peek(&segment.file.name).is_some_and(|(segment, _)| segment.is_local())
            && self.has_lists(lists)
            && self.indexes.read().contains_key(&lists.centroids.file.name)
    }

    pub fn restore(&self, file: &StoredFile, from: Option<&Object>) -> Result<()> {
        *self.listing.lock() = rand::random();
        self.files.restore(file, from)?;
        // An open segment would go on reading the copy that was replaced.
        self.segments.remove(&file.meta.name);
        Ok(())
    }

    pub fn inventory(&self) -> Result<Inventory> {
        let listing = *self.listing.lock();
        Ok(Inventory { files: self.files.list()?, damaged: self.files.damaged(), listing })
    }

    pub fn delete(&self, files: &[FileName], listing: u64) -> Result<()> {
        let current = self.listing.lock();
        if *current != listing {
            return Err(Error::conflict("files were copied here since they were listed"));
        }
        let gone: HashSet<_> = files.iter().collect();
        self.forget(|file| gone.contains(&file));
        files.iter().try_for_each(|file| self.files.remove(*file))
    }

    /// Drops all that is in memory of some files.
    pub fn forget(&self, is_gone: impl Fn(FileName) -> bool) {
        let dropped_lists = Cell::new(false);
        self.pages.retain(|(file, ..), _| !is_gone(*file));
        self.kept.retain(|(file, _), _| !is_gone(*file));
        self.identities.retain(|(file, ..), _| !is_gone(*file));
        self.rivals.retain(|pair, _| !pair.iter().any(|(file, _)| is_gone(*file)));
        self.resolvers.retain(|(_, segments, _), _| !segments.iter().any(|(file, _)| is_gone(*file)));
        self.segments.retain(|file, _| !is_gone(*file));
        self.indexes.read().retain(|file, _| {
            // A cooled file outlives its local copy, and may have to be loaded again.
            let stays = !is_gone(*file);
            dropped_lists.set(dropped_lists.get() || !stays);
            stays
        });
        if dropped_lists.get() {
            *self.lists_run.lock() = rand::random();
        }
        self.directories.retain(|file, _| !is_gone(*file));
        self.devices.free_dropped();
    }
}

fn check_section(bytes: &[u8]) -> Result<()> {
    hearth_index::is_sealed(bytes).then_some(()).ok_or_else(|| Error::corrupt("damaged: a checksum is wrong"))
}
