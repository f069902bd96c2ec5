//! A file's bytes, by range, wherever they are. A file can be read any number of times.
//!
//! Uploads wait in unnamed files, which the system removes however the process ends. So their size costs page cache,
//! not heap, a slow sender holds no decoder, and a load that loses a race can start again.

use std::{
    fs,
    io::{self, Read, Write},
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use bytes::{Buf, Bytes};
use hearth_types::{Error, Result, system};
use memmap2::{Mmap, MmapOptions, UncheckedAdvice};

/// A longer range is mapped, not put on the heap.
const HEAP_BYTES_MAX: u64 = 8 << 20;
/// A spool holds this much before it writes.
const PENDING_BYTES_MAX: usize = 1 << 20;

pub(crate) trait Source: Send + Sync {
    fn read(&self, range: Range<u64>) -> Result<Bytes>;

    /// How much to ask for at a time.
    fn step_bytes(&self) -> u64 {
        1 << 20
    }

    /// The file, if nothing can change it.
    fn private(&self) -> Option<&fs::File> {
        None
    }
}

impl Source for Bytes {
    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        Ok(self.slice(range.start as usize..range.end as usize))
    }
}

pub(crate) struct OnDisk {
    pub file: fs::File,
    pub is_private: bool,
}

impl Source for OnDisk {
    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.file.read_exact_at(&mut bytes, range.start).map_err(Error::unavailable)?;
        Ok(bytes.into())
    }

    fn private(&self) -> Option<&fs::File> {
        self.is_private.then_some(&self.file)
    }
}

#[derive(Clone)]
pub struct File {
    /// For messages, and as a hint of the format. It may be empty.
    pub name: Arc<str>,
    source: Arc<dyn Source>,
    range: Range<u64>,
    pub(crate) spool_dir: Arc<Path>,
    /// Shared with its parts.
    bytes_read: Arc<AtomicU64>,
}

impl File {
    pub(crate) fn new(name: &str, source: impl Source + 'static, bytes: u64, spool_dir: &Path) -> Self {
        let (name, source, spool_dir) = (name.into(), Arc::new(source), spool_dir.into());
        Self { name, source, range: 0..bytes, spool_dir, bytes_read: Arc::default() }
    }

    pub fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Counts every reading, for a progress bar.
    pub fn counting(self, bytes_read: Arc<AtomicU64>) -> Self {
        Self { bytes_read, ..self }
    }

    pub fn part(&self, name: &str, range: Range<u64>) -> Result<Self> {
        Ok(Self { name: name.into(), range: self.within(range)?, ..self.clone() })
    }

    fn within(&self, range: Range<u64>) -> Result<Range<u64>> {
        if range.start > range.end || range.end > self.bytes() {
            return Err(Error::invalid("it is truncated or damaged: it refers to bytes past its end"));
        }
        Ok(self.range.start + range.start..self.range.start + range.end)
    }

    /// For short ranges.
    pub fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let range = self.within(range)?;
        self.bytes_read.fetch_add(range.end - range.start, Relaxed);
        if range.is_empty() { Ok(Bytes::new()) } else { self.source.read(range) }
    }

    pub(crate) fn head(&self, bytes: u64) -> Result<Bytes> {
        self.read(0..bytes.min(self.bytes()))
    }

    pub(crate) fn block(&self, range: Range<u64>) -> Result<Block> {
        let inner = self.within(range.clone())?;
        let bytes = inner.end - inner.start;
        if bytes <= HEAP_BYTES_MAX {
            return Ok(Block { bytes: self.read(range)?, map: None });
        }
        // Another program may shorten a file of its own, and reading its mapping would then kill this process.
        let Some(file) = self.source.private() else {
            return self.copy(self.part("", range)?.reader())?.block(0..bytes);
        };
        self.bytes_read.fetch_add(bytes, Relaxed);
        // SAFETY: the file has no name, and nothing writes to it after its spool has finished.
        let map = Mapping(Arc::new(unsafe { MmapOptions::new().offset(inner.start).len(bytes as usize).map(file) }?));
        Ok(Block { bytes: Bytes::from_owner(map.clone()), map: Some(map) })
    }

    pub(crate) fn reader(&self) -> impl Read + use<> {
        Reader { file: self.clone(), at: 0, ahead: Bytes::new() }
    }

    /// A file of this name, with other contents.
    pub(crate) fn copy(&self, mut contents: impl Read) -> Result<Self> {
        let mut spool = Spool::new(&self.spool_dir);
        io::copy(&mut contents, &mut spool).map_err(read_error)?;
        Ok(Self { name: self.name.clone(), ..spool.finish()? })
    }
}

/// Keeps one of our errors that travelled through a `Read`.
pub(crate) fn read_error(error: io::Error) -> Error {
    let ours = error.get_ref().and_then(|inner| Error::find_in(inner)).cloned();
    ours.unwrap_or_else(|| Error::invalid(format_args!("it is truncated or damaged: {error}")))
}

struct Reader {
    file: File,
    at: u64,
    ahead: Bytes,
}

impl Read for Reader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.ahead.is_empty() {
            let end = self.file.bytes().min(self.at + self.file.source.step_bytes());
            self.ahead = self.file.read(self.at..end).map_err(io::Error::other)?;
            self.at = end;
        }
        (&mut self.ahead).reader().read(out)
    }
}

#[derive(Clone)]
struct Mapping(Arc<Mmap>);

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

#[derive(Clone)]
pub(crate) struct Block {
    pub bytes: Bytes,
    map: Option<Mapping>,
}

impl Block {
    /// Takes the pages read so far out of the process's resident set.
    pub fn release_pages(&self) {
        if let Some(Mapping(map)) = &self.map {
            // SAFETY: the mapping is shared and read-only, so a released page reads back from the file unchanged.
            let _ = unsafe { map.unchecked_advise(UncheckedAdvice::DontNeed) };
        }
    }
}

/// A file in the making. A small one never reaches the disk.
pub struct Spool {
    dir: PathBuf,
    pending: Vec<u8>,
    file: Option<fs::File>,
    bytes: u64,
}

impl Spool {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), pending: Vec::new(), file: None, bytes: 0 }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Waits for the disk on another thread.
    pub async fn append(mut self, bytes: &[u8]) -> Result<Self> {
        if !self.hold(bytes) {
            return Ok(self);
        }
        tokio::task::spawn_blocking(|| self.spill().map(|()| self)).await.map_err(Error::internal)?
    }

    /// Whether it is time to spill.
    fn hold(&mut self, bytes: &[u8]) -> bool {
        self.pending.extend_from_slice(bytes);
        self.bytes += bytes.len() as u64;
        self.pending.len() >= PENDING_BYTES_MAX
    }

    fn spill(&mut self) -> Result<()> {
        let no_room = |error| Error::unavailable(format_args!("cannot keep the file in the data directory: {error}"));
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(&self.dir).map_err(no_room)?),
        };
        system::check_room(file, self.pending.len() as u64, system::Reserve::Whole).map_err(no_room)?;
        file.write_all(&self.pending).map(|()| self.pending.clear()).map_err(no_room)
    }

    pub fn finish(mut self) -> Result<File> {
        if self.file.is_some() {
            self.spill()?;
        }
        Ok(match self.file {
            Some(file) => File::new("", OnDisk { file, is_private: true }, self.bytes, &self.dir),
            None => File::new("", Bytes::from(self.pending), self.bytes, &self.dir),
        })
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.hold(bytes) {
            self.spill().map_err(io::Error::other)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
