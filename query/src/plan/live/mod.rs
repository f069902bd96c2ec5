//! Session state as tables: those with ENGINE=STATE, and the `state.*` views. Their rows are made on the frontend while
//! a plan is, and from there on are like any other rows in memory.

mod hashes; // The rows of a STATE table.
mod views;

use std::{fmt, sync::Arc};

use arrow::{array::RecordBatch, datatypes::SchemaRef};
use async_trait::async_trait;
use datafusion::{
    catalog::{Session, TableProvider},
    datasource::memory::MemorySourceConfig,
    logical_expr::{BinaryExpr, Expr, Operator, TableProviderFilterPushDown, TableType},
    physical_plan::ExecutionPlan,
};
use hearth_state::{Blob, Key, Live, Permit};
use hearth_types::{Error, Result, TableDef, limits::STRING_BYTES_MAX};

pub use self::hashes::{StateTable, field_values};
use self::views::KeyView;
use crate::{error::to_datafusion, rows::to_text};

/// The views are in a database of this name, unless a real one has a table of the same name.
const DATABASE: &str = "state";
const BATCH_ROWS_MAX: usize = 8192;
/// What one scan may make of the keyspace.
const SCAN_BYTES_MAX: usize = 1 << 30;

enum Source {
    Table(StateTable),
    /// It shows only the keys that the user may read.
    View(&'static KeyView, Permit),
}

pub(super) struct LiveRead {
    source: Source,
    live: Live,
}

impl LiveRead {
    pub fn table(def: Arc<TableDef>, live: Live) -> Option<Self> {
        StateTable::of(def).map(|table| Self { source: Source::Table(table), live })
    }

    pub fn view(database: &str, name: &str, live: Live, permit: Permit) -> Option<Self> {
        KeyView::named(name)
            .filter(|_| database == DATABASE)
            .map(|view| Self { source: Source::View(view, permit), live })
    }

    /// The only keys whose rows can pass a filter, if it names them.
    fn keys_in(&self, filter: &Expr) -> Option<Vec<Blob>> {
        let (column, prefix) = match &self.source {
            Source::Table(table) => (table.key_column().name.to_lowercase(), table.prefix()),
            Source::View(..) => ("key".into(), ""),
        };
        let is_key = |expr: &Expr| matches!(expr, Expr::Column(named) if named.name == column);
        let key = |expr: &Expr| {
            let text = to_text(&expr.as_literal()?.to_array().ok()?).ok()??;
            // A view shows this character for bytes that are not UTF-8.
            (!text.contains(char::REPLACEMENT_CHARACTER)).then(|| Blob::new(format!("{prefix}{text}")))
        };
        match filter {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
                Operator::Eq if is_key(left) => Some(vec![key(right)?]),
                Operator::Eq if is_key(right) => Some(vec![key(left)?]),
                Operator::Or => Some([self.keys_in(left)?, self.keys_in(right)?].concat()),
                Operator::And => self.keys_in(left).or_else(|| self.keys_in(right)),
                _ => None,
            },
            Expr::InList(list) if !list.negated && is_key(&list.expr) => list.list.iter().map(key).collect(),
            _ => None,
        }
    }

    async fn rows(&self, columns: &[usize], filters: &[Expr], limit: usize) -> Result<Vec<RecordBatch>> {
        let (view, mut named) = (self.live.view().await?, filters.iter().find_map(|filter| self.keys_in(filter)));
        if let Some(names) = &mut named {
            names.sort();
            names.dedup();
        }
        let keys: Box<dyn Iterator<Item = Key>> = match &named {
            Some(names) => Box::new(names.iter().flat_map(|name| view.in_each_database(name))),
            None => Box::new(view.keys()),
        };
        match &self.source {
            Source::Table(table) => {
                let rows = keys.filter(|key| table.has(*key)).take(limit);
                in_batches(rows, |key| table.bytes(*key, columns), |keys| table.rows(keys, columns))
            }
            Source::View(view, permit) => view.rows(keys.filter(|key| permit.reads(key.name)), columns, limit),
        }
    }
}

/// Keeps each batch within what an Arrow array can hold, and all of them within [`SCAN_BYTES_MAX`].
fn in_batches<T>(
    rows: impl Iterator<Item = T>,
    bytes_of: impl Fn(&T) -> usize,
    batch_of: impl Fn(&[T]) -> Result<RecordBatch>,
) -> Result<Vec<RecordBatch>> {
    let (mut rows, mut batches, mut total) = (rows.peekable(), Vec::new(), 0);
    while rows.peek().is_some() {
        let (mut part, start) = (Vec::new(), total);
        while let Some(row) = rows.next_if(|_| part.len() < BATCH_ROWS_MAX && total - start < STRING_BYTES_MAX) {
            total += bytes_of(&row);
            part.push(row);
        }
        if total > SCAN_BYTES_MAX {
            return Err(Error::invalid("The query reads over 1 GiB of session state: name its keys, or fewer columns"));
        }
        batches.push(batch_of(&part)?);
    }
    Ok(batches)
}

impl fmt::Debug for LiveRead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("session state")
    }
}

#[async_trait]
impl TableProvider for LiveRead {
    fn schema(&self) -> SchemaRef {
        match &self.source {
            Source::Table(table) => table.def.schema(),
            Source::View(view, _) => view.schema(),
        }
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Inexact, Unsupported};
        Ok(filters.iter().map(|filter| if self.keys_in(filter).is_some() { Inexact } else { Unsupported }).collect())
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let schema = self.schema();
        let columns = projection.cloned().unwrap_or_else(|| (0..schema.fields().len()).collect());
        let batches = self.rows(&columns, filters, limit.unwrap_or(usize::MAX)).await.map_err(to_datafusion)?;
        Ok(MemorySourceConfig::try_new_exec(&[batches], Arc::new(schema.project(&columns)?), None)?)
    }
}
