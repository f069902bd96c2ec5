//! The leaf of every plan over a table: calls to the backends, to scan or to search.

use std::{collections::HashSet, fmt, sync::Arc};

use datafusion::{
    common::{Statistics, stats::Precision, tree_node::TreeNodeRecursion},
    error::Result,
    execution::{SendableRecordBatchStream, TaskContext},
    physical_plan::{
        DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties, StatisticsArgs,
        metrics::{ExecutionPlanMetricsSet, MetricsSet},
    },
    prelude::SessionConfig,
};
use futures::{StreamExt, TryStreamExt, stream};
use hearth_rpc::{JoinKeys, Read, ReadRequest, Search, Share};
use hearth_types::NodeId;
use parking_lot::Mutex;

use super::{
    distributed::Workers,
    leaf,
    route::{self, Part, Width},
    table::{IndexSearch, TableRead},
    tuning::indexed,
};
use crate::{error::to_datafusion, text::excerpt};

/// A smaller scan is not worth splitting among threads.
const SPLIT_ROWS_MIN: u64 = 16_384;
/// Fewer rows on one backend are quicker to fetch than a stage is to start there.
const SPREAD_ROWS_MIN: u64 = 4096;

#[derive(Debug)]
pub(super) struct ReadExec {
    pub source: TableRead,
    pub read: Read,
    /// The joins above add these once the plan is made.
    pub join_keys: Mutex<Vec<JoinKeys>>,
    pub parts: Vec<Part>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ReadExec {
    pub fn new(source: TableRead, read: Read, config: &SessionConfig) -> Result<Self> {
        let width = if source.search.is_some() { Width::Narrow } else { Width::Wide };
        let parts = route::assign(&source.pin, &source.table, &read.tablets, &source.backends, width);
        let (properties, metrics) = (leaf::properties(&read.table, &read.columns, 1)?, ExecutionPlanMetricsSet::new());
        let (parts, join_keys) = (parts.map_err(to_datafusion)?, Mutex::default());
        let mut leaf = Self { source, read, join_keys, parts, properties, metrics };
        let is_large = leaf.source.search.is_none() && leaf.read.rows() >= SPLIT_ROWS_MIN;
        if is_large || config.get_extension::<Workers>().is_some() && leaf.is_worth_spreading() {
            leaf.properties = leaf::properties(&leaf.read.table, &leaf.read.columns, config.target_partitions())?;
        }
        Ok(leaf)
    }

    pub fn is_worth_spreading(&self) -> bool {
        self.source.search.is_none() && (self.parts.len() > 1 || self.read.rows() >= SPREAD_ROWS_MIN)
    }

    /// The same leaf, for the tablets of some backends.
    pub fn only(&self, keeps: impl Fn(NodeId) -> bool) -> Self {
        let parts: Vec<_> = self.parts.iter().filter(|part| keeps(part.node)).cloned().collect();
        let read = Read { tablets: parts.iter().flat_map(|part| part.tablets.clone()).collect(), ..self.read.clone() };
        let (source, properties) = (self.source.clone(), self.properties.clone());
        Self { source, read, join_keys: Mutex::default(), parts, properties, metrics: ExecutionPlanMetricsSet::new() }
    }

    pub fn takes_join_keys(&self) -> bool {
        let is_here = self.parts.iter().any(|part| part.node == self.source.backends.network.node());
        is_here && self.source.search.is_none() && self.read.changes.is_none() && self.read.rows() >= SPLIT_ROWS_MIN
    }

    pub fn shares(&self) -> usize {
        self.properties.partitioning.partition_count()
    }

    /// A scan's read, or a search.
    fn work(&self, part: &Part) -> Result<Search, Read> {
        match &self.source.search {
            Some(search) => Ok(part.of(&self.source.table, &self.source.search_of(self.read.clone(), search, false))),
            None => Err(Read {
                tablets: part.tablets.clone(),
                join_keys: self.join_keys.lock().clone(),
                ..self.read.clone()
            }),
        }
    }

    pub fn requests(&self) -> hearth_types::Result<Vec<(NodeId, ReadRequest)>> {
        let request = |part: &Part| {
            let backend = self.source.backends.remote(part.node);
            let request = match self.work(part) {
                Ok(search) => backend.search_request(search),
                Err(read) => backend.scan_request(&read, Share::WHOLE),
            };
            request.map(|request| (part.node, request))
        };
        self.parts.iter().map(request).collect()
    }

    fn describe_search(&self, search: &IndexSearch, f: &mut fmt::Formatter) -> fmt::Result {
        let (IndexSearch { index, goal, groups, .. }, TableRead { table, tuning, .. }) = (search, &self.source);
        write!(f, "index={} (IVF_FLAT, {}), ", index.name, index.metric.name())?;
        if let Some(k) = goal.k {
            let (groups, ties) =
                (groups.as_ref().map_or("", |_| " groups"), if goal.keep_ties { " and ties" } else { "" });
            write!(f, "k={k}{groups}{ties}, ")?;
        }
        let (width, extent) = (tuning.width(table, index), indexed(table, index, &self.read.tablets));
        write!(f, "{}, ", tuning.describe(&width, *goal, extent, self.read.filter.is_some()))?;
        let segments = self.read.tablets.iter().flat_map(|tablet| &tablet.segments);
        let indexed: u64 =
            segments.filter(|segment| segment.index(index.id).is_some()).map(|s| u64::from(s.rows)).sum();
        write!(f, "indexed_rows={indexed}/{}, ", self.read.rows())
    }
}

impl DisplayAs for ReadExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let Read { table, tablets, columns, filter, .. } = &self.read;
        write!(f, "{}: table={}.{}, ", self.name(), table.database, table.name)?;
        if let Some(search) = &self.source.search {
            self.describe_search(search, f)?;
        }
        let ids: HashSet<_> = tablets.iter().map(|tablet| tablet.id).collect();
        let partitions =
            table.partitions.iter().filter(|partition| partition.tablets.iter().any(|id| ids.contains(id)));
        write!(f, "partitions={}/{}, ", partitions.count(), table.partitions.len())?;
        write!(f, "tablets={}/{}, ", tablets.len(), self.source.table.tablets.len())?;
        let names: Vec<_> = columns.iter().map(|&column| table.column_at(column).name.as_str()).collect();
        write!(f, "columns=[{}]", names.join(", "))?;
        let join_keys = self.join_keys.lock();
        if !join_keys.is_empty() {
            let names: Vec<_> = join_keys.iter().map(|keys| table.column_at(keys.column).name.as_str()).collect();
            write!(f, ", join_keys=[{}]", names.join(", "))?;
        }
        if self.parts.iter().any(|part| part.node != self.source.backends.network.node()) {
            let nodes: Vec<_> = self.parts.iter().map(|part| part.node.to_string()).collect();
            write!(f, ", backends=[{}]", nodes.join(", "))?;
        }
        filter.iter().try_for_each(|filter| write!(f, ", filter={}", excerpt(&filter.predicate.to_string(), 1000)))
    }
}

