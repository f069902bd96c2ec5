//! Predicts the rows of each step from the bottom up, and arranges the joins on the way. A join's left side is the one
//! that is hashed, so it should be the smaller.

use std::sync::Arc;

use datafusion::{
    common::{
        Column,
        tree_node::{Transformed, TreeNode},
    },
    logical_expr::{Expr, Join, JoinConstraint, JoinType, LogicalPlan, Projection},
};

use super::{
    region::Region,
    sample::{Samples, stored},
};

/// Of the rows, for a condition that cannot be sampled.
pub(super) const CONDITION_SHARE: f64 = 0.25;
/// A key such as `n % 3` is taken to have few values. Joining on it too late costs little, and too early costs n² rows.
const COMPUTED_KEY_VALUES: f64 = 4.0;

pub(super) struct Sized {
    pub plan: LogicalPlan,
    pub rows: f64,
}

/// What is known of a key before any filter.
#[derive(Clone, Copy)]
pub(super) struct Domain {
    pub values: f64,
    pub rows: f64,
}

pub(super) struct Estimator {
    samples: Samples,
    pub build_rows_max: f64,
}

/// Only these columns, in this order.
pub(super) fn project(plan: LogicalPlan, columns: Vec<Column>) -> Option<LogicalPlan> {
    if plan.schema().columns() == columns {
        return Some(plan);
    }
    let columns = columns.into_iter().map(Expr::Column).collect();
    Projection::try_new(columns, Arc::new(plan)).ok().map(LogicalPlan::Projection)
}

impl Estimator {
    pub fn new(samples: Samples) -> Self {
        Self { samples, build_rows_max: 0.0 }
    }

    fn sampled(&self, key: &Expr, input: &Sized) -> Option<Domain> {
        let (read, column) = stored(key, &input.plan)?;
        Some(Domain { values: self.samples.distinct(read, column)?, rows: read.table.rows() as f64 })
    }

    /// Of a join's key.
    pub fn domain(&self, key: &Expr, input: &Sized) -> Domain {
        self.sampled(key, input).unwrap_or(Domain { values: input.rows.min(COMPUTED_KEY_VALUES), rows: input.rows })
    }

    /// `None` if the size of some step is unknown.
    pub fn arrange(&mut self, plan: &LogicalPlan) -> Option<Sized> {
        if let Some(region) = Region::of(plan) {
            return region.arrange(self, plan.schema().columns());
        }
        let inputs = plan.inputs().into_iter().map(|input| self.arrange(input)).collect::<Option<Vec<_>>>()?;
        let total: f64 = inputs.iter().map(|input| input.rows).sum();
        let rows = match plan {
            LogicalPlan::Join(join) => return self.orient(join, inputs.try_into().ok()?),
            LogicalPlan::TableScan(scan) => self.samples.rows(scan)?,
            LogicalPlan::Values(values) => values.values.len() as f64,
            LogicalPlan::EmptyRelation(_) => 1.0,
            LogicalPlan::Filter(_) => total * CONDITION_SHARE,
            LogicalPlan::Aggregate(step) => {
                let values = |key| self.sampled(key, &inputs[0]).map_or(total, |domain| domain.values);
                total.min(step.group_expr.iter().map(values).product())
            }
            LogicalPlan::Sort(_) | LogicalPlan::Limit(_) => {
                plan.fetch().ok().flatten().map_or(total, |rows| total.min(rows as f64))
            }
            LogicalPlan::Projection(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Window(_)
            | LogicalPlan::Union(_)
            | LogicalPlan::Distinct(_) => total,
            _ => return None,
        };
        let mut inputs = inputs.into_iter();
        let next = |old| Ok(Transformed::yes(inputs.next().map_or(old, |input| input.plan)));
        Some(Sized { plan: plan.clone().map_children(next).ok()?.data, rows: rows.max(1.0) })
    }

    /// For a join that keeps its place.
    fn orient(&mut self, join: &Join, [left, right]: [Sized; 2]) -> Option<Sized> {
        let values = |(of_left, of_right): &(Expr, Expr)| {
            self.domain(of_left, &left).values.max(self.domain(of_right, &right).values)
        };
        let pairs = left.rows * right.rows / join.on.iter().map(values).fold(1.0, f64::max);
        let rows = match join.join_type {
            JoinType::Inner => pairs,
            JoinType::Left => pairs.max(left.rows),
            JoinType::Right => pairs.max(right.rows),
            JoinType::Full => pairs.max(left.rows + right.rows),
            JoinType::LeftSemi => pairs.min(left.rows),
            JoinType::RightSemi => pairs.min(right.rows),
            JoinType::LeftAnti | JoinType::LeftMark => left.rows,
            JoinType::RightAnti | JoinType::RightMark => right.rows,
        };
        self.build_rows_max = self.build_rows_max.max(left.rows.min(right.rows));
        let keeps_sides = left.rows <= right.rows || join.null_aware;
        let (left, right) = (Arc::new(left.plan), Arc::new(right.plan));
        let plan = match join.join_type {
            _ if keeps_sides => LogicalPlan::Join(Join { left, right, ..join.clone() }),
            // Their extra column is named for a side.
            JoinType::LeftMark | JoinType::RightMark => return None,
            kind => {
                let on = join.on.iter().cloned().map(|(left, right)| (right, left)).collect();
                let (filter, nulls) = (join.filter.clone(), join.null_equality);
                let swapped = Join::try_new(right, left, on, filter, kind.swap(), JoinConstraint::On, nulls, false);
                project(LogicalPlan::Join(swapped.ok()?), join.schema.columns())?
            }
        };
        Some(Sized { plan, rows: rows.max(1.0) })
    }
}
