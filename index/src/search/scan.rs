//! Streams the coarse codes of some lists, and refines the rows that survive with their fine codes.
//!
//! The scan waits on memory more than on arithmetic, so it runs as a pipeline: while one span is scanned the next is
//! fetched, and its survivors are refined only after that next span, when their fine codes have arrived.

use std::ops::Range;

use bytemuck::cast_slice;

use super::Part;
use super::bounds::{Target, Terms};
use super::probe::Probe;
use super::sieve::{Candidate, Sieve};
use crate::Lists;
use crate::code::{Factors, coarse_words};
use crate::kernel::float::{ones, ordinal};
use crate::kernel::{Kernel, LANES, Line, TILE_QUERIES, per_cpu};
use crate::memory::{prefetch, prefetch_all};

/// When the next span is the longer, how much more of it is asked for in one go.
const PREFETCH_EXTRA_LINES: usize = 80;

/// Some rows of one list in one part.
pub(super) struct Span {
    pub list: u32,
    pub part: u32,
    pub positions: Range<usize>,
    pub radius: f32,
}

impl Span {
    fn blocks(&self) -> Range<usize> {
        self.positions.start / LANES..self.positions.end.div_ceil(LANES)
    }
}

/// Counts of qualifying rows.
#[derive(Default)]
pub(super) struct Tally {
    pub seen: usize,
    /// Those that their list's radius did not rule out.
    pub scanned: usize,
}

struct Survivor {
    position: u32,
    length: f32,
    estimate: f32,
    lower: f32,
}

/// A span between its scan and its refinement.
struct Stage {
    part: u32,
    list: Option<u32>,
    bytes: Vec<i8>,
    terms: Terms,
    survivors: Vec<Survivor>,
}

/// A span that has qualifying rows.
struct Admitted<'a> {
    span: &'a Span,
    lists: &'a Lists,
    /// For each block, which of its rows are in the span and qualify.
    lanes: &'a [u16],
    count: usize,
}

impl Admitted<'_> {
    /// Each block that has a qualifying row: its first position, its lines and those rows.
    #[inline(always)]
    fn blocks(&self) -> impl Iterator<Item = (usize, &[Line], u16)> {
        let lines = self.lists.blocks(self.span.blocks()).chunks_exact(coarse_words(self.lists.width));
        let blocks = self.span.blocks().zip(lines).zip(self.lanes);
        blocks.filter(|&(_, &lanes)| lanes != 0).map(|((block, lines), &lanes)| (block * LANES, lines, lanes))
    }
}

/// Offers `sieve` every qualifying row of `spans` that its limit does not rule out.
pub(super) fn scan(parts: &[Part], target: &Target, spans: &[Span], sieve: &mut Sieve) -> Tally {
    let kernel = Kernel::best();
    let mut lanes = vec![u16::MAX; spans.iter().map(|span| span.blocks().len()).sum()];
    let admitted = admit_all(parts, spans, &mut lanes);
    let [mut current, mut previous] = [(); 2].map(|()| Stage::new(target.width()));
    let mut tally = Tally::default();
    for (index, rows) in admitted.iter().enumerate() {
        let next = admitted.get(index + 1);
        tally.seen += rows.count;
        current.aim(target, rows.span, &previous);
        if let Some(next) = next.filter(|next| next.span.list != rows.span.list) {
            prefetch_all(target.centroids.table.point(next.span.list));
        }
        if current.terms.floor(rows.span.radius) > sieve.limit() {
            continue;
        }
        tally.scanned += rows.count;
        select(kernel, rows, next.or(Some(rows)), sieve.limit(), &mut current);
        refine(kernel, parts, &mut previous, sieve);
        if sieve.limit() == f32::INFINITY {
            // Until there is a limit every row survives, which costs more than the wait.
            refine(kernel, parts, &mut current, sieve);
        }
        std::mem::swap(&mut current, &mut previous);
    }
    refine(kernel, parts, &mut previous, sieve);
    tally
}

