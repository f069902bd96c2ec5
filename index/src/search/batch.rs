//! Many searches of the same parts. Each ranks the centroids, and then the lists are swept in storage order, each for
//! all the searches that probe it. A first sweep takes only their nearest lists, to give the second tight limits.

use rayon::prelude::*;

use super::bounds::Target;
use super::probe::{EXACT_FIRST_LISTS, Effort, Plan, Probe, more_lists, qualifying_up_to, spans};
use super::scan::scan_shared;
use super::sieve::{Candidate, Sieve};
use super::{Failure, Found, Nearest, Part, Query, check, groups, search};
use crate::Centroids;
use crate::kernel::TILE_QUERIES;
use crate::space::Gauge;

/// The searches that share a sweep. With more, their points would not stay in a core's cache.
const TOGETHER_MAX: usize = 2560;
/// Fewer have nothing to share.
const TOGETHER_MIN: usize = 8;
/// Bounds searches times lists, and so the memory of a sweep.
const VISITS_MAX: usize = 1 << 24;
/// Bounds the rows that a sweep's searches find beyond their k.
const TIES_MAX: usize = 1 << 22;

/// Answers each query as [`search`] would, on the current rayon pool. The two apply their probable bounds in different
/// orders, so approximate answers can differ. Fails if any query does.
pub fn search_batch(parts: &[Part], queries: &[Query]) -> Result<Vec<Found>, Box<dyn std::error::Error + Send + Sync>> {
    let is_far = |part: &Part| !part.lists.absent.is_empty() || part.vectors.lookahead().is_some();
    if queries.len() < TOGETHER_MIN {
        return queries.iter().map(|query| search(parts, query)).collect();
    }
    let nlist = parts.iter().map(|part| part.centroids.nlist()).max().unwrap_or(1);
    let most = (VISITS_MAX / nlist).clamp(TOGETHER_MIN, TOGETHER_MAX);
    let found: Result<Vec<_>, Failure> = if parts.iter().any(is_far) {
        queries.chunks(most).map(|queries| search_together(parts, queries)).collect()
    } else {
        let tasks = queries.len().div_ceil(most).next_multiple_of(rayon::current_num_threads());
        queries.par_chunks(queries.len().div_ceil(tasks)).map(|queries| search_together(parts, queries)).collect()
    };
    Ok(found?.into_iter().flatten().collect())
}

fn search_together(parts: &[Part], queries: &[Query]) -> Result<Vec<Found>, Failure> {
    queries.iter().try_for_each(|query| check(parts, query))?;
    let mut all: Vec<_> = queries.iter().map(|query| (Nearest::new(parts, query), Found::default())).collect();
    for group in groups(parts) {
        let (mut plans, mut owners, mut ties) = (Vec::new(), Vec::new(), 0);
        let mut settle = |nearest: &mut Nearest, k: usize| {
            ties += nearest.trim().saturating_sub(k);
            if ties > TIES_MAX { Err(Failure::from("too many rows tie for the last place")) } else { Ok(()) }
        };
        for (number, query) in queries.iter().enumerate().filter(|(_, query)| !query.wants_nothing()) {
            match Plan::begin(parts, group.clone(), query, &mut all[number].0)? {
                Some(plan) => {
                    plans.push(plan);
                    owners.push(number);
                }
                None => settle(&mut all[number].0, query.k)?,
            }
        }
        // A sweep cannot stop to say which lists must be fetched.
        let is_whole = group.iter().all(|&part| parts[part as usize].lists.absent.is_empty());
        let mut swept = if is_whole && !plans.is_empty() { probe_all(&plans) } else { Vec::new() }.into_iter();
        for (plan, owner) in plans.iter().zip(owners) {
            let (candidates, Effort { lists, rows, absent }) = match swept.next() {
                Some(probe) if !probe.sieve.is_crowded() => (probe.sieve.into_candidates(), probe.effort),
                _ => plan.probe(),
            };
            let (nearest, found) = &mut all[owner];
            if absent.is_empty() {
                plan.finish(candidates, nearest)?;
            }
            settle(nearest, plan.k)?;
            found.lists_probed += lists;
            found.rows_scanned += rows;
            found.absent.extend(absent);
        }
    }
    let finish = |(nearest, found): (Nearest, Found)| Found {
        rows_rescored: nearest.rescored(),
        hits: nearest.into_hits(),
        ..found
    };
    Ok(all.into_iter().map(finish).collect())
}

