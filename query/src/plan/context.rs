//! Gives DataFusion's SQL planner the tables of a scope and the engine's functions.

use std::sync::{Arc, LazyLock};

use arrow::{
    array::RecordBatch,
    datatypes::{DataType, SchemaRef},
};
use datafusion::{
    catalog::TableFunctionArgs,
    common::{DFSchema, TableReference, config::ConfigOptions},
    datasource::{MemTable, provider_as_source},
    error::Result,
    logical_expr::{
        AggregateUDF, Expr, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF,
        planner::{ExprPlanner, RelationPlanner},
    },
    sql::planner::ContextProvider,
};
use hearth_catalog::{Need, Privilege};
use hearth_types::Error;

use super::{
    Engine, INFORMATION_SCHEMA, Scope, Value,
    faiss::FaissTable,
    feed,
    files::{FileTable, is_file_function},
    source::INPUT,
};
use crate::{
    error::to_datafusion,
    meaning::{self, ARGUMENTS, Meaning, Unions, WorkTable},
};

pub(super) struct Context<'a> {
    engine: &'a Engine,
    scope: &'a Scope<'a>,
    expr_planners: Vec<Arc<dyn ExprPlanner>>,
    relation_planners: [Arc<dyn RelationPlanner>; 1],
}

impl<'a> Context<'a> {
    pub fn new(engine: &'a Engine, scope: &'a Scope<'a>, meaning: Meaning) -> Self {
        let mut expr_planners: Vec<Arc<dyn ExprPlanner>> = vec![Arc::new(meaning)];
        expr_planners.extend_from_slice(engine.state.expr_planners());
        Self { engine, scope, expr_planners, relation_planners: [Arc::new(Unions)] }
    }
}

impl ContextProvider for Context<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        let Scope { catalog, database, input, .. } = self.scope;
        let in_memory =
            |rows: RecordBatch| Ok(provider_as_source(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?)));
        if let Some(rows) = input.as_ref().filter(|_| name.table() == INPUT) {
            return in_memory(rows.clone());
        }
        if name.catalog().is_some() {
            return Err(to_datafusion(Error::invalid("A table is named as table or database.table")));
        }
        let database = Scope::database_of(name.schema(), *database).map_err(to_datafusion)?;
        if database.eq_ignore_ascii_case(INFORMATION_SCHEMA) {
            let rows =
                self.scope.variables.system_table(&name.table().to_lowercase(), catalog).map_err(to_datafusion)?;
            return in_memory(rows);
        }
        self.engine.source(database, name.table(), self.scope).map(provider_as_source).map_err(to_datafusion)
    }

    fn get_table_function_source(&self, name: &str, args: Vec<Expr>) -> Result<Arc<dyn TableSource>> {
        let state = &self.engine.state;
        let constant = |arg| self.engine.simplify(arg, Arc::new(DFSchema::empty()), self.scope.started);
        let args = args.into_iter().map(constant).collect::<Result<Vec<_>>>()?;
        if name.eq_ignore_ascii_case("changes") {
            let changes = feed::changes(self.engine, &args, self.scope);
            return Ok(provider_as_source(Arc::new(changes.map_err(to_datafusion)?)));
        }
        if is_file_function(name) {
            self.scope.variables.check(Need::Server(Privilege::File)).map_err(to_datafusion)?;
            let places = self.scope.variables.places();
            let table = tokio::task::block_in_place(|| match name.eq_ignore_ascii_case("faiss") {
                true => FaissTable::open(&args, places).map(|table| provider_as_source(Arc::new(table))),
                false => FileTable::open(name, &args, places).map(|table| provider_as_source(Arc::new(table))),
            });
            return table.map_err(to_datafusion);
        }
        let unknown = || to_datafusion(Error::unsupported(format_args!("The table function '{name}'")));
        let function = state.table_functions().get(&name.to_lowercase()).ok_or_else(unknown)?;
        function.create_table_provider_with_args(TableFunctionArgs::new(&args, state.as_ref())).map(provider_as_source)
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.expr_planners
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        &self.relation_planners
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        let rounds_max = self.scope.variables.variable("cte_max_recursion_depth", false).map_err(to_datafusion)?;
        let rounds_max = if let Value::Int(rounds) = rounds_max { rounds as u64 } else { 0 };
        Ok(provider_as_source(Arc::new(WorkTable { name: name.to_owned(), schema, rounds_max })))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        if name == ARGUMENTS {
            return Some(meaning::arguments());
        }
        self.engine.state.scalar_functions().get(name).cloned()
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.engine.state.higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.engine.state.aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.engine.state.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _names: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        static OPTIONS: LazyLock<ConfigOptions> = LazyLock::new(|| {
            let mut options = ConfigOptions::default();
            // As in MySQL, a plain SELECT from a sorted derived table keeps its order.
            options.sql_parser.enable_subquery_sort_elimination = false;
            options
        });
        &OPTIONS
    }

    fn udf_names(&self) -> Vec<String> {
        self.engine.state.scalar_functions().keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.engine.state.higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.engine.state.aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.engine.state.window_functions().keys().cloned().collect()
    }
}
