//! Counts the bytes and requests that one query's reads take from each tier, on whichever threads they run.

use std::{
    cell::Cell,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use hearth_types::tier::{Origin, Traffic};
use parking_lot::Mutex;

type Counts = [Traffic; Origin::ALL.len()];

thread_local! {
    static COUNTS: Cell<Counts> = Cell::default();
}

/// The requests and bytes of the whole process.
static TOTALS: [[AtomicU64; 2]; Origin::ALL.len()] = [const { [const { AtomicU64::new(0) }; 2] }; _];

pub(crate) fn count(origin: Origin, bytes: u64) {
    TOTALS[origin as usize][0].fetch_add(1, Relaxed);
    TOTALS[origin as usize][1].fetch_add(bytes, Relaxed);
    let mut counts = COUNTS.get();
    counts[origin as usize].requests += 1;
    counts[origin as usize].bytes += bytes;
    COUNTS.set(counts);
}

#[derive(Default)]
pub struct Meter(Mutex<Counts>);

impl Meter {
    /// By [`Origin`], since the process started.
    pub fn totals() -> Counts {
        TOTALS
            .each_ref()
            .map(|[requests, bytes]| Traffic { requests: requests.load(Relaxed), bytes: bytes.load(Relaxed) })
    }

    /// Counts what `work` reads on this thread.
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        let outer = COUNTS.take();
        let outcome = work();
        for (total, new) in self.0.lock().iter_mut().zip(COUNTS.replace(outer)) {
            *total = Traffic { requests: total.requests + new.requests, bytes: total.bytes + new.bytes };
        }
        outcome
    }

    /// By [`Origin`], since the last call.
    pub fn take(&self) -> Counts {
        std::mem::take(&mut self.0.lock())
    }
}
