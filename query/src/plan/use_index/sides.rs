//! Runs the small sides of joins that lie beneath a top-k, so that the plan can be rewritten with their rows.

use arrow::{array::RecordBatch, compute::concat_batches};
use datafusion::{common::tree_node::TreeNode, logical_expr::LogicalPlan};
use futures::{FutureExt, TryStreamExt, future::BoxFuture};
use hearth_types::{Result, decoded_bytes};

use super::{path::SIDE_ROWS_MAX, rewrite};
use crate::{
    from_datafusion,
    plan::{Engine, Scope, run::Run},
    statement::Warning,
};

const SIDE_BYTES_MAX: u64 = 32 << 20;

/// Lets the scans of an optimised plan use indexes.
pub(in crate::plan) fn apply<'a>(
    engine: &'a Engine,
    plan: LogicalPlan,
    scope: &'a Scope<'a>,
    notes: &'a mut Vec<Warning>,
) -> BoxFuture<'a, Result<LogicalPlan>> {
    async move {
        // A rewrite asks for sides in a fixed order, so each trial finds the next one.
        let mut sides: Vec<Option<RecordBatch>> = Vec::new();
        while plan.exists(|plan| Ok(matches!(plan, LogicalPlan::Join(_)))).map_err(from_datafusion)? {
            let (mut known, mut next) = (sides.clone().into_iter(), None);
            let mut ask = |side: &LogicalPlan| {
                known.next().unwrap_or_else(|| {
                    next.get_or_insert_with(|| side.clone());
                    None
                })
            };
            rewrite(plan.clone(), &mut ask, &mut Vec::new()).map_err(from_datafusion)?;
            let Some(side) = next else { break };
            sides.push(rows_if_few(engine, side, scope, notes).await?);
        }
        let mut sides = sides.into_iter();
        rewrite(plan, &mut |_| sides.next().flatten(), notes).map_err(from_datafusion)
    }
    .boxed()
}

async fn rows_if_few(
    engine: &Engine,
    plan: LogicalPlan,
    scope: &Scope<'_>,
    notes: &mut Vec<Warning>,
) -> Result<Option<RecordBatch>> {
    let run = Run::plan(engine, apply(engine, plan, scope, notes).await?, &scope.catalog).await?;
    let (schema, mut batches) = (run.physical.plan.schema(), run.execute()?);
    let (mut all, mut rows, mut bytes) = (Vec::new(), 0, 0);
    while let Some(batch) = batches.try_next().await? {
        (rows, bytes) = (rows + batch.num_rows(), bytes + decoded_bytes(&batch));
        if rows > SIDE_ROWS_MAX || bytes > SIDE_BYTES_MAX {
            return Ok(None);
        }
        all.push(batch);
    }
    Ok(Some(concat_batches(&schema, &all)?))
}
