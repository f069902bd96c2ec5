//! LATERAL subqueries that DataFusion cannot run: those with a LIMIT, and those that select or order by the outer row.
//!
//! One that orders a table by its distance from a vector of the outer row becomes a [`node::NearestJoin`], which
//! searches for many outer rows at once. Any other becomes a join, whose matches are numbered for each outer row.

mod exec; // Batches the outer rows.
mod flatten;
mod node; // Recognises a search, and stands for it in the logical plan.
mod searches; // One batch's calls to the backends.

use std::sync::Arc;

use datafusion::{
    common::{
        Column, DFSchema,
        tree_node::{Transformed, TransformedResult, TreeNode},
    },
    error::Result,
    functions_window::expr_fn::row_number,
    logical_expr::{
        Expr, ExprFunctionExt, Join, JoinType, LogicalPlan, LogicalPlanBuilder, SortExpr, WindowFrame, lit,
        utils::conjunction, when,
    },
};
use hearth_types::Error;

pub(super) use self::exec::Planner;
use self::flatten::{Flat, Limit};
use super::{Engine, Scope};
use crate::{error::to_datafusion, statement::Warning};

pub(super) fn rewrite(
    engine: &Engine,
    plan: LogicalPlan,
    scope: &Scope,
    notes: &mut Vec<Warning>,
) -> Result<LogicalPlan> {
    let mut number = 0;
    let rewritten = plan.transform_up_with_subqueries(|plan| match &plan {
        LogicalPlan::Join(join) if is_lateral(&join.right) && is_ours(&join.right)? => {
            number += 1;
            Lateral { engine, scope, join, number }.plan(notes).map(Transformed::yes)
        }
        _ => Ok(Transformed::no(plan)),
    });
    rewritten.data()
}

fn is_lateral(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Subquery(_) => true,
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Projection(_) => is_lateral(plan.inputs()[0]),
        _ => false,
    }
}

fn is_ours(plan: &LogicalPlan) -> Result<bool> {
    let is_outer = |expr: &Expr| expr.contains_outer();
    plan.exists(|plan| {
        Ok(match plan {
            LogicalPlan::Limit(_) => !plan.all_out_ref_exprs().is_empty(),
            LogicalPlan::Projection(_) | LogicalPlan::Sort(_) => plan.expressions().iter().any(is_outer),
            _ => false,
        })
    })
}

fn unsupported<T>(what: &str) -> Result<T> {
    Err(to_datafusion(Error::unsupported(format_args!("A LATERAL subquery {what}"))))
}

fn named(name: &str) -> Expr {
    Expr::Column(Column::new_unqualified(name))
}

fn replace(expr: &mut Expr, mut with: impl FnMut(&Expr) -> Result<Option<Expr>>) -> Result<()> {
    let replace = |expr: Expr| Ok(with(&expr)?.map_or(Transformed::no(expr), Transformed::yes));
    *expr = std::mem::take(expr).transform_down(replace)?.data;
    Ok(())
}

fn numbered(
    rows: LogicalPlanBuilder,
    within: Vec<Expr>,
    order: Vec<SortExpr>,
    name: &str,
) -> Result<LogicalPlanBuilder> {
    let number = row_number().partition_by(within).order_by(order).window_frame(WindowFrame::new(Some(true)));
    rows.window([number.build()?.alias(name)])
}

struct Lateral<'a> {
    engine: &'a Engine,
    scope: &'a Scope<'a>,
    join: &'a Join,
    /// Among the statement's.
    number: usize,
}

/// Each outer row with the rows that may be among its first. The flat query's expressions now refer to these.
struct Pairs {
    rows: LogicalPlanBuilder,
    /// The same for the pairs of one outer row.
    outer_row: Expr,
    /// NULL where a LEFT JOIN found no row.
    marker: Expr,
    /// They are the first rows and no others.
    are_final: bool,
}

