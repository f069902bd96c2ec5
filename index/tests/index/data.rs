//! Generated vectors, segments that hold them, and the brute-force model.

use std::error::Error;

use hearth_index::*;
use rand::prelude::*;

pub const METRICS: [Metric; 3] = [Metric::L2, Metric::Cosine, Metric::InnerProduct];

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    /// Overlapping clusters near a space of few dimensions, as embeddings are.
    Embedded,
    /// Tight clumps, far apart.
    Clumped,
    /// A few small integers, so duplicates, zero vectors and equal distances abound.
    Tied,
    /// Small differences far from the origin.
    Offset,
    /// Each row has its own magnitude, from subnormal to the largest.
    ScaledRows,
    /// Each value has.
    ScaledValues,
    /// Ordinary rows, and a few that are huge, tiny or zero.
    Outliers,
    Tiny,
    Huge,
    Identical,
}

pub const SHAPES: [Shape; 10] = {
    use Shape::*;
    [Embedded, Clumped, Tied, Offset, ScaledRows, ScaledValues, Outliers, Tiny, Huge, Identical]
};

pub fn generate(shape: Shape, rows: usize, dim: usize, rng: &mut StdRng) -> Vec<f32> {
    const LATENT: usize = 12;
    let unit = |rng: &mut StdRng| rng.random_range(-1.0f32..1.0);
    let magnitude = |rng: &mut StdRng| 10f64.powf(rng.random_range(-44.0..38.5)) as f32;
    let anchors: Vec<Vec<f32>> = (0..LATENT).map(|_| (0..dim).map(|_| unit(rng)).collect()).collect();
    let clusters: Vec<[f32; LATENT]> = (0..20).map(|_| [(); LATENT].map(|()| unit(rng))).collect();
    let mut vectors = Vec::with_capacity(rows * dim);
    for _ in 0..rows {
        let (clump, row_magnitude) = (anchors.choose(rng).unwrap(), magnitude(rng));
        let latent = clusters.choose(rng).unwrap().map(|centre| centre + unit(rng));
        let outlier = *[3e38, 1e20, 1e-40, 0.0].get(rng.random_range(0..50)).unwrap_or(&1.0);
        vectors.extend((0..dim).map(|column| match shape {
            Shape::Embedded => anchors.iter().zip(latent).map(|(a, z)| a[column] * z).sum::<f32>() + 0.5 * unit(rng),
            Shape::Clumped => 1000.0 * clump[column] + 0.01 * unit(rng),
            Shape::Tied if column < 3 => rng.random_range(-1..=1) as f32,
            Shape::Tied => 0.0,
            Shape::Offset => 1e6 + unit(rng),
            Shape::ScaledRows => row_magnitude * unit(rng),
            Shape::ScaledValues => magnitude(rng) * unit(rng),
            Shape::Outliers => outlier * unit(rng),
            Shape::Tiny => 1e-40 * unit(rng),
            Shape::Huge => f32::MAX * unit(rng),
            Shape::Identical => anchors[0][column],
        }));
    }
    vectors
}

pub struct Segment<'a> {
    pub centroids: &'a Centroids,
    pub lists: Lists,
    /// The rows that are not NULL, and their vectors.
    pub rows: Vec<u32>,
    pub vectors: &'a [f32],
    pub mask: Option<Vec<u64>>,
}

impl<'a> Segment<'a> {
    pub fn new(centroids: &'a Centroids, vectors: &'a [f32]) -> Segment<'a> {
        Segment::with_rows(centroids, (0..(vectors.len() / centroids.dim()) as u32).collect(), vectors)
    }

    pub fn with_rows(centroids: &'a Centroids, rows: Vec<u32>, vectors: &'a [f32]) -> Segment<'a> {
        let mut builder = ListsBuilder::new(centroids);
        for (rows, vectors) in rows.chunks(700).zip(vectors.chunks(700 * centroids.dim())) {
            builder.add(rows, vectors);
        }
        Segment { centroids, lists: builder.finish(), rows, vectors, mask: None }
    }

    /// Masks the rows, NULL ones included.
    pub fn filter(&mut self, mut keep: impl FnMut(usize) -> bool) {
        let rows = self.rows.last().map_or(0, |&last| last as usize + 1);
        let mut mask = vec![0; rows.div_ceil(64)];
        (0..rows).for_each(|row| mask[row / 64] |= u64::from(keep(row)) << (row % 64));
        self.mask = Some(mask);
    }

    pub fn part(&self) -> Part<'_> {
        Part { centroids: self.centroids, lists: &self.lists, mask: self.mask.as_deref(), vectors: self }
    }
}

impl VectorSource for Segment<'_> {
    fn read(&self, row: u32, out: &mut [f32]) -> Result<(), Box<dyn Error + Send + Sync>> {
        let index = self.rows.binary_search(&row).map_err(|_| format!("row {row} has no vector"))?;
        out.copy_from_slice(&self.vectors[index * out.len()..][..out.len()]);
        Ok(())
    }
}

pub fn top(vector: &[f32], k: usize, nprobe: usize) -> Query<'_> {
    Query::top(vector, k, nprobe)
}

pub fn run(segments: &[Segment], query: &Query) -> Found {
    search(&segments.iter().map(Segment::part).collect::<Vec<_>>(), query).unwrap()
}

pub fn brute_force(segments: &[Segment], query: &Query) -> Vec<Hit> {
    let mut hits = Vec::new();
    for (part, segment) in (0..).zip(segments) {
        for (&row, vector) in segment.rows.iter().zip(segment.vectors.chunks(query.vector.len())) {
            let distance = distance(segment.centroids.metric(), vector, query.vector);
            let qualifies = segment.mask.as_ref().is_none_or(|mask| mask[row as usize / 64] >> (row % 64) & 1 == 1);
            if qualifies && query.radius.is_none_or(|radius| distance <= radius) {
                hits.push(Hit { part, row, distance });
            }
        }
    }
    hits.sort_by(|a, b| a.distance.total_cmp(&b.distance));
    match hits.get(query.k - 1).map(|kth| kth.distance) {
        Some(kth) if query.keep_ties => hits.retain(|hit| hit.distance <= kth),
        _ => hits.truncate(query.k),
    }
    hits
}
