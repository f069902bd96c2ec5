//! A tablet's changes: for each identity and commit, how the row that counts differs from the one before.
//!
//! Every version of a row is in a segment, in the tail or in the tablet's history, with its stamp. Those of the
//! identities that were written after the version asked for are gathered, and replayed in the order of their stamps.

use std::{collections::BTreeMap, sync::Arc};

use arrow::{
    array::{ArrayRef, AsArray, Int64Array},
    datatypes::Int64Type,
};
use hearth_rpc::{Changes, Chunk, Operation, Read};
use hearth_types::{Error, Hidden, Result, SegmentMeta, TableDef, Tablet, Version, version_of};

use super::{Identities, Rank, segments::Finder};
use crate::{
    ahead::Ahead,
    source::{Source, batch, gather, output_schema},
    store::Store,
};

/// Of a tablet whose rows have been replaced or deleted. Each takes about 150 bytes until it has been sent.
const IDENTITIES_MAX: usize = 4 << 20;
const BATCH_ROWS: usize = 1024;

struct Place {
    source: Source,
    /// `None` for the tail.
    meta: Option<Arc<SegmentMeta>>,
    is_history: bool,
}

#[derive(Clone, Copy)]
struct Written {
    place: usize,
    row: usize,
    rank: Rank,
    is_tombstone: bool,
}

impl Written {
    fn version(&self) -> Version {
        version_of(self.rank.1)
    }
}

/// A deletion has the values that the row last had.
struct Change {
    place: usize,
    row: usize,
    version: Version,
    operation: Operation,
}

struct Feed {
    store: Arc<Store>,
    read: Read,
    range: Arc<Changes>,
    places: Vec<Place>,
}

pub(crate) fn changes(
    store: Arc<Store>,
    read: &Read,
    range: &Arc<Changes>,
    tablet: &Tablet,
) -> Result<Box<dyn Iterator<Item = Result<Chunk>> + Send>> {
    let history: Vec<_> =
        range.history.iter().filter(|(of, _)| *of == tablet.id).map(|(_, meta)| (meta, true)).collect();
    let only_grew = history.is_empty() && !tablet.may_hide_rows();
    let segments = tablet.segments.iter().filter(|meta| !only_grew || meta.version > range.after);
    let open = |(meta, is_history): (&Arc<SegmentMeta>, bool)| {
        Ok(Place { source: Source::segment(&store, tablet.id, meta)?, meta: Some(meta.clone()), is_history })
    };
    let mut places = segments.map(|meta| (meta, false)).chain(history).map(open).collect::<Result<Vec<_>>>()?;
    let runs = store.tail(&read.table, tablet)?.into_iter();
    places.extend(runs.map(|run| Place { source: Source::run(tablet.id, run), meta: None, is_history: false }));
    let feed = Feed { store, read: read.clone(), range: range.clone(), places };
    if only_grew {
        return Ok(Box::new(feed.new_pages().into_iter().map(move |(place, page)| {
            let insert = |(row, version)| Change { place, row, version, operation: Operation::Insert };
            feed.chunk(&Vec::from_iter(feed.new_rows(place, page)?.into_iter().map(insert)))
        })));
    }
    let mut changes = Vec::new();
    feed.versions()?.into_values().for_each(|versions| feed.replay(versions, &mut changes));
    changes.sort_unstable_by_key(|change| (change.place, change.row));
    let starts = (0..changes.len()).step_by(BATCH_ROWS);
    Ok(Box::new(starts.map(move |start| feed.chunk(&changes[start..changes.len().min(start + BATCH_ROWS)]))))
}

impl Feed {
    fn table(&self) -> &TableDef {
        &self.read.table
    }

    fn is_new(&self, version: Version) -> bool {
        self.range.after < version && version <= self.range.until
    }

    /// Those that may have a row of the range.
    fn new_pages(&self) -> Vec<(usize, usize)> {
        let may_have = |place: &Place| place.meta.as_ref().is_none_or(|meta| meta.version > self.range.after);
        let places = self.places.iter().enumerate().filter(|(_, place)| may_have(place));
        places.flat_map(|(at, place)| (0..place.source.page_count()).map(move |page| (at, page))).collect()
    }

    fn new_rows(&self, place: usize, page: usize) -> Result<Vec<(usize, Version)>> {
        let source = &self.places[place].source;
        let stamps = source.read_page(self.table(), self.table().hidden(Hidden::Stamp), page)?;
        let versions = stamps.as_primitive::<Int64Type>().values().iter().map(|&stamp| version_of(stamp));
        Ok(source.rows_of(page).zip(versions).filter(|&(_, version)| self.is_new(version)).collect())
    }

