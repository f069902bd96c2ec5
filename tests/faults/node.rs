//! A frontend and a backend joined as in `hearth serve`, without the sockets, and with thresholds of a few kilobytes.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use arrow::util::display::array_value_to_string;
use futures::TryStreamExt;
use hearth_backend::{BackendOptions, LocalBackend};
use hearth_frontend::{Credential, Frontend, FrontendOptions, Outcome};
use hearth_query::plan::Engine;
use hearth_rpc::{
    Backend, Backends, Threads,
    net::{Network, NetworkOptions},
};
use hearth_storage::disk::{Disk, MemoryDisk};
use hearth_types::Result;

use super::batches::{self, History, Rows};

/// Padding that keeps a batch in the log, and padding that sends it to files.
pub const INLINE: usize = 0;
pub const FILE_SIZED: usize = 6 << 10;

/// Turns a hang into a failure. No test depends on anything being faster.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy)]
pub enum Maintenance {
    /// Only when a statement asks, so that a script makes much the same disk calls on every run.
    OnRequest,
    Constant,
}

pub struct Node {
    pub disk: MemoryDisk,
    pub frontend: Arc<Frontend>,
    backend: Arc<LocalBackend>,
}

impl Node {
    pub async fn open(disk: &MemoryDisk, maintenance: Maintenance) -> Result<Self> {
        let options = FrontendOptions {
            inline_bytes_max: 4 << 10,
            flush_bytes: 4 << 10,
            flush_age: Duration::from_millis(20),
            index_rows_min: 16,
            snapshot_log_bytes: 8 << 10,
            vector_index_build_parallelism: 1,
            maintenance_interval: match maintenance {
                Maintenance::OnRequest => Duration::from_secs(3600),
                Maintenance::Constant => Duration::from_millis(2),
            },
            ..FrontendOptions::default()
        };
        let shared: Arc<dyn Disk> = Arc::new(disk.clone());
        let network = Network::open(shared.clone(), NetworkOptions::default()).await?;
        let backend = Arc::new(LocalBackend::open(shared.clone(), BackendOptions::default())?);
        let engine = Engine::new(Arc::new(Backends::new(network, Some(backend.clone()))), Default::default())?;
        let frontend = Frontend::open(shared, engine, Threads::start()?, options).await?;
        Ok(Self { disk: disk.clone(), frontend, backend })
    }

    /// Runs a statement in a new session, in which searches probe every list.
    pub async fn sql(&self, sql: &str) -> Result<Rows> {
        self.labelled(sql).await.map(|(_, rows)| rows)
    }

    async fn labelled(&self, sql: &str) -> Result<(Vec<String>, Rows)> {
        let mut session = self.frontend.login(0, "root", Credential::Plain("")).await?;
        if sql.contains("vector_distance") {
            session.execute(batches::FULL_PROBE).await?;
        }
        let mut last = None;
        for statement in sql.split("; ") {
            last = Some(session.execute(statement).await?);
        }
        let Some(Outcome::Rows { columns, mut batches }) = last else { return Ok(Default::default()) };
        let mut rows = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            for row in 0..batch.num_rows() {
                rows.push(batch.columns().iter().map(|column| array_value_to_string(column, row).unwrap()).collect());
            }
        }
        Ok((columns.iter().map(|column| column.label.clone()).collect(), rows))
    }

    /// The sum of one column of `SHOW what FROM t`.
    pub async fn shown(&self, what: &str, label: &str) -> usize {
        let (labels, rows) = self.labelled(&format!("SHOW {what} FROM t")).await.unwrap();
        let column = labels.iter().position(|candidate| candidate == label).unwrap();
        rows.iter().map(|row| row[column].parse::<usize>().unwrap()).sum()
    }

    pub fn files(&self, extension: &str) -> Vec<String> {
        self.disk.paths().into_iter().filter(|path| path.starts_with("data/") && path.ends_with(extension)).collect()
    }

    pub async fn check_rows(&self, history: &mut History) {
        history.check_scan(&self.sql(batches::SCAN).await.unwrap());
        history.check_search(&self.sql(batches::SEARCH).await.unwrap());
    }

    /// A search gets past a bad index file, so its answer alone would not show one that was never synced.
    pub async fn check_no_index_is_damaged(&self) {
        assert_eq!(self.backend.damaged_files().await.unwrap(), []);
    }

    /// Waits until collection has left just the files that the catalog accounts for. An abandoned job is aborted
    /// a moment after its statement fails. All lists must be of the current centroids.
    pub async fn check_no_orphans(&self) {
        eventually("no orphan", async || {
            self.frontend.collect_garbage().await.unwrap();
            let index_files = [self.files(".ivf"), self.files(".centroids")].concat();
            let sizes = index_files.iter().map(|path| self.disk.read(path).map_or(0, |bytes| bytes.len()));
            let sizes: Vec<_> = sizes.collect();
            !sizes.contains(&0)
                && sizes.iter().sum::<usize>() == self.shown("INDEX", "IndexBytes").await
                && self.files("").len() == sizes.len() + self.shown("PARTITIONS", "SegmentCount").await
        })
        .await;
    }
}

pub async fn eventually(expected: &str, mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < PATIENCE, "still waiting for: {expected}");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}
