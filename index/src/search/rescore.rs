//! Reads vectors and keeps the nearest by exact distance. One of these spans all the parts of a search.

use rayon::prelude::*;

use super::sieve::{Candidate, Smallest};
use super::{Failure, Hit, Part, Query};
use crate::distance;
use crate::space::Gauge;

/// Reads that are worth waking other threads for, and the share that one task takes.
const PARALLEL_ROWS: usize = 1024;
const TASK_ROWS: usize = 128;
/// Bounds the memory that a batch of reads takes.
const BATCH_ROWS_MAX: usize = 1 << 16;
/// How many reads ahead the source is told of a row.
const PREFETCH_ROWS: usize = 6;

pub(crate) struct Nearest<'a> {
    parts: &'a [Part<'a>],
    query: &'a Query<'a>,
    distances: Smallest,
    bound: f64,
    /// Every row that was within the bound when it was read.
    hits: Vec<Hit>,
    rescored: u64,
    /// Set if some source waits on a network.
    lookahead: Option<usize>,
}

impl<'a> Nearest<'a> {
    pub fn new(parts: &'a [Part<'a>], query: &'a Query<'a>) -> Nearest<'a> {
        let bound = query.radius.unwrap_or(f64::INFINITY);
        let lookahead = parts.iter().filter_map(|part| part.vectors.lookahead()).max();
        let (distances, hits) = (Smallest::new(query.k), Vec::with_capacity(32));
        Nearest { parts, query, distances, bound, hits, rescored: 0, lookahead }
    }

    /// A row further away than this is out.
    pub fn bound(&self) -> f64 {
        self.bound
    }

    pub fn is_empty(&self) -> bool {
        self.hits.is_empty()
    }

    pub fn rescored(&self) -> u64 {
        self.rescored
    }

    pub fn score_all(&mut self, part: u32, rows: impl Iterator<Item = u32>) -> Result<(), Failure> {
        let mut rows = rows.map(|row| Hit { part, row, distance: 0.0 }).peekable();
        while rows.peek().is_some() {
            self.score_batch(rows.by_ref().take(BATCH_ROWS_MAX).collect())?;
        }
        Ok(())
    }

    /// Reads candidates, likeliest first, until the distances found rule out the rest.
    pub fn score_candidates(&mut self, mut candidates: Vec<Candidate>, gauge: Gauge) -> Result<(), Failure> {
        // When all must be read, the order they came in keeps the reads closer together.
        let ordered = candidates.len() > self.query.k;
        if ordered {
            candidates.sort_unstable_by(|a, b| a.lower.total_cmp(&b.lower));
        }
        let parts = self.parts;
        let hit = |&Candidate { part, position, .. }: &Candidate| Hit {
            part,
            row: parts[part as usize].lists.rows[position as usize],
            distance: 0.0,
        };
        let hits: Vec<Hit> = candidates.iter().map(hit).collect();
        let (mut next, mut announced, mut vector) = (0, 0, vec![0.0; self.query.vector.len()]);
        while next < hits.len() {
            let limit = gauge.limit_for_distance(self.bound);
            let open = |index: usize| candidates.get(index).is_some_and(|next| !ordered || next.lower <= limit);
            let certain = self.query.k.min(hits.len()).saturating_sub(next);
            if !open(next) {
                break;
            } else if certain >= PARALLEL_ROWS || (certain == 0 && open(next + PARALLEL_ROWS)) {
                let count = certain.clamp(PARALLEL_ROWS, BATCH_ROWS_MAX);
                self.score_batch(hits[next..][..count].to_vec())?;
                next += count;
                announced = next;
            } else {
                while announced <= next + self.lookahead.unwrap_or(PREFETCH_ROWS) && open(announced) {
                    self.announce(&hits[announced]);
                    announced += 1;
                }
                let distance = self.measure(&hits[next], &mut vector)?;
                self.keep(Hit { distance, ..hits[next] });
                next += 1;
            }
        }
        Ok(())
    }

    fn score_batch(&mut self, mut hits: Vec<Hit>) -> Result<(), Failure> {
        let measure_all = |hits: &mut [Hit]| -> Result<(), Failure> {
            let (mut vector, ahead) = (vec![0.0; self.query.vector.len()], self.lookahead.unwrap_or(PREFETCH_ROWS));
            hits.iter().take(ahead).for_each(|hit| self.announce(hit));
            for index in 0..hits.len() {
                hits.get(index + ahead).inspect(|hit| self.announce(hit));
                hits[index].distance = self.measure(&hits[index], &mut vector)?;
            }
            Ok(())
        };
        if hits.len() < PARALLEL_ROWS || self.lookahead.is_some() {
            measure_all(&mut hits)?;
        } else {
            hits.par_chunks_mut(TASK_ROWS).try_for_each(measure_all)?;
        }
        hits.into_iter().for_each(|hit| self.keep(hit));
        Ok(())
    }

    fn announce(&self, hit: &Hit) {
        self.parts[hit.part as usize].vectors.prefetch(hit.row);
    }

    fn measure(&self, hit: &Hit, vector: &mut [f32]) -> Result<f64, Failure> {
        let part = &self.parts[hit.part as usize];
        part.vectors.read(hit.row, vector)?;
        Ok(distance(part.centroids.metric(), vector, self.query.vector))
    }

    fn keep(&mut self, hit: Hit) {
        self.rescored += 1;
        if hit.distance <= self.bound {
            self.hits.push(hit);
            self.bound = self.distances.offer(hit.distance).unwrap_or(self.bound);
        }
    }

    pub fn into_hits(mut self) -> Vec<Hit> {
        self.trim();
        self.hits
    }

    /// Orders the hits, drops those that are out, and counts the rest.
    pub fn trim(&mut self) -> usize {
        self.hits.retain(|hit| hit.distance <= self.bound);
        let order = |a: &Hit, b: &Hit| a.distance.total_cmp(&b.distance).then((a.part, a.row).cmp(&(b.part, b.row)));
        if self.hits.len() < BATCH_ROWS_MAX {
            self.hits.sort_unstable_by(order);
        } else {
            self.hits.par_sort_unstable_by(order);
        }
        if !self.query.keep_ties {
            self.hits.truncate(self.query.k);
        }
        self.hits.shrink_to(2 * self.hits.len().max(16));
        self.hits.len()
    }
}
