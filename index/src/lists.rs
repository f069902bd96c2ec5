//! One segment's codes, grouped by list. They are immutable and mean nothing without their centroids.
//!
//! Rows are ordered by list, and a list is a range of *positions*. Sixteen positions make a block of coarse codes.
//! Neighbouring lists share blocks and empty lists are left out, so a small segment pays for its rows only.

use std::ops::Range;

use bytemuck::Zeroable;

use crate::code::{coarse_words, fine_words, residual_length};
use crate::kernel::float::ones;
use crate::kernel::{LANES, Line};
use crate::memory::with_huge_pages;
use crate::space::SQUARE_MAX;
use crate::{Centroids, Damaged};

/// The inverted lists of one segment.
pub struct Lists {
    pub(crate) identity: crate::gpu::Identity,
    pub(crate) fingerprint: u32,
    pub(crate) width: usize,
    nlist: usize,
    scale: f32,
    entries: Vec<StoredEntry>,
    /// For each 32 lists up to the last entry's: a bit for each that has an entry, and the entries before them.
    /// Searching `entries` would cost a small segment more than its scan.
    directory: Vec<[u32; 2]>,
    /// The row at each position.
    pub(crate) rows: Vec<u32>,
    pub(crate) coarse: Vec<Line>,
    pub(crate) fine: Vec<u32>,
    pub(crate) roster: Roster,
    squares: f64,
    /// The lists that have rows and have not been fetched, in order, and how many rows that is.
    pub(crate) absent: Vec<u32>,
    pub(crate) absent_rows: usize,
}

/// It starts where the one before it ends.
struct StoredEntry {
    list: u32,
    end: u32,
    radius: f32,
}

pub(crate) struct Entry {
    pub list: u32,
    pub positions: Range<u32>,
    /// The longest residual.
    pub radius: f32,
}

/// Which rows a segment has vectors for, and which of those have no code.
#[derive(Clone, Default)]
pub(crate) struct Roster {
    /// The first and last row of each run of rows with a vector, in order.
    pub runs: Vec<[u32; 2]>,
    /// See [`Placed`](crate::space::Placed).
    pub strays: Vec<u32>,
    pub zeros: Vec<u32>,
}

impl Roster {
    /// For each word of `mask` that a run overlaps, its first row and the bits that are in both.
    fn words<'a>(&'a self, mask: Option<&'a [u64]>) -> impl Iterator<Item = (u32, u64)> + 'a {
        self.runs.iter().flat_map(move |&[first, last]| {
            (first / 64..last / 64 + 1).map(move |word| {
                let start = word * 64;
                let run = u64::MAX << first.saturating_sub(start) & u64::MAX >> (start + 63).saturating_sub(last);
                (start, run & mask.map_or(u64::MAX, |mask| mask.get(word as usize).copied().unwrap_or(0)))
            })
        })
    }

    /// The rows that have a vector and qualify.
    pub fn qualifying<'a>(&'a self, mask: Option<&'a [u64]>) -> impl Iterator<Item = u32> + 'a {
        self.words(mask).flat_map(|(start, bits)| ones(bits).map(move |bit| start + bit as u32))
    }

    pub fn has(&self, row: u32) -> bool {
        self.runs.get(self.runs.partition_point(|&[_, last]| last < row)).is_some_and(|&[first, _]| first <= row)
    }

    /// It stops once it has found `enough`, since a mask of deletions is nearly all ones and costs more than a probe.
    pub fn count(&self, mask: &[u64], enough: usize) -> usize {
        let mut count = 0;
        for (_, bits) in self.words(Some(mask)) {
            count += bits.count_ones() as usize;
            if count >= enough {
                break;
            }
        }
        count
    }
}

impl Lists {
    /// Empty lists with room for `coded` rows.
    pub(crate) fn with_capacity(centroids: &Centroids, roster: Roster, lists: usize, coded: usize) -> Lists {
        let width = centroids.space.width();
        Lists {
            identity: Default::default(),
            fingerprint: centroids.fingerprint,
            width,
            nlist: centroids.nlist(),
            scale: centroids.space.scale,
            entries: Vec::with_capacity(lists),
            directory: Vec::new(),
            rows: with_huge_pages(coded),
            coarse: with_huge_pages(coded.div_ceil(LANES) * coarse_words(width)),
            fine: with_huge_pages(coded * fine_words(width)),
            roster,
            squares: 0.0,
            absent: Vec::new(),
            absent_rows: 0,
        }
    }

