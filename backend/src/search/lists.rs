//! The part of a search that uses the index. Of a cold segment it fetches only the lists that it probes, and of any
//! cooled one only the vectors that it rescores, each in one round of requests.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    error::Error as StdError,
    sync::Arc,
};

use arrow::buffer::BooleanBuffer;
use hearth_index::{Basis, Centroids, Directory, Found, Hit, Lists, Part, Query, VectorSource};
use hearth_query::index_metric;
use hearth_rpc::{Extent, Goal, ReadStats, Search, Width};
use hearth_storage::{Fetched, Meter, RemoteFile, segment::VectorColumn};
use hearth_types::{Error, ErrorKind, IndexFileMeta, Result, SegmentMeta, tier::Tier};
use parking_lot::Mutex;

use super::{Searcher, candidates::Candidates, exact};
use crate::{ahead::Ahead, store::Store};

/// How many vectors are asked of an object store at once.
const COOLED_LOOKAHEAD: usize = 256;

/// With fewer of the rows left than this, deletions count as a filter.
const WHOLE_SHARE_MIN: f32 = 0.9;

pub(super) struct Index {
    pub centroids: Arc<Centroids>,
    pub lists: Arc<Lists>,
    /// Set if `lists` has only those that have been fetched.
    cold: Option<ColdLists>,
}

struct ColdLists {
    file: RemoteFile,
    directory: Arc<Directory>,
    fetched: BTreeMap<u32, Vec<u8>>,
}

impl Index {
    /// `None` if the lists cannot be used, and the rows must be scored exactly.
    pub fn open(store: &Store, segment: &SegmentMeta, meta: &IndexFileMeta) -> Result<Option<Self>> {
        let Ok(centroids) = store.centroids(&meta.centroids) else { return Ok(None) };
        let open = || match RemoteFile::lists(segment, meta) {
            Some(file) if segment.tier() == Tier::Cold && !store.has_lists(meta) => {
                let cold = ColdLists { file, directory: store.directory(segment, meta)?, fetched: BTreeMap::new() };
                Ok((cold.lists(&centroids)?, Some(cold)))
            }
            _ => Ok::<_, Error>((store.lists(segment, meta)?, None)),
        };
        match open() {
            Ok((lists, cold)) => Ok(Some(Self { centroids, lists, cold })),
            // The rows are in the same store.
            Err(error) if segment.cooled.is_some() && error.kind != ErrorKind::Corrupt => Err(error),
            Err(_) => Ok(None),
        }
    }

    fn add(&mut self, store: &Store, lists: &BTreeSet<u32>) -> Result<()> {
        let Some(cold) = &mut self.cold else { return Err(Error::internal("lists are missing from memory")) };
        for &list in lists {
            let range = cold.directory.range(list);
            let mut bytes = vec![0; (range.end - range.start) as usize];
            store.files.remote()?.read(&cold.file, range.start, &mut bytes, &crate::store::check_section)?;
            cold.fetched.insert(list, bytes);
        }
        cold.lists(&self.centroids).map(|lists| self.lists = lists)
    }
}

impl ColdLists {
    fn lists(&self, centroids: &Centroids) -> Result<Arc<Lists>> {
        self.directory.lists(centroids, &self.fetched).map(Arc::new).map_err(Error::corrupt)
    }
}

/// The rows of cooled segments that the search has said it will read.
struct Announced<'a> {
    ahead: Ahead<'a>,
    candidates: &'a [Candidates],
    waiting: Mutex<(Vec<(usize, u32)>, Fetched)>,
}

pub(super) struct StoredVectors<'a> {
    column: &'a VectorColumn,
    meter: &'a Meter,
    /// For a segment that is read from an object store, with its position among the candidates.
    announced: Option<(&'a Announced<'a>, usize)>,
}

impl<'a> StoredVectors<'a> {
    pub fn local(column: &'a VectorColumn, meter: &'a Meter) -> Self {
        Self { column, meter, announced: None }
    }
}

impl VectorSource for StoredVectors<'_> {
    fn read(&self, row: u32, out: &mut [f32]) -> Result<(), Box<dyn StdError + Send + Sync>> {
        if let Some((Announced { ahead, candidates, waiting }, part)) = self.announced
            && let (rows, fetched) = &mut *waiting.lock()
            && rows.contains(&(part, row))
        {
            *fetched = ahead
                .rows(rows.drain(..).map(|(part, row)| (&candidates[part].source, row as usize..row as usize + 1)))?;
        }
        Ok(self.meter.during(|| self.column.read_row(row as usize, out))?)
    }

    fn prefetch(&self, row: u32) {
        self.announced.inspect(|(announced, part)| announced.waiting.lock().0.push((*part, row)));
    }

    fn lookahead(&self) -> Option<usize> {
        self.announced.map(|_| COOLED_LOOKAHEAD)
    }
}

fn words(mask: &BooleanBuffer) -> Cow<'_, [u64]> {
    match bytemuck::try_cast_slice(mask.values()) {
        Ok(words) if mask.offset() == 0 => Cow::Borrowed(words),
        _ => mask.bit_chunks().iter_padded().collect(),
    }
}

