//! Trains centroids, builds segments' inverted lists and calibrates their probes, on the calling thread's rayon pool.

use hearth_index::{CALIBRATION_ROWS, Lists, ListsBuilder, is_held_out};
use hearth_query::index_metric;
use hearth_rpc::{BuildLists, Calibrate, Train};
use hearth_storage::segment::{Segment, VectorColumn};
use hearth_types::{CentroidsMeta, Error, FieldId, IndexFileMeta, Result, recall::RECALLS};
use rand::{SeedableRng, rngs::StdRng, seq::SliceRandom};
use rayon::prelude::*;

use crate::store::Store;

const SAMPLE_BYTES_MAX: usize = 1 << 30;
/// Rows sampled afresh to measure how well new centroids fit.
const BASELINE_ROWS: usize = 4096;
/// A smaller table is too small to calibrate.
const HOLDING_OUT_ROWS_MIN: usize = 2048;
const SAMPLE_SPAN_BYTES: usize = 128 << 10;
const BATCH_BYTES: usize = 16 << 20;
/// A builder shares no batch this small with other threads.
const SERIAL_BATCH_ROWS: usize = 256;
/// Fixed, so that the same rows give the same index.
const SEED: u64 = 0x4865_6172_7468;

/// `None` if the column was added after the segment was written.
fn vectors_of(segment: &Segment, field: FieldId) -> Result<Option<&VectorColumn>> {
    match segment.vectors(field) {
        None if segment.has(field) => {
            Err(Error::internal(format_args!("vectors in {} differ in length", segment.name())))
        }
        vectors => Ok(vectors),
    }
}

pub(crate) fn train(store: &Store, request: &Train) -> Result<Option<CentroidsMeta>> {
    let segments = request.segments.iter().map(|meta| store.segment(meta)).collect::<Result<Vec<_>>>()?;
    let columns = segments
        .iter()
        .filter_map(|segment| vectors_of(segment, request.index.field).transpose())
        .collect::<Result<Vec<_>>>()?;
    let Some(dim) = columns.iter().map(|column| column.dim()).find(|&dim| dim > 0) else { return Ok(None) };
    let mut rng = StdRng::seed_from_u64(SEED);

    // An eighth of them will be held out.
    let rows = (hearth_index::sample_rows(request.nlist) / 7 * 8).min(SAMPLE_BYTES_MAX / (dim * 4));
    let training = without_held_out(sample(&columns, dim, rows, &mut rng)?, dim);
    let centroids = store.devices.train(&training, dim, request.nlist, index_metric(request.index.metric), SEED);
    drop(training);

    let fresh = sample(&columns, dim, BASELINE_ROWS, &mut rng)?;
    let mut baseline = ListsBuilder::new(&centroids);
    baseline.add(&(0..(fresh.len() / dim) as u32).collect::<Vec<_>>(), &fresh);
    let baseline = baseline.finish();
    Ok(Some(CentroidsMeta {
        file: store.files.write(request.name, &centroids.to_bytes())?,
        nlist: centroids.nlist() as u32,
        table_vectors: columns.iter().map(|column| column.count() as u64).sum(),
        residual_mean: baseline.residual_sum() / baseline.len() as f64,
        crowding: baseline.crowding(),
    }))
}

/// Rows that the centroids were fitted to would make a calibration too hopeful.
fn without_held_out(mut sample: Vec<f32>, dim: usize) -> Vec<f32> {
    let rows = sample.len() / dim;
    let kept: Vec<_> = (0..rows).filter(|row| !is_held_out(&sample[row * dim..][..dim])).collect();
    if rows >= HOLDING_OUT_ROWS_MIN && kept.len() >= rows / 2 {
        kept.iter().enumerate().for_each(|(to, row)| sample.copy_within(row * dim..(row + 1) * dim, to * dim));
        sample.truncate(kept.len() * dim);
    }
    sample
}

