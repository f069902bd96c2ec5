//! Decides how much of one set of centroids' lists to read.
//!
//! The probe starts at `nprobe` lists, and widens until it has seen as many qualifying rows as its [`Widening`] asks.

use rayon::prelude::*;

use super::bounds::Target;
use super::rescore::Nearest;
use super::scan::{Span, scan};
use super::sieve::{Candidate, Sieve};
use super::{Basis, Failure, Part, Query};
use crate::ranking::Ranking;
use crate::space::Gauge;
use crate::{Centroids, Metric};

/// Reading one vector costs about as much as testing this many rows against a mask.
const MASK_TESTS_PER_READ: usize = 512;
/// So few rows are read for less than it costs to rank the centroids.
const ALWAYS_READ_ROWS: usize = 16;
/// Lists that an exact search takes in order, to get a tight bound for the rest.
pub(super) const EXACT_FIRST_LISTS: usize = 16;
/// Rows times dimensions above which a scan is worth waking other threads for: a few tenths of a millisecond.
pub(crate) const PARALLEL_WORK: usize = 1 << 24;
const SPAN_ROWS_MAX: usize = 1024;
/// Under inner product a list is ranked by its likely best row: this many standard deviations above its centroid.
const OPTIMISM: f32 = 3.0;
/// Fitted to WordNet's categories, whose rows lie together.
const SUBSET_MARGIN: f64 = 1.5;
const SCARCITY_POWER: i32 = 3;

#[derive(Default)]
pub(crate) struct Effort {
    pub lists: usize,
    pub rows: u64,
    /// The parts and lists that stopped the probe by not having been fetched.
    pub absent: Vec<(u32, u32)>,
}

/// One query's search of the parts that share some centroids. Either processor can do its probe.
pub(crate) struct Plan<'a> {
    pub parts: &'a [Part<'a>],
    pub group: Vec<u32>,
    pub centroids: &'a Centroids,
    pub point: Vec<f32>,
    pub gauge: Gauge,
    pub k: usize,
    /// A row that scores more than this is out from the start.
    pub limit: f32,
    pub exact: bool,
    /// The lists to probe before any widening.
    pub first_lists: usize,
    pub widening: Widening,
}

/// How many qualifying rows a probe must see.
#[derive(Clone, Copy)]
pub(crate) struct Widening {
    k: usize,
    basis: Basis,
    /// The rows that so many lists hold on average, qualifying or not.
    average: f64,
}

impl Widening {
    /// When the first lists hold `held` rows, of which `seen` qualify.
    pub fn rows(&self, held: usize, seen: usize) -> usize {
        let rows = match self.basis {
            // Pruned partitions act as a filter too: they can leave the nearest lists all but empty.
            Basis::Stated => (self.average / 4.0).max(held as f64),
            Basis::Measured => self.average / 4.0,
            // Seen from afar, rows are all about as near as each other, and the order of their lists says little. So
            // the scarcer they are around the query, the nearer this comes to all of them.
            Basis::MeasuredForSubset(share) => {
                let expected = self.average * f64::from(share);
                SUBSET_MARGIN * expected * (expected / (seen as f64).max(0.01)).max(1.0).powi(SCARCITY_POWER)
            }
        };
        self.k.max(rows as usize)
    }
}

