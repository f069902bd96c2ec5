//! Which plans can become templates.

use datafusion::{
    common::tree_node::{
        TreeNode,
        TreeNodeRecursion::{Continue, Stop},
    },
    logical_expr::{Expr, FetchType, LogicalPlan, SkipType, Volatility},
};

use crate::{functions::Distance, plan::distances::calls_distance};

fn varies(expr: &Expr) -> bool {
    let is_vector = |expr: &Expr| match expr {
        Expr::ScalarSubquery(subquery) => subquery.outer_ref_columns.is_empty(),
        other => matches!(other, Expr::Literal(..)),
    };
    match (Distance::called_by(expr), expr) {
        (Some((_, [Expr::Column(_), other, ..] | [other, Expr::Column(_), ..])), _) => !is_vector(other),
        (Some(_), _) => true,
        (_, Expr::ScalarFunction(call)) if call.func.signature().volatility != Volatility::Immutable => true,
        (_, Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_) | Expr::SetComparison(_)) => true,
        _ => expr.apply_children(|child| Ok(if varies(child) { Stop } else { Continue })).is_ok_and(|end| end == Stop),
    }
}

/// Whether planning, before the optimiser folds anything, has nothing to depend on but the text, and uses each vector
/// only to measure a column's distance from it.
pub(in crate::plan) fn depends_only_on_vector(plan: &LogicalPlan) -> bool {
    let is_unfit = |plan: &LogicalPlan| match plan {
        LogicalPlan::Filter(filter) if calls_distance(&filter.predicate) => Ok(true),
        // Below a subquery, a column could be a constant, or a filter could be on a distance by its alias.
        LogicalPlan::Filter(filter) if !is_table(&filter.input) => Ok(true),
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::TableScan(_) => Ok(!is_table(plan)),
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Sort(_) | LogicalPlan::Limit(_) => {
            Ok(plan.expressions().iter().any(varies))
        }
        _ => Ok(true),
    };
    plan.exists(is_unfit).is_ok_and(|unfit| !unfit)
}

fn is_table(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::SubqueryAlias(alias) => matches!(*alias.input, LogicalPlan::TableScan(_)),
        other => matches!(other, LogicalPlan::TableScan(_)),
    }
}

/// The rows that the plan skips, if all that it does above its one sort is to project and to keep the rest of `k`.
pub(super) fn offset(plan: &LogicalPlan, k: usize) -> Option<usize> {
    match plan {
        LogicalPlan::Projection(projection) => offset(&projection.input, k),
        LogicalPlan::Limit(limit) => {
            let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
                (limit.get_skip_type().ok()?, limit.get_fetch_type().ok()?)
            else {
                return None;
            };
            (fetch?.checked_add(skip)? == k && offset(&limit.input, k)? == 0).then_some(skip)
        }
        LogicalPlan::Sort(sort) => {
            let sorts_again = sort.input.exists(|plan| Ok(matches!(plan, LogicalPlan::Sort(_)))).ok()?;
            (sort.fetch == Some(k) && !sorts_again).then_some(0)
        }
        _ => None,
    }
}
