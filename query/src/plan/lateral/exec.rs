//! Runs a [`NearestJoin`] on the frontend: gathers outer rows into batches, and pairs each with what was found for it.

use std::{fmt, sync::Arc};

use arrow::{
    array::{ArrayRef, Float64Array, RecordBatch, UInt32Array, UInt64Array},
    compute::{concat_batches, take},
    datatypes::{Schema, SchemaRef},
};
use async_trait::async_trait;
use datafusion::{
    catalog::Session,
    common::tree_node::TreeNodeRecursion,
    error::Result,
    execution::{
        SendableRecordBatchStream, TaskContext,
        memory_pool::{MemoryConsumer, MemoryReservation},
    },
    logical_expr::{LogicalPlan, UserDefinedLogicalNode, physical_planning_context::PhysicalPlanningContext},
    physical_expr::EquivalenceProperties,
    physical_plan::{
        DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PhysicalExpr, PlanProperties,
        coop::cooperative,
        execute_stream,
        execution_plan::{Boundedness, EmissionType},
        metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput},
        stream::RecordBatchStreamAdapter,
    },
    physical_planner::{ExtensionPlanner, PhysicalPlanner},
};
use futures::{StreamExt, TryStreamExt, stream};
use hearth_types::decoded_bytes;

use super::{
    node::{NO_INDEX, NearestJoin, Spec},
    searches::{Matches, Searches},
};
use crate::{
    error::to_datafusion,
    plan::{leaf::Counters, tuning::indexed},
    text::excerpt,
};

/// What one batch of outer rows may be, find and cost. A backend cannot be stopped part-way through it.
const OUTER_ROWS_MAX: usize = 16_384;
const OUTER_BYTES_MAX: u64 = 32 << 20;
const FOUND_BYTES_MAX: u64 = 32 << 20;
/// Floats to compare exactly: a second or two.
const WORK_MAX: u64 = 1 << 33;
const CODES_PER_FLOAT: u64 = 16;
const OUTPUT_ROWS: usize = 8192;

pub(in crate::plan) struct Planner;

#[async_trait]
impl ExtensionPlanner for Planner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let node = node.as_any().downcast_ref::<NearestJoin>();
        Ok(node.map(|node| Arc::new(NearestJoinExec::new(inputs[0].clone(), node.spec.clone())) as _))
    }
}

#[derive(Debug)]
struct NearestJoinExec {
    input: Arc<dyn ExecutionPlan>,
    spec: Arc<Spec>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl NearestJoinExec {
    fn new(input: Arc<dyn ExecutionPlan>, spec: Arc<Spec>) -> Self {
        let outer = input.schema();
        let fields: Vec<_> =
            spec.passed(&outer).map(|at| outer.fields()[at].clone()).chain(spec.fields.clone()).collect();
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(Schema::new(fields))),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self { input, spec, properties: Arc::new(properties), metrics: ExecutionPlanMetricsSet::new() }
    }
}

impl Spec {
    fn extent(&self) -> hearth_rpc::Extent {
        let table = &self.source.table;
        indexed(table, &self.index, &table.tablets.values().cloned().collect::<Vec<_>>())
    }

    fn outer_rows_max(&self) -> usize {
        let (table, extent) = (&self.source.table, self.extent());
        let (lists, _) = self.source.tuning.width(table, &self.index).lists(self.goal.k, extent);
        let lists = if self.goal.radius.is_some() { extent.nlist } else { lists.min(extent.nlist) };
        let coded = extent.rows * lists as u64 / extent.nlist as u64 / CODES_PER_FLOAT;
        let dim = table.dims.get(&self.index.field).map_or(1, |dims| dims.max);
        let work = (coded + table.rows().saturating_sub(extent.rows)) * u64::from(dim);
        // A column of no fixed width could be most of its row.
        let whole_row =
            table.segments().map(|(_, it)| it.decoded_bytes / u64::from(it.rows.max(1))).max().unwrap_or(1024);
        let widths =
            self.fields.iter().map(|field| field.data_type().primitive_width().map_or(whole_row, |it| it as u64));
        let found = widths.sum::<u64>() * (self.goal.k.unwrap_or(usize::MAX) as u64).min(table.rows());
        ((WORK_MAX / work.max(1)).min(FOUND_BYTES_MAX / found.max(1)) as usize).clamp(1, OUTER_ROWS_MAX)
    }
}

impl DisplayAs for NearestJoinExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let Spec { source, index, goal, shared, correlated, columns, .. } = &*self.spec;
        let (table, def) = (&source.table, &source.table.def);
        let ties = if goal.keep_ties { " and ties" } else { "" };
        write!(f, "NearestJoin: table={}.{}, k={}{ties}, ", def.database, def.name, goal.k.unwrap_or_default())?;
        if index.id == NO_INDEX {
            write!(f, "exact, ")?;
        } else {
            let (width, is_filtered) = (source.tuning.width(table, index), shared.is_some() || correlated.is_some());
            let width = source.tuning.describe(&width, *goal, self.spec.extent(), is_filtered);
            write!(f, "index={} (IVF_FLAT, {}), {width}, ", index.name, index.metric.name())?;
        }
        let names: Vec<_> = columns.iter().map(|&column| def.column_at(column).name.as_str()).collect();
        write!(f, "columns=[{}]", names.join(", "))?;
        let filters = [("filter", shared), ("outer_filter", correlated)].into_iter();
        filters
            .filter_map(|(name, filter)| Some((name, filter.as_ref()?.to_string())))
            .try_for_each(|(name, filter)| write!(f, ", {name}={}", excerpt(&filter, 1000)))
    }
}

