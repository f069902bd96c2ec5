//! FAISS's Flat and IVFFlat index files, as rows of an id and a vector.
//!
//! FAISS writes them, in a build that has it. They are read here, because its own reader believes every length in a
//! file, and holds the whole index in memory.

use std::{fs, path::Path};

use arrow::{array::ListArray, buffer::OffsetBuffer};
use hearth_types::{Error, Metric, Result, limits::VECTOR_DIM_MAX, vector};

use crate::{File, Places, source::OnDisk};

const BATCH_BYTES: u64 = 1 << 20;
const LISTS_MAX: u64 = 1 << 22;
const ID_BYTES: u64 = size_of::<i64>() as u64;

pub struct Shape {
    pub dim: usize,
    pub metric: Metric,
    /// Row-major.
    pub centroids: Vec<f32>,
    pub nprobe: usize,
}

pub trait Writer: Send {
    fn add(&mut self, ids: &[i64], vectors: Vec<f32>) -> Result<()>;
    fn write(&self, path: &Path) -> Result<()>;
}

pub type NewWriter = fn(Shape) -> Result<Box<dyn Writer>>;

pub fn required(places: &Places) -> Result<NewWriter> {
    let remedy =
        "build it with `cargo build --release --features faiss`, which needs cmake, a C++ compiler and OpenBLAS";
    places.faiss.ok_or_else(|| Error::invalid(format_args!("This server was built without FAISS: {remedy}")))
}

pub fn finish(writer: Box<dyn Writer>, places: &Places) -> Result<File> {
    let named = tempfile::Builder::new().prefix(".faiss-").tempfile_in(&places.spool_dir)?;
    writer.write(named.path())?;
    let file = fs::File::open(named.path())?;
    let bytes = file.metadata()?.len();
    let file = File::new("", OnDisk { file, is_private: false }, bytes, &places.spool_dir);
    // FAISS does not report a failure to write its last bytes.
    Index::open(file.clone()).map(|_| file)
}

/// Vectors that lie together. Without ids, they are numbered from zero.
#[derive(Clone, Copy)]
struct Run {
    rows: u64,
    vectors_at: u64,
    ids_at: Option<u64>,
}

/// A file whose every length has been checked.
#[derive(Clone)]
pub struct Index {
    file: File,
    dim: u64,
    runs: Vec<Run>,
}

fn damaged(why: &str) -> Error {
    Error::invalid(format_args!("it is truncated or damaged: {why}"))
}

struct Cursor<'a> {
    file: &'a File,
    at: u64,
}

