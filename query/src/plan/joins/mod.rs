//! Makes joins fast. Before the plan is physical, they are put in order by the sizes that samples of the tables
//! predict. Afterwards, each hands its smaller side's keys to the scans beneath its larger side.

mod collect; // The step that gathers a join's keys.
mod estimate;
mod keys; // Finds the scans that can use them.
mod order;
mod region;
mod sample;

use datafusion::{
    common::tree_node::TreeNode,
    execution::{SessionState, SessionStateBuilder},
    logical_expr::LogicalPlan,
};

pub(super) use self::keys::pass_to_scans;
use self::{estimate::Estimator, sample::DistinctCounts};
use super::origin::table_read;

/// Among smaller tables, any order will do.
const TABLE_ROWS_MIN: u64 = 4096;
/// One thread hashes a side of up to this many rows. That spares the other side from being shuffled.
const SHARED_BUILD_ROWS_MAX: f64 = 2e6;

pub(super) struct JoinPlanner {
    /// These leave a join's sides as they are. With the first, all threads probe one hash table.
    shared: SessionState,
    shuffled: SessionState,
    distinct: DistinctCounts,
}

impl JoinPlanner {
    pub fn new(state: &SessionState) -> Self {
        let keeping_order = |may_shuffle| {
            let mut config = state.config().clone().with_repartition_joins(may_shuffle);
            config.options_mut().optimizer.join_reordering = false;
            SessionStateBuilder::new_from_existing(state.clone()).with_config(config).build()
        };
        Self { shared: keeping_order(false), shuffled: keeping_order(true), distinct: DistinctCounts::default() }
    }

    /// The same plan with its joins in order, and whether they may shuffle. `None` leaves them to DataFusion, as when
    /// nothing is known about the size of an input.
    pub async fn order(&self, plan: &LogicalPlan) -> Option<(LogicalPlan, bool)> {
        let is_large = |plan: &LogicalPlan| match plan {
            LogicalPlan::TableScan(scan) => table_read(scan).is_some_and(|read| read.table.rows() >= TABLE_ROWS_MIN),
            _ => false,
        };
        let has = |test: &dyn Fn(&LogicalPlan) -> bool| plan.exists(|plan| Ok(test(plan))).unwrap_or(false);
        if !has(&|plan| matches!(plan, LogicalPlan::Join(_))) || !has(&is_large) {
            return None;
        }
        let mut estimator = Estimator::new(sample::take(plan, &self.shared, &self.distinct).await?);
        let ordered = estimator.arrange(plan)?;
        Some((ordered.plan, estimator.build_rows_max > SHARED_BUILD_ROWS_MAX))
    }

    pub fn state(&self, may_shuffle: bool) -> &SessionState {
        if may_shuffle { &self.shuffled } else { &self.shared }
    }
}