    /// Appends a row to the last list or to a later one.
    pub(crate) fn push(&mut self, list: u32, row: u32, record: &[u32]) -> Result<(), Damaged> {
        let (position, length) = (self.rows.len(), residual_length(record, self.width));
        let in_order = self.entries.last().is_none_or(|entry| entry.list <= list);
        if !in_order || list as usize >= self.nlist || !(0.0..=8.0 * SQUARE_MAX.sqrt()).contains(&length) {
            return Err(Damaged(format!("list {list} is out of order or holds an impossible code")));
        }
        let end = position as u32 + 1;
        match self.entries.last_mut().filter(|entry| entry.list == list) {
            Some(entry) => (entry.end, entry.radius) = (end, entry.radius.max(length)),
            None => {
                self.directory.resize(list as usize / 32 + 1, [0, self.entries.len() as u32]);
                self.directory[list as usize / 32][0] |= 1 << (list % 32);
                self.entries.push(StoredEntry { list, end, radius: length });
            }
        }
        let (coarse, fine) = record.split_at(coarse_words(self.width));
        let first_line = position / LANES * coarse.len();
        self.coarse.resize(first_line + coarse.len(), Line::zeroed());
        self.coarse[first_line..].iter_mut().zip(coarse).for_each(|(line, &word)| line.0[position % LANES] = word);
        self.fine.extend_from_slice(fine);
        self.rows.push(row);
        self.squares += f64::from(length).powi(2);
        Ok(())
    }

    /// The words of the record at `position`.
    pub(crate) fn record(&self, position: usize) -> impl Iterator<Item = u32> {
        let block = self.blocks(position / LANES..position / LANES + 1);
        block.iter().map(move |line| line.0[position % LANES]).chain(self.fine(position).iter().copied())
    }

    pub(crate) fn entry_with(&self, position: u32) -> Entry {
        self.entry_at(self.entries.partition_point(|entry| entry.end <= position))
    }

    /// Of the lists that have rows, in order.
    pub(crate) fn entries(&self) -> impl ExactSizeIterator<Item = Entry> {
        (0..self.entries.len()).map(|index| self.entry_at(index))
    }

    fn entry_at(&self, index: usize) -> Entry {
        let StoredEntry { list, end, radius } = self.entries[index];
        Entry { list, positions: index.checked_sub(1).map_or(0, |before| self.entries[before].end)..end, radius }
    }

    pub(crate) fn entry(&self, list: u32) -> Option<Entry> {
        let (&[present, before], bit) = (self.directory.get(list as usize / 32)?, 1 << (list % 32));
        (present & bit != 0).then(|| self.entry_at((before + (present & (bit - 1)).count_ones()) as usize))
    }

    #[inline(always)]
    pub(crate) fn blocks(&self, blocks: Range<usize>) -> &[Line] {
        &self.coarse[blocks.start * coarse_words(self.width)..blocks.end * coarse_words(self.width)]
    }

    #[inline(always)]
    pub(crate) fn fine(&self, position: usize) -> &[u32] {
        &self.fine[position * fine_words(self.width)..][..fine_words(self.width)]
    }

    /// The number of rows that have a vector.
    pub fn len(&self) -> usize {
        self.rows.len() + self.absent_rows + self.roster.strays.len() + self.roster.zeros.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// About what [`Lists::memory_bytes`] gives for so many rows.
    pub fn bytes_for(rows: u64, dim: usize) -> u64 {
        rows * (size_of::<u32>() * (1 + crate::code::record_words(dim.next_multiple_of(LANES)))) as u64
    }

    pub fn memory_bytes(&self) -> usize {
        let words = self.len() + self.fine.len() + 2 * (self.roster.runs.len() + self.directory.len());
        size_of::<Self>() + size_of_val(&self.entries[..]) + size_of_val(&self.coarse[..]) + size_of::<u32>() * words
    }

    /// The sum of the rows' squared distances from their centroids, in the vectors' own units (of unit vectors, for
    /// cosine). Its mean grows as the data drifts away from the centroids.
    pub fn residual_sum(&self) -> f64 {
        (self.squares + self.roster.strays.len() as f64 * f64::from(SQUARE_MAX)) / f64::from(self.scale).powi(2)
    }

    /// The chance that two distinct rows share a list, times the number of lists: 1 if rows fall evenly at random
    /// or there are fewer than two, and the number of lists if they all share one.
    pub fn crowding(&self) -> f64 {
        if self.rows.len() < 2 {
            return 1.0;
        }
        let pairs = |rows: usize| rows as f64 * (rows as f64 - 1.0);
        let sharing: f64 = self.entries().map(|entry| pairs(entry.positions.len())).sum();
        sharing / pairs(self.rows.len()) * self.nlist as f64
    }
}