impl Lateral<'_> {
    /// A name for a column of our own. Those of the subquery's tables could clash with the outer row's.
    fn name(&self, name: impl std::fmt::Display) -> String {
        format!("{name}#{}", self.number)
    }

    fn base_name(&self, base: &DFSchema, position: usize) -> String {
        self.name(format_args!("{}#{position}", base.field(position).name()))
    }

    fn is_left(&self) -> bool {
        self.join.join_type == JoinType::Left
    }

    /// Makes the expressions refer to the base's new names, and to the outer row's columns as to any others.
    fn rename(&self, flat: &mut Flat) -> Result<()> {
        let base = flat.base.schema().clone();
        flat.exprs().try_for_each(|expr| {
            replace(expr, |expr| match expr {
                Expr::Column(column) if base.has_column(column) => {
                    Ok(Some(named(&self.base_name(&base, base.index_of_column(column)?))))
                }
                Expr::OuterReferenceColumn(_, column) => Ok(Some(Expr::Column(column.clone()))),
                _ => Ok(None),
            })
        })
    }

    fn plan(&self, notes: &mut Vec<Warning>) -> Result<LogicalPlan> {
        let (join, mut flat) = (self.join, Flat::of(&self.join.right)?);
        if !flat.base.all_out_ref_exprs().is_empty() {
            return unsupported("that uses the outer row beneath a grouping, a window, a join's ON, or another LIMIT");
        }
        let is_beyond = |expr: &Expr| {
            Ok(matches!(expr, Expr::OuterReferenceColumn(_, column) if !join.left.schema().has_column(column)))
        };
        if flat.exprs().any(|expr| expr.exists(is_beyond).unwrap_or(true)) {
            return unsupported("that uses a row from outside its join");
        }
        let equalities = join.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
        let condition = conjunction(equalities.chain(join.filter.clone()));
        match join.join_type {
            JoinType::Inner => {}
            JoinType::Left
                if flat.limit.is_none_or(|limit| limit.skip == 0)
                    && condition.as_ref().is_none_or(|it| self.is_true(it)) => {}
            JoinType::Left => return unsupported("in a LEFT JOIN with OFFSET, or ON anything but TRUE,"),
            _ => return unsupported("on the right of this kind of join"),
        }
        let mut limit = flat.limit;
        if limit.is_some_and(|limit| limit.fetch == 0) {
            limit = Some(Limit { skip: 0, fetch: 1 });
            flat.filters.push(lit(false));
        }
        let searched = limit.map(|limit| self.searched(&mut flat, limit, notes)).transpose()?;
        let Pairs { mut rows, outer_row, marker, are_final } = match searched.flatten() {
            Some(pairs) => pairs,
            None => self.joined(&mut flat)?,
        };
        if let Some(limit) = limit.filter(|_| !are_final) {
            let place = self.name("place");
            let [skip, last] = [limit.skip, limit.skip.saturating_add(limit.fetch)].map(|place| lit(place as u64));
            let is_kept = named(&place).gt(skip).and(named(&place).lt_eq(last));
            let is_kept = if self.is_left() { is_kept.or(marker.clone().is_null()) } else { is_kept };
            rows = numbered(rows, vec![outer_row], flat.order, &place)?.filter(is_kept)?;
        }
        let mut columns: Vec<_> = join.left.schema().columns().into_iter().map(Expr::Column).collect();
        for (output, (qualifier, field)) in flat.outputs.into_iter().zip(join.right.schema().iter()) {
            let is_null_alone = matches!(&output, Expr::Column(column) if !join.left.schema().has_column(column));
            let output = match self.is_left() && !is_null_alone {
                true => when(marker.clone().is_not_null(), output).end()?,
                false => output,
            };
            columns.push(output.alias_qualified(qualifier.cloned(), field.name()));
        }
        let rows = rows.project(columns)?;
        condition.filter(|_| !self.is_left()).into_iter().try_fold(rows, LogicalPlanBuilder::filter)?.build()
    }

    fn is_true(&self, condition: &Expr) -> bool {
        self.engine
            .simplify(condition.clone(), self.join.schema.clone(), self.scope.started)
            .is_ok_and(|it| it == lit(true))
    }

    fn joined(&self, flat: &mut Flat) -> Result<Pairs> {
        self.rename(flat)?;
        let (base, outer_row, marker) = (flat.base.schema(), self.name("row"), self.name("found"));
        let renamed =
            base.columns().into_iter().enumerate().map(|(at, it)| Expr::Column(it).alias(self.base_name(base, at)));
        let inner = LogicalPlanBuilder::from(flat.base.clone()).project(renamed.chain([lit(true).alias(&marker)]))?;
        let (shared, correlated): (Vec<_>, Vec<_>) =
            flat.filters.drain(..).partition(|it| it.column_refs().iter().all(|it| inner.schema().has_column(it)));
        let inner = conjunction(shared).into_iter().try_fold(inner, LogicalPlanBuilder::filter)?.build()?;
        let outer = LogicalPlanBuilder::from(Arc::clone(&self.join.left));
        let rows = numbered(outer, Vec::new(), Vec::new(), &outer_row)?;
        let rows = rows.join_on(inner, self.join.join_type, conjunction(correlated).or(Some(lit(true))))?;
        Ok(Pairs { rows, outer_row: named(&outer_row), marker: named(&marker), are_final: false })
    }
}
