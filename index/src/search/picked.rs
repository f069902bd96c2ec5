//! An exact search among a few given rows. Their codes are in memory and rule out most of them, which spares a read
//! for each. No centroid is ranked and no list is walked, so the cost follows the number of rows.

use super::probe::Plan;
use super::scan::{Span, scan};
use super::{Found, Nearest, Part, Query, check, groups};
use crate::lists::{Entry, Lists};

/// The position of a row that has no code.
const NOWHERE: u32 = u32::MAX;

/// Some rows of one part.
#[derive(Clone, Copy)]
pub struct Picked<'a> {
    /// Distinct. They need not have a vector.
    pub rows: &'a [u32],
    /// The part's [`Lists::positions`].
    pub positions: &'a [u32],
}

impl Lists {
    /// Where each row's code is. It takes four bytes a row, so the caller decides how long to keep it.
    pub fn positions(&self) -> Vec<u32> {
        let mut positions = vec![NOWHERE; self.roster.runs.last().map_or(0, |&[_, last]| last as usize + 1)];
        for (position, &row) in (0..).zip(&self.rows) {
            positions.get_mut(row as usize).into_iter().for_each(|slot| *slot = position);
        }
        positions
    }
}

/// Finds what a full probe would among the `picked` rows of each part.
pub fn search_picked(
    parts: &[Part],
    picked: &[Picked],
    query: &Query,
) -> Result<Found, Box<dyn std::error::Error + Send + Sync>> {
    assert_eq!(parts.len(), picked.len());
    check(parts, query)?;
    let (mut nearest, mut rows_scanned) = (Nearest::new(parts, query), 0);
    for group in groups(parts).into_iter().filter(|_| !query.wants_nothing()) {
        let placed = parts[group[0] as usize].centroids.space.place_query(query.vector);
        let mut spans = Vec::new();
        for &number in &group {
            let (part, Picked { rows, positions }) = (&parts[number as usize], picked[number as usize]);
            let positions = if placed.is_some() { positions } else { &[] };
            let position = |row: u32| positions.get(row as usize).copied().filter(|&position| position != NOWHERE);
            let rows = || rows.iter().copied().filter(|&row| part.admits(row));
            spans.extend(spans_at(number, part.lists, rows().filter_map(position).collect()));
            nearest.score_all(number, rows().filter(|&row| position(row).is_none() && part.lists.roster.has(row)))?;
        }
        let Some(placed) = placed else { continue };
        let plan = Plan::new(parts, group, &Query { nprobe: usize::MAX, ..*query }, placed, nearest.bound());
        let mut probe = plan.new_probe();
        rows_scanned += scan(parts, &probe.target, &spans, &mut probe.sieve).scanned as u64;
        nearest.score_candidates(probe.sieve.into_candidates(), plan.gauge)?;
    }
    Ok(Found { rows_scanned, rows_rescored: nearest.rescored(), hits: nearest.into_hits(), ..Found::default() })
}

/// One for each position.
fn spans_at(part: u32, lists: &Lists, mut positions: Vec<u32>) -> impl Iterator<Item = Span> {
    positions.sort_unstable();
    positions.into_iter().map(move |position| {
        let Entry { list, radius, .. } = lists.entry_with(position);
        Span { list, part, positions: position as usize..position as usize + 1, radius }
    })
}
