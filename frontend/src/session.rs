//! One client's session. Every protocol goes through this, and through nothing else.

use std::{mem, pin::pin, sync::Arc};

use arrow::array::RecordBatch;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use hearth_catalog::{Need, Privilege};
use hearth_query::{
    plan::{Batches, LateWarnings, ResultColumn, Template},
    statement::Warning,
    text::{self, KeyShape, Param, Shape},
};
use hearth_types::{Error, Result, TableDef, Version};

use crate::{
    Frontend, LoadFiles, LoadReport, LoadRequest, Tally,
    node::Node,
    processes::Process,
    search,
    statements::{Run, Transaction},
    variables::Settings,
};

/// Rows of parameters are joined into INSERTs of about this size.
const JOINED_BYTES_MAX: usize = 4 << 20;

pub enum Outcome {
    Done(Done),
    /// Dropping the batches cancels the query. They can fail part-way.
    Rows {
        columns: Arc<[ResultColumn]>,
        batches: Batches,
    },
}

#[derive(Clone, Copy, Default)]
pub struct Done {
    pub affected_rows: u64,
    /// Also counts the rows that an update found and left as they were.
    pub matched_rows: u64,
    /// 0 for none.
    pub last_insert_id: u64,
}

impl Outcome {
    pub(crate) const DONE: Self = Self::affected(0);

    pub(crate) const fn affected(rows: u64) -> Self {
        Self::Done(Done { affected_rows: rows, matched_rows: rows, last_insert_id: 0 })
    }

    pub(crate) fn ready(columns: Arc<[ResultColumn]>, batches: Vec<RecordBatch>) -> Self {
        Self::Rows { columns, batches: stream::iter(batches).map(Ok).boxed() }
    }
}

pub struct Prepared {
    pub param_count: usize,
    /// Empty when they depend on the parameters. Those of each execution are the ones that count.
    pub columns: Arc<[ResultColumn]>,
    pub sql: String,
}

/// What statements read and change.
#[derive(Clone)]
pub(crate) struct State {
    pub process: Arc<Process>,
    /// The version that created the user. root's is the default.
    pub account: Version,
    pub database: Option<String>,
    pub settings: Settings,
    /// Of the last statement.
    pub warnings: Vec<Warning>,
    pub late_warnings: LateWarnings,
    pub error: Option<Error>,
    /// The client has turned autocommit off, has written, and may believe that it can still roll back.
    pub expects_transaction: bool,
    pub transaction: Option<Transaction>,
    pub last_insert_id: u64,
    /// The rows that the last statement changed, unless it failed or returned rows.
    pub row_count: Option<u64>,
}

pub struct Session {
    frontend: Arc<Frontend>,
    state: State,
}

impl Session {
    pub(crate) fn new(frontend: Arc<Frontend>, connection_id: u32, user: Arc<str>) -> Self {
        let settings = frontend.node.globals.lock().clone();
        let database = Some("default".into());
        let state = State {
            process: frontend.node.processes.add(connection_id, user),
            account: Version::default(),
            database,
            settings,
            warnings: Vec::new(),
            late_warnings: LateWarnings::default(),
            error: None,
            expects_transaction: false,
            transaction: None,
            last_insert_id: 0,
            row_count: None,
        };
        Self { frontend, state }
    }

    pub(crate) fn of_account(mut self, account: Version) -> Self {
        self.state.account = account;
        self
    }

    pub(crate) fn node(&self) -> &Arc<Node> {
        &self.frontend.node
    }

    pub(crate) fn new_run(&self) -> Run {
        Run::new(self.node().clone(), self.state.clone())
    }

    pub fn user(&self) -> &str {
        &self.state.process.user
    }

    /// Whether the user may administer the server.
    pub fn is_admin(&self) -> bool {
        self.new_run().is_admin()
    }

    /// Refuses what the user may not do. Statements and loads ask for themselves.
    pub fn require(&self, need: Need) -> Result<()> {
        self.node().require(&self.state.process.user, self.state.account, need)
    }

    fn may_read(&self, table: &TableDef) -> bool {
        self.require(Need::Table(Privilege::Select, &table.database, &table.name)).is_ok()
    }

    pub fn database(&self) -> Option<&str> {
        self.state.database.as_deref()
    }

    pub fn autocommit(&self) -> bool {
        self.state.settings.autocommit
    }

    pub fn in_transaction(&self) -> bool {
        self.state.transaction.is_some()
    }

    pub fn warning_count(&self) -> usize {
        self.state.warnings.len() + self.state.late_warnings.count()
    }

    /// Resolves when another session has run KILL CONNECTION on this one.
    pub fn killed(&self) -> impl Future<Output = ()> + use<> {
        self.state.process.killed()
    }

    /// Forgets everything but the database.
    pub fn reset(&mut self) {
        let fresh = Self::new(self.frontend.clone(), self.state.process.id, self.state.process.user.clone()).state;
        self.state = State { database: self.state.database.take(), account: self.state.account, ..fresh };
    }

    pub async fn use_database(&mut self, name: &str) -> Result<()> {
        self.execute(&format!("USE {}", text::quote_name(name))).await.map(drop)
    }

    pub async fn execute(&mut self, sql: &str) -> Result<Outcome> {
        let running = self.node().begin_statement()?;
        let outcome = self.run(sql).await;
        self.state.row_count = if let Ok(Outcome::Done(done)) = &outcome { Some(done.affected_rows) } else { None };
        Ok(match outcome? {
            Outcome::Rows { columns, batches } => {
                Outcome::Rows { columns, batches: batches.map(move |batch| (batch, &running).0).boxed() }
            }
            done => done,
        })
    }