impl ExecutionPlan for ReadExec {
    fn name(&self) -> &str {
        leaf::name(self.source.search.is_some())
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.read.filter.as_ref().map_or(Ok(TreeNodeRecursion::Continue), |filter| visit(&filter.predicate))
    }

    fn with_new_children(self: Arc<Self>, _children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, share: usize, _task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let TableRead { backends, pin, search, warnings, .. } = &self.source;
        let source = |part: &Part| {
            let (backend, pin, warnings) = (backends.get(part.node), pin.clone(), warnings.clone());
            let chunks = match self.work(part) {
                Ok(search) => stream::once(async move { backend.search(search).await }).try_flatten().boxed(),
                Err(read) => backend.scan(read, Share { number: share, count: self.shares() }),
            };
            let chunks = chunks.inspect_ok(move |chunk| (warnings.note(&chunk.stats), &pin).0).boxed();
            (Some(part.node).filter(|&node| node != backends.network.node()), chunks)
        };
        let sources = self.parts.iter().map(source).collect();
        Ok(leaf::stream(sources, self.schema(), search.is_some(), &self.metrics, share))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(&self, _inputs: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let rows = self.read.rows() as usize;
        let rows = match (&self.source.search, &self.read.filter, args.partition()) {
            _ if self.read.changes.is_some() => Precision::Absent,
            (Some(search), ..) => Precision::Inexact(rows.min(search.goal.k.unwrap_or(rows))),
            (None, None, None) if self.read.tablets.iter().any(|tablet| tablet.may_hide_rows()) => {
                Precision::Inexact(rows)
            }
            (None, None, None) => Precision::Exact(rows),
            (None, None, Some(_)) => Precision::Inexact(rows / self.shares()),
            // DataFusion's own guess for a filter that it knows nothing about.
            (None, Some(_), _) => Precision::Inexact(rows.div_ceil(5)),
        };
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }
}
