//! Follows a value down a plan to where it comes from.

use datafusion::{
    datasource::DefaultTableSource,
    logical_expr::{Distinct, Expr, LogicalPlan, TableScan},
};

use super::table::TableRead;

#[derive(Clone)]
pub(super) enum Origin<'a> {
    /// A column of one of our tables, by its position there.
    Stored(&'a TableRead, usize),
    /// An expression other than a column, and the plans that its own columns come from.
    Computed(&'a Expr, Vec<&'a LogicalPlan>),
    Unknown,
}

pub(super) fn table_read(scan: &TableScan) -> Option<&TableRead> {
    scan.source.downcast_ref::<DefaultTableSource>()?.table_provider.downcast_ref()
}

impl<'a> Origin<'a> {
    pub fn of(expr: &'a Expr, inputs: Vec<&'a LogicalPlan>) -> Self {
        match expr {
            Expr::Alias(alias) => Self::of(&alias.expr, inputs),
            Expr::ScalarSubquery(subquery) => Self::of_output(&subquery.subquery, 0),
            Expr::Column(column) => {
                let position = |input: &'a LogicalPlan| Some((input, input.schema().maybe_index_of_column(column)?));
                inputs.into_iter().find_map(position).map_or(Self::Unknown, |(input, at)| Self::of_output(input, at))
            }
            _ => Self::Computed(expr, inputs),
        }
    }

    pub fn of_output(plan: &'a LogicalPlan, position: usize) -> Self {
        match plan {
            LogicalPlan::TableScan(scan) => {
                let column = scan.projection.as_ref().map_or(position, |projection| projection[position]);
                table_read(scan).map_or(Self::Unknown, |read| Self::Stored(read, column))
            }
            LogicalPlan::Projection(projection) => Self::of(&projection.expr[position], plan.inputs()),
            LogicalPlan::Aggregate(aggregate) => {
                let first_call = plan.schema().fields().len() - aggregate.aggr_expr.len();
                // Grouping sets add columns of their own before the calls.
                let expr = match position.checked_sub(first_call) {
                    Some(call) => Some(&aggregate.aggr_expr[call]),
                    None => aggregate.group_expr.get(position).filter(|_| aggregate.group_expr.len() == first_call),
                };
                expr.map_or(Self::Unknown, |expr| Self::of(expr, plan.inputs()))
            }
            LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Filter(_)
            | LogicalPlan::Sort(_)
            | LogicalPlan::Limit(_)
            | LogicalPlan::Union(_)
            | LogicalPlan::Distinct(Distinct::All(_)) => Self::of_output(plan.inputs()[0], position),
            _ => {
                let (table, field) = plan.schema().qualified_field(position);
                let find = |input: &'a LogicalPlan| {
                    Some((input, input.schema().index_of_column_by_name(table, field.name())?))
                };
                plan.inputs().into_iter().find_map(find).map_or(Self::Unknown, |(input, at)| Self::of_output(input, at))
            }
        }
    }

    pub fn stored(&self) -> Option<(&'a TableRead, usize)> {
        if let Self::Stored(read, column) = self { Some((read, *column)) } else { None }
    }
}
