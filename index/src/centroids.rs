//! The centres of an index's lists. They are immutable, and shared by every segment that was assigned to them.

use crate::gpu::Identity;
use crate::metric::{Metric, length};
use crate::ranking::{Assigner, Ranking, Table};
use crate::search::probe::optimism;
use crate::space::Space;
use crate::train::k_means;

pub(crate) const BREADTH_MAX: f32 = 4.0;

/// The trained part of an index.
pub struct Centroids {
    pub(crate) space: Space,
    pub(crate) table: Table,
    /// For each list, the root mean square of its training rows' residuals.
    pub(crate) spreads: Vec<f32>,
    /// How many times wider than asked a probe starts. See [`breadth`].
    pub(crate) breadth: f32,
    /// The checksum of the stored form, by which stored lists name their centroids.
    pub(crate) fingerprint: u32,
    pub(crate) identity: Identity,
}

impl Centroids {
    /// Trains at most `nlist` lists on a row-major `sample`; fewer if it has few distinct rows. It runs on the
    /// current rayon pool, and the result depends on neither the pool nor the CPU.
    ///
    /// # Panics
    /// If `sample` is not one or more whole rows.
    pub fn train(sample: &[f32], dim: usize, nlist: usize, metric: Metric, seed: u64) -> Centroids {
        Centroids::train_with(sample, dim, nlist, metric, seed, &mut |_, _| None)
    }

    pub(crate) fn train_with(
        sample: &[f32],
        dim: usize,
        nlist: usize,
        metric: Metric,
        seed: u64,
        assigner: Assigner,
    ) -> Centroids {
        assert!(!sample.is_empty() && sample.len().is_multiple_of(dim), "the sample must be one or more whole rows");
        let space = Space::fit(sample, dim, metric);
        let (points, spreads) = k_means(&space, sample, nlist.max(1), seed, assigner);
        Centroids::new(space, points, spreads, breadth(sample, dim, metric))
    }

    pub(crate) fn new(space: Space, points: Vec<f32>, spreads: Vec<f32>, breadth: f32) -> Centroids {
        let table = Table::new(points, space.width());
        let mut centroids = Centroids { space, table, spreads, breadth, fingerprint: 0, identity: Identity::default() };
        centroids.fingerprint = crc32fast::hash(&centroids.unsealed_bytes());
        centroids
    }

    pub fn nlist(&self) -> usize {
        self.spreads.len()
    }

    pub fn dim(&self) -> usize {
        self.space.dim()
    }

    pub fn metric(&self) -> Metric {
        self.space.metric
    }

    /// The centroids among the vectors' own coordinates (those of unit vectors, for cosine), row-major.
    pub fn vectors(&self) -> Vec<f32> {
        self.table.points.chunks_exact(self.space.width()).flat_map(|point| self.space.vector_at(point)).collect()
    }

    pub(crate) fn ranking<'a>(&'a self, point: &'a [f32]) -> Ranking<'a> {
        let [ranking] = self.rankings([point]);
        ranking
    }

    pub(crate) fn rankings<'a, const Q: usize>(&'a self, points: [&'a [f32]; Q]) -> [Ranking<'a>; Q] {
        Ranking::together(&self.table, points, optimism(self).map(|weight| (weight, &self.spreads[..])))
    }

    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.space.memory_bytes() + self.table.memory_bytes() + size_of_val(&self.spreads[..])
    }
}

/// Under inner product the best rows are the long ones, wherever they point. Once lengths vary by a tenth, they are
/// scattered over up to four times as many lists.
fn breadth(sample: &[f32], dim: usize, metric: Metric) -> f32 {
    if metric != Metric::InnerProduct {
        return 1.0;
    }
    let lengths: Vec<f64> = sample.chunks_exact(dim).map(length).collect();
    let mean = (lengths.iter().sum::<f64>() / lengths.len() as f64).max(f64::MIN_POSITIVE);
    let variation =
        (lengths.iter().map(|length| (length / mean - 1.0).powi(2)).sum::<f64>() / lengths.len() as f64).sqrt();
    (1.0 + 30.0 * variation as f32).min(BREADTH_MAX)
}
