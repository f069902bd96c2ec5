//! Where SQL may read and write files: one local directory, and S3. Every call here blocks.

mod local;
mod s3;

use std::{collections::BTreeMap, path::PathBuf};

use glob::{MatchOptions, Pattern};
use hearth_types::{Error, Result, excerpt};

use crate::{File, Spool};

const FILES_MAX: usize = 10_000;
const MATCHING: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

#[derive(Clone, Debug, Default)]
pub struct Places {
    /// Without one, SQL has no local files.
    pub files_dir: Option<PathBuf>,
    pub spool_dir: PathBuf,
    /// Set in a build that has FAISS.
    pub faiss: Option<crate::faiss::NewWriter>,
}

/// A path, which may have wildcards, and the means to reach it.
pub struct Place {
    store: Store,
    path: String,
    spool_dir: PathBuf,
}

enum Store {
    Local(local::Directory),
    S3(s3::Bucket),
}

impl Places {
    pub fn local(&self, path: &str) -> Result<Place> {
        let root = self.files_dir.as_ref().ok_or_else(|| Error::invalid("This server has no --files-dir"))?;
        let (directory, path) = local::Directory::open(root, path.strip_prefix("file://").unwrap_or(path))?;
        Ok(Place { store: Store::Local(directory), path, spool_dir: self.spool_dir.clone() })
    }

    /// Local, unless the path has another scheme than `file`.
    pub fn any(&self, path: &str, properties: &mut BTreeMap<String, String>) -> Result<Place> {
        if !path.contains("://") || path.starts_with("file://") { self.local(path) } else { self.s3(path, properties) }
    }

    /// Takes the properties that are S3's out of `properties`.
    pub fn s3(&self, uri: &str, properties: &mut BTreeMap<String, String>) -> Result<Place> {
        let (bucket, path) = s3::Bucket::open(uri, properties)?;
        Ok(Place { store: Store::S3(bucket), path, spool_dir: self.spool_dir.clone() })
    }
}

fn too_many() -> Error {
    Error::invalid(format_args!("A pattern may stand for at most {FILES_MAX} files"))
}

/// The paths that `{a,b}` and `{1..3}` stand for.
fn alternatives(path: &str) -> Result<Vec<String>> {
    let (mut paths, mut rest) = (vec![String::new()], path);
    while let Some((before, (inner, after))) =
        rest.split_once('{').and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
    {
        let range = inner
            .split_once("..")
            .and_then(|(low, high)| Some((low.parse::<u32>().ok()?..=high.parse().ok()?, low.len())));
        let choices: Vec<_> = match range {
            Some((numbers, width)) => numbers.take(FILES_MAX + 1).map(|number| format!("{number:0width$}")).collect(),
            None => inner.split(',').map(str::to_owned).collect(),
        };
        if paths.len() * choices.len() > FILES_MAX {
            return Err(too_many());
        }
        paths =
            paths.iter().flat_map(|path| choices.iter().map(move |choice| format!("{path}{before}{choice}"))).collect();
        rest = after;
    }
    Ok(paths.into_iter().map(|path| path + rest).collect())
}

impl Place {
    pub fn path(&self) -> &str {
        &self.path
    }

    /// In order of their names. Matching nothing is an error, since it is more often a slip than an empty table.
    pub fn files(&self) -> Result<Vec<File>> {
        if self.path.len() > 1024 {
            return Err(Error::invalid("A path has at most 1024 bytes"));
        }
        let mut files = Vec::new();
        for path in alternatives(&self.path)? {
            let pattern = Pattern::new(&path)
                .map_err(|error| Error::invalid(format_args!("The path is not a valid pattern: {}", error.msg)))?;
            // The directory that every match is under.
            let base = path.find(['*', '?', '[']).map(|wild| &path[..path[..wild].rfind('/').unwrap_or(0)]);
            let mut keep = |file: File| {
                files.push(file);
                if files.len() > FILES_MAX { Err(too_many()) } else { Ok(()) }
            };
            let matches = |name: &str| name == path || pattern.matches_with(name, MATCHING);
            match &self.store {
                Store::Local(directory) => directory.list(&path, base, &matches, &self.spool_dir, &mut keep)?,
                Store::S3(bucket) => bucket.list(&path, base, &matches, &self.spool_dir, &mut keep)?,
            }
        }
        files.sort_by(|a, b| a.name.cmp(&b.name));
        files.dedup_by(|a, b| a.name == b.name);
        if files.is_empty() {
            return Err(Error::invalid(format_args!("No file matches '{}'", excerpt(&self.url(&self.path), 200))));
        }
        Ok(files)
    }

    pub fn url(&self, path: &str) -> String {
        match &self.store {
            Store::Local(directory) => format!("file://{}/{path}", directory.root.display()),
            Store::S3(bucket) => format!("s3://{}/{path}", bucket.name),
        }
    }

    pub fn spool(&self) -> Spool {
        Spool::new(&self.spool_dir)
    }

    /// Lets a writer fail before it has done its work.
    pub fn check_free(&self, path: &str) -> Result<()> {
        let exists = match &self.store {
            Store::Local(directory) => directory.exists(path)?,
            Store::S3(bucket) => bucket.exists(path)?,
        };
        if exists { Err(exists_already(&self.url(path))) } else { Ok(()) }
    }

    /// The file appears whole or not at all.
    pub fn create(&self, path: &str, contents: &File) -> Result<()> {
        self.check_free(path)?;
        match &self.store {
            Store::Local(directory) => directory.create(path, contents),
            Store::S3(bucket) => bucket.create(path, contents),
        }
    }
}

fn exists_already(name: &str) -> Error {
    Error::coded(hearth_types::Code(1086), format_args!("File '{name}' already exists"))
}
