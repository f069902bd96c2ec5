//! Finds the rows of a segment that have given values in a column, in time that follows their number. It is what lets
//! a search among one tenant's rows ignore the others, whatever the table is sorted by.
//!
//! A column's postings are made when a filter first needs them, and live in the page cache. They are a hash table with
//! as many buckets as rows: where each bucket ends, and then the rows of one bucket after another. So they give every
//! row with a value, and about one without.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, UInt32Array},
    datatypes::{DataType, UInt32Type},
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
use hearth_types::{Error, FileName, Hidden, Result, TableDef};

use crate::{source::Source, store::Store};

/// Their page number in the cache.
const PAGE: usize = usize::MAX;

/// A filter passes only the rows whose value in this column has one of these hashes.
pub(crate) struct Wanted {
    column: usize,
    hashes: Vec<u64>,
}

fn hashes(values: &ArrayRef) -> Result<Vec<u64>> {
    let mut hashes = vec![0; values.len()];
    create_hashes([values], &RandomState::default(), &mut hashes).map_err(from_datafusion)?;
    Ok(hashes)
}

fn bucket(hash: u64, buckets: usize) -> u32 {
    ((u128::from(hash) * buckets as u128) >> u64::BITS) as u32
}

/// A counting sort of the rows, given the bucket of each.
fn arrange(buckets: &[u32]) -> Vec<u32> {
    let mut postings = vec![0; 2 * buckets.len()];
    let (ends, rows) = postings.split_at_mut(buckets.len());
    buckets.iter().for_each(|&bucket| ends[bucket as usize] += 1);
    ends.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    for (row, &bucket) in (0..).zip(buckets) {
        rows[ends[bucket as usize] as usize] = row;
        ends[bucket as usize] += 1;
    }
    postings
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
            let values = suits.then(|| ScalarValue::iter_to_array(known.literals))?.ok()?;
            Some(Self { column, hashes: hashes(&values).ok()? })
        };
        LiteralGuarantee::analyze(&filter.predicate).into_iter().filter_map(wanted).collect()
    }

    /// How many rows are posted, if the postings are at hand.
    pub fn count(&self, store: &Store, table: &TableDef, file: FileName) -> Option<usize> {
        let column = table.column_at(self.column);
        let (postings, _) = store.pages.peek(&(file, column.id, column.ty, PAGE))?;
        Some(self.among(&postings).map(<[u32]>::len).sum())
    }

    fn among<'a>(&self, postings: &'a ArrayRef) -> impl Iterator<Item = &'a [u32]> + use<'a> {
        let (ends, rows) = postings.as_primitive::<UInt32Type>().values().split_at(postings.len() / 2);
        let mut buckets: Vec<_> = self.hashes.iter().map(|&hash| bucket(hash, ends.len()) as usize).collect();
        buckets.sort_unstable();
        buckets.dedup();
        let start = |bucket: usize| bucket.checked_sub(1).map_or(0, |before| ends[before] as usize);
        buckets.into_iter().map(move |bucket| &rows[start(bucket)..ends[bucket] as usize])
    }

    /// In order. `None` if there are more than `rows_max`, or the postings would not stay in the cache.
    pub fn rows(
        &self,
        store: &Store,
        table: &TableDef,
        (source, segment): (&Source, &Segment),
        rows_max: usize,
    ) -> Result<Option<Vec<u32>>> {
        let (column, bytes) = (table.column_at(self.column), (2 * source.rows() * size_of::<u32>()) as u64);
        if !store.is_worth_caching(bytes) {
            return Ok(None);
        }
        let make = || {
            let mut buckets = Vec::with_capacity(source.rows());
            for page in 0..source.page_count() {
                let hashes = hashes(&source.page(store, table, self.column, page)?)?;
                buckets.extend(hashes.into_iter().map(|hash| bucket(hash, source.rows())));
            }
            Ok::<_, Error>((Arc::new(UInt32Array::from(arrange(&buckets))) as ArrayRef, bytes))
        };
        let postings = store.pages.get_or_insert_with(&(segment.name(), column.id, column.ty, PAGE), make)?.0;
        let mut rows = Vec::new();
        for found in self.among(&postings) {
            if rows.len() + found.len() > rows_max {
                return Ok(None);
            }
            rows.extend_from_slice(found);
        }
        rows.sort_unstable();
        Ok(Some(rows))
    }
}
