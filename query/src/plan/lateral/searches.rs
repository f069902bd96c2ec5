//! Finds the nearest rows for a batch of outer rows. Those that give the filter the same values share one search.
//!
//! A filter such as `t.id <> q.id` differs for each outer row, and passes nearly every row. So unless it asks for
//! equal values, all the outer rows first share a search for some more rows than they need, and test those.

use std::{collections::BTreeMap, sync::Arc};

use arrow::{
    array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, UInt32Array},
    compute::{concat_batches, take},
    datatypes::{DataType, Field, Float64Type, Schema, SchemaRef, UInt32Type},
    row::{RowConverter, SortField},
};
use datafusion::{
    common::{DFSchema, ScalarValue},
    logical_expr::{BinaryExpr, Expr, Operator, lit, utils::split_conjunction},
};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use hearth_rpc::{Goal, Read, Vectors};
use hearth_types::{Result, vector};

use super::{node::Spec, replace};
use crate::{
    from_datafusion,
    functions::same_dim,
    plan::{
        leaf::Counters,
        prune::prune,
        route::{self, Width},
        table::{IndexSearch, compile_filter},
    },
    rows::to_vectors,
};

const SEARCHES_AT_ONCE: usize = 8;
/// With no more different filters than this, each gets its own search at once.
const FILTERS_MAX: usize = 2;
/// A shared search asks for twice the rows needed, and this many more.
const SPARE_ROWS: usize = 8;

pub(super) struct Searches {
    pub spec: Arc<Spec>,
    pub counters: Counters,
}

pub(super) struct Matches {
    /// Columns of the table, and then the distance.
    pub rows: RecordBatch,
    /// For each outer row, its positions in `rows`, nearest first.
    pub of_outer: Vec<Vec<u32>>,
}

/// Outer rows whose vectors have one dimension, and a filter for them.
struct Group {
    outer: Vec<usize>,
    filter: Option<Expr>,
}

/// The first `k` of some rows that are in order, with those that tie with the last if the goal wants them.
fn kept(rows: &[u32], distance: impl Fn(u32) -> f64, goal: Goal) -> usize {
    let k = goal.k.unwrap_or(usize::MAX).min(rows.len());
    k + rows[k..].iter().take_while(|&&row| goal.keep_ties && distance(row) == distance(rows[k - 1])).count()
}

fn distance_in(rows: &RecordBatch) -> impl Fn(u32) -> f64 + Copy {
    let distances = rows.column(rows.num_columns() - 1).as_primitive::<Float64Type>();
    move |row| if distances.is_valid(row as usize) { distances.value(row as usize) } else { f64::INFINITY }
}

impl Searches {
    pub async fn run(&self, outer: &RecordBatch) -> Result<Matches> {
        let spec = &*self.spec;
        let inputs =
            spec.consumed.iter().map(|name| outer.schema_ref().index_of(name)).collect::<Result<Vec<_>, _>>()?;
        let parameters = outer.project(&inputs[1..])?;
        let vectors = self.vectors(outer.column(inputs[0]))?;
        let (mut batches, mut of_outer) = (Vec::new(), vec![Vec::new(); outer.num_rows()]);
        let mut rows_before = 0;
        let mut keep = |outer: &[usize], found: Matches| {
            for (&row, found) in outer.iter().zip(found.of_outer) {
                of_outer[row] = found.into_iter().map(|row| rows_before + row).collect();
            }
            rows_before += found.rows.num_rows() as u32;
            batches.push(found.rows);
        };

        let mut groups = group(&vectors, parameters.columns())?;
        if let Some(filter) = spec.correlated.as_ref().filter(|it| groups.len() > FILTERS_MAX && !asks_for_equal(it)) {
            let mut is_done = vec![false; outer.num_rows()];
            for outer in group(&vectors, &[])? {
                let (done, found) = self.test_nearest(outer, &vectors, filter, &parameters).await?;
                done.iter().for_each(|&row| is_done[row] = true);
                keep(&done, found);
            }
            groups.iter_mut().for_each(|outer| outer.retain(|&row| !is_done[row]));
            groups.retain(|outer| !outer.is_empty());
        }
        let search = |outer: Vec<usize>| {
            let (vectors, parameters) = (&vectors, &parameters);
            async move {
                let group = Group { filter: self.filter_for(parameters, outer[0])?, outer };
                self.search(&group, vectors, &spec.columns, spec.goal).await.map(|found| (group.outer, found))
            }
        };
        let mut searches = stream::iter(groups).map(search).buffer_unordered(SEARCHES_AT_ONCE).boxed();
        while let Some((outer, found)) = searches.try_next().await? {
            keep(&outer, found);
        }
        Ok(Matches { rows: concat_batches(&self.schema(&spec.columns), &batches)?, of_outer })
    }

