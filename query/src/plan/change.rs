//! The queries behind UPDATE, DELETE and ON DUPLICATE KEY UPDATE.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, RecordBatch, UInt64Array},
    compute::{concat_batches, sort_to_indices, take},
    datatypes::{DataType, Field, Schema},
};
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Query, SelectItem, SetExpr, TableFactor,
    TableWithJoins,
};
use futures::TryStreamExt;
use hearth_catalog::{Need, Privilege};
use hearth_types::{Code, Error, HIDDEN_PREFIX, Hidden, Result, TableDef};

use super::{
    Engine, Scope,
    assignments::{Assigned, column_in, replace, resolve},
    source::{self, INPUT},
};
use crate::{
    statement::{Change, ColumnAssignment, parse_query, visible_name},
    text::quote_name,
};

fn qualified(table: &str, column: &str) -> Expr {
    Expr::CompoundIdentifier([table, column].map(|name| Ident::with_quote('`', name)).into())
}

/// Named so that no column in the rest of the query is taken for one of them.
fn set_items(query: &mut Query, exprs: impl Iterator<Item = Expr>) {
    if let SetExpr::Select(select) = query.body.as_mut() {
        let item = |(at, expr)| SelectItem::ExprWithAlias { expr, alias: Ident::new(format!("{HIDDEN_PREFIX}{at}")) };
        select.projection = exprs.enumerate().map(item).collect();
    }
}

fn factors<'a>(tables: &'a mut [TableWithJoins], found: &mut Vec<&'a mut TableFactor>) {
    for TableWithJoins { relation, joins } in tables {
        for factor in [relation].into_iter().chain(joins.iter_mut().map(|join| &mut join.relation)) {
            match factor {
                TableFactor::NestedJoin { table_with_joins, .. } => {
                    factors(std::slice::from_mut(table_with_joins), found)
                }
                other => found.push(other),
            }
        }
    }
}

pub struct ChangeQuery {
    /// It gives the columns at `read`, then each row's tablet, then the assignments' expressions.
    /// Of a STATE table it reads only the key, and there is no tablet.
    pub query: Box<Query>,
    pub table: Arc<TableDef>,
    pub read: Vec<usize>,
    pub assigned: Assigned,
    /// Then it may give a row more than once.
    pub has_joins: bool,
}

impl ChangeQuery {
    /// The table that changes.
    pub fn target(change: &Change, scope: &Scope) -> Result<Arc<TableDef>> {
        let (mut query, mut all) = (change.query.clone(), Vec::new());
        if let SetExpr::Select(select) = query.body.as_mut() {
            factors(&mut select.from, &mut all);
        }
        source::table_of(all[target(change, &all, scope)?], scope)
    }

    pub fn new(change: &Change, scope: &Scope) -> Result<Self> {
        let (mut query, mut all) = (change.query.clone(), Vec::new());
        if let SetExpr::Select(select) = query.body.as_mut() {
            factors(&mut select.from, &mut all);
        }
        let has_joins = all.len() > 1;
        let position = target(change, &all, scope)?;
        let (table, visible) =
            (source::table_of(all[position], scope)?, visible_name(all[position]).unwrap_or_default().to_owned());
        let privilege = if change.assignments.is_empty() { Privilege::Delete } else { Privilege::Update };
        scope.variables.check(Need::Table(privilege, &table.database, &table.name))?;
        source::show_hidden(all[position]);
        let (assigned, exprs) = resolve(&table, &visible, &change.assignments, !has_joins)?;
        let read: Vec<_> = match change.assignments.is_empty() || table.state.is_some() {
            true => table.identity().into_iter().chain(table.sequence.map(|field| table.position(field))).collect(),
            false => (0..table.columns.len()).chain((!table.is_keyed()).then(|| table.hidden(Hidden::RowId))).collect(),
        };
        let columns = read.iter().copied().chain(table.state.is_none().then(|| table.hidden(Hidden::Tablet)));
        set_items(&mut query, columns.map(|column| qualified(&visible, &table.column_at(column).name)).chain(exprs));
        Ok(Self { query, table, read, assigned, has_joins })
    }
}

