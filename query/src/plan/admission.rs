//! *Long* queries run a few at a time, on threads that give way to all others. The rest never wait for them.
//!
//! A query has its slot until its first rows. By then its sorts, groups and hash tables are built, and from then on its
//! client sets the pace: one that reads slowly must not keep the others waiting.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use datafusion::{
    common::tree_node::TreeNode,
    execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder},
    logical_expr::LogicalPlan,
    physical_plan::{ExecutionPlan, memory::LazyMemoryExec, streaming::StreamingTableExec},
};
use futures::{StreamExt, TryStreamExt, stream};
use hearth_rpc::Threads;
use hearth_types::{
    Code, Error, Result,
    system::{self, Reserve, resident_bytes},
};
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{sleep, timeout},
};

use super::{
    Batches,
    exec::ReadExec,
    memory::{Pool, SLACK_BYTES_MIN},
    origin::table_read,
};
use crate::from_datafusion;

const LONG_ROWS_MIN: u64 = 100_000;
/// What a merge is expected to need for each spilled run, twice over.
const MERGED_RUN_BYTES: usize = 32 << 20;
const WAIT_MAX: Duration = Duration::from_secs(300);
const WATCH_INTERVAL: Duration = Duration::from_millis(20);
/// For the memory of a cancelled query to be given back, before another is blamed.
const SHED_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct EngineOptions {
    /// For queries' operators, and for the whole process.
    pub query_bytes: u64,
    pub process_bytes: u64,
    /// Has the allocator give back to the system what has been freed.
    pub release_memory: fn(),
    /// It is emptied at the start. Without one, queries spill to the system's temporary folder.
    pub spill_dir: Option<PathBuf>,
    /// Of long queries.
    pub running_max: usize,
    pub queued_max: usize,
}

impl Default for EngineOptions {
    fn default() -> Self {
        Self {
            query_bytes: 1 << 30,
            process_bytes: u64::MAX,
            release_memory: || {},
            spill_dir: None,
            running_max: std::thread::available_parallelism().map_or(1, usize::from).clamp(4, 16),
            queued_max: 256,
        }
    }
}

/// Whether it scans a large table, or reads something of unknown size: files or a series.
pub(super) fn is_long(plan: &Arc<dyn ExecutionPlan>) -> bool {
    let is_long = |step: &Arc<dyn ExecutionPlan>| match step.downcast_ref::<ReadExec>() {
        Some(read) => Ok(read.source.search.is_none() && read.read.rows() >= LONG_ROWS_MIN),
        None => Ok(step.is::<StreamingTableExec>() || step.is::<LazyMemoryExec>()),
    };
    plan.exists(is_long).unwrap_or(true)
}

/// For a plan in stages, whose leaves are hidden.
pub(super) fn names_a_large_table(plan: &LogicalPlan) -> bool {
    let is_long = |step: &LogicalPlan| {
        let read = if let LogicalPlan::TableScan(scan) = step { table_read(scan) } else { None };
        Ok(read.is_some_and(|read| read.search.is_none() && read.table.rows() >= LONG_ROWS_MIN))
    };
    plan.exists(is_long).unwrap_or(true)
}

pub(super) struct Admission {
    pub threads: Threads,
    pub runtime: Arc<RuntimeEnv>,
    pool: Arc<Pool>,
    options: EngineOptions,
    spill_dir: Option<File>,
    slots: Semaphore,
    queue: Semaphore,
    running: Mutex<Running>,
}

#[derive(Default)]
struct Running {
    /// The process's memory when each began, oldest first.
    resident_bytes: BTreeMap<u64, u64>,
    last_number: u64,
    shed_at: Option<Instant>,
}

struct Slot<'a> {
    admission: &'a Admission,
    number: u64,
    _permit: SemaphorePermit<'a>,
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.admission.running.lock().resident_bytes.remove(&self.number);
    }
}