    fn vectors(&self, column: &ArrayRef) -> Result<ListArray> {
        let Spec { function, source, index, .. } = &*self.spec;
        let vectors = to_vectors(column, true).map_err(|bad| bad.error.context(function.name))?;
        let stored = source.table.dims.get(&index.field).and_then(|dims| dims.uniform());
        let dim = source.table.fixed_dim(index.field).or(stored);
        for vector in (0..vectors.len()).filter_map(|row| vector::at(&vectors, row)) {
            let checked = same_dim(dim.map_or(vector.len().max(1), |dim| dim as usize), vector.len());
            checked.map_err(|error| {
                error.context(format_args!("Column '{}'", source.table.def.column(index.field).name))
            })?;
        }
        Ok(vectors)
    }

    fn schema(&self, columns: &[usize]) -> SchemaRef {
        let fields = columns.iter().map(|&column| self.spec.source.table.def.column_at(column).field());
        Arc::new(Schema::new(Vec::from_iter(fields.chain([Field::new("distance", DataType::Float64, true)]))))
    }

    /// The whole filter, with an outer row's values in it.
    fn filter_for(&self, parameters: &RecordBatch, row: usize) -> Result<Option<Expr>> {
        let mut correlated = self.spec.correlated.clone();
        let bind = |expr: &Expr| {
            let values = expr.try_as_col().and_then(|column| parameters.column_by_name(&column.name));
            values.map(|values| ScalarValue::try_from_array(values, row).map(lit)).transpose()
        };
        correlated.iter_mut().try_for_each(|filter| replace(filter, bind)).map_err(from_datafusion)?;
        Ok(self.spec.shared.clone().into_iter().chain(correlated).reduce(Expr::and))
    }

    async fn search(&self, group: &Group, vectors: &ListArray, columns: &[usize], goal: Goal) -> Result<Matches> {
        let Spec { engine, started, source, index, .. } = &*self.spec;
        let (table, schema) = (&source.table, source.table.def.schema());
        let compile = || {
            let simplify = |filter| engine.simplify(filter, Arc::new(DFSchema::try_from(schema.clone())?), *started);
            let filter = group.filter.clone().map(simplify).transpose()?.filter(|filter| *filter != lit(true));
            compile_filter(engine.state.as_ref(), schema.clone(), filter.as_slice())
        };
        let filter = compile().map_err(from_datafusion)?;
        let tablets = prune(&table.def, &source.partitions, filter.as_deref())?;
        let tablets: Vec<_> = tablets.iter().map(|id| table.tablets[id].clone()).collect();
        let parts = route::assign(&source.pin, table, &tablets, &source.backends, Width::Narrow)?;
        let read = Read::new(table.def.clone(), tablets, columns.into(), filter);
        let floats: Vec<_> = group.outer.iter().filter_map(|&row| vector::at(vectors, row)).collect();
        let vectors = Vectors { floats: floats.concat().into(), count: group.outer.len() };
        let search = source.search_of(read, &IndexSearch { index: index.clone(), vectors, goal, groups: None }, true);
        let calls: Vec<_> =
            parts.iter().map(|part| (source.backends.get(part.node), part.of(table, &search))).collect();
        let calls = calls
            .into_iter()
            .map(|(backend, search)| async move { backend.search(search).await?.try_collect::<Vec<_>>().await });
        let chunks = try_join_all(Vec::from_iter(calls)).await?;

        let (schema, mut batches, mut of_outer) =
            (self.schema(columns), Vec::new(), vec![Vec::new(); group.outer.len()]);
        let mut positions = 0..;
        for chunk in chunks.into_iter().flatten() {
            self.counters.count(&chunk.stats);
            source.warnings.note(&chunk.stats);
            let (found, numbers) = chunk.batch.columns().split_at(columns.len() + 1);
            let numbers = numbers.first().map(|numbers| numbers.as_primitive::<UInt32Type>());
            for (row, position) in (0..chunk.batch.num_rows()).zip(&mut positions) {
                of_outer[numbers.map_or(0, |numbers| numbers.value(row) as usize)].push(position);
            }
            batches.push(RecordBatch::try_new(schema.clone(), found.to_vec())?);
        }
        let rows = concat_batches(&schema, &batches)?;
        for found in of_outer.iter_mut().filter(|_| parts.len() > 1) {
            let distance = distance_in(&rows);
            found.sort_by(|&a, &b| distance(a).total_cmp(&distance(b)));
            found.truncate(kept(found, distance, goal));
        }
        Ok(Matches { rows, of_outer })
    }