impl Searcher<'_> {
    /// The hits of each vector, or nothing if no candidate has lists. One whose lists turn out to be damaged loses them.
    pub(super) fn search_lists(
        &self,
        goal: Goal,
        all: &mut [Candidates],
        stats: &mut ReadStats,
    ) -> Result<Vec<Vec<Hit>>> {
        loop {
            let found = self.search_once(goal, all, stats)?;
            let mut absent: BTreeMap<usize, BTreeSet<u32>> = BTreeMap::new();
            for &(part, list) in found.iter().flat_map(|found| &found.absent) {
                absent.entry(part as usize).or_default().insert(list);
            }
            if absent.is_empty() {
                for found in &found {
                    stats.lists_probed += found.lists_probed as u64;
                    stats.rows_scanned += found.rows_scanned;
                    stats.rows_rescored += found.rows_rescored;
                }
                return Ok(found.into_iter().map(|found| found.hits).collect());
            }
            fetch_lists(self.store, all, absent)?;
        }
    }

    fn search_once(&self, goal: Goal, all: &[Candidates], stats: &mut ReadStats) -> Result<Vec<Found>> {
        let (Search { read, ask }, column, mut indexed) = (self.search, [self.column()], Vec::with_capacity(all.len()));
        let ahead = Ahead::uncached(self.store, &read.table, &column);
        let announced = Announced { ahead, candidates: all, waiting: Mutex::default() };
        let mut extent = Extent { nlist: 0, dim: ask.vectors.dim(), rows: 0, qualifying: 0 };
        for (position, Candidates { source, rows, index, qualifying_share, .. }) in all.iter().enumerate() {
            let Some(Index { centroids, lists, .. }) = index else { continue };
            exact::check_dim(centroids.dim(), self.search)?;
            debug_assert_eq!(centroids.metric(), index_metric(ask.index.metric));
            let column = source.vectors(&read.table, column[0]);
            let column = column.ok_or_else(|| Error::internal("indexed vectors differ in length"))?;
            let announced = (source.is_cooled() && !source.is_local()).then_some((&announced, position));
            let vectors = StoredVectors { column, meter: self.meter, announced };
            indexed.push((position as u32, centroids, lists, rows.mask().map(words), vectors));
            extent.nlist = extent.nlist.max(centroids.nlist());
            extent.rows += lists.len() as u64;
            extent.qualifying += (lists.len() as f64 * qualifying_share) as u64;
        }
        if indexed.is_empty() {
            return Ok(Vec::new());
        }
        let parts: Vec<_> = indexed
            .iter()
            .map(|(_, centroids, lists, mask, vectors)| Part { centroids, lists, mask: mask.as_deref(), vectors })
            .collect();
        let (nprobe, is_measured) = ask.width.lists(goal.k, extent);
        let share = extent.qualifying as f32 / extent.rows.max(1) as f32;
        let basis = match ask.width {
            _ if !is_measured => Basis::Stated,
            Width::Recall { is_whole: true, .. } if share >= WHOLE_SHARE_MIN => Basis::Measured,
            _ => Basis::MeasuredForSubset(share),
        };
        let Goal { k, radius, keep_ties } = goal;
        let query = |number| Query {
            radius,
            keep_ties,
            basis,
            ..Query::top(ask.vectors.get(number), k.unwrap_or(usize::MAX), nprobe)
        };
        let queries: Vec<_> = (0..ask.vectors.count).map(query).collect();
        let mut found = self.store.devices.search((ask.device, self.is_quick), &parts, &queries, stats)?;
        for Found { hits, absent, .. } in &mut found {
            let parts = hits.iter_mut().map(|hit| &mut hit.part).chain(absent.iter_mut().map(|(part, _)| part));
            parts.for_each(|part| *part = indexed[*part as usize].0);
        }
        Ok(found)
    }
}

fn fetch_lists(store: &Store, all: &mut [Candidates], absent: BTreeMap<usize, BTreeSet<u32>>) -> Result<()> {
    let cold = absent.iter().filter_map(|(&part, lists)| Some((all[part].index.as_ref()?.cold.as_ref()?, lists)));
    let ranges = cold.flat_map(|(cold, lists)| lists.iter().map(|&list| (&cold.file, cold.directory.range(list))));
    let _fetched = match store.files.remote()?.fetch(ranges) {
        // Whose damage it is shows below.
        Err(error) if error.kind == ErrorKind::Corrupt => Fetched::default(),
        fetched => fetched?,
    };
    for (part, lists) in absent {
        match all[part].index.as_mut().map_or(Ok(()), |index| index.add(store, &lists)) {
            Err(error) if error.kind == ErrorKind::Corrupt => {
                let cold = all[part].index.take().and_then(|index| index.cold);
                cold.inspect(|cold| store.files.report_damage(cold.file.meta.name));
            }
            added => added?,
        }
    }
    Ok(())
}