impl<'a> Plan<'a> {
    /// Offers `nearest` the rows of `group` that codes cannot help with. `None` if that is all of them.
    pub fn begin(
        parts: &'a [Part<'a>],
        group: Vec<u32>,
        query: &Query,
        nearest: &mut Nearest,
    ) -> Result<Option<Plan<'a>>, Failure> {
        let members = || group.iter().map(|&number| (number, &parts[number as usize]));
        let centroids = parts[group[0] as usize].centroids;
        let rows: usize = members().map(|(_, part)| part.lists.len()).sum();
        let few = few_rows(rows);
        let qualifying = qualifying_up_to(parts, &group, few.max(query.k).saturating_add(1));
        let all_needed = query.radius.is_none() && nearest.is_empty() && qualifying <= query.k;
        let codes_help = !all_needed && qualifying > few;
        let Some(placed) = codes_help.then(|| centroids.space.place_query(query.vector)).flatten() else {
            for (number, part) in members() {
                nearest.score_all(number, part.lists.roster.qualifying(part.mask))?;
            }
            return Ok(None);
        };

        for (number, part) in members() {
            nearest.score_all(number, part.lists.roster.strays.iter().copied().filter(|&row| part.admits(row)))?;
        }
        Ok(Some(Plan::new(parts, group, query, placed, nearest.bound())))
    }

    /// A row further away than `bound` is out.
    pub fn new(
        parts: &'a [Part<'a>],
        group: Vec<u32>,
        query: &Query,
        (point, gauge): (Vec<f32>, Gauge),
        bound: f64,
    ) -> Plan<'a> {
        let centroids = parts[group[0] as usize].centroids;
        let rows: usize = group.iter().map(|&number| parts[number as usize].lists.len()).sum();
        let (k, limit, nlist) = (query.k, gauge.limit_for_distance(bound), centroids.nlist());
        let (exact, first_lists) = (is_exact(centroids, query), first_lists(centroids, query));
        let widening =
            Widening { k, basis: query.basis, average: (rows * query.nprobe.min(nlist)) as f64 / nlist as f64 };
        Plan { parts, group, centroids, point, gauge, k, limit, exact, first_lists, widening }
    }

    /// Finds the rows that may be among the nearest, on the CPU.
    pub fn probe(&self) -> (Vec<Candidate>, Effort) {
        let mut probe = self.new_probe();
        let mut ranking = self.centroids.ranking(&self.point);
        if self.exact {
            probe.visit(&ranking.take(EXACT_FIRST_LISTS));
            probe.visit(&ranking.take_rest());
        } else {
            let held = probe.visit(&ranking.take(self.first_lists));
            let wanted = self.widening.rows(held, probe.seen);
            if probe.seen < wanted {
                probe.widen(&mut ranking, wanted, qualifying_up_to(self.parts, &self.group, wanted.saturating_add(1)));
            }
        }
        (probe.sieve.into_candidates(), probe.effort)
    }

    pub(super) fn new_probe(&self) -> Probe<'_> {
        let target = Target::new(self.centroids, &self.point, self.exact);
        Probe::new(self.parts, &self.group, target, Sieve::new(self.k, self.gauge, self.limit))
    }

    /// Offers `nearest` the best of the probe's `candidates`.
    pub fn finish(&self, candidates: Vec<Candidate>, nearest: &mut Nearest) -> Result<(), Failure> {
        nearest.score_candidates(candidates, self.gauge)?;
        for &number in &self.group {
            let part = &self.parts[number as usize];
            if nearest.bound() >= 2.0 {
                nearest.score_all(number, part.lists.roster.zeros.iter().copied().filter(|&row| part.admits(row)))?;
            }
        }
        Ok(())
    }
}

/// If no more than this many of `rows` qualify, they are read and no list is probed.
pub fn few_rows(rows: usize) -> usize {
    ALWAYS_READ_ROWS + rows / MASK_TESTS_PER_READ
}

fn is_exact(centroids: &Centroids, query: &Query) -> bool {
    query.radius.is_some() || query.nprobe >= centroids.nlist()
}

pub(crate) fn first_lists(centroids: &Centroids, query: &Query) -> usize {
    let breadth = if matches!(query.basis, Basis::Stated) { centroids.breadth } else { 1.0 };
    let lists = (query.nprobe.max(1) as f32 * breadth).round() as usize;
    if is_exact(centroids, query) { centroids.nlist() } else { lists.min(centroids.nlist()) }
}

/// The weight of a list's spread in its rank, if lists are ranked by product.
pub(crate) fn optimism(centroids: &Centroids) -> Option<f32> {
    (centroids.metric() == Metric::InnerProduct).then(|| OPTIMISM / (centroids.dim() as f32).sqrt())
}

/// Counts the qualifying rows of `group`, and may stop once it has `enough`.
pub(crate) fn qualifying_up_to(parts: &[Part], group: &[u32], enough: usize) -> usize {
    group.iter().map(|&number| &parts[number as usize]).fold(0, |count, part| match part.mask {
        _ if count >= enough => count,
        Some(mask) => count + part.lists.roster.count(mask, enough - count),
        None => count + part.lists.len(),
    })
}

