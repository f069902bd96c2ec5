//! Lets a scan use a vector index.
//!
//! The sort above it stays as it is. The scan is only told which rows can matter, so tie-breakers, OFFSET and
//! whatever else is selected need no special handling.

mod path;
mod sides;

use std::sync::Arc;

use arrow::array::Array;
use datafusion::{
    common::{
        ScalarValue,
        tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion},
    },
    datasource::provider_as_source,
    error::Result,
    logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, Sort, TableScan},
};
use hearth_rpc::{Goal, Vectors};
use hearth_types::{IndexDef, TableDef, vector};

use self::path::{Path, Sides};
pub(super) use self::sides::apply;
use super::{
    origin::{Origin, table_read},
    table::{IndexSearch, TableRead},
};
use crate::{
    error::to_datafusion,
    functions::{Distance, same_dim},
    rows::to_vectors,
    statement::Warning,
};

/// A distance function applied to an indexed column.
pub(super) struct Call<'a> {
    pub function: Distance,
    read: &'a TableRead,
    index: &'a IndexDef,
    /// The other argument.
    query: Origin<'a>,
}

impl<'a> Call<'a> {
    fn new(expr: &'a Expr, origin_of: impl Fn(&'a Expr) -> Origin<'a>) -> Option<Self> {
        let (function, args) = Distance::called_by(expr)?;
        [(0, 1), (1, 0)].into_iter().find_map(|(column, query)| {
            let (read, column) = origin_of(&args[column]).stored().filter(|(read, _)| read.changes.is_none())?;
            let index = read.table.def.index_on(read.table.def.column_at(column).id)?;
            Some(Self { function, read, index, query: origin_of(&args[query]) })
        })
    }

    pub fn at(origin: &Origin<'a>) -> Option<Self> {
        let Origin::Computed(expr, inputs) = origin else { return None };
        Self::new(expr, |arg| Origin::of(arg, inputs.clone()))
    }

    /// The call that `min` or `max` is taken of, and whether it is `max`.
    fn beneath_extreme(origin: &Origin<'a>) -> Option<(Self, bool)> {
        let Origin::Computed(Expr::AggregateFunction(call), inputs) = origin else { return None };
        let ([argument], None) = (&call.params.args[..], &call.params.filter) else { return None };
        let is_max = ["min", "max"].iter().position(|name| *name == call.func.name())? == 1;
        Some((Self::at(&Origin::of(argument, inputs.clone()))?, is_max))
    }

    /// The first one anywhere inside a value.
    fn within(origin: &Origin<'a>) -> Option<Self> {
        let Origin::Computed(expr, inputs) = origin else { return None };
        let mut found = Self::at(origin);
        let _ = expr.apply_children(|child| {
            found = found.take().or_else(|| Self::within(&Origin::of(child, inputs.clone())));
            Ok(TreeNodeRecursion::Continue)
        });
        found
    }

    /// The search that ranks rows as this call does, and whether larger values are nearer; or why there is none.
    pub fn search(&self) -> Result<Result<(IndexSearch, bool), String>> {
        let Distance { name, measure, .. } = self.function;
        if let Some(why) = unsuited(self.function, self.index) {
            return Ok(Err(why));
        }
        let reversed = measure.ranking().is_some_and(|(_, reversed)| reversed);
        let Origin::Computed(Expr::Literal(query, _), _) = self.query else {
            return Ok(Err("the query vector differs from row to row".into()));
        };
        let query = to_vectors(&query.to_array()?, true).map_err(|bad| to_datafusion(bad.error.context(name)))?;
        let Some(query) = vector::at(&query, 0).filter(|_| query.len() == 1) else {
            return Ok(Err("the query vector is NULL".into()));
        };
        if let Some(dim) = self.read.table.fixed_dim(self.index.field) {
            let column = &self.read.table.def.column(self.index.field).name;
            let checked = same_dim(dim as usize, query.len());
            checked.map_err(|error| to_datafusion(error.context(format_args!("Column '{column}'"))))?;
        }
        let (index, vectors) = (Arc::new(self.index.clone()), Vectors::one(query.into()));
        Ok(Ok((IndexSearch { index, vectors, goal: Goal::default(), groups: None }, reversed)))
    }
}

/// Why the index cannot rank rows for the function.
pub(super) fn unsuited(Distance { name, measure, may_use_index }: Distance, index: &IndexDef) -> Option<String> {
    let Some((metric, _)) = measure.ranking().filter(|_| may_use_index) else {
        return Some(format!("{name} is always exact; vector_distance may use the index"));
    };
    (metric != index.metric)
        .then(|| format!("its metric is {}, and the query's is {}", index.metric.name(), metric.name()))
}

pub(super) fn not_used(index: &IndexDef, table: &TableDef, why: &str) -> Warning {
    Warning::new(format!("Vector index '{}' of '{}' is not used: {why}", index.name, table.name))
}

fn rewrite(plan: LogicalPlan, sides: Sides, notes: &mut Vec<Warning>) -> Result<LogicalPlan> {
    let rewritten = plan.transform_down_with_subqueries(|plan| match plan {
        LogicalPlan::Sort(sort) => top_k(sort, sides, notes).map(|sort| Transformed::yes(LogicalPlan::Sort(sort))),
        LogicalPlan::TableScan(scan) => range(scan).map(|scan| Transformed::yes(LogicalPlan::TableScan(scan))),
        other => Ok(Transformed::no(other)),
    });
    rewritten.data()
}

