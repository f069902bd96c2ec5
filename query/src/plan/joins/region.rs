//! A *region* is some inner joins that lie directly above each other. They can be taken apart and run in any order.

use std::{collections::HashMap, sync::Arc};

use datafusion::{
    common::{Column, NullEquality},
    logical_expr::{
        Expr, Join, JoinConstraint, JoinType, LogicalPlan,
        utils::{conjunction, split_conjunction},
    },
};

use super::{
    estimate::{Estimator, Sized, project},
    order::{Graph, Inputs, Tree},
};

/// Every order is weighed, in time that triples with each input.
const INPUTS_MAX: usize = 10;

#[derive(Default)]
pub(super) struct Region<'a> {
    inputs: Vec<&'a LogicalPlan>,
    /// Keys that are all equal, each from another input.
    classes: Vec<Vec<(usize, &'a Expr)>>,
    conditions: Vec<(Inputs, &'a Expr)>,
}

fn inner(plan: &LogicalPlan) -> Option<&Join> {
    match plan {
        LogicalPlan::Join(join) => Some(join).filter(|join| {
            let is_steady = join.filter.as_ref().is_none_or(|filter| !filter.is_volatile());
            join.join_type == JoinType::Inner && join.null_equality == NullEquality::NullEqualsNothing && is_steady
        }),
        LogicalPlan::Projection(step) if step.expr.iter().all(|expr| matches!(expr, Expr::Column(_))) => {
            inner(&step.input)
        }
        _ => None,
    }
}

impl<'a> Region<'a> {
    /// `None` unless keys connect all its inputs.
    pub fn of(plan: &'a LogicalPlan) -> Option<Self> {
        let (mut region, mut joins, mut next) = (Self::default(), vec![inner(plan)?], 0);
        while let Some(&join) = joins.get(next).filter(|_| joins.len() < INPUTS_MAX) {
            for side in [&join.left, &join.right] {
                match inner(side) {
                    Some(join) => joins.push(join),
                    None => region.inputs.push(side),
                }
            }
            next += 1;
        }
        let mut owners = HashMap::new();
        for (number, input) in region.inputs.iter().enumerate() {
            if input.schema().columns().into_iter().any(|column| owners.insert(column, number).is_some()) {
                return None;
            }
        }
        let inputs_of = |expr: &Expr| {
            expr.column_refs().into_iter().try_fold(0, |inputs: Inputs, column| Some(inputs | 1 << owners.get(column)?))
        };
        for join in Some(&joins).filter(|joins| next == joins.len())? {
            for (left, right) in &join.on {
                let member = |key: &'a Expr| {
                    let input = inputs_of(key).filter(|inputs| inputs.count_ones() == 1 && !key.is_volatile())?;
                    Some((input.trailing_zeros() as usize, key))
                };
                region.equate([member(left)?, member(right)?])?;
            }
            for condition in join.filter.iter().flat_map(split_conjunction) {
                region.conditions.push((inputs_of(condition)?, condition));
            }
        }
        Some(region).filter(Self::is_connected)
    }

    fn equate(&mut self, keys: [(usize, &'a Expr); 2]) -> Option<()> {
        let related = self.classes.extract_if(.., |class| class.iter().any(|member| keys.contains(member)));
        let mut class: Vec<_> = related.flatten().collect();
        class.retain(|member| !keys.contains(member));
        class.extend(keys);
        class.sort_by_key(|(input, _)| *input);
        // Two keys of one input would have to be compared with each other too.
        class.windows(2).all(|pair| pair[0].0 != pair[1].0).then(|| self.classes.push(class))
    }

    fn is_connected(&self) -> bool {
        let spans =
            || self.classes.iter().map(|class| class.iter().fold(0, |span: Inputs, (input, _)| span | 1 << input));
        let grow =
            |reached: Inputs, _| spans().filter(|span| span & reached != 0).fold(reached, |all, span| all | span);
        self.inputs.iter().fold(1, grow).count_ones() as usize == self.inputs.len()
    }

    pub fn arrange(&self, estimator: &mut Estimator, output: Vec<Column>) -> Option<Sized> {
        let inputs = self.inputs.iter().map(|input| estimator.arrange(input)).collect::<Option<Vec<_>>>()?;
        let domains = |class: &Vec<(usize, &Expr)>| {
            class.iter().map(|&(input, key)| (input, estimator.domain(key, &inputs[input]))).collect()
        };
        let graph = Graph {
            rows: inputs.iter().map(|input| input.rows).collect(),
            classes: self.classes.iter().map(domains).collect(),
            conditions: self.conditions.iter().map(|(inputs, _)| *inputs).collect(),
        };
        let tree = graph.best()?;
        estimator.build_rows_max = estimator.build_rows_max.max(tree.build_rows_max());
        Some(Sized { plan: project(self.build(&tree, &inputs, &output)?, output)?, rows: tree.rows })
    }

    fn build(&self, tree: &Tree, inputs: &[Sized], output: &[Column]) -> Option<LogicalPlan> {
        let Some([left, right]) = tree.sides.as_deref() else {
            return Some(inputs[tree.inputs.trailing_zeros() as usize].plan.clone());
        };
        let key_in = |class: &[(usize, &'a Expr)], side: &Tree| {
            class.iter().find(|(input, _)| side.has(1 << input)).map(|(_, key)| *key)
        };
        let on = self.classes.iter().filter_map(|it| Some((key_in(it, left)?.clone(), key_in(it, right)?.clone())));
        let is_tested = |side: &Tree, inputs| side.sides.is_some() && side.has(inputs);
        let is_due = |inputs| tree.has(inputs) && !is_tested(left, inputs) && !is_tested(right, inputs);
        let filter = conjunction(self.conditions.iter().filter(|(of, _)| is_due(*of)).map(|(_, it)| (*it).clone()));
        let [left, right] = [left, right].map(|side| self.build(side, inputs, output).map(Arc::new));
        let (kind, nulls) = (JoinType::Inner, NullEquality::NullEqualsNothing);
        let join = Join::try_new(left?, right?, on.collect(), filter, kind, JoinConstraint::On, nulls, false).ok()?;

        let open = self.classes.iter().filter(|class| class.iter().any(|(input, _)| !tree.has(1 << input)));
        let later = self.conditions.iter().filter(|(inputs, _)| !tree.has(*inputs)).map(|(_, condition)| *condition);
        let needed: Vec<_> = open.filter_map(|it| key_in(it, tree)).chain(later).flat_map(Expr::column_refs).collect();
        let mut columns = join.schema.columns();
        columns.retain(|column| output.contains(column) || needed.contains(&column));
        project(LogicalPlan::Join(join), columns)
    }
}
