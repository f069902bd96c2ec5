//! Searches and builds on an NVIDIA GPU, through a driver that is loaded at run time.
//!
//! The device does the probe: it ranks the centroids, scans the lists and keeps the rows that may be among the
//! nearest. The CPU plans before it and reads exact vectors after it, with the code that it uses on its own. Whatever
//! the device cannot do, the CPU does instead, and a [`Fallback`] says why.

mod batch; // Requests, from plan to exact distances.
mod build; // Assigns rows to centroids.
mod check; // Compares the device with the CPU at start.
mod cost; // Which of the two is faster.
mod driver; // Memory and launches, on cudarc.
mod fallback; // Why the CPU did the work.
mod layout; // The kernels' arguments.
mod progress; // Which lists a query scans next.
mod queue; // Gathers concurrent callers.
mod resident; // What is on the device.
mod rounds; // Launches the probe's kernels.
mod submission; // One caller's probes, ready for the device.

use std::error::Error;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

pub use batch::{Answer, Request};
pub use cost::Estimate;
pub use fallback::Fallback;
pub(crate) use resident::Identity;

use crate::{Centroids, Lists, Part, Query};
use driver::Device;
use queue::Queue;
use resident::{Cache, Scratch};

/// One device. A process should open it once, and share it among its threads.
pub struct Gpu {
    device: Arc<Device>,
    cache: Cache,
    queue: Queue,
    search_scratch: Mutex<Scratch>,
    build_scratch: Mutex<Scratch>,
    /// See [`Gpu::is_faster`].
    forgone_seconds: Mutex<f64>,
    /// A device error usually leaves the context unusable, so the first one is final.
    failure: OnceLock<Fallback>,
}

/// The device's state, and counts since it was opened.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub struct Usage {
    pub resident_bytes: usize,
    /// Sets of centroids and segments' lists that were copied to the device.
    pub uploads: u64,
    /// Probes done on the device, and the batches that they were gathered into.
    pub probes: u64,
    pub batches: u64,
    /// Probes that are waiting for the next batch.
    pub waiting: usize,
}

impl Gpu {
    /// Opens the first device that `CUDA_VISIBLE_DEVICES` leaves, and checks its answers against the CPU's. It will
    /// hold at most `budget_bytes` of centroids and lists.
    pub fn open(budget_bytes: usize) -> Result<Gpu, Fallback> {
        let device = Arc::new(Device::open()?);
        check::compare(&Gpu::new(device.clone(), usize::MAX))?;
        Ok(Gpu::new(device, budget_bytes))
    }

    fn new(device: Arc<Device>, budget_bytes: usize) -> Gpu {
        Gpu {
            cache: Cache::new(device.clone(), budget_bytes),
            device,
            queue: Queue::default(),
            search_scratch: Mutex::default(),
            build_scratch: Mutex::default(),
            forgone_seconds: Mutex::default(),
            failure: OnceLock::new(),
        }
    }

    /// Such as `NVIDIA H100 80GB HBM3`.
    pub fn name(&self) -> &str {
        &self.device.name
    }

    /// The peak rate of the device's memory in bytes per second, from its clock and its width.
    pub fn bandwidth(&self) -> f64 {
        self.device.bandwidth
    }

    /// The error since which everything has run on the CPU.
    pub fn failure(&self) -> Option<&Fallback> {
        self.failure.get()
    }

    pub fn usage(&self) -> Usage {
        let (resident_bytes, uploads) = self.cache.usage();
        Usage { resident_bytes, uploads, ..self.queue.usage() }
    }

    pub fn set_budget(&self, bytes: usize) {
        self.cache.set_budget(bytes);
    }

    /// Frees the copies of centroids and lists that have been dropped. An upload does so too.
    pub fn free_dropped(&self) {
        self.cache.free_dropped();
    }

    /// Copies a segment's lists and their centroids to the device ahead of a search, unless they are there.
    pub fn preload(&self, centroids: &Centroids, lists: &Lists) -> Result<(), Fallback> {
        self.attempt(|| self.cache.pin(centroids, &[lists]).map(drop))
    }

    /// [`search`](crate::search()), with the same errors. Concurrent calls share launches.
    pub fn search(&self, parts: &[Part], query: &Query) -> Result<Answer, Box<dyn Error + Send + Sync>> {
        self.search_batch(&[Request { parts, query: *query }]).pop().expect("an answer for each request")
    }

    /// Runs `work` unless the device has failed, and remembers if it fails now.
    fn attempt<T>(&self, work: impl FnOnce() -> Result<T, Fallback>) -> Result<T, Fallback> {
        if let Some(failure) = self.failure() {
            return Err(failure.clone());
        }
        work().map_err(|reason| match reason {
            Fallback::Failed(_) => self.failure.get_or_init(|| reason).clone(),
            passing => passing,
        })
    }
}

/// No lock here guards anything that a panic could leave half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
