//! A table as DataFusion sees it: one snapshot, with every filter pushed down to the backend.

use std::{fmt, sync::Arc};

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::{
    catalog::{Session, TableProvider},
    common::{DFSchema, tree_node::TreeNode},
    error::Result,
    logical_expr::{Expr, TableProviderFilterPushDown, TableType, expr_rewriter::unnormalize_cols, utils::conjunction},
    physical_plan::ExecutionPlan,
};
use hearth_catalog::{Catalog, Table};
use hearth_rpc::{Ask, Backends, Changes, Filter, Goal, Read, Search, Vectors};
use hearth_types::{Hidden, IndexDef, PartitionId};

use super::{Engine, LateWarnings, Scope, Tuning, exec::ReadExec, prune::prune};
use crate::error::to_datafusion;

#[derive(Clone)]
pub(super) struct TableRead {
    pub table: Table,
    /// The only ones to read. None for all.
    pub partitions: Vec<PartitionId>,
    /// UPDATE and DELETE also read the columns that say which row it is.
    pub shows_hidden: bool,
    /// Keeps the snapshot's files from being collected.
    pub pin: Arc<Catalog>,
    pub backends: Arc<Backends>,
    pub tuning: Tuning,
    pub warnings: LateWarnings,
    /// Set when only the rows that this finds can matter.
    pub search: Option<IndexSearch>,
    /// Set to read changes in place of rows. No filter or index then applies.
    pub changes: Option<Arc<Changes>>,
}

#[derive(Clone, Debug)]
pub(super) struct IndexSearch {
    pub index: Arc<IndexDef>,
    pub vectors: Vectors,
    pub goal: Goal,
    pub groups: Option<Arc<[usize]>>,
}

impl IndexSearch {
    pub fn ranks_like(&self, other: &Self) -> bool {
        self.index.id == other.index.id && self.vectors == other.vectors
    }
}

impl TableRead {
    pub fn new(engine: &Engine, table: &Table, scope: &Scope) -> Self {
        Self {
            table: table.clone(),
            partitions: Vec::new(),
            shows_hidden: false,
            pin: scope.catalog.clone(),
            backends: engine.backends.clone(),
            tuning: scope.tuning,
            warnings: scope.warnings.clone(),
            search: None,
            changes: None,
        }
    }

    pub fn search_of(&self, read: Read, search: &IndexSearch, ordered: bool) -> Search {
        let IndexSearch { index, vectors, goal, groups } = search.clone();
        let (width, device) = (self.tuning.width(&self.table, &index), self.tuning.device);
        Search { read, ask: Ask { index, vectors, goal, groups, width, device, ordered } }
    }
}

/// Whether a backend can apply the filter, given the outer row's values if `has_outer_row`.
pub(super) fn is_pushable(filter: &Expr, has_outer_row: bool) -> bool {
    let needs_plan = |expr: &Expr| {
        Ok(match expr {
            Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_) | Expr::SetComparison(_) => true,
            Expr::OuterReferenceColumn(..) => !has_outer_row,
            _ => false,
        })
    };
    !filter.is_volatile() && !filter.exists(needs_plan).unwrap_or(true)
}

impl fmt::Debug for TableRead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.table.def.name)
    }
}

pub(super) fn compile_filter(
    session: &dyn Session,
    schema: SchemaRef,
    filters: &[Expr],
) -> Result<Option<Arc<Filter>>> {
    let Some(predicate) = conjunction(unnormalize_cols(filters.iter().cloned())) else { return Ok(None) };
    let columns = predicate.column_refs().into_iter().map(|column| schema.index_of(&column.name));
    let mut columns = columns.collect::<Result<Vec<_>, _>>()?;
    columns.sort_unstable();
    let schema = Arc::new(schema.project(&columns)?);
    let predicate = session.create_physical_expr(predicate, &DFSchema::try_from(schema.clone())?)?;
    Ok(Some(Arc::new(Filter { predicate, schema, columns })))
}

#[async_trait]
impl TableProvider for TableRead {
    fn schema(&self) -> SchemaRef {
        let def = &self.table.def;
        if self.shows_hidden { def.schema_of(&Vec::from_iter(0..=def.hidden(Hidden::Tablet))) } else { def.schema() }
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match is_pushable(filter, false) && self.changes.is_none() {
            true => TableProviderFilterPushDown::Exact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let def = &self.table.def;
        let filter = compile_filter(session, self.schema(), filters)?;
        let mut tablets = prune(def, &self.partitions, filter.as_deref()).map_err(to_datafusion)?;
        if let Some(Changes { after, history, .. }) = self.changes.as_deref() {
            tablets.retain(|id| self.table.tablets[id].version() > *after || history.iter().any(|(of, _)| of == id));
        }
        let tablets = tablets.iter().map(|id| self.table.tablets[id].clone()).collect();
        let columns = projection.cloned().unwrap_or_else(|| (0..self.schema().fields().len()).collect());
        let read = Read { changes: self.changes.clone(), ..Read::new(def.clone(), tablets, columns.into(), filter) };
        Ok(Arc::new(ReadExec::new(self.clone(), read, session.config())?))
    }
}
