//! Passes a join's hashed side through, and publishes its keys when the last row has passed.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use arrow::array::{ArrayRef, RecordBatch};
use datafusion::{
    common::tree_node::TreeNodeRecursion,
    error::Result,
    execution::{SendableRecordBatchStream, TaskContext},
    physical_plan::{
        DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties, stream::RecordBatchStreamAdapter,
    },
};
use futures::{TryStreamExt, stream};
use hearth_rpc::KeySet;
use parking_lot::Mutex;

/// More keys would pass most rows, and their set would not stay in a cache.
const ROWS_MAX: usize = 1 << 22;

type Wanted = Vec<(Arc<dyn PhysicalExpr>, Arc<OnceLock<KeySet>>)>;

#[derive(Debug)]
pub(super) struct CollectKeysExec {
    input: Arc<dyn ExecutionPlan>,
    collector: Arc<Collector>,
}

#[derive(Debug)]
struct Collector {
    wanted: Wanted,
    progress: Mutex<Progress>,
}

#[derive(Debug)]
struct Progress {
    /// For each key. `None` once it has given up.
    arrays: Option<Vec<Vec<ArrayRef>>>,
    rows: usize,
    is_finished: Vec<bool>,
}

impl Collector {
    fn add(&self, batch: &RecordBatch) {
        let keys = self.wanted.iter().map(|(key, _)| key.evaluate(batch)?.into_array(batch.num_rows()));
        let (keys, progress) = (keys.collect::<Result<Vec<_>>>(), &mut *self.progress.lock());
        progress.rows += batch.num_rows();
        match (&mut progress.arrays, keys) {
            (Some(arrays), Ok(keys)) if progress.rows <= ROWS_MAX => {
                arrays.iter_mut().zip(keys).for_each(|(arrays, keys)| arrays.push(keys));
            }
            (arrays, _) => *arrays = None,
        }
    }

    fn finish(&self, partition: usize) {
        let mut progress = self.progress.lock();
        progress.is_finished[partition] = true;
        let is_whole = !progress.is_finished.contains(&false);
        for (arrays, (_, published)) in progress.arrays.take_if(|_| is_whole).iter().flatten().zip(&self.wanted) {
            if let Some(keys) = KeySet::of(arrays) {
                published.get_or_init(|| keys);
            }
        }
    }
}

impl CollectKeysExec {
    pub fn new(input: Arc<dyn ExecutionPlan>, wanted: Wanted) -> Self {
        let is_finished = vec![false; input.properties().partitioning.partition_count()];
        let progress = Mutex::new(Progress { arrays: Some(vec![Vec::new(); wanted.len()]), rows: 0, is_finished });
        Self { input, collector: Arc::new(Collector { wanted, progress }) }
    }
}

impl DisplayAs for CollectKeysExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for CollectKeysExec {
    fn name(&self) -> &str {
        "CollectKeysExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: children.swap_remove(0), collector: self.collector.clone() }))
    }

    /// The input starts only when it is asked for rows, since by then the joins above have their own keys for it.
    fn execute(&self, partition: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (input, collector) = (self.input.clone(), self.collector.clone());
        let next = move |(mut input, collector): (SendableRecordBatchStream, Arc<Collector>)| async move {
            let batch = input.try_next().await?;
            batch.as_ref().map_or_else(|| collector.finish(partition), |batch| collector.add(batch));
            Result::Ok(batch.map(|batch| (batch, (input, collector))))
        };
        let started = async move { input.execute(partition, task).map(|it| stream::try_unfold((it, collector), next)) };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(started).try_flatten())))
    }
}
