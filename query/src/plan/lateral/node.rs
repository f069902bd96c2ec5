//! Recognises a LATERAL subquery that searches a table, and stands for it in the logical plan.

use std::{
    cmp::Ordering,
    collections::{BTreeSet, HashSet},
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

use arrow::datatypes::{DataType, Field, FieldRef};
use chrono::{DateTime, Utc};
use datafusion::{
    common::{DFSchema, DFSchemaRef},
    error::Result,
    logical_expr::{
        BinaryExpr, Expr, Extension, LogicalPlan, LogicalPlanBuilder, UserDefinedLogicalNodeCore,
        expr_rewriter::unnormalize_col, utils::conjunction,
    },
};
use hearth_rpc::Goal;
use hearth_types::{IndexDef, IndexId};

use super::{
    Lateral, Pairs,
    flatten::{Flat, Limit},
    named, replace,
};
use crate::{
    functions::{Distance, Measure},
    plan::{
        Engine,
        origin::table_read,
        table::{TableRead, is_pushable},
        use_index::{not_used, radius, unsuited},
    },
    statement::Warning,
};

/// No segment has lists under this id, so every row is scored exactly.
pub(super) const NO_INDEX: IndexId = IndexId(u64::MAX);

/// What is searched for each outer row.
pub(super) struct Spec {
    pub engine: Engine,
    pub started: DateTime<Utc>,
    pub source: TableRead,
    pub index: Arc<IndexDef>,
    pub function: Distance,
    pub goal: Goal,
    /// Over the table's columns.
    pub shared: Option<Expr>,
    /// Over those and the parameters.
    pub correlated: Option<Expr>,
    /// The input's columns that go no further: the vector, and then the parameters.
    pub consumed: Vec<String>,
    /// Positions in the table.
    pub columns: Vec<usize>,
    /// Added to the input's: those columns, the distance, and the number of the outer row.
    pub fields: Vec<FieldRef>,
    pub keeps_unmatched: bool,
}

impl Spec {
    /// The positions of the input's columns that are passed on.
    pub fn passed<'a>(&'a self, input: &'a arrow::datatypes::Schema) -> impl Iterator<Item = usize> + 'a {
        (0..input.fields().len()).filter(|&at| !self.consumed.contains(input.field(at).name()))
    }
}

impl fmt::Debug for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}

