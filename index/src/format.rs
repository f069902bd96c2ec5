//! The stored forms of centroids and lists: little-endian 32-bit words, in sections that each end with their CRC-32.
//!
//! ```text
//! centroids  "HIVC" version metric dim nlist scale breadth centre[dim] spread[nlist] point[nlist][width] crc
//! lists      "HIVL" version fingerprint lists runs strays zeros
//!            (list, rows)[lists] (first, last)[runs] stray[strays] zero[zeros] crc
//!            and for each list: (row, record)[rows] crc
//! ```
//!
//! The first section of a lists file locates every list, so one can be fetched and verified alone. Reading
//! allocates only in proportion to the bytes given.

use std::fmt;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::centroids::BREADTH_MAX;
use crate::code::record_words;
use crate::kernel::LANES;
use crate::lists::Roster;
use crate::space::{SQUARE_MAX, Space};
use crate::{Centroids, Lists, Metric};

const CENTROIDS_MAGIC: u32 = u32::from_le_bytes(*b"HIVC");
const LISTS_MAGIC: u32 = u32::from_le_bytes(*b"HIVL");
const VERSION: u32 = 1;
const METRICS: [Metric; 3] = [Metric::L2, Metric::Cosine, Metric::InnerProduct];

/// Stored bytes that cannot be used. The index should be built again.
#[derive(Clone, PartialEq, Eq, Debug)]
pub struct Damaged(pub String);

impl fmt::Display for Damaged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "damaged vector index: {}", self.0)
    }
}

impl std::error::Error for Damaged {}

impl Centroids {
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = self.unsealed_bytes();
        seal(&mut bytes, 0);
        bytes
    }

    pub(crate) fn unsealed_bytes(&self) -> Vec<u8> {
        let metric = METRICS.iter().position(|&metric| metric == self.metric()).expect("every metric is listed");
        let header = [CENTROIDS_MAGIC, VERSION, metric as u32, self.dim() as u32, self.nlist() as u32];
        let floats = [&[self.space.scale, self.breadth][..], &self.space.centre, &self.spreads, &self.table.points];
        let mut bytes = cast_slice(&header).to_vec();
        floats.into_iter().for_each(|floats| bytes.extend_from_slice(cast_slice(floats)));
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Centroids, Damaged> {
        let mut reader = Reader::open(bytes, CENTROIDS_MAGIC)?;
        let [metric, dim, nlist] = reader.counts()?;
        let [scale, breadth] = [reader.word()?, reader.word()?].map(f32::from_bits);
        let (centre, spreads) = (reader.values::<f32>(dim)?, reader.values::<f32>(nlist)?);
        let width = dim.next_multiple_of(LANES);
        let points = reader.values::<f32>(nlist.saturating_mul(width))?;
        reader.end_section(format_args!("the centroids"))?;
        reader.end()?;
        let in_range = |values: &[f32]| values.iter().map(|value| value * value).sum::<f32>() <= 8.0 * SQUARE_MAX;
        let possible = (metric < METRICS.len() && dim > 0 && nlist > 0 && scale.is_normal() && scale > 0.0)
            && (1.0..=BREADTH_MAX).contains(&breadth)
            && centre.iter().all(|value| value.is_finite())
            && points.chunks(width).chain(spreads.chunks(1)).all(in_range);
        require(possible, || "the centroids hold an impossible value".into())?;
        Ok(Centroids::new(Space::new(METRICS[metric], centre, scale), points, spreads, breadth))
    }
}

impl Lists {
    pub fn to_bytes(&self) -> Vec<u8> {
        let Roster { runs, strays, zeros } = &self.roster;
        let mut words = vec![LISTS_MAGIC, VERSION, self.fingerprint];
        words.extend([self.entries().len(), runs.len(), strays.len(), zeros.len()].map(|count| count as u32));
        words.extend(self.entries().flat_map(|entry| [entry.list, entry.positions.len() as u32]));
        words.extend(runs.as_flattened().iter().chain(strays).chain(zeros));
        let total_words = words.len() + 1 + self.entries().len() + self.rows.len() * (1 + record_words(self.width));
        let mut bytes = Vec::with_capacity(size_of::<u32>() * total_words);
        bytes.extend_from_slice(cast_slice(&words));
        seal(&mut bytes, 0);
        for entry in self.entries() {
            let start = bytes.len();
            for position in entry.positions.clone().map(|position| position as usize) {
                words.clear();
                words.push(self.rows[position]);
                words.extend(self.record(position));
                bytes.extend_from_slice(cast_slice(&words));
            }
            seal(&mut bytes, start);
        }
        bytes
    }

    /// The length of the file's first section.
    pub fn directory_bytes(&self) -> usize {
        header_bytes(self.entries().len(), &self.roster)
    }

