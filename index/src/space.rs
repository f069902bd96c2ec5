//! The space in which centroids and codes live. A vector is normalised (for cosine), centred, scaled to about unit
//! length, padded and rotated. `f32` is then enough, whatever the scale of the data.
//!
//! Rows are compared there by *score*: the squared distance between points or, for inner product, the negated
//! product with the query's direction. A [`Gauge`] turns a distance into a score, allowing for all rounding.

use crate::kernel::float::dot;
use crate::kernel::{Kernel, LANES, per_cpu};
use crate::metric::{Metric, distance, length};
use crate::rotation::Rotation;

/// A point with a larger squared length could overflow a score.
pub(crate) const SQUARE_MAX: f32 = 1e30;
/// Covers the lengths that are treated as zero.
const UNDERFLOW: f64 = 1e-14;
/// Rows that the centre and the scale are taken from.
const FIT_ROWS: usize = 512;

pub(crate) struct Space {
    pub metric: Metric,
    pub centre: Vec<f32>,
    pub scale: f32,
    /// The zero point.
    pub origin: Vec<f32>,
    rotation: Rotation,
}

/// What became of a vector.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Placed {
    Point,
    /// Too far out for `f32`. It is always scored exactly.
    Stray,
    /// Zero under cosine, and so at distance 2 from everything.
    Zero,
}

impl Space {
    pub fn new(metric: Metric, centre: Vec<f32>, scale: f32) -> Space {
        let width = centre.len().next_multiple_of(LANES);
        Space { metric, centre, scale, origin: vec![0.0; width], rotation: Rotation::new(width) }
    }

    /// Takes the centre and the scale from medians, which outliers do not move.
    pub fn fit(sample: &[f32], dim: usize, metric: Metric) -> Space {
        let rows = sample.chunks_exact(dim).step_by((sample.len() / dim).div_ceil(FIT_ROWS));
        let normalised = |row: &[f32]| {
            let divisor = if metric == Metric::Cosine { length(row).max(f64::MIN_POSITIVE) } else { 1.0 };
            row.iter().map(|&value| (f64::from(value) / divisor) as f32).collect()
        };
        let rows: Vec<Vec<f32>> = rows.map(normalised).collect();
        let middle = |column: usize| median(rows.iter().map(|row| row[column].into())).unwrap_or(0.0) as f32;
        let centre: Vec<f32> = (0..dim).map(middle).collect();
        let spread = median(rows.iter().map(|row| distance(Metric::L2, row, &centre)).filter(|&spread| spread > 0.0));
        Space::new(metric, centre, spread.unwrap_or(1.0).recip().clamp(1e-36, 1e36) as f32)
    }

    pub fn dim(&self) -> usize {
        self.centre.len()
    }

    /// The dimension of a point.
    pub fn width(&self) -> usize {
        self.origin.len()
    }

    /// A bound on the relative rounding error of a rotation followed by a sum over a point's dimensions.
    pub fn rounding(&self) -> f32 {
        1e-5 + 1e-8 * self.width() as f32
    }

    pub fn memory_bytes(&self) -> usize {
        size_of::<f32>() * (self.dim() + self.width()) + self.rotation.memory_bytes()
    }

    /// Writes the point of a row. It is zero unless the result is [`Placed::Point`].
    pub fn place(&self, vector: &[f32], point: &mut [f32]) -> Placed {
        let kernel = Kernel::best();
        let divisor = if self.metric == Metric::Cosine { length(vector) } else { 1.0 };
        if divisor == 0.0 {
            point.fill(0.0);
            return Placed::Zero;
        }
        shift(kernel, vector, divisor.recip(), &self.centre, self.scale, point);
        self.rotation.apply(point);
        if dot(kernel, point, point) <= SQUARE_MAX {
            return Placed::Point;
        }
        point.fill(0.0);
        Placed::Stray
    }

    /// The reverse of [`Space::place`].
    pub fn vector_at(&self, point: &[f32]) -> Vec<f32> {
        let mut point = point.to_vec();
        self.rotation.undo(&mut point);
        point.iter().zip(&self.centre).map(|(value, centre)| value / self.scale + centre).collect()
    }

    /// The point of a query (its direction, for inner product), or `None` if codes cannot help it.
    pub fn place_query(&self, vector: &[f32]) -> Option<(Vec<f32>, Gauge)> {
        let (mut point, scale, rounding) = (self.origin.clone(), f64::from(self.scale), f64::from(self.rounding()));
        let metric = self.metric;
        if metric == Metric::InnerProduct {
            let norm = Some(length(vector)).filter(|norm| norm.is_normal())?;
            shift(Kernel::best(), vector, norm.recip(), &self.origin, 1.0, &mut point);
            self.rotation.apply(&mut point);
            // Exact distances are rounded too, in proportion to the uncentred vectors.
            let slack = UNDERFLOW + 1e-11 * scale * length(&self.centre);
            let offset = distance(metric, vector, &self.centre);
            return Some((point, Gauge { metric, scale: scale / norm, offset, slack, rounding }));
        }
        (self.place(vector, &mut point) == Placed::Point).then_some(())?;
        // A row's point is no longer than the query's plus their distance, so one slack serves every row.
        let slack = UNDERFLOW + rounding * (2.0 * length(&point) + if metric == Metric::Cosine { scale } else { 0.0 });
        Some((point, Gauge { metric, scale, offset: 0.0, slack, rounding }))
    }
}

/// Relates one query's scores to its exact distances.
#[derive(Clone, Copy)]
pub(crate) struct Gauge {
    metric: Metric,
    scale: f64,
    offset: f64,
    slack: f64,
    rounding: f64,
}

impl Gauge {
    /// No row within `distance` has a higher score.
    pub fn limit_for_distance(&self, distance: f64) -> f32 {
        self.widen(match self.metric {
            Metric::L2 => self.scale * distance.max(0.0),
            Metric::Cosine => self.scale * (2.0 * distance.max(0.0)).sqrt(),
            Metric::InnerProduct => self.scale * (distance - self.offset),
        })
    }

    /// No row that is as near as one of this score has a higher score.
    pub fn limit_for_score(&self, score: f32) -> f32 {
        let score = f64::from(score);
        self.widen(if self.metric == Metric::InnerProduct { score } else { score.max(0.0).sqrt() })
    }

    /// What a limit allows for rounding: a length that is added, and then a share that it is stretched by.
    pub fn allowances(&self) -> (f64, f64) {
        (2.0 * self.slack, 4.0 * self.rounding)
    }

    fn widen(&self, reach: f64) -> f32 {
        let (slack, stretch) = self.allowances();
        let reach = (reach + slack) * (1.0 + stretch.copysign(reach + slack));
        (if self.metric == Metric::InnerProduct { reach } else { reach * reach }) as f32
    }
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.filter(|value| value.is_finite()).collect();
    let middle = values.len() / 2;
    (!values.is_empty()).then(|| *values.select_nth_unstable_by(middle, f64::total_cmp).1)
}

per_cpu! {
    fn shift(vector: &[f32], factor: f64, centre: &[f32], scale: f32, point: &mut [f32]) {
        let (point, padding) = point.split_at_mut(vector.len());
        for ((point, &value), &centre) in point.iter_mut().zip(vector).zip(centre) {
            *point = ((f64::from(value) * factor - f64::from(centre)) * f64::from(scale)) as f32;
        }
        padding.fill(0.0);
    }
}
