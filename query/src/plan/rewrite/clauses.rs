//! The clauses of a query: MySQL's rules for aliases in them, and the options that DataFusion would pass over.

use std::{collections::HashSet, mem};

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, GroupByExpr, GroupByWithModifier, Ident, LimitClause, NamedWindowExpr, Offset, OffsetRows,
    OrderByKind, Query, Select, SelectItem, SetExpr, SetOperator, SetQuantifier, TableAlias, TableFactor,
    TableWithJoins, Value,
};
use hearth_types::{Code, Error, Result};

use super::{
    Rewriter,
    build::{binary, condition, hook, number, only_name, refuse, take},
    exprs::lower,
    joins, rows,
    visit::{has_aggregate, is_aggregate, visit_own},
};
use crate::plan::source;
use crate::{
    meaning::UNION_ALIAS,
    plan::{INFORMATION_SCHEMA, labels::label_from_text},
    statement::parse_query,
};

/// The column that `expr` is, in lower case.
fn column_name(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Identifier(name) => Some(name.value.to_lowercase()),
        Expr::CompoundIdentifier(names) => Some(names.last()?.value.to_lowercase()),
        _ => None,
    }
}

fn aliased<'a>(items: &'a [SelectItem], name: &str) -> Option<&'a Expr> {
    items.iter().find_map(|item| match item {
        SelectItem::ExprWithAlias { expr, alias } if alias.value.to_lowercase() == name.to_lowercase() => Some(expr),
        _ => None,
    })
}

/// `= ANY` and `<> ALL` become IN later.
fn is_in_subquery(expr: &Expr) -> bool {
    matches!(
        expr,
        Expr::InSubquery { .. }
            | Expr::AnyOp { compare_op: BinaryOperator::Eq, .. }
            | Expr::AllOp { compare_op: BinaryOperator::NotEq, .. }
    )
}

/// DataFusion joins for an IN that a filter requires. Anywhere else it would lose the difference of NULL from false.
fn mark_in_values(filter: &mut Expr) -> Result<()> {
    match filter {
        Expr::Nested(inner) => mark_in_values(inner),
        Expr::BinaryOp { left, op: BinaryOperator::And, right } => mark_in_values(left).and(mark_in_values(right)),
        required if is_in_subquery(required) => Ok(()),
        other => visit_own(other, |expr, _| {
            if is_in_subquery(expr) {
                *expr = hook("#in_value", take(expr));
            }
            Ok(())
        }),
    }
}

/// Replaces what a sort key repeats of the select list by its alias. DataFusion would not find it there under DISTINCT,
/// and in `SELECT sum(n) AS n ... ORDER BY sum(n)` would take the inner name for the alias.
fn refer_to_items(key: &mut Expr, select: &Select) -> Result<()> {
    let refer = |part: &mut Expr| {
        let same = select
            .projection
            .iter()
            .find(|item| matches!(item, SelectItem::ExprWithAlias { expr, .. } if expr == part));
        if let Some(SelectItem::ExprWithAlias { alias, .. }) = same {
            *part = Expr::Identifier(Ident::with_quote('`', &alias.value));
        }
    };
    let (mut names_alias, mut has_window) = (false, false);
    visit_own(key, |part, _| {
        names_alias |= matches!(part, Expr::Identifier(name) if aliased(&select.projection, &name.value).is_some());
        has_window |= matches!(part, Expr::Function(function) if function.over.is_some());
        Ok(())
    })?;
    if (select.distinct.is_some() || names_alias) && !matches!(key, Expr::Value(_) | Expr::Identifier(_)) {
        refer(key);
    }
    if !has_window {
        visit_own(key, |part, _| {
            if is_aggregate(part) {
                refer(part);
            }
            Ok(())
        })?;
    }
    Ok(())
}

fn check_set_operations(body: &SetExpr) -> Result<()> {
    let SetExpr::SetOperation { left, op, set_quantifier, right } = body else { return Ok(()) };
    // DataFusion does not count the copies of a row.
    refuse(&[(*op != SetOperator::Union && *set_quantifier == SetQuantifier::All, "INTERSECT ALL or EXCEPT ALL")])?;
    check_set_operations(left).and(check_set_operations(right))
}

