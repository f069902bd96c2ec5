//! Settles what depends on where a vector comes from: the metric of `vector_distance`, and the place of NULLs in an
//! ordering by distance. Both hold whether or not an index is used in the end.

use std::{collections::HashSet, ptr, slice};

use datafusion::{
    common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion},
    error::Result,
    logical_expr::{
        Aggregate, Expr, LogicalPlan, SortExpr, Window, expr::ScalarFunction, expr_rewriter::NamePreserver,
    },
};
use hearth_types::{Error, Metric};

use super::origin::Origin;
use crate::{
    error::to_datafusion,
    functions::{Distance, Measure},
};

pub(super) fn settle(plan: LogicalPlan, states_nulls_first: bool) -> Result<LogicalPlan> {
    let settled = plan.transform_up_with_subqueries(|mut plan| {
        if !states_nulls_first {
            plan = with_nulls_last(plan)?;
        }
        if !has_distance(&plan)? {
            return Ok(Transformed::yes(plan));
        }
        let inputs: Vec<_> = plan.inputs().into_iter().cloned().collect();
        plan.map_expressions(|expr| expr.transform_up(|expr| with_metric(expr, &inputs)))
    });
    settled.data()
}

/// In ORDER BY, in a window, and within an aggregate.
fn with_nulls_last(mut plan: LogicalPlan) -> Result<LogicalPlan> {
    let settle = |keys: &mut [SortExpr], input: &LogicalPlan| {
        keys.iter_mut().for_each(|key| key.nulls_first = key.nulls_first && !is_distance(&key.expr, input));
    };
    let input = match &mut plan {
        LogicalPlan::Sort(sort) => {
            settle(&mut sort.expr, &sort.input);
            return Ok(plan);
        }
        LogicalPlan::Window(Window { input, .. }) | LogicalPlan::Aggregate(Aggregate { input, .. }) => input.clone(),
        _ => return Ok(plan),
    };
    // A call's name has its ordering in it, and the steps above refer to that name.
    let names = NamePreserver::new(&plan);
    let settled = plan.map_expressions(|mut expr| {
        let name = names.save(&expr);
        match &mut expr {
            Expr::WindowFunction(call) => settle(&mut call.params.order_by, &input),
            Expr::AggregateFunction(call) => settle(&mut call.params.order_by, &input),
            _ => return Ok(Transformed::no(expr)),
        }
        Ok(Transformed::yes(name.restore(expr)))
    });
    settled.data()
}

pub(super) fn calls_distance(expr: &Expr) -> bool {
    expr.exists(|expr| Ok(Distance::called_by(expr).is_some())).unwrap_or_default()
}

fn has_distance(plan: &LogicalPlan) -> Result<bool> {
    let stop_if = |found| Ok(if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    Ok(plan.apply_expressions(|expr| stop_if(calls_distance(expr)))? == TreeNodeRecursion::Stop)
}

/// A distance, or what functions and arithmetic have made of one.
fn is_distance(key: &Expr, input: &LogicalPlan) -> bool {
    let (mut open, mut seen) = (vec![Origin::of(key, vec![input])], HashSet::new());
    while let Some(origin) = open.pop() {
        let Origin::Computed(expr, inputs) = origin else { continue };
        let operands = match expr {
            _ if Distance::called_by(expr).is_some() => return true,
            _ if !seen.insert(ptr::from_ref(expr)) => continue,
            Expr::Cast(cast) => slice::from_ref(cast.expr.as_ref()),
            Expr::ScalarFunction(call) => &call.args,
            Expr::AggregateFunction(call) => &call.params.args,
            _ => continue,
        };
        open.extend(operands.iter().map(|operand| Origin::of(operand, inputs.clone())));
    }
    false
}

fn with_metric(expr: Expr, inputs: &[LogicalPlan]) -> Result<Transformed<Expr>> {
    let Some((function, args)) = Distance::called_by(&expr).filter(|(function, _)| function.takes_metric()) else {
        return Ok(Transformed::no(expr));
    };
    let indexed = |arg| {
        let (read, column) = Origin::of(arg, inputs.iter().collect()).stored()?;
        Some(read.table.def.index_on(read.table.def.column_at(column).id)?.metric)
    };
    let metric = match args.get(2) {
        // The searched column speaks before a subquery that supplies the other vector.
        None => {
            args.iter().filter(|arg| matches!(arg, Expr::Column(_))).chain(args).find_map(indexed).unwrap_or_default()
        }
        Some(metric) => {
            let name = metric.as_literal().and_then(|name| name.try_as_str().flatten());
            let name = name.ok_or_else(|| Error::invalid("The metric of vector_distance must be a string literal"));
            name.and_then(Metric::parse).map_err(to_datafusion)?
        }
    };
    let function = Distance { measure: Measure::Distance(metric), ..function };
    Ok(Transformed::yes(Expr::ScalarFunction(ScalarFunction::new_udf(function.into_udf(), args.to_vec()))))
}
