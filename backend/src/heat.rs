//! Counts the searches of each tablet's index, so that the most searched lists can be loaded again unasked. The counts
//! survive a restart, and losing them costs only speed.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use hearth_rpc::Search;
use hearth_storage::{disk::Disk, envelope};
use hearth_types::{IndexId, Result, TabletId, codec};
use parking_lot::Mutex;

const DIR: &str = "heat";
const NAME: &str = "searched";
const MAGIC: &envelope::Magic = b"HRTHHEAT";
const SEARCHES_MIN: u64 = 64;
const TABLETS_MAX: usize = 16_384;
const HALF_LIFE: Duration = Duration::from_secs(3600);

type Key = (IndexId, TabletId);

pub(crate) struct Heat {
    disk: Arc<dyn Disk>,
    counts: Mutex<HashMap<Key, u64>>,
    /// What the file names, and when the counts were last halved.
    saved: Mutex<(HashSet<Key>, Instant)>,
}

fn halve(counts: &mut HashMap<Key, u64>) {
    counts.values_mut().for_each(|count| *count /= 2);
    counts.retain(|_, count| *count > 0);
}

impl Heat {
    pub fn open(disk: Arc<dyn Disk>) -> Self {
        let path = format!("{DIR}/{NAME}");
        let read = || -> Result<Vec<(Key, u64)>> { codec::decode(envelope::unseal(MAGIC, &path, &disk.read(&path)?)?) };
        let counts = HashMap::from_iter(read().unwrap_or_default());
        let saved = Mutex::new((counts.keys().copied().collect(), Instant::now()));
        Self { disk, counts: Mutex::new(counts), saved }
    }

    pub fn count(&self, Search { read, ask }: &Search) {
        let mut counts = self.counts.lock();
        for tablet in read.tablets.iter().filter(|tablet| !tablet.segments.is_empty()) {
            *counts.entry((ask.index.id, tablet.id)).or_default() += ask.vectors.count as u64;
        }
        while counts.len() > TABLETS_MAX {
            halve(&mut counts);
        }
    }

    pub fn is_hot(&self, index: IndexId) -> bool {
        self.counts.lock().iter().any(|(&(of, _), &count)| of == index && count >= SEARCHES_MIN)
    }

    /// Blocks, to save them if they have changed.
    pub fn most_searched(&self) -> Vec<Key> {
        let (saved, halved) = &mut *self.saved.lock();
        let is_old = halved.elapsed() >= HALF_LIFE;
        if is_old {
            halve(&mut self.counts.lock());
            *halved = Instant::now();
        }
        let mut hot: Vec<_> =
            self.counts.lock().iter().filter(|it| *it.1 >= SEARCHES_MIN).map(|(a, b)| (*a, *b)).collect();
        hot.sort_unstable_by_key(|&(_, count)| Reverse(count));
        let keys = hot.iter().map(|(key, _)| *key).collect();
        if is_old && !hot.is_empty() || keys != *saved {
            *saved = keys;
            let save = || {
                self.disk.create_dir(DIR)?;
                envelope::replace(&*self.disk, DIR, NAME, MAGIC, &[&codec::encode(&hot)?])
            };
            save().unwrap_or_else(|error| tracing::debug!("cannot save the counts of searches: {error}"));
        }
        hot.into_iter().map(|(key, _)| key).collect()
    }
}