impl Admission {
    pub fn new(options: EngineOptions, partitions: usize) -> Result<Self> {
        let pool = Arc::new(Pool::new(&options, partitions));
        // Otherwise the first partition to merge its spills takes the memory of the others.
        let runs_max = (options.query_bytes as usize / (partitions * MERGED_RUN_BYTES)).clamp(2, 64);
        let mut runtime = RuntimeEnvBuilder::new().with_memory_pool(pool.clone()).with_max_spill_merge_fan_in(runs_max);
        if let Some(dir) = &options.spill_dir {
            // A crash leaves its spills behind.
            let _ = fs::remove_dir_all(dir);
            runtime = runtime.with_temp_file_path(dir);
        }
        let admission = Self {
            threads: Threads::start_yielding()?,
            runtime: runtime.build_arc().map_err(from_datafusion)?,
            spill_dir: options.spill_dir.as_ref().map(File::open).transpose()?,
            slots: Semaphore::new(options.running_max),
            queue: Semaphore::new(options.queued_max),
            running: Mutex::default(),
            pool,
            options,
        };
        admission.limit_spills();
        Ok(admission)
    }

    /// Starts a long query once it has a slot.
    pub fn run(self: &Arc<Self>, start: impl FnOnce() -> Result<Batches> + Send + 'static) -> Batches {
        let admission = self.clone();
        let started = async move {
            let slot = admission.enter().await?;
            let mut batches = start()?.fuse();
            let first = tokio::select! {
                biased;
                error = admission.watch(&slot) => return Err(error),
                first = batches.next() => first,
            };
            Ok(stream::iter(first).chain(batches))
        };
        self.threads.pump(stream::once(started).try_flatten().boxed())
    }

    async fn enter(&self) -> Result<Slot<'_>> {
        let busy =
            |why: String| Error { code: Code::SERVER_BUSY, ..Error::unavailable(why).context("The server is busy") };
        let EngineOptions { running_max, queued_max, .. } = self.options;
        let permit = match self.slots.try_acquire() {
            Ok(permit) => permit,
            Err(_) => {
                let full = |_| {
                    busy(format!("{running_max} long queries are running and {queued_max} waiting; try again later"))
                };
                let _place = self.queue.try_acquire().map_err(full)?;
                let late = |_| busy(format!("the query waited {} s for its turn", WAIT_MAX.as_secs()));
                timeout(WAIT_MAX, self.slots.acquire()).await.map_err(late)?.map_err(Error::internal)?
            }
        };
        let running = &mut *self.running.lock();
        running.last_number += 1;
        running.resident_bytes.insert(running.last_number, resident_bytes());
        Ok(Slot { admission: self, number: running.last_number, _permit: permit })
    }

    pub fn limit_spills(&self) {
        if let Some(dir) = &self.spill_dir {
            let disk = &self.runtime.disk_manager;
            let _ = disk
                .set_max_temp_directory_size(system::room(dir, Reserve::Whole).saturating_add(disk.used_disk_space()));
        }
    }

    /// Some operators, such as windows, hold memory that they never ask for. So when the process is well over its limit,
    /// the oldest query that has seen it grow is cancelled.
    async fn watch(&self, slot: &Slot<'_>) -> Error {
        let limit = self.options.process_bytes;
        let slack = SLACK_BYTES_MIN.max(limit / 10);
        loop {
            self.limit_spills();
            let resident = self.pool.resident_bytes();
            if resident > limit.saturating_add(slack) {
                let mut running = self.running.lock();
                let blamed = running.resident_bytes.iter().find(|(_, before)| resident > **before + slack);
                if blamed.is_some_and(|(number, _)| *number == slot.number)
                    && running.shed_at.is_none_or(|at| at.elapsed() > SHED_PAUSE)
                {
                    running.shed_at = Some(Instant::now());
                    let why = format_args!("the server has grown to {} MiB while it ran", resident >> 20);
                    return Error::out_of_memory(why);
                }
            }
            sleep(WATCH_INTERVAL).await;
        }
    }
}
