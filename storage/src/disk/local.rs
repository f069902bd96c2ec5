//! A data directory on a real file system, owned by one process at a time.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use hearth_types::{
    Error, Result,
    system::{Reserve, check_room},
};

use super::{Disk, ReadFile, WriteFile, naming};

const LOCK_FILE: &str = "LOCK";

#[derive(Debug)]
pub struct LocalDisk {
    root: PathBuf,
    /// The kernel releases this lock however the process ends, so a crash leaves nothing to clean up.
    lock: File,
}

impl LocalDisk {
    /// Makes the directory if need be, and holds it until dropped.
    pub fn open(dir: &Path) -> Result<LocalDisk> {
        let refused = |reason: &dyn std::fmt::Display| {
            Error::unavailable(format_args!("cannot use the data directory {}: {reason}", dir.display()))
        };
        let root = std::path::absolute(dir).map_err(|error| refused(&error))?;
        create_ancestry(&root).map_err(|error| refused(&error))?;
        let lock = OpenOptions::new().write(true).create(true).truncate(false).open(root.join(LOCK_FILE));
        let lock = lock.map_err(|error| refused(&error))?;
        match lock.try_lock() {
            Ok(()) => Ok(LocalDisk { root, lock }),
            Err(TryLockError::WouldBlock) => Err(refused(&"it is in use by another Hearth process")),
            Err(TryLockError::Error(error)) => Err(refused(&error)),
        }
    }

    fn at<T>(&self, path: &str, call: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        call(&self.root.join(path)).map_err(|error| naming(path, error))
    }

    fn file(&self, path: &str, options: &OpenOptions) -> io::Result<Box<LocalFile>> {
        Ok(Box::new(LocalFile { file: self.at(path, |full| options.open(full))?, path: path.to_owned() }))
    }
}

impl Drop for LocalDisk {
    fn drop(&mut self) {
        // Closing is not enough while a child, forked but not yet executing, shares the descriptor.
        let _ = self.lock.unlock();
    }
}

/// Makes `dir` and its missing ancestors, syncing each new name.
pub(crate) fn create_ancestry(dir: &Path) -> io::Result<()> {
    let Some(parent) = dir.parent().filter(|_| !dir.is_dir()) else { return Ok(()) };
    create_ancestry(parent)?;
    fs::create_dir_all(dir)?;
    sync_names(parent)
}

pub(crate) fn sync_names(dir: &Path) -> io::Result<()> {
    File::open(dir)?.sync_all()
}

impl Disk for LocalDisk {
    fn create_dir(&self, dir: &str) -> io::Result<()> {
        // Synced even if it is there: an earlier process may have died between the two calls.
        self.at(dir, |full| fs::create_dir_all(full).and_then(|()| sync_names(&self.root)))
    }

    fn create(&self, path: &str) -> io::Result<Box<dyn WriteFile>> {
        Ok(self.file(path, OpenOptions::new().write(true).create_new(true))?)
    }

    fn reopen(&self, path: &str) -> io::Result<Box<dyn WriteFile>> {
        Ok(self.file(path, OpenOptions::new().write(true))?)
    }

    fn open(&self, path: &str) -> io::Result<Box<dyn ReadFile>> {
        Ok(self.file(path, OpenOptions::new().read(true))?)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.at(from, |full| fs::rename(full, self.root.join(to)))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        self.at(path, |full| fs::remove_file(full))
    }

    fn list(&self, dir: &str) -> io::Result<Vec<String>> {
        self.at(dir, |full| {
            let names = fs::read_dir(full)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
            let mut names = names.collect::<io::Result<Vec<_>>>()?;
            names.sort();
            Ok(names)
        })
    }

    fn sync_dir(&self, dir: &str) -> io::Result<()> {
        self.at(dir, sync_names)
    }
}

struct LocalFile {
    file: File,
    path: String,
}

impl LocalFile {
    fn named<T>(&self, result: io::Result<T>) -> io::Result<T> {
        result.map_err(|error| naming(&self.path, error))
    }
}

impl WriteFile for LocalFile {
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if self.path.split_once('/').is_some_and(|(dir, _)| [crate::files::DIR, crate::CACHE_DIR].contains(&dir)) {
            self.named(check_room(&self.file, bytes.len() as u64, Reserve::Half))?;
        }
        self.named(self.file.write_all_at(bytes, offset))
    }

    fn truncate(&mut self, size: u64) -> io::Result<()> {
        self.named(self.file.set_len(size))
    }

    fn sync(&mut self) -> io::Result<()> {
        self.named(self.file.sync_data())
    }
}

impl ReadFile for LocalFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.named(self.file.metadata())?.len())
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.named(self.file.read_exact_at(out, offset))
    }
}
