//! MySQL's forms of join, as ones that DataFusion plans to the same rows.

use std::mem;

use datafusion::sql::sqlparser::ast::{
    ExceptSelectItem, Expr, Ident, Join, JoinConstraint, JoinOperator, ObjectNamePart, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind, SetExpr, TableFactor, TableWithJoins, WildcardAdditionalOptions,
};
use hearth_types::Result;

use super::{
    build::{condition, refuse},
    exprs::lower,
    visit::visit_own,
};

fn constraint(join: &mut Join) -> Option<&mut JoinConstraint> {
    use JoinOperator::*;
    match &mut join.join_operator {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) | FullOuter(on) => Some(on),
        _ => None,
    }
}

/// The shared columns of a RIGHT JOIN are the right side's, and DataFusion always takes the left's. So the sides swap.
fn turn_right_joins(table: &mut TableWithJoins) {
    use {JoinConstraint::*, JoinOperator::*};
    for mut join in mem::take(&mut table.joins) {
        if let Right(on @ (Using(_) | Natural)) | RightOuter(on @ (Using(_) | Natural)) = &join.join_operator {
            join.join_operator = Left(on.clone());
            mem::swap(&mut table.relation, &mut join.relation);
            if !table.joins.is_empty() {
                let earlier = TableWithJoins { relation: join.relation, joins: mem::take(&mut table.joins) };
                join.relation = TableFactor::NestedJoin { table_with_joins: Box::new(earlier), alias: Option::None };
            }
        }
        table.joins.push(join);
    }
}

pub(super) fn rewrite(table: &mut TableWithJoins) {
    use JoinOperator::*;
    turn_right_joins(table);
    for join in &mut table.joins {
        if let CrossJoin(on @ (JoinConstraint::On(_) | JoinConstraint::Using(_))) | StraightJoin(on) =
            &mut join.join_operator
        {
            join.join_operator = Inner(mem::replace(on, JoinConstraint::None));
        }
        match constraint(join) {
            Some(JoinConstraint::On(on)) => condition(on),
            Some(JoinConstraint::Using(columns)) => {
                for part in columns.iter_mut().flat_map(|column| &mut column.0) {
                    if let ObjectNamePart::Identifier(name) = part {
                        lower(name);
                    }
                }
            }
            _ => {}
        }
    }
}

fn qualifier(table: &TableFactor) -> Option<Ident> {
    match table {
        TableFactor::Table { alias: Some(alias), .. } | TableFactor::Derived { alias: Some(alias), .. } => {
            Some(alias.name.clone())
        }
        TableFactor::Table { name, .. } => name.0.last()?.as_ident().cloned(),
        _ => None,
    }
}

/// DataFusion would call a LATERAL subquery's `q.a` by a name of its own, where `q` is the outer row.
pub(super) fn name_outer_columns(subquery: &mut Query) {
    let SetExpr::Select(select) = subquery.body.as_mut() else { return };
    let tables =
        select.from.iter().flat_map(|table| table.joins.iter().map(|join| &join.relation).chain([&table.relation]));
    let Some(own) = tables.map(qualifier).collect::<Option<Vec<_>>>() else { return };
    for item in &mut select.projection {
        if let SelectItem::UnnamedExpr(expr @ Expr::CompoundIdentifier(parts)) = &*item
            && let [.., table, column] = &parts[..]
            && !own.iter().any(|own| own.value == table.value)
        {
            *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: column.clone() };
        }
    }
}

/// DataFusion finds a column of USING ambiguous in WHERE, so it is named there with a table whose value it has.
pub(super) fn qualify_shared_columns(select: &mut Select) -> Result<()> {
    let mut shared = Vec::new();
    for table in &select.from {
        for (position, join) in table.joins.iter().enumerate() {
            use {JoinConstraint::Using, JoinOperator::*};
            let (columns, side) = match &join.join_operator {
                Join(Using(columns)) | Inner(Using(columns)) => (columns, &join.relation),
                Left(Using(columns)) | LeftOuter(Using(columns)) if position == 0 => (columns, &table.relation),
                _ => continue,
            };
            shared.extend(
                columns
                    .iter()
                    .filter_map(|column| Some((column.0.last()?.as_ident()?.value.clone(), qualifier(side)?))),
            );
        }
    }
    if shared.is_empty() {
        return Ok(());
    }
    visit_own(&mut select.selection, |expr, _| {
        if let Expr::Identifier(name) = expr
            && let Some((_, table)) = shared.iter().find(|(column, _)| *column == name.value.to_lowercase())
        {
            *expr = Expr::CompoundIdentifier(vec![table.clone(), name.clone()]);
        }
        Ok(())
    })
}

fn shared_columns(join: &mut Join) -> Vec<Ident> {
    let Some(JoinConstraint::Using(columns)) = constraint(join) else { return Vec::new() };
    columns.iter().filter_map(|column| column.0.last()?.as_ident().cloned()).collect()
}

fn all_except(table: &TableFactor, columns: &[Ident]) -> Option<SelectItem> {
    let opt_except = columns
        .split_first()
        .map(|(first, rest)| ExceptSelectItem { first_element: first.clone(), additional_elements: rest.to_vec() });
    let table = SelectItemQualifiedWildcardKind::ObjectName(vec![qualifier(table)?].into());
    Some(SelectItem::QualifiedWildcard(table, WildcardAdditionalOptions { opt_except, ..Default::default() }))
}

/// What `*` stands for: the first join's shared columns, and then the others. `None` if that takes the tables' schemas.
fn all_columns(from: &mut [TableWithJoins]) -> Option<Vec<SelectItem>> {
    let mut items = Vec::new();
    for table in from {
        let first = table.joins.first_mut().map(shared_columns).unwrap_or_default();
        for column in &first {
            items.push(SelectItem::UnnamedExpr(Expr::CompoundIdentifier(vec![
                qualifier(&table.relation)?,
                column.clone(),
            ])));
        }
        items.push(all_except(&table.relation, &first)?);
        for join in &mut table.joins {
            let shared = (!matches!(constraint(join), Some(JoinConstraint::Natural))).then(|| shared_columns(join))?;
            items.push(all_except(&join.relation, &shared)?);
        }
    }
    Some(items)
}

/// For a shared column of `*`, DataFusion takes the table whose name sorts first, even the NULL side of an outer join.
pub(super) fn expand_star(select: &mut Select) -> Result<()> {
    let (mut shares, mut is_outer) = (false, false);
    for join in select.from.iter_mut().flat_map(|table| &mut table.joins) {
        let is_sharing = matches!(constraint(join), Some(JoinConstraint::Using(_) | JoinConstraint::Natural));
        shares |= is_sharing;
        is_outer |= is_sharing && !matches!(join.join_operator, JoinOperator::Join(_) | JoinOperator::Inner(_));
    }
    let Some(star) = select.projection.iter().position(|item| shares && matches!(item, SelectItem::Wildcard(_))) else {
        return Ok(());
    };
    match all_columns(&mut select.from) {
        Some(items) => drop(select.projection.splice(star..=star, items)),
        None => refuse(&[(is_outer, "* over a NATURAL or nested outer join that shares columns (name the columns)")])?,
    }
    Ok(())
}
