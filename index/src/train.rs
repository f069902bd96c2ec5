//! k-means over a sample's points. Assignment uses the byte kernels and every thread of the current pool. Sums run
//! in a fixed order, so the result is the same on any pool.

use std::collections::HashSet;

use bytemuck::cast_slice;
use rand::prelude::*;
use rayon::prelude::*;

use crate::kernel::Kernel;
use crate::kernel::float::squared_distance;
use crate::memory::prefetch_all;
use crate::ranking::{Assigner, Ranking, Table};
use crate::space::{Placed, Space};

const ROUNDS: usize = 10;
/// With more lists than this, rounds after the first compare a row only with its centroid's neighbours.
const LOCAL_LISTS_MIN: usize = 6 * NEIGHBOURS;
const NEIGHBOURS: usize = 128;
/// Rows that one task assigns.
const TASK_ROWS: usize = 256;

/// Returns the centroids' points and their spreads.
pub(crate) fn k_means(
    space: &Space,
    sample: &[f32],
    nlist: usize,
    seed: u64,
    assigner: Assigner,
) -> (Vec<f32>, Vec<f32>) {
    let width = space.width();
    let points = place(space, sample);
    let mut rng = StdRng::seed_from_u64(seed);
    let mut centroids = distinct_points(&points, width, nlist, &mut rng);
    let mut spreads = vec![0.0; centroids.len() / width];
    let mut members = Vec::new();
    for round in 0..ROUNDS {
        let table = Table::new(centroids, width);
        let local = round > 0 && table.len() > LOCAL_LISTS_MIN;
        members = if local { reassign(&table, &points, &members) } else { assign(&table, &points, assigner) };
        centroids = table.points;
        let lists = centroids.par_chunks_mut(width).zip(&mut spreads).zip(&members);
        lists.for_each(|((centroid, spread), members)| *spread = recentre(centroid, members, &points));
    }
    (centroids, spreads)
}

/// The rows nearest to each centroid.
fn assign(table: &Table, points: &[f32], assigner: Assigner) -> Vec<Vec<usize>> {
    if let Some(lists) = assigner(table, points) {
        return group(table.len(), lists.into_iter().enumerate());
    }
    let mut nearest = vec![(0, 0.0); points.len() / table.width];
    let tasks = points.par_chunks(TASK_ROWS * table.width).zip(nearest.par_chunks_mut(TASK_ROWS));
    tasks.for_each(|(points, nearest)| table.assign(points, nearest));
    group(table.len(), nearest.into_iter().map(|(list, _)| list).enumerate())
}

/// Like [`assign`], but a row may move only to a neighbour of its centroid. Later rounds rarely move one further.
fn reassign(table: &Table, points: &[f32], members: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let width = table.width;
    let moves = |(list, members): (usize, &Vec<usize>)| {
        let neighbours = Ranking::new(table, table.point(list as u32), None).take(NEIGHBOURS);
        let local = Table::new(neighbours.iter().map(|&list| table.point(list)).collect::<Vec<_>>().concat(), width);
        let points = members.iter().map(|&row| &points[row * width..][..width]).collect::<Vec<_>>().concat();
        let mut nearest = vec![(0, 0.0); members.len()];
        local.assign(&points, &mut nearest);
        members.iter().zip(nearest).map(|(&row, (index, _))| (row, neighbours[index as usize])).collect()
    };
    let moves: Vec<Vec<(usize, u32)>> = members.par_iter().enumerate().map(moves).collect();
    group(table.len(), moves.into_iter().flatten())
}

fn group(nlist: usize, rows: impl Iterator<Item = (usize, u32)>) -> Vec<Vec<usize>> {
    let mut members = vec![Vec::new(); nlist];
    rows.for_each(|(row, list)| members[list as usize].push(row));
    members
}

/// The points of the rows that have one, or else the origin alone.
fn place(space: &Space, sample: &[f32]) -> Vec<f32> {
    let width = space.width();
    let mut points = vec![0.0; sample.len() / space.dim() * width];
    let rows = sample.par_chunks(space.dim()).zip(points.par_chunks_mut(width));
    let placed: Vec<Placed> = rows.map(|(vector, point)| space.place(vector, point)).collect();
    let mut kept = 0;
    for row in (0..placed.len()).filter(|&row| placed[row] == Placed::Point) {
        if kept < row {
            points.copy_within(row * width..(row + 1) * width, kept * width);
        }
        kept += 1;
    }
    points.truncate(kept.max(1) * width);
    points
}

/// At most `count` different points, chosen at random.
fn distinct_points(points: &[f32], width: usize, count: usize, rng: &mut StdRng) -> Vec<f32> {
    let mut shuffled: Vec<&[f32]> = points.chunks_exact(width).collect();
    shuffled.shuffle(rng);
    let mut seen = HashSet::<&[u32]>::new();
    shuffled.into_iter().filter(|point| seen.insert(cast_slice(point))).take(count).flatten().copied().collect()
}

/// Moves a centroid to the mean of its members, and returns their spread around it.
fn recentre(centroid: &mut [f32], members: &[usize], points: &[f32]) -> f32 {
    if members.is_empty() {
        return 0.0;
    }
    let (width, count) = (centroid.len(), members.len() as f64);
    let point = |&row: &usize| &points[row * width..][..width];
    let mut sums = vec![0.0; width];
    for (index, row) in members.iter().enumerate() {
        members.get(index + 4).inspect(|later| prefetch_all(point(later)));
        sums.iter_mut().zip(point(row)).for_each(|(sum, &value)| *sum += f64::from(value));
    }
    centroid.iter_mut().zip(sums).for_each(|(value, sum)| *value = (sum / count) as f32);
    let square = |point| squared_distance(Kernel::best(), point, centroid);
    (members.iter().map(point).map(|point| f64::from(square(point))).sum::<f64>() / count).sqrt() as f32
}