/// The plans have the same parts and centroids.
fn probe_all<'a>(plans: &'a [Plan<'a>]) -> Vec<Probe<'a>> {
    let Plan { parts, ref group, centroids, .. } = plans[0];
    let mut probes: Vec<Probe> = plans.iter().map(Plan::new_probe).collect();
    let mut chosen: Vec<Vec<u32>> = Vec::with_capacity(plans.len());
    for plans in plans.chunks(TILE_QUERIES) {
        let points: [_; TILE_QUERIES] = std::array::from_fn(|index| &plans[index % plans.len()].point[..]);
        chosen.extend(plans.iter().zip(centroids.rankings(points)).map(|(plan, mut ranking)| match plan.exact {
            true => [ranking.take(EXACT_FIRST_LISTS), ranking.take_rest()].concat(),
            false => ranking.take(plan.first_lists),
        }));
    }
    let qualifying = qualifying_up_to(parts, group, usize::MAX);
    let nearest = |plan: &Plan| first_sweep_lists(plan.k, centroids, qualifying);
    let split = plans.iter().zip(&chosen).map(|(plan, lists)| lists.split_at(nearest(plan).min(lists.len())));
    let (first, rest): (Vec<_>, Vec<_>) = split.unzip();
    sweep(&first, &mut probes);
    sweep(&rest, &mut probes);

    let mut sizes = vec![0; centroids.nlist()];
    for entry in group.iter().flat_map(|&part| parts[part as usize].lists.entries()) {
        sizes[entry.list as usize] += entry.positions.len();
    }
    let held = |lists: &Vec<u32>| lists.iter().map(|&list| sizes[list as usize]).sum();
    let wanted =
        plans.iter().zip(&chosen).zip(&probes).map(|((plan, lists), it)| plan.widening.rows(held(lists), it.seen));
    let wanted: Vec<usize> = wanted.collect();
    loop {
        // A ranking is as large as the list of centroids, so it is made again by the few that widen.
        let widen = |(number, probe): (usize, &Probe)| {
            let (lists, remaining) = (&chosen[number], centroids.nlist() - chosen[number].len());
            let more = more_lists(lists.len(), remaining, probe.seen, wanted[number], qualifying);
            if more == 0 || probe.sieve.is_crowded() {
                return Vec::new();
            }
            let mut ranking = centroids.ranking(&plans[number].point);
            ranking.skip(lists);
            if more == remaining { ranking.take_rest() } else { ranking.take(more) }
        };
        let more: Vec<Vec<u32>> = probes.iter().enumerate().map(widen).collect();
        if more.iter().all(Vec::is_empty) {
            return probes;
        }
        sweep(&more.iter().map(Vec::as_slice).collect::<Vec<_>>(), &mut probes);
        chosen.iter_mut().zip(more).for_each(|(lists, more)| lists.extend(more));
    }
}

/// For each point and its lists, nearest first: the `k` rows that the codes put nearest, and some others, in no order.
pub(crate) fn survey(parts: &[Part], points: &[(Vec<f32>, Gauge, Vec<u32>)], k: usize) -> Vec<Vec<Candidate>> {
    let (centroids, group) = (parts[0].centroids, Vec::from_iter(0..parts.len() as u32));
    let new_probe = |number: usize| {
        let (point, gauge, _) = &points[number];
        Probe::new(parts, &group, Target::new(centroids, point, false), Sieve::new(k, *gauge, f32::INFINITY))
    };
    let mut probes: Vec<Probe> = (0..points.len()).map(new_probe).collect();
    let nearest = first_sweep_lists(k, centroids, qualifying_up_to(parts, &group, usize::MAX));
    let (first, rest): (Vec<_>, Vec<_>) = points.iter().map(|(.., it)| it.split_at(nearest.min(it.len()))).unzip();
    sweep(&first, &mut probes);
    sweep(&rest, &mut probes);
    let finish = |(number, mut probe): (usize, Probe)| {
        if probe.sieve.is_crowded() {
            let mut alone = new_probe(number);
            alone.visit(&points[number].2);
            probe.sieve = alone.sieve;
        }
        probe.sieve.into_candidates()
    };
    probes.into_iter().enumerate().map(finish).collect()
}

/// Under a mask, it takes more lists to see k rows.
fn first_sweep_lists(k: usize, centroids: &Centroids, qualifying: usize) -> usize {
    k.saturating_mul(16 * centroids.nlist()).div_ceil(qualifying.max(1))
}

/// Has each probe visit its entry of `lists`. They have the same parts and centroids.
fn sweep(lists: &[&[u32]], probes: &mut [Probe]) {
    let Some(&Probe { parts, group, ref target, .. }) = probes.first() else { return };
    let mut ends = vec![0; target.centroids.nlist()];
    lists.iter().copied().flatten().for_each(|&list| ends[list as usize] += 1);
    let visited: Vec<u32> = (0..).zip(&ends).filter(|(_, count)| **count > 0).map(|(list, _)| list).collect();
    let mut visitors = vec![0; ends.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start))];
    for ((number, lists), probe) in (0..).zip(lists).zip(&mut *probes) {
        probe.effort.lists += lists.len();
        for &list in *lists {
            visitors[ends[list as usize]] = number;
            ends[list as usize] += 1;
        }
    }
    let of = |list: u32| &visitors[list.checked_sub(1).map_or(0, |before| ends[before as usize])..ends[list as usize]];
    scan_shared(parts, &spans(parts, group, &visited), of, probes);
}
