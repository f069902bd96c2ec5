//! Chooses between the CPU and the GPU. Whatever the GPU fails to do, the CPU does, and the caller is told.

use std::sync::Arc;

use hearth_index::{Centroids, Fallback, Found, Gpu, Lists, ListsBuilder, Metric, Part, Query, Request};
use hearth_rpc::{BackendSettings, Device, DeviceReport, ReadStats};
use hearth_types::{Error, Result};
use parking_lot::Mutex;

/// Rows times lists times dimensions that take the CPU some tens of milliseconds to assign.
const BUILD_WORK_MIN: usize = 1 << 32;

pub(crate) struct Devices {
    gpu: Result<Gpu, Fallback>,
    cpu_name: Arc<str>,
    gpu_name: Arc<str>,
    for_builds: Mutex<Device>,
    logged: Mutex<Option<Fallback>>,
}

pub(crate) fn failure(error: Box<dyn std::error::Error + Send + Sync>) -> Error {
    Error::find_in(&*error).cloned().unwrap_or_else(|| Error::invalid(error))
}

impl Devices {
    pub fn open(settings: &BackendSettings) -> Self {
        let gpu = Gpu::open(settings.vector_cache_bytes as usize);
        let gpu_name: Arc<str> = gpu.as_ref().map_or("".into(), |gpu| format!("gpu: {}", gpu.name()).into());
        match &gpu {
            Ok(gpu) => tracing::info!("vector search can use the GPU {}", gpu.name()),
            Err(Fallback::Absent(why)) => tracing::debug!("vector search has no GPU: {why}"),
            Err(reason) => tracing::warn!("vector search will use the CPU, because {reason}"),
        }
        let cpu_name = format!("cpu: {}", hearth_index::kernel_name()).into();
        Self { gpu, cpu_name, gpu_name, for_builds: Mutex::new(settings.device), logged: Mutex::default() }
    }

    pub fn configure(&self, settings: &BackendSettings) {
        *self.for_builds.lock() = settings.device;
        self.gpu.iter().for_each(|gpu| gpu.set_budget(settings.vector_cache_bytes as usize));
    }

    fn working(&self) -> Result<&Gpu, &Fallback> {
        self.gpu.as_ref().and_then(|gpu| gpu.failure().map_or(Ok(gpu), Err))
    }

    pub fn report(&self, cached_bytes: u64) -> DeviceReport {
        let working = self.working();
        DeviceReport {
            name: if working.is_ok() { &self.gpu_name } else { &self.cpu_name }.to_string(),
            trouble: working.err().map(Fallback::to_string),
            has_gpu: !matches!(working, Err(Fallback::Absent(_))),
            cached_bytes,
            resident_bytes: working.map_or(0, |gpu| gpu.usage().resident_bytes as u64),
        }
    }

    /// Logs a reason once, until there is another.
    fn warning(&self, reason: &Fallback) -> Option<String> {
        let warning = reason.deserves_warning().then(|| format!("The CPU did the GPU's work, because {reason}"))?;
        if self.logged.lock().replace(reason.clone()).as_ref() != Some(reason) {
            tracing::warn!("{warning}");
        }
        Some(warning)
    }

    /// With `is_quick`, the caller's thread must not wait for a device.
    pub fn search(
        &self,
        (wanted, is_quick): (Device, bool),
        parts: &[Part],
        queries: &[Query],
        stats: &mut ReadStats,
    ) -> Result<Vec<Found>> {
        match (wanted, self.working()) {
            (Device::Cpu, _) | (Device::Auto, Err(Fallback::Absent(_))) => {}
            (Device::Gpu, Err(reason @ Fallback::Absent(_))) => {
                return Err(Error::invalid(format_args!("vector_device is 'gpu', but on a backend {reason}")));
            }
            (_, Err(reason)) => stats.warning = self.warning(reason),
            (_, Ok(_)) if is_quick => {}
            (_, Ok(gpu)) => {
                let requests: Vec<_> = queries.iter().map(|&query| Request { parts, query }).collect();
                if wanted == Device::Gpu || gpu.is_faster(&requests) {
                    return self.search_on(gpu, &requests, stats);
                }
            }
        }
        stats.device = Some(self.cpu_name.clone());
        hearth_index::search_batch(parts, queries).map_err(failure)
    }

    fn search_on(&self, gpu: &Gpu, requests: &[Request], stats: &mut ReadStats) -> Result<Vec<Found>> {
        let answers = gpu.search_batch(requests).into_iter().collect::<Result<Vec<_>, _>>().map_err(failure)?;
        let was_used = answers.iter().any(|answer| answer.fallback.is_none());
        stats.device = Some(if was_used { &self.gpu_name } else { &self.cpu_name }.clone());
        stats.warning = answers.iter().find_map(|answer| self.warning(answer.fallback.as_ref()?));
        Ok(answers.into_iter().map(|answer| answer.found).collect())
    }

    pub fn preload(&self, centroids: &Centroids, lists: &Lists) {
        if let Ok(Err(reason)) = self.working().map(|gpu| gpu.preload(centroids, lists)) {
            self.warning(&reason);
        }
    }

    /// After centroids or lists have left the cache.
    pub fn free_dropped(&self) {
        self.gpu.iter().for_each(Gpu::free_dropped);
    }

    fn builder(&self, floats: usize, nlist: usize) -> Option<&Gpu> {
        let wanted = *self.for_builds.lock();
        let is_large = floats.saturating_mul(nlist) >= BUILD_WORK_MIN;
        self.working().ok().filter(|_| wanted == Device::Gpu || wanted == Device::Auto && is_large)
    }

    pub fn train(&self, sample: &[f32], dim: usize, nlist: usize, metric: Metric, seed: u64) -> Centroids {
        let Some(gpu) = self.builder(sample.len(), nlist) else {
            return Centroids::train(sample, dim, nlist, metric, seed);
        };
        let (centroids, fallback) = gpu.train(sample, dim, nlist, metric, seed);
        fallback.and_then(|reason| self.warning(&reason));
        centroids
    }

    pub fn add(&self, builder: &mut ListsBuilder, nlist: usize, rows: &[u32], vectors: &[f32]) {
        match self.builder(vectors.len(), nlist) {
            Some(gpu) => drop(gpu.add(builder, rows, vectors).and_then(|reason| self.warning(&reason))),
            None => builder.add(rows, vectors),
        }
    }
}
