//! The catalog as a value, and look-ups in it.

use std::sync::Arc;

use hearth_types::{
    CentroidsMeta, Code, Error, FieldId, FileName, IndexId, JobId, NodeId, Partition, Result, SegmentMeta, TableDef,
    TableId, Tablet, TabletId, Version,
    lake::Lake,
    recall::Calibration,
    tier::{Resource, StoragePolicy},
    vector::Dims,
};
use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use crate::{Accounts, LakeKey, Lease, Member, conflicts::RecentKeys, labels::Labels};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Catalog {
    pub version: Version,
    /// Random, and the same in every node's data directory.
    pub cluster: u128,
    pub members: OrdMap<NodeId, Member>,
    /// A node with an id up to this that is not a member has been removed.
    pub last_node: NodeId,
    pub databases: OrdMap<String, Database>,
    pub tables: OrdMap<TableId, Table>,
    /// Replaced by each change, so what is derived from them is current while it has the same `Arc`.
    pub accounts: Arc<Accounts>,
    /// The open leases on new files.
    pub jobs: OrdMap<JobId, Lease>,
    /// The size of all tails together.
    pub tail_bytes: u64,
    /// Without the default one.
    pub resources: OrdMap<String, Arc<Resource>>,
    pub policies: OrdMap<String, StoragePolicy>,
    /// The folders that are this cluster's to write.
    pub lakes: OrdMap<LakeKey, Lake>,
    /// What is added to a log entry's index to give its version. A restore raises it.
    pub(crate) version_base: u64,
    /// Restored rows may have row ids from any earlier version.
    pub restored_at: Version,
    pub(crate) labels: Labels,
    pub(crate) recent_keys: RecentKeys,
    pub(crate) last_id: u64,
    /// In a writer's own view, the committed catalog beneath, held so that its files stay.
    #[serde(skip)]
    pub(crate) base: Option<Arc<Catalog>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Database {
    pub tables: OrdMap<String, TableId>,
    pub views: OrdMap<String, Arc<View>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Table {
    /// Replaced, never changed in place, so a cached plan is current while it holds the same `Arc`.
    pub def: Arc<TableDef>,
    pub tablets: OrdMap<TabletId, Arc<Tablet>>,
    /// The centroids that new segments are assigned to.
    pub centroids: OrdMap<IndexId, CentroidsMeta>,
    /// The latest of each index, which may be of earlier centroids.
    pub calibrations: OrdMap<IndexId, Arc<Calibration>>,
    /// The lengths of the vectors stored in each vector column.
    pub dims: OrdMap<FieldId, Dims>,
    pub homes: OrdMap<TabletId, Vec<NodeId>>,
    /// The holders of each of the table's files, in order of id.
    pub copies: OrdMap<FileName, Vec<NodeId>>,
    pub auto: AutoIncrement,
    /// By version. A file's version is at least that of any row that outranks one of its own. One that `supersedes` may
    /// have tombstones that held off late rows until then.
    pub history: OrdMap<TabletId, Vec<Arc<SegmentMeta>>>,
    /// The change feed has every commit after this.
    pub changes_after: Version,
    pub(crate) created_at: Version,
    /// The last commit that added rows.
    pub written_at: Version,
    /// Other engines would misread a file from before this: a column has since changed its type, or come with a value.
    pub reshaped_at: Version,
    /// A file from before this may hold a column that has been dropped.
    pub column_dropped_at: Version,
    /// The folders that it has cooled rows to, under any name.
    pub folders: OrdSet<LakeKey>,
    /// The clusters and tables that it was restored from, whose snapshots may have its rows.
    pub origins: Vec<(u128, TableId)>,
    /// Rows that were checked against an earlier definition may not fit.
    pub(crate) narrowed_at: Version,
    /// The keys that commits up to this one wrote have been forgotten.
    pub(crate) keys_known_after: Version,
}

/// Frontends reserve AUTO_INCREMENT values in blocks.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct AutoIncrement {
    /// The highest value reserved, and the highest that a committed write gave for itself.
    pub reserved: u64,
    pub given: u64,
    /// Blocks from before this TRUNCATE are void.
    pub reset_at: Version,
}

/// It is planned anew for each statement that uses it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct View {
    pub sql: String,
    /// The database of the names in it that state none.
    pub database: Option<String>,
    pub columns: Vec<String>,
    /// What the planner called each of the query's columns when the view was made.
    pub sources: Vec<String>,
}

