//! Runs one statement, on the query threads.

mod accounts;
mod alter;
mod authorize;
mod change;
mod cluster;
mod create;
mod ddl;
mod definition;
mod export_index;
mod information_schema;
mod insert;
mod kill;
mod listing;
mod live;
mod load;
mod outfile;
mod query;
mod set;
mod show;
mod show_cluster;
mod storage;
mod storage_properties;
mod transaction;
mod values;
mod vector_index;
mod write;

use std::{mem, ops::ControlFlow, sync::Arc, time::Duration};

use arrow::array::RecordBatch;
use datafusion::sql::sqlparser::ast;
use hearth_catalog::{Catalog, Table};
use hearth_query::{
    plan::{INFORMATION_SCHEMA, Scope},
    statement::{self, Statement, TableName, Warning},
};
use hearth_state::Live;
use hearth_types::{Code, Error, Result};
use parking_lot::Mutex;

pub(crate) use self::transaction::Transaction;
use crate::{Outcome, maintenance, node::Node, session::State};

pub(crate) struct Run {
    pub node: Arc<Node>,
    pub state: State,
    writes: bool,
    /// What SLEEP has asked for.
    sleep: Mutex<Duration>,
    /// The rows of a SHOW, while its WHERE is applied to them.
    shown: Option<RecordBatch>,
    /// Session state, for a statement outside a transaction.
    live: Live,
}

const WARNINGS_MAX: usize = 64;

fn writes(statement: &Statement) -> bool {
    use Statement::*;
    use statement::Cluster::{CheckCatalog, ShowBackends, ShowFrontends, ShowTablets};
    !matches!(statement, Cluster(ShowFrontends | ShowBackends | ShowTablets(_) | CheckCatalog))
        && !matches!(
            statement,
            Query(_)
                | Explain { .. }
                | SelectInto { .. }
                | Outfile { .. }
                | ExportIndex(_)
                | Do(_)
                | Show(_)
                | Use(_)
                | Set(_)
                | Kill { .. }
                | Control(_)
        )
}

fn is_query(statement: &Statement) -> bool {
    use Statement::*;
    matches!(statement, Query(_) | Explain { .. } | SelectInto { .. } | Outfile { .. } | Do(_))
}

/// Drivers and pools send `SELECT 1` and `SELECT @@x` at any time, and those must not pin a snapshot.
fn names_a_table(query: &ast::Query) -> bool {
    ast::visit_relations(query, |_| ControlFlow::Break(())).is_break()
}

impl Run {
    pub fn new(node: Arc<Node>, state: State) -> Self {
        Self { live: Live::new(node.state.clone()), node, state, writes: false, sleep: Mutex::default(), shown: None }
    }

    pub async fn statement(&mut self, sql: &str) -> Result<Outcome> {
        let node = self.node.clone();
        let _room = node.backpressure.room_to_parse(sql).await?;
        let previous = mem::take(&mut self.state.warnings);
        let statement = statement::parse(sql, &mut self.state.warnings)?;
        if matches!(&statement, Statement::Show(show) if show.lists_warnings()) {
            self.state.warnings = previous;
        }
        self.writes = writes(&statement);
        self.check_writable()?;
        let time_max = self.state.settings.query_time_max.filter(|_| is_query(&statement));
        let mut running = self.node.processes.start(&self.state.process, sql, time_max);
        let may_commit = self.writes || matches!(statement, Statement::Control(_));
        let outcome =
            running.finish(may_commit, self.parsed(sql, statement)).await.map(|outcome| running.watch(outcome));
        self.state.process.set_database(&self.state.database);
        self.state.warnings.dedup();
        self.state.warnings.truncate(WARNINGS_MAX);
        outcome
    }

    fn check_writable(&self) -> Result<()> {
        if self.writes
            && (self.state.settings.read_only || self.state.transaction.as_ref().is_some_and(|open| open.is_read_only))
        {
            return Err(Error::coded(
                Code::READ_ONLY_TRANSACTION,
                "Cannot execute statement in a READ ONLY transaction",
            ));
        }
        Ok(())
    }

