//! A frontend's metrics. They come from the catalog at hand, so they are there without a quorum too.

use std::collections::BTreeMap;

use hearth_catalog::{Catalog, Role, Table};
use hearth_types::{NodeId, tier::Tier};

use super::{
    Page, process_metrics,
    schema::{bytes_in, indexed_rows},
};
use crate::{
    Frontend, Session,
    node::{Node, Phase},
};

/// Each has series of its own. The largest are chosen.
const TABLES_MAX: usize = 1_000;

impl Frontend {
    /// Those that name no table, user or address.
    pub fn metrics(&self, page: &mut Page) {
        let (node, catalog) = (&self.node, self.node.machine.current());
        process_metrics(page);
        let is_ready = *node.phase.borrow() == Phase::Serving && node.group.leader().is_some();
        page.gauge("hearth_ready", "Whether the node can serve.").sample(&[], u8::from(is_ready));
        let sessions = node.processes.list(None);
        let running = sessions.iter().filter(|session| session.statement.is_some());
        let longest = running.clone().map(|session| session.elapsed).max().unwrap_or_default();
        page.gauge("hearth_sessions", "Open SQL sessions.").sample(&[], sessions.len());
        page.gauge("hearth_running_statements", "Statements in progress.").sample(&[], running.count());
        page.gauge("hearth_longest_statement_seconds", "The age of the oldest.").sample(&[], longest.as_secs_f64());
        node.processes.history.metrics(page);

        page.gauge("hearth_leader", "Whether this frontend leads the Raft group.");
        page.sample(&[("group", "catalog")], u8::from(node.group.leads()));
        page.sample(&[("group", "state")], u8::from(node.state.group().leads()));
        page.gauge("hearth_catalog_version", "The last commit applied here.").sample(&[], catalog.version.0);
        page.gauge("hearth_jobs", "Large writes and background jobs in progress.").sample(&[], catalog.jobs.len());
        page.gauge("hearth_tail_bytes", "Rows that are only in the log.").sample(&[], catalog.tail_bytes);
        page.gauge("hearth_tail_limit_bytes", "Their limit.").sample(&[], node.options.tails_bytes_max);
        storage(page, &catalog);
        nodes(page, node, &catalog);
    }
}

fn storage(page: &mut Page, catalog: &Catalog) {
    let tables = || catalog.tables.values();
    page.gauge("hearth_tables", "Tables.").sample(&[], catalog.tables.len());
    page.gauge("hearth_segments", "Segments.").sample(&[], tables().flat_map(Table::segments).count());
    page.gauge("hearth_stored_bytes", "One copy of all rows.");
    for tier in Tier::ALL {
        page.sample(&[("tier", tier.name())], tables().map(|table| bytes_in(table, tier)).sum::<u64>());
    }
    let unindexed = tables().map(unindexed_rows).sum::<u64>();
    page.gauge("hearth_unindexed_rows", "Rows that a vector index has yet to cover.").sample(&[], unindexed);
}

fn unindexed_rows(table: &Table) -> u64 {
    table.def.indexes.iter().map(|index| table.rows().saturating_sub(indexed_rows(table, index))).sum()
}

fn nodes(page: &mut Page, node: &Node, catalog: &Catalog) {
    page.gauge("hearth_node_up", "Whether a node answers this frontend.");
    for (role, name) in [(Role::Frontend, "frontend"), (Role::Backend, "backend")] {
        for member in catalog.nodes(role) {
            let is_up = node.network.is_serving(member);
            page.sample(&[("node", &member.to_string()), ("role", name)], u8::from(is_up));
        }
    }
    let mut held: BTreeMap<NodeId, u64> = catalog.nodes(Role::Backend).map(|backend| (backend, 0)).collect();
    for table in catalog.tables.values() {
        for file in table.tablets.values().flat_map(|tablet| table.hot_files_of(tablet)) {
            for holder in table.holders(file.name) {
                held.entry(*holder).and_modify(|bytes| *bytes += file.bytes);
            }
        }
    }
    page.gauge("hearth_backend_stored_bytes", "The segments and indexes on a backend's disk.");
    held.iter().for_each(|(backend, bytes)| page.sample(&[("node", &backend.to_string())], bytes));
    page.gauge("hearth_backend_running_calls", "The calls from other nodes that a backend is serving.");
    for backend in held.into_keys() {
        let calls = node.network.peer(backend).map_or(0, |peer| peer.status.running_calls);
        page.sample(&[("node", &backend.to_string())], calls);
    }
}

impl Session {
    /// None, unless the user is an administrator.
    pub fn table_metrics(&self, page: &mut Page) {
        if !self.is_admin() {
            return;
        }
        let catalog = self.node().machine.current();
        let mut tables: Vec<_> = catalog.tables.values().filter(|table| table.def.state.is_none()).collect();
        tables.sort_by_cached_key(|table| std::cmp::Reverse(table.rows()));
        tables.truncate(TABLES_MAX);
        fn labels(table: &Table) -> [(&str, &str); 2] {
            [("database", &table.def.database), ("table", &table.def.name)]
        }
        page.gauge("hearth_table_rows", "Stored rows, with those replaced or deleted since the last compaction.");
        tables.iter().for_each(|table| page.sample(&labels(table), table.rows()));
        page.gauge("hearth_table_unindexed_rows", "Rows that the table's vector indexes have yet to cover.");
        for table in tables.iter().filter(|table| !table.def.indexes.is_empty()) {
            page.sample(&labels(table), unindexed_rows(table));
        }
        page.gauge("hearth_table_bytes", "One copy of the table's rows.");
        for table in tables {
            let [database, name] = labels(table);
            for tier in Tier::ALL {
                page.sample(&[database, name, ("tier", tier.name())], bytes_in(table, tier));
            }
        }
    }
}
