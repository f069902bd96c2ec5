//! When to merge, to train and to calibrate. These decide, and do nothing.

use std::{ops::Range, sync::Arc};

use hearth_catalog::Table;
use hearth_types::{CentroidsMeta, IndexDef, SegmentMeta};

const MERGE_MIN: usize = 4;
/// A merge holds a page of each input in memory.
pub(super) const MERGE_MAX: usize = 16;
/// Merging anything smaller than this costs about the same.
const SMALL_BYTES: u64 = 1 << 20;

pub(super) struct Merging {
    pub bytes_max: u64,
    pub fully: bool,
    /// Between the writes of the oldest row and the newest.
    pub span_seconds_max: Option<i64>,
}

pub(super) fn span_of(segments: &[Arc<SegmentMeta>]) -> i64 {
    let times = || segments.iter().flat_map(|segment| segment.written);
    times().max().unwrap_or_default() - times().min().unwrap_or_default()
}

impl Merging {
    /// The adjacent segments to merge next: the longest run that fits. Unless `fully`, no one of them may be over half
    /// of the run, so a row's segment at least doubles each time that the row is rewritten.
    pub fn run(&self, segments: &[Arc<SegmentMeta>]) -> Option<Range<usize>> {
        let is_worthwhile = |run: &Range<usize>| {
            let sizes = segments[run.clone()].iter().map(|segment| segment.decoded_bytes);
            let (total, largest) = (sizes.clone().sum::<u64>(), sizes.max().unwrap_or_default());
            total <= self.bytes_max
                && (self.fully || largest <= SMALL_BYTES.max(total / 2))
                && self.span_seconds_max.is_none_or(|max| span_of(&segments[run.clone()]) <= max)
        };
        let lengths = (if self.fully { 2 } else { MERGE_MIN })..=MERGE_MAX.min(segments.len());
        let mut runs =
            lengths.rev().flat_map(|length| (0..=segments.len() - length).map(move |start| start..start + length));
        runs.find(is_worthwhile)
    }
}

/// A segment to rewrite on its own, for the rows that it can drop: a fifth of them or, with `fully`, any.
pub(super) fn segment_to_purge(segments: &[Arc<SegmentMeta>], reclaimable: &[u32], fully: bool) -> Option<usize> {
    segments.iter().zip(reclaimable).position(|(segment, &rows)| rows > 0 && (fully || rows >= segment.rows / 5))
}

/// A stated `nlist` is lowered while the table is too small to give each list this many rows.
const ROWS_PER_LIST_MIN: u64 = 8;
/// How much the table must have grown for each sign to count. Growth bounds how often a table is retrained, even if
/// new centroids turn out no better.
const GROWTH_ALONE: f64 = 2.0;
const GROWTH_FOR_DRIFT: f64 = 1.1;
const GROWTH_FOR_CROWDING: f64 = 1.25;
/// Multiples of what was measured when the centroids were new.
const DRIFT_MAX: f64 = 1.5;
const CROWDING_MAX: f64 = 3.0;

/// The number of lists to train now, if training is due.
pub(super) fn lists_to_train(
    table: &Table,
    index: &IndexDef,
    current: Option<&CentroidsMeta>,
    rows_min: u64,
) -> Option<usize> {
    let (mut vectors, mut measured, mut residuals, mut crowding) = (0, 0.0, 0.0, 0.0);
    for (_, segment) in table.segments() {
        let lists = segment.index(index.id);
        vectors += u64::from(lists.map_or(segment.rows, |lists| lists.vectors));
        if let Some(lists) = lists.filter(|lists| Some(lists.centroids.file) == current.map(|centroids| centroids.file))
        {
            measured += f64::from(lists.vectors);
            residuals += lists.residual_sum;
            crowding += lists.crowding * f64::from(lists.vectors);
        }
    }
    let is_due = match current {
        None => vectors >= rows_min && table.dims.contains_key(&index.field),
        Some(centroids) => {
            let growth = vectors as f64 / centroids.table_vectors as f64;
            growth >= GROWTH_ALONE
                || growth >= GROWTH_FOR_DRIFT && residuals > DRIFT_MAX * centroids.residual_mean * measured
                || growth >= GROWTH_FOR_CROWDING && crowding > CROWDING_MAX * centroids.crowding.max(1.0) * measured
        }
    };
    is_due.then(|| match index.nlist {
        Some(nlist) => (vectors / ROWS_PER_LIST_MIN).clamp(1, nlist.into()) as usize,
        None => hearth_index::default_nlist(vectors),
    })
}

