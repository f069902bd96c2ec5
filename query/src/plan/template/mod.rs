//! A single-table top-k, compiled so that running it with another vector, or other values in its filter's equalities,
//! needs no planning, which takes many times as long as the search.
//! A template is immutable, and makes the same backend calls as the general plan.

mod equalities;
mod fit;
mod subquery;

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, RecordBatch, UInt32Array},
    compute::{concat_batches, take_record_batch},
    datatypes::{Float64Type, SchemaRef},
};
use datafusion::{
    common::tree_node::{TreeNode, TreeNodeRecursion},
    logical_expr::LogicalPlan,
    physical_plan::ExecutionPlan,
    sql::sqlparser::ast::SetExpr,
};
use futures::{TryStreamExt, future::try_join_all};
use hearth_catalog::{Catalog, Role, Table};
use hearth_rpc::{Ask, Backends, Filter, Goal, Read, Retry, Search, Vectors};
use hearth_types::{IndexDef, PartitionId, Result, TableDef, TabletId, vector};

pub(super) use self::fit::depends_only_on_vector;
use self::{equalities::Equalities, fit::offset, subquery::Subquery};
use super::{
    LateWarnings, ResultColumn, Scope, Tuning,
    exec::ReadExec,
    labels::{Labels, label_from_text},
    origin::Origin,
    prune::prune,
    route::{self, Width},
    use_index::Call,
};
use crate::{
    functions::Measure,
    statement::parse_query,
    text::{KeyLiteral, Shape, VectorText, clean, select_item_texts},
};

/// A template's result is not streamed.
const K_MAX: usize = 1024;

enum Output {
    /// A position among the columns read.
    Column(usize),
    Distance(Measure),
}

pub struct Template {
    table: Arc<TableDef>,
    /// The only ones to read. None for all.
    partitions: Vec<PartitionId>,
    tablets: Vec<TabletId>,
    read_columns: Arc<[usize]>,
    filter: Option<Arc<Filter>>,
    /// Set to make the filter, and so the tablets, anew for each run.
    equalities: Option<Equalities>,
    subquery: Option<Subquery>,
    index: Arc<IndexDef>,
    goal: Goal,
    offset: usize,
    outputs: Vec<Output>,
    schema: SchemaRef,
    columns: Arc<[ResultColumn]>,
    /// The outputs whose label has the vector in it.
    relabelled: Vec<usize>,
}

/// The table as it is in the catalog, unless it has been altered or dropped.
fn unaltered<'a>(catalog: &'a Catalog, def: &Arc<TableDef>) -> Option<&'a Table> {
    catalog.tables.get(&def.id).filter(|table| Arc::ptr_eq(&table.def, def))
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
            leaf = plan.downcast_ref::<ReadExec>().map(|exec| (exec.read.clone(), exec.source.clone()));
            Ok(TreeNodeRecursion::Continue)
        };
        physical.apply(find_leaf).ok()?;
        let (read, source) = leaf?;
        let search = source.search?;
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
            partitions: source.partitions,
            filter: read.filter,
            equalities: None,
            subquery: None,
            index: search.index,
            goal: search.goal,
            schema: physical.schema(),
            columns: columns.clone(),
            relabelled: labels.as_written.clone(),
        })
    }

    /// Fits it to its statement's text, and gives the key to cache it by. That leaves out the literals of the equalities,
    /// if the template can take others.
    pub fn fitted(mut self, sql: &str, shape: &Shape, scope: &Scope) -> Option<(String, Self)> {
        let parse = |sql| parse_query(&clean(sql).ok()?.sql).ok();
        if let VectorText::Subquery(subquery) = shape.vector {
            self.subquery = Some(Subquery::compile(&*parse(subquery)?, scope)?);
        }
        let Some(general) = shape.without_literals() else {
            return self.subquery.is_none().then(|| (shape.key.clone(), self));
        };
        let own = general.literals.len().checked_sub(self.subquery_literals())?;
        if own > 0 {
            let equalities = |filter| {
                let query = parse(sql)?;
                let SetExpr::Select(select) = query.body.as_ref() else { return None };
                Equalities::of_condition(&self.table, select.selection.as_ref()?, filter)
            };
            let takes_these = |it: &Equalities| it.bind(&general.literals[..own]).is_some();
            self.equalities = self.filter.as_ref().and_then(equalities).filter(takes_these);
            if self.equalities.is_none() {
                return self.subquery.is_none().then(|| (shape.key.clone(), self));
            }
        }
        Some((general.key, self))
    }

    fn subquery_literals(&self) -> usize {
        self.subquery.as_ref().map_or(0, |subquery| subquery.equalities.count())
    }

    /// Those that it reads.
    pub fn tables(&self) -> impl Iterator<Item = &TableDef> {
        [&*self.table].into_iter().chain(self.subquery.iter().map(|subquery| &*subquery.table))
    }

    /// `None`, here and below, leaves the statement to the planner.
    pub async fn vector(
        &self,
        backends: &Backends,
        catalog: &Catalog,
        text: VectorText<'_>,
        literals: &[KeyLiteral<'_>],
    ) -> Option<Arc<[f32]>> {
        let vector = match (text, &self.subquery) {
            (VectorText::Literal(text), None) => vector::parse(text).ok(),
            (VectorText::Subquery(_), Some(subquery)) => {
                let first = literals.len().checked_sub(self.subquery_literals())?;
                subquery.run(backends, catalog, &literals[first..]).await
            }
            _ => None,
        };
        vector.map(Into::into)
    }

    /// `None` when the table has been altered, or the vector or a literal does not suit it.
    pub fn bind(
        &self,
        catalog: &Catalog,
        vector: Arc<[f32]>,
        literals: &[KeyLiteral],
        tuning: Tuning,
    ) -> Option<Search> {
        let table = unaltered(catalog, &self.table)
            .filter(|table| table.fixed_dim(self.index.field) == Some(vector.len() as u32))?;
        let tablets = |ids: &[TabletId]| ids.iter().map(|id| table.tablets[id].clone()).collect();
        let (tablets, filter) = match &self.equalities {
            None => (tablets(&self.tablets), self.filter.clone()),
            Some(equalities) => {
                let filter = equalities.bind(literals.get(..equalities.count())?)?;
                (tablets(&prune(&self.table, &self.partitions, Some(&filter)).ok()?), Some(filter))
            }
        };
        let read = Read::new(self.table.clone(), tablets, self.read_columns.clone(), filter);
        let (index, vectors, width) = (self.index.clone(), Vectors::one(vector), tuning.width(table, &self.index));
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
