//! How many lists a search must probe for a recall, as measured on an index's own rows.
//!
//! The k nearest of n rows have a mean *depth* of (k + 1) / 2n: the share of the rows that are nearer. One curve of
//! widths by depth therefore serves every k, every filter's selectivity, and a table that grows.

use serde::{Deserialize, Serialize};

use crate::Version;

/// The recalls that are measured. A thousand queries cannot vouch for a higher one.
pub const RECALLS: [f64; 8] = [0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Calibration {
    /// The checksum of the centroids that it was measured with, and their number.
    pub centroids: u32,
    pub nlist: u32,
    /// The table's version and indexed vectors at the time.
    pub version: Version,
    pub vectors: u64,
    /// Ascending depths, each with the lists for each of [`RECALLS`]. Empty if the rows were too few to tell.
    pub curve: Vec<(f32, Vec<u32>)>,
}

/// The part of a [`Calibration`] for one recall.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Widths {
    nlist: u32,
    curve: Vec<(f32, f32)>,
}

/// Widths follow powers of both the depth and the share missed, so this interpolates between logarithms.
fn between((x0, y0): (f64, f64), (x1, y1): (f64, f64), x: f64) -> f64 {
    y0 * (y1 / y0).powf((x / x0).ln() / (x1 / x0).ln())
}

impl Calibration {
    pub fn widths(&self, recall: f64) -> Option<Widths> {
        let above = RECALLS.iter().position(|&measured| measured >= recall).filter(|_| !self.curve.is_empty())?;
        let width = |lists: &[u32]| {
            let point = |at: usize| (1.0 - RECALLS[at], f64::from(lists[at]));
            match above == 0 || RECALLS[above] == recall {
                true => lists[above] as f32,
                false => between(point(above - 1), point(above), 1.0 - recall) as f32,
            }
        };
        Some(Widths {
            nlist: self.nlist,
            curve: self.curve.iter().map(|(depth, lists)| (*depth, width(lists))).collect(),
        })
    }
}

impl Widths {
    /// For the `k` nearest of `rows` qualifying rows, among `nlist` lists.
    pub fn lists(&self, k: usize, rows: f64, nlist: usize) -> usize {
        let depth = (k as f64 + 1.0) / 2.0 / rows.max(1.0);
        let point = |at: usize| (f64::from(self.curve[at].0), f64::from(self.curve[at].1));
        let lists = match self.curve.iter().position(|&(measured, _)| f64::from(measured) >= depth) {
            None => return nlist,
            Some(0) => point(0).1,
            Some(deeper) => between(point(deeper - 1), point(deeper), depth),
        };
        // Other centroids get as many lists, or as large a share of them if that is more.
        let scale = (nlist as f64 / f64::from(self.nlist)).max(1.0);
        ((lists * scale - 1e-3).ceil() as usize).clamp(1, nlist.max(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn widths_pass_through_the_measurements_and_grow_between_them() {
        let curve = vec![(0.001, vec![1, 2, 3, 4, 16, 20, 30, 40]), (0.1, vec![4, 8, 12, 16, 64, 80, 90, 99])];
        let calibration = Calibration { centroids: 0, nlist: 100, version: Version::default(), vectors: 1000, curve };
        let lists = |recall, k, rows, nlist| calibration.widths(recall).unwrap().lists(k, rows, nlist);
        assert_eq!([1, 19, 198, 500].map(|k| lists(0.95, k, 1000.0, 100)), [16, 32, 64, 100]);
        assert_eq!([1e9, 100.0].map(|rows| lists(0.95, 1, rows, 100)), [16, 32]);
        assert_eq!([0.1, 0.9, 0.929, 0.995].map(|recall| lists(recall, 1, 1000.0, 100)), [1, 4, 8, 40]);
        assert_eq!([10, 50, 200].map(|nlist| lists(0.95, 1, 1000.0, nlist)), [10, 16, 32]);
        assert_eq!(calibration.widths(0.999), None);
    }
}