impl Catalog {
    pub fn database(&self, name: &str) -> Result<&Database> {
        let unknown = || Error::coded(Code::UNKNOWN_DATABASE, format_args!("Unknown database '{name}'"));
        self.databases.get(name).ok_or_else(unknown)
    }

    pub fn table(&self, database: &str, name: &str) -> Result<&Table> {
        let unknown = || Error::coded(Code::UNKNOWN_TABLE, format_args!("Table '{database}.{name}' doesn't exist"));
        let Database { tables, views } = self.database(database)?;
        if views.contains_key(name) {
            return Err(Error::invalid(format_args!(
                "'{database}.{name}' is a view, and this statement needs a table"
            )));
        }
        self.table_by_id(*tables.get(name).ok_or_else(unknown)?)
    }

    pub fn view(&self, database: &str, name: &str) -> Option<&Arc<View>> {
        self.databases.get(database)?.views.get(name)
    }

    pub fn table_by_id(&self, id: TableId) -> Result<&Table> {
        self.tables.get(&id).ok_or_else(dropped)
    }

    pub(crate) fn table_mut(&mut self, id: TableId) -> Result<&mut Table> {
        self.tables.get_mut(&id).ok_or_else(dropped)
    }

    /// This snapshot, with the partitions that a later catalog's table has gained since, as empty ones.
    pub fn with_partitions_of(self: &Arc<Self>, later: &Table) -> Result<Arc<Self>> {
        let mut view = Self { base: self.base.clone().or(Some(self.clone())), ..Self::clone(self) };
        let table = view.table_mut(later.def.id)?;
        for &id in later.tablets.keys() {
            table.tablets.entry(id).or_insert_with(|| Arc::new(Tablet { id, ..Tablet::default() }));
            table.homes.entry(id).or_insert_with(|| later.homes(id).to_vec());
        }
        table.def = Arc::new(TableDef { partitions: later.def.partitions.clone(), ..TableDef::clone(&table.def) });
        Ok(Arc::new(view))
    }
}

fn dropped() -> Error {
    Error::coded(Code::UNKNOWN_TABLE, "The table was dropped while the statement ran")
}

impl Table {
    pub fn segments(&self) -> impl Iterator<Item = (TabletId, &Arc<SegmentMeta>)> {
        self.tablets.values().flat_map(|tablet| tablet.segments.iter().map(|segment| (tablet.id, segment)))
    }

    pub fn tablets_of<'a>(&'a self, partition: &'a Partition) -> impl Iterator<Item = &'a Arc<Tablet>> {
        partition.tablets.iter().filter_map(|id| self.tablets.get(id))
    }

    /// Includes replaced and deleted rows, until they are compacted away.
    pub fn rows(&self) -> u64 {
        self.tablets.values().map(|tablet| tablet.rows()).sum()
    }

    /// Whether every vector in the column must have the same length.
    pub fn has_fixed_dim(&self, field: FieldId) -> bool {
        self.def.declared_dim(field).is_some() || self.def.index_on(field).is_some()
    }

    /// That length, once it is known. An indexed column that declares none takes it from its first vector.
    pub fn fixed_dim(&self, field: FieldId) -> Option<u32> {
        let first = || self.def.index_on(field).and_then(|_| self.dims.get(&field)?.uniform());
        self.def.declared_dim(field).or_else(first)
    }

    /// Refuses vectors of mixed or wrong lengths in a column that needs one length.
    pub(crate) fn check_dims(&self, field: FieldId) -> Result<()> {
        let Some(stored) = self.dims.get(&field).filter(|_| self.has_fixed_dim(field)) else { return Ok(()) };
        let declared = self.def.declared_dim(field).map(|dim| Dims { min: dim, max: dim });
        let all = declared.map_or(*stored, |declared| declared.merge(*stored));
        if all.uniform().is_some() {
            return Ok(());
        }
        let (name, Dims { min, max }) = (&self.def.column(field).name, all);
        let message = format!("Column '{name}' needs vectors of one dimension, and would have from {min} to {max}");
        Err(Error::coded(Code::WRONG_VALUE, message))
    }
}
