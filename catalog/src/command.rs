//! The entries of the catalog's log.

use std::sync::Arc;

use hearth_types::{
    CentroidsMeta, FileName, IndexFileMeta, IndexId, JobId, NodeId, Result, SegmentMeta, TableDef, TableId, TabletId,
    Version, tier::Tier,
};
use serde::{Deserialize, Serialize};

use crate::{
    AccountChange, Alter, Catalog, Copies, Counters, Lease, Member, PasswordHash, Replicate, Restore, Role, Standing,
    Storage, View, Write,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// The first commit. It makes the `default` database, and gives the founder the id 1.
    Found {
        cluster: u128,
        founder: Member,
    },
    /// Does nothing once root has a password.
    FirstRootPassword(PasswordHash),
    /// By the name of the account.
    Accounts(Vec<(String, Vec<AccountChange>)>),
    Join(Member),
    /// `None` takes the role away.
    SetStanding(NodeId, Role, Option<Standing>),
    CreateDatabase(String),
    DropDatabase(String),
    /// Ids in the definition are ignored, and given out when it is applied.
    CreateTable {
        def: Box<TableDef>,
        staged: Option<JobId>,
    },
    DropTables(Vec<TableId>),
    /// In order, so that tables can swap names.
    Alter(Vec<Alter>),
    Truncate(TableId, Option<Vec<TabletId>>),
    CreateView {
        database: String,
        name: String,
        view: View,
        replaces: bool,
    },
    DropViews(Vec<(String, String)>),
    ReserveAuto {
        table: TableId,
        first: u64,
        last: u64,
    },
    /// Changes nothing. Its version is a number that nobody else gets, from which row ids are made.
    ReserveRowIds,
    /// Opens a lease on new files. The job's id is this commit's version.
    BeginJob(Lease),
    AbortJobs(Vec<JobId>),
    Write(Write),
    Swap(Swap),
    Rehome(TableId, Vec<(TabletId, Vec<NodeId>)>),
    Replicate(Replicate),
    Storage(Storage),
    /// Forgets the keys that were recently written to a table. A write that began earlier then conflicts.
    ForgetKeys(TableId),
    /// Goes before a restore, so that no later commit repeats a version or an id of the backup.
    CountPast(Counters),
    Restore(Restore),
}

/// Replaces files without changing any rows, and ends the job. It is refused if any of its inputs has gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Swap {
    pub job: JobId,
    pub table: TableId,
    pub changes: Vec<Change>,
    pub copies: Copies,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    /// The segment holds the tail's pieces from `first` to the segment's version.
    Flush {
        tablet: TabletId,
        first: Version,
        segment: SegmentMeta,
    },
    Compact {
        tablet: TabletId,
        inputs: Vec<FileName>,
        outputs: Vec<SegmentMeta>,
        /// All the tablet's segments, if it has dropped tombstones that a row which arrived meanwhile may need.
        alone_with: Option<Vec<FileName>>,
    },
    /// From warm to cold, or back. No file changes.
    Retier {
        tablet: TabletId,
        segment: FileName,
        tier: Tier,
        warmed_at: Option<i64>,
    },
    Lists {
        tablet: TabletId,
        segment: FileName,
        lists: IndexFileMeta,
    },
    Centroids {
        index: IndexId,
        centroids: CentroidsMeta,
    },
    Calibration {
        index: IndexId,
        calibration: Arc<hearth_types::recall::Calibration>,
    },
    /// Adds a file to a tablet's history, in place of any that it was merged from.
    History {
        tablet: TabletId,
        inputs: Vec<FileName>,
        segment: SegmentMeta,
    },
    /// The change feed can no longer start before this version.
    ForgetChanges(Version),
    /// Forgets an index's centroids and lists.
    Unindex(IndexId),
}

impl Catalog {
    /// The catalog after the commit, or the reason that it is refused.
    pub fn apply(&self, version: Version, command: Command) -> Result<Catalog> {
        let mut next = self.clone();
        next.version = version;
        match command {
            Command::Found { cluster, founder } if self.members.is_empty() => {
                next.cluster = cluster;
                next.join(founder);
                next.create_database("default".into())?;
            }
            Command::Found { .. } => {}
            Command::FirstRootPassword(password) => Arc::make_mut(&mut next.accounts).set_first_root_password(password),
            Command::Accounts(all) => {
                let accounts = Arc::make_mut(&mut next.accounts);
                for (name, changes) in all {
                    changes.into_iter().try_for_each(|change| accounts.change(&name, change, version))?;
                }
            }
            Command::Join(member) => next.check_can_grow().map(|()| next.join(member))?,
            Command::SetStanding(node, role, standing) => next.set_standing(node, role, standing)?,
            Command::CreateDatabase(name) => next.create_database(name)?,
            Command::DropDatabase(name) => next.drop_database(&name)?,
            Command::CreateTable { def, staged } => next.create_table(*def, staged)?,
            Command::DropTables(tables) => tables.into_iter().try_for_each(|table| next.drop_table(table))?,
            Command::Alter(steps) => steps.into_iter().try_for_each(|alter| next.alter(alter))?,
            Command::Truncate(table, tablets) => next.truncate(table, tablets)?,
            Command::CreateView { database, name, view, replaces } => {
                next.create_view(&database, name, view, replaces)?
            }
            Command::DropViews(views) => {
                views.iter().try_for_each(|(database, name)| next.drop_view(database, name))?
            }
            Command::ReserveAuto { table, first, last } => next.reserve_auto(table, first, last)?,
            Command::ReserveRowIds => {}
            Command::BeginJob(lease) => next.begin_job(lease)?,
            Command::AbortJobs(jobs) => jobs.into_iter().for_each(|job| next.abort_job(job)),
            Command::Write(write) => next.write(write)?,
            Command::Swap(swap) => next.swap(swap)?,
            Command::Rehome(table, homes) => next.rehome(table, homes)?,
            Command::Replicate(replicate) => next.replicate(replicate)?,
            Command::Storage(command) => next.storage(command)?,
            Command::ForgetKeys(table) => next.forget_keys(table)?,
            Command::CountPast(counters) => next.count_past(counters),
            Command::Restore(restore) => next.restore(restore)?,
        }
        Ok(next)
    }
}