    async fn run(&mut self, sql: &str) -> Result<Outcome> {
        self.node().processes.count_statement();
        self.state.warnings.extend(self.state.late_warnings.take());
        let started = std::time::Instant::now();
        if let Some(outcome) = self.execute_template(sql).await.transpose() {
            crate::observe::record_cached(self.node(), &self.state, sql, started, outcome.as_ref().err());
            self.state.warnings.clear();
            self.state.error = outcome.as_ref().err().cloned();
            return outcome;
        }
        let (mut run, sql) = (self.new_run(), sql.to_owned());
        // It has room for every kind of statement, and spawning would copy all that several times.
        let running = Box::pin(async move { (run.statement(&sql).await, run.state) });
        let (outcome, state) = self.node().threads.spawn(running).await?;
        self.state = State { error: outcome.as_ref().err().cloned(), ..state };
        outcome
    }

    /// Runs a search or a key lookup of a shape seen before, here on the caller's thread.
    ///
    /// All users share these. So each run asks for the privilege, and again after the barrier, which may bring a REVOKE.
    async fn execute_template(&self, sql: &str) -> Result<Option<Outcome>> {
        let (node, database) = (self.node(), self.database().unwrap_or_default());
        if self.in_transaction()
            || self.state.settings.begins_implicitly()
            || self.state.settings.select_limit.is_some()
        {
            return Ok(None);
        }
        if let Some(shape) = KeyShape::of(database, sql)
            && let Some(lookup) = node.lookups.get(&shape.key).filter(|lookup| self.may_read(&lookup.table))
        {
            let found = lookup.run(&node.engine, &*node.snapshot().await?, &shape.literals).await.transpose()?;
            return Ok(found
                .filter(|_| self.may_read(&lookup.table))
                .map(|batches| Outcome::ready(lookup.columns.clone(), batches)));
        }
        let Some(shape) = Shape::of(database, sql) else { return Ok(None) };
        let general = shape.without_literals();
        let template = general.iter().map(|it| &it.key).chain([&shape.key]).find_map(|key| node.templates.get(key));
        let may_read = |template: &Template| template.tables().all(|table| self.may_read(table));
        let Some(template) = template.filter(|template| may_read(template)) else { return Ok(None) };
        let literals = general.as_ref().map_or(&[][..], |general| &general.literals);
        let found = search::Call { template: &template, vector: shape.vector, literals }.run(node, &self.state).await?;
        Ok(found.filter(|_| may_read(&template)).map(|batches| Outcome::ready(template.columns(sql), batches)))
    }

    pub async fn prepare(&mut self, sql: &str) -> Result<Prepared> {
        let param_count = text::count_params(sql);
        let (run, unbound) = (self.new_run(), text::bind(sql, &vec![Param::Null; param_count])?);
        let columns = self.node().threads.spawn(async move { run.describe(&unbound).await }).await??;
        Ok(Prepared { param_count, columns, sql: sql.to_owned() })
    }

    pub async fn execute_prepared(&mut self, statement: &Prepared, params: &[Param]) -> Result<Outcome> {
        self.execute(&text::bind(&statement.sql, params)?).await
    }

    /// Runs a write for each row of parameters, all in one transaction. Returns the number of rows affected.
    pub async fn execute_many(
        &mut self,
        statement: &Prepared,
        rows: impl Stream<Item = Result<Vec<Param>>>,
    ) -> Result<u64> {
        // A copy, so that a failure or a cancellation leaves this session as it was.
        let mut trial = Self { frontend: self.frontend.clone(), state: self.state.clone() };
        let (sql, row_of_values) = (&statement.sql, text::values_row(&statement.sql));
        let repeated = row_of_values.clone().unwrap_or(0..sql.len());
        let (mut rows, mut bound, mut affected, mut began) = (pin!(rows.peekable()), String::new(), 0, false);
        while let Some(params) = rows.try_next().await? {
            bound += if bound.is_empty() { &sql[..repeated.start] } else { "," };
            bound += &text::bind(&sql[repeated.clone()], &params)?;
            let has_more = rows.as_mut().peek().await.is_some();
            if has_more && row_of_values.is_some() && bound.len() < JOINED_BYTES_MAX {
                continue;
            }
            if has_more && !trial.in_transaction() {
                began = trial.execute("BEGIN").await.map(|_| true)?;
            }
            match trial.execute(&(mem::take(&mut bound) + &sql[repeated.end..])).await? {
                Outcome::Done(done) => affected += done.affected_rows,
                Outcome::Rows { .. } => return Err(Error::unsupported("A query with several rows of parameters")),
            }
        }
        if began {
            trial.execute("COMMIT").await?;
        }
        self.state = trial.state;
        Ok(affected)
    }

    /// Stores the files' rows in one commit, or in the open transaction.
    pub async fn load(&mut self, request: LoadRequest, files: LoadFiles) -> LoadReport {
        let (mut run, running) = (self.new_run(), self.node().begin_statement());
        let loading = self.node().threads.spawn(async move {
            let mut tally = Tally::default();
            let outcome = match running {
                Ok(_running) => run.load(request, files, &mut tally).await,
                Err(error) => Err(error),
            };
            (LoadReport { outcome, tally }, run.state)
        });
        match loading.await {
            Ok((report, state)) => {
                self.state = State { error: report.outcome.as_ref().err().cloned(), ..state };
                report
            }
            Err(error) => LoadReport { outcome: Err(error), tally: Tally::default() },
        }
    }
}
