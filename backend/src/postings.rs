//! Finds the rows of a segment that have given values in a column, in time that follows their number. It is what lets
//! a search among one tenant's rows ignore the others, whatever the table is sorted by.
//!
//! A column's postings are made when a filter first needs them, and live in the page cache: each row's number beneath
//! a hash of its value, sorted. So they give every row with a value, and now and then one without.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, UInt64Array},
    datatypes::{DataType, UInt64Type},
};
use datafusion::{
    common::{
        ScalarValue,
        hash_utils::{RandomState, create_hashes},
    },
    physical_expr::utils::{Guarantee, LiteralGuarantee},
};
use hearth_query::from_datafusion;
use hearth_rpc::Filter;
use hearth_storage::segment::Segment;
use hearth_types::{Error, Hidden, Result, TableDef};

use crate::{source::Source, store::Store};

/// Their page number in the cache.
const PAGE: usize = usize::MAX;
const ROW_BITS: u32 = 32;
/// They may take one part in this many of the page cache, for each segment.
const CACHE_SHARE: u64 = 4;

/// A filter passes only the rows whose value in this column has one of these hashes.
pub(crate) struct Wanted {
    column: usize,
    hashes: Vec<u64>,
}

fn hashes(values: &ArrayRef) -> Result<Vec<u64>> {
    let mut hashes = vec![0; values.len()];
    create_hashes([values], &RandomState::default(), &mut hashes).map_err(from_datafusion)?;
    Ok(hashes.into_iter().map(|hash| hash >> ROW_BITS).collect())
}

impl Wanted {
    pub fn by(filter: &Filter, table: &TableDef) -> Vec<Self> {
        let wanted = |known: LiteralGuarantee| {
            let (at, field) = filter.schema.column_with_name(&known.column.name)?;
            let (column, ty) = (filter.columns[at], field.data_type());
            // Equal floats can differ in their bits.
            let is_hashable = ty.is_integer() || ty.is_temporal() || *ty == DataType::Utf8;
            let suits = known.guarantee == Guarantee::In
                && is_hashable
                && column < table.hidden(Hidden::Stamp)
                && known.literals.iter().all(|literal| literal.data_type() == *ty);
            let mut hashes = hashes(&suits.then(|| ScalarValue::iter_to_array(known.literals))?.ok()?).ok()?;
            hashes.sort_unstable();
            hashes.dedup();
            Some(Self { column, hashes })
        };
        LiteralGuarantee::analyze(&filter.predicate).into_iter().filter_map(wanted).collect()
    }

    pub fn is_at_hand(&self, store: &Store, table: &TableDef, segment: &Segment) -> bool {
        let column = table.column_at(self.column);
        store.pages.contains_key(&(segment.name(), column.id, column.ty, PAGE))
    }

    /// In order. `None` if there are more than `rows_max`, or the postings would not stay in the cache.
    pub fn rows(
        &self,
        store: &Store,
        table: &TableDef,
        (source, segment): (&Source, &Segment),
        rows_max: usize,
    ) -> Result<Option<Vec<u32>>> {
        let (column, bytes) = (table.column_at(self.column), (source.rows() * size_of::<u64>()) as u64);
        if bytes > store.pages.capacity() / CACHE_SHARE {
            return Ok(None);
        }
        let make = || {
            let mut postings = Vec::with_capacity(source.rows());
            for page in 0..source.page_count() {
                let hashes = hashes(&source.page(store, table, self.column, page)?)?;
                postings
                    .extend(hashes.iter().zip(source.rows_of(page)).map(|(hash, row)| hash << ROW_BITS | row as u64));
            }
            postings.sort_unstable();
            Ok::<_, Error>((Arc::new(UInt64Array::from(postings)) as ArrayRef, bytes))
        };
        let postings = store.pages.get_or_insert_with(&(segment.name(), column.id, column.ty, PAGE), make)?.0;
        let (postings, mut rows) = (postings.as_primitive::<UInt64Type>().values(), Vec::new());
        for &hash in &self.hashes {
            let rest = &postings[postings.partition_point(|posting| posting >> ROW_BITS < hash)..];
            let found = &rest[..rest.partition_point(|posting| posting >> ROW_BITS == hash)];
            if rows.len() + found.len() > rows_max {
                return Ok(None);
            }
            rows.extend(found.iter().map(|&posting| posting as u32));
        }
        rows.sort_unstable();
        Ok(Some(rows))
    }
}
