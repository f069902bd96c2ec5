//! The way from a top-k down to its table. Joins and a grouping may lie on it, as long as the k nearest rows or groups
//! of the table are sure to hold the answer.
//!
//! The other side of a join is run first. Its keys become a filter on the table, so that every row found has a match,
//! and its rows take its place in the plan, so that the join sees the same ones.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use datafusion::{
    common::{
        Column, DFSchema, NullEquality, ScalarValue,
        tree_node::{Transformed, TransformedResult, TreeNode},
    },
    datasource::{MemTable, provider_as_source},
    error::Result,
    logical_expr::{
        Aggregate, Expr, ExprSchemable, Join, JoinType, LogicalPlan, LogicalPlanBuilder, lit,
        simplify::SimplifyContext,
        utils::{conjunction, disjunction},
    },
    optimizer::simplify_expressions::ExprSimplifier,
};

use super::with_search;
use crate::plan::{
    origin::{Origin, table_read},
    table::{IndexSearch, TableRead},
};

pub(in crate::plan) const SIDE_ROWS_MAX: usize = 16_384;
/// A join on several columns becomes an alternative for each row.
const COMPOUND_KEYS_MAX: usize = 256;

/// Gives the rows of a plan, or `None` if they are too many.
pub(in crate::plan) type Sides<'a> = &'a mut dyn FnMut(&LogicalPlan) -> Option<RecordBatch>;

/// What stands in the way, as a phrase that "comes between the table and the ordering".
pub(super) type Obstacle = &'static str;

pub(super) struct Path<'a> {
    pub target: &'a TableRead,
    pub search: IndexSearch,
    /// Set while the sort key is still an aggregate of the distance.
    pub is_grouped: bool,
    pub filters: Vec<Expr>,
}

/// Which rows of the table's side a join keeps.
#[derive(PartialEq)]
enum Keeps {
    All,
    Matched,
    Unmatched,
}

