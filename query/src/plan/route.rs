//! Chooses the backend that reads each tablet. A tablet is never split, so one backend sees all its rows.

use std::{cmp::Reverse, sync::Arc};

use hearth_catalog::{Catalog, Role, Table};
use hearth_rpc::{Backends, Search};
use hearth_types::{Error, NodeId, Result, Tablet};

/// Calling one more backend takes about as long as searching this many more rows does.
const SEARCH_ROWS_PER_BACKEND: u64 = 256 << 10;

#[derive(Clone, Debug)]
pub(super) struct Part {
    pub node: NodeId,
    pub tablets: Vec<Arc<Tablet>>,
    pub rows: u64,
}

impl Part {
    /// Its share of a search.
    pub fn of(&self, table: &Table, search: &Search) -> Search {
        let mut search = search.clone();
        // The rows that pass a filter could all be here.
        if let (hearth_rpc::Width::Recall { spread, is_whole, .. }, None) = (&mut search.ask.width, &search.read.filter)
        {
            let rows: u64 = search.read.tablets.iter().map(|tablet| tablet.rows()).sum();
            (*spread, *is_whole) = (rows as f64 / self.rows.max(1) as f64, rows == table.rows());
        }
        search.read.tablets = self.tablets.clone();
        search
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Width {
    /// Evenly over every backend that holds the rows.
    Wide,
    /// As few backends as a search of this size needs, and the least busy ones.
    Narrow,
}

pub(super) fn serving(catalog: &Catalog, backends: &Backends) -> Vec<NodeId> {
    catalog.nodes(Role::Backend).filter(|&node| backends.network.is_serving(node)).collect()
}

/// Leaves out tablets that have no rows and no history.
pub(super) fn assign(
    catalog: &Catalog,
    table: &Table,
    tablets: &[Arc<Tablet>],
    backends: &Backends,
    width: Width,
) -> Result<Vec<Part>> {
    let (serving, own) = (serving(catalog, backends), backends.network.node());
    let mut parts: Vec<_> = serving.iter().map(|&node| Part { node, tablets: Vec::new(), rows: 0 }).collect();
    for tablet in tablets.iter().filter(|tablet| tablet.rows() > 0 || table.history.contains_key(&tablet.id)) {
        check_readable(table, tablet, &serving)?;
        let preference = |part: &Part| {
            let files = tablet.segments.iter().flat_map(|segment| segment.hot_files());
            let held = files.filter(|file| table.holders(file.meta.name).contains(&part.node));
            let is_home = table.homes(tablet.id).contains(&part.node);
            let fit = Reverse((held.map(|file| file.meta.bytes).sum::<u64>(), is_home));
            match width {
                Width::Narrow if (1..SEARCH_ROWS_PER_BACKEND).contains(&part.rows) => (fit, 0, 0),
                Width::Narrow if part.node == own => (fit, 1 + part.rows, 0),
                Width::Narrow => (fit, 1 + part.rows, 1 + backends.remote(part.node).reads_in_flight()),
                Width::Wide => (fit, part.rows, 0),
            }
        };
        let part = match &mut parts[..] {
            [only] => only,
            parts => parts.iter_mut().min_by_key(|part| preference(part)).ok_or_else(|| no_backend(catalog))?,
        };
        part.tablets.push(tablet.clone());
        part.rows += tablet.rows();
    }
    parts.retain(|part| !part.tablets.is_empty());
    Ok(parts)
}

fn check_readable(table: &Table, tablet: &Tablet, serving: &[NodeId]) -> Result<()> {
    let hot = tablet.segments.iter().filter(|segment| segment.cooled.is_none());
    let mut holders = hot.map(|segment| table.holders(segment.file.name));
    let Some(holders) = holders.find(|holders| !holders.iter().any(|holder| serving.contains(holder))) else {
        return Ok(());
    };
    let (def, holders) = (&table.def, holders.iter().map(NodeId::to_string).collect::<Vec<_>>().join(", "));
    Err(Error::node_lost(format_args!(
        "Tablet {} of '{}.{}' has no replica on a live backend: it is on backend {holders}; see SHOW BACKENDS",
        tablet.id, def.database, def.name
    )))
}

pub fn no_backend(catalog: &Catalog) -> Error {
    match catalog.nodes(Role::Backend).next() {
        Some(_) => Error::node_lost("No backend is alive; see SHOW BACKENDS"),
        None => Error::unavailable("The cluster has no backend yet: start one with `hearth backend --join`"),
    }
}
