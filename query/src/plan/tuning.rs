//! A session's settings for vector search, and what they come to for one table.

use std::{fmt, sync::Arc};

use hearth_catalog::Table;
use hearth_rpc::{Device, Extent, Goal, ReadStats, Width};
use hearth_types::{IndexDef, Tablet};
use parking_lot::Mutex;

use crate::statement::Warning;

const LATE_WARNINGS_MAX: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// Without one, the width follows the recall target.
    pub nprobe: Option<usize>,
    pub recall_target: f64,
    pub device: Device,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { nprobe: None, recall_target: 0.95, device: Device::Auto }
    }
}

/// The rows of some tablets that an index has lists for.
pub(super) fn indexed(table: &Table, index: &IndexDef, tablets: &[Arc<Tablet>]) -> Extent {
    let lists = || tablets.iter().flat_map(|tablet| &tablet.segments).filter_map(|segment| segment.index(index.id));
    let rows = lists().map(|lists| u64::from(lists.vectors)).sum();
    let nlist = lists().map(|lists| lists.centroids.nlist as usize).max().unwrap_or(1);
    Extent { nlist, dim: table.fixed_dim(index.field).unwrap_or(1) as usize, rows, qualifying: rows }
}

impl Tuning {
    pub fn width(&self, table: &Table, index: &IndexDef) -> Width {
        let target = self.recall_target;
        let measured = || table.calibrations.get(&index.id)?.widths(target).map(Arc::new);
        self.nprobe
            .map_or_else(|| Width::Recall { target, measured: measured(), spread: 1.0, is_whole: false }, Width::Lists)
    }

    /// For EXPLAIN. `extent` knows nothing of a filter, which can only widen the probe.
    pub(super) fn describe(&self, width: &Width, goal: Goal, extent: Extent, is_filtered: bool) -> impl fmt::Display {
        let ((lists, is_measured), target) = (width.lists(goal.k, extent), self.recall_target);
        let basis = match lists >= extent.nlist {
            true => "exact",
            false if is_measured => "calibrated",
            false => "not calibrated yet",
        };
        let widened = if is_filtered && lists < extent.nlist { ", and widened for the filter" } else { "" };
        match (goal.radius, self.nprobe) {
            (Some(radius), _) => format!("radius={} (exact)", radius as f32),
            (None, Some(nprobe)) => format!("nprobe={nprobe}"),
            (None, None) => format!("nprobe={lists} of {} (recall target {target}, {basis}{widened})", extent.nlist),
        }
    }
}

/// Warnings that arise while a statement's rows are read.
#[derive(Clone, Debug, Default)]
pub struct LateWarnings(Arc<Mutex<Vec<Warning>>>);

impl LateWarnings {
    pub(super) fn note(&self, stats: &ReadStats) {
        let Some(message) = &stats.warning else { return };
        let mut warnings = self.0.lock();
        if warnings.len() < LATE_WARNINGS_MAX && !warnings.iter().any(|known| known.message == *message) {
            warnings.push(Warning::new(message.clone()));
        }
    }

    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    pub fn take(&self) -> Vec<Warning> {
        std::mem::take(&mut self.0.lock())
    }
}
