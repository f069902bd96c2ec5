//! The in-process side of `benches/run index`: builds an L2 index, then times searches on request.
//!
//! Usage: `measure BASE QUERIES DIM NLIST`. The files hold raw `f32` rows, and `RAYON_NUM_THREADS` sets the threads
//! of the build. It prints a line of JSON about the build. Then, for each probe width read from standard input, it
//! searches for every query in turn, on one thread, and prints the time and the rows found. With `batch` after the
//! width, it searches for them all together. For `memory` it prints how fast one thread reads the vectors.

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use hearth_index::*;
use rand::prelude::*;

const K: usize = 10;
const BATCH_ROWS: usize = 65_536;

type Failure = Box<dyn Error + Send + Sync>;

struct Vectors {
    values: Vec<f32>,
    dim: usize,
}

impl Vectors {
    fn load(path: &str, dim: usize) -> Result<Vectors, Failure> {
        let values = std::fs::read(path)?.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
        Ok(Vectors { values, dim })
    }

    fn len(&self) -> usize {
        self.values.len() / self.dim
    }

    fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.dim..][..self.dim]
    }
}

impl VectorSource for Vectors {
    fn read(&self, row: u32, out: &mut [f32]) -> Result<(), Failure> {
        out.copy_from_slice(self.row(row as usize));
        Ok(())
    }
}

fn build(base: &Vectors, nlist: usize) -> (Centroids, Lists) {
    let sampled =
        rand::seq::index::sample(&mut StdRng::seed_from_u64(1), base.len(), sample_rows(nlist).min(base.len()));
    let sample = sampled.iter().map(|row| base.row(row)).collect::<Vec<_>>().concat();
    let centroids = Centroids::train(&sample, base.dim, nlist, Metric::L2, 1);
    let mut builder = ListsBuilder::new(&centroids);
    let rows: Vec<u32> = (0..base.len() as u32).collect();
    for (rows, vectors) in rows.chunks(BATCH_ROWS).zip(base.values.chunks(BATCH_ROWS * base.dim)) {
        builder.add(rows, vectors);
    }
    let lists = builder.finish();
    (centroids, lists)
}

fn time_searches(part: Part, queries: &Vectors, nprobe: usize, together: bool) -> Result<(), Failure> {
    let queries: Vec<_> = (0..queries.len()).map(|row| Query::top(queries.row(row), K, nprobe)).collect();
    let start = Instant::now();
    let found = match together {
        true => search_batch(&[part], &queries)?,
        false => queries.iter().map(|query| search(&[part], query)).collect::<Result<_, _>>()?,
    };
    let seconds = start.elapsed().as_secs_f64();
    // Two bits for each dimension, and two words of factors.
    let bytes = found.iter().map(|found| found.rows_scanned).sum::<u64>() * (part.centroids.dim() as u64 / 4 + 8);
    let ids: Vec<Vec<u32>> = found.iter().map(|found| found.hits.iter().map(|hit| hit.row).collect()).collect();
    println!(r#"{{"seconds": {seconds}, "scanned_bytes": {bytes}, "ids": {ids:?}}}"#);
    Ok(())
}

fn time_memory(values: &[f32]) {
    let pass = |_| {
        let start = Instant::now();
        black_box(black_box(values).iter().fold(0, |all, value| all ^ value.to_bits()));
        size_of_val(values) as f64 / start.elapsed().as_secs_f64()
    };
    println!(r#"{{"bytes_per_second": {}}}"#, (0..5).map(pass).fold(0.0, f64::max));
}

fn main() -> Result<(), Failure> {
    let [_, base, queries, dim, nlist] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: measure BASE QUERIES DIM NLIST".into());
    };
    let (base, queries) = (Vectors::load(base, dim.parse()?)?, Vectors::load(queries, dim.parse()?)?);
    let start = Instant::now();
    let (centroids, lists) = build(&base, nlist.parse()?);
    println!(
        r#"{{"seconds": {}, "bytes": {}, "kernel": "{}"}}"#,
        start.elapsed().as_secs_f64(),
        centroids.memory_bytes() + lists.memory_bytes(),
        kernel_name(),
    );
    let part = Part { centroids: &centroids, lists: &lists, mask: None, vectors: &base };
    let one_thread = rayon::ThreadPoolBuilder::new().num_threads(1).build()?;
    for line in std::io::stdin().lines() {
        let line = line?;
        if line == "memory" {
            time_memory(&base.values);
            continue;
        }
        let nprobe = line.trim_end_matches("batch").trim().parse()?;
        one_thread.install(|| time_searches(part, &queries, nprobe, line.ends_with("batch")))?;
    }
    Ok(())
}
