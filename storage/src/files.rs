//! The folder of immutable files that a backend holds.

use std::{collections::BTreeSet, io, ops::Range, sync::Arc};

use hearth_types::{Error, FileMeta, FileName, Result};
use parking_lot::Mutex;

use crate::{
    Peers, Remote, RemoteFile,
    disk::{Disk, ReadFile, WriteFile},
    envelope::UNFINISHED_SUFFIX,
    replica::{Check, Replica},
};

pub(crate) const DIR: &str = "data";

#[derive(Clone)]
pub struct Files {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) peers: Option<Arc<dyn Peers>>,
    remote: Option<Arc<Remote>>,
    damaged: Arc<Mutex<BTreeSet<FileName>>>,
}

pub(crate) fn path(name: FileName) -> String {
    format!("{DIR}/{name}")
}

/// Names the file in an error.
pub(crate) fn in_file<E: Into<Error>>(name: FileName) -> impl Fn(E) -> Error {
    move |error| error.into().context(format_args!("file {}", path(name)))
}

impl Files {
    pub fn open(disk: Arc<dyn Disk>) -> Result<Self> {
        disk.create_dir(DIR)?;
        for unfinished in disk.list(DIR)?.iter().filter(|name| name.ends_with(UNFINISHED_SUFFIX)) {
            disk.remove(&format!("{DIR}/{unfinished}"))?;
        }
        Ok(Self { disk, peers: None, remote: None, damaged: Arc::default() })
    }

    /// Reads that the local copies cannot serve go to these.
    pub fn with_peers(self, peers: Arc<dyn Peers>) -> Self {
        Self { peers: Some(peers), ..self }
    }

    pub fn with_remote(self, remote: Remote) -> Self {
        Self { remote: Some(Arc::new(remote)), ..self }
    }

    pub fn remote(&self) -> Result<&Remote> {
        self.remote.as_deref().ok_or_else(|| Error::internal("these files have no object stores"))
    }

    pub(crate) fn without_peers(&self) -> Self {
        Self { peers: None, ..self.clone() }
    }

    /// Files that were asked for and are missing here, or unreadable. Not all of them are meant to be here.
    pub fn damaged(&self) -> Vec<FileName> {
        self.damaged.lock().iter().copied().collect()
    }

    pub fn report_damage(&self, name: FileName) {
        self.damaged.lock().insert(name);
    }

    pub(crate) fn forget_damage(&self, name: FileName) {
        self.damaged.lock().remove(&name);
    }

    pub fn list(&self) -> Result<Vec<FileName>> {
        Ok(self.disk.list(DIR)?.iter().filter_map(|name| FileName::parse(name)).collect())
    }

    /// Not synced: a file that comes back after a power cut is collected again.
    pub fn remove(&self, name: FileName) -> Result<()> {
        self.forget_damage(name);
        match self.disk.remove(&path(name)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(in_file(name)(error)),
            _ => Ok(()),
        }
    }

    /// Durably writes a file that is always read whole.
    pub fn write(&self, name: FileName, bytes: &[u8]) -> Result<FileMeta> {
        let mut file = self.create(name)?;
        file.write_at(0, bytes).map_err(in_file(name))?;
        self.seal(name, file.as_mut())?;
        Ok(FileMeta { name, bytes: bytes.len() as u64, checksum: crc32fast::hash(bytes) })
    }

    /// Reads from `offset` to the end, which is the part of the file that its checksum covers.
    pub fn read(&self, meta: &FileMeta, remote: Option<&RemoteFile>, offset: u64) -> Result<Vec<u8>> {
        let check = |bytes: &[u8]| match crc32fast::hash(bytes) == meta.checksum {
            true => Ok(()),
            false => Err(Error::corrupt("damaged: its checksum is wrong")),
        };
        self.read_range(meta, remote, offset..meta.bytes, &check)
    }

    /// From the first copy in which they pass `check`.
    pub fn read_range(
        &self,
        meta: &FileMeta,
        remote: Option<&RemoteFile>,
        range: Range<u64>,
        check: Check,
    ) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        Replica::open(self, meta, remote).read(range.start, &mut bytes, check)?;
        Ok(bytes)
    }

    /// Some of the local copy as it is, for a peer, which checks it.
    pub fn read_unchecked(&self, name: FileName, offset: u64, bytes: usize) -> Result<Vec<u8>> {
        let file = self.disk.open(&path(name))?;
        if offset.saturating_add(bytes as u64) > file.size()? {
            return Err(in_file(name)(Error::corrupt("it is cut short")));
        }
        let mut out = vec![0; bytes];
        file.read_at(offset, &mut out)?;
        Ok(out)
    }

    pub(crate) fn create(&self, name: FileName) -> Result<Box<dyn WriteFile>> {
        self.disk.create(&path(name)).map_err(in_file(name))
    }

    /// Makes the file's bytes and its name survive a power cut.
    pub(crate) fn seal(&self, name: FileName, file: &mut dyn WriteFile) -> Result<()> {
        file.sync().and_then(|()| self.disk.sync_dir(DIR)).map_err(in_file(name))
    }

    pub(crate) fn open_file(&self, meta: &FileMeta) -> Result<Box<dyn ReadFile>> {
        let file = self.disk.open(&path(meta.name)).map_err(in_file(meta.name))?;
        let size = file.size().map_err(in_file(meta.name))?;
        if size != meta.bytes {
            let error = Error::corrupt(format_args!("damaged: it has {size} bytes and should have {}", meta.bytes));
            return Err(in_file(meta.name)(error));
        }
        Ok(file)
    }
}
