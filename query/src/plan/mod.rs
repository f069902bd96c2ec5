//! Plans queries. One DataFusion state serves every statement; what differs between them is a [`Scope`].
//!
//! The steps: rewrite the syntax tree, plan it, settle each distance's metric, run the scalar subqueries, turn LATERAL
//! subqueries into joins, optimise, let scans beneath a top-k or a range predicate use an index, order the joins, and
//! last, choose the backends and cut the stages.

mod admission;
mod assignments;
mod change;
mod context;
mod distances;
mod distributed;
mod exec;
mod faiss;
mod feed;
mod files;
mod joins;
mod labels;
mod lateral;
mod leaf;
mod live;
mod lookup;
mod memory;
mod origin;
mod prune;
mod rewrite;
mod route;
mod row_expr;
mod run;
mod source;
mod subqueries;
mod table;
mod template;
mod tuning;
mod use_index;
mod variables;
mod yielding;

use std::sync::{Arc, atomic::AtomicUsize};

pub use admission::EngineOptions;
use arrow::{
    array::{ArrayRef, RecordBatch},
    datatypes::DataType,
};
pub use change::{ChangeQuery, OnDuplicate};
use chrono::{DateTime, Utc};
use datafusion::{
    common::DFSchemaRef,
    execution::{SessionState, SessionStateBuilder, TaskContext},
    logical_expr::{Expr, LogicalPlan, simplify::SimplifyContext},
    optimizer::{OptimizerContext, simplify_expressions::ExprSimplifier},
    prelude::SessionConfig,
    sql::{
        planner::{NullOrdering, ParserOptions, SqlToRel},
        sqlparser::ast,
    },
};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use hearth_catalog::Catalog;
use hearth_rpc::Backends;
use hearth_types::{Code, ColumnType, Error, Result};
pub use live::{StateTable, field_values};
pub use lookup::Lookup;
use parking_lot::Mutex;
pub use rewrite::select;
pub use route::no_backend;
pub use row_expr::RowExpr;
pub use template::Template;
pub use tuning::{LateWarnings, Tuning};
pub use variables::{INFORMATION_SCHEMA, Value, Variables};

use self::{
    admission::Admission,
    context::Context,
    distributed::Spread,
    joins::JoinPlanner,
    labels::{Label, Labels},
    run::Run,
};
use crate::{from_datafusion, functions, statement::Warning};

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

#[derive(Clone, Debug, PartialEq)]
pub struct ResultColumn {
    pub label: String,
    pub data_type: DataType,
    pub nullable: bool,
    /// Set for a column of a table. It says what Arrow's type does not, such as the digits of a second.
    pub declared: Option<ColumnType>,
}

/// One statement's view of the world.
#[derive(Clone)]
pub struct Scope<'a> {
    pub catalog: Arc<Catalog>,
    pub database: Option<&'a str>,
    pub tuning: Tuning,
    pub warnings: LateWarnings,
    pub variables: &'a dyn Variables,
    pub started: DateTime<Utc>,
    /// Rows that a query of our own reads by the name [`source::INPUT`].
    input: Option<RecordBatch>,
    view_depth: usize,
    view_uses: Arc<AtomicUsize>,
}

impl<'a> Scope<'a> {
    pub fn new(
        catalog: Arc<Catalog>,
        database: Option<&'a str>,
        (tuning, warnings): (Tuning, LateWarnings),
        variables: &'a dyn Variables,
    ) -> Self {
        Self {
            catalog,
            database,
            tuning,
            warnings,
            variables,
            started: Utc::now(),
            input: None,
            view_depth: 0,
            view_uses: Arc::default(),
        }
    }

    /// The database that a name is in: the one stated with it, or the session's.
    pub fn database_of<'b>(stated: Option<&'b str>, current: Option<&'b str>) -> Result<&'b str> {
        stated.or(current).ok_or_else(|| Error::coded(Code::NO_DATABASE, "No database selected"))
    }
}