impl Lateral<'_> {
    /// `None` if it is no search.
    pub(super) fn searched(&self, flat: &mut Flat, limit: Limit, notes: &mut Vec<Warning>) -> Result<Option<Pairs>> {
        let (base, Some(key)) = (flat.base.schema().clone(), flat.order.first().cloned()) else { return Ok(None) };
        let (Some((function, args)), LogicalPlan::TableScan(scan)) = (Distance::called_by(&key.expr), &flat.base)
        else {
            return Ok(None);
        };
        let Some(source) = table_read(scan).filter(|read| scan.projection.is_none() && read.changes.is_none()).cloned()
        else {
            return Ok(None);
        };
        let def = source.table.def.clone();
        let operands = [(0, 1), (1, 0)].into_iter().find_map(|(column, query)| {
            let column = def.column_at(base.maybe_index_of_column(args[column].try_as_col()?)?);
            (column.ty.is_vector() && !args[query].any_column_refs()).then(|| (column.id, args[query].clone()))
        });
        let Some((field, mut query)) = operands else { return Ok(None) };
        let index = def.index_on(field);
        let mut note = |why: &str| notes.extend(index.map(|index| not_used(index, &def, why)));
        let ranking = function.measure.ranking().filter(|(_, reversed)| key.asc != *reversed && !key.nulls_first);
        let mut pushable = flat.filters.iter().map(|filter| is_pushable(filter, true));
        let Some((metric, reversed)) = ranking.filter(|_| pushable.all(|it| it)) else {
            note("a LATERAL search needs one of its metrics, the nearest rows first, and no subquery in WHERE");
            return Ok(None);
        };
        let index = match index.map(|index| (index, unsuited(function, index))) {
            Some((index, None)) => index.clone(),
            other => {
                other.and_then(|(_, why)| why).inspect(|why| note(why));
                IndexDef {
                    id: NO_INDEX,
                    name: String::new(),
                    field,
                    metric,
                    nlist: None,
                    dim: None,
                    comment: String::new(),
                }
            }
        };

        let k = limit.skip.saturating_add(limit.fetch);
        let mut goal = Goal { k: Some(k), keep_ties: flat.order.len() > 1, radius: None };
        let (mut inputs, mut shared, mut correlated) = (Vec::new(), Vec::new(), Vec::new());
        replace(&mut query, |expr| Ok(outer_column(expr)))?;
        inputs.push(query);
        for mut filter in flat.filters.drain(..) {
            // A similarity is not the negated distance.
            let radius =
                self.radius(&filter, &key.expr, reversed).filter(|_| function.measure != Measure::CosineSimilarity);
            if let Some(radius) = radius {
                goal.radius = Some(goal.radius.map_or(radius, |other| other.min(radius)));
                continue;
            }
            let kind = if filter.contains_outer() { &mut correlated } else { &mut shared };
            replace(&mut filter, |expr| {
                Ok(outer_column(expr).map(|column| {
                    let known = inputs.iter().skip(1).position(|input| *input == column).map(|at| at + 1);
                    inputs.extend(known.is_none().then_some(column));
                    named(&self.name(format_args!("outer#{}", known.unwrap_or(inputs.len() - 1))))
                }))
            })?;
            kind.push(unnormalize_col(filter));
        }

        let (distance, outer_row) = (self.name("distance"), self.name("row"));
        let mut columns = BTreeSet::new();
        for expr in flat.exprs() {
            replace(expr, |expr| Ok((*expr == key.expr).then(|| named(&distance))))?;
            columns.extend(expr.column_refs().into_iter().filter_map(|column| base.maybe_index_of_column(column)));
        }
        self.rename(flat)?;
        let field = |&at: &usize| {
            let field = base.field(at).as_ref().clone().with_name(self.base_name(&base, at));
            if self.is_left() { field.with_nullable(true) } else { field }
        };
        let own = [Field::new(&distance, DataType::Float64, true), Field::new(&outer_row, DataType::UInt64, true)];
        let spec = Spec {
            engine: self.engine.clone(),
            started: self.scope.started,
            source,
            index: Arc::new(index),
            function,
            goal,
            shared: conjunction(shared),
            correlated: conjunction(correlated),
            consumed: (0..inputs.len()).map(|at| self.name(format_args!("outer#{at}"))).collect(),
            fields: columns.iter().map(field).chain(own).map(Arc::new).collect(),
            columns: columns.into_iter().collect(),
            keeps_unmatched: self.is_left(),
        };
        let consumed = inputs.into_iter().zip(&spec.consumed).map(|(input, name)| input.alias(name));
        let all = self.join.left.schema().columns().into_iter().map(Expr::Column).chain(consumed);
        let input = LogicalPlanBuilder::from(self.join.left.clone()).project(all)?.build()?;
        let node = Extension { node: Arc::new(NearestJoin::new(input, Arc::new(spec))?) };
        Ok(Some(Pairs {
            rows: LogicalPlan::Extension(node).into(),
            outer_row: named(&outer_row),
            marker: named(&outer_row),
            are_final: limit.skip == 0 && !goal.keep_ties,
        }))
    }

    /// The radius that keeps the same rows as a filter which compares the distance with a constant.
    fn radius(&self, filter: &Expr, distance: &Expr, reversed: bool) -> Option<f64> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else { return None };
        let (op, limit) = match (**left == *distance, **right == *distance) {
            (true, _) => (*op, right),
            (_, true) => (op.swap()?, left),
            _ => return None,
        };
        let limit =
            (!limit.contains_outer()).then(|| datafusion::logical_expr::cast(Expr::clone(limit), DataType::Float64))?;
        radius(op, &self.engine.simplify(limit, Arc::new(DFSchema::empty()), self.scope.started).ok()?, reversed)
    }
}

fn outer_column(expr: &Expr) -> Option<Expr> {
    if let Expr::OuterReferenceColumn(_, column) = expr { Some(Expr::Column(column.clone())) } else { None }
}

/// Each row of its input, once with each of the rows that a search finds for it.
#[derive(Debug)]
pub(super) struct NearestJoin {
    input: LogicalPlan,
    pub spec: Arc<Spec>,
    schema: DFSchemaRef,
}

impl NearestJoin {
    fn new(input: LogicalPlan, spec: Arc<Spec>) -> Result<Self> {
        let passed = spec.passed(input.schema().as_arrow()).map(|at| input.schema().qualified_field(at));
        let passed = passed.map(|(qualifier, field)| (qualifier.cloned(), field.clone()));
        let fields = passed.chain(spec.fields.iter().map(|field| (None, field.clone()))).collect();
        Ok(Self { schema: Arc::new(DFSchema::new_with_metadata(fields, Default::default())?), input, spec })
    }
}

impl PartialEq for NearestJoin {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.spec, &other.spec) && self.input == other.input
    }
}

impl Eq for NearestJoin {}

impl PartialOrd for NearestJoin {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl Hash for NearestJoin {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.input, &self.spec.consumed).hash(state);
    }
}

impl UserDefinedLogicalNodeCore for NearestJoin {
    fn name(&self) -> &str {
        "NearestJoin"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.spec.consumed.iter().map(|name| named(name)).collect()
    }

    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        self.spec.fields.iter().map(|field| field.name().clone()).collect()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "NearestJoin: {:?}", self.spec)
    }

    fn with_exprs_and_inputs(&self, _exprs: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Self::new(inputs.swap_remove(0), self.spec.clone())
    }

    fn necessary_children_exprs(&self, outputs: &[usize]) -> Option<Vec<Vec<usize>>> {
        let passed: Vec<_> = self.spec.passed(self.input.schema().as_arrow()).collect();
        Some(vec![outputs.iter().filter_map(|&output| passed.get(output).copied()).collect()])
    }
}
