//! Reading rows by their key, with no plan: for writes that must know what is there, and for a SELECT of a shape seen
//! before that names one whole key.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, NullArray, RecordBatch, StringArray};
use bytes::Bytes;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, LimitClause, Query, SelectItem, SetExpr, TableFactor, TableWithJoins, Value,
};
use futures::TryStreamExt;
use hearth_catalog::{Catalog, Role};
use hearth_rpc::{Read, Retry, Share};
use hearth_types::{ColumnType, Keys, Result, TableDef, TableId, TabletId};

use super::{
    Engine, ResultColumn, Scope,
    route::{self, Width},
    source::table_of,
};
use crate::{rows::tablets_of, statement::parse_query, text::KeyLiteral};

impl Engine {
    /// Some columns of the rows that have these identities, in no order. No batch is empty.
    pub async fn look_up(
        &self,
        catalog: &Catalog,
        table: TableId,
        tablet: TabletId,
        identities: Vec<Bytes>,
        columns: &[usize],
    ) -> Result<Vec<RecordBatch>> {
        let (table, backends, mut retry) = (catalog.table_by_id(table)?, &self.backends, Retry::default());
        let tablets = vec![table.tablets[&tablet].clone()];
        let read =
            Read { identities: Some(identities.into()), ..Read::new(table.def.clone(), tablets, columns.into(), None) };
        loop {
            let found = async {
                let Some(part) = route::assign(catalog, table, &read.tablets, backends, Width::Narrow)?.pop() else {
                    return Ok(Vec::new());
                };
                let chunks = backends.get(part.node).scan(read.clone(), Share::WHOLE);
                chunks
                    .try_filter_map(|chunk| {
                        std::future::ready(Ok(Some(chunk.batch).filter(|batch| batch.num_rows() > 0)))
                    })
                    .try_collect()
                    .await
            };
            match found.await {
                Err(error) => retry.after(error, &backends.network, catalog.nodes(Role::Backend).collect()).await?,
                found => return found,
            }
        }
    }
}

/// `SELECT columns FROM t WHERE k = 1 AND ...`, for other values.
pub struct Lookup {
    pub table: Arc<TableDef>,
    /// The column that each literal is compared with.
    compared: Vec<usize>,
    outputs: Vec<usize>,
    /// As the planner gave them.
    pub columns: Arc<[ResultColumn]>,
}

fn column_of(expr: &Expr, table: &TableDef) -> Option<usize> {
    match expr {
        Expr::Identifier(name) => table.position_named(&name.value).ok(),
        Expr::CompoundIdentifier(names) if !names[0].value.starts_with('@') => {
            table.position_named(&names.last()?.value).ok()
        }
        _ => None,
    }
}

pub(super) fn equalities(condition: &Expr, table: &TableDef, compared: &mut Vec<usize>) -> Option<()> {
    match condition {
        Expr::Nested(inner) => equalities(inner, table, compared),
        Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
            equalities(left, table, compared).and_then(|()| equalities(right, table, compared))
        }
        Expr::BinaryOp { left, op: BinaryOperator::Eq, right } if matches!(**right, Expr::Value(_)) => {
            column_of(left, table).map(|column| compared.push(column))
        }
        _ => None,
    }
}

/// Some columns of one table, where others equal literals, and no other clause but a LIMIT that keeps a row.
pub(super) struct PlainSelect {
    pub table: Arc<TableDef>,
    pub compared: Vec<usize>,
    pub outputs: Vec<usize>,
}

impl PlainSelect {
    pub fn of(query: &Query, scope: &Scope) -> Option<Self> {
        let SetExpr::Select(select) = query.body.as_ref() else { return None };
        let [TableWithJoins { relation, joins }] = &select.from[..] else { return None };
        let table = table_of(relation, scope).ok().filter(|table| table.state.is_none() && joins.is_empty())?;
        let mut compared = Vec::new();
        equalities(select.selection.as_ref()?, &table, &mut compared)?;
        let output = |item: &SelectItem| match item {
            SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
                Some(vec![column_of(expr, &table)?])
            }
            SelectItem::Wildcard(_) if item.to_string() == "*" => Some((0..table.columns.len()).collect()),
            _ => None,
        };
        let outputs = select.projection.iter().map(output).collect::<Option<Vec<_>>>()?.concat();

        // It has no other clause if it is the same as a query that has only these.
        let mut bare = parse_query("SELECT 1").ok()?;
        let keeps_a_row = |limit: &Expr| matches!(limit, Expr::Value(literal) if matches!(&literal.value, Value::Number(digits, _) if digits.parse().is_ok_and(|rows: u64| rows > 0)));
        if let Some(LimitClause::LimitOffset { limit: Some(limit), offset: None, .. }) = &query.limit_clause {
            bare.limit_clause = query.limit_clause.clone().filter(|_| keeps_a_row(limit));
        }
        if let SetExpr::Select(bare) = bare.body.as_mut() {
            (bare.projection, bare.from, bare.selection) =
                (select.projection.clone(), select.from.clone(), select.selection.clone());
        }
        let is_whole_table = matches!(relation, TableFactor::Table { partitions, alias, .. } if partitions.is_empty() && alias.as_ref().is_none_or(|alias| alias.columns.is_empty()));
        (is_whole_table && *bare == *query).then_some(Self { table, compared, outputs })
    }
}

impl Lookup {
    /// It may be used once the planner has accepted the same query, and has said what its columns are.
    pub fn compile(query: &Query, scope: &Scope) -> Option<Self> {
        let PlainSelect { table, compared, outputs } = PlainSelect::of(query, scope)?;
        let is_whole_key = table.is_keyed()
            && compared.len() == table.key.len()
            && table.identity().iter().all(|column| compared.contains(column));
        is_whole_key.then(|| Self { table, compared, outputs, columns: [].into() })
    }

    /// `None` when the table has been altered, or a literal is not plainly of its column's type.
    pub async fn run(
        &self,
        engine: &Engine,
        catalog: &Catalog,
        literals: &[KeyLiteral<'_>],
    ) -> Option<Result<Vec<RecordBatch>>> {
        let table = &catalog.tables.get(&self.table.id).filter(|table| Arc::ptr_eq(&table.def, &self.table))?.def;
        let unused: ArrayRef = Arc::new(NullArray::new(1));
        let mut columns = vec![unused; table.columns.len()];
        for (&column, literal) in
            self.compared.iter().zip(Some(literals).filter(|literals| literals.len() == self.compared.len())?)
        {
            columns[column] = match (literal, table.columns[column].ty) {
                (KeyLiteral::Integer(number), ty) if ty.is_integer() => Arc::new(Int64Array::from(vec![*number])),
                (KeyLiteral::Text(text), ColumnType::Varchar(_) | ColumnType::Text) => {
                    Arc::new(StringArray::from(vec![*text]))
                }
                _ => return None,
            };
        }
        let key = Keys::encode(&table.identity().into_iter().map(|column| columns[column].clone()).collect::<Vec<_>>())
            .ok()?;
        let row = RecordBatch::try_from_iter(columns.into_iter().map(|values| ("", values))).ok()?;
        let tablet = tablets_of(table, &row, 0, 0, None).ok()?.pop()?;
        Some(engine.look_up(catalog, table.id, tablet, vec![Bytes::copy_from_slice(key.get(0))], &self.outputs).await)
    }
}