/// A smaller table is searched exactly.
const CALIBRATED_ROWS_MIN: u64 = 4096;
/// The share of a table's rows that must have come or gone for it to be calibrated again.
const CHANGE_TO_CALIBRATE: f64 = 0.2;

/// The segments to calibrate an index on, if that is due, and the vectors that it has in all.
pub(super) fn segments_to_calibrate(
    table: &Table,
    index: &IndexDef,
    centroids: &CentroidsMeta,
) -> Option<(Vec<Arc<SegmentMeta>>, u64)> {
    let last = table.calibrations.get(&index.id).filter(|last| last.centroids == centroids.file.checksum);
    let (mut segments, mut vectors, mut at_hand, mut newer) = (Vec::new(), 0, 0, 0);
    for (_, segment) in table.segments() {
        let Some(lists) = segment.index(index.id) else { continue };
        let rows = u64::from(lists.vectors);
        vectors += rows;
        if segment.cooled.is_none() && lists.centroids.file == centroids.file {
            segments.push(segment.clone());
            at_hand += rows;
            newer += if last.is_some_and(|last| segment.version > last.version) { rows } else { 0 };
        }
    }
    let is_due = last.is_none_or(|last| {
        newer.max(last.vectors.abs_diff(vectors)) as f64 >= CHANGE_TO_CALIBRATE * last.vectors as f64
    });
    (is_due && at_hand >= CALIBRATED_ROWS_MIN).then_some((segments, vectors))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run_to_merge(segments: &[Arc<SegmentMeta>], bytes_max: u64, fully: bool) -> Option<Range<usize>> {
        Merging { bytes_max, fully, span_seconds_max: None }.run(segments)
    }

    #[test]
    fn rows_that_are_about_to_cool_are_not_merged_with_new_ones() {
        let written = |at| Arc::new(SegmentMeta { written: [at; 2], ..SegmentMeta::default() });
        let merging = Merging { bytes_max: 1, fully: false, span_seconds_max: Some(30) };
        assert_eq!(merging.run(&[0, 100, 110, 120, 130].map(written)), Some(1..5));
    }

    fn segments(mebibytes: &[u64]) -> Vec<Arc<SegmentMeta>> {
        let segment = |size: u64| SegmentMeta { rows: 1, decoded_bytes: size << 20, ..SegmentMeta::default() };
        mebibytes.iter().copied().map(segment).map(Arc::new).collect()
    }

    #[test]
    fn a_large_segment_is_not_rewritten_for_small_ones() {
        assert_eq!(run_to_merge(&segments(&[500, 2, 2, 2]), 1 << 30, false), None);
        assert_eq!(run_to_merge(&segments(&[500, 2, 2, 2, 2]), 1 << 30, false), Some(1..5));
        assert_eq!(run_to_merge(&segments(&[500, 2, 2, 2]), 1 << 30, true), Some(0..4));
        assert_eq!(run_to_merge(&segments(&[900, 900, 100]), 1 << 30, true), Some(1..3));
    }

    #[test]
    fn steady_flushes_keep_few_segments_and_rewrite_each_row_few_times() {
        let (mut sizes, mut rewritten) = (Vec::new(), 0);
        for _ in 0..400 {
            sizes.push(2);
            while let Some(run) = run_to_merge(&segments(&sizes), 1 << 30, false) {
                let merged = sizes[run.clone()].iter().sum();
                sizes.splice(run, [merged]);
                rewritten += merged;
            }
            assert!(sizes.len() <= 12, "{sizes:?}");
        }
        assert!(rewritten <= 800 * 9, "{rewritten}");
    }
}
