//! Runs plans where the data is. datafusion-distributed cuts a plan into stages and moves rows between them. We tell
//! it which backends there are, and give task `i` of every stage to backend `i`, with the tablets chosen for that one.
//!
//! A plan that only scans or searches has no stages: its leaf calls the backends itself, in one round.

mod codec; // Our leaf, as it travels.
mod worker; // The backend's side.

use std::{fmt::Write, sync::Arc, time::Duration};

use async_trait::async_trait;
use datafusion::{
    catalog::Session,
    common::tree_node::TreeNode,
    error::{DataFusionError, Result as DfResult},
    execution::{SessionState, SessionStateBuilder, TaskContext, context::QueryPlanner},
    logical_expr::LogicalPlan,
    physical_plan::ExecutionPlan,
    physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner},
};
use datafusion_distributed::{
    ChannelResolver, DesiredTaskCountEvent, DesiredTaskCountEventResponse, DistributedExec, DistributedExt,
    DistributedLeafExec, DistributedMetricsFormat, RouteTasksEvent, RouteTasksEventResponse, ScaleUpLeafNodeEvent,
    ScaleUpLeafNodeEventResponse, SessionStateBuilderExt, WorkerChannel, WorkerResolver, display_plan_ascii,
    grpc::{BoxCloneSyncChannel, create_worker_client},
    rewrite_distributed_plan_with_metrics,
};
use hearth_rpc::net::{Lane, Network};
use hearth_types::{Code, Error, NodeId, Result};
use url::Url;

use super::{Engine, exec::ReadExec, origin::table_read, run::Physical};
use crate::{error::carried, from_datafusion};

/// A task that was never run, as under a LIMIT, reports nothing.
const METRICS_WAIT_MAX: Duration = Duration::from_secs(3);

/// The planner for one set of live backends.
pub(super) struct Spread {
    workers: Arc<Workers>,
    state: SessionState,
    task: Arc<TaskContext>,
}

/// The backend of each task.
#[derive(Clone, PartialEq)]
pub(super) struct Workers(Vec<NodeId>);

impl Workers {
    fn url(&self, task: usize) -> DfResult<Url> {
        let url = Url::parse(&format!("hearth://node/{}", self.0[task % self.0.len()]));
        url.map_err(|error| DataFusionError::External(error.into()))
    }

    /// A stage of one task would be left on the frontend, so a lone backend gets a second, empty one.
    fn tasks(&self) -> usize {
        self.0.len().max(2)
    }

    fn desired_tasks(&self, event: DesiredTaskCountEvent) -> Option<DfResult<DesiredTaskCountEventResponse>> {
        let leaf = event.plan.downcast_ref::<ReadExec>().filter(|leaf| leaf.is_worth_spreading());
        leaf.map(|_| Ok(DesiredTaskCountEventResponse::desired(self.tasks())))
    }

    fn split(&self, event: ScaleUpLeafNodeEvent) -> Option<DfResult<ScaleUpLeafNodeEventResponse>> {
        let leaf = event.plan.downcast_ref::<ReadExec>().filter(|_| event.task_count > 1)?;
        let task_of = |node| self.0.iter().position(|worker| *worker == node).unwrap_or(0) % event.task_count;
        let variants = (0..event.task_count).map(|task| Arc::new(leaf.only(|node| task_of(node) == task)) as _);
        let split = DistributedLeafExec::try_new(event.plan.clone(), variants);
        Some(split.map(|split| ScaleUpLeafNodeEventResponse::new(Arc::new(split))))
    }
}

impl WorkerResolver for Workers {
    fn get_urls(&self) -> DfResult<Vec<Url>> {
        (0..self.tasks()).map(|task| self.url(task)).collect()
    }
}

/// Stages talk over the nodes' own authenticated connections.
struct Channels(Arc<Network>);

#[async_trait]
impl ChannelResolver for Channels {
    async fn get_worker_client_for_url(&self, url: &Url) -> DfResult<Box<dyn WorkerChannel>> {
        let node =
            url.path().trim_start_matches('/').parse().map_err(|_| DataFusionError::Internal(url.to_string()))?;
        Ok(create_worker_client(BoxCloneSyncChannel::new(self.0.channel(NodeId(node), Lane::Data))))
    }
}

/// Refuses a plan with a step that cannot travel, such as a recursive query.
#[derive(Debug)]
struct ShippablePlanner;

#[async_trait]
impl QueryPlanner for ShippablePlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        let plan = DefaultPhysicalPlanner::default().create_physical_plan(plan, session).await?;
        codec::check_shippable(&plan).map(|()| plan)
    }
}

