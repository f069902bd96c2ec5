//! A frontend's settings. Tests lower the thresholds, so that everything happens within a few writes.

use std::{num::NonZero, path::PathBuf, thread, time::Duration};

use hearth_formats::Places;

use crate::variables::Settings;

#[derive(Clone)]
pub struct FrontendOptions {
    /// Applied only while root has no password.
    pub root_password: Option<String>,
    /// Clients beyond this machine can connect, so root must have a password, and no user is let in without one.
    pub needs_root_password: bool,
    pub offers_tls: bool,
    pub places: Places,
    /// Where the default resource is.
    pub data_dir: Option<PathBuf>,
    pub query_memory_bytes: u64,
    /// What `max_execution_time` starts as.
    pub query_time_max: Option<Duration>,
    pub vector_cache_size: u64,
    pub state_memory_bytes: u64,
    pub script_time_max: Duration,
    pub vector_index_build_parallelism: usize,
    /// A write up to this size travels in the log and makes no file.
    pub inline_bytes_max: u64,
    /// A larger write makes a segment whenever it holds this much, or an eighth of the query memory.
    pub write_buffer_bytes: u64,
    /// A tail is flushed at this size, or at this age.
    pub flush_bytes: u64,
    pub flush_age: Duration,
    /// Every tail is flushed at half this total. At the total, even small writes make files until there is room.
    pub tails_bytes_max: u64,
    /// Compaction makes no segment with more decoded bytes than this.
    pub segment_bytes_max: u64,
    /// A smaller table is indexed only by BUILD INDEX, since it is as quick to scan.
    pub index_rows_min: u64,
    pub snapshot_log_bytes: u64,
    /// How often background work is looked for.
    pub maintenance_interval: Duration,
    /// A frontend that is down for longer loses its jobs, and its snapshots no longer keep files.
    pub lease: Duration,
    /// A backend that is down for longer has its files copied to others. A restart should take less.
    pub repair_delay: Duration,
    /// Between two passes of the scrub.
    pub scrub_pause: Duration,
    /// How often cooled files are rewritten without their deleted and replaced rows.
    pub lake_lag: Duration,
    /// How long a cooled file stays for other engines after it has left its table.
    pub lake_grace: Duration,
}

impl FrontendOptions {
    pub(crate) fn default_settings(&self) -> Settings {
        let mut settings = Settings::new(self);
        settings.query_time_max = self.query_time_max;
        settings
    }
}

impl Default for FrontendOptions {
    fn default() -> Self {
        Self {
            root_password: None,
            needs_root_password: false,
            offers_tls: false,
            places: Places { files_dir: None, spool_dir: std::env::temp_dir(), faiss: None },
            data_dir: None,
            query_memory_bytes: 4 << 30,
            query_time_max: None,
            vector_cache_size: 4 << 30,
            state_memory_bytes: 1 << 30,
            script_time_max: Duration::from_secs(1),
            vector_index_build_parallelism: thread::available_parallelism().map_or(1, NonZero::get),
            inline_bytes_max: 1 << 20,
            write_buffer_bytes: 128 << 20,
            flush_bytes: 2 << 20,
            flush_age: Duration::from_secs(10),
            tails_bytes_max: 128 << 20,
            segment_bytes_max: 1 << 30,
            index_rows_min: 1024,
            snapshot_log_bytes: 64 << 20,
            maintenance_interval: Duration::from_millis(200),
            lease: Duration::from_secs(30),
            repair_delay: Duration::from_secs(30),
            scrub_pause: Duration::from_secs(20),
            lake_lag: Duration::from_secs(3600),
            lake_grace: Duration::from_secs(3600),
        }
    }
}