/// How many of the `remaining` lists to visit next, when `lists` have shown `seen` of the `qualifying` rows. Zero
/// once `wanted` have been seen.
pub(crate) fn more_lists(lists: usize, remaining: usize, seen: usize, wanted: usize, qualifying: usize) -> usize {
    if seen >= wanted.min(qualifying) {
        return 0;
    }
    // Go by the yield so far, but no faster than this: the filter may favour the lists further on.
    let more = (wanted - seen).saturating_mul(lists).div_ceil(seen.max(1)).min(3 * lists);
    if wanted >= qualifying { remaining } else { more.min(remaining) }
}

pub(super) struct Probe<'a> {
    pub parts: &'a [Part<'a>],
    pub group: &'a [u32],
    pub target: Target<'a>,
    pub sieve: Sieve,
    /// Qualifying rows in the lists visited, scanned or not.
    pub seen: usize,
    pub effort: Effort,
}

impl<'a> Probe<'a> {
    pub fn new(parts: &'a [Part<'a>], group: &'a [u32], target: Target<'a>, sieve: Sieve) -> Probe<'a> {
        Probe { parts, group, target, sieve, seen: 0, effort: Effort::default() }
    }

    /// Visits further lists until `wanted` of the `qualifying` rows have been seen.
    fn widen(&mut self, ranking: &mut Ranking, wanted: usize, qualifying: usize) {
        while self.effort.absent.is_empty()
            && let more @ 1.. = more_lists(self.effort.lists, ranking.remaining(), self.seen, wanted, qualifying)
        {
            self.visit(&if more == ranking.remaining() { ranking.take_rest() } else { ranking.take(more) });
        }
    }

    /// Scans `lists`, and returns how many rows they hold, qualifying or not.
    pub fn visit(&mut self, lists: &[u32]) -> usize {
        for &part in self.group {
            let absent = &self.parts[part as usize].lists.absent;
            let wanted =
                lists.iter().take_while(|_| !absent.is_empty()).filter(|list| absent.binary_search(list).is_ok());
            self.effort.absent.extend(wanted.map(|&list| (part, list)));
        }
        if !self.effort.absent.is_empty() {
            return 0;
        }
        let spans = spans(self.parts, self.group, lists);
        let held: usize = spans.iter().map(|span| span.positions.len()).sum();
        let (parts, target) = (self.parts, &self.target);
        let threads = if held * target.width() < PARALLEL_WORK { 1 } else { rayon::current_num_threads() };
        // The first spans are scanned here in any case, so that every task starts with a bound.
        let (first, rest) = spans.split_at(if threads == 1 { spans.len() } else { spans.len().min(8) });
        let mut tallies = vec![scan(parts, target, first, &mut self.sieve)];
        if !rest.is_empty() {
            let task = |spans| {
                let mut sieve = self.sieve.fork();
                (scan(parts, target, spans, &mut sieve), sieve.into_candidates())
            };
            let tasks: Vec<(_, Vec<Candidate>)> = rest.par_chunks(rest.len().div_ceil(4 * threads)).map(task).collect();
            for (tally, candidates) in tasks {
                tallies.push(tally);
                candidates.into_iter().for_each(|candidate| self.sieve.offer(candidate));
            }
        }
        for tally in tallies {
            self.seen += tally.seen;
            self.effort.rows += tally.scanned as u64;
        }
        self.effort.lists += lists.len();
        held
    }
}

pub(super) fn spans(parts: &[Part], group: &[u32], lists: &[u32]) -> Vec<Span> {
    let mut spans = Vec::with_capacity(lists.len() * group.len());
    for &list in lists {
        for &part in group {
            let Some(entry) = parts[part as usize].lists.entry(list) else { continue };
            let end = entry.positions.end as usize;
            for start in (entry.positions.start as usize..end).step_by(SPAN_ROWS_MAX) {
                let positions = start..end.min(start + SPAN_ROWS_MAX);
                spans.push(Span { list, part, positions, radius: entry.radius });
            }
        }
    }
    spans
}
