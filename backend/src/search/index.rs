//! A segment's lists, as one search holds them. They are whole if the index cache has them or has room for them. Otherwise,
//! and for a cold segment, the search reads only those that it probes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use hearth_index::{Centroids, Directory, Lists};
use hearth_storage::{Fetched, RemoteFile};
use hearth_types::{Error, ErrorKind, IndexFileMeta, Result, SegmentMeta, tier::Tier};

use super::candidates::Candidates;
use crate::store::Store;

/// Of the index cache. It cannot be filled to the brim, and lists take a little more than their files.
const USABLE_PERCENT: u64 = 95;

pub(super) type Stored<'a> = (&'a Arc<SegmentMeta>, &'a IndexFileMeta);

pub(super) struct Index {
    pub centroids: Arc<Centroids>,
    pub lists: Arc<Lists>,
    /// Set if the cache had no room for the lists.
    pub is_crowded_out: bool,
    /// Set if `lists` has only those that have been read.
    partial: Option<Box<Partial>>,
}

struct Partial {
    segment: Arc<SegmentMeta>,
    meta: IndexFileMeta,
    remote: Option<RemoteFile>,
    directory: Arc<Directory>,
    read: BTreeMap<u32, Vec<u8>>,
}

/// Whether the rows can still be scored exactly. A cooled segment's are in the store that has just failed.
fn spares_rows(error: &Error, segment: &SegmentMeta) -> bool {
    segment.cooled.is_none() || error.kind == ErrorKind::Corrupt
}

impl Index {
    /// For one search. Loading more than the cache holds would evict what the next search needs first.
    pub fn open_all(store: &Store, all: &[Stored]) -> Result<Vec<Option<Self>>> {
        let are_loaded: Vec<_> = all.iter().map(|(_, meta)| store.has_lists(meta)).collect();
        let loaded = all.iter().zip(&are_loaded).filter(|(_, is_loaded)| **is_loaded);
        // During a retraining there are two sets.
        let centroids = all.iter().map(|(_, meta)| meta.centroids.file.bytes).max().unwrap_or(0);
        let taken = 2 * centroids + loaded.map(|((_, meta), _)| meta.file.bytes).sum::<u64>();
        let mut room = (store.index_capacity() / 100 * USABLE_PERCENT).saturating_sub(taken);
        // Segments share a probe only if they share their centroids, which a tiny cache would load once for each.
        let mut shared = BTreeMap::new();
        let open = |(&(segment, meta), is_loaded): (&Stored, bool)| {
            let is_loadable = segment.tier() != Tier::Cold && meta.file.bytes <= room;
            if is_loadable && !is_loaded {
                room -= meta.file.bytes;
            }
            match shared.entry(meta.centroids.file.name).or_insert_with(|| store.centroids(&meta.centroids)) {
                Ok(centroids) => Self::open(store, (segment, meta), centroids.clone(), is_loaded || is_loadable),
                Err(_) => Ok(None),
            }
        };
        all.iter().zip(are_loaded).map(open).collect()
    }

    pub fn open_whole(store: &Store, stored @ (_, meta): Stored) -> Result<Option<Self>> {
        store.centroids(&meta.centroids).map_or(Ok(None), |centroids| Self::open(store, stored, centroids, true))
    }

    /// `None` if the lists cannot be used, and the rows must be scored exactly.
    fn open(store: &Store, (segment, meta): Stored, centroids: Arc<Centroids>, is_whole: bool) -> Result<Option<Self>> {
        let open = || {
            if is_whole {
                return Ok((store.lists(segment, meta)?, None));
            }
            let (directory, remote) = (store.directory(segment, meta)?, RemoteFile::lists(segment, meta));
            let partial =
                Partial { segment: segment.clone(), meta: meta.clone(), remote, directory, read: BTreeMap::new() };
            Ok::<_, Error>((partial.lists(&centroids)?, Some(Box::new(partial))))
        };
        let is_crowded_out = !is_whole && segment.tier() != Tier::Cold;
        match open() {
            Ok((lists, partial)) => Ok(Some(Self { centroids, lists, is_crowded_out, partial })),
            Err(error) if spares_rows(&error, segment) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn add(&mut self, store: &Store, lists: &BTreeSet<u32>) -> Result<()> {
        let Some(partial) = &mut self.partial else { return Err(Error::internal("lists are missing from memory")) };
        if self.is_crowded_out && partial.would_be_most(lists) {
            self.lists = store.lists(&partial.segment, &partial.meta)?;
            self.partial = None;
            return Ok(());
        }
        for &list in lists {
            let bytes = store.section(&partial.meta, partial.remote.as_ref(), partial.directory.range(list))?;
            partial.read.insert(list, bytes);
        }
        partial.lists(&self.centroids).map(|lists| self.lists = lists)
    }
}

impl Partial {
    fn lists(&self, centroids: &Centroids) -> Result<Arc<Lists>> {
        self.directory.lists(centroids, &self.read).map(Arc::new).map_err(Error::corrupt)
    }

    /// Lists that are read singly are held twice, so beyond half of them the whole file takes less.
    fn would_be_most(&self, more: &BTreeSet<u32>) -> bool {
        let ranges = self.read.keys().chain(more).map(|&list| self.directory.range(list));
        2 * ranges.map(|range| range.end - range.start).sum::<u64>() > self.meta.file.bytes
    }
}

/// Reads the lists that a probe missed, those of all cooled segments in one round of requests.
pub(super) fn add_lists(store: &Store, all: &mut [Candidates], absent: BTreeMap<usize, BTreeSet<u32>>) -> Result<()> {
    let mut ranges = Vec::new();
    for (&part, lists) in &absent {
        if let Some(Index { partial: Some(partial), .. }) = &all[part].index
            && let Some(file) = &partial.remote
        {
            ranges.extend(lists.iter().map(|&list| (file, partial.directory.range(list))));
        }
    }
    let _fetched = match if ranges.is_empty() { Ok(Fetched::default()) } else { store.files.remote()?.fetch(ranges) } {
        // Whose damage it is shows below.
        Err(error) if error.kind == ErrorKind::Corrupt => Fetched::default(),
        fetched => fetched?,
    };
    for (part, lists) in absent {
        let Some(index) = &mut all[part].index else { continue };
        let Err(error) = index.add(store, &lists) else { continue };
        let Some(partial) = index.partial.as_ref().filter(|partial| spares_rows(&error, &partial.segment)) else {
            return Err(error);
        };
        store.note(partial.meta.file.name, &error);
        all[part].index = None;
    }
    Ok(())
}