    async fn parsed(&mut self, sql: &str, statement: Statement) -> Result<Outcome> {
        self.authorize(&statement).await?;
        match &statement {
            Statement::Write(_) => self.enter_transaction().await?,
            Statement::Query(query)
            | Statement::Explain { query, .. }
            | Statement::SelectInto { query, .. }
            | Statement::Outfile { query, .. }
                if names_a_table(query) =>
            {
                self.enter_transaction().await?
            }
            Statement::StateEval(_) => {}
            _ if self.writes => self.commit().await?,
            _ => {}
        }
        match statement {
            Statement::Query(mut query) => {
                if let Some(rows) =
                    self.state.settings.select_limit.filter(|_| query.limit_clause.is_none() && query.fetch.is_none())
                {
                    query.limit_clause = statement::parse_query(&format!("SELECT 1 LIMIT {rows}"))?.limit_clause;
                }
                return self.query(sql, query).await;
            }
            Statement::SelectInto { query, variables } => return self.select_into(query, variables).await,
            Statement::Outfile { query, outfile } => return self.outfile(sql, query, outfile).await,
            Statement::Do(query) => drop(self.first_rows(query).await?),
            Statement::Kill { connection_id, only_query } => self.kill(connection_id, only_query).await?,
            Statement::Explain { analyze, query } => {
                let planned = self.node.engine.plan(sql, query, &self.scope().await?).await?;
                self.state.warnings.extend(planned.notes.iter().cloned());
                let lines = planned.explain(analyze).await?;
                return listing::table(["Explain String"], lines.into_iter().map(|line| [line.into()]));
            }
            Statement::Write(write) => return self.write(write).await,
            Statement::StateEval(arguments) => return self.state_eval(&arguments).await,
            Statement::Show(show) => return self.show(show).await,
            Statement::Access(statement) => self.access(statement).await?,
            Statement::Cluster(statement) => return self.cluster(statement).await,
            Statement::Storage(statement) => return self.storage(statement).await,
            Statement::Ddl(ddl) => return self.ddl(sql, ddl).await.map(Outcome::affected),
            Statement::BuildIndex { table, index, partitions, wait } => {
                self.build_index(table, index, partitions, wait).await?
            }
            Statement::ExportIndex(request) => return self.export_index(request).await,
            Statement::Compact(table) => {
                let table = self.table(&*self.node.snapshot().await?, &table)?.def.id;
                maintenance::run(&self.node, maintenance::Maintain::Compact(table)).await?;
            }
            Statement::Use(database) if database.eq_ignore_ascii_case(INFORMATION_SCHEMA) => {
                self.state.database = Some(INFORMATION_SCHEMA.into());
            }
            Statement::Use(database) => {
                self.node.snapshot().await?.database(&database)?;
                self.state.database = Some(database);
            }
            Statement::Set(assignments) => self.set(assignments).await?,
            Statement::Control(control) => self.control(control).await?,
        }
        Ok(Outcome::DONE)
    }

    /// Inside a transaction, its snapshot with its own writes.
    pub async fn scope(&self) -> Result<Scope<'_>> {
        Ok(self.scope_of(match self.state.transaction.as_ref().and_then(|open| open.draft.as_ref()) {
            Some(draft) => draft.view()?,
            None => self.node.snapshot().await?,
        }))
    }

    fn scope_of(&self, catalog: Arc<Catalog>) -> Scope<'_> {
        let State { database, settings, late_warnings, .. } = &self.state;
        Scope::new(catalog, database.as_deref(), (settings.tuning, late_warnings.clone()), self)
    }

    fn database<'a>(&'a self, stated: &'a Option<String>) -> Result<&'a str> {
        Scope::database_of(stated.as_deref(), self.state.database.as_deref())
    }

    fn table<'a>(&self, catalog: &'a Catalog, name: &TableName) -> Result<&'a Table> {
        catalog.table(self.database(&name.database)?, &name.name)
    }

    /// Under IF EXISTS or IF NOT EXISTS, the error that the clause is about becomes a warning.
    fn tolerate<T>(&mut self, result: Result<T>, tolerated: bool, code: Code) -> Result<Option<T>> {
        match result {
            Err(error) if tolerated && error.code == code => {
                self.state.warnings.push(Warning::from(error));
                Ok(None)
            }
            other => other.map(Some),
        }
    }
}