impl Cursor<'_> {
    /// Returns where the items start.
    fn skip(&mut self, count: u64, item_bytes: u64) -> Result<u64> {
        let end = count.checked_mul(item_bytes).and_then(|bytes| self.at.checked_add(bytes));
        let end = end.filter(|&end| end <= self.file.bytes()).ok_or_else(|| damaged("it ends early"))?;
        Ok(std::mem::replace(&mut self.at, end))
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let start = self.skip(1, N as u64)?;
        self.file.read(start..self.at)?[..].try_into().map_err(Error::internal)
    }

    fn number(&mut self) -> Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    /// Passes over a count and its items. Returns where they start.
    fn array(&mut self, expected: Option<u64>, item_bytes: u64) -> Result<u64> {
        match self.number()? {
            count if expected.is_some_and(|expected| expected != count) => Err(damaged("its counts disagree")),
            count => self.skip(count, item_bytes),
        }
    }

    /// The dimension and the rows.
    fn header(&mut self) -> Result<(u64, u64)> {
        let (dim, rows) = (u32::from_le_bytes(self.bytes()?), self.number()?);
        // Two unused numbers, and whether it is trained.
        self.skip(1, 17)?;
        if u32::from_le_bytes(self.bytes()?) > 1 {
            // The metric has an argument.
            self.skip(1, 4)?;
        }
        if !(1..=VECTOR_DIM_MAX).contains(&(dim as usize)) {
            return Err(Error::invalid(format_args!("its vectors have {dim} dimensions, not 1 to {VECTOR_DIM_MAX}")));
        }
        Ok((dim.into(), rows))
    }

    fn flat(&mut self, kind: [u8; 4]) -> Result<(u64, Run)> {
        if ![*b"IxF2", *b"IxFI", *b"IxFl"].contains(&kind) {
            let supported = "Flat, IDMap over Flat, or IVFFlat with a Flat quantizer";
            return Err(Error::invalid(format_args!(
                "it is of the kind '{}', and not a FAISS {supported}",
                kind.escape_ascii()
            )));
        }
        let (dim, rows) = self.header()?;
        Ok((dim, Run { rows, vectors_at: self.array(Some(rows.saturating_mul(dim)), 4)?, ids_at: None }))
    }

    fn inner_flat(&mut self, dim: u64, rows: u64) -> Result<Run> {
        match self.bytes().and_then(|kind| self.flat(kind))? {
            (inner_dim, run) if (inner_dim, run.rows) == (dim, rows) => Ok(run),
            _ => Err(damaged("its counts disagree")),
        }
    }

    fn inverted(&mut self) -> Result<(u64, Vec<Run>)> {
        let ((dim, rows), nlist, _nprobe) = (self.header()?, self.number()?, self.number()?);
        if nlist > LISTS_MAX {
            return Err(Error::invalid(format_args!("it has more than {LISTS_MAX} lists")));
        }
        self.inner_flat(dim, nlist)?;
        // The map from ids to places is an array, and then perhaps a hash table.
        let [map] = self.bytes()?;
        self.array(None, ID_BYTES)?;
        (map == 2).then(|| self.array(None, 2 * ID_BYTES)).transpose()?;
        if self.bytes()? != *b"ilar" {
            return Err(Error::invalid("its lists are not in the file"));
        }
        let (counts, layout, numbers) = ((self.number()?, self.number()?), self.bytes()?, self.number()?);
        // Each list's size, or each list that has rows and its size.
        let step = [*b"full", *b"sprs"].iter().position(|known| *known == layout).map(|at| at + 1);
        let step = step.filter(|_| counts == (nlist, 4 * dim) && numbers <= 2 * nlist);
        let (step, start) = (step.ok_or_else(|| damaged("its counts disagree"))?, self.skip(numbers, 8)?);
        let (sizes, mut runs) = (self.file.read(start..self.at)?, Vec::new());
        for rows in sizes.as_chunks().0.iter().skip(step - 1).step_by(step).map(|size| u64::from_le_bytes(*size)) {
            let run = Run { rows, vectors_at: self.skip(rows, 4 * dim)?, ids_at: Some(self.skip(rows, ID_BYTES)?) };
            runs.extend((rows > 0).then_some(run));
        }
        if runs.iter().map(|run| run.rows).sum::<u64>() != rows {
            return Err(damaged("its counts disagree"));
        }
        Ok((dim, runs))
    }

    fn index(&mut self) -> Result<(u64, Vec<Run>)> {
        let found = match &self.bytes()? {
            b"IwFl" => self.inverted()?,
            b"IxMp" | b"IxM2" => {
                let (dim, rows) = self.header()?;
                let run = self.inner_flat(dim, rows)?;
                (dim, vec![Run { ids_at: Some(self.array(Some(rows), ID_BYTES)?), ..run }])
            }
            kind => self.flat(*kind).map(|(dim, run)| (dim, vec![run]))?,
        };
        if self.at < self.file.bytes() { Err(damaged("bytes follow its end")) } else { Ok(found) }
    }
}

fn in_file(file: &File) -> impl Fn(Error) -> Error {
    |error| error.context(format_args!("Cannot read '{}'", file.name))
}

impl Index {
    pub fn open(file: File) -> Result<Self> {
        let (dim, runs) = Cursor { file: &file, at: 0 }.index().map_err(in_file(&file))?;
        Ok(Self { file, dim, runs })
    }

    /// Ids and their vectors. Each step blocks.
    pub fn batches(self) -> impl Iterator<Item = Result<(Vec<i64>, ListArray)>> + Send {
        let step = BATCH_BYTES.div_ceil(4 * self.dim);
        let pieces =
            move |run: Run| (0..run.rows).step_by(step as usize).map(move |at| (run, at..run.rows.min(at + step)));
        let pieces = self.runs.clone().into_iter().flat_map(pieces);
        pieces.map(move |(run, rows)| self.read(run, rows).map_err(in_file(&self.file)))
    }

    fn read(&self, run: Run, rows: std::ops::Range<u64>) -> Result<(Vec<i64>, ListArray)> {
        let read = |start: u64, bytes: u64| self.file.read(start + rows.start * bytes..start + rows.end * bytes);
        let ids: Vec<_> = match run.ids_at {
            Some(start) => read(start, ID_BYTES)?.as_chunks().0.iter().map(|id| i64::from_le_bytes(*id)).collect(),
            None => rows.clone().map(|row| row as i64).collect(),
        };
        let (bytes, dim) = (read(run.vectors_at, 4 * self.dim)?, self.dim as usize);
        let float = |(at, bytes): (usize, &[u8; 4])| {
            vector::check_element(f32::from_le_bytes(*bytes), at % dim)
                .map_err(|error| error.context(format_args!("id {}", ids[at / dim])))
        };
        let floats = bytes.as_chunks().0.iter().enumerate().map(float).collect::<Result<Vec<_>>>()?;
        let vectors = vector::array(OffsetBuffer::from_lengths(vec![dim; ids.len()]), floats.into(), None);
        Ok((ids, vectors))
    }
}