#[derive(Clone)]
pub struct Engine {
    state: Arc<SessionState>,
    task: Arc<TaskContext>,
    pub backends: Arc<Backends>,
    admission: Arc<Admission>,
    joins: Arc<JoinPlanner>,
    spread: Arc<Mutex<Option<Arc<Spread>>>>,
}

/// A plan for one run.
pub struct Planned {
    pub columns: Arc<[ResultColumn]>,
    /// Why a top-k does not use an index that it might have.
    pub notes: Vec<Warning>,
    /// Set when the same statement with another vector can skip planning.
    pub template: Option<Template>,
    run: Run,
}

/// Expressions evaluated by one query: planning a select list takes more than linear time.
const EXPRESSIONS_PER_QUERY: usize = 256;

impl Engine {
    pub fn new(backends: Arc<Backends>, options: EngineOptions) -> Result<Self> {
        let mut config = SessionConfig::new().with_create_default_catalog_and_schema(false);
        // Each partition of a sort keeps this much for its merge, even one of three rows.
        let merge_bytes = options.query_bytes as usize / (64 * config.target_partitions());
        let execution = &mut config.options_mut().execution;
        execution.sort_spill_reservation_bytes = execution.sort_spill_reservation_bytes.min(merge_bytes);
        let admission = Arc::new(Admission::new(options, config.target_partitions())?);
        // It compares fields' metadata too, and the mark of JSON means nothing once a plan is made.
        config.options_mut().execution.skip_physical_aggregate_schema_check = true;
        // Our scans take a join's keys in their own way.
        config.options_mut().optimizer.enable_join_dynamic_filter_pushdown = false;
        let mut state = SessionStateBuilder::new()
            .with_config(config)
            .with_runtime_env(admission.runtime.clone())
            .with_default_features()
            .with_physical_optimizer_rule(Arc::new(yielding::YieldAfterJoins))
            .build();
        functions::register(&mut state).map_err(from_datafusion)?;
        let joins = Arc::new(JoinPlanner::new(&state));
        Ok(Self { task: state.task_ctx(), state: Arc::new(state), backends, admission, joins, spread: Arc::default() })
    }

    /// What queries hold their memory against.
    pub fn memory_pool(&self) -> &Arc<dyn datafusion::execution::memory_pool::MemoryPool> {
        self.task.memory_pool()
    }

    /// `sql` is the text that the query came from, for its labels.
    pub async fn plan(&self, sql: &str, query: Box<ast::Query>, scope: &Scope<'_>) -> Result<Planned> {
        let (logical, labels, is_reusable) = self.logical(sql, query, scope)?;
        let names = labels.of(&logical);
        let mut notes = Vec::new();
        let optimized = self.optimize(logical, scope, &mut notes).await?;
        let run = Run::plan(self, optimized, &scope.catalog).await?;
        let plan = &run.physical.plan;
        let columns = result_columns(names, &plan.schema());
        let template = is_reusable.then(|| Template::compile(run.logical(), plan, &labels, &columns)).flatten();
        Ok(Planned { columns, notes, template, run })
    }

    /// The columns of a query, without running any of it.
    pub fn describe(&self, sql: &str, query: Box<ast::Query>, scope: &Scope<'_>) -> Result<Arc<[ResultColumn]>> {
        let (logical, labels, _) = self.logical(sql, query, scope)?;
        Ok(result_columns(labels.of(&logical), logical.schema().as_arrow()))
    }

    /// Evaluates expressions that refer to no column, each to an array of one value.
    /// An error comes with the position of the expression that caused it.
    pub async fn evaluate(&self, exprs: &[ast::Expr], scope: &Scope<'_>) -> Result<Vec<ArrayRef>, (usize, Error)> {
        let mut values = Vec::with_capacity(exprs.len());
        for together in exprs.chunks(EXPRESSIONS_PER_QUERY) {
            if let Ok(row) = self.evaluate_row(together, scope).await {
                values.extend(row);
                continue;
            }
            for alone in together.chunks(1) {
                values.extend(self.evaluate_row(alone, scope).await.map_err(|error| (values.len(), error))?);
            }
        }
        Ok(values)
    }