    fn each_row(&self, (place, page): (usize, usize), mut visit: impl FnMut(&[u8], Written)) -> Result<()> {
        let source = &self.places[place].source;
        let all = Identities::read(self.table(), |column| source.read_page(self.table(), column, page))?;
        for ((at, row), key) in source.rows_of(page).enumerate().zip(all.keys.iter()) {
            visit(key, Written { place, row, rank: all.rank(at), is_tombstone: all.is_tombstone(at) });
        }
        Ok(())
    }

    /// Of each identity that the range wrote.
    fn versions(&self) -> Result<BTreeMap<Vec<u8>, Vec<Written>>> {
        let (mut all, pages) = (BTreeMap::<Vec<u8>, Vec<Written>>::new(), self.new_pages());
        for &page in &pages {
            if !self.new_rows(page.0, page.1)?.is_empty() {
                self.each_row(page, |key, written| {
                    self.is_new(written.version()).then(|| all.entry(key.to_vec()).or_default().push(written));
                })?;
            }
            if all.len() > IDENTITIES_MAX {
                let remedy = "read the table itself, and follow its changes from its present version";
                return Err(Error::invalid(format_args!(
                    "Over {IDENTITIES_MAX} rows of one bucket have changed: {remedy}"
                )));
            }
        }
        let is_old = |written: &Written| written.version() <= self.range.after;
        let is_sorted = |place: &Place| place.meta.is_some() && !place.is_history;
        for &page in pages.iter().filter(|(place, _)| !is_sorted(&self.places[*place])) {
            self.each_row(page, |key, written| {
                all.get_mut(key).filter(|_| is_old(&written)).into_iter().for_each(|it| it.push(written))
            })?;
        }
        for (place, at) in self.places.iter().enumerate().filter(|(_, place)| is_sorted(place)) {
            let Some(meta) = &at.meta else { continue };
            let mut finder = Finder::new(&self.store, self.table(), meta, at.source.clone());
            for (key, versions) in &mut all {
                let found = finder.find(key)?;
                let found = found.map(|it| Written {
                    place,
                    row: it.row as usize,
                    rank: it.rank,
                    is_tombstone: it.is_tombstone,
                });
                versions.extend(found.filter(is_old));
            }
        }
        Ok(all)
    }

    /// Whether a tombstone no longer held off late rows at this version.
    fn was_forgotten(&self, written: &Written, version: Version) -> bool {
        let Place { meta, is_history, .. } = &self.places[written.place];
        written.is_tombstone
            && *is_history
            && meta.as_ref().is_some_and(|meta| meta.supersedes && meta.version < version)
    }

    fn replay(&self, mut versions: Vec<Written>, changes: &mut Vec<Change>) {
        // Of two rows with one stamp, the later counts.
        versions.sort_by_key(|written| (written.rank.1, written.place, written.row));
        let mut best: Option<Written> = None;
        for commit in versions.chunk_by(|a, b| a.version() == b.version()) {
            let version = commit[0].version();
            let before = best.filter(|best| !self.was_forgotten(best, version));
            best = before.iter().chain(commit).copied().max_by_key(|written| written.rank);
            let live = |written: Option<Written>| written.filter(|written| !written.is_tombstone);
            let (values, operation) = match (live(before), live(best)) {
                _ if !self.is_new(version) || best.is_none_or(|best| best.version() != version) => continue,
                (None, Some(new)) => (new, Operation::Insert),
                (Some(_), Some(new)) => (new, Operation::Update),
                (Some(old), None) => (old, Operation::Delete),
                (None, None) => continue,
            };
            changes.push(Change { place: values.place, row: values.row, version, operation });
        }
    }

    fn chunk(&self, changes: &[Change]) -> Result<Chunk> {
        let (table, columns) = (self.table(), &self.read.columns);
        let rows = || changes.iter().map(|change| (&self.places[change.place].source, change.row));
        let _fetched = Ahead::cached(&self.store, table, columns).rows(rows().map(|(of, row)| (of, row..row + 1)))?;
        let numbers =
            |of: fn(&Change) -> i64| Ok(Arc::new(Int64Array::from_iter_values(changes.iter().map(of))) as ArrayRef);
        let column = |&column: &usize| match column {
            _ if column == table.hidden(Changes::VERSION) => numbers(|change| change.version.0 as i64),
            _ if column == table.hidden(Changes::OPERATION) => numbers(|change| change.operation as i64),
            _ => gather(&self.store, table, column, rows()),
        };
        let columns = columns.iter().map(column).collect::<Result<_>>()?;
        Ok(Chunk { batch: batch(&output_schema(&self.read, None), columns, changes.len())?, stats: Default::default() })
    }
}
