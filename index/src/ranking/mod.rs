//! Finds the centroids nearest to a point. Byte products give each centroid a probable lower bound, and those that
//! the bounds cannot rule out are scored in `f32`, so tight clumps far apart are still told apart.
//!
//! Exactness never rests on this module: a wrong order costs only recall or time.

mod assign;

use bytemuck::{Zeroable, cast};

use crate::kernel::float::{Lanes, Quantized, dot, from_ordinal, ones, ordinal, quantize, smaller, squared_distance};
use crate::kernel::{Kernel, LANES, Line, TILE_BLOCKS, per_cpu};
use crate::memory::prefetch_all;
pub(crate) use assign::Assigner;

/// Centroid bytes are `-63..=63` plus this.
const OFFSET: i32 = 64;
/// Three standard deviations of a rounding error, in steps.
const MARGIN_STEPS: f32 = 0.87;
/// Centroids as points, and again as blocks of bytes.
pub(crate) struct Table {
    pub width: usize,
    pub points: Vec<f32>,
    tiles: Vec<Line>,
    factors: Vec<BlockFactors>,
}

#[derive(Clone, Copy)]
struct BlockFactors {
    steps: Lanes,
    lengths: Lanes,
    /// Zero, or infinity for the padding.
    floors: Lanes,
}

impl Table {
    pub fn new(points: Vec<f32>, width: usize) -> Table {
        let block_count = (points.len() / width).div_ceil(LANES).next_multiple_of(TILE_BLOCKS);
        let mut tiles = vec![Line::zeroed(); block_count * width / 4];
        let padding = BlockFactors { steps: [0.0; LANES], lengths: [0.0; LANES], floors: [f32::INFINITY; LANES] };
        let mut factors = vec![padding; block_count];
        let (origin, mut bytes) = (vec![0.0; width], vec![0; width]);
        for (list, point) in points.chunks_exact(width).enumerate() {
            let (block, lane) = (list / LANES, list % LANES);
            let quantized = quantize(Kernel::best(), point, &origin, (OFFSET - 1) as f32, &mut bytes);
            let tile = &mut tiles.as_chunks_mut::<TILE_BLOCKS>().0[block / TILE_BLOCKS * width / 4..];
            for (lines, four) in tile.iter_mut().zip(bytes.as_chunks::<4>().0) {
                lines[block % TILE_BLOCKS].0[lane] = cast(four.map(|byte| byte + OFFSET as i8));
            }
            factors[block].steps[lane] = quantized.step;
            factors[block].lengths[lane] = quantized.square.sqrt();
            factors[block].floors[lane] = 0.0;
        }
        Table { width, points, tiles, factors }
    }

    pub fn len(&self) -> usize {
        self.points.len() / self.width
    }

    pub fn point(&self, list: u32) -> &[f32] {
        &self.points[list as usize * self.width..][..self.width]
    }

    pub fn length(&self, list: u32) -> f32 {
        self.factors[list as usize / LANES].lengths[list as usize % LANES]
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(&self.points[..]) + size_of_val(&self.tiles[..]) + size_of_val(&self.factors[..])
    }
}

/// Turns a point's byte products into bounds on the centroids' scores.
#[derive(Clone, Copy, Default)]
struct Terms {
    gain: f32,
    base: f32,
    squares: f32,
    offset: i32,
    per_length: f32,
    per_step: f32,
}

impl Terms {
    fn new(query: Quantized, by_distance: bool) -> Terms {
        let (weight, squares) = if by_distance { (2.0, 1.0) } else { (1.0, 0.0) };
        let (gain, base, offset) = (weight * query.step, squares * query.square, OFFSET * query.sum);
        let (per_length, per_step) = (gain * MARGIN_STEPS, weight * MARGIN_STEPS * query.square.sqrt());
        Terms { gain, base, squares, offset, per_length, per_step }
    }

    /// Each centroid's probable least score with a `side` of -1, and its probable greatest with 1.
    #[inline(always)]
    fn bounds(&self, dots: &[i32; LANES], factors: &BlockFactors, side: f32) -> Lanes {
        let mut bounds = [0.0; LANES];
        for lane in 0..LANES {
            let (step, length) = (factors.steps[lane], factors.lengths[lane]);
            let product = self.gain * step * dots[lane].wrapping_sub(self.offset) as f32;
            let estimate = factors.floors[lane] + self.base + self.squares * length * length - product;
            bounds[lane] = estimate + side * (self.per_length * length + self.per_step * step);
        }
        bounds
    }
}

/// One query's order over the lists, worked out only as far as it is asked for.
pub(crate) struct Ranking<'a> {
    table: &'a Table,
    point: &'a [f32],
    /// Set to rank by product rather than by distance. A list is credited `weight` times its spread.
    optimism: Option<(f32, &'a [f32])>,
    /// Infinite for the lists already taken.
    bounds: Vec<Lanes>,
    remaining: usize,
}

