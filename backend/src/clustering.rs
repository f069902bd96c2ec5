//! Clusters a merge's rows: cuts them into runs along a Z-order curve, so that each run covers a small range of the
//! chosen columns and page statistics can rule most runs out. Each run is still sorted by identity.

use hearth_rpc::Clustering;
use hearth_types::{Keys, Result};

use crate::{
    ahead::Ahead,
    merge::Input,
    write::{Output, Sorter},
};

/// What one pass over the inputs holds in memory.
const PASS_BYTES: u64 = 128 << 20;
const SAMPLE_ROWS: u64 = 8192;
/// A lookup by key reads a page of every run, which is what bounds these.
const STATED_RUNS_MAX: usize = 64;
const DEFAULT_RUNS_MAX: usize = 16;

/// How many runs to make of so many pages, unless one merged run will do.
pub(crate) fn run_count(clustering: Option<&Clustering>, inputs: &[Input], pages: usize, bytes: u64) -> Option<usize> {
    let wanted = match clustering {
        Some(Clustering { is_stated: true, .. }) => (pages / 2).min(STATED_RUNS_MAX),
        Some(_) => pages.isqrt().min(DEFAULT_RUNS_MAX),
        None => 1,
    };
    let fitting = bytes.div_ceil(PASS_BYTES) as usize;
    (wanted > 1 || inputs.iter().any(|input| !input.is_sorted)).then(|| wanted.max(fitting).clamp(1, u8::MAX.into()))
}

impl Sorter<'_> {
    /// Gives `visit` one column of the kept rows, in the inputs' order.
    fn each_value(&self, inputs: &[Input], column: usize, mut visit: impl FnMut(&[u8])) -> Result<()> {
        inputs.iter().try_for_each(|input| {
            Ahead::uncached(self.store, self.table, &[column]).each_page(&input.source, &input.pages(), |page| {
                let values = Keys::encode(&[input.source.read_page(self.table, column, page)?])?;
                input.kept_in(page).set_indices().for_each(|row| visit(values.get(row)));
                Ok(())
            })
        })
    }

    /// Each row's place on the curve. A value counts by its rank in a sample, so that skew and scale do not matter.
    fn curve(&self, inputs: &[Input], columns: &[usize], rows: u64) -> Result<Vec<u16>> {
        let (mut places, bits) = (vec![0; rows as usize], u16::BITS as usize / columns.len().max(1));
        for (axis, &column) in columns.iter().rev().enumerate() {
            let (mut sample, mut numbers) = (Vec::new(), 0..);
            self.each_value(inputs, column, |value| {
                let is_picked =
                    numbers.next().is_some_and(|number: u64| number.is_multiple_of(rows.div_ceil(SAMPLE_ROWS)));
                sample.extend(is_picked.then(|| value[..value.len().min(256)].to_vec()));
            })?;
            sample.sort_unstable();
            let mut places = places.iter_mut();
            self.each_value(inputs, column, |value| {
                let rank = (sample.partition_point(|other| other[..] < *value) << bits) / (sample.len() + 1);
                let spread = (0..bits).map(|bit| (rank >> bit & 1) << (bit * columns.len() + axis)).sum::<usize>();
                places.next().into_iter().for_each(|place| *place |= spread as u16);
            })?;
        }
        Ok(places)
    }

    pub(crate) fn cluster(&self, inputs: &[Input], columns: &[usize], runs: usize, output: &mut Output) -> Result<()> {
        let (rows, page_rows) = (output.rows, output.writer.page_rows());
        let run_pages = (rows as usize).div_ceil(page_rows).div_ceil(runs);
        output.writer.set_run_pages(run_pages as u32);
        let run_of = cut(&self.curve(inputs, columns, rows)?, run_pages * page_rows);

        let stored: Vec<_> = (0..self.schema.fields().len()).collect();
        let runs_per_pass = (PASS_BYTES * runs as u64 / output.decoded_bytes.max(1)).clamp(1, runs as u64) as usize;
        for first in (0..runs).step_by(runs_per_pass) {
            let (mut batches, mut keys, mut order, mut run_of) = (Vec::new(), Vec::new(), Vec::new(), run_of.iter());
            for input in inputs {
                Ahead::uncached(self.store, self.table, &stored).each_page(&input.source, &input.pages(), |page| {
                    let (mut taken, batch) = (0.., batches.len());
                    let mut takes = |run: &&u8| {
                        let is_taken = (first..first + runs_per_pass).contains(&usize::from(**run));
                        order.extend(is_taken.then(|| (**run, batch, taken.next().unwrap_or_default())));
                        is_taken
                    };
                    let mask = input
                        .kept_in(page)
                        .iter()
                        .map(|is_kept| is_kept && run_of.next().filter(&mut takes).is_some())
                        .collect();
                    if let Some((batch, identities)) = self.read_kept(&input.source, page, mask)? {
                        batches.push(batch);
                        keys.push(identities);
                    }
                    Ok(())
                })?;
            }
            let key = |(batch, row): (usize, usize)| keys[batch].get(row);
            order.sort_by_key(|&(run, batch, row)| (run, key((batch, row))));
            for page in order.chunks(page_rows) {
                output.write(&batches, &page.iter().map(|&(_, batch, row)| (batch, row)).collect::<Vec<_>>())?;
            }
        }
        Ok(())
    }
}

/// Each row's run. Every run but the last has exactly `run_rows`.
fn cut(places: &[u16], run_rows: usize) -> Vec<u8> {
    let mut next = vec![0; 1 << u16::BITS];
    places.iter().for_each(|&place| next[usize::from(place)] += 1);
    next.iter_mut().fold(0, |before, count| before + std::mem::replace(count, before));
    let run = |&place: &u16| {
        next[usize::from(place)] += 1;
        ((next[usize::from(place)] - 1) / run_rows) as u8
    };
    places.iter().map(run).collect()
}