    async fn evaluate_row(&self, exprs: &[ast::Expr], scope: &Scope<'_>) -> Result<Vec<ArrayRef>> {
        let batches = self.plan("", rewrite::select(exprs)?, scope).await?.execute()?;
        let batches: Vec<_> = batches.take(2).try_collect().await?;
        match batches.as_slice() {
            [row] if row.num_rows() == 1 && row.num_columns() == exprs.len() => Ok(row.columns().to_vec()),
            _ => Err(Error::invalid("The expression must give exactly one value")),
        }
    }

    fn logical(&self, sql: &str, mut query: Box<ast::Query>, scope: &Scope) -> Result<(LogicalPlan, Labels, bool)> {
        let mut labels = Labels::take(sql, &mut query);
        let (found, meaning) = rewrite::rewrite(&mut query, scope, &mut labels)?;
        // The rewrite has put column names in lower case, and table names keep theirs.
        let options = ParserOptions::new()
            .with_enable_ident_normalization(false)
            .with_map_string_types_to_utf8view(false)
            .with_parse_float_as_decimal(true)
            .with_default_null_ordering(NullOrdering::NullsMin);
        let context = Context::new(self, scope, meaning);
        let plan = SqlToRel::new_with_options(&context, options).sql_statement_to_plan(ast::Statement::Query(query));
        let plan = plan.and_then(|plan| distances::settle(plan, found.states_nulls_first)).map_err(from_datafusion)?;
        let is_reusable = !found.reads_session && template::depends_only_on_vector(&plan);
        Ok((plan, labels, is_reusable))
    }

    async fn optimize(&self, plan: LogicalPlan, scope: &Scope<'_>, notes: &mut Vec<Warning>) -> Result<LogicalPlan> {
        let plan = subqueries::run_and_bind(self, plan, scope, notes).await?;
        let plan = lateral::rewrite(self, plan, scope, notes).map_err(from_datafusion)?;
        let options = self.state.config_options();
        let context =
            OptimizerContext::new_with_config_options(options.clone()).with_query_execution_start_time(scope.started);
        let plan = self.state.analyzer().execute_and_check(plan, options, |_, _| {});
        let plan = plan.and_then(|plan| self.state.optimizer().optimize(plan, &context, |_, _| {}));
        use_index::apply(self, plan.map_err(from_datafusion)?, scope, notes).await
    }

    /// Does for an expression outside a plan what the optimiser would.
    fn simplify(&self, expr: Expr, schema: DFSchemaRef, started: DateTime<Utc>) -> datafusion::error::Result<Expr> {
        let context =
            SimplifyContext::builder().with_schema(schema.clone()).with_query_execution_start_time(Some(started));
        let simplifier = ExprSimplifier::new(context.with_config_options(self.state.config_options().clone()).build());
        simplifier.simplify(simplifier.coerce(expr, &schema)?)
    }
}

fn result_columns(labels: Vec<Label>, schema: &arrow::datatypes::Schema) -> Arc<[ResultColumn]> {
    let fields = labels.into_iter().zip(schema.fields());
    fields
        .map(|(Label { text, declared }, field)| ResultColumn {
            label: text,
            declared,
            data_type: field.data_type().clone(),
            nullable: field.is_nullable(),
        })
        .collect()
}

impl Planned {
    /// No batch is empty.
    pub fn execute(self) -> Result<Batches> {
        self.run.execute()
    }

    /// The lines of EXPLAIN. With `analyze` the query is run, and they say what it did.
    pub async fn explain(self, analyze: bool) -> Result<Vec<String>> {
        let mut lines = self.run.explain(analyze).await?;
        lines.extend(self.notes.iter().map(|note| format!("Note: {}", note.message)));
        Ok(lines)
    }
}
