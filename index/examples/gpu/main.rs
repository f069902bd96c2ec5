//! Checks and times the GPU against all the CPU's cores, on generated data.
//!
//! Usage: `gpu ROWS DIM l2|cosine|ip`. It fails if the device falls back, if an exact search differs from the CPU's
//! at all, or if approximate ones differ in more than a few rows.

mod data;

use std::time::Instant;

use hearth_index::*;
use rayon::prelude::*;

use data::{Generator, Source, hash};

type Failure = Box<dyn std::error::Error + Send + Sync>;

const K: usize = 10;
const BATCH_QUERIES: usize = 8192;
const CALLERS: usize = 64;
/// As a backend cuts them.
const SEGMENT_BYTES: usize = 1 << 30;
const ADD_BYTES: usize = 16 << 20;
const AGREEMENT_MIN: f64 = 0.995;

fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let start = Instant::now();
    (work(), start.elapsed().as_secs_f64())
}

/// The result of a first run, and the median time of three more.
fn median<T>(work: impl Fn() -> T) -> (T, f64) {
    let (result, mut seconds) = (work(), [(); 3].map(|()| timed(&work).1));
    seconds.sort_by(f64::total_cmp);
    (result, seconds[1])
}

/// One segment's lists, and the seconds spent adding rows to them.
fn build(gpu: Option<&Gpu>, centroids: &Centroids, source: &Source, rows: usize) -> Result<(Lists, f64), Fallback> {
    let (mut builder, mut seconds) = (ListsBuilder::new(centroids), 0.0);
    for rows in (0..rows as u32).collect::<Vec<_>>().chunks(ADD_BYTES / (4 * centroids.dim())) {
        let vectors = source.generator.rows(source.first + rows[0] as usize, rows.len());
        let start = Instant::now();
        match gpu {
            Some(gpu) => gpu.add(&mut builder, rows, &vectors).map_or(Ok(()), Err)?,
            None => builder.add(rows, &vectors),
        }
        seconds += start.elapsed().as_secs_f64();
    }
    Ok((builder.finish(), seconds))
}

#[derive(Clone, Copy)]
enum Calls {
    OneByOne,
    Batch,
    Concurrent,
}

/// Runs the requests on both processors, and prints a line that compares them.
fn compare(gpu: &Gpu, name: &str, calls: Calls, requests: &[Request]) -> Result<(), Failure> {
    let on_cpu = |request: &Request| search(request.parts, &request.query);
    let on_gpu = |request: &Request| gpu.search(request.parts, &request.query);
    let (expected, cpu_seconds) = median(|| match calls {
        Calls::OneByOne => requests.iter().map(on_cpu).collect::<Result<Vec<_>, _>>(),
        Calls::Batch | Calls::Concurrent => requests.par_iter().map(on_cpu).collect(),
    });
    let (answers, gpu_seconds) = median(|| match calls {
        Calls::OneByOne => requests.iter().map(on_gpu).collect(),
        Calls::Batch => gpu.search_batch(requests),
        Calls::Concurrent => std::thread::scope(|scope| {
            let shares = requests.chunks(requests.len().div_ceil(CALLERS));
            let callers: Vec<_> =
                shares.map(|share| scope.spawn(|| Vec::from_iter(share.iter().map(on_gpu)))).collect();
            callers.into_iter().flat_map(|caller| caller.join().expect("no search panics")).collect()
        }),
    });
    let (mut hits, mut shared, mut identical, mut scanned) = (0, 0, 0, 0);
    for (expected, answer) in expected?.iter().zip(answers) {
        let Answer { found, fallback } = answer?;
        fallback.map_or(Ok(()), Err)?;
        hits += expected.hits.len();
        shared += expected.hits.iter().filter(|hit| found.hits.contains(hit)).count();
        identical += usize::from(found.hits == expected.hits);
        scanned += found.rows_scanned;
    }

    let (count, centroids) = (requests.len(), requests[0].parts[0].centroids);
    // Two bits for each dimension, a length and two factors.
    let rate = scanned as f64 * (centroids.dim().next_multiple_of(16) / 4 + 8) as f64 / gpu_seconds;
    let together = if let Calls::OneByOne = calls { &requests[..1] } else { requests };
    let Estimate { cpu, gpu: device, .. } = gpu.estimate(together);
    let micros = |seconds: f64, count: usize| 1e6 * seconds / count as f64;
    for (label, seconds, guess) in [(format!("{name:<19} CPU"), cpu_seconds, cpu), ("GPU".into(), gpu_seconds, device)]
    {
        print!("{label} {:>8.1} us (guess {:>7.1})  ", micros(seconds, count), micros(guess, together.len()));
    }
    let (lead, percent) = (cpu_seconds / gpu_seconds, 100.0 * rate / gpu.bandwidth());
    println!("{lead:>5.1}x {:>5.0} GB/s {percent:>3.0}%  same {identical}/{count}", rate / 1e9);
    let exact = requests[0].query.nprobe >= centroids.nlist();
    if (exact && identical < count) || (shared as f64) < AGREEMENT_MIN * hits as f64 {
        return Err(format!("{name}: the GPU found {shared} of the CPU's {hits} rows").into());
    }
    Ok(())
}

