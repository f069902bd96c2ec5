//! Reads a file from the local copy and, where that is missing or fails a check, from another backend's.
//! A cooled file is read from its object alone.

use std::sync::OnceLock;

use hearth_types::{Error, FileMeta, FileName, Result, tier::Origin};

use crate::{Files, RemoteFile, disk::ReadFile, files::in_file, meter};

/// Passes bytes that are what was written.
pub(crate) type Check<'a> = &'a dyn Fn(&[u8]) -> Result<()>;

/// The other backends.
pub trait Peers: Send + Sync + 'static {
    /// Fills `out` from the first copy that passes `check`, blocking meanwhile. Returns false if every backend
    /// answered and none has one.
    fn read(&self, name: FileName, offset: u64, out: &mut [u8], check: Check) -> Result<bool>;
}

pub(crate) struct Replica {
    files: Files,
    pub name: FileName,
    meta: FileMeta,
    pub remote: Option<RemoteFile>,
    /// Every read tries to open it until one succeeds, since a replica is cached for longer than an I/O error lasts.
    local: OnceLock<Box<dyn ReadFile>>,
}

impl Replica {
    pub fn open(files: &Files, meta: &FileMeta, remote: Option<&RemoteFile>) -> Self {
        let local = remote.is_none().then(|| files.open_file(meta).ok()).flatten();
        Self {
            files: files.clone(),
            name: meta.name,
            meta: *meta,
            remote: remote.cloned(),
            local: local.map(OnceLock::from).unwrap_or_default(),
        }
    }

    fn local(&self) -> Result<&dyn ReadFile> {
        match self.local.get() {
            Some(file) => Ok(file.as_ref()),
            None => self.files.open_file(&self.meta).map(|file| self.local.get_or_init(|| file).as_ref()),
        }
    }

    pub fn is_local(&self) -> bool {
        match &self.remote {
            Some(file) => self.files.remote().is_ok_and(|remote| remote.has_cached(file)),
            None => self.local.get().is_some(),
        }
    }

    pub fn read(&self, offset: u64, out: &mut [u8], check: Check) -> Result<()> {
        if let Some(remote) = &self.remote {
            return self.files.remote()?.read(remote, offset, out, check);
        }
        meter::count(Origin::Hot, out.len() as u64);
        let local = self.local().and_then(|file| {
            file.read_at(offset, out).map_err(Error::from).and_then(|()| check(out)).map_err(in_file(self.name))
        });
        let Err(error) = local else { return Ok(()) };
        self.files.report_damage(self.name);
        match &self.files.peers {
            Some(peers) if peers.read(self.name, offset, out, check).map_err(|lost| lost.context(&error))? => Ok(()),
            _ => Err(error),
        }
    }
}
