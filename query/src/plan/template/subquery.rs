//! A query vector that is read from a table by the first columns of its key: `(SELECT embedding FROM t WHERE k = 1)`.

use std::sync::Arc;

use arrow::array::AsArray;
use datafusion::sql::sqlparser::ast::{Query, SetExpr};
use futures::{StreamExt, TryStreamExt};
use hearth_catalog::Catalog;
use hearth_rpc::{Backends, Read, Share};
use hearth_types::{TableDef, vector};

use super::{equalities::Equalities, unaltered};
use crate::{
    plan::{
        Scope,
        lookup::PlainSelect,
        prune::prune,
        route::{self, Width},
    },
    text::KeyLiteral,
};

pub(super) struct Subquery {
    pub table: Arc<TableDef>,
    pub equalities: Equalities,
    column: usize,
}

impl Subquery {
    pub fn compile(query: &Query, scope: &Scope) -> Option<Self> {
        let SetExpr::Query(inner) = query.body.as_ref() else { return None };
        let PlainSelect { table, compared, outputs } = PlainSelect::of(inner, scope)?;
        let &[column] = &outputs[..] else { return None };
        // Rows are sorted by their key, so only a few pages are read.
        let mut leading = table.key.get(..compared.len())?.iter().map(|&field| table.position(field));
        let suits = leading.all(|column| compared.contains(&column)) && table.column_at(column).ty.is_vector();
        let equalities = Equalities::of_columns(&table, compared).filter(|_| suits)?;
        Some(Self { table, equalities, column })
    }

    /// `None` unless there is one row, and it has a vector. The planner knows what every other outcome means.
    pub async fn run(&self, backends: &Backends, catalog: &Catalog, literals: &[KeyLiteral<'_>]) -> Option<Vec<f32>> {
        let (table, filter) = (unaltered(catalog, &self.table)?, self.equalities.bind(literals)?);
        let tablets = prune(&self.table, &[], Some(&filter)).ok()?;
        let tablets: Vec<_> = tablets.iter().map(|id| table.tablets[id].clone()).collect();
        let mut found = None;
        for part in route::assign(catalog, table, &tablets, backends, Width::Narrow).ok()? {
            let read = Read::new(self.table.clone(), part.tablets, [self.column].into(), Some(filter.clone()));
            let mut batches = backends.get(part.node).scan(read, Share::WHOLE).map_ok(|chunk| chunk.batch);
            while let Some(batch) = batches.next().await {
                match batch.ok()? {
                    empty if empty.num_rows() == 0 => {}
                    row if row.num_rows() == 1 && found.is_none() => {
                        found = Some(vector::at(row.column(0).as_list(), 0)?.to_vec());
                    }
                    _ => return None,
                }
            }
        }
        found
    }
}
