//! Top-k and range search over any number of segments.
//!
//! For each set of centroids: [`probe`] picks lists, [`scan`] bounds their rows' scores from the codes, a
//! [`sieve`] keeps the rows that may be among the nearest, and [`rescore`] reads just those. Bounds are worst-case
//! in an exact search and probable otherwise. Small searches stay on the calling thread; large ones use the current
//! rayon pool.

mod batch;
pub(crate) mod bounds;
mod picked;
pub(crate) mod probe;
mod rescore;
mod scan;
mod sieve;

use std::error::Error;

use crate::{Centroids, Lists};
pub use batch::search_batch;
pub(crate) use batch::survey;
pub use picked::{Picked, search_picked};
pub(crate) use rescore::Nearest;
pub(crate) use sieve::Candidate;

pub(crate) type Failure = Box<dyn Error + Send + Sync>;

/// A segment's exact vectors, by row number.
pub trait VectorSource: Sync {
    fn read(&self, row: u32, out: &mut [f32]) -> Result<(), Box<dyn Error + Send + Sync>>;

    /// A hint that `row` is about to be read.
    fn prefetch(&self, _row: u32) {}

    /// Set by a source that waits on a network: how many reads ahead it wants its hints. They all come from one thread.
    fn lookahead(&self) -> Option<usize> {
        None
    }
}

/// One segment to search.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    /// Parts that point to the same centroids share one ranking of them.
    pub centroids: &'a Centroids,
    pub lists: &'a Lists,
    /// A row qualifies if bit `row % 64` of word `row / 64` is there and set. `None` admits every row.
    pub mask: Option<&'a [u64]>,
    pub vectors: &'a dyn VectorSource,
}

impl Part<'_> {
    #[inline(always)]
    fn admits(&self, row: u32) -> bool {
        self.mask.is_none_or(|mask| mask.get(row as usize / 64).is_some_and(|word| word >> (row % 64) & 1 == 1))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Query<'a> {
    pub vector: &'a [f32],
    /// `usize::MAX` for no limit.
    pub k: usize,
    /// Keeps only the rows at most this far away, and makes the search exact.
    pub radius: Option<f64>,
    /// Also returns every row found that ties with the k-th.
    pub keep_ties: bool,
    /// The least number of lists to probe. At `nlist` or above the search is exact.
    pub nprobe: usize,
    pub basis: Basis,
}

/// What a query's `nprobe` rests on, which decides how far the probe widens.
#[derive(Clone, Copy, Debug)]
pub enum Basis {
    /// It suits the rows without their masks, and L2.
    Stated,
    /// It has been [calibrated](crate::calibrate()) for these rows.
    Measured,
    /// It has been calibrated for as many rows as qualify, which is this share of the parts'. But they are some of
    /// the table's only, and may lie far from the query.
    MeasuredForSubset(f32),
}

impl<'a> Query<'a> {
    pub fn top(vector: &'a [f32], k: usize, nprobe: usize) -> Query<'a> {
        Query { vector, k, radius: None, keep_ties: false, nprobe, basis: Basis::Stated }
    }

    pub(crate) fn wants_nothing(&self) -> bool {
        self.k == 0 || self.radius.is_some_and(f64::is_nan)
    }
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Hit {
    /// An index into the parts searched.
    pub part: u32,
    pub row: u32,
    /// Exactly what [`distance`](crate::distance) gives.
    pub distance: f64,
}

#[derive(Clone, Default, PartialEq, Debug)]
pub struct Found {
    /// Ordered by distance, then part, then row.
    pub hits: Vec<Hit>,
    /// A list counts once, however many parts have rows in it.
    pub lists_probed: usize,
    /// Qualifying rows whose codes were read.
    pub rows_scanned: u64,
    /// Rows whose vectors were read.
    pub rows_rescored: u64,
    /// The parts and lists that must be fetched. If there are any the hits mean nothing, and the search is run again.
    pub absent: Vec<(u32, u32)>,
}

/// Finds the qualifying rows nearest to the query: `k` of them whenever `k` qualify.
///
/// Fails if a vector cannot be read, or if the query, the centroids and the lists do not belong together.
pub fn search(parts: &[Part], query: &Query) -> Result<Found, Box<dyn Error + Send + Sync>> {
    check(parts, query)?;
    if parts.is_empty() || query.wants_nothing() {
        return Ok(Found::default());
    }
    let mut nearest = Nearest::new(parts, query);
    let (mut lists_probed, mut rows_scanned, mut absent) = (0, 0, Vec::new());
    for group in groups(parts) {
        let Some(plan) = probe::Plan::begin(parts, group, query, &mut nearest)? else { continue };
        let (candidates, effort) = plan.probe();
        if effort.absent.is_empty() {
            plan.finish(candidates, &mut nearest)?;
        }
        lists_probed += effort.lists;
        rows_scanned += effort.rows;
        absent.extend(effort.absent);
    }
    Ok(Found { lists_probed, rows_scanned, rows_rescored: nearest.rescored(), absent, hits: nearest.into_hits() })
}

pub(crate) fn check(parts: &[Part], query: &Query) -> Result<(), Failure> {
    if !query.vector.iter().fold(true, |finite, value| finite & value.is_finite()) {
        return Err("the query vector holds NaN or infinity".into());
    }
    for Part { centroids, lists, .. } in parts {
        if centroids.dim() != query.vector.len() {
            return Err(
                format!("the query has {} dimensions, the index {}", query.vector.len(), centroids.dim()).into()
            );
        }
        if centroids.metric() != parts[0].centroids.metric() {
            return Err("the parts of one search have different metrics".into());
        }
        if lists.fingerprint != centroids.fingerprint {
            return Err("a part's lists belong to other centroids".into());
        }
    }
    Ok(())
}

/// The parts' numbers, grouped by centroids. The largest group is first, since it gives the tightest bound.
pub(crate) fn groups(parts: &[Part]) -> Vec<Vec<u32>> {
    let mut groups: Vec<Vec<u32>> = Vec::new();
    for (number, part) in (0..).zip(parts).filter(|(_, part)| !part.lists.is_empty()) {
        match groups.iter_mut().find(|group| std::ptr::eq(parts[group[0] as usize].centroids, part.centroids)) {
            Some(group) => group.push(number),
            None => groups.push(vec![number]),
        }
    }
    let rows = |group: &[u32]| group.iter().map(|&part| parts[part as usize].lists.len()).sum::<usize>();
    groups.sort_by_key(|group| std::cmp::Reverse(rows(group)));
    groups
}
