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
use tokio::runtime::Handle;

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
    /// Those of a few rows, some time after the second use.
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
    /// Adds the source to `again` if its vectors should now be [kept](Self::keep_vectors).
    pub fn kept(
        self: &Arc<Self>,
        store: &Store,
        (table, filter): (&TableDef, &RowFilter),
        (source, again): (&Source, &mut Vec<Source>),
        stats: &mut ReadStats,
    ) -> Result<Option<Kept>> {
        let Rows::Segment(segment, _) = &source.rows else { return Ok(None) };
        let key = (segment.name(), self.clone());
        if let Some((kept, _)) = store.kept.get(&key) {
            again.extend(self.missing_vectors(store, table, source, &kept).map(|_| source.clone()));
            return Ok(Some(kept));
        }
        let whole = source.with_every_row();
        let passed = match filter.passed(store, &whole, stats) {
            Err(_) if source.live.is_some() => return Ok(None),
            passed => passed?,
        };
        let (rows, count) = select(passed, &whole);
        let bytes = ENTRY_BYTES + BYTES_PER_LETTER * self.predicate.to_string().len() as u64 + rows.bytes();
        let kept = Kept { rows, count, vectors: None };
        store.kept.insert(key, (kept.clone(), bytes));
        Ok(Some(kept))
    }

    /// Reads the vectors in the background, since that takes several times as long as a search. It is done for one
    /// search at a time. A filter that finds no turn, or whose vectors cannot be read, asks again at its next use.
    pub fn keep_vectors(self: Arc<Self>, store: &Arc<Store>, table: &Arc<TableDef>, sources: Vec<Source>) {
        let (Ok(turn), Ok(runtime)) = (store.keeping.clone().try_acquire_owned(), Handle::try_current()) else {
            return;
        };
        let (store, table) = (store.clone(), table.clone());
        runtime.spawn_blocking(move || {
            sources.iter().for_each(|source| _ = self.add_vectors(&store, &table, source));
            drop(turn);
        });
    }

    fn add_vectors(self: &Arc<Self>, store: &Store, table: &TableDef, source: &Source) -> Option<()> {
        let Rows::Segment(segment, _) = &source.rows else { return None };
        let key = (segment.name(), self.clone());
        let (kept, bytes) = store.kept.peek(&key)?;
        let (rows, size) = self.missing_vectors(store, table, source, &kept)?;
        let picks = rows.iter().map(|&row| (source, row as usize));
        let vectors = Some(gather(store, table, table.position(self.vectors), picks).ok()?);
        // The file may have been forgotten meanwhile.
        store.kept.replace(key, (Kept { vectors, ..kept }, bytes + size), false).ok()
    }

    /// The rows whose vectors are worth keeping and not kept, and their bytes.
    fn missing_vectors<'a>(
        &self,
        store: &Store,
        table: &TableDef,
        source: &Source,
        kept: &'a Kept,
    ) -> Option<(&'a [u32], u64)> {
        let Kept { rows: Selection::Few(rows), vectors: None, .. } = kept else { return None };
        let bytes = (rows.len() * source.vectors(table, table.position(self.vectors))?.dim() * size_of::<f32>()) as u64;
        (1..=store.kept.capacity() / VECTORS_SHARE).contains(&bytes).then_some((rows, bytes))
    }
}
