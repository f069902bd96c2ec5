//! The disk cache: pieces of objects, each in a file of its own, within a budget.
//!
//! A new piece is on probation, and those are evicted first. It is protected once it is read again after a pause, so
//! one scan, however large, displaces no piece that is in regular use. Nothing is synced, since every read is checked.

use std::{
    collections::{BTreeMap, HashMap, hash_map},
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use hearth_types::{FileName, Result};
use parking_lot::Mutex;

use crate::disk::Disk;

/// The name has the version of the format.
pub const DIR: &str = "cache-1";
/// A scan reads a piece several times within this, and that shows nothing.
const PAUSE: Duration = Duration::from_secs(1);

/// A file, and the range of it, as its start and length.
pub(crate) type Piece = (FileName, u64, u64);

struct Entry {
    /// When it came, while it is on probation.
    probation: Option<Instant>,
    last_use: u64,
}

#[derive(Default)]
struct Index {
    entries: HashMap<Piece, Entry>,
    /// Those on probation and then the protected, each by last use and with their bytes.
    queues: [(BTreeMap<u64, Piece>, u64); 2],
    uses: u64,
    /// The bytes of each file's pieces, which do not overlap.
    held: HashMap<FileName, u64>,
}

/// What a file takes on the disk.
fn weight((_, _, bytes): Piece) -> u64 {
    bytes.next_multiple_of(4096)
}

impl Index {
    fn remove(&mut self, piece @ (name, _, bytes): Piece) {
        if self.unqueue(piece).is_some()
            && let hash_map::Entry::Occupied(mut held) = self.held.entry(name)
        {
            *held.get_mut() -= bytes;
            if *held.get() == 0 {
                held.remove();
            }
        }
    }

    fn unqueue(&mut self, piece: Piece) -> Option<Entry> {
        let entry = self.entries.remove(&piece)?;
        let (queue, bytes) = &mut self.queues[usize::from(entry.probation.is_none())];
        queue.remove(&entry.last_use);
        *bytes -= weight(piece);
        Some(entry)
    }

    fn push(&mut self, piece: Piece, probation: Option<Instant>) {
        if self.unqueue(piece).is_none() {
            *self.held.entry(piece.0).or_default() += piece.2;
        }
        self.uses += 1;
        self.entries.insert(piece, Entry { probation, last_use: self.uses });
        let (queue, bytes) = &mut self.queues[usize::from(probation.is_none())];
        queue.insert(self.uses, piece);
        *bytes += weight(piece);
    }

    /// Returns the pieces that had to go. A fifth of the room is always open to new ones.
    fn trim(&mut self, capacity: u64) -> Vec<Piece> {
        while self.queues[1].1 > capacity / 5 * 4
            && let Some((_, &oldest)) = self.queues[1].0.first_key_value()
        {
            self.push(oldest, Some(Instant::now()));
        }
        let mut evicted = Vec::new();
        while self.queues[0].1 + self.queues[1].1 > capacity
            && let Some((_, &oldest)) = self.queues[0].0.first_key_value()
        {
            self.remove(oldest);
            evicted.push(oldest);
        }
        evicted
    }
}

pub(crate) struct DiskCache {
    disk: Arc<dyn Disk>,
    capacity: u64,
    index: Mutex<Index>,
}

fn path((name, start, bytes): Piece) -> String {
    format!("{DIR}/{name}+{start}+{bytes}")
}

fn parse(name: &str) -> Option<Piece> {
    let mut parts = name.split('+');
    Some((FileName::parse(parts.next()?)?, parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
}

impl DiskCache {
    pub fn open(disk: Arc<dyn Disk>, capacity: u64) -> Result<Self> {
        let mut index = Index::default();
        let names = match disk.list(DIR) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            names => names?,
        };
        names.iter().filter_map(|name| parse(name)).for_each(|piece| index.push(piece, None));
        let evicted = index.trim(capacity);
        let cache = Self { disk, capacity, index: Mutex::new(index) };
        cache.delete(evicted).map(|()| cache)
    }

    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    pub fn bytes_of(&self, name: FileName) -> u64 {
        self.index.lock().held.get(&name).copied().unwrap_or(0)
    }

    /// Counts as a use. With `protects` the piece skips its probation.
    pub fn touch(&self, piece: Piece, protects: bool) -> bool {
        let mut index = self.index.lock();
        let Some(entry) = index.entries.get(&piece) else { return false };
        let probation = entry.probation.filter(|since| !protects && since.elapsed() < PAUSE);
        index.push(piece, probation);
        true
    }

    /// Fills `out` from an offset within the piece, if it can.
    pub fn read(&self, piece: Piece, offset: u64, out: &mut [u8]) -> bool {
        self.touch(piece, false) && self.disk.open(&path(piece)).and_then(|file| file.read_at(offset, out)).is_ok()
    }

    /// A full or failing disk only means that the piece is not kept.
    pub fn insert(&self, piece: Piece, bytes: &[u8], protects: bool) {
        if weight(piece) > self.capacity {
            return;
        }
        let create = || self.disk.create(&path(piece));
        let file = create().or_else(|error| match error.kind() {
            io::ErrorKind::NotFound => self.disk.create_dir(DIR).and_then(|()| create()),
            _ => Err(error),
        });
        let evicted = match file.and_then(|mut file| file.write_at(0, bytes)) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => vec![piece],
            _ => {
                let mut index = self.index.lock();
                index.push(piece, (!protects).then(Instant::now));
                index.trim(self.capacity)
            }
        };
        let _ = self.delete(evicted);
    }

    pub fn evict(&self, is_unwanted: impl Fn(Piece) -> bool) -> Result<()> {
        let mut index = self.index.lock();
        let evicted: Vec<_> = index.entries.keys().copied().filter(|&piece| is_unwanted(piece)).collect();
        evicted.iter().for_each(|&piece| index.remove(piece));
        drop(index);
        self.delete(evicted)
    }

    fn delete(&self, pieces: Vec<Piece>) -> Result<()> {
        pieces.into_iter().try_for_each(|piece| match self.disk.remove(&path(piece)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        })
    }
}

#[cfg(test)]
mod tests {
    use hearth_types::{FileKind, JobId};

    use super::*;
    use crate::disk::MemoryDisk;

    fn piece(job: u64) -> Piece {
        (FileName { job: JobId(job), ordinal: 0, kind: FileKind::Segment }, 0, 4096)
    }

    #[test]
    fn a_scan_displaces_nothing_in_regular_use_and_a_restart_keeps_the_rest() {
        let disk = Arc::new(MemoryDisk::new(0));
        let cache = DiskCache::open(disk.clone(), 10 * 4096).unwrap();
        (0..5).for_each(|job| cache.insert(piece(job), &[job as u8; 4096], false));
        cache.index.lock().entries.values_mut().for_each(|entry| entry.probation = Some(Instant::now() - PAUSE));
        assert!((0..4).all(|job| cache.read(piece(job), 7, &mut [0])));
        (100..200).for_each(|job| cache.insert(piece(job), &[0; 4096], false));
        assert_eq!(disk.list(DIR).unwrap().len(), 10);
        assert!(!cache.touch(piece(4), false));
        assert_eq!([3, 4].map(|job| cache.bytes_of(piece(job).0)), [4096, 0]);
        assert_eq!(cache.index.lock().held.len(), 10);

        let (cache, mut out) = (DiskCache::open(disk.clone(), 10 * 4096).unwrap(), [0]);
        assert!((0..4).all(|job| cache.read(piece(job), 7, &mut out) && out == [job as u8]));
        DiskCache::open(disk.clone(), 3 * 4096).unwrap();
        assert_eq!(disk.list(DIR).unwrap().len(), 3);
    }
}