impl<'a> Ranking<'a> {
    pub fn new(table: &'a Table, point: &'a [f32], optimism: Option<(f32, &'a [f32])>) -> Ranking<'a> {
        let [ranking] = Ranking::together(table, [point], optimism);
        ranking
    }

    /// Several points share one pass over the centroids.
    pub fn together<const Q: usize>(
        table: &'a Table,
        points: [&'a [f32]; Q],
        optimism: Option<(f32, &'a [f32])>,
    ) -> [Ranking<'a>; Q] {
        let (kernel, block_count, origin) = (Kernel::best(), table.factors.len(), vec![0.0; table.width]);
        let (mut bytes, mut queries) = (vec![0; table.width], vec![[[0; 4]; Q]; table.width / 4]);
        let quantized: [Quantized; Q] = std::array::from_fn(|index| {
            let quantized = quantize(kernel, points[index], &origin, 127.0, &mut bytes);
            queries.iter_mut().zip(bytes.as_chunks().0).for_each(|(queries, &four)| queries[index] = four);
            quantized
        });
        let mut dots = vec![[0; LANES]; Q * block_count];
        kernel.centroid_dots(&table.tiles, &queries, &mut dots);
        std::array::from_fn(|index| {
            let (dots, mut bounds) = (&dots[index * block_count..][..block_count], vec![[0.0; LANES]; block_count]);
            lower_bounds(kernel, dots, &table.factors, Terms::new(quantized[index], optimism.is_none()), &mut bounds);
            if let Some((weight, spreads)) = optimism {
                bounds.as_flattened_mut().iter_mut().zip(spreads).for_each(|(bound, spread)| *bound -= weight * spread);
            }
            Ranking { table, point: points[index], optimism, bounds, remaining: table.len() }
        })
    }

    /// Passes over lists that an earlier ranking of the same point gave.
    pub fn skip(&mut self, lists: &[u32]) {
        lists.iter().for_each(|&list| self.bounds.as_flattened_mut()[list as usize] = f32::INFINITY);
        self.remaining -= lists.len();
    }

    pub fn remaining(&self) -> usize {
        self.remaining
    }

    /// The next `count` lists, nearest first.
    pub fn take(&mut self, count: usize) -> Vec<u32> {
        let (kernel, count) = (Kernel::best(), count.min(self.remaining));
        if count == 0 {
            return Vec::new();
        }
        let mut shortlist = Vec::with_capacity(4 * count);
        within(kernel, &self.bounds, cutoff(kernel, &self.bounds, count), &mut shortlist);
        shortlist.select_nth_unstable_by_key(count - 1, |&(bound, list)| key(bound, list));
        let mut scored = Vec::with_capacity(2 * count);
        let mut limit = f32::MIN;
        for (index, &(_, list)) in shortlist[..count].iter().enumerate() {
            shortlist.get(index + 4).inspect(|&&(_, list)| prefetch_all(self.table.point(list)));
            let score = self.score(list);
            limit = limit.max(score);
            scored.push(key(score, list));
            self.bounds.as_flattened_mut()[list as usize] = f32::INFINITY;
        }
        within(kernel, &self.bounds, limit, &mut shortlist);
        scored.extend(shortlist.iter().map(|&(_, list)| key(self.score(list), list)));
        scored.sort_unstable();
        for (rank, &key) in scored.iter().enumerate() {
            let bound = if rank < count { f32::INFINITY } else { from_ordinal((key >> 32) as u32) };
            self.bounds.as_flattened_mut()[key as u32 as usize] = bound;
        }
        self.remaining -= count;
        scored[..count].iter().map(|&key| key as u32).collect()
    }

    /// All the lists not yet taken, in storage order.
    pub fn take_rest(&mut self) -> Vec<u32> {
        let mut rest = Vec::with_capacity(self.remaining);
        within(Kernel::best(), &self.bounds, f32::MAX, &mut rest);
        self.remaining = 0;
        rest.into_iter().map(|(_, list)| list).collect()
    }

    fn score(&self, list: u32) -> f32 {
        let (kernel, centroid) = (Kernel::best(), self.table.point(list));
        match self.optimism {
            None => squared_distance(kernel, self.point, centroid),
            Some((weight, spreads)) => -dot(kernel, self.point, centroid) - weight * spreads[list as usize],
        }
    }
}

/// An integer that sorts by score and then by list, much faster than the pair would.
#[inline(always)]
fn key(score: f32, list: u32) -> u64 {
    u64::from(ordinal(score)) << 32 | u64::from(list)
}

per_cpu! {
    /// Writes each centroid's probable least score.
    fn lower_bounds(dots: &[[i32; LANES]], factors: &[BlockFactors], terms: Terms, bounds: &mut [Lanes]) {
        for ((dots, factors), bounds) in dots.iter().zip(factors).zip(bounds) {
            // Without this barrier the compiler vectorises across iterations, with gathers.
            *bounds = terms.bounds(std::hint::black_box(dots), factors, -1.0);
        }
    }

    /// Replaces `found` with the bounds that are at most `limit`, and their lists.
    fn within(bounds: &[Lanes], limit: f32, found: &mut Vec<(f32, u32)>) {
        found.clear();
        for (block, bounds) in bounds.iter().enumerate() {
            for lane in ones(KERNEL.at_most(bounds, limit)) {
                found.push((bounds[lane], (block * LANES + lane) as u32));
            }
        }
    }

    /// A finite value that at least `count` bounds do not exceed, and not many more: the `count`-th smallest of the
    /// minima of about twice as many groups.
    fn cutoff(bounds: &[Lanes], count: usize) -> f32 {
        let mut minima = vec![[f32::MAX; LANES]; (2 * count).div_ceil(LANES)];
        for bounds in bounds.chunks(minima.len()) {
            for (minimum, &bound) in minima.as_flattened_mut().iter_mut().zip(bounds.as_flattened()) {
                *minimum = smaller(*minimum, bound);
            }
        }
        let mut ordinals: Vec<u32> = minima.as_flattened().iter().map(|&minimum| ordinal(minimum)).collect();
        from_ordinal(*ordinals.select_nth_unstable(count - 1).1)
    }
}
