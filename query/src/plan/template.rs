//! A single-table top-k, compiled so that running it with another vector needs no planning: planning takes many
//! times as long as the search. A template is immutable, and makes the same backend calls as the general plan.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, RecordBatch, UInt32Array},
    compute::{concat_batches, take_record_batch},
    datatypes::{Float64Type, SchemaRef},
};
use datafusion::{
    common::tree_node::{TreeNode, TreeNodeRecursion},
    logical_expr::{Expr, FetchType, LogicalPlan, SkipType, Volatility},
    physical_plan::ExecutionPlan,
};
use futures::{TryStreamExt, future::try_join_all};
use hearth_catalog::{Catalog, Role};
use hearth_rpc::{Ask, Backends, Filter, Goal, Read, Retry, Search, Vectors};
use hearth_types::{IndexDef, Result, TableDef, TabletId, vector};

use super::{
    LateWarnings, ResultColumn, Tuning,
    distances::calls_distance,
    exec::ReadExec,
    labels::{Labels, label_from_text},
    origin::Origin,
    route::{self, Width},
    use_index::Call,
};
use crate::{
    functions::{Distance, Measure},
    text::select_item_texts,
};

/// A template's result is not streamed.
const K_MAX: usize = 1024;

enum Output {
    /// A position among the columns read.
    Column(usize),
    Distance(Measure),
}

pub struct Template {
    pub table: Arc<TableDef>,
    tablets: Vec<TabletId>,
    read_columns: Arc<[usize]>,
    filter: Option<Arc<Filter>>,
    index: Arc<IndexDef>,
    goal: Goal,
    offset: usize,
    outputs: Vec<Output>,
    schema: SchemaRef,
    columns: Arc<[ResultColumn]>,
    /// The outputs whose label has the vector in it.
    relabelled: Vec<usize>,
}

/// Whether planning, before the optimiser folds anything, has nothing to depend on but the text, and uses each vector
/// only to measure a column's distance from it.
pub(super) fn depends_only_on_vector(plan: &LogicalPlan) -> bool {
    let varies = |expr: &Expr| match (Distance::called_by(expr), expr) {
        (Some((_, [Expr::Column(_), Expr::Literal(..), ..] | [Expr::Literal(..), Expr::Column(_), ..])), _) => false,
        (Some(_), _) => true,
        (_, Expr::ScalarFunction(call)) => call.func.signature().volatility != Volatility::Immutable,
        (_, expr) => {
            matches!(expr, Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_) | Expr::SetComparison(_))
        }
    };
    let is_unfit = |plan: &LogicalPlan| match plan {
        LogicalPlan::Filter(filter) if calls_distance(&filter.predicate) => Ok(true),
        // Below a subquery, a column could be a constant, or a filter could be on a distance by its alias.
        LogicalPlan::Filter(filter) if !is_table(&filter.input) => Ok(true),
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::TableScan(_) => Ok(!is_table(plan)),
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Sort(_) | LogicalPlan::Limit(_) => {
            Ok(plan.expressions().iter().any(|expr| expr.exists(|expr| Ok(varies(expr))).unwrap_or(true)))
        }
        _ => Ok(true),
    };
    plan.exists(is_unfit).is_ok_and(|unfit| !unfit)
}

fn is_table(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::SubqueryAlias(alias) => matches!(*alias.input, LogicalPlan::TableScan(_)),
        other => matches!(other, LogicalPlan::TableScan(_)),
    }
}

/// The rows that the plan skips, if all that it does above its one sort is to project and to keep the rest of `k`.
fn offset(plan: &LogicalPlan, k: usize) -> Option<usize> {
    match plan {
        LogicalPlan::Projection(projection) => offset(&projection.input, k),
        LogicalPlan::Limit(limit) => {
            let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
                (limit.get_skip_type().ok()?, limit.get_fetch_type().ok()?)
            else {
                return None;
            };
            (fetch?.checked_add(skip)? == k && offset(&limit.input, k)? == 0).then_some(skip)
        }
        LogicalPlan::Sort(sort) => {
            let sorts_again = sort.input.exists(|plan| Ok(matches!(plan, LogicalPlan::Sort(_)))).ok()?;
            (sort.fetch == Some(k) && !sorts_again).then_some(0)
        }
        _ => None,
    }
}

