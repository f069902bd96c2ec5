//! Where cooled rows live, and when rows cool.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{FileKind, FileName, TableDef, Version};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Tier {
    /// On the backends' disks.
    Hot,
    /// In an object store, and read through the disk cache.
    Warm,
    /// In an object store, and read by range.
    Cold,
}

impl Tier {
    pub const ALL: [Self; 3] = [Self::Hot, Self::Warm, Self::Cold];

    pub fn name(self) -> &'static str {
        ["hot", "warm", "cold"][self as usize]
    }
}

/// An object store, with the means to reach it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resource {
    pub name: String,
    /// The commit that last changed it.
    pub revision: Version,
    pub location: Location,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Location {
    /// A folder of the data directory, which only a cluster of one node can use.
    Own,
    /// An absolute path, at which every node sees the same directory.
    Directory(String),
    S3(Box<S3>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct S3 {
    /// `None` for Amazon's.
    pub endpoint: Option<String>,
    pub region: String,
    pub bucket: String,
    /// With no slash at either end.
    pub root: String,
    pub access_key: String,
    pub secret_key: Secret,
    pub session_token: Option<Secret>,
    pub is_path_style: Option<bool>,
    pub connections_max: u32,
    pub connect_timeout_ms: u32,
    pub request_timeout_ms: u32,
}

impl Default for S3 {
    fn default() -> Self {
        let (endpoint, bucket, root, access_key, secret_key, session_token, is_path_style) = Default::default();
        Self {
            endpoint,
            region: "us-east-1".into(),
            bucket,
            root,
            access_key,
            secret_key,
            session_token,
            is_path_style,
            connections_max: 256,
            connect_timeout_ms: 5_000,
            request_timeout_ms: 60_000,
        }
    }
}

/// Text that no log line can show by accident.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

impl Resource {
    /// The resource that is always there.
    pub const DEFAULT: &str = "default";

    pub fn own() -> Self {
        Self { name: Self::DEFAULT.into(), revision: Version::default(), location: Location::Own }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoragePolicy {
    pub resource: String,
    pub cooldown: Cooldown,
    /// The age at which rows go from warm to cold.
    pub archive_seconds: Option<u32>,
    /// Otherwise age counts from a row's write.
    pub ages_from_partition_end: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cooldown {
    AfterSeconds(u32),
    /// In Unix seconds.
    At(i64),
}

/// A table's folder in one resource. Other engines read it as a Delta and an Iceberg table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Folder {
    pub resource: Arc<Resource>,
    pub path: String,
    /// It is in every file's name, so that clusters never take each other's files for their own.
    pub cluster: u128,
}

impl Folder {
    pub fn of(table: &TableDef, resource: Arc<Resource>, cluster: u128) -> Self {
        Self { resource, path: Self::path_of(table), cluster }
    }

    pub fn path_of(table: &TableDef) -> String {
        format!("{}/{}", path_part(&table.database), path_part(&table.name))
    }

    pub fn is(&self, other: &Self) -> bool {
        self.path == other.path && self.resource.name == other.resource.name
    }

    /// A file's path within the folder. Delta's tools pass over a name that starts with an underscore.
    pub fn file(&self, name: FileName) -> String {
        let kind = if name.kind == FileKind::Segment { "data" } else { "_index" };
        format!("{kind}/{:032x}-{name}", self.cluster)
    }

    pub fn object(&self, name: FileName) -> Object {
        Object { resource: self.resource.clone(), key: format!("{}/{}", self.path, self.file(name)) }
    }

    /// The file that a key is, or is an unfinished upload of, if this cluster wrote it.
    pub fn name_in(&self, key: &str) -> Option<FileName> {
        let last = key.rsplit('/').next()?.strip_prefix(&format!("{:032x}-", self.cluster))?;
        FileName::parse(last.split('#').next()?)
    }
}

/// A name as one part of a path. The escape is not `%`, which some readers would decode.
pub fn path_part(name: &str) -> String {
    let escaped = |c: char| match c.is_alphanumeric() || "_-".contains(c) {
        true => c.to_string(),
        false => c.to_string().bytes().map(|byte| format!("~{byte:02X}")).collect(),
    };
    name.chars().map(escaped).collect()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Object {
    pub resource: Arc<Resource>,
    /// Below the resource's root.
    pub key: String,
}

/// Where a segment and its lists are once they have left the backends. Such a segment has no tombstone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cooled {
    pub folder: Folder,
    pub tier: Tier,
    /// When a statement last brought it back from cold, in Unix seconds. It ages anew from then.
    pub warmed_at: Option<i64>,
}

/// What some reads took from one place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    pub requests: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Hot,
    Cache,
    Warm,
    Cold,
}

impl Origin {
    pub const ALL: [Self; 4] = [Self::Hot, Self::Cache, Self::Warm, Self::Cold];

    pub fn name(self) -> &'static str {
        ["hot", "cache", "warm", "cold"][self as usize]
    }
}
