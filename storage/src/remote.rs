//! Reads cooled files: from what has been fetched ahead, then from the disk cache, and then from the object store.
//!
//! A warm file is fetched in aligned pieces, which the cache keeps. Of a cold one only the bytes asked for are fetched,
//! and only its *head* is kept: a segment's trailer, or the directory of its lists.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{Arc, Weak},
};

use bytes::Bytes;
use hearth_types::{
    Error, FileMeta, FileName, IndexFileMeta, Result, SegmentMeta, StoredFile,
    tier::{Cooled, Object, Origin, Tier},
};
use parking_lot::RwLock;

use crate::{
    cache::{DiskCache, Piece},
    disk::Disk,
    meter,
    objects::Buckets,
    replica::Check,
};

const PIECE_BYTES: u64 = 256 << 10;
/// Ranges that are closer are fetched together, up to a size that still leaves a long read several connections.
const GAP_BYTES_MAX: u64 = 16 << 10;
const REQUEST_BYTES_MAX: u64 = 4 << 20;
const WARM_UP_BYTES_AT_ONCE: u64 = 32 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct RemoteFile {
    pub meta: FileMeta,
    object: Object,
    /// `None` reads the object itself, around the cache.
    tier: Option<Tier>,
    pub head: Range<u64>,
}

impl RemoteFile {
    pub fn segment(segment: &SegmentMeta) -> Option<Self> {
        Some(Self::cooled(segment.cooled.as_ref()?, segment.file, segment.data_bytes..segment.file.bytes))
    }

    pub fn lists(segment: &SegmentMeta, lists: &IndexFileMeta) -> Option<Self> {
        Some(Self::cooled(segment.cooled.as_ref()?, lists.file, 0..lists.directory_bytes))
    }

    fn cooled(cooled: &Cooled, meta: FileMeta, head: Range<u64>) -> Self {
        Self { meta, object: cooled.folder.object(meta.name), tier: Some(cooled.tier), head }
    }

    pub(crate) fn uncached(file: &StoredFile, object: &Object) -> Self {
        Self { meta: file.meta, object: object.clone(), tier: None, head: 0..0 }
    }

    pub fn is_as(&self, cooled: &Cooled) -> bool {
        self.tier == Some(cooled.tier) && self.object.resource.revision == cooled.folder.resource.revision
    }

    /// The pieces that a range lies in, with the head as one of them.
    fn pieces(&self, range: Range<u64>) -> impl Iterator<Item = Piece> {
        let mut at = range.start;
        std::iter::from_fn(move || {
            let (head, aligned) = (&self.head, at / PIECE_BYTES * PIECE_BYTES);
            let piece = match at {
                _ if at >= range.end.min(self.meta.bytes) => return None,
                _ if head.contains(&at) => head.clone(),
                _ if at < head.start => aligned..head.start.min(aligned + PIECE_BYTES),
                _ => aligned.max(head.end)..self.meta.bytes.min(aligned + PIECE_BYTES),
            };
            at = piece.end;
            Some((self.meta.name, piece.start, piece.end - piece.start))
        })
    }

    fn origin(&self) -> Origin {
        if self.tier == Some(Tier::Warm) { Origin::Warm } else { Origin::Cold }
    }

    fn keeps(&self, (_, start, _): Piece) -> bool {
        self.tier == Some(Tier::Warm) || start == self.head.start
    }
}

/// The ranges to fetch of a file, and the pieces among them that the cache will keep.
type Missing<'a> = (&'a RemoteFile, Vec<Range<u64>>, Vec<Piece>);
type Spans = BTreeMap<(FileName, u64), Bytes>;

/// Bytes that were fetched ahead. Reads on any thread find them for as long as this is held.
#[derive(Default)]
pub struct Fetched(#[expect(dead_code, reason = "held for the weak references to it")] Option<Arc<Spans>>);

pub struct Remote {
    pub buckets: Buckets,
    cache: DiskCache,
    fetched: RwLock<Vec<Weak<Spans>>>,
}

fn coalesce(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let is_near = next.start <= last.end + GAP_BYTES_MAX && next.end - last.start <= REQUEST_BYTES_MAX;
        let joins = is_near || next.end <= last.end;
        last.end = if joins { last.end.max(next.end) } else { last.end };
        joins
    });
    ranges
}

fn covering(spans: &Spans, name: FileName, range: &Range<u64>) -> Option<Bytes> {
    let ((_, start), bytes) = spans.range((name, 0)..=(name, range.start)).next_back()?;
    (range.end - start <= bytes.len() as u64)
        .then(|| bytes.slice((range.start - start) as usize..(range.end - start) as usize))
}

impl Remote {
    pub fn open(disk: Arc<dyn Disk>, buckets: Buckets, cache_bytes: u64) -> Result<Self> {
        Ok(Self { buckets, cache: DiskCache::open(disk, cache_bytes)?, fetched: RwLock::default() })
    }

    pub fn cache_capacity(&self) -> u64 {
        self.cache.capacity()
    }

    pub(crate) fn has_cached(&self, file: &RemoteFile) -> bool {
        self.cache.bytes_of(file.meta.name) == file.meta.bytes
    }

