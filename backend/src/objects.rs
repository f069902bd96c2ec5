//! What a backend does with object stores beside reading rows: copies, tests, and filling and emptying its caches.

use std::collections::HashSet;

use hearth_rpc::ObjectWork;
use hearth_storage::RemoteFile;
use hearth_types::{Error, FileName, Result, SegmentMeta};

use crate::store::Store;

pub(crate) fn run(store: &Store, work: ObjectWork) -> Result<()> {
    match work {
        ObjectWork::Upload { file, from, to } => store.files.upload(&file, from.as_ref(), &to),
        ObjectWork::Download { file, from } => store.restore(&file, Some(&from)),
        ObjectWork::Find(object) => store.files.remote()?.buckets.get(&object.resource)?.read(&object.key).map(drop),
        ObjectWork::WarmUp(segments) => warm_up(store, &segments),
        ObjectWork::LoadLists(wanted) => wanted.iter().try_for_each(|(segment, index)| {
            store.segment(segment)?;
            segment.index(*index).map_or(Ok(()), |lists| store.lists(segment, lists).map(drop))
        }),
        ObjectWork::Evict(files) => {
            let files: HashSet<_> = files.into_iter().collect();
            store.forget(|file| files.contains(&file));
            store.files.remote()?.evict(|file| files.contains(&file))
        }
        ObjectWork::Retain { files, newest } => {
            let files: HashSet<_> = files.into_iter().collect();
            store.files.remote()?.evict(|file: FileName| file.job.0 <= newest.0 && !files.contains(&file))
        }
        ObjectWork::ForgetRows => {
            store.forget(|_| true);
            store.tails.clear();
            store.tail_keys.clear();
            Ok(())
        }
    }
}

fn warm_up(store: &Store, segments: &[std::sync::Arc<SegmentMeta>]) -> Result<()> {
    let remote = store.files.remote()?;
    let lists =
        |segment| SegmentMeta::clone(segment).indexes.into_iter().filter_map(move |it| RemoteFile::lists(segment, &it));
    let files = segments.iter().flat_map(|segment| RemoteFile::segment(segment).into_iter().chain(lists(&**segment)));
    let files: Vec<_> = files.collect();
    let (bytes, capacity) = (files.iter().map(|file| file.meta.bytes).sum::<u64>(), remote.cache_capacity());
    if bytes > capacity {
        let remedy = "warm up fewer partitions, or raise --disk-cache-size";
        return Err(Error::invalid(format_args!("{bytes} bytes do not fit in a disk cache of {capacity}: {remedy}")));
    }
    files.iter().try_for_each(|file| remote.warm_up(file))?;
    segments.iter().try_for_each(|segment| {
        store.segment(segment)?;
        segment.indexes.iter().try_for_each(|lists| {
            store.devices.preload(&*store.centroids(&lists.centroids)?, &*store.lists(segment, lists)?);
            Ok(())
        })
    })
}
