//! Runs an optimised plan, and runs it again on the same snapshot if it loses a backend before giving any rows.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use arrow::array::RecordBatch;
use datafusion::{
    execution::TaskContext,
    logical_expr::LogicalPlan,
    physical_plan::{ExecutionPlan, display::DisplayableExecutionPlan, execute_stream},
    physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner},
};
use futures::{StreamExt, TryStreamExt, future, stream};
use hearth_catalog::{Catalog, Role};
use hearth_rpc::Retry;
use hearth_types::{Code, Error, ErrorKind, NodeId, Result};

use super::{Batches, Engine, admission, distributed, joins, lateral, route};
use crate::from_datafusion;

/// The first rows are held back up to these, so that a short result can always be retried.
const HELD_BYTES_MAX: usize = 1 << 20;
const HELD_TIME_MAX: Duration = Duration::from_secs(1);

/// For one run. An `ExecutionPlan` keeps state, and a second run of it would give wrong answers.
#[derive(Clone)]
pub(super) struct Physical {
    pub plan: Arc<dyn ExecutionPlan>,
    pub task: Arc<TaskContext>,
    /// Those that run its stages, if it has any.
    pub workers: Vec<NodeId>,
}

impl Physical {
    fn execute(&self) -> Result<Batches> {
        let error = if self.workers.is_empty() { from_datafusion } else { distributed::error };
        let batches = execute_stream(self.plan.clone(), self.task.clone()).map_err(error)?;
        Ok(batches.map_err(error).try_filter(|batch| future::ready(batch.num_rows() > 0)).boxed())
    }
}

pub(super) struct Run {
    pub physical: Physical,
    planner: Planner,
}

struct Planner {
    engine: Engine,
    logical: LogicalPlan,
    catalog: Arc<Catalog>,
    retry: Retry,
    may_distribute: bool,
    /// Set if we have ordered the joins.
    may_shuffle: Option<bool>,
}

impl Planner {
    async fn plan(&mut self) -> Result<Physical> {
        loop {
            match self.plan_once().await {
                Err(error) => self.wait_after(error).await?,
                planned => return planned,
            }
        }
    }

    async fn plan_once(&self) -> Result<Physical> {
        let Engine { state, task, backends, joins, .. } = &self.engine;
        if self.may_distribute
            && let Some(physical) =
                self.engine.distribute(&self.logical, route::serving(&self.catalog, backends)).await?
        {
            return Ok(physical);
        }
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(lateral::Planner)]);
        let state = self.may_shuffle.map_or(state.as_ref(), |may_shuffle| joins.state(may_shuffle));
        let plan = planner.create_physical_plan(&self.logical, state).await.and_then(joins::pass_to_scans);
        Ok(Physical { plan: plan.map_err(from_datafusion)?, task: task.clone(), workers: Vec::new() })
    }

    async fn wait_after(&mut self, error: Error) -> Result<()> {
        self.retry.after(error, &self.engine.backends.network, self.catalog.nodes(Role::Backend).collect()).await
    }
}

impl Run {
    pub async fn plan(engine: &Engine, logical: LogicalPlan, catalog: &Arc<Catalog>) -> Result<Self> {
        let (engine, catalog) = (engine.clone(), catalog.clone());
        let (ordered, may_shuffle) = Box::pin(engine.joins.order(&logical)).await.unzip();
        let (logical, retry) = (ordered.unwrap_or(logical), Retry::default());
        let mut planner = Planner { engine, logical, catalog, retry, may_distribute: true, may_shuffle };
        Ok(Self { physical: planner.plan().await?, planner })
    }

    pub fn logical(&self) -> &LogicalPlan {
        &self.planner.logical
    }

    async fn replan_after(&mut self, error: Error) -> Result<()> {
        let (planner, workers) = (&mut self.planner, &self.physical.workers);
        if error.kind == ErrorKind::Internal && !workers.is_empty() {
            tracing::warn!("a query runs on its frontend, because it failed on the backends: {error}");
        } else {
            planner.wait_after(error).await?;
        }
        // If every worker still answers, they cannot reach each other, or cannot run this. Then each only scans.
        planner.may_distribute &= workers.iter().any(|&node| !planner.engine.backends.network.is_serving(node));
        self.physical = planner.plan().await?;
        Ok(())
    }

    fn start(&self) -> Result<Batches> {
        let (physical, Planner { engine, logical, .. }) = (self.physical.clone(), &self.planner);
        let is_long = match physical.workers.is_empty() {
            true => admission::is_long(&physical.plan),
            false => admission::names_a_large_table(logical),
        };
        if is_long { Ok(engine.admission.run(move || physical.execute())) } else { physical.execute() }
    }

    /// Fails rather than end early.
    pub fn execute(mut self) -> Result<Batches> {
        let own = self.planner.engine.backends.network.node();
        if self.planner.catalog.nodes(Role::Backend).eq([own]) {
            return self.start();
        }
        let started = async move {
            loop {
                let mut batches = self.start()?;
                match first_rows(&mut batches).await {
                    Ok((first, true)) => return Ok::<Batches, Error>(stream::iter(first).map(Ok).boxed()),
                    Ok((first, false)) => {
                        // The backends read the snapshot's files for as long as the rows come.
                        let rest = batches.map(move |batch| (batch.map_err(too_late), &self).0);
                        return Ok(stream::iter(first).map(Ok).chain(rest).boxed());
                    }
                    Err(error) => {
                        drop(batches);
                        self.replan_after(error).await?;
                    }
                }
            }
        };
        Ok(stream::once(started).try_flatten().boxed())
    }

    /// With `analyze` the query is run, and the lines say what it did.
    pub async fn explain(mut self, analyze: bool) -> Result<Vec<String>> {
        while analyze && let Err(error) = self.start()?.try_for_each(async |_| Ok(())).await {
            self.replan_after(error).await?;
        }
        let plan = self.physical.plan.as_ref();
        let text = match (self.physical.workers.is_empty(), analyze) {
            (true, true) => DisplayableExecutionPlan::with_metrics(plan).indent(false).to_string(),
            (true, false) => DisplayableExecutionPlan::new(plan).indent(false).to_string(),
            (false, _) => distributed::explain(&self.physical, analyze, &self.planner.engine.backends.network).await?,
        };
        Ok(text.lines().map(str::to_owned).collect())
    }
}

/// The first batches, and whether they are all.
async fn first_rows(batches: &mut Batches) -> Result<(Vec<RecordBatch>, bool)> {
    let (mut first, mut bytes, mut since) = (Vec::new(), 0, None::<Instant>);
    while bytes < HELD_BYTES_MAX {
        let next = match since {
            None => batches.try_next().await?,
            Some(since) => match tokio::time::timeout_at((since + HELD_TIME_MAX).into(), batches.try_next()).await {
                Ok(next) => next?,
                Err(_) => break,
            },
        };
        let Some(batch) = next else { return Ok((first, true)) };
        since = since.or(Some(Instant::now()));
        bytes += batch.columns().iter().filter_map(|array| array.to_data().get_slice_memory_size().ok()).sum::<usize>();
        first.push(batch);
    }
    Ok((first, false))
}

fn too_late(error: Error) -> Error {
    match error.code {
        Code::NODE_LOST => error.context("The result is incomplete, so run the query again"),
        _ => error,
    }
}
