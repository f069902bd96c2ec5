//! How often each column is named in the WHERE of a query. It goes by syntax, so a filter on a view's or a derived
//! table's column is not counted.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    ops::ControlFlow,
    ptr,
};

use datafusion::sql::sqlparser::ast::{Expr, Select, TableFactor, Visit, Visitor};
use hearth_catalog::Catalog;
use hearth_query::statement::{self, Statement};
use hearth_types::{FieldId, TableDef, TableId};
use parking_lot::Mutex;

/// At this many columns every count is halved, and those of zero are forgotten.
const COLUMNS_MAX: usize = 65_536;
/// Of one statement.
const NAMES_MAX: usize = 64;
const SQL_BYTES_MAX: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct Filters(Mutex<BTreeMap<(TableId, FieldId), u64>>);

impl Filters {
    /// Whether the statement is worth parsing a second time.
    pub fn may_have_any(sql: &str) -> bool {
        sql.len() <= SQL_BYTES_MAX && sql.as_bytes().windows(5).any(|word| word.eq_ignore_ascii_case(b"where"))
    }

    /// The statement has run, and stands for `weight` like it.
    pub fn count(&self, sql: &str, catalog: &Catalog, database: Option<&str>, weight: u64) {
        let Ok(Statement::Query(query)) = statement::parse(sql, &mut Vec::new()) else { return };
        let mut finder = Finder { catalog, database, selects: Vec::new(), names: 0, found: BTreeSet::new() };
        let _ = query.visit(&mut finder);
        let mut counts = self.0.lock();
        finder.found.into_iter().for_each(|column| *counts.entry(column).or_default() += weight);
        while counts.len() > COLUMNS_MAX {
            counts.retain(|_, count| {
                *count /= 2;
                *count > 0
            });
        }
    }

    /// The names of the columns that have been filtered on, the most often first.
    pub fn ranking(&self, table: &TableDef) -> Vec<String> {
        let counts = self.0.lock();
        let mut counted: Vec<_> =
            table.columns.iter().filter_map(|column| Some((*counts.get(&(table.id, column.id))?, column))).collect();
        counted.sort_by_key(|(count, _)| Reverse(*count));
        counted.into_iter().map(|(_, column)| column.name.clone()).collect()
    }
}

struct Frame<'a> {
    /// By the names that this SELECT knows them by.
    tables: Vec<(String, &'a TableDef)>,
    /// Only compared, to tell when the visit is inside it.
    condition: *const Expr,
    is_in_condition: bool,
}

struct Finder<'a> {
    catalog: &'a Catalog,
    database: Option<&'a str>,
    selects: Vec<Frame<'a>>,
    names: usize,
    found: BTreeSet<(TableId, FieldId)>,
}

impl<'a> Finder<'a> {
    fn table(&self, factor: &TableFactor) -> Option<(String, &'a TableDef)> {
        let TableFactor::Table { name, alias, args: None, .. } = factor else { return None };
        let (database, name) = match &name.0[..] {
            [name] => (self.database?, &name.as_ident()?.value),
            [database, name] => (database.as_ident()?.value.as_str(), &name.as_ident()?.value),
            _ => return None,
        };
        let table = self.catalog.table(database, name).ok()?;
        Some((alias.as_ref().map_or(name, |alias| &alias.name.value).clone(), &table.def))
    }
}

impl Visitor for Finder<'_> {
    type Break = ();

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<()> {
        let joined = select.from.iter().flat_map(|from| &from.joins).map(|join| &join.relation);
        let tables = select.from.iter().map(|from| &from.relation).chain(joined).filter_map(|it| self.table(it));
        let condition = select.selection.as_ref().map_or(ptr::null(), ptr::from_ref);
        self.selects.push(Frame { tables: tables.collect(), condition, is_in_condition: false });
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, _: &Select) -> ControlFlow<()> {
        self.selects.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        let Some(frame) = self.selects.last_mut() else { return ControlFlow::Continue(()) };
        frame.is_in_condition |= ptr::eq(expr, frame.condition);
        let (qualifier, name) = match expr {
            _ if !frame.is_in_condition => return ControlFlow::Continue(()),
            Expr::Identifier(name) => (None, name),
            Expr::CompoundIdentifier(parts) if let [.., table, name] = &parts[..] => (Some(&table.value), name),
            _ => return ControlFlow::Continue(()),
        };
        let mut tables = frame.tables.iter().filter(|(known, _)| qualifier.is_none_or(|stated| stated == known));
        self.found.extend(tables.find_map(|(_, table)| {
            Some((table.id, table.columns.iter().find(|column| column.name.eq_ignore_ascii_case(&name.value))?.id))
        }));
        self.names += 1;
        if self.names == NAMES_MAX { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn post_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        if let Some(frame) = self.selects.last_mut() {
            frame.is_in_condition &= !ptr::eq(expr, frame.condition);
        }
        ControlFlow::Continue(())
    }
}