impl ExecutionPlan for NearestJoinExec {
    fn name(&self) -> &str {
        "NearestJoin"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(children[0].clone(), self.spec.clone())))
    }

    fn execute(&self, _share: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let join = Joining {
            memory: MemoryConsumer::new("NearestJoin").register(task.memory_pool()),
            waiting: RecordBatch::new_empty(self.input.schema()),
            input: execute_stream(self.input.clone(), task)?.fuse(),
            rows_max: self.spec.outer_rows_max(),
            searches: Searches { spec: self.spec.clone(), counters: Counters::new(&self.metrics, true, 0) },
            schema: self.schema(),
            rows_done: 0,
        };
        let baseline = BaselineMetrics::new(&self.metrics, 0);
        let batches = stream::try_unfold(join, Joining::next).try_flatten();
        let batches = batches.map_ok(move |batch| batch.record_output(&baseline));
        Ok(Box::pin(cooperative(RecordBatchStreamAdapter::new(self.schema(), batches.boxed()))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

struct Joining {
    input: stream::Fuse<SendableRecordBatchStream>,
    /// Outer rows that have been read.
    waiting: RecordBatch,
    rows_max: usize,
    rows_done: u64,
    searches: Searches,
    schema: SchemaRef,
    memory: MemoryReservation,
}

type Output = stream::BoxStream<'static, Result<RecordBatch>>;

impl Joining {
    async fn outer_rows(&mut self) -> Result<RecordBatch> {
        let (mut rows, mut bytes) = (self.waiting.num_rows(), decoded_bytes(&self.waiting));
        let mut batches = vec![self.waiting.clone()];
        while rows < self.rows_max
            && bytes < OUTER_BYTES_MAX
            && let Some(batch) = self.input.try_next().await?
        {
            (rows, bytes) = (rows + batch.num_rows(), bytes + decoded_bytes(&batch));
            batches.push(batch);
        }
        let all =
            if batches.len() == 1 { batches.remove(0) } else { concat_batches(&self.waiting.schema(), &batches)? };
        let taken = rows.min(self.rows_max);
        self.waiting = all.slice(taken, rows - taken);
        Ok(all.slice(0, taken))
    }

    async fn next(mut self) -> Result<Option<(Output, Self)>> {
        let outer = self.outer_rows().await?;
        if outer.num_rows() == 0 {
            return Ok(None);
        }
        let Matches { rows, of_outer } = self.searches.run(&outer).await.map_err(to_datafusion)?;
        self.memory.try_resize((decoded_bytes(&outer) + decoded_bytes(&rows)) as usize)?;
        let (spec, schema, first) = (self.searches.spec.clone(), self.schema.clone(), self.rows_done);
        self.rows_done += outer.num_rows() as u64;
        let mut pairs = Vec::with_capacity(rows.num_rows());
        for (number, found) in (0..).zip(of_outer) {
            pairs.extend((found.is_empty() && spec.keeps_unmatched).then_some((number, None)));
            pairs.extend(found.into_iter().map(|row| (number, Some(row))));
        }
        let batch = move |start: usize| {
            let pairs: &[(u32, Option<u32>)] = &pairs[start..pairs.len().min(start + OUTPUT_ROWS)];
            if pairs.is_empty() {
                return Ok(None);
            }
            let left = UInt32Array::from_iter_values(pairs.iter().map(|pair| pair.0));
            let right: UInt32Array = pairs.iter().map(|pair| pair.1).collect();
            let passed = spec.passed(outer.schema_ref()).map(|at| take(outer.column(at), &left, None));
            let found = rows.columns().iter().map(|column| take(column, &right, None));
            let mut columns = passed.chain(found).collect::<Result<Vec<ArrayRef>, _>>()?;
            if let Some(last) = columns.last_mut() {
                let distances = last.as_any().downcast_ref::<Float64Array>().expect("the distance comes last");
                *last = Arc::new(
                    distances.unary::<_, arrow::datatypes::Float64Type>(|it| spec.function.measure.of_distance(it)),
                );
            }
            let numbers = pairs.iter().map(|(number, row)| row.map(|_| first + u64::from(*number)));
            columns.push(Arc::new(numbers.collect::<UInt64Array>()));
            let batch = RecordBatch::try_new(schema.clone(), columns)?;
            Ok(Some((batch, start + pairs.len())))
        };
        Ok(Some((stream::try_unfold(0, move |start| std::future::ready(batch(start))).boxed(), self)))
    }
}
