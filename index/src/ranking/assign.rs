//! Finds the one nearest centroid of each of many points, for training and for building lists.

use super::{BlockFactors, Table, Terms};
use crate::kernel::float::{fold, ones, quantize, smaller, squared_distance};
use crate::kernel::{Kernel, LANES, TILE_BLOCKS, TILE_QUERIES, per_cpu};

/// An assignment takes so many points past each stretch of centroids, while that is in a core's first cache.
const PASS_POINTS: usize = 64;
const STRETCH_BYTES: usize = 16 << 10;

/// Finds each point's nearest list by other means than [`Table::assign`], or leaves it to that with `None`.
pub(crate) type Assigner<'a> = &'a mut dyn FnMut(&Table, &[f32]) -> Option<Vec<u32>>;

/// The lists that may be a point's nearest, of those seen so far.
#[derive(Default)]
struct Shortlist {
    terms: Terms,
    /// A score that the nearest probably does not exceed.
    limit: f32,
    /// With their lower bounds.
    lists: Vec<(f32, u32)>,
}

impl Table {
    /// Writes each point's nearest list and its squared distance from it.
    pub fn assign(&self, points: &[f32], nearest: &mut [(u32, f32)]) {
        let (kernel, width) = (Kernel::best(), self.width);
        let (origin, mut bytes) = (vec![0.0; width], vec![0; width]);
        let mut queries = vec![[[0; 4]; TILE_QUERIES]; PASS_POINTS / TILE_QUERIES * width / 4];
        let stretch = (STRETCH_BYTES / (width * LANES)).max(1).next_multiple_of(TILE_BLOCKS);
        let (mut dots, mut shortlists) = (vec![[0; LANES]; TILE_QUERIES * stretch], Vec::new());
        for (points, nearest) in points.chunks(PASS_POINTS * width).zip(nearest.chunks_mut(PASS_POINTS)) {
            shortlists.resize_with(nearest.len(), Shortlist::default);
            for (index, (point, shortlist)) in points.chunks_exact(width).zip(&mut shortlists).enumerate() {
                shortlist.terms = Terms::new(quantize(kernel, point, &origin, 127.0, &mut bytes), true);
                shortlist.limit = f32::MAX;
                let tile = queries[index / TILE_QUERIES * width / 4..].iter_mut();
                tile.zip(bytes.as_chunks().0).for_each(|(queries, &four)| queries[index % TILE_QUERIES] = four);
            }
            let stretches = self.tiles.chunks(stretch * width / 4).zip(self.factors.chunks(stretch));
            for (number, (tiles, factors)) in stretches.enumerate() {
                let dots = &mut dots[..TILE_QUERIES * factors.len()];
                for (queries, shortlists) in queries.chunks(width / 4).zip(shortlists.chunks_mut(TILE_QUERIES)) {
                    kernel.centroid_dots(tiles, queries, dots);
                    screen(kernel, dots, factors, number * stretch, shortlists);
                }
            }
            for ((point, nearest), shortlist) in points.chunks_exact(width).zip(nearest).zip(&mut shortlists) {
                *nearest = (0, f32::INFINITY);
                for (_, list) in shortlist.lists.drain(..).filter(|&(bound, _)| bound <= shortlist.limit) {
                    let square = squared_distance(kernel, point, self.point(list));
                    if square < nearest.1 {
                        *nearest = (list, square);
                    }
                }
            }
        }
    }
}

per_cpu! {
    /// Shows some points the blocks from `first`. `dots` has their products, point by point.
    fn screen(dots: &[[i32; LANES]], factors: &[BlockFactors], first: usize, shortlists: &mut [Shortlist]) {
        for (dots, shortlist) in dots.chunks_exact(factors.len()).zip(shortlists) {
            let (terms, mut limit) = (shortlist.terms, shortlist.limit);
            for (block, (dots, factors)) in (first..).zip(dots.iter().zip(factors)) {
                let lower = terms.bounds(dots, factors, -1.0);
                if KERNEL.at_most(&lower, limit) != 0 {
                    limit = smaller(fold(terms.bounds(dots, factors, 1.0), smaller), limit);
                    for lane in ones(KERNEL.at_most(&lower, limit)) {
                        shortlist.lists.push((lower[lane], (block * LANES + lane) as u32));
                    }
                }
            }
            shortlist.limit = limit;
        }
    }
}
