//! Reads a few pages of each table, to learn how many rows its filter keeps and how many values its keys have.
//! Nothing is stored, so nothing goes stale, and a filter of any kind can be judged.

use std::collections::{HashMap, HashSet};

use datafusion::{
    catalog::TableProvider,
    common::{
        hash_utils::{RandomState, create_hashes},
        tree_node::{TreeNode, TreeNodeRecursion},
    },
    execution::SessionState,
    logical_expr::{Expr, LogicalPlan, TableScan},
};
use futures::{StreamExt, TryStreamExt, stream};
use hearth_rpc::{Chunk, Read, Share};
use hearth_types::{FieldId, TableId};
use parking_lot::Mutex;

use crate::plan::{
    exec::ReadExec,
    origin::{Origin, table_read},
    table::TableRead,
};

const FILTER_TURNS: u64 = 8;
/// For each of the two samples of a key.
const KEY_TURNS: u64 = 2;
const COUNTS_MAX: usize = 4096;

/// By column, and by the logarithm of the table's rows. So a count is taken again when the table has doubled.
pub(super) type DistinctCounts = Mutex<HashMap<(TableId, FieldId, u32), f64>>;

#[derive(Default)]
pub(super) struct Samples {
    rows: HashMap<(usize, Vec<Expr>), f64>,
    distinct: HashMap<(TableId, usize), f64>,
}

fn identity(scan: &TableScan) -> (usize, Vec<Expr>) {
    (std::sync::Arc::as_ptr(&scan.source).addr(), scan.filters.clone())
}

/// The table's column that a key is, or is converted from.
pub(super) fn stored<'a>(key: &'a Expr, input: &'a LogicalPlan) -> Option<(&'a TableRead, usize)> {
    let mut origin = Origin::of(key, vec![input]);
    while let Origin::Computed(Expr::Cast(cast), inputs) = origin {
        origin = Origin::of(&cast.expr, inputs);
    }
    origin.stored()
}

impl Samples {
    pub fn rows(&self, scan: &TableScan) -> Option<f64> {
        self.rows.get(&identity(scan)).copied()
    }

    /// Among all the table's rows.
    pub fn distinct(&self, read: &TableRead, column: usize) -> Option<f64> {
        self.distinct.get(&(read.table.def.id, column)).copied()
    }
}

/// `None` if the plan reads anything but hot tables, or a sample fails. The query itself will then say why.
pub(super) async fn take(plan: &LogicalPlan, state: &SessionState, counts: &DistinctCounts) -> Option<Samples> {
    let (mut scans, mut keys, mut samples) = (Vec::new(), Vec::new(), Samples::default());
    let visited = plan.apply(|plan| {
        match plan {
            LogicalPlan::TableScan(scan) => scans.push(scan),
            LogicalPlan::Join(join) => keys.extend(
                join.on.iter().flat_map(|(left, right)| [stored(left, &join.left), stored(right, &join.right)]),
            ),
            LogicalPlan::Aggregate(step) => keys.extend(step.group_expr.iter().map(|key| stored(key, &step.input))),
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    });
    visited.ok()?;
    for scan in scans {
        let read = table_read(scan).filter(|read| read.changes.is_none())?;
        if read.table.tablets.values().flat_map(|tablet| &tablet.segments).any(|segment| segment.cooled.is_some()) {
            return None;
        }
        samples.rows.insert(identity(scan), rows_kept(read, &scan.filters, state).await?);
    }
    for (read, column) in keys.into_iter().flatten() {
        let def = &read.table.def;
        let key = (def.id, def.column_at(column).id, read.table.rows().max(1).ilog2());
        let known = counts.lock().get(&key).copied();
        let count = match known {
            Some(count) => count,
            None => distinct(read, column, state).await?,
        };
        let mut counts = counts.lock();
        if counts.len() >= COUNTS_MAX {
            counts.clear();
        }
        counts.insert(key, count);
        samples.distinct.insert((def.id, column), count);
    }
    Some(samples)
}

/// About `turns` pages from all over the table. Samples at different `offset`s, from 0 to 1, lie apart.
async fn sample(leaf: &ReadExec, read: &Read, turns: u64, offset: f64) -> Option<Vec<Chunk>> {
    let parts = leaf.parts.iter().map(|part| {
        let count = (part.rows / (Share::TURN_ROWS * turns.div_ceil(leaf.parts.len() as u64))).max(1) as usize;
        let read = Read { tablets: part.tablets.clone(), ..read.clone() };
        leaf.source.backends.get(part.node).scan(read, Share { number: (count as f64 * offset) as usize, count })
    });
    stream::iter(parts.collect::<Vec<_>>()).flatten().try_collect().await.ok()
}

fn rows_in(chunks: &[Chunk]) -> f64 {
    chunks.iter().map(|chunk| chunk.batch.num_rows() as f64).sum()
}

async fn rows_kept(table: &TableRead, filters: &[Expr], state: &SessionState) -> Option<f64> {
    let plan = table.scan(state, Some(&Vec::new()), filters, None).await.ok()?;
    let leaf = plan.downcast_ref::<ReadExec>()?;
    let rows = leaf.read.rows() as f64;
    if let Some(search) = &table.search {
        return Some(search.goal.k.map_or(rows, |k| rows.min(k as f64)));
    }
    if filters.is_empty() {
        return Some(rows);
    }
    let seen = rows_in(&sample(leaf, &Read { filter: None, ..leaf.read.clone() }, FILTER_TURNS, 0.5).await?);
    let passed = sample(leaf, &leaf.read, FILTER_TURNS, 0.5).await?;
    // The rows that pass may lie together, between the pages that were looked at.
    let is_clustered = seen < rows && passed.iter().any(|chunk| chunk.stats.pages_pruned > 0);
    let least = if is_clustered { rows.min(Share::TURN_ROWS as f64) / 2.0 } else { 0.0 };
    Some(least.max(rows * rows_in(&passed).max(0.5) / seen.max(1.0)))
}

/// Two samples that share few values come from many. If they share none, each value is taken to lie in one place.
async fn distinct(table: &TableRead, column: usize, state: &SessionState) -> Option<f64> {
    let whole = TableRead { search: None, partitions: Vec::new(), ..table.clone() };
    let plan = whole.scan(state, Some(&vec![column]), &[], None).await.ok()?;
    let (leaf, mut values, mut seen) = (plan.downcast_ref::<ReadExec>()?, [HashSet::new(), HashSet::new()], 0.0);
    for (values, offset) in values.iter_mut().zip([0.25, 0.75]) {
        let chunks = sample(leaf, &leaf.read, KEY_TURNS, offset).await?;
        seen += rows_in(&chunks);
        for Chunk { batch, .. } in chunks {
            let mut hashes = vec![0; batch.num_rows()];
            create_hashes(batch.columns(), &RandomState::default(), &mut hashes).ok()?;
            values.extend(hashes);
        }
    }
    let [first, second] = &values;
    let (shared, sizes) = (first.intersection(second).count() as f64, [first.len() as f64, second.len() as f64]);
    let found = sizes[0] + sizes[1] - shared;
    let if_apart = found * leaf.read.rows() as f64 / seen.max(1.0);
    Some(if_apart.min(sizes[0] * sizes[1] / shared).max(found).max(1.0))
}