impl Path<'_> {
    /// The plan, with its table told what to search for.
    pub fn follow(mut self, plan: &LogicalPlan, sides: Sides) -> Result<Result<LogicalPlan, Obstacle>> {
        let mut inputs: Vec<_> = plan.inputs().into_iter().cloned().collect();
        let next = match plan {
            LogicalPlan::TableScan(scan) if scan.fetch.is_none() => {
                let mut scan = with_search(scan.clone(), self.search);
                let schema = Arc::new(DFSchema::try_from(scan.source.schema())?);
                let simplifier = ExprSimplifier::new(SimplifyContext::builder().with_schema(schema).build());
                for filter in self.filters {
                    scan.filters.push(simplifier.simplify(filter)?);
                }
                return Ok(Ok(LogicalPlan::TableScan(scan)));
            }
            LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => Ok(0),
            LogicalPlan::Aggregate(aggregate) if self.is_grouped => self.through_groups(aggregate).map(|()| 0),
            LogicalPlan::Join(join) if !self.is_grouped => self.through_join(join, &mut inputs, sides)?,
            LogicalPlan::Join(_) => Err("a join above the grouping"),
            LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) => Err("GROUP BY or DISTINCT"),
            LogicalPlan::Filter(_) if self.is_grouped => Err("HAVING"),
            LogicalPlan::Filter(_) => Err("a filter that the scan cannot apply"),
            LogicalPlan::Window(_) => Err("a window function"),
            _ => Err("another step of the query"),
        };
        let next = match next {
            Ok(next) => next,
            Err(obstacle) => return Ok(Err(obstacle)),
        };
        let rebuild = |input| {
            inputs[next] = input;
            let mut inputs = inputs.into_iter();
            plan.clone().map_children(|old| Ok(Transformed::yes(inputs.next().unwrap_or(old)))).data()
        };
        self.follow(plan.inputs()[next], sides)?.map(rebuild).map_or_else(|why| Ok(Err(why)), |plan| plan.map(Ok))
    }

    /// The position of the target's column that `expr` is.
    fn column(&self, expr: &Expr, input: &LogicalPlan) -> Option<usize> {
        let (read, column) = Origin::of(expr, vec![input]).stored()?;
        std::ptr::eq(read, self.target).then_some(column)
    }

    fn through_groups(&mut self, aggregate: &Aggregate) -> Result<(), Obstacle> {
        if aggregate.aggr_expr.len() > 1 {
            return Err("a second aggregate, which needs every row,");
        }
        // Floats that differ in their bits can be one group.
        let is_plain = |&column: &usize| {
            let ty = self.target.table.def.column_at(column).ty.arrow();
            !ty.is_floating() && !ty.is_nested()
        };
        let columns = aggregate.group_expr.iter().map(|expr| self.column(expr, &aggregate.input).filter(is_plain));
        let columns: Option<Arc<[usize]>> = columns.collect();
        let columns = columns.filter(|columns| !columns.is_empty());
        self.search.groups = Some(columns.ok_or("GROUP BY on floats, expressions or another table's columns")?);
        self.is_grouped = false;
        Ok(())
    }

    /// Returns which input has the table.
    fn through_join(
        &mut self,
        join: &Join,
        inputs: &mut [LogicalPlan],
        sides: Sides,
    ) -> Result<Result<usize, Obstacle>> {
        let is_target = |plan: &LogicalPlan| {
            Ok(
                matches!(plan, LogicalPlan::TableScan(scan) if table_read(scan).is_some_and(|it| std::ptr::eq(it, self.target))),
            )
        };
        let (own, both) = ([&join.left, &join.right], [join.left.exists(is_target)?, join.right.exists(is_target)?]);
        let side = usize::from(both[1]);
        let keeps = match (join.join_type, side) {
            _ if both[0] == both[1] => return Ok(Err("a join of a table with itself")),
            (JoinType::Left, 0) | (JoinType::Right, 1) => Keeps::All,
            (JoinType::Inner, _) | (JoinType::LeftSemi, 0) | (JoinType::RightSemi, 1) => Keeps::Matched,
            (JoinType::LeftAnti, 0) | (JoinType::RightAnti, 1) => Keeps::Unmatched,
            _ => return Ok(Err("an outer join that can leave the table's side NULL")),
        };
        if keeps == Keeps::All || keeps == Keeps::Matched && join.on.is_empty() && join.filter.is_none() {
            return Ok(Ok(side));
        }
        let pairs = join.on.iter().map(|(left, right)| if side == 0 { (left, right) } else { (right, left) });
        let (own_keys, other_keys): (Vec<_>, Vec<_>) = pairs.unzip();
        let keys = own_keys.into_iter().map(|key| self.on_table(key, own[side])).collect::<Option<Vec<_>>>();
        let is_equality = join.filter.is_none() && join.null_equality == NullEquality::NullEqualsNothing;
        let is_simple =
            |keys: &Vec<Expr>| is_equality && !keys.is_empty() && (keeps == Keeps::Matched || keys.len() == 1);
        let Some(keys) = keys.filter(is_simple) else {
            return Ok(Err("a join on more than equal keys of the table, or on floats,"));
        };

        let (other, width) = (own[1 - side], own[1 - side].schema().fields().len());
        let columns = other.schema().columns().into_iter().map(Expr::Column).chain(other_keys.into_iter().cloned());
        let numbered = columns.enumerate().map(|(at, expr)| expr.alias(at.to_string()));
        let rows = sides(&LogicalPlanBuilder::from(other.clone()).project(numbered)?.build()?);
        let Some(rows) = rows.filter(|rows| keys.len() == 1 || rows.num_rows() <= COMPOUND_KEYS_MAX) else {
            return Ok(Err("a join with too many rows on its other side"));
        };
        let matches = matching(&keys, &rows.columns()[width..])?;
        self.filters.push(match keeps {
            Keeps::Matched => matches,
            // NOT IN, which a NULL on either side makes unknown.
            _ if join.null_aware && rows.column(width).logical_null_count() > 0 => lit(false),
            _ if join.null_aware => !matches,
            _ => matches.is_not_true(),
        });
        let table = provider_as_source(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?));
        let named = other.schema().iter().enumerate().map(|(at, (qualifier, field))| {
            Expr::Column(Column::new_unqualified(at.to_string())).alias_qualified(qualifier.cloned(), field.name())
        });
        inputs[1 - side] = LogicalPlanBuilder::scan("rows", table, None)?.project(named)?.build()?;
        Ok(Ok(side))
    }

    /// A key of a join, in terms of the table's own columns.
    fn on_table(&self, key: &Expr, input: &LogicalPlan) -> Option<Expr> {
        let ty = key.get_type(input.schema()).ok()?;
        let mut is_own = !key.is_volatile() && !ty.is_floating() && !ty.is_nested();
        let renamed = key.clone().transform_up(|expr| {
            if !matches!(expr, Expr::Column(_)) {
                return Ok(Transformed::no(expr));
            }
            let name = self.column(&expr, input).map(|column| self.target.table.def.column_at(column).field());
            is_own &= name.is_some();
            Ok(Transformed::yes(name.map_or(expr, |field| Expr::Column(Column::new_unqualified(field.name())))))
        });
        renamed.data().ok().filter(|_| is_own)
    }
}

/// Whether the keys equal some row of the values.
fn matching(keys: &[Expr], values: &[Arc<dyn Array>]) -> Result<Expr> {
    let row = |row| values.iter().map(|array| ScalarValue::try_from_array(array, row)).collect::<Result<Vec<_>>>();
    let mut rows = (0..values[0].len()).map(row).collect::<Result<Vec<_>>>()?;
    let mut seen = std::collections::HashSet::new();
    rows.retain(|row| !row.iter().any(ScalarValue::is_null) && seen.insert(row.clone()));
    if let ([key], false) = (keys, rows.is_empty()) {
        return Ok(key.clone().in_list(rows.into_iter().flatten().map(lit).collect(), false));
    }
    let equals =
        |row: Vec<ScalarValue>| conjunction(keys.iter().zip(row).map(|(key, value)| key.clone().eq(lit(value))));
    let mut alternatives: Vec<_> = rows.into_iter().filter_map(equals).collect();
    // In pairs, since a long chain would be too deep to send.
    while alternatives.len() > 1 {
        alternatives = alternatives.chunks(2).filter_map(|pair| disjunction(pair.to_vec())).collect();
    }
    Ok(alternatives.pop().unwrap_or(lit(false)))
}
