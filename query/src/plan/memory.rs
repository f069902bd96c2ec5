//! The memory of queries' operators. One that is refused more spills if it can, and otherwise fails its query.
//!
//! Large operators never get the last of it, so small queries go on beside them. They also give way to the rest of the
//! process: what caches, writes and session state really hold is measured, not trusted to add up.

use std::{
    fmt,
    time::{Duration, Instant},
};

use datafusion::{
    error::{DataFusionError, Result},
    execution::memory_pool::{MemoryLimit, MemoryPool, MemoryReservation, human_readable_size},
};
use hearth_types::system::resident_bytes;
use parking_lot::Mutex;

use super::EngineOptions;

/// Less than this is lost among the allocator's own holdings, and is a few batches of wide rows.
pub(super) const SLACK_BYTES_MIN: u64 = 64 << 20;
const RELEASE_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(super) struct Pool {
    bytes_max: usize,
    process_bytes_max: u64,
    release_memory: fn(),
    released_at: Mutex<Instant>,
    /// An operator is small up to this.
    small_bytes_max: usize,
    held: Mutex<Held>,
}

#[derive(Debug, Default)]
struct Held {
    bytes: usize,
    spillable_bytes: usize,
}

impl Held {
    fn add(&mut self, reservation: &MemoryReservation, bytes: usize) {
        self.bytes += bytes;
        self.spillable_bytes += if reservation.consumer().can_spill() { bytes } else { 0 };
    }
}

impl Pool {
    /// A plan has each operator `partitions` times.
    pub fn new(options: &EngineOptions, partitions: usize) -> Self {
        Self {
            bytes_max: options.query_bytes as usize,
            process_bytes_max: options.process_bytes,
            release_memory: options.release_memory,
            released_at: Instant::now().into(),
            small_bytes_max: options.query_bytes as usize / (4 * partitions.max(4)),
            held: Mutex::default(),
        }
    }

    /// Near the limit, the allocator first gives back what it has kept for later.
    pub fn resident_bytes(&self) -> u64 {
        if resident_bytes() > self.process_bytes_max / 16 * 15
            && let Some(mut released_at) = self.released_at.try_lock().filter(|at| at.elapsed() > RELEASE_INTERVAL)
        {
            (self.release_memory)();
            *released_at = Instant::now();
        }
        resident_bytes()
    }

    /// What all queries together may hold, once this operator has grown.
    fn ceiling(&self, reservation: &MemoryReservation, more: usize) -> usize {
        // It holds a batch of each partition, and asks last, when their own merges have taken all that they could.
        let is_last_merge = reservation.consumer().name().starts_with("SortPreservingMerge");
        if is_last_merge || reservation.size().saturating_add(more) <= self.small_bytes_max {
            return self.bytes_max;
        }
        let for_large = self.bytes_max / 8 * 7;
        if self.resident_bytes().saturating_add(more as u64) <= self.process_bytes_max {
            return for_large;
        }
        // Queries always have some of their share, or full caches could stop them for good.
        for_large.min((self.bytes_max / 4).max(SLACK_BYTES_MIN as usize))
    }

    /// What can spill leaves room for what cannot. One that holds little has nothing to spill.
    fn should_spill(&self, held: &Held, reservation: &MemoryReservation, more: usize) -> bool {
        let consumer = reservation.consumer();
        // It takes as many spilled runs as it is given memory for, and can make do with fewer.
        if consumer.name().starts_with("ExternalSorterMerge") {
            return reservation.size().saturating_add(more) > self.bytes_max / 2;
        }
        consumer.can_spill()
            && reservation.size() > self.small_bytes_max
            && held.spillable_bytes.saturating_add(more) > self.bytes_max / 2
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "queries"
    }

    fn grow(&self, reservation: &MemoryReservation, more: usize) {
        self.held.lock().add(reservation, more);
    }

    fn shrink(&self, reservation: &MemoryReservation, less: usize) {
        let mut held = self.held.lock();
        held.bytes -= less;
        held.spillable_bytes -= if reservation.consumer().can_spill() { less } else { 0 };
    }

    fn try_grow(&self, reservation: &MemoryReservation, more: usize) -> Result<()> {
        let ceiling = self.ceiling(reservation, more);
        let mut held = self.held.lock();
        if held.bytes.saturating_add(more) <= ceiling && !self.should_spill(&held, reservation, more) {
            held.add(reservation, more);
            return Ok(());
        }
        let [own, more, all, max] = [reservation.size(), more, held.bytes, ceiling].map(human_readable_size);
        let name = reservation.consumer().name();
        Err(DataFusionError::ResourcesExhausted(format!(
            "{name} has {own} and needs {more} more, while queries hold {all} and may now have {max}"
        )))
    }

    fn reserved(&self) -> usize {
        self.held.lock().bytes
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.bytes_max)
    }
}
