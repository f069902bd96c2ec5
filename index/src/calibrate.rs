//! Measures how many lists a probe must visit to find a given share of the true neighbours.
//!
//! Rows that the centroids were not trained on stand in for queries. Their neighbours are found from the codes alone,
//! and each neighbour's list has a rank in its query's order of the lists: a recall is a quantile of those ranks.
//!
//! What matters about k and a filter is the neighbours' *depth*: the share of all rows that are nearer. Small depths
//! are measured among all the rows, and large ones among samples of them.

use rayon::prelude::*;

use crate::search::{Candidate, Failure, survey};
use crate::{Centroids, Lists, ListsBuilder, Part, VectorSource};

/// The rows to sample for [`calibrate`].
pub const CALIBRATION_ROWS: usize = 16_384;
/// The samples that deep neighbours are found among, and the queries that they get.
const SAMPLES: [usize; 2] = [256, 8192];
const SAMPLE_QUERIES_MAX: usize = 768;
/// They share one pass over the lists.
const SWEEP_QUERIES: usize = 256;
const HELD_OUT_ONE_IN: u32 = 8;
/// With fewer, the measurement says too little.
const QUERIES_MIN: usize = 256;
const KS: [usize; 7] = [1, 2, 4, 8, 16, 32, 64];
/// Standard errors by which a measured recall must exceed the one asked for, and the most of its misses that this
/// may take away, since the last few are the dearest.
const CAUTION: f64 = 1.5;
const CAUTION_SHARE_MAX: f64 = 0.2;
/// However many neighbours a query has, they err together: they count as at most this many measurements.
const INDEPENDENT_NEIGHBOURS_MAX: usize = 4;

/// The lists that each recall takes, for neighbours of one mean depth.
#[derive(Clone, PartialEq, Debug)]
pub struct Measured {
    pub depth: f64,
    pub lists: Vec<u32>,
}

/// Whether training should leave this vector out, so that it can be a query here.
pub fn is_held_out(vector: &[f32]) -> bool {
    // A CRC is linear, so structured data could share its low bits.
    crc32fast::hash(bytemuck::cast_slice(vector)).wrapping_mul(0x9e37_79b9) < u32::MAX / HELD_OUT_ONE_IN
}

/// In order of depth, and empty if the rows are too few to tell. `sample` is drawn evenly from the rows of `lists`, and
/// is in random order. `recalls` ascend. It runs on the current rayon pool.
pub fn calibrate(centroids: &Centroids, lists: &[&Lists], sample: &[f32], recalls: &[f64]) -> Vec<Measured> {
    let dim = centroids.dim();
    let queries: Vec<&[f32]> = sample.chunks_exact(dim).filter(|vector| is_held_out(vector)).collect();
    if queries.len() < QUERIES_MIN {
        return Vec::new();
    }
    let rows: usize = lists.iter().map(|lists| lists.len()).sum();
    let (mut curve, mut reach) = (Vec::<Measured>::new(), centroids.nlist());
    let mut measure = |lists: &[&Lists], queries: &[&[f32]]| {
        let rows: usize = lists.iter().map(|lists| lists.len()).sum();
        let ranks: Vec<_> = queries
            .par_chunks(SWEEP_QUERIES)
            .flat_map_iter(|it| neighbour_ranks(centroids, lists, it, reach))
            .collect();
        let level: Vec<_> = KS.iter().filter_map(|&k| widths(&ranks, k, rows, recalls)).collect();
        // Deeper neighbours are the harder to find, so these bound where the next level's can be.
        if let Some(&widest) = level.first().and_then(|shallowest| shallowest.lists.last()) {
            reach = reach.min(3 * widest as usize + 16);
        }
        // Where levels overlap, the one with more rows is the nearer to real searches.
        curve.retain(|deeper| level.last().is_none_or(|last| deeper.depth > 1.5 * last.depth));
        curve.splice(..0, level);
    };
    for size in SAMPLES.into_iter().filter(|&size| 4 * size <= rows) {
        measure(
            &[&code(centroids, &sample[..sample.len().min(size * dim)])],
            &queries[..queries.len().min(SAMPLE_QUERIES_MAX)],
        );
    }
    measure(lists, &queries);
    for deeper in 1..curve.len() {
        let shallower = curve[deeper - 1].lists.clone();
        curve[deeper].lists.iter_mut().zip(shallower).for_each(|(lists, least)| *lists = least.max(*lists));
    }
    curve
}

fn code(centroids: &Centroids, vectors: &[f32]) -> Lists {
    let mut builder = ListsBuilder::new(centroids);
    builder.add(&Vec::from_iter(0..(vectors.len() / centroids.dim()) as u32), vectors);
    builder.finish()
}

struct Unread;

impl VectorSource for Unread {
    fn read(&self, _row: u32, _out: &mut [f32]) -> Result<(), Failure> {
        Err("a calibration reads no vectors".into())
    }
}

/// For each query's neighbours within its first `reach` lists, nearest first, the rank of each one's list. The query's
/// own row is none of them, nor is a copy of it: they would be found at any width.
fn neighbour_ranks(centroids: &Centroids, lists: &[&Lists], queries: &[&[f32]], reach: usize) -> Vec<Vec<u32>> {
    let place = |query: &&[f32]| {
        let ((point, gauge), own) = (centroids.space.place_query(query)?, code(centroids, query));
        let order = centroids.ranking(&point).take(reach);
        let own_list = own.entries().next()?.list;
        Some(((point, gauge, order), (own_list, own)))
    };
    let (points, owns): (Vec<_>, Vec<_>) = queries.iter().filter_map(place).unzip();
    let parts: Vec<_> = lists.iter().map(|&lists| Part { centroids, lists, mask: None, vectors: &Unread }).collect();
    let (k, mut rank_of) = (KS[KS.len() - 1], vec![0; centroids.nlist()]);
    let ranks = |(number, mut found): (usize, Vec<Candidate>)| {
        let ((.., order), (own_list, own)) = (&points[number], &owns[number]);
        found.sort_unstable_by(|a, b| (a.lower + a.upper).total_cmp(&(b.lower + b.upper)));
        (0..).zip(order).for_each(|(rank, &list)| rank_of[list as usize] = rank);
        let others = found.iter().take(k + 1).filter_map(|row| {
            let (lists, position) = (lists[row.part as usize], row.position);
            let list = lists.entry_with(position).list;
            (list != *own_list || !lists.record(position as usize).eq(own.record(0))).then_some(rank_of[list as usize])
        });
        others.collect()
    };
    survey(&parts, &points, k + 1).into_iter().enumerate().map(ranks).collect()
}

fn widths(ranks: &[Vec<u32>], k: usize, rows: usize, recalls: &[f64]) -> Option<Measured> {
    let mut all: Vec<u32> = ranks.iter().filter_map(|ranks| ranks.get(..k)).flatten().copied().collect();
    let queries = all.len() / k;
    if queries < QUERIES_MIN.max(ranks.len() / 2) {
        return None;
    }
    all.sort_unstable();
    let lists = |&recall: &f64| {
        let error = (recall * (1.0 - recall) / (queries * k.min(INDEPENDENT_NEIGHBOURS_MAX)) as f64).sqrt();
        let aim = recall + (CAUTION * error).min(CAUTION_SHARE_MAX * (1.0 - recall));
        all[((aim * all.len() as f64) as usize).min(all.len() - 1)] + 1
    };
    Some(Measured { depth: (k + 1) as f64 / 2.0 / rows as f64, lists: recalls.iter().map(lists).collect() })
}