fn compare_searches(gpu: &Gpu, parts: &[Part], queries: &[f32]) -> Result<(), Failure> {
    let (dim, nlist) = (parts[0].centroids.dim(), parts[0].centroids.nlist());
    let nprobe = default_nprobe(nlist, parts.iter().map(|part| part.lists.len() as u64).sum(), dim, K);
    println!("{nlist} lists, {nprobe} probed, k = {K}; times are per query");
    let run = |name, calls, parts: &[Part], count, nprobe| {
        let request = |vector| Request { parts, query: Query::top(vector, K, nprobe) };
        compare(gpu, name, calls, &queries.chunks(dim).take(count).map(request).collect::<Vec<_>>())
    };
    run("one query", Calls::OneByOne, parts, 200, nprobe)?;
    run("batch", Calls::Batch, parts, BATCH_QUERIES, nprobe)?;
    run("64 callers", Calls::Concurrent, parts, BATCH_QUERIES / 2, nprobe)?;
    for (name, percent) in [("batch, 99% qualify", 99), ("batch, 10% qualify", 10)] {
        let mask = |(number, part): (usize, &Part)| {
            let bit = |row: usize| u64::from(hash((number << 32 | row) as u64) % 100 < percent) << (row % 64);
            (0..part.lists.len().div_ceil(64)).map(|word| (64 * word..64 * word + 64).map(bit).sum()).collect()
        };
        let masks: Vec<Vec<u64>> = parts.par_iter().enumerate().map(mask).collect();
        let masked: Vec<Part> =
            parts.iter().zip(&masks).map(|(&part, mask)| Part { mask: Some(mask), ..part }).collect();
        run(name, Calls::Batch, &masked, BATCH_QUERIES / 8, nprobe)?;
    }
    // One query reads no code twice, so the device's cache cannot flatter this rate.
    run("all lists but one", Calls::OneByOne, parts, 10, nlist - 1)?;
    run("exact", Calls::OneByOne, parts, 10, nlist)
}

fn main() -> Result<(), Failure> {
    let usage = "usage: gpu ROWS DIM l2|cosine|ip";
    let [_, rows, dim, metric] = &std::env::args().collect::<Vec<_>>()[..] else { return Err(usage.into()) };
    let metrics = [("l2", Metric::L2), ("cosine", Metric::Cosine), ("ip", Metric::InnerProduct)];
    let (_, metric) = metrics.into_iter().find(|(name, _)| name == metric).ok_or(usage)?;
    let (rows, dim): (usize, usize) = (rows.parse()?, dim.parse()?);
    if rows < 10_000 || !(1..=16_384).contains(&dim) {
        return Err("there must be at least 10000 rows, of 1 to 16384 dimensions".into());
    }
    let (gpu, seconds) = timed(|| Gpu::open(usize::MAX));
    let (gpu, threads) = (gpu?, rayon::current_num_threads());
    println!(
        "{}, {:.0} GB/s, opened in {seconds:.2} s; {threads} threads, {}",
        gpu.name(),
        gpu.bandwidth() / 1e9,
        kernel_name()
    );
    println!("{rows} rows of {dim} dimensions, {metric:?}");

    let (generator, nlist) = (Generator::new(dim), default_nlist(rows as u64));
    let sample = generator.rows(0, sample_rows(nlist).min(rows));
    let ((centroids, fallback), gpu_seconds) = timed(|| gpu.train(&sample, dim, nlist, metric, 1));
    fallback.map_or(Ok(()), Err)?;
    println!(
        "train: CPU {:.2} s, GPU {gpu_seconds:.2} s",
        timed(|| Centroids::train(&sample, dim, nlist, metric, 1)).1
    );

    let segment_rows = SEGMENT_BYTES / (4 * dim);
    let sources: Vec<Source> =
        (0..rows).step_by(segment_rows).map(|first| Source { generator: &generator, first }).collect();
    let segment = |gpu, source: &Source| build(gpu, &centroids, source, segment_rows.min(rows - source.first));
    let built = sources.iter().map(|source| segment(Some(&gpu), source)).collect::<Result<Vec<_>, _>>()?;
    let ((on_cpu, cpu_seconds), (on_gpu, gpu_seconds)) = (segment(None, &sources[0])?, &built[0]);
    let fit = on_gpu.residual_sum() / on_cpu.residual_sum();
    println!("add {} rows: CPU {cpu_seconds:.2} s, GPU {gpu_seconds:.2} s; ratio of residuals {fit:.7}", on_cpu.len());
    if (fit - 1.0).abs() > 1e-4 {
        return Err("the GPU assigned rows to other lists than the CPU".into());
    }

    let (loaded, seconds) = timed(|| built.iter().try_for_each(|(lists, _)| gpu.preload(&centroids, lists)));
    loaded?;
    println!("preload {} segments, {:.2} GB: {seconds:.2} s", built.len(), gpu.usage().resident_bytes as f64 / 1e9);
    let parts = built.iter().zip(&sources).map(|((lists, _), vectors)| Part {
        centroids: &centroids,
        lists,
        mask: None,
        vectors,
    });
    compare_searches(&gpu, &parts.collect::<Vec<_>>(), &generator.rows(rows, BATCH_QUERIES))
}