fn with_search(mut scan: TableScan, search: IndexSearch) -> TableScan {
    if let Some(read) = table_read(&scan) {
        scan.source = provider_as_source(Arc::new(TableRead { search: Some(search), ..read.clone() }));
    }
    scan
}

fn top_k(mut sort: Sort, sides: Sides, notes: &mut Vec<Warning>) -> Result<Sort> {
    let keys: Vec<_> = sort.expr.iter().map(|key| Origin::of(&key.expr, vec![&sort.input])).collect();
    let (Some(k), Some(any)) = (sort.fetch, keys.iter().find_map(Call::within)) else { return Ok(sort) };
    let extreme = Call::beneath_extreme(&keys[0]).map(|(call, is_max)| (call, Some(is_max)));
    let outcome = match Call::at(&keys[0]).map(|call| (call, None)).or(extreme) {
        None => Err("the first sort key is not the distance itself, or its least value in a group".into()),
        Some((call, is_max)) => match (call.search()?, &sort.expr[0]) {
            (Err(why), _) => Err(why),
            (Ok((_, reversed)), key) if key.asc == reversed || is_max == Some(!reversed) => {
                Err("the ordering puts the farthest rows first".into())
            }
            (_, key) if key.nulls_first => Err("the ordering puts NULLs first".into()),
            (Ok((search, _)), _) => {
                let goal = Goal { k: Some(k), keep_ties: sort.expr.len() > 1, radius: None };
                let search = IndexSearch { goal, ..search };
                let path = Path { target: call.read, search, is_grouped: is_max.is_some(), filters: Vec::new() };
                let followed = path.follow(&sort.input, sides)?;
                followed.map_err(|obstacle| format!("{obstacle} comes between the table and the ordering"))
            }
        },
    };
    match outcome {
        Ok(input) => sort.input = Arc::new(input),
        Err(_) if has_top_k_of(&sort.input, any.read)? => {}
        Err(why) => notes.push(not_used(any.index, &any.read.table.def, &why)),
    }
    Ok(sort)
}

/// Whether a top-k further down orders the same rows by distance. That one uses the index, or says why not.
fn has_top_k_of(plan: &LogicalPlan, read: &TableRead) -> Result<bool> {
    plan.exists(|plan| {
        let LogicalPlan::Sort(Sort { expr, input, fetch: Some(_) }) = plan else { return Ok(false) };
        Ok(Call::within(&Origin::of(&expr[0].expr, vec![input])).is_some_and(|call| std::ptr::eq(call.read, read)))
    })
}

/// Turns the scan's upper bounds on one distance into the radius of its search.
fn range(mut scan: TableScan) -> Result<TableScan> {
    let Some(read) = table_read(&scan).cloned() else { return Ok(scan) };
    let mut search = read.search.clone();
    let mut others = Vec::new();
    for filter in std::mem::take(&mut scan.filters) {
        match bound(&filter, &read)? {
            Some((bounded, radius)) if search.as_ref().is_none_or(|search| search.ranks_like(&bounded)) => {
                let goal = &mut search.get_or_insert(bounded).goal;
                goal.radius = Some(goal.radius.map_or(radius, |other| other.min(radius)));
            }
            _ => others.push(filter),
        }
    }
    scan.filters = others;
    Ok(match search {
        Some(search) => with_search(scan, search),
        None => scan,
    })
}

/// The search and the inclusive radius that keep exactly the rows that `filter` does.
fn bound<'a>(filter: &'a Expr, read: &'a TableRead) -> Result<Option<(IndexSearch, f64)>> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else { return Ok(None) };
    let (distance, op, limit) = match (left.as_ref(), right.as_ref()) {
        (distance, limit @ Expr::Literal(..)) => (distance, Some(*op), limit),
        (limit @ Expr::Literal(..), distance) => (distance, op.swap(), limit),
        _ => return Ok(None),
    };
    let origin_of = |arg: &'a Expr| match arg {
        Expr::Column(column) => {
            read.table.def.position_named(&column.name).map_or(Origin::Unknown, |at| Origin::Stored(read, at))
        }
        _ => Origin::Computed(arg, Vec::new()),
    };
    let (Some(call), Some(op)) = (Call::new(distance, origin_of), op) else { return Ok(None) };
    let Ok((search, reversed)) = call.search()? else { return Ok(None) };
    Ok(radius(op, limit, reversed).map(|radius| (search, radius)))
}

/// The inclusive radius that `measure op limit` stands for. A `reversed` measure is the negated distance.
pub(super) fn radius(op: Operator, limit: &Expr, reversed: bool) -> Option<f64> {
    let &Expr::Literal(ScalarValue::Float64(Some(limit)), _) = limit else { return None };
    match if reversed { (op.swap()?, -limit) } else { (op, limit) } {
        (_, limit) if !limit.is_finite() => None,
        (Operator::LtEq, limit) => Some(limit),
        (Operator::Lt, limit) => Some(limit.next_down()),
        _ => None,
    }
}