/// Scans one list after another, each for all the probes that `visitors` names. Its codes come from memory once.
pub(super) fn scan_shared<'v>(
    parts: &[Part],
    spans: &[Span],
    visitors: impl Fn(u32) -> &'v [u32],
    probes: &mut [Probe],
) {
    let (kernel, width) = (Kernel::best(), probes[0].target.width());
    let mut lanes = vec![u16::MAX; spans.iter().map(|span| span.blocks().len()).sum()];
    let admitted = admit_all(parts, spans, &mut lanes);
    let (mut stages, mut bytes) =
        ([(); TILE_QUERIES].map(|()| Stage::new(width)), vec![[[0; LANES]; TILE_QUERIES]; width / LANES]);
    let (mut lists, mut present) = (admitted.chunk_by(|a, b| a.span.list == b.span.list).peekable(), Vec::new());
    while let Some(list) = lists.next() {
        let (number, mut next) = (list[0].span.list, lists.peek().map_or([].iter(), |next| next.iter()));
        let later = next.clone().next().map_or(&[][..], |rows| visitors(rows.span.list));
        later.iter().for_each(|&later| prefetch_all(std::slice::from_ref(&probes[later as usize])));
        present.clear();
        present.extend(visitors(number).iter().map(|&it| it as usize).filter(|&it| !probes[it].sieve.is_crowded()));
        for (turn, tile) in present.chunks(TILE_QUERIES).enumerate() {
            present
                .iter()
                .skip((turn + 1) * TILE_QUERIES)
                .take(TILE_QUERIES)
                .for_each(|&it| probes[it].target.prefetch());
            for (slot, (&visitor, stage)) in tile.iter().zip(&mut stages).enumerate() {
                stage.terms = probes[visitor].target.aim(number, &mut stage.bytes);
                bytes.iter_mut().zip(stage.bytes.as_chunks().0).for_each(|(bytes, &line)| bytes[slot] = line);
            }
            for rows in list {
                let mut limits = [f32::NEG_INFINITY; TILE_QUERIES];
                for ((&visitor, stage), limit) in tile.iter().zip(&mut stages).zip(&mut limits) {
                    let probe = &mut probes[visitor];
                    (probe.seen, stage.part) = (probe.seen + rows.count, rows.span.part);
                    if stage.terms.floor(rows.span.radius) <= probe.sieve.limit() {
                        (*limit, probe.effort.rows) = (probe.sieve.limit(), probe.effort.rows + rows.count as u64);
                    }
                }
                if tile.len() == TILE_QUERIES {
                    select_shared(kernel, rows, next.next(), &bytes, limits, &mut stages);
                } else {
                    let open = stages.iter_mut().zip(limits).filter(|(_, limit)| *limit > f32::NEG_INFINITY);
                    open.for_each(|(stage, limit)| select(kernel, rows, next.next(), limit, stage));
                }
                for (&visitor, stage) in tile.iter().zip(&mut stages).filter(|(_, stage)| !stage.survivors.is_empty()) {
                    refine(kernel, parts, stage, &mut probes[visitor].sieve);
                }
            }
        }
    }
}

/// Adds to the stage's survivors the admitted rows of a block whose coarse lower bound is within `limit`.
#[inline(always)]
fn keep(
    kernel: Kernel,
    lists: &Lists,
    block: (usize, &[Line], u16),
    dots: &[i32; LANES],
    limit: f32,
    stage: &mut Stage,
) {
    let (terms, (first, lines, admitted)) = (&stage.terms, block);
    let [.., lengths, factors] = lines else { unreachable!("a block ends with its factors") };
    let (mut estimates, mut lowers) = ([0.0; LANES], [0.0; LANES]);
    for lane in 0..LANES {
        let (length, factors) = (f32::from_bits(lengths.0[lane]), Factors(factors.0[lane]));
        estimates[lane] = terms.estimate(length, factors, dots[lane]);
        lowers[lane] = estimates[lane] - terms.coarse.of(length, factors);
    }
    for lane in ones(kernel.at_most(&lowers, limit) & admitted) {
        let (position, length) = (first + lane, f32::from_bits(lengths.0[lane]));
        if limit < f32::INFINITY {
            prefetch_all(lists.fine(position));
        }
        let (position, estimate, lower) = (position as u32, estimates[lane], lowers[lane]);
        stage.survivors.push(Survivor { position, length, estimate, lower });
    }
}

/// Applies the masks before any code is touched, so that only blocks with a qualifying row are fetched.
fn admit_all<'a>(parts: &[Part<'a>], spans: &'a [Span], mut lanes: &'a mut [u16]) -> Vec<Admitted<'a>> {
    let mut admitted = Vec::with_capacity(spans.len());
    for (index, span) in spans.iter().enumerate() {
        if let Some(later) = spans.get(index + 2).filter(|later| parts[later.part as usize].mask.is_some()) {
            prefetch_all(&parts[later.part as usize].lists.rows[later.positions.clone()]);
        }
        let part = &parts[span.part as usize];
        let lanes = lanes.split_off_mut(..span.blocks().len()).expect("a word for every block");
        let count = admit(Kernel::best(), part, span, lanes);
        if count > 0 {
            admitted.push(Admitted { span, lists: part.lists, lanes, count });
        }
    }
    admitted
}

