//! Searches: what is wanted, how widely to look, and on which processor.

use std::sync::Arc;

use hearth_types::{
    IndexDef, IndexId, TabletId,
    recall::{RECALLS, Widths},
};
use serde::{Deserialize, Serialize};

use crate::Read;

/// A table this small, and larger by [`ROWS_PER_NEIGHBOUR`] for each row wanted, is searched exactly.
const EXACT_ROWS_MAX: usize = 4096;
const ROWS_PER_NEIGHBOUR: usize = 8;
/// At a target of 0.95 or more, a probe takes in this many rows however few would do: they cost microseconds.
const FREE_ROWS: f64 = 2048.0;

#[derive(Clone, Debug)]
pub struct Search {
    pub read: Read,
    pub ask: Ask,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ask {
    pub index: Arc<IndexDef>,
    pub vectors: Vectors,
    pub goal: Goal,
    /// For one vector: the goal counts the groups of rows that agree in these columns, and each group's nearest row is
    /// returned. So may other rows be.
    pub groups: Option<Arc<[usize]>>,
    pub width: Width,
    pub device: Device,
    /// Each vector's rows come nearest first. Otherwise they come in stored order, which is cheaper for many.
    pub ordered: bool,
}

/// One or more finite vectors of one dimension. A dimension of zero stands for NULL, whose distances are all NULL.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vectors {
    pub floats: Arc<[f32]>,
    pub count: usize,
}

impl Vectors {
    pub fn one(floats: Arc<[f32]>) -> Self {
        Self { floats, count: 1 }
    }

    pub fn dim(&self) -> usize {
        self.floats.len() / self.count
    }

    pub fn get(&self, number: usize) -> &[f32] {
        &self.floats[number * self.dim()..][..self.dim()]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Goal {
    /// Keep the nearest `k`. If fewer rows have a vector, rows without one make up the number.
    pub k: Option<usize>,
    /// Also keep the rows tied with the last, for a later sort key to choose from.
    pub keep_ties: bool,
    /// Keep only rows at most this far away. The search is then exact.
    pub radius: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Width {
    /// At least this many lists.
    Lists(usize),
    Recall {
        target: f64,
        /// `None` until the index has been calibrated.
        measured: Option<Arc<Widths>>,
        /// How many times more rows the whole search has than this backend's part of it.
        spread: f64,
        /// No partition or bucket has been pruned, and there is no filter.
        is_whole: bool,
    },
}

/// The rows that a probe is for.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub nlist: usize,
    pub dim: usize,
    /// In the lists, and those of them that count and pass the filter.
    pub rows: u64,
    pub qualifying: u64,
}

impl Width {
    /// The lists to probe first, and whether that rests on a measurement.
    pub fn lists(&self, k: Option<usize>, Extent { nlist, dim, rows, qualifying }: Extent) -> (usize, bool) {
        let (target, measured, spread, k) = match (self, k) {
            (Self::Lists(lists), _) => return (*lists, false),
            (Self::Recall { target, measured, spread, .. }, Some(k)) => (*target, measured, *spread, k),
            (Self::Recall { .. }, None) => return (nlist, false),
        };
        let is_small = rows <= k.saturating_mul(ROWS_PER_NEIGHBOUR).saturating_add(EXACT_ROWS_MAX) as u64;
        // How many times fewer neighbours may be missed than at 0.95.
        let strictness = 0.05 / (1.0 - target);
        match measured {
            _ if is_small || target > RECALLS[RECALLS.len() - 1] => (nlist, false),
            Some(widths) => {
                let free = FREE_ROWS * strictness.min(1.0) * nlist as f64 / (rows as f64 * spread);
                (widths.lists(k, qualifying as f64 * spread, nlist).max(free as usize).min(nlist), true)
            }
            None => {
                let lists = hearth_index::default_nprobe(nlist, rows, dim, k) as f64 * strictness.powf(0.7);
                ((lists.round() as usize).clamp(1, nlist), false)
            }
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Device {
    /// The GPU, if there is one and it should be faster.
    #[default]
    Auto,
    Cpu,
    Gpu,
}

impl Device {
    pub const ALL: [Self; 3] = [Self::Auto, Self::Cpu, Self::Gpu];

    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Cpu => "cpu",
            Self::Gpu => "gpu",
        }
    }
}

/// What a backend searches with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceReport {
    /// The GPU while it works, and otherwise the CPU's kernel.
    pub name: String,
    /// Why it is not the GPU.
    pub trouble: Option<String>,
    /// Also true of one that has failed.
    pub has_gpu: bool,
    /// Of indexes, in memory and on the GPU.
    pub cached_bytes: u64,
    pub resident_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Searched {
    /// Changes when the backend restarts or forgets lists.
    pub run: u64,
    /// The most searched first.
    pub tablets: Vec<(IndexId, TabletId)>,
}
