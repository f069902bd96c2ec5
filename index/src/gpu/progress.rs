//! Decides which lists a query scans in each round. It ends with the lists that the CPU's probe would visit.
//!
//! A round has a fixed limit, since thousands of warps cannot cheaply share a moving one. So the first rounds are
//! short, and give the long ones a tight limit.

use bytemuck::Zeroable;

use super::Fallback;
use super::layout::Job;
use crate::search::bounds::{FINE_DEVIATIONS, error_share};
use crate::search::probe::{Effort, Plan, Widening, more_lists};

/// More than the CPU allows. It tests a row against the limit of the moment, and the device against the final one.
const COARSE_DEVIATIONS: f32 = 3.0;
/// The lists scanned by the end of the second round, and the factor by which later rounds grow.
const SECOND_LISTS: usize = 8;
const GROWTH: usize = 32;
/// The candidates that a query has room for: this many for each row wanted, and at least the minimum.
const CANDIDATES_PER_ROW: usize = 16;
const CANDIDATES_MIN: usize = 2048;
pub(super) const K_MAX: usize = 1024;
const REPEATS_MAX: u32 = 8;

#[derive(Clone, Copy)]
pub(super) struct Progress {
    pub job: Job,
    nlist: usize,
    /// The lists to have scanned before asking whether to widen.
    target: usize,
    widening: Widening,
    /// The qualifying rows to see, once the first lists have been scanned, and the rows that qualify in all.
    wanted: Option<usize>,
    qualifying: usize,
    held: usize,
    seen: usize,
    scanned: u64,
    repeats: u32,
}

impl Progress {
    /// Ready for the first round. The caller gives the job its slot.
    pub fn new(plan: &Plan, first_segment: usize, qualifying: usize) -> Progress {
        let (slack, stretch) = plan.gauge.allowances();
        let job = Job {
            slack,
            stretch,
            first_segment: first_segment as u32,
            segments: plan.group.len() as u32,
            k: plan.k.try_into().unwrap_or(u32::MAX),
            to: 1,
            limit: plan.limit,
            coarse_share: error_share(plan.centroids, COARSE_DEVIATIONS, plan.exact),
            fine_share: error_share(plan.centroids, FINE_DEVIATIONS, plan.exact),
            ..Job::zeroed()
        };
        let (nlist, target, widening) = (plan.centroids.nlist(), plan.first_lists, plan.widening);
        Progress { job, nlist, target, widening, wanted: None, qualifying, held: 0, seen: 0, scanned: 0, repeats: 0 }
    }

    pub fn capacity(&self) -> usize {
        ((self.job.k as usize).min(K_MAX) * CANDIDATES_PER_ROW).max(CANDIDATES_MIN)
    }

    pub fn is_done(&self) -> bool {
        self.job.from == self.job.to
    }

    pub fn effort(&self) -> Effort {
        Effort { lists: self.job.to as usize, rows: self.scanned, absent: Vec::new() }
    }

    /// Takes the job as a round left it, and readies it for the next.
    pub fn advance(&mut self, job: Job, capacity: usize) -> Result<(), Fallback> {
        if (job.slot, job.from, job.to) != (self.job.slot, self.job.from, self.job.to) || job.kept as usize > capacity {
            return Err(Fallback::Failed("it returned an impossible state".into()));
        }
        let (mut from, mut to) = (job.from as usize, job.to as usize);
        if job.offered as usize > capacity {
            self.repeats += 1;
            if job.limit >= self.job.limit || self.repeats > REPEATS_MAX {
                return Err(Fallback::Unsuited("too many rows may be among the nearest"));
            }
            to = to.max(SECOND_LISTS.min(self.target));
        } else {
            from = to;
            self.count(&job);
            if from == self.target {
                let wanted = *self.wanted.get_or_insert(self.widening.rows(self.held, self.seen));
                self.target += more_lists(from, self.nlist - from, self.seen, wanted, self.qualifying);
            }
            let step = if from == 1 { SECOND_LISTS } else { from * GROWTH };
            to = if self.target <= 2 * step { self.target } else { step };
        }
        self.job = Job { from: from as u32, to: to as u32, offered: job.kept, held: 0, seen: 0, scanned: 0, ..job };
        Ok(())
    }

    fn count(&mut self, job: &Job) {
        self.seen += job.seen as usize;
        self.scanned += u64::from(job.scanned);
        self.held += job.held as usize;
    }
}