per_cpu! {
    /// Clears the bits of the rows that are outside `span` or do not qualify, and counts the rest.
    fn admit(part: &Part, span: &Span, admitted: &mut [u16]) -> usize {
        admitted[0] &= u16::MAX << (span.positions.start % LANES);
        admitted[span.blocks().len() - 1] &= u16::MAX >> (span.blocks().end * LANES - span.positions.end);
        let Some(mask) = part.mask else { return span.positions.len() };
        let (blocks, last) = part.lists.rows[span.blocks().start * LANES..].as_chunks();
        let mut count = 0;
        for (index, bits) in admitted.iter_mut().enumerate() {
            *bits &= match blocks.get(index) {
                Some(rows) => KERNEL.masked(rows, mask),
                None => last.iter().rev().fold(0, |bits, &row| bits << 1 | u16::from(part.admits(row))),
            };
            count += bits.count_ones() as usize;
        }
        count
    }

    /// Does [`keep`] for every block, and fetches `next`.
    fn select(rows: &Admitted, next: Option<&Admitted>, limit: f32, stage: &mut Stage) {
        let mut upcoming = next.map(Admitted::blocks);
        for block @ (_, lines, _) in rows.blocks() {
            let ahead = upcoming.as_mut().and_then(Iterator::next).map_or(lines, |(_, lines, _)| lines);
            let (ahead, factors) = ahead.split_at(lines.len() - 2);
            factors.iter().for_each(prefetch);
            let dots = KERNEL.coarse_dots(&lines[..ahead.len()], &stage.bytes, ahead);
            keep(KERNEL, rows.lists, block, &dots, limit, stage);
        }
        if let Some(upcoming) = upcoming {
            upcoming.flat_map(|(_, lines, _)| lines).take(PREFETCH_EXTRA_LINES).for_each(prefetch);
        }
    }

    /// The same for several stages, whose bytes are interleaved in `bytes`.
    fn select_shared(
        rows: &Admitted,
        next: Option<&Admitted>,
        bytes: &[[[i8; LANES]; TILE_QUERIES]],
        limits: [f32; TILE_QUERIES],
        stages: &mut [Stage; TILE_QUERIES],
    ) {
        let mut upcoming = next.map(Admitted::blocks);
        for block @ (_, lines, _) in rows.blocks() {
            upcoming.as_mut().and_then(Iterator::next).inspect(|(_, lines, _)| lines.iter().for_each(prefetch));
            let dots = KERNEL.shared_coarse_dots(&lines[..lines.len() - 2], bytes);
            for slot in 0..TILE_QUERIES {
                keep(KERNEL, rows.lists, block, &dots[slot], limits[slot], &mut stages[slot]);
            }
        }
    }

    /// Bounds the stage's survivors by their fine codes, and offers them to `sieve`.
    fn refine(parts: &[Part], stage: &mut Stage, sieve: &mut Sieve) {
        let Stage { part, bytes, terms, survivors, .. } = stage;
        let (part, lists, vacancies) = (*part, parts[*part as usize].lists, sieve.vacancies());
        if (1..survivors.len()).contains(&vacancies) {
            // The likeliest rows go first, so that the limit they set spares most of the others.
            survivors.select_nth_unstable_by_key(vacancies, |survivor| ordinal(survivor.estimate));
            survivors[..vacancies].iter().for_each(|survivor| prefetch_all(lists.fine(survivor.position as usize)));
        }
        for &Survivor { position, length, estimate, lower } in survivors.iter() {
            if lower <= sieve.limit() {
                let (&factors, codes) = lists.fine(position as usize).split_last().expect("a record ends with factors");
                let estimate = terms.refine(estimate, Factors(factors), KERNEL.fine_dot(cast_slice(codes), bytes));
                let margin = terms.fine.of(length, Factors(factors));
                sieve.offer(Candidate { lower: estimate - margin, upper: estimate + margin, part, position });
            }
        }
        survivors.clear();
    }
}

impl Stage {
    fn new(width: usize) -> Stage {
        Stage {
            part: 0,
            list: None,
            bytes: vec![0; width],
            terms: Terms::default(),
            survivors: Vec::with_capacity(512),
        }
    }

    /// Readies the query for `span`. The parts that share a list share the work.
    fn aim(&mut self, target: &Target, span: &Span, previous: &Stage) {
        if previous.list == Some(span.list) {
            self.bytes.copy_from_slice(&previous.bytes);
            self.terms = previous.terms;
        } else if self.list != Some(span.list) {
            self.terms = target.aim(span.list, &mut self.bytes);
        }
        (self.part, self.list) = (span.part, Some(span.list));
    }
}