pub(crate) fn calibrate(store: &Store, request: &Calibrate) -> Result<Vec<(f32, Vec<u32>)>> {
    let (centroids, mut rng) = (store.centroids(&request.centroids)?, StdRng::seed_from_u64(SEED));
    let (dim, mut chosen) = (centroids.dim(), Vec::from_iter(&request.segments));
    chosen.shuffle(&mut rng);
    // Their lists are all held at once. Fewer rows make for wider probes, which is safe.
    let (mut segments, mut lists, mut bytes) = (Vec::new(), Vec::new(), 0);
    for (segment, meta) in chosen.into_iter().filter_map(|segment| Some((segment, segment.index(request.index.id)?))) {
        bytes += Lists::bytes_for(meta.vectors.into(), dim);
        if !lists.is_empty() && bytes > store.index_capacity() / 2 {
            break;
        }
        segments.push(store.segment(segment)?);
        lists.push(store.lists(segment, meta)?);
    }
    let columns = segments.iter().filter_map(|segment| vectors_of(segment, request.index.field).transpose());
    let sample = sample(&columns.collect::<Result<Vec<_>>>()?, dim, CALIBRATION_ROWS, &mut rng)?;
    let mut shuffled: Vec<_> = sample.chunks(dim).collect();
    shuffled.shuffle(&mut rng);
    let lists: Vec<_> = lists.iter().map(|lists| &**lists).collect();
    let curve = hearth_index::calibrate(&centroids, &lists, &shuffled.concat(), &RECALLS);
    Ok(curve.into_iter().map(|measured| (measured.depth as f32, measured.lists)).collect())
}

/// Up to `rows` vectors, drawn evenly from all the columns together.
fn sample(columns: &[&VectorColumn], dim: usize, rows: usize, rng: &mut StdRng) -> Result<Vec<f32>> {
    let mut starts = vec![0];
    for column in columns {
        starts.push(starts[starts.len() - 1] + column.count());
    }
    let total = starts[columns.len()];
    let mut picks = rand::seq::index::sample(rng, total, rows.min(total)).into_vec();
    picks.sort_unstable();
    let mut sample = vec![0.0; picks.len() * dim];
    // Neighbours are read together, which matters when they come from another backend.
    let column_of = |pick: usize| starts.partition_point(|&start| start <= pick) - 1;
    let span = (SAMPLE_SPAN_BYTES / (dim * 4)).max(1);
    let (mut reads, mut rest) = (Vec::new(), &mut sample[..]);
    for near in picks.chunk_by(|a, b| a / span == b / span && column_of(*a) == column_of(*b)) {
        reads.push((near, rest.split_off_mut(..near.len() * dim).unwrap_or_default()));
    }
    reads.into_par_iter().try_for_each_init(Vec::new, |floats, (near, out)| {
        let (first, column) = (near[0], column_of(near[0]));
        floats.resize((near[near.len() - 1] + 1 - first) * dim, 0.0);
        columns[column].read_ranked(first - starts[column], floats)?;
        out.chunks_mut(dim)
            .zip(near)
            .for_each(|(out, pick)| out.copy_from_slice(&floats[(pick - first) * dim..][..dim]));
        Ok::<_, Error>(())
    })?;
    Ok(sample)
}

/// While the index `is_hot`, a small segment takes one thread, so that a steady ingest leaves searches a core.
pub(crate) fn build_lists(store: &Store, request: &BuildLists, is_hot: bool) -> Result<IndexFileMeta> {
    let centroids = store.centroids(&request.centroids)?;
    let segment = store.segment(&request.segment)?;
    let column = vectors_of(&segment, request.index.field)?;
    let dim = centroids.dim();
    if let Some(column) = column.filter(|column| column.count() > 0 && column.dim() != dim) {
        return Err(Error::invalid(format_args!("vectors of {} dimensions for an index of {dim}", column.dim())));
    }
    let rows: Vec<u32> = (0..segment.rows())
        .filter(|&row| column.is_some_and(|column| column.is_valid(row)))
        .map(|row| row as u32)
        .collect();
    let is_serial = is_hot && rows.len() * dim * 4 <= 4 * BATCH_BYTES;
    let batch_rows = if is_serial { SERIAL_BATCH_ROWS } else { BATCH_BYTES / (dim * 4) };
    let mut floats = vec![0.0; batch_rows.min(rows.len()) * dim];
    let mut builder = ListsBuilder::new(&centroids);
    for ((number, rows), column) in rows.chunks(batch_rows).enumerate().zip(column.iter().cycle()) {
        let floats = &mut floats[..rows.len() * dim];
        let share = rows.len().div_ceil(rayon::current_num_threads()).max(SERIAL_BATCH_ROWS);
        let read = |(part, out)| column.read_ranked(number * batch_rows + part * share, out);
        floats.par_chunks_mut(share * dim).enumerate().try_for_each(read)?;
        store.devices.add(&mut builder, centroids.nlist(), rows, floats);
    }
    let lists = builder.finish();
    Ok(IndexFileMeta {
        index: request.index.id,
        file: store.files.write(request.name, &lists.to_bytes())?,
        directory_bytes: lists.directory_bytes() as u64,
        centroids: request.centroids,
        vectors: lists.len() as u32,
        residual_sum: lists.residual_sum(),
        crowding: lists.crowding(),
    })
}