/// Makes a set operation a derived table, for [`crate::meaning::Unions`] to find. A recursive one must stay bare.
pub(super) fn mark_unions(query: &mut Query) -> Result<()> {
    let is_marker = |alias: &Option<TableAlias>| alias.as_ref().is_some_and(|alias| alias.name.value == UNION_ALIAS);
    for cte in query.with.iter_mut().filter(|with| with.recursive).flat_map(|with| &mut with.cte_tables) {
        if let SetExpr::Select(select) = cte.query.body.as_mut()
            && let [TableWithJoins { relation: TableFactor::Derived { subquery, alias, .. }, .. }] =
                &mut select.from[..]
            && is_marker(alias)
        {
            cte.query.body = subquery.body.clone();
        }
    }
    if matches!(*query.body, SetExpr::SetOperation { .. }) {
        let mut outer = parse_query(&format!("SELECT * FROM (SELECT 1) AS `{UNION_ALIAS}`"))?.body;
        if let SetExpr::Select(select) = outer.as_mut()
            && let TableFactor::Derived { subquery, .. } = &mut select.from[0].relation
        {
            mem::swap(&mut subquery.body, &mut query.body);
        }
        query.body = outer;
    }
    Ok(())
}

impl Rewriter<'_> {
    fn alias(&mut self, name: &mut Ident) {
        self.labels.remember_spelling(&name.value);
        lower(name);
    }

    fn column_aliases(&mut self, alias: Option<&mut TableAlias>) {
        alias.into_iter().flat_map(|alias| &mut alias.columns).for_each(|column| self.alias(&mut column.name));
    }

    pub(super) fn query(&mut self, query: &mut Query) -> Result<()> {
        for cte in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            self.column_aliases(Some(&mut cte.alias));
        }
        if let Some(OrderByKind::Expressions(keys)) = query.order_by.as_mut().map(|order_by| &mut order_by.kind) {
            self.found.note_order(keys);
            if let SetExpr::Select(select) = query.body.as_ref() {
                keys.iter_mut().try_for_each(|key| refer_to_items(&mut key.expr, select))?;
            }
        }
        // MySQL's way to write an OFFSET alone is a LIMIT of 2^64 - 1.
        if let Some(LimitClause::LimitOffset { limit: Some(limit), .. } | LimitClause::OffsetCommaLimit { limit, .. }) =
            &mut query.limit_clause
            && limit.to_string().parse::<u64>().is_ok_and(|limit| limit >= 1 << 62)
        {
            let offset = match query.limit_clause.take() {
                Some(LimitClause::LimitOffset { offset, .. }) => offset,
                Some(LimitClause::OffsetCommaLimit { offset, .. }) => {
                    Some(Offset { value: offset, rows: OffsetRows::None })
                }
                None => None,
            };
            query.limit_clause = offset.map(|offset| LimitClause::LimitOffset {
                limit: None,
                offset: Some(offset),
                limit_by: Vec::new(),
            });
        }
        check_set_operations(&query.body)?;
        refuse(&[(!query.locks.is_empty(), "A locking read"), (query.for_clause.is_some(), "FOR XML or FOR JSON")])
    }

    pub(super) fn select(&mut self, select: &mut Select) -> Result<()> {
        for window in &select.named_window {
            if let NamedWindowExpr::WindowSpec(window) = &window.1 {
                self.found.note_order(&window.order_by);
            }
        }
        self.having(select)?;
        self.rollup(select)?;
        self.select_items(&mut select.projection)?;
        select.selection.iter_mut().try_for_each(rows::in_subqueries)?;
        select.selection.iter_mut().try_for_each(mark_in_values)?;
        select.selection.iter_mut().chain(&mut select.having).for_each(condition);
        select.from.iter_mut().for_each(joins::rewrite);
        joins::qualify_shared_columns(select)?;
        joins::expand_star(select)?;
        if let [TableWithJoins { relation: TableFactor::Table { name, .. }, joins }] = select.from.as_slice()
            && only_name(name).is_some_and(|name| name.quote_style.is_none() && name.value.eq_ignore_ascii_case("dual"))
            && joins.is_empty()
        {
            select.from.clear();
        }
        self.reads_tables |= !select.from.is_empty();
        refuse(&[
            (select.into.is_some(), "SELECT ... INTO"),
            (select.prewhere.is_some(), "PREWHERE"),
            (select.exclude.is_some(), "EXCLUDE"),
            (
                select.select_modifiers.as_ref().is_some_and(|modifiers| modifiers.sql_calc_found_rows),
                "SQL_CALC_FOUND_ROWS",
            ),
        ])
    }

    /// Names each item of a subquery by its text, as MySQL does. Those of the result have their names already.
    fn select_items(&mut self, items: &mut [SelectItem]) -> Result<()> {
        let mut names = HashSet::new();
        for (position, item) in items.iter_mut().enumerate() {
            if let SelectItem::UnnamedExpr(expr) = item {
                let column = column_name(expr).filter(|name| !name.starts_with('@'));
                let name = match &*expr {
                    Expr::Value(literal) if let Some(text) = literal.clone().into_string() => label_from_text(&text),
                    _ => column.clone().unwrap_or_else(|| label_from_text(&expr.to_string())),
                };
                let is_new = names.insert(name.to_lowercase());
                if column.is_none() || !is_new {
                    let alias = Ident::new(if is_new { name } else { format!("#{}", position + 1) });
                    *item = SelectItem::ExprWithAlias { expr: take(expr), alias };
                }
            }
            if let SelectItem::ExprWithAlias { alias, expr } = item {
                self.alias(alias);
                visit_own(expr, |expr, _| {
                    match expr {
                        Expr::Exists { .. } => *expr = hook("#subquery", take(expr)),
                        _ if is_in_subquery(expr) => *expr = hook("#in_value", take(expr)),
                        _ => {}
                    }
                    Ok(())
                })?;
            }
        }
        Ok(())
    }

    /// In HAVING, an alias comes before a column that is not grouped. Without any grouping, it is one more filter.
    fn having(&mut self, select: &mut Select) -> Result<()> {
        let (Some(having), GroupByExpr::Expressions(keys, _)) = (&mut select.having, &select.group_by) else {
            return Ok(());
        };
        let grouped: Vec<_> = keys.iter().filter_map(column_name).collect();
        visit_own(having, |expr, is_aggregated| {
            if let Expr::Identifier(name) = expr
                && !is_aggregated
                && !grouped.contains(&name.value.to_lowercase())
                && let Some(value) = aliased(&select.projection, &name.value)
            {
                *expr = self.copier.copy(value)?;
            }
            Ok(())
        })?;
        if keys.is_empty() && !has_aggregate(having) && !has_aggregate(&mut select.projection) {
            let filters = select.selection.take().into_iter().chain(select.having.take());
            select.selection = filters.reduce(|all, filter| binary(all, BinaryOperator::And, filter));
        }
        Ok(())
    }

    fn rollup(&mut self, select: &mut Select) -> Result<()> {
        let GroupByExpr::Expressions(keys, modifiers) = &mut select.group_by else { return Ok(()) };
        match mem::take(modifiers).as_slice() {
            [] => return Ok(()),
            [GroupByWithModifier::Rollup] => {}
            _ => return Err(Error::unsupported("A modifier of GROUP BY other than WITH ROLLUP")),
        }
        for key in
            keys.iter_mut().filter(|key| matches!(key, Expr::Value(value) if matches!(value.value, Value::Number(..))))
        {
            *key = match select.projection.iter().zip(1..).find(|(_, position)| number(position) == *key) {
                Some((SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }, _)) => {
                    self.copier.copy(expr)?
                }
                _ => {
                    return Err(Error::coded(Code::UNKNOWN_COLUMN, format_args!("Unknown column '{key}' in GROUP BY")));
                }
            };
        }
        *keys = vec![Expr::Rollup(keys.drain(..).map(|key| vec![key]).collect())];
        Ok(())
    }

    pub(super) fn table(&mut self, table: &mut TableFactor) -> Result<()> {
        let named = source::name_of(table).and_then(|(database, name)| Some((database.or(self.scope.database)?, name)));
        if let Some(view) = named.and_then(|(database, name)| self.scope.catalog.view(database, name)) {
            view.columns.iter().for_each(|name| self.labels.remember_spelling(name));
            // A cached plan would outlive the view's definition.
            self.found.reads_session = true;
        }
        self.found.reads_session |= crate::plan::files::pack_arguments(table)?;
        source::keep_partitions(table);
        match table {
            TableFactor::Table { name, alias, sample, version, with_hints, index_hints, with_ordinality, .. } => {
                self.column_aliases(alias.as_mut());
                let database = if let [database, _] = &name.0[..] {
                    database.as_ident().map(|name| name.value.as_str())
                } else {
                    self.scope.database
                };
                self.labels.in_upper_case |= database.is_some_and(|name| name.eq_ignore_ascii_case(INFORMATION_SCHEMA));
                refuse(&[
                    (sample.is_some(), "TABLESAMPLE"),
                    (version.is_some(), "Time travel"),
                    (*with_ordinality, "WITH ORDINALITY"),
                    (!with_hints.is_empty() || !index_hints.is_empty(), "A table or index hint"),
                ])
            }
            TableFactor::Derived { alias, sample, lateral, subquery } => {
                lateral.then(|| joins::name_outer_columns(subquery));
                self.column_aliases(alias.as_mut());
                refuse(&[(sample.is_some(), "TABLESAMPLE")])
            }
            TableFactor::NestedJoin { table_with_joins, .. } => {
                joins::rewrite(table_with_joins);
                Ok(())
            }
            TableFactor::JsonTable { .. } => Err(Error::unsupported("JSON_TABLE")),
            _ => Ok(()),
        }
    }
}