    /// Returns the outer rows that need nothing more, and their matches.
    async fn test_nearest(
        &self,
        outer: Vec<usize>,
        vectors: &ListArray,
        filter: &Expr,
        parameters: &RecordBatch,
    ) -> Result<(Vec<usize>, Matches)> {
        let Spec { engine, started, source, shared, columns: wanted, goal, .. } = &*self.spec;
        let (table, mut columns) = (source.table.def.schema(), wanted.clone());
        let tested = filter.column_refs().into_iter().filter_map(|column| table.index_of(&column.name).ok());
        columns.extend(tested.filter(|column| !wanted.contains(column)));
        let k = goal.k.unwrap_or(usize::MAX);
        let asked = k.saturating_mul(2).saturating_add(SPARE_ROWS);
        let group = Group { outer, filter: shared.clone() };
        let Matches { rows, of_outer } =
            self.search(&group, vectors, &columns, Goal { k: Some(asked), keep_ties: false, ..*goal }).await?;

        let owners = group.outer.iter().zip(&of_outer).flat_map(|(&row, found)| found.iter().map(move |_| row as u32));
        let owners = UInt32Array::from_iter_values(Vec::from_iter(owners));
        let order = UInt32Array::from(of_outer.concat());
        let sides = [(&rows, columns.len(), &order), (parameters, parameters.num_columns(), &owners)];
        let (mut fields, mut arrays) = (Vec::new(), Vec::new());
        for (batch, width, picks) in sides {
            fields.extend(batch.schema_ref().fields()[..width].iter().cloned());
            arrays.extend(batch.columns()[..width].iter().map(|column| take(column, picks, None)));
        }
        let pairs = RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays.into_iter().collect::<Result<_, _>>()?)?;
        let test = || {
            let schema = Arc::new(DFSchema::try_from(pairs.schema())?);
            let filter = engine.simplify(filter.clone(), schema.clone(), *started)?;
            engine.state.create_physical_expr(filter, &schema)?.evaluate(&pairs)?.into_array(pairs.num_rows())
        };
        let passed = test().map_err(from_datafusion)?;
        let mut passed = passed.as_boolean_opt().into_iter().flatten().map(|passed| passed == Some(true));

        let (distance, mut done, mut matches) = (distance_in(&rows), Vec::new(), Vec::new());
        for (row, found) in group.outer.into_iter().zip(of_outer) {
            let mut passing: Vec<_> = found.iter().copied().filter(|_| passed.next() == Some(true)).collect();
            let is_enough =
                || passing.len() >= k && (!goal.keep_ties || distance(passing[k - 1]) < distance(found[asked - 1]));
            if found.len() < asked || is_enough() {
                passing.truncate(kept(&passing, distance, *goal));
                done.push(row);
                matches.push(passing);
            }
        }
        let projection: Vec<_> = (0..wanted.len()).chain([columns.len()]).collect();
        Ok((done, Matches { rows: rows.project(&projection)?, of_outer: matches }))
    }
}

fn asks_for_equal(filter: &Expr) -> bool {
    split_conjunction(filter).iter().any(|it| matches!(it, Expr::BinaryExpr(BinaryExpr { op: Operator::Eq, .. })))
}

/// The rows, by their vectors' dimension and their values.
fn group(vectors: &ListArray, values: &[ArrayRef]) -> Result<Vec<Vec<usize>>> {
    let dims = (0..vectors.len()).map(|row| vector::at(vectors, row).map_or(0, |vector| vector.len() as u32));
    let columns = [&[Arc::new(UInt32Array::from_iter_values(dims)) as ArrayRef], values].concat();
    let converter =
        RowConverter::new(columns.iter().map(|column| SortField::new(column.data_type().clone())).collect())?;
    let (keys, mut groups) = (converter.convert_columns(&columns)?, BTreeMap::<_, Vec<_>>::new());
    keys.iter().enumerate().for_each(|(row, key)| groups.entry(key).or_default().push(row));
    Ok(groups.into_values().collect())
}
