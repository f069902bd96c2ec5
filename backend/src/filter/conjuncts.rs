//! Tests the parts of an AND one by one, the cheap ones first. DataFusion's own AND copies every column of the rows that
//! are left after each part, which costs more than comparing numbers does.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array},
    buffer::BooleanBuffer,
    compute::take,
    datatypes::Schema,
};
use datafusion::{
    physical_expr::{
        expressions::{BinaryExpr, Column, Literal},
        utils::{collect_columns, split_conjunction},
    },
    physical_plan::PhysicalExpr,
};
use hearth_query::from_datafusion;
use hearth_rpc::Filter;
use hearth_types::Result;

use super::{like::Like, unset};
use crate::source::batch;

/// Rows are picked out for a test when fewer than one in this many is left.
const CHEAP_ROWS_PER_PICK: usize = 24;
const COSTLY_ROWS_PER_PICK: usize = 3;

pub(super) struct Conjuncts(Vec<Conjunct>);

struct Conjunct {
    predicate: Arc<dyn PhysicalExpr>,
    like: Option<Like>,
    columns: Vec<usize>,
    is_cheap: bool,
}

fn compares_numbers(predicate: &Arc<dyn PhysicalExpr>, schema: &Schema) -> bool {
    let is_number = |side: &Arc<dyn PhysicalExpr>| {
        (side.is::<Column>() || side.is::<Literal>()) && side.data_type(schema).is_ok_and(|ty| ty.is_primitive())
    };
    predicate.downcast_ref::<BinaryExpr>().is_some_and(|test| is_number(test.left()) && is_number(test.right()))
}

impl Conjuncts {
    pub fn of(filter: &Filter) -> Self {
        let part = |predicate: &Arc<dyn PhysicalExpr>| Conjunct {
            predicate: predicate.clone(),
            like: Like::of(predicate),
            columns: collect_columns(predicate).iter().map(Column::index).collect(),
            is_cheap: compares_numbers(predicate, &filter.schema),
        };
        let mut parts: Vec<_> = split_conjunction(&filter.predicate).into_iter().map(part).collect();
        parts.sort_by_key(|part| !part.is_cheap);
        Self(parts)
    }

    /// The rows that pass, among those given or all.
    pub fn test(&self, input: &RecordBatch, mut among: Option<BooleanBuffer>) -> Result<BooleanBuffer> {
        for part in &self.0 {
            let rows_per_pick = if part.is_cheap { CHEAP_ROWS_PER_PICK } else { COSTLY_ROWS_PER_PICK };
            among = Some(match among.as_ref().map(|among| (among, among.count_set_bits())) {
                None => part.test(input)?,
                Some((_, 0)) => break,
                Some((few, count)) if count * rows_per_pick < input.num_rows() => part.test_picked(input, few)?,
                Some((many, _)) => match part.test(input) {
                    Ok(passed) => &passed & many,
                    // A row that is already out must not fail the query.
                    Err(_) => part.test_picked(input, many)?,
                },
            });
        }
        Ok(among.unwrap_or_else(|| BooleanBuffer::new_set(input.num_rows())))
    }
}

impl Conjunct {
    fn test(&self, input: &RecordBatch) -> Result<BooleanBuffer> {
        if let Some(passed) = self.like.as_ref().and_then(|like| like.test(input)) {
            return Ok(passed);
        }
        let rows = input.num_rows();
        let passed = self.predicate.evaluate(input).and_then(|it| it.into_array(rows)).map_err(from_datafusion)?;
        let Some(passed) = passed.as_boolean_opt() else { return Ok(BooleanBuffer::new_unset(rows)) };
        Ok(passed.nulls().map_or_else(|| passed.values().clone(), |valid| passed.values() & valid.inner()))
    }

    fn test_picked(&self, input: &RecordBatch, among: &BooleanBuffer) -> Result<BooleanBuffer> {
        let (picks, mut mask) = (UInt32Array::from_iter_values(among.set_indices_u32()), unset(input.num_rows()));
        let pick = |(at, column): (usize, &ArrayRef)| match self.columns.contains(&at) {
            true => Ok(take(column, &picks, None)?),
            // It is not read, so any rows will do.
            false => Ok(column.slice(0, picks.len())),
        };
        let columns = input.columns().iter().enumerate().map(pick).collect::<Result<_>>()?;
        let passed = self.test(&batch(input.schema_ref(), columns, picks.len())?)?;
        passed.set_indices().for_each(|at| mask.set_bit(picks.value(at) as usize, true));
        Ok(mask.finish())
    }
}
