//! Turns the byte products of a query and a row's codes into bounds on the row's score.
//!
//! A score needs the product of `q` (the query, less the centroid unless the metric is inner product) with the
//! residual `r`. The codes give that of `q - d` with `r - e`, where `d` and `e` are rounding errors of known length.
//! The two differ by at most `|q||e| + |d|(|r| + |e|)`. In a rotated space errors point nowhere in particular, so
//! the difference is rarely more than a few times that bound over the root of the dimension.

use crate::code::{COARSE_TOP, FINE_TOP, Factors};
use crate::kernel::Kernel;
use crate::kernel::float::{Quantized, dot, quantize};
use crate::{Centroids, Metric};

/// Standard deviations of error that an approximate search allows for, at each stage.
const COARSE_DEVIATIONS: f32 = 2.5;
pub(crate) const FINE_DEVIATIONS: f32 = 3.0;

/// The share of the worst-case error that covers so many standard deviations, or all of it in an exact search.
pub(crate) fn error_share(centroids: &Centroids, deviations: f32, exact: bool) -> f32 {
    if exact { 1.0 } else { (deviations / (centroids.dim() as f32).sqrt()).min(1.0) }
}

/// A query in the space of one set of centroids.
pub(super) struct Target<'a> {
    pub centroids: &'a Centroids,
    point: &'a [f32],
    /// The share of the worst-case error to allow for at each stage.
    shares: [f32; 2],
}

impl<'a> Target<'a> {
    pub fn new(centroids: &'a Centroids, point: &'a [f32], exact: bool) -> Target<'a> {
        let share = |deviations| error_share(centroids, deviations, exact);
        Target { centroids, point, shares: [COARSE_DEVIATIONS, FINE_DEVIATIONS].map(share) }
    }

    pub fn width(&self) -> usize {
        self.point.len()
    }

    pub fn prefetch(&self) {
        crate::memory::prefetch_all(self.point);
    }

    /// Writes the query's bytes for `list`, and returns the terms that go with them.
    pub fn aim(&self, list: u32, bytes: &mut [i8]) -> Terms {
        let Centroids { space, table, .. } = self.centroids;
        let (kernel, centroid, rounding) = (Kernel::best(), table.point(list), 4.0 * space.rounding());
        let by_distance = space.metric != Metric::InnerProduct;
        let origin = if by_distance { centroid } else { &space.origin };
        let Quantized { step, sum, square } = quantize(kernel, self.point, origin, 127.0, bytes);
        let (base, size) =
            if by_distance { (square, square) } else { (-dot(kernel, self.point, centroid), table.length(list)) };
        let (weight, squares) = if by_distance { (2.0, 1.0) } else { (1.0, 0.0) };
        let (length, miss) = (square.sqrt(), 0.5 * step * (self.width() as f32).sqrt());
        let margin = |share: f32| Margin {
            fixed: rounding * size,
            per_square: rounding * squares,
            per_length: weight * (share * miss + rounding * length),
            per_error: weight * (share + rounding) * (length + miss),
        };
        let [coarse, fine] = self.shares.map(margin);
        Terms { base, squares, gain: weight * step, sum, length, rounding, coarse, fine }
    }
}

/// What the scores of one list's rows have in common.
#[derive(Clone, Copy, Default)]
pub(super) struct Terms {
    /// The score of the centroid.
    base: f32,
    /// 1 if a score includes the residual's squared length, else 0.
    squares: f32,
    gain: f32,
    sum: i32,
    length: f32,
    rounding: f32,
    pub coarse: Margin,
    pub fine: Margin,
}

impl Terms {
    /// No row within `radius` of the centroid scores less.
    pub fn floor(&self, radius: f32) -> f32 {
        let radius = radius * (1.0 + self.rounding);
        if self.squares == 0.0 {
            return self.base - self.coarse.fixed - radius;
        }
        (self.length * (1.0 - self.rounding) - radius).max(0.0).powi(2)
    }

    /// A row's score by its coarse code.
    #[inline(always)]
    pub fn estimate(&self, length: f32, factors: Factors, dot: i32) -> f32 {
        self.base + self.squares * length * length - self.product(factors, dot, COARSE_TOP)
    }

    /// Corrects an estimate by the row's fine code.
    #[inline(always)]
    pub fn refine(&self, estimate: f32, factors: Factors, dot: i32) -> f32 {
        estimate - self.product(factors, dot, FINE_TOP)
    }

    #[inline(always)]
    fn product(&self, factors: Factors, dot: i32, top: i32) -> f32 {
        self.gain * factors.step() * dot.wrapping_mul(2).wrapping_sub(top.wrapping_mul(self.sum)) as f32
    }
}

/// How far an estimate may be from the score.
#[derive(Clone, Copy, Default)]
pub(super) struct Margin {
    fixed: f32,
    per_square: f32,
    per_length: f32,
    per_error: f32,
}

impl Margin {
    #[inline(always)]
    pub fn of(&self, length: f32, factors: Factors) -> f32 {
        self.fixed + length * (self.per_length + self.per_square * length) + self.per_error * factors.error()
    }
}
