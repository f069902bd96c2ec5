//! Drops the rows of a scan that the joins above it have no key for.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use arrow::buffer::BooleanBuffer;
use hearth_rpc::{JoinKeys, Read};
use hearth_types::{Result, TableDef};

use crate::{source::Source, store::Store};

/// A test that keeps more than this share of a page costs more than it saves.
const USEFUL_SHARE_MAX: f64 = 0.7;
/// It is then left out for this many pages, and tried again.
const REST_PAGES: usize = 15;

pub(crate) struct JoinFilter {
    table: Arc<TableDef>,
    /// Each with the pages for which it still rests.
    tests: Vec<(JoinKeys, AtomicUsize)>,
}

impl JoinFilter {
    pub fn new(read: &Read) -> Self {
        let tests = read.join_keys.iter().map(|keys| (keys.clone(), AtomicUsize::new(0))).collect();
        Self { table: read.table.clone(), tests }
    }

    /// The rows of a page that count and may find a partner, or `None` for all.
    pub fn narrow(&self, store: &Store, source: &Source, page: usize) -> Result<Option<BooleanBuffer>> {
        let mut among = source.live_in(page);
        // A cooled column would be fetched a page at a time.
        for (JoinKeys { column, keys }, rest) in self.tests.iter().filter(|_| !source.is_cooled()) {
            let before = among.as_ref().map_or(source.rows_of(page).len(), BooleanBuffer::count_set_bits);
            let rests = || rest.fetch_update(Relaxed, Relaxed, |pages| pages.checked_sub(1)).is_ok();
            let Some(keys) = keys.get().filter(|_| before > 0 && !rests()) else { continue };
            let Some(passed) = keys.test(&source.page(store, &self.table, *column, page)?) else { continue };
            let passed = among.iter().fold(passed, |passed, among| &passed & among);
            match passed.count_set_bits() as f64 > USEFUL_SHARE_MAX * before as f64 {
                true => rest.store(REST_PAGES, Relaxed),
                false => among = Some(passed),
            }
        }
        Ok(among)
    }
}