fn has_work_to_move(plan: &LogicalPlan) -> bool {
    use LogicalPlan::*;
    let scans = |plan: &LogicalPlan| {
        plan.exists(|plan| {
            Ok(matches!(plan, TableScan(scan) if table_read(scan).is_some_and(|read| read.search.is_none())))
        })
    };
    let moves = |plan: &LogicalPlan| {
        Ok(matches!(plan, Aggregate(_) | Join(_) | Sort(_) | Window(_) | Distinct(_) | Filter(_)) && scans(plan)?)
    };
    // Our own nodes call the backends from the frontend.
    plan.exists(moves).unwrap_or(false) && !plan.exists(|plan| Ok(matches!(plan, Extension(_)))).unwrap_or(true)
}

impl Engine {
    /// `None` when the plan is better run here, or must be.
    pub(super) async fn distribute(&self, logical: &LogicalPlan, workers: Vec<NodeId>) -> Result<Option<Physical>> {
        if workers.iter().all(|&node| node == self.backends.network.node()) || !has_work_to_move(logical) {
            return Ok(None);
        }
        let spread = self.spread(Workers(workers)).map_err(from_datafusion)?;
        match spread.state.query_planner().create_physical_plan(logical, &spread.state).await.map_err(from_datafusion) {
            Ok(plan) => {
                let workers = if plan.is::<DistributedExec>() { spread.workers.0.clone() } else { Vec::new() };
                Ok(Some(Physical { plan, task: spread.task.clone(), workers }))
            }
            Err(error) if error.code == Code::NODE_LOST => Err(error),
            Err(error) => {
                tracing::debug!("a query runs on its frontend: {error}");
                Ok(None)
            }
        }
    }

    fn spread(&self, workers: Workers) -> DfResult<Arc<Spread>> {
        let mut cached = self.spread.lock();
        if let Some(spread) = cached.as_ref().filter(|spread| *spread.workers == workers) {
            return Ok(spread.clone());
        }
        let network = &self.backends.network;
        let cores = workers.0.iter().filter_map(|&node| Some(network.peer(node)?.card.cores)).min();
        let workers = Arc::new(workers);
        // With one partition, DataFusion would plan steps that must see every row without gathering the rows first.
        let mut config = self.state.config().clone().with_target_partitions(cores.unwrap_or(0).max(2));
        // These filters pass between steps through shared memory.
        config.options_mut().set("datafusion.optimizer.enable_dynamic_filter_pushdown", "false")?;
        let [sizes, splits, routes] = [(); 3].map(|()| workers.clone());
        let state = SessionStateBuilder::new_from_existing(SessionState::clone(&self.state))
            .with_config(config.with_extension(workers.clone()))
            .with_query_planner(Arc::new(ShippablePlanner))
            .with_distributed_planner()
            .with_distributed_worker_resolver(Workers::clone(&workers))
            .with_distributed_channel_resolver(Channels(network.clone()))
            .with_distributed_user_codec(codec::Codec::Frontend)
            .with_distributed_desired_task_count_handler(move |event: DesiredTaskCountEvent| sizes.desired_tasks(event))
            .with_distributed_scale_up_leaf_node_handler(move |event: ScaleUpLeafNodeEvent| splits.split(event))
            .with_distributed_route_tasks_handler(move |event: RouteTasksEvent| {
                let urls: DfResult<_> = (0..event.task_count).map(|task| routes.url(task)).collect();
                Some(urls.map(RouteTasksEventResponse::new))
            })
            // It would give a branch of a UNION to some tasks only, away from its tablets.
            .with_distributed_children_isolator_unions(false)?
            .build();
        Ok(cached.insert(Arc::new(Spread { workers, task: state.task_ctx(), state })).clone())
    }
}

/// An error from a plan with stages. One that is not DataFusion's or ours is the network's.
pub(super) fn error(error: DataFusionError) -> Error {
    match error.find_root() {
        DataFusionError::External(cause) if Error::find_in(&error).is_none() => carried(&cause.to_string())
            .unwrap_or_else(|| Error::node_lost(format_args!("A backend was lost while it ran the query: {cause}"))),
        DataFusionError::Execution(why) if why.contains("waiting for the plan") => Error::node_lost(why),
        _ => from_datafusion(error),
    }
}

pub(super) async fn explain(physical: &Physical, analyze: bool, network: &Network) -> Result<String> {
    let measured = rewrite_distributed_plan_with_metrics(physical.plan.clone(), DistributedMetricsFormat::PerTask);
    let mut text = match analyze {
        false => display_plan_ascii(physical.plan.as_ref(), false),
        true => match tokio::time::timeout(METRICS_WAIT_MAX, measured).await {
            Ok(plan) => display_plan_ascii(plan.map_err(from_datafusion)?.as_ref(), true),
            Err(_) => display_plan_ascii(physical.plan.as_ref(), true) + "\nNote: some tasks reported no figures",
        },
    };
    text.truncate(text.trim_end().len());
    for task in 0..Workers(physical.workers.clone()).tasks() {
        let node = physical.workers[task % physical.workers.len()];
        let address = network.peer(node).map(|peer| peer.card.address).unwrap_or_default();
        let _ = write!(text, "\nTask {task} of each stage runs on backend {node} ({address})");
    }
    Ok(text)
}