    /// Reads lists that were built with `centroids`. Those of any others are [`Damaged`].
    pub fn from_bytes(bytes: &[u8], centroids: &Centroids) -> Result<Lists, Damaged> {
        let (Header { lists: entries, roster }, rest) = Header::read(bytes, centroids)?;
        let row_words = 1 + record_words(centroids.space.width());
        let coded = entries.iter().map(|&[_, rows]| rows as usize).sum();
        require(coded <= bytes.len() / size_of::<u32>() / row_words, || "it ends early".into())?;
        let mut lists = Lists::with_capacity(centroids, roster, entries.len(), coded);
        let rest = entries.into_iter().try_fold(rest, |rest, entry| read_list(rest, entry, &mut lists))?;
        Reader { section: rest, rest }.end().map(|()| lists)
    }
}

/// The first section of a lists file.
pub(crate) struct Header {
    /// Each list that has rows, and how many.
    pub lists: Vec<[u32; 2]>,
    pub roster: Roster,
}

fn header_bytes(lists: usize, Roster { runs, strays, zeros }: &Roster) -> usize {
    size_of::<u32>() * (8 + 2 * lists + 2 * runs.len() + strays.len() + zeros.len())
}

impl Header {
    /// Also returns the bytes that follow.
    pub fn read<'a>(bytes: &'a [u8], centroids: &Centroids) -> Result<(Header, &'a [u8]), Damaged> {
        let mut reader = Reader::open(bytes, LISTS_MAGIC)?;
        let fingerprint = reader.word()?;
        let [lists, runs, strays, zeros] = reader.counts()?;
        let lists = reader.values::<[u32; 2]>(lists)?;
        let roster =
            Roster { runs: reader.values(runs)?, strays: reader.values(strays)?, zeros: reader.values(zeros)? };
        reader.end_section(format_args!("the directory"))?;
        require(fingerprint == centroids.fingerprint, || "the lists belong to other centroids".into())?;

        let coded: usize = lists.iter().map(|&[_, rows]| rows as usize).sum();
        let enrolled = roster.runs.iter().map(|&[first, last]| Some(last.checked_sub(first)? as usize + 1));
        let consistent =
            roster.runs.as_flattened().is_sorted() && enrolled.sum::<Option<usize>>() == Some(coded + strays + zeros);
        require(consistent, || "the directory miscounts its rows".into())?;
        Ok((Header { lists, roster }, reader.rest))
    }

    pub fn bytes(&self) -> usize {
        header_bytes(self.lists.len(), &self.roster)
    }
}

/// Appends the list at the start of `bytes`, and returns the bytes that follow it.
pub(crate) fn read_list<'a>(bytes: &'a [u8], [list, rows]: [u32; 2], lists: &mut Lists) -> Result<&'a [u8], Damaged> {
    let (mut reader, row_words) = (Reader { section: bytes, rest: bytes }, 1 + record_words(lists.width));
    let words = reader.values::<u32>(rows as usize * row_words)?;
    reader.end_section(format_args!("list {list}"))?;
    words.chunks_exact(row_words).try_for_each(|row| lists.push(list, row[0], &row[1..])).map(|()| reader.rest)
}

/// Whether these bytes are one section, as it was written.
pub fn is_sealed(section: &[u8]) -> bool {
    section.split_last_chunk().is_some_and(|(body, checksum)| crc32fast::hash(body).to_le_bytes() == *checksum)
}

/// Ends the section that began at `start`.
fn seal(bytes: &mut Vec<u8>, start: usize) {
    let checksum = crc32fast::hash(&bytes[start..]);
    bytes.extend(checksum.to_le_bytes());
}

fn require(condition: bool, problem: impl FnOnce() -> String) -> Result<(), Damaged> {
    if condition { Ok(()) } else { Err(Damaged(problem())) }
}

struct Reader<'a> {
    section: &'a [u8],
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    fn open(bytes: &'a [u8], magic: u32) -> Result<Reader<'a>, Damaged> {
        let mut reader = Reader { section: bytes, rest: bytes };
        require(reader.word()? == magic, || "it does not start with the expected magic number".into())?;
        let version = reader.word()?;
        require(version == VERSION, || format!("format version {version} is unknown"))?;
        Ok(reader)
    }

    fn values<T: Pod>(&mut self, count: usize) -> Result<Vec<T>, Damaged> {
        let split = self.rest.split_at_checked(count.saturating_mul(size_of::<T>()));
        let (bytes, rest) = split.ok_or_else(|| Damaged("it ends early".into()))?;
        let mut values = vec![T::zeroed(); count];
        cast_slice_mut(&mut values).copy_from_slice(bytes);
        self.rest = rest;
        Ok(values)
    }

    fn word(&mut self) -> Result<u32, Damaged> {
        Ok(self.values(1)?[0])
    }

    fn counts<const N: usize>(&mut self) -> Result<[usize; N], Damaged> {
        let words = self.values::<u32>(N)?;
        Ok(std::array::from_fn(|index| words[index] as usize))
    }

    fn end_section(&mut self, name: fmt::Arguments) -> Result<(), Damaged> {
        let checksum = crc32fast::hash(&self.section[..self.section.len() - self.rest.len()]);
        require(self.word()? == checksum, || format!("the checksum of {name} is wrong"))?;
        self.section = self.rest;
        Ok(())
    }

    fn end(&self) -> Result<(), Damaged> {
        require(self.rest.is_empty(), || "bytes follow its end".into())
    }
}
