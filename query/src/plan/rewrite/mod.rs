//! The one pass over a query's syntax tree, from MySQL's dialect to what DataFusion plans. It does what needs no types,
//! and marks the rest for [`crate::meaning`].

mod build;
mod calls; // Function calls and variables.
mod clauses; // The clauses of a SELECT.
mod exprs; // Special syntax, as calls.
mod joins;
mod rows; // Row constructors.
mod visit;

use std::ops::ControlFlow;

use datafusion::{
    common::ScalarValue,
    sql::sqlparser::ast::{
        Expr, OrderByExpr, Query, Select, SelectItem, SetExpr, Statement, TableFactor, VisitMut, VisitorMut,
    },
};
use hearth_types::{Error, Result};

use self::build::Copier;
pub(super) use self::visit::has_aggregate;
use super::{Scope, labels::Labels};
use crate::{meaning::Meaning, statement::parse_query};

#[derive(Default)]
pub(super) struct Found {
    /// The plan depends on the session or on the time.
    pub reads_session: bool,
    pub states_nulls_first: bool,
}

impl Found {
    fn note_order(&mut self, keys: &[OrderByExpr]) {
        self.states_nulls_first |= keys.iter().any(|key| key.options.nulls_first == Some(true));
    }
}

pub(super) fn rewrite(query: &mut Query, scope: &Scope, labels: &mut Labels) -> Result<(Found, Meaning)> {
    let mut rewriter = Rewriter {
        scope,
        labels,
        found: Found::default(),
        values: Vec::new(),
        copier: Copier::default(),
        sleeps: false,
        reads_tables: false,
    };
    if let ControlFlow::Break(error) = query.visit(&mut rewriter) {
        return Err(error);
    }
    build::refuse(&[(rewriter.sleeps && rewriter.reads_tables, "SLEEP in a query with FROM")])?;
    let (time_zone, started_micros) = (scope.variables.time_zone().to_owned(), scope.started.timestamp_micros());
    Ok((
        rewriter.found,
        Meaning { values: rewriter.values, time_zone, started_micros, is_strict: scope.variables.writes() },
    ))
}

/// `SELECT exprs`
pub fn select(exprs: &[Expr]) -> Result<Box<Query>> {
    let mut query = parse_query("SELECT 1")?;
    if let SetExpr::Select(select) = query.body.as_mut() {
        select.projection = exprs.iter().cloned().map(SelectItem::UnnamedExpr).collect();
    }
    Ok(query)
}

struct Rewriter<'a> {
    scope: &'a Scope<'a>,
    labels: &'a mut Labels,
    found: Found,
    values: Vec<ScalarValue>,
    copier: Copier,
    sleeps: bool,
    reads_tables: bool,
}

fn flow(result: Result<()>) -> ControlFlow<Error> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl VisitorMut for Rewriter<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        flow(self.query(query))
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        flow(clauses::mark_unions(query))
    }

    fn pre_visit_statement(&mut self, _statement: &mut Statement) -> ControlFlow<Error> {
        ControlFlow::Break(Error::unsupported("A write inside a query"))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        flow(self.select(select))
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Error> {
        flow(self.table(table))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow(self.before_operands(expr))
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow(self.after_operands(expr))
    }
}
