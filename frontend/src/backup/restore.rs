//! Copies a snapshot's files to the backends under new names, and then makes all its tables in one commit.

use std::{collections::HashMap, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use hearth_catalog::{Catalog, Command, ROOT, Restore, Role, Storage, Table};
use hearth_query::statement::{Snapshot, Warning};
use hearth_types::{Code, Error, FileMeta, FileName, Result, StoredFile, TableDef, failpoint, tier::StoragePolicy};

use super::{Contents, Shelf, Summary};
use crate::{
    cluster,
    job::Job,
    maintenance::{FILES_AT_ONCE, stored_files},
    node::Node,
};

fn redefine(table: &mut Table, change: impl FnOnce(&mut TableDef)) {
    change(Arc::make_mut(&mut table.def));
}

/// Keeps what the statement asks for, under the names that it gives.
fn choose(contents: &mut Contents, summary: &Summary, request: &Snapshot, warnings: &mut Vec<Warning>) -> Result<()> {
    let Some(target) = &request.database else {
        let of_one =
            |name| Error::invalid(format_args!("Snapshot '{}' is of database '{name}', and not GLOBAL", summary.label));
        return summary.database.as_ref().map(of_one).map_or(Ok(()), Err);
    };
    // Of a global snapshot, the database of the same name.
    let source = summary.database.as_ref().unwrap_or(target);
    if !contents.databases.contains(source) {
        return Err(Error::coded(
            Code::UNKNOWN_DATABASE,
            format_args!("Snapshot '{}' has no database '{source}'", summary.label),
        ));
    }
    (contents.databases, contents.accounts, contents.state) = (vec![target.clone()], None, None);
    contents.tables.retain(|table| table.def.database == *source);
    contents.views.retain(|(database, ..)| database == source && request.tables.is_empty());
    if !request.tables.is_empty() {
        let named = |(name, new_name): &(String, String)| {
            let missing = || {
                Error::coded(Code::UNKNOWN_TABLE, format_args!("Snapshot '{}' has no table '{name}'", summary.label))
            };
            let mut table = contents.tables.iter().find(|table| table.def.name == *name).ok_or_else(missing)?.clone();
            redefine(&mut table, |def| def.name.clone_from(new_name));
            Ok(table)
        };
        contents.tables = request.tables.iter().map(named).collect::<Result<_>>()?;
    }
    contents.tables.iter_mut().for_each(|table| redefine(table, |def| def.database.clone_from(target)));
    for (database, name, view) in &mut contents.views {
        if source != target && view.sql.replace(['`', ' '], "").contains(&format!("{source}.")) {
            warnings
                .push(Warning::new(format!("View '{name}' names the database '{source}', and still reads that one")));
        }
        database.clone_from(target);
        view.database.iter_mut().filter(|name| *name == source).for_each(|name| name.clone_from(target));
    }
    Ok(())
}

/// Makes the policies that the tables use, where their resources are here. A table loses any other.
async fn settle_policies(
    node: &Node,
    contents: &mut Contents,
    is_global: bool,
    warnings: &mut Vec<Warning>,
) -> Result<()> {
    for (name, policy) in &contents.policies {
        let (catalog, name) = (node.machine.current(), Some(name.clone()));
        let uses =
            |def: &TableDef| def.storage_policy == name || def.partitions.iter().any(|it| it.storage_policy == name);
        let is_wanted = is_global || contents.tables.iter().any(|table| uses(&table.def));
        let Some(wanted) = name.clone().filter(|name| is_wanted && catalog.policy(name).is_err()) else { continue };
        if catalog.writable_resource(&policy.resource).is_ok() {
            let policy = StoragePolicy::clone(policy);
            node.commit(Command::Storage(Storage::SetPolicy { name: wanted, policy, replaces: false })).await?;
            continue;
        }
        let why = format!("there is no resource '{}' to cool to", policy.resource);
        warnings
            .push(Warning::new(format!("Storage policy '{wanted}' is not restored, and its tables stay hot: {why}")));
        for table in &mut contents.tables {
            redefine(table, |def| {
                let own = def.partitions.iter_mut().map(|partition| &mut partition.storage_policy);
                own.chain([&mut def.storage_policy]).filter(|used| **used == name).for_each(|used| *used = None);
            });
        }
    }
    Ok(())
}

fn rename_files(table: &mut Table, names: &HashMap<FileName, FileName>) {
    let rename = |file: &mut FileMeta| file.name = names[&file.name];
    for index in table.centroids.keys().copied().collect::<Vec<_>>() {
        rename(&mut table.centroids[&index].file);
    }
    for id in table.tablets.keys().copied().collect::<Vec<_>>() {
        for segment in Arc::make_mut(&mut table.tablets[&id]).segments.iter_mut().map(Arc::make_mut) {
            rename(&mut segment.file);
            segment.indexes.iter_mut().flat_map(|lists| [&mut lists.file, &mut lists.centroids.file]).for_each(rename);
        }
    }
}

fn check_names(catalog: &Catalog, contents: &Contents) -> Result<()> {
    let tables = contents.tables.iter().map(|table| (&table.def.database, &table.def.name));
    let names = tables.chain(contents.views.iter().map(|(database, name, _)| (database, name)));
    let mut taken = names.filter(|(database, _)| catalog.databases.contains_key(*database));
    taken.try_for_each(|(database, name)| catalog.check_name_is_free(database, name))
}

/// The request has a database unless it is global.
pub(crate) async fn restore(node: &Arc<Node>, request: &Snapshot, warnings: &mut Vec<Warning>) -> Result<()> {
    let shelf = Shelf::open(node, node.snapshot().await?.resource(&request.resource)?).await?;
    let summary = shelf.summary(&request.label)?;
    let mut contents = shelf.contents(node, summary).await?;
    choose(&mut contents, summary, request, warnings)?;
    check_names(&node.machine.current(), &contents)?;
    if contents.state.is_some() {
        node.state.check_is_empty().await?;
    }
    node.commit(Command::CountPast(contents.counters)).await?;

    let (job, mut downloads) = (Job::begin(node).await?, Vec::new());
    let catalog = node.machine.current();
    let everywhere: Vec<_> = catalog.active(Role::Backend).collect();
    for table in &mut contents.tables {
        let copies = table.def.replication_num;
        table.origins.push((summary.cluster, table.def.id));
        table.homes = table.tablets.keys().map(|&tablet| (tablet, catalog.first_homes(tablet, copies))).collect();
        let mut names = HashMap::new();
        for (file, tablet) in stored_files(table) {
            let name = *names.entry(file.meta.name).or_insert_with(|| job.new_file(file.meta.name.kind));
            let (from, homes) =
                (shelf.file(summary.cluster, file.meta.name), tablet.map_or(&everywhere[..], |it| table.homes(it)));
            downloads.push(job.download(
                homes.to_vec(),
                copies,
                StoredFile { meta: FileMeta { name, ..file.meta }, ..file },
                from,
            ));
        }
        rename_files(table, &names);
    }
    drop(catalog);
    stream::iter(downloads).buffer_unordered(FILES_AT_ONCE).try_collect::<()>().await?;
    failpoint::reach("downloaded").await;

    settle_policies(node, &mut contents, request.is_global, warnings).await?;
    let Contents { databases, tables, views, accounts, state, .. } = contents;
    if let Some(state) = state {
        node.state.import(state).await?;
    }
    for name in accounts.iter().flat_map(|accounts| node.machine.current().accounts.clashes(accounts)) {
        warnings.push(Warning::new(match name {
            ROOT => "root keeps the password that it has in this cluster".into(),
            _ => format!("'{name}' stays as it is in this cluster, and no restored user gets it as a role"),
        }));
    }
    job.commit(|job, copies| Command::Restore(Restore { job, databases, tables, views, accounts, copies })).await?;
    // If this fails, session state's leader does it later.
    let _ = cluster::state::publish_lifetimes(node, &node.machine.current()).await;
    Ok(())
}
