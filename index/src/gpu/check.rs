//! Runs every kernel on a small fixed data set, for each metric, and requires the CPU's answers.

use rand::prelude::*;

use super::{Answer, Fallback, Gpu, Request};
use crate::search::Failure;
use crate::{Centroids, ListsBuilder, Metric, Part, Query, VectorSource, search};

const DIM: usize = 40;
const ROWS: usize = 500;
const LISTS: usize = 12;
const K: usize = 5;
/// One query for each. The last is exact.
const PROBES: [usize; 3] = [1, 4, LISTS];

struct Rows<'a>(&'a [f32]);

impl VectorSource for Rows<'_> {
    fn read(&self, row: u32, out: &mut [f32]) -> Result<(), Failure> {
        out.copy_from_slice(&self.0[row as usize * DIM..][..DIM]);
        Ok(())
    }
}

pub(super) fn compare(gpu: &Gpu) -> Result<(), Fallback> {
    let mut rng = StdRng::seed_from_u64(1);
    let values: Vec<f32> = (0..(ROWS + PROBES.len()) * DIM).map(|_| rng.random_range(-1.0..1.0)).collect();
    let (vectors, queries) = values.split_at(ROWS * DIM);
    let mask: Vec<u64> = (0..ROWS.div_ceil(64)).map(|_| rng.random()).collect();
    let rows: Vec<u32> = (0..ROWS as u32).collect();
    for metric in [Metric::L2, Metric::Cosine, Metric::InnerProduct] {
        let require = |same: bool, step: &str| {
            let problem = || format!("in its self-check, {step} under {metric:?} differed from the CPU's");
            same.then_some(()).ok_or_else(|| Fallback::Failed(problem()))
        };
        let centroids = Centroids::train(vectors, DIM, LISTS, metric, 1);
        let (mut on_cpu, mut on_gpu) = (ListsBuilder::new(&centroids), ListsBuilder::new(&centroids));
        on_cpu.add(&rows, vectors);
        gpu.add(&mut on_gpu, &rows, vectors).map_or(Ok(()), Err)?;
        let lists = on_cpu.finish();
        require(on_gpu.finish().to_bytes() == lists.to_bytes(), "a build")?;

        let part = Part { centroids: &centroids, lists: &lists, mask: None, vectors: &Rows(vectors) };
        let parts = &[Part { mask: Some(&mask), ..part }, part];
        let request = |(vector, nprobe)| Request { parts, query: Query::top(vector, K, nprobe) };
        let requests: Vec<Request> = queries.chunks(DIM).zip(PROBES).map(request).collect();
        for (request, answer) in requests.iter().zip(gpu.search_batch(&requests)) {
            let failed = |error: Failure| Fallback::Failed(error.to_string());
            let (Answer { found, fallback }, expected) =
                (answer.map_err(failed)?, search(parts, &request.query).map_err(failed)?);
            fallback.clone().filter(Fallback::deserves_warning).map_or(Ok(()), Err)?;
            let same = found.hits == expected.hits && found.lists_probed == expected.lists_probed;
            require(same && fallback.is_none(), "a search")?;
        }
    }
    Ok(())
}
