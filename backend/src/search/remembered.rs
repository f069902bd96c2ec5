//! What a filter has kept of a segment, for the next search with the same filter. Testing a million rows takes longer
//! than the search among them. A segment never changes, and the rows that no longer count are taken out at each use.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use arrow::array::ArrayRef;
use datafusion::{
    common::tree_node::{TreeNode, TreeNodeRecursion},
    physical_plan::PhysicalExpr,
};
use hearth_rpc::{Filter, ReadStats};
use hearth_types::{ColumnType, FieldId, FileName, Result, TableDef};
use quick_cache::DefaultHashBuilder;

use super::candidates::{Selection, select};
use crate::{
    filter::RowFilter,
    source::{Rows, Source, gather},
    store::Store,
};

/// A larger filter, such as a join's keys, is seldom seen twice, and is slow to compare.
const TERMS_MAX: usize = 128;
/// An entry's own, and for each letter of its filter.
const ENTRY_BYTES: u64 = 512;
const BYTES_PER_LETTER: u64 = 16;
/// The vectors of one entry may take one part in this many of the cache.
const VECTORS_SHARE: u64 = 16;

#[derive(Eq)]
pub(crate) struct FilterKey {
    hash: u64,
    predicate: Arc<dyn PhysicalExpr>,
    columns: Vec<(FieldId, ColumnType)>,
    /// The column that is searched.
    vectors: FieldId,
}

impl PartialEq for FilterKey {
    fn eq(&self, other: &Self) -> bool {
        let is_same = Arc::ptr_eq(&self.predicate, &other.predicate) || *self.predicate == *other.predicate;
        is_same && (&self.columns, self.vectors) == (&other.columns, other.vectors)
    }
}

impl Hash for FilterKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.hash.hash(state);
    }
}

#[derive(Clone)]
pub(crate) struct Kept {
    pub(super) rows: Selection,
    pub count: usize,
    /// Those of a few rows, from the second use on.
    pub vectors: Option<ArrayRef>,
}

impl FilterKey {
    pub fn of(store: &Store, table: &TableDef, filter: &Filter, vectors: FieldId) -> Option<Arc<Self>> {
        let mut terms = 0;
        let count = |_: &_| {
            terms += 1;
            Ok(if terms > TERMS_MAX { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        };
        filter.predicate.apply(count).ok().filter(|&end| end != TreeNodeRecursion::Stop)?;
        // The hidden columns can differ between readers of one file.
        let column = |&position: &usize| table.columns.get(position).map(|column| (column.id, column.ty));
        let columns = filter.columns.iter().map(column).collect::<Option<_>>()?;
        let hash = DefaultHashBuilder::hash_one(&store.hasher, &filter.predicate);
        Some(Arc::new(Self { hash, predicate: filter.predicate.clone(), columns, vectors }))
    }

    pub fn known(self: &Arc<Self>, store: &Store, file: FileName) -> Option<Kept> {
        store.kept.peek(&(file, self.clone())).map(|(kept, _)| kept)
    }

    /// Among all the segment's rows. `None` for a tail, and if the filter fails, as it may on a row that does not count.
    pub fn kept(
        self: &Arc<Self>,
        store: &Store,
        (table, filter): (&TableDef, &RowFilter),
        source: &Source,
        stats: &mut ReadStats,
    ) -> Result<Option<Kept>> {
        let Rows::Segment(segment, _) = &source.rows else { return Ok(None) };
        let key = (segment.name(), self.clone());
        let (kept, bytes) = match store.kept.get(&key) {
            Some((Kept { rows: Selection::Few(rows), count, vectors: None }, bytes))
                if let Some(size) = self.vector_bytes(store, table, source, count) =>
            {
                let picks = rows.iter().map(|&row| (source, row as usize));
                let vectors = Some(gather(store, table, table.position(self.vectors), picks)?);
                (Kept { rows: Selection::Few(rows), count, vectors }, bytes + size)
            }
            Some((kept, _)) => return Ok(Some(kept)),
            None => {
                let whole = source.with_every_row();
                let passed = match filter.passed(store, &whole, stats) {
                    Err(_) if source.live.is_some() => return Ok(None),
                    passed => passed?,
                };
                let (rows, count) = select(passed, &whole);
                let bytes = ENTRY_BYTES + BYTES_PER_LETTER * self.predicate.to_string().len() as u64 + rows.bytes();
                (Kept { rows, count, vectors: None }, bytes)
            }
        };
        store.kept.insert(key, (kept.clone(), bytes));
        Ok(Some(kept))
    }

    /// `None` unless they are worth keeping.
    fn vector_bytes(&self, store: &Store, table: &TableDef, source: &Source, count: usize) -> Option<u64> {
        let bytes = (count * source.vectors(table, table.position(self.vectors))?.dim() * size_of::<f32>()) as u64;
        (1..=store.kept.capacity() / VECTORS_SHARE).contains(&bytes).then_some(bytes)
    }
}