    pub fn evict(&self, is_unwanted: impl Fn(FileName) -> bool) -> Result<()> {
        self.cache.evict(|(name, ..)| is_unwanted(name))
    }

    fn held(&self, name: FileName, range: &Range<u64>) -> Option<Bytes> {
        self.fetched.read().iter().rev().filter_map(Weak::upgrade).find_map(|spans| covering(&spans, name, range))
    }

    /// Fetches whatever of these ranges is not at hand, all at once.
    pub fn fetch<'a>(&self, wanted: impl IntoIterator<Item = (&'a RemoteFile, Range<u64>)>) -> Result<Fetched> {
        let spans = self.download(wanted, false)?;
        if spans.is_empty() {
            return Ok(Fetched::default());
        }
        let (spans, mut fetched) = (Arc::new(spans), self.fetched.write());
        fetched.retain(|spans| spans.strong_count() > 0);
        fetched.push(Arc::downgrade(&spans));
        Ok(Fetched(Some(spans)))
    }

    /// Puts all of a file in the cache, whatever its tier.
    pub fn warm_up(&self, file: &RemoteFile) -> Result<()> {
        let starts = (0..file.meta.bytes).step_by(WARM_UP_BYTES_AT_ONCE as usize);
        starts.into_iter().try_for_each(|at| self.download([(file, at..at + WARM_UP_BYTES_AT_ONCE)], true).map(drop))
    }

    fn download<'a>(
        &self,
        wanted: impl IntoIterator<Item = (&'a RemoteFile, Range<u64>)>,
        warms: bool,
    ) -> Result<Spans> {
        let mut missing: BTreeMap<FileName, Missing> = BTreeMap::new();
        for (file, range) in wanted {
            let is_cached = |piece: &Piece| self.cache.touch(*piece, warms);
            let lacking: Vec<_> = file.pieces(range.clone()).filter(|piece| !is_cached(piece)).collect();
            if lacking.is_empty() || !warms && self.held(file.meta.name, &range).is_some() {
                continue;
            }
            let (_, ranges, kept) = missing.entry(file.meta.name).or_insert((file, Vec::new(), Vec::new()));
            if warms || lacking.iter().all(|&piece| file.keeps(piece)) {
                ranges.extend(lacking.iter().map(|&(_, start, bytes)| start..start + bytes));
                kept.extend(lacking);
            } else {
                ranges.push(range);
            }
        }
        let mut requests = Vec::new();
        for (file, ranges, _) in missing.values_mut() {
            let bucket = self.buckets.get(&file.object.resource)?;
            for range in coalesce(std::mem::take(ranges)) {
                meter::count(file.origin(), range.end - range.start);
                requests.push(((file.meta.name, range.start), bucket.begin_read(&file.object.key, range)));
            }
        }
        let spans = requests.into_iter().map(|(at, request)| Ok((at, request()?))).collect::<Result<Spans>>()?;
        for piece @ (name, start, bytes) in missing.into_values().flat_map(|(_, _, kept)| kept) {
            covering(&spans, name, &(start..start + bytes)).inspect(|bytes| self.cache.insert(piece, bytes, warms));
        }
        Ok(spans)
    }

    /// Fills `out`, a piece at a time, from the bytes at hand.
    fn assemble(&self, file: &RemoteFile, range: &Range<u64>, mut out: &mut [u8], spans: &Spans) -> bool {
        file.pieces(range.clone()).all(|piece @ (name, start, bytes)| {
            let part = range.start.max(start)..range.end.min(start + bytes);
            let out = out.split_off_mut(..(part.end - part.start) as usize).unwrap_or_default();
            if let Some(bytes) = covering(spans, name, &part).or_else(|| self.held(name, &part)) {
                out.copy_from_slice(&bytes);
                return true;
            }
            let is_cached = self.cache.read(piece, part.start - start, out);
            is_cached.then(|| meter::count(Origin::Cache, out.len() as u64)).is_some()
        })
    }

    pub fn read(&self, file: &RemoteFile, offset: u64, out: &mut [u8], check: Check) -> Result<()> {
        let range = offset..offset + out.len() as u64;
        let named = |error: Error| {
            error.context(format_args!("Resource '{}': object {}", file.object.resource.name, file.object.key))
        };
        if range.end > file.meta.bytes {
            return Err(named(Error::corrupt("it is shorter than its own directory says")));
        }
        if file.tier.is_some() {
            let is_filled = self.assemble(file, &range, out, &Spans::new())
                || self.assemble(file, &range, out, &self.download([(file, range.clone())], false)?);
            if is_filled && check(out).is_ok() {
                return Ok(());
            }
            // The damage may be the cache's.
            let suspects: Vec<_> = file.pieces(range.clone()).collect();
            self.cache.evict(|piece| suspects.contains(&piece))?;
        }
        meter::count(file.origin(), out.len() as u64);
        out.copy_from_slice(&self.buckets.get(&file.object.resource)?.begin_read(&file.object.key, range)()?);
        check(out).map_err(named)
    }
}
