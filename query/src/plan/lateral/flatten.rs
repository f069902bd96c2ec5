//! Reduces a LATERAL subquery to `SELECT outputs FROM base WHERE filters ORDER BY order LIMIT limit`.

use datafusion::{
    common::{
        DFSchema,
        tree_node::{Transformed, TransformedResult, TreeNode},
    },
    error::Result,
    logical_expr::{Expr, FetchType, LogicalPlan, SkipType, SortExpr, utils::split_conjunction_owned},
};

/// Its expressions refer to the columns of `base` and of the outer row.
pub(super) struct Flat {
    pub base: LogicalPlan,
    pub outputs: Vec<Expr>,
    pub filters: Vec<Expr>,
    pub order: Vec<SortExpr>,
    pub limit: Option<Limit>,
}

#[derive(Clone, Copy)]
pub(super) struct Limit {
    pub skip: usize,
    pub fetch: usize,
}

/// Whether it means the same when it is copied, and when the columns around it are renamed.
fn can_move(expr: &Expr) -> bool {
    let is_correlated = |expr: &Expr| {
        let subquery = match expr {
            Expr::ScalarSubquery(subquery) => subquery,
            Expr::Exists(exists) => &exists.subquery,
            Expr::InSubquery(within) => &within.subquery,
            Expr::SetComparison(comparison) => &comparison.subquery,
            _ => return Ok(false),
        };
        Ok(!subquery.outer_ref_columns.is_empty())
    };
    !expr.is_volatile() && !expr.exists(is_correlated).unwrap_or(true)
}

impl Flat {
    fn base(plan: &LogicalPlan) -> Self {
        let outputs = plan.schema().columns().into_iter().map(Expr::Column).collect();
        Self { base: plan.clone(), outputs, filters: Vec::new(), order: Vec::new(), limit: None }
    }

    /// An expression over the outputs, which `schema` names, in terms of the base.
    fn resolve(&self, expr: &Expr, schema: &DFSchema) -> Result<Expr> {
        let resolved = expr.clone().transform_up(|expr| {
            Ok(match expr {
                Expr::Column(column) => Transformed::yes(self.outputs[schema.index_of_column(&column)?].clone()),
                Expr::Alias(alias) => Transformed::yes(*alias.expr),
                other => Transformed::no(other),
            })
        });
        resolved.data()
    }

    pub fn of(plan: &LogicalPlan) -> Result<Self> {
        use LogicalPlan::*;
        let can_be_flat =
            matches!(plan, Projection(_) | SubqueryAlias(_) | Subquery(_) | Filter(_) | Sort(_) | Limit(_));
        if !can_be_flat || !plan.expressions().iter().all(can_move) {
            return Ok(Self::base(plan));
        }
        let input = if let Subquery(subquery) = plan { &subquery.subquery } else { plan.inputs()[0] };
        let (mut flat, schema) = (Self::of(input)?, input.schema());
        if flat.limit.is_some() && matches!(plan, Filter(_) | Sort(_) | Limit(_)) {
            flat = Self::base(input);
        }
        match plan {
            Projection(projection) => {
                flat.outputs = projection.expr.iter().map(|expr| flat.resolve(expr, schema)).collect::<Result<_>>()?
            }
            Filter(filter) => {
                let predicate = flat.resolve(&filter.predicate, schema)?;
                flat.filters.extend(split_conjunction_owned(predicate));
            }
            Sort(sort) if sort.fetch.is_none() => {
                let key = |key: &SortExpr| Ok(key.with_expr(flat.resolve(&key.expr, schema)?));
                flat.order = sort.expr.iter().map(key).collect::<Result<_>>()?;
            }
            Limit(limit) => match (limit.get_skip_type()?, limit.get_fetch_type()?) {
                (SkipType::Literal(skip), FetchType::Literal(Some(fetch))) => {
                    flat.limit = Some(self::Limit { skip, fetch })
                }
                _ => return Ok(Self::base(plan)),
            },
            Sort(_) => return Ok(Self::base(plan)),
            _ => {}
        }
        Ok(flat)
    }

    pub fn exprs(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.outputs.iter_mut().chain(&mut self.filters).chain(self.order.iter_mut().map(|key| &mut key.expr))
    }
}
