//! What became of statements: their counts and times, their lines in the log, and the latest slow ones.

use std::{
    collections::VecDeque,
    fmt,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use hearth_query::text::excerpt;
use hearth_types::{Code, Error, ErrorKind};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tracing::Level;

use super::Page;
use crate::processes::shown;

const SLOW_KEPT_MAX: usize = 1_000;
const ERROR_CHARS_MAX: usize = 256;
const BUCKET_SECONDS: [f64; 13] = [0.00025, 0.0005, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 600.0];
const KINDS: [&str; 3] = ["read", "write", "cached"];
const OUTCOMES: [&str; 3] = ["ok", "error", "cancelled"];
const TARGET: &str = "hearth::statement";

/// The first part is drawn when the process starts, so that frontends need not agree on anything.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct QueryId(u32, u64);

impl fmt::Display for QueryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}-{}", self.0, self.1)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Read,
    Write,
    /// A search or a key lookup that needed no planning.
    Cached,
}

pub(crate) struct Ended<'a> {
    /// `None` if it had no need of one while it ran.
    pub id: Option<QueryId>,
    pub kind: Kind,
    pub connection_id: u32,
    pub user: &'a str,
    pub database: Option<&'a str>,
    pub sql: &'a str,
    pub elapsed: Duration,
    /// Returned or affected. They are not counted for a load or a cached statement.
    pub rows: Option<u64>,
    pub error: Option<&'a Error>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Slow {
    pub id: QueryId,
    /// In Unix microseconds.
    pub started: i64,
    pub elapsed: Duration,
    pub connection_id: u32,
    pub user: String,
    pub database: Option<String>,
    pub statement: String,
    pub rows: Option<u64>,
    pub error: Option<(Code, String)>,
}

#[derive(Default)]
struct Timings {
    by_outcome: [AtomicU64; OUTCOMES.len()],
    by_bucket: [AtomicU64; BUCKET_SECONDS.len() + 1],
    micros: AtomicU64,
}

pub(crate) struct History {
    id_prefix: u32,
    last_id: AtomicU64,
    timings: [Timings; KINDS.len()],
    slow_count: AtomicU64,
    slow: Mutex<VecDeque<Slow>>,
}

impl Default for History {
    fn default() -> Self {
        let (last_id, timings, slow_count, slow) = Default::default();
        Self { id_prefix: rand::random(), last_id, timings, slow_count, slow }
    }
}

impl History {
    pub fn next_id(&self) -> QueryId {
        QueryId(self.id_prefix, self.last_id.fetch_add(1, Relaxed) + 1)
    }

    /// For a quick statement that nothing logs, this only adds to three counters.
    pub fn record(&self, ended: Ended, slow_after: Duration) {
        let (timings, micros) = (&self.timings[ended.kind as usize], ended.elapsed.as_micros() as u64);
        let outcome = ended.error.map_or(0, |error| if error.code == Code::INTERRUPTED { 2 } else { 1 });
        let bucket = BUCKET_SECONDS.partition_point(|&bound| bound < ended.elapsed.as_secs_f64());
        timings.by_outcome[outcome].fetch_add(1, Relaxed);
        timings.by_bucket[bucket].fetch_add(1, Relaxed);
        timings.micros.fetch_add(micros, Relaxed);

        let is_slow = ended.elapsed >= slow_after;
        let is_ours = ended.error.is_some_and(|error| matches!(error.kind, ErrorKind::Internal | ErrorKind::Corrupt));
        if !is_slow && !is_ours && !tracing::enabled!(target: TARGET, Level::DEBUG) {
            return;
        }
        let entry = Slow {
            id: ended.id.unwrap_or_else(|| self.next_id()),
            started: chrono::Utc::now().timestamp_micros() - micros as i64,
            elapsed: ended.elapsed,
            connection_id: ended.connection_id,
            user: ended.user.to_owned(),
            database: ended.database.map(str::to_owned),
            statement: shown(ended.sql),
            rows: ended.rows,
            error: ended.error.map(|error| (error.code, excerpt(&error.message, ERROR_CHARS_MAX).into_owned())),
        };
        // An event's level must be a constant.
        macro_rules! log {
            ($level:expr, $message:literal) => {
                tracing::event!(
                    target: TARGET, parent: None, $level, query_id = %entry.id, connection_id = entry.connection_id,
                    user = entry.user.as_str(), database = entry.database.as_deref(), duration_ms = micros as f64 / 1e3,
                    rows = entry.rows, error_code = entry.error.as_ref().map(|(code, _)| code.0),
                    error = entry.error.as_ref().map(|(_, text)| text.as_str()), sql = entry.statement.as_str(), $message
                )
            };
        }
        match (is_ours, is_slow) {
            (true, _) => log!(Level::ERROR, "failed statement"),
            (_, true) => log!(Level::INFO, "slow statement"),
            _ => log!(Level::DEBUG, "statement"),
        }
        if is_slow {
            self.slow_count.fetch_add(1, Relaxed);
            let mut slow = self.slow.lock();
            if slow.len() == SLOW_KEPT_MAX {
                slow.pop_front();
            }
            slow.push_back(entry);
        }
    }

    pub fn slow_count(&self) -> u64 {
        self.slow_count.load(Relaxed)
    }

    /// One user's, or everyone's.
    pub fn slow(&self, owner: Option<&str>) -> Vec<Slow> {
        self.slow.lock().iter().filter(|slow| owner.is_none_or(|owner| slow.user == owner)).cloned().collect()
    }

    pub(super) fn metrics(&self, page: &mut Page) {
        page.counter("hearth_statements_total", "Statements and loads that have ended.");
        for (kind, timings) in KINDS.into_iter().zip(&self.timings) {
            for (outcome, count) in OUTCOMES.into_iter().zip(&timings.by_outcome) {
                page.sample(&[("kind", kind), ("outcome", outcome)], count.load(Relaxed));
            }
        }
        page.family("hearth_statement_duration_seconds", "histogram", "From a statement's start to its last row.");
        for (kind, timings) in KINDS.into_iter().zip(&self.timings) {
            let (bounds, mut count) = (BUCKET_SECONDS.iter().map(f64::to_string).chain(["+Inf".into()]), 0);
            for (bound, bucket) in bounds.zip(&timings.by_bucket) {
                count += bucket.load(Relaxed);
                page.part("_bucket", &[("kind", kind), ("le", &bound)], count);
            }
            page.part("_sum", &[("kind", kind)], timings.micros.load(Relaxed) as f64 / 1e6);
            page.part("_count", &[("kind", kind)], count);
        }
        page.counter("hearth_slow_statements_total", "Those that took long_query_time.").sample(&[], self.slow_count());
    }
}
