//! What a table's leaf does wherever it runs: it merges its backends' rows, and counts what they did.

use std::{collections::HashMap, sync::Arc, time::Instant};

use arrow::{
    array::{RecordBatch, RecordBatchOptions},
    datatypes::SchemaRef,
};
use datafusion::{
    error::Result,
    execution::SendableRecordBatchStream,
    physical_expr::EquivalenceProperties,
    physical_plan::{
        Partitioning, PlanProperties,
        coop::cooperative,
        execution_plan::{Boundedness, EmissionType},
        metrics::{BaselineMetrics, Count, ExecutionPlanMetricsSet, MetricBuilder, RecordOutput},
        stream::RecordBatchStreamAdapter,
    },
};
use futures::{StreamExt, TryStreamExt, stream};
use hearth_rpc::{Chunk, Chunks, ReadStats};
use hearth_types::{NodeId, TableDef, decoded_bytes, tier::Origin};
use parking_lot::Mutex;

use crate::error::to_datafusion;

type Counter = (&'static str, fn(&ReadStats) -> u64);

const COUNTERS: [Counter; 6] = [
    ("pages_read", |stats| stats.pages_read),
    ("pages_pruned", |stats| stats.pages_pruned),
    ("lists_probed", |stats| stats.lists_probed),
    ("rows_scanned", |stats| stats.rows_scanned),
    ("rows_rescored", |stats| stats.rows_rescored),
    ("rows_unindexed", |stats| stats.rows_unindexed),
];
/// The rest count only for searches.
const SCAN_COUNTERS: usize = 2;

pub(super) fn name(is_search: bool) -> &'static str {
    if is_search { "VectorSearch" } else { "TableScan" }
}

pub(super) fn properties(table: &TableDef, columns: &[usize], shares: usize) -> Result<Arc<PlanProperties>> {
    Ok(Arc::new(PlanProperties::new(
        EquivalenceProperties::new(table.schema_of(columns)),
        Partitioning::UnknownPartitioning(shares),
        EmissionType::Incremental,
        Boundedness::Bounded,
    )))
}

/// What the backends did, for EXPLAIN ANALYZE. Only the tiers and the devices that were used are shown.
pub(super) struct Counters {
    metrics: ExecutionPlanMetricsSet,
    share: usize,
    fixed: Vec<Count>,
    others: Mutex<HashMap<String, Count>>,
}

impl Counters {
    pub fn new(metrics: &ExecutionPlanMetricsSet, is_search: bool, share: usize) -> Self {
        let names = COUNTERS[..if is_search { COUNTERS.len() } else { SCAN_COUNTERS }].iter().map(|(name, _)| *name);
        let fixed = names.map(|name| MetricBuilder::new(metrics).counter(name, share)).collect();
        Self { metrics: metrics.clone(), share, fixed, others: Mutex::default() }
    }

    pub fn count(&self, stats: &ReadStats) {
        self.fixed.iter().zip(COUNTERS).for_each(|(count, (_, value))| count.add(value(stats) as usize));
        let add = |name: String, value: u64| {
            let counter = |name: &String| MetricBuilder::new(&self.metrics).counter(name.clone(), self.share);
            self.others.lock().entry(name).or_insert_with_key(counter).add(value as usize);
        };
        for (origin, used) in Origin::ALL.into_iter().zip(stats.traffic).filter(|(_, used)| used.requests > 0) {
            add(format!("{}_requests", origin.name()), used.requests);
            add(format!("{}_bytes", origin.name()), used.bytes);
        }
        stats.device.iter().for_each(|device| add(format!("device({device})"), 1));
    }
}

/// A source has a node if its rows cross the network.
pub(super) fn stream(
    sources: Vec<(Option<NodeId>, Chunks)>,
    schema: SchemaRef,
    is_search: bool,
    metrics: &ExecutionPlanMetricsSet,
    share: usize,
) -> SendableRecordBatchStream {
    let counters = Counters::new(metrics, is_search, share);
    let mut chunks = stream::select_all(sources.into_iter().map(|(node, chunks)| match node {
        Some(node) => measured(chunks, node, metrics, share),
        None => chunks,
    }));
    let (output, baseline) = (schema.clone(), BaselineMetrics::new(metrics, share));
    let batches = stream::poll_fn(move |context| {
        let _timer = baseline.elapsed_compute().timer();
        chunks.poll_next_unpin(context).map(|chunk| {
            Some(chunk?.map_err(to_datafusion).and_then(|Chunk { batch, stats }| {
                counters.count(&stats);
                // A search's distances are left behind: the sort above computes the same ones.
                let columns = batch.columns()[..schema.fields().len()].to_vec();
                let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
                Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &rows)?.record_output(&baseline))
            }))
        })
    });
    // A local scan is always ready, so its query would never yield, and could not be cancelled.
    Box::pin(cooperative(RecordBatchStreamAdapter::new(output, batches)))
}

fn measured(chunks: Chunks, node: NodeId, metrics: &ExecutionPlanMetricsSet, share: usize) -> Chunks {
    let [rows, bytes] =
        ["rows", "bytes"].map(|unit| MetricBuilder::new(metrics).counter(format!("backend_{node}_{unit}"), share));
    let time = MetricBuilder::new(metrics).subset_time(format!("backend_{node}_time"), share);
    let mut since = Instant::now();
    let count = move |chunk: &Chunk| {
        rows.add(chunk.batch.num_rows());
        bytes.add(decoded_bytes(&chunk.batch) as usize);
        time.add_elapsed(std::mem::replace(&mut since, Instant::now()));
    };
    chunks.inspect_ok(count).boxed()
}
