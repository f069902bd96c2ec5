//! What a name in FROM stands for: a table, some of its partitions, or a view.
//!
//! DataFusion asks for a table by its name alone. So what else the syntax says about it is appended to the name, after
//! characters that no name may have.

use std::sync::Arc;

use datafusion::{
    catalog::TableProvider,
    common::Column,
    datasource::ViewTable,
    logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder},
    sql::sqlparser::ast::{Ident, ObjectNamePart, TableAlias, TableFactor},
};
use hearth_catalog::{Need, Privilege, View};
use hearth_types::{Code, Error, Result, TableDef};

use super::{
    Engine, ResultColumn, Scope,
    labels::{Label, Labels},
    live::LiveRead,
    result_columns,
    table::TableRead,
};
use crate::{from_datafusion, statement::parse_query};

const BEFORE_PARTITION: char = '\x01';
const WITH_HIDDEN: char = '\x02';
/// The name of [`Scope::input`].
pub(super) const INPUT: &str = "\x03input";

/// Views that use views: how deep, and how many in all. The second stops those that double at each level.
const VIEW_DEPTH_MAX: usize = 16;
const VIEW_USES_MAX: usize = 256;

fn append(factor: &mut TableFactor, suffix: &str) {
    if let TableFactor::Table { name, alias, .. } = factor
        && let Some(ObjectNamePart::Identifier(name)) = name.0.last_mut()
    {
        alias.get_or_insert_with(|| TableAlias { explicit: true, name: name.clone(), columns: Vec::new(), at: None });
        *name = Ident::with_quote('`', format!("{}{suffix}", name.value));
    }
}

pub(super) fn show_hidden(factor: &mut TableFactor) {
    append(factor, &WITH_HIDDEN.to_string());
}

/// `PARTITION (a, b)`, which DataFusion would pass over.
pub(super) fn keep_partitions(factor: &mut TableFactor) {
    if let TableFactor::Table { partitions, .. } = factor
        && !partitions.is_empty()
    {
        let suffix: String = partitions.drain(..).map(|name| format!("{BEFORE_PARTITION}{}", name.value)).collect();
        append(factor, &suffix);
    }
}

/// The database, if it is stated, and the name.
pub(super) fn name_of(factor: &TableFactor) -> Option<(Option<&str>, &str)> {
    let TableFactor::Table { name, args: None, .. } = factor else { return None };
    match &name.0[..] {
        [name] => Some((None, &name.as_ident()?.value)),
        [database, name] => Some((Some(&database.as_ident()?.value), &name.as_ident()?.value)),
        _ => None,
    }
}

pub(super) fn table_of(factor: &TableFactor, scope: &Scope) -> Result<Arc<TableDef>> {
    let (database, name) = name_of(factor).ok_or_else(|| Error::invalid("Only a table's rows can be changed"))?;
    let database = Scope::database_of(database, scope.database)?;
    scope.variables.check(Need::Table(Privilege::Select, database, name))?;
    Ok(scope.catalog.table(database, name)?.def.clone())
}

impl Engine {
    pub(super) fn source(&self, database: &str, marked: &str, scope: &Scope) -> Result<Arc<dyn TableProvider>> {
        let (name, shows_hidden) = (marked.replace(WITH_HIDDEN, ""), marked.contains(WITH_HIDDEN));
        let mut names = name.split(BEFORE_PARTITION);
        let own_name = names.next().unwrap_or_default();
        let allowed = scope.variables.check(Need::Table(Privilege::Select, database, own_name));
        if let Some(view) = scope.catalog.view(database, &name) {
            allowed?;
            let plan = self.plan_view(view, scope).map_err(|error| match error.message.starts_with("View '") {
                true => error,
                false => error.context(format_args!("View '{name}'")),
            });
            return Ok(Arc::new(ViewTable::new(plan?, None)));
        }
        let table = match scope.catalog.table(database, own_name) {
            Ok(table) => allowed.map(|()| table.clone())?,
            Err(unknown) => {
                let keys = LiveRead::view(database, &name, scope.variables.live(), scope.variables.permit()?);
                return Ok(Arc::new(keys.ok_or(allowed.err().unwrap_or(unknown))?));
            }
        };
        let partitions =
            names.map(|name| table.def.partition_named(name).map(|partition| partition.id)).collect::<Result<_>>()?;
        if let Some(read) =
            table.def.state.as_ref().and_then(|_| LiveRead::table(table.def.clone(), scope.variables.live()))
        {
            return Ok(Arc::new(read));
        }
        Ok(Arc::new(TableRead { partitions, shows_hidden, ..TableRead::new(self, &table, scope) }))
    }

    /// Each column's label, and its name inside the planner.
    pub fn view_columns(&self, view: &View, scope: &Scope) -> Result<(Vec<String>, Vec<String>)> {
        let (plan, labels) = self.view_query(view, scope)?;
        Ok((labels, plan.schema().fields().iter().map(|field| field.name().clone()).collect()))
    }

    pub fn describe_view(&self, view: &View, scope: &Scope) -> Result<Vec<ResultColumn>> {
        let plan = self.plan_view(view, scope)?;
        let labels = Labels::default().of(&plan).into_iter().zip(&view.columns);
        let labels = labels.map(|(label, name)| Label { text: name.clone(), ..label }).collect();
        Ok(result_columns(labels, plan.schema().as_arrow()).to_vec())
    }

    fn view_query(&self, view: &View, scope: &Scope) -> Result<(LogicalPlan, Vec<String>)> {
        let uses = scope.view_uses.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        if scope.view_depth == VIEW_DEPTH_MAX || uses == VIEW_USES_MAX {
            let limits = format!("more than {VIEW_DEPTH_MAX} deep or {VIEW_USES_MAX} times");
            return Err(Error::invalid(format_args!("views refer to themselves, or use each other {limits}")));
        }
        let scope = Scope { database: view.database.as_deref(), view_depth: scope.view_depth + 1, ..scope.clone() };
        let (plan, labels, _) = self.logical(&view.sql, parse_query(&crate::text::clean(&view.sql)?.sql)?, &scope)?;
        let labels = labels.of(&plan).into_iter().map(|label| label.text).collect();
        Ok((plan, labels))
    }

    /// As in MySQL, a `*` means the columns that there were when the view was made.
    fn plan_view(&self, view: &View, scope: &Scope) -> Result<LogicalPlan> {
        let (plan, _) = self.view_query(view, scope)?;
        let now: Vec<Column> = plan.schema().columns();
        let is_unchanged = now.iter().map(|column| &column.name).eq(&view.sources);
        let column = |(position, (source, name)): (usize, (&String, &String))| {
            let mut same = now
                .iter()
                .enumerate()
                .filter(|(at, column)| if is_unchanged { *at == position } else { column.name == *source });
            match (same.next(), same.next()) {
                (Some((_, column)), None) => Ok(Expr::Column(column.clone()).alias(name.to_lowercase())),
                _ => Err(Error::coded(Code(1356), format_args!("its column '{name}' is no longer in its tables"))),
            }
        };
        let columns = view.sources.iter().zip(&view.columns).enumerate().map(column).collect::<Result<Vec<_>>>()?;
        LogicalPlanBuilder::from(plan).project(columns).and_then(LogicalPlanBuilder::build).map_err(from_datafusion)
    }
}
