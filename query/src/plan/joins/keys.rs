//! Follows a hash join's keys down its probing side, to the scans whose rows can be dropped for want of a partner.

use std::sync::{Arc, OnceLock};

use arrow::datatypes::{DataType, Schema};
use datafusion::{
    common::{
        JoinType, NullEquality,
        tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion},
    },
    error::Result,
    physical_expr::expressions::{CastExpr, Column},
    physical_plan::{
        ExecutionPlan, PhysicalExpr,
        aggregates::AggregateExec,
        coalesce_partitions::CoalescePartitionsExec,
        coop::CooperativeExec,
        filter::FilterExec,
        joins::{HashJoinExec, NestedLoopJoinExec},
        projection::ProjectionExec,
        recursive_query::RecursiveQueryExec,
        repartition::RepartitionExec,
        replace_children_if_necessary,
    },
};
use hearth_rpc::{JoinKeys, KeySet};

use super::collect::CollectKeysExec;
use crate::plan::{exec::ReadExec, yielding::PacedExec};

type Plan = Arc<dyn ExecutionPlan>;

pub(in crate::plan) fn pass_to_scans(plan: Plan) -> Result<Plan> {
    let pass = |step: Plan| {
        // These can run an input again, and the keys of its first run would be stale.
        if step.is::<RecursiveQueryExec>() || step.is::<NestedLoopJoinExec>() {
            return Ok(Transformed::new(step, false, TreeNodeRecursion::Jump));
        }
        let Some(join) = step.downcast_ref::<HashJoinExec>() else { return Ok(Transformed::no(step)) };
        let mut wanted = Vec::new();
        for (built, probing) in join.on().iter().filter(|_| drops_unmatched_probes(join)) {
            let (keys, mut scans) = (Arc::new(OnceLock::new()), Vec::new());
            let ty = built.data_type(&join.left().schema())?;
            if KeySet::suits(&ty) && ty == probing.data_type(&join.right().schema())? {
                follow_expr(probing, join.right(), &mut scans);
            }
            for (scan, column) in &scans {
                scan.join_keys.lock().push(JoinKeys { column: *column, keys: keys.clone() });
            }
            wanted.extend((!scans.is_empty()).then(|| (built.clone(), keys)));
        }
        if wanted.is_empty() {
            return Ok(Transformed::no(step));
        }
        let inputs = vec![Arc::new(CollectKeysExec::new(join.left().clone(), wanted)) as Plan, join.right().clone()];
        replace_children_if_necessary(step, inputs).map(Transformed::yes)
    };
    plan.transform_down(pass).data()
}

fn drops_unmatched_probes(join: &HashJoinExec) -> bool {
    use JoinType::*;
    let is_plain = !join.null_aware && join.null_equality() == NullEquality::NullEqualsNothing;
    is_plain && matches!(join.join_type(), Inner | Left | LeftSemi | RightSemi | LeftAnti | LeftMark)
}

/// The column that an expression is, or widens.
fn column_of(expr: &Arc<dyn PhysicalExpr>, input: &Schema) -> Option<usize> {
    let Some(cast) = expr.downcast_ref::<CastExpr>() else { return Some(expr.downcast_ref::<Column>()?.index()) };
    let widens = *cast.cast_type() == DataType::Int64 && cast.expr().data_type(input).ok()? == DataType::Int32;
    column_of(cast.expr(), input).filter(|_| widens)
}

fn follow_expr<'a>(expr: &Arc<dyn PhysicalExpr>, input: &'a Plan, scans: &mut Vec<(&'a ReadExec, usize)>) {
    if let Some(column) = column_of(expr, &input.schema()) {
        follow(input, column, scans);
    }
}

/// A row that is dropped below must take with it only rows that have the same value in this column.
fn follow<'a>(step: &'a Plan, column: usize, scans: &mut Vec<(&'a ReadExec, usize)>) {
    if step.fetch().is_some() {
        return;
    }
    if let Some(scan) = step.downcast_ref::<ReadExec>() {
        scans.extend(scan.takes_join_keys().then(|| (scan, scan.read.columns[column])));
    } else if let Some(projection) = step.downcast_ref::<ProjectionExec>() {
        follow_expr(&projection.expr()[column].expr, projection.input(), scans);
    } else if let Some(filter) = step.downcast_ref::<FilterExec>() {
        follow(filter.input(), filter.projection().as_ref().map_or(column, |kept| kept[column]), scans);
    } else if let Some(aggregate) = step.downcast_ref::<AggregateExec>() {
        let groups = aggregate.group_expr();
        let is_plain = !groups.has_grouping_set() && aggregate.limit_options().is_none();
        if let Some((key, _)) = groups.expr().get(column).filter(|_| is_plain) {
            follow_expr(key, aggregate.input(), scans);
        }
    } else if let Some(join) = step.downcast_ref::<HashJoinExec>().filter(|join| !join.null_aware) {
        follow_join(join, join.projection.as_ref().map_or(column, |kept| kept[column]), scans);
    } else if step.is::<RepartitionExec>()
        || step.is::<CoalescePartitionsExec>()
        || step.is::<CooperativeExec>()
        || step.is::<PacedExec>()
    {
        follow(step.children()[0], column, scans);
    }
}

fn follow_join<'a>(join: &'a HashJoinExec, column: usize, scans: &mut Vec<(&'a ReadExec, usize)>) {
    use JoinType::*;
    let (left, right) = (join.left(), join.right());
    let of_right = column.checked_sub(left.schema().fields().len());
    match (*join.join_type(), of_right) {
        (RightSemi | RightAnti, _) => follow(right, column, scans),
        (Inner | Left | LeftSemi | LeftAnti | LeftMark, None) => follow(left, column, scans),
        (Inner | Right, Some(column)) => follow(right, column, scans),
        _ => {}
    }
    // A key of the probing side stands for its partner too. The other way round, the join's own keys do that.
    let is_partner = |key| of_right.is_some() && column_of(key, &right.schema()) == of_right;
    for (built, _) in join.on().iter().filter(|(_, probing)| *join.join_type() == Inner && is_partner(probing)) {
        follow_expr(built, left, scans);
    }
}
