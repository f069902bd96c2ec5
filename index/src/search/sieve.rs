//! Keeps the rows that may be among the k nearest, knowing only bounds on their scores. A row is out once its lower
//! bound exceeds the upper bounds of k others, so k rows always remain if k were offered within the first limit.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use crate::space::Gauge;

const CROWD_MIN: usize = 2048;

#[derive(Clone, Copy)]
pub(crate) struct Candidate {
    pub lower: f32,
    pub upper: f32,
    pub part: u32,
    pub position: u32,
}

pub(super) struct Sieve {
    gauge: Gauge,
    limit: f32,
    uppers: Smallest,
    candidates: Vec<Candidate>,
}

impl Sieve {
    pub fn new(k: usize, gauge: Gauge, limit: f32) -> Sieve {
        Sieve { gauge, limit, uppers: Smallest::new(k), candidates: Vec::with_capacity(128) }
    }

    /// An empty sieve with this one's limit, for another thread.
    pub fn fork(&self) -> Sieve {
        Sieve::new(self.uppers.k, self.gauge, self.limit)
    }

    /// A row that scores more than this is out.
    pub fn limit(&self) -> f32 {
        self.limit
    }

    /// How many more rows it takes to set a limit.
    pub fn vacancies(&self) -> usize {
        self.uppers.k - self.uppers.heap.len()
    }

    /// Whether so many rows all but tie that thousands of such sieves would not fit in memory.
    pub fn is_crowded(&self) -> bool {
        self.candidates.len() > self.uppers.k.saturating_mul(16).max(CROWD_MIN)
    }

    #[inline(always)]
    pub fn offer(&mut self, candidate: Candidate) {
        if candidate.lower <= self.limit {
            self.candidates.push(candidate);
            if let Some(kth) = self.uppers.offer(candidate.upper.into()) {
                self.limit = self.limit.min(self.gauge.limit_for_score(kth as f32));
            }
        }
    }

    pub fn into_candidates(mut self) -> Vec<Candidate> {
        self.candidates.retain(|candidate| candidate.lower <= self.limit);
        self.candidates
    }
}

/// The k smallest values offered. It grows with them, never with k.
pub(super) struct Smallest {
    k: usize,
    heap: BinaryHeap<Ordered>,
}

impl Smallest {
    pub fn new(k: usize) -> Smallest {
        Smallest { k, heap: BinaryHeap::with_capacity(k.min(128)) }
    }

    /// Returns the k-th smallest value, if this one changed it.
    #[inline]
    pub fn offer(&mut self, value: f64) -> Option<f64> {
        if self.k == usize::MAX {
            return None;
        } else if self.heap.len() < self.k {
            self.heap.push(Ordered(value));
        } else {
            *self.heap.peek_mut().filter(|largest| value < largest.0)? = Ordered(value);
        }
        self.heap.peek().filter(|_| self.heap.len() == self.k).map(|largest| largest.0)
    }
}

#[derive(PartialEq)]
struct Ordered(f64);

impl Eq for Ordered {}

impl PartialOrd for Ordered {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Ordered {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.total_cmp(&other.0)
    }
}