impl Template {
    pub(super) fn compile(
        logical: &LogicalPlan,
        physical: &Arc<dyn ExecutionPlan>,
        labels: &Labels,
        columns: &Arc<[ResultColumn]>,
    ) -> Option<Self> {
        let mut leaf = None;
        let find_leaf = |plan: &'_ Arc<dyn ExecutionPlan>| {
            leaf = plan.downcast_ref::<ReadExec>().map(|exec| (exec.read.clone(), exec.source.search.clone()));
            Ok(TreeNodeRecursion::Continue)
        };
        physical.apply(find_leaf).ok()?;
        let (read, Some(search)) = leaf? else { return None };
        let k = search.goal.k.filter(|&k| k <= K_MAX && !search.goal.keep_ties && search.goal.radius.is_none())?;
        if labels.has_star() && !labels.as_written.is_empty() {
            return None;
        }
        let mut read_columns = Vec::new();
        let output = |position| match Origin::of_output(logical, position) {
            Origin::Stored(_, column) => {
                read_columns.push(column);
                Some(Output::Column(read_columns.len() - 1))
            }
            computed => {
                let call = Call::at(&computed)?;
                call.search().ok()?.ok()?.0.ranks_like(&search).then_some(Output::Distance(call.function.measure))
            }
        };
        Some(Self {
            outputs: (0..columns.len()).map(output).collect::<Option<_>>()?,
            offset: offset(logical, k)?,
            tablets: read.tablets.iter().map(|tablet| tablet.id).collect(),
            table: read.table,
            read_columns: read_columns.into(),
            filter: read.filter,
            index: search.index,
            goal: search.goal,
            schema: physical.schema(),
            columns: columns.clone(),
            relabelled: labels.as_written.clone(),
        })
    }

    /// `None` when the table has been altered or the vector does not suit it. The planner then has the last word.
    pub fn bind(&self, catalog: &Catalog, vector: &str, tuning: Tuning) -> Option<Search> {
        let table = catalog.tables.get(&self.table.id).filter(|table| Arc::ptr_eq(&table.def, &self.table))?;
        let vector = vector::parse(vector)
            .ok()
            .filter(|vector| table.fixed_dim(self.index.field) == Some(vector.len() as u32))?;
        let read = Read {
            table: self.table.clone(),
            tablets: self.tablets.iter().map(|id| table.tablets[id].clone()).collect(),
            columns: self.read_columns.clone(),
            filter: self.filter.clone(),
            changes: None,
            identities: None,
        };
        let (index, vectors, width) =
            (self.index.clone(), Vectors::one(vector.into()), tuning.width(table, &self.index));
        let ask = Ask { index, vectors, goal: self.goal, groups: None, width, device: tuning.device, ordered: true };
        Some(Search { read, ask })
    }

    /// `catalog` is the one that the search was bound to.
    pub async fn run(
        &self,
        backends: &Backends,
        catalog: &Catalog,
        search: Search,
        warnings: &LateWarnings,
    ) -> Result<Vec<RecordBatch>> {
        let mut retry = Retry::default();
        let nearest = loop {
            match self.nearest(backends, catalog, &search, warnings).await {
                Ok(nearest) => break nearest,
                Err(error) => retry.after(error, &backends.network, catalog.nodes(Role::Backend).collect()).await?,
            }
        };
        let (mut batches, mut skip) = (Vec::with_capacity(1), self.offset);
        for found in nearest {
            let output = |output: &Output| match *output {
                Output::Column(position) => found.column(position).clone(),
                Output::Distance(measure) => {
                    let distances = found.column(self.read_columns.len()).as_primitive::<Float64Type>();
                    Arc::new(distances.unary::<_, Float64Type>(|distance| measure.of_distance(distance))) as ArrayRef
                }
            };
            let batch = RecordBatch::try_new(self.schema.clone(), self.outputs.iter().map(output).collect())?;
            let skipped = skip.min(batch.num_rows());
            skip -= skipped;
            batches.push(if skipped == 0 { batch } else { batch.slice(skipped, batch.num_rows() - skipped) });
        }
        Ok(batches)
    }

    /// The backends' rows, nearest first, with the distance as the last column.
    async fn nearest(
        &self,
        backends: &Backends,
        catalog: &Catalog,
        search: &Search,
        warnings: &LateWarnings,
    ) -> Result<Vec<RecordBatch>> {
        let table = catalog.table_by_id(self.table.id)?;
        let parts = route::assign(catalog, table, &search.read.tablets, backends, Width::Narrow)?;
        let is_one = parts.len() <= 1;
        let found = try_join_all(parts.into_iter().map(|part| async move {
            let chunks = backends.get(part.node).search(part.of(table, search)).await?;
            chunks
                .inspect_ok(|chunk| warnings.note(&chunk.stats))
                .map_ok(|chunk| chunk.batch)
                .try_collect::<Vec<_>>()
                .await
        }));
        let found: Vec<_> = found.await?.into_iter().flatten().collect();
        if is_one {
            return Ok(found);
        }
        let all = concat_batches(found[0].schema_ref(), &found)?;
        let distances = all.column(self.read_columns.len()).as_primitive::<Float64Type>();
        let mut order: Vec<_> = distances.iter().map(|distance| distance.unwrap_or(f64::INFINITY)).zip(0..).collect();
        order.sort_by(|a, b| a.0.total_cmp(&b.0));
        let kept = order.into_iter().take(self.goal.k.unwrap_or(usize::MAX)).map(|(_, row)| row);
        Ok(vec![take_record_batch(&all, &UInt32Array::from_iter_values(kept))?])
    }

    pub fn columns(&self, sql: &str) -> Arc<[ResultColumn]> {
        if self.relabelled.is_empty() {
            return self.columns.clone();
        }
        let (mut columns, texts) = (self.columns.to_vec(), select_item_texts(sql));
        for &position in self.relabelled.iter().filter(|_| texts.len() == self.columns.len()) {
            columns[position].label = label_from_text(texts[position]);
        }
        columns.into()
    }
}