/// The position of the table that changes.
fn target(change: &Change, all: &[&mut TableFactor], scope: &Scope) -> Result<usize> {
    let named = |name: &str| {
        let unknown = || Error::coded(Code(1109), format_args!("Unknown table '{name}' in the statement's FROM"));
        all.iter().position(|factor| visible_name(factor) == Some(name)).ok_or_else(unknown)
    };
    let owner = |ColumnAssignment { table, column, .. }: &ColumnAssignment| {
        let has_it = |at: &usize| source::table_of(all[*at], scope).is_ok_and(|def| def.position_named(column).is_ok());
        match (table.as_ref().or(change.target.as_ref()), &(0..all.len()).filter(has_it).collect::<Vec<_>>()[..]) {
            (Some(name), _) => named(name),
            (None, [only]) => Ok(*only),
            (None, []) => Ok(0),
            (None, _) => {
                Err(Error::coded(Code::AMBIGUOUS_COLUMN, format_args!("Column '{column}' in SET is ambiguous")))
            }
        }
    };
    let mut owners = change
        .target
        .iter()
        .map(|name| named(name))
        .chain(change.assignments.iter().map(owner))
        .collect::<Result<Vec<_>>>()?;
    owners.dedup();
    match owners[..] {
        [only] => Ok(only),
        [] => Err(Error::invalid("Only a table's rows can be changed")),
        _ => Err(Error::unsupported("An UPDATE of several tables at once")),
    }
}

/// The assignments of ON DUPLICATE KEY UPDATE, as a query over the old rows and the new side by side.
pub struct OnDuplicate {
    table: Arc<TableDef>,
    query: Box<Query>,
    assigned: Assigned,
}

fn new_name(position: usize) -> String {
    format!("{HIDDEN_PREFIX}new_{position}")
}

impl OnDuplicate {
    /// `VALUES(c)` and `alias.c` are the new row's.
    pub fn new(table: &Arc<TableDef>, assignments: &[ColumnAssignment], alias: Option<&str>) -> Result<Self> {
        let of_new_row = |expr: &Expr| {
            let column = match expr {
                Expr::Function(call)
                    if ["VALUES", "VALUE"].contains(&call.name.to_string().to_uppercase().as_str()) =>
                {
                    match &call.args {
                        FunctionArguments::List(list)
                            if let [FunctionArg::Unnamed(FunctionArgExpr::Expr(column))] = &list.args[..] =>
                        {
                            column_in(column)
                        }
                        _ => None,
                    }
                }
                _ => column_in(expr).filter(|(of, _)| of.is_some() && *of == alias),
            };
            column.map(|(_, name)| Ok(Expr::Identifier(Ident::new(new_name(table.position_named(name)?))))).transpose()
        };
        let mut assignments = assignments.to_vec();
        assignments.iter_mut().try_for_each(|assignment| replace(&mut assignment.value, of_new_row))?;
        let (assigned, exprs) = resolve(table, &table.name, &assignments, true)?;
        let mut query = parse_query(&format!("SELECT 1 FROM `{INPUT}` AS {}", quote_name(&table.name)))?;
        let row = Expr::Identifier(Ident::new(new_name(table.columns.len())));
        set_items(&mut query, [row].into_iter().chain(exprs));
        Ok(Self { table: table.clone(), query, assigned })
    }

    /// Both batches start with the table's columns.
    pub async fn evaluate(
        &self,
        engine: &Engine,
        scope: &Scope<'_>,
        old: &RecordBatch,
        new: &RecordBatch,
    ) -> Result<Vec<(usize, ArrayRef)>> {
        let (columns, rows) = (&self.table.columns, old.num_rows());
        let news = columns.iter().enumerate().map(|(position, column)| column.field().with_name(new_name(position)));
        let row = Field::new(new_name(columns.len()), DataType::UInt64, false);
        let fields: Vec<_> = columns.iter().map(|column| column.field()).chain(news).chain([row]).collect();
        let numbers: ArrayRef = Arc::new(UInt64Array::from_iter_values(0..rows as u64));
        let arrays = [&old.columns()[..columns.len()], &new.columns()[..columns.len()], &[numbers]].concat();
        let scope =
            Scope { input: Some(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?), ..scope.clone() };

        let batches: Vec<_> = engine.plan("", self.query.clone(), &scope).await?.execute()?.try_collect().await?;
        let all = batches.first().map(|first| concat_batches(first.schema_ref(), &batches)).transpose()?;
        let all = all
            .filter(|all| all.num_rows() == rows)
            .ok_or_else(|| Error::invalid("An assignment must give one value for each row"))?;
        // A subquery makes it a join, which keeps no order.
        let order = sort_to_indices(all.column(0), None, None)?;
        let computed =
            all.columns()[1..].iter().map(|values| take(values, &order, None)).collect::<Result<Vec<_>, _>>()?;
        self.assigned.values(&self.table, &computed, rows)
    }
}
