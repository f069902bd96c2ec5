//! CREATE TABLE in its three forms, and CREATE VIEW.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast;
use futures::TryStreamExt;
use hearth_catalog::{Catalog, Command, Lease, Need, View};
use hearth_query::{
    rows::due_partitions,
    statement::{self, TableName},
    text::redact,
};
use hearth_types::{Code, Error, Result, TableDef};

use super::{Run, ddl::replication_warning};
use crate::{
    job::Job,
    write::{Draft, Intent, Writer},
};

/// A table made on one node is then replicated when the node grows into a cluster.
const REPLICATION_NUM_DEFAULT: u32 = 3;

impl Run {
    /// Fills in what the statement left to the session, the cluster and the calendar.
    pub(super) fn complete(
        &mut self,
        catalog: &Catalog,
        database: &Option<String>,
        mut def: TableDef,
    ) -> Result<Box<TableDef>> {
        self.check_prefix(&def)?;
        def.database = self.database(database)?.to_owned();
        self.state.warnings.extend(replication_warning(catalog, def.replication_num as usize));
        if def.replication_num == 0 {
            def.replication_num = REPLICATION_NUM_DEFAULT;
        }
        Ok(Box::new(due_partitions(&def, chrono::Utc::now().timestamp_micros()).unwrap_or(def)))
    }

    /// A STATE table opens its keys to whoever may use the table, and its ttl deletes them.
    fn check_prefix(&self, def: &TableDef) -> Result<()> {
        def.state.iter().try_for_each(|state| self.require(Need::WriteKeys(&state.key_prefix)))
    }

    pub(super) fn copy_of(&self, catalog: &Catalog, source: &TableName, table: &TableName) -> Result<Box<TableDef>> {
        let mut def = TableDef::clone(&self.table(catalog, source)?.def);
        self.check_prefix(&def)?;
        (def.database, def.name) = (self.database(&table.database)?.to_owned(), table.name.clone());
        def.partitions.iter_mut().for_each(|partition| partition.tablets.clear());
        def.partitions.iter_mut().for_each(|partition| partition.stays_hot = false);
        def.indexes.iter_mut().for_each(|index| index.id = Default::default());
        if def.partitioning.columns.is_empty() {
            def.partitions[0].name.clone_from(&def.name);
        }
        Ok(Box::new(def))
    }

    /// The table gets its name in the commit that gives it its rows. Returns their number.
    pub(super) async fn create_as(
        &mut self,
        sql: &str,
        table: &TableName,
        query: Box<ast::Query>,
        text: &str,
    ) -> Result<u64> {
        let catalog = self.node.snapshot().await?;
        catalog.check_name_is_free(self.database(&table.database)?, &table.name)?;
        let mut planned = self.node.engine.plan(text, query, &self.scope_of(catalog.clone())).await?;
        self.state.warnings.append(&mut planned.notes);
        let (def, names) = statement::table_for_query(sql, &planned.columns, &mut self.state.warnings)?;
        let def = self.complete(&catalog, &table.database, def)?;
        let ((draft, def), node) = (self.stage(def, false).await?, &self.node);
        let mut writer = Writer::new(node, draft, def.id, &names, Intent::insert(&def))?;
        let mut batches = planned.execute()?;
        while let Some(batch) = batches.try_next().await? {
            writer.insert(&batch).await?;
        }
        let rows = writer.rows();
        writer.finish().await?.commit(node, None, None).await.map(|_| rows)
    }

    /// Makes a table that has no name until the draft commits, and goes if the draft is dropped.
    pub(super) async fn stage(&self, def: Box<TableDef>, replaces: bool) -> Result<(Draft, Arc<TableDef>)> {
        let job = Job::begin_with(&self.node, Lease { replaces, ..Lease::default() }).await?;
        self.node.commit(Command::CreateTable { def, staged: Some(job.id) }).await.map_err(Error::without_rows)?;
        let catalog = self.node.machine.current();
        let staged = catalog.jobs.get(&job.id).and_then(|lease| lease.staged);
        let def = catalog.table_by_id(staged.unwrap_or_default())?.def.clone();
        Ok((Draft::with_job(catalog, job), def))
    }

    pub(super) async fn view_of(&self, sql: String, names: Vec<String>) -> Result<View> {
        if redact(&sql) != sql.as_str() {
            return Err(Error::invalid("A view cannot hold a secret key, since anyone may read its definition"));
        }
        let mut view = View { sql, database: self.state.database.clone(), columns: names, sources: Vec::new() };
        let labels;
        (labels, view.sources) = self.node.engine.view_columns(&view, &self.scope_of(self.node.snapshot().await?))?;
        if view.columns.is_empty() {
            view.columns = labels;
        }
        if view.columns.len() != view.sources.len() {
            return Err(Error::coded(
                Code(1353),
                "The view's query and its list of names have different numbers of columns",
            ));
        }
        let mut seen = std::collections::HashSet::new();
        match view.columns.iter().find(|name| !seen.insert(name.to_lowercase())) {
            Some(name) => Err(Error::coded(Code::DUPLICATE_COLUMN, format_args!("Duplicate column name '{name}'"))),
            None => Ok(view),
        }
    }
}
