//! Backups. A *snapshot* is the catalog's own description of some tables as of one version, with a copy of their files.
//!
//! ```text
//! hearth.backups/snapshots/LABEL        its summary, written last
//! hearth.backups/files/CLUSTER/...      its contents, and the files, which that cluster's snapshots share
//! ```

mod restore;
mod shelf; // The snapshots in a resource.

use std::{collections::HashSet, sync::Arc};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use hearth_catalog::{Accounts, Catalog, Command, Counters, Lease, Table, View};
use hearth_query::statement::{Snapshot, Warning};
use hearth_types::{
    Code, Error, JobId, Result, failpoint,
    tier::{Location, StoragePolicy},
};
pub(crate) use restore::restore;
use serde::{Deserialize, Serialize};
pub(crate) use shelf::{Shelf, Summary};

use crate::{
    job::Job,
    maintenance::{self, FILES_AT_ONCE, Maintain, stored_files},
    node::Node,
};

#[derive(Serialize, Deserialize)]
struct Contents {
    counters: Counters,
    databases: Vec<String>,
    /// As if every segment were hot, so with no resource's keys.
    tables: Vec<Table>,
    views: Vec<(String, String, View)>,
    policies: Vec<(String, StoragePolicy)>,
    accounts: Option<Arc<Accounts>>,
    state: Option<Bytes>,
}

/// Only one backup or drop runs at a time, since snapshots share files.
async fn begin(node: &Arc<Node>) -> Result<Job> {
    Job::begin_with(node, Lease { backs_up: true, ..Lease::default() }).await
}

async fn finish(job: Job) -> Result<()> {
    job.commit(|job, _| Command::AbortJobs(vec![job])).await.map(drop)
}

async fn check_is_open(node: &Node, job: JobId) -> Result<()> {
    let is_open = node.snapshot().await?.jobs.contains_key(&job);
    is_open
        .then_some(())
        .ok_or_else(|| Error::conflict("The frontend lost touch with the cluster meanwhile; try again"))
}

fn chosen<'a>(catalog: &'a Catalog, request: &Snapshot) -> Result<(Vec<String>, Vec<&'a Table>)> {
    let databases: Vec<_> = match &request.database {
        Some(name) => catalog.database(name).map(|_| vec![name.clone()])?,
        None => catalog.databases.keys().cloned().collect(),
    };
    let tables = match &request.tables[..] {
        [] => databases
            .iter()
            .flat_map(|name| catalog.databases[name].tables.values())
            .map(|id| catalog.table_by_id(*id))
            .collect(),
        named => named
            .iter()
            .map(|(name, _)| name)
            .collect::<HashSet<_>>()
            .into_iter()
            .map(|name| catalog.table(&databases[0], name))
            .collect::<Result<_>>(),
    };
    Ok((databases, tables?))
}

fn as_hot(table: &Table) -> Table {
    let mut table = table.clone();
    table.history.clear();
    for id in table.tablets.keys().copied().collect::<Vec<_>>() {
        Arc::make_mut(&mut table.tablets[&id]).segments.iter_mut().for_each(|it| Arc::make_mut(it).cooled = None);
    }
    table
}

/// The request has a database unless it is global.
pub(crate) async fn backup(node: &Arc<Node>, request: &Snapshot, warnings: &mut Vec<Warning>) -> Result<Summary> {
    let resource = node.snapshot().await?.writable_resource(&request.resource)?;
    let job = begin(node).await?;
    let shelf = Shelf::open(node, resource.clone()).await?;
    if shelf.has(&request.label) {
        let message = format!("Resource '{}' already has a snapshot '{}'", resource.name, request.label);
        return Err(Error::coded(Code::STORAGE_EXISTS, message));
    }
    // Whatever tails are left must fit in the one commit that restores them.
    let ids: Vec<_> = chosen(&node.machine.current(), request)?.1.iter().map(|table| table.def.id).collect();
    for table in ids {
        maintenance::run(node, Maintain::Flush(table)).await?;
    }
    let (state, catalog) = match request.is_global {
        true => node.state.export(|| node.snapshot()).await.map(|(state, catalog)| (Some(state), catalog))?,
        false => (None, node.snapshot().await?),
    };
    let (databases, tables) = chosen(&catalog, request)?;

    let (mut files, mut uploads, mut summary) = (Vec::new(), Vec::new(), Summary::new(request, &catalog, job.id));
    for table in &tables {
        summary.add_table(table);
        let is_current =
            |(file, _): &(hearth_types::StoredFile, _)| !table.history().any(|(_, old)| old.file == file.meta);
        files.extend(
            stored_files(table)
                .into_iter()
                .filter(is_current)
                .map(|(file, _)| (file, table.holders(file.meta.name), None)),
        );
        for (segment, at) in table.segments().filter_map(|(_, segment)| Some((segment, segment.cooled.as_ref()?))) {
            files.extend(segment.own_files().map(|file| (file, &[][..], Some(at.folder.object(file.meta.name)))));
        }
    }
    let shared = files.iter().filter(|_| !request.is_full).map(|(file, ..)| file.meta).collect();
    let kept = shelf.kept_files(node, catalog.cluster, shared).await?;
    for (file, holders, from) in files {
        let (is_new, to) = (!kept.contains(&file.meta.name), shelf.file(catalog.cluster, file.meta.name));
        summary.add_file(&file.meta, is_new);
        uploads.extend(is_new.then(|| job.upload(holders, file, from, to)));
    }
    stream::iter(uploads).buffer_unordered(FILES_AT_ONCE).try_collect::<()>().await?;
    failpoint::reach("backed-up").await;

    let views = databases.iter().filter(|_| request.tables.is_empty()).flat_map(|database| {
        catalog.databases[database].views.iter().map(|(name, view)| (database.clone(), name.clone(), View::clone(view)))
    });
    let contents = Contents {
        counters: catalog.counters(),
        views: views.collect(),
        tables: tables.iter().map(|table| as_hot(table)).collect(),
        policies: catalog.policies.clone().into_iter().collect(),
        accounts: request.is_global.then(|| catalog.accounts.clone()),
        databases,
        state,
    };
    check_is_open(node, job.id).await?;
    shelf.put(node, &summary, &contents).await?;

    if let Some(table) = tables.iter().find(|table| table.def.state.is_some() && !request.is_global) {
        let why = "its rows are session state, which only a GLOBAL snapshot has";
        warnings.push(Warning::new(format!("Only the definition of '{}' is in the snapshot: {why}", table.def.name)));
    }
    if resource.location == Location::Own {
        warnings.push(Warning::new(
            "The default resource is in the data directory, so this snapshot would be lost with it",
        ));
    }
    let swept = async { Shelf::open(node, resource).await?.sweep(node, job.id).await }.await;
    warnings.extend(swept.err().map(|error| error.context("The files of unfinished backups were not deleted").into()));
    finish(job).await.map(|()| summary)
}

pub(crate) async fn drop_snapshot(node: &Arc<Node>, resource: &str, label: &str) -> Result<()> {
    let resource = node.snapshot().await?.resource(resource)?;
    let job = begin(node).await?;
    let mut shelf = Shelf::open(node, resource).await?;
    shelf.remove(node, label).await?;
    shelf.sweep(node, job.id).await?;
    finish(job).await
}
