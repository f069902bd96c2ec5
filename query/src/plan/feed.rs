//! The change feed: `changes('t', after_version)` and `table_version('t')`.

use std::sync::Arc;

use datafusion::{
    common::{Column, ScalarValue},
    datasource::{ViewTable, provider_as_source},
    logical_expr::{Expr, LogicalPlanBuilder, case, lit},
};
use hearth_catalog::{Need, Privilege, Table};
use hearth_rpc::{Changes, Operation};
use hearth_types::{Code, Error, Result, Version};

use super::{Engine, Scope, table::TableRead};
use crate::{from_datafusion, statement::parse_table_name};

fn table_named<'a>(text: &str, scope: &'a Scope) -> Result<&'a Table> {
    let name = parse_table_name(text)?;
    let database = Scope::database_of(name.database.as_deref(), scope.database)?;
    scope.variables.check(Need::Table(Privilege::Select, database, &name.name))?;
    let table = scope.catalog.table(database, &name.name)?;
    table.def.check_is_olap("Following the changes of").map(|()| table)
}

pub(super) fn table_version(name: Option<String>, scope: &Scope) -> Result<ScalarValue> {
    let name =
        name.ok_or_else(|| Error::coded(Code::WRONG_ARGUMENTS, "table_version takes a table's name in quotes"))?;
    // A transaction's own writes have no version yet.
    Ok((table_named(&name, scope)?.version().min(scope.catalog.version).0 as i64).into())
}

pub(super) fn changes(engine: &Engine, args: &[Expr], scope: &Scope) -> Result<ViewTable> {
    let number = |value: &ScalarValue| value.to_string().parse().ok().map(Version);
    let parsed = match args {
        [Expr::Literal(name, _), Expr::Literal(after, _)] => name.try_as_str().flatten().zip(number(after)),
        _ => None,
    };
    let usage = "changes takes a table's name in quotes and a version: a constant, a variable or table_version(...)";
    let (name, after) = parsed.ok_or_else(|| Error::coded(Code::WRONG_ARGUMENTS, usage))?;
    let (table, until) = (table_named(name, scope)?, scope.catalog.version);
    if after > until {
        return Err(Error::invalid(format_args!("Version {after} is yet to come: the newest is {until}")));
    }
    table.check_has_changes_after(after)?;
    let history = table.history().filter(|(_, file)| file.version > after).map(|(tablet, file)| (tablet, file.clone()));
    let changes = Some(Arc::new(Changes { after, until, history: history.collect() }));
    let read = TableRead { shows_hidden: true, changes, ..TableRead::new(engine, table, scope) };

    let (def, schema) = (&table.def, table.def.schema_of(&Vec::from_iter(0..=table.def.hidden(Changes::OPERATION))));
    let column = |at: usize| Expr::Column(Column::new_unqualified(schema.field(at).name()));
    let [version, operation] = [Changes::VERSION, Changes::OPERATION].map(|hidden| column(def.hidden(hidden)));
    let plan = || {
        let order = [version.clone(), operation.clone()].into_iter().chain(def.identity().into_iter().map(column));
        let mut name = case(operation.clone());
        let name = name
            .when(lit(Operation::Delete as i64), lit("delete"))
            .when(lit(Operation::Update as i64), lit("update"))
            .otherwise(lit("insert"))?;
        LogicalPlanBuilder::scan("changes", provider_as_source(Arc::new(read)), None)?
            .sort(order.map(|key| key.sort(true, true)))?
            .project((0..def.columns.len()).map(column).chain([name.alias("_op"), version.clone().alias("_version")]))?
            .build()
    };
    Ok(ViewTable::new(plan().map_err(from_datafusion)?, None))
}
