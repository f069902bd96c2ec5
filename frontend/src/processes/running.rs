//! Watches one statement for a KILL or its deadline, and records how it ended. It is stopped by dropping its work.

use std::{
    future::pending,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use hearth_types::{Code, Error, ErrorKind, Result};
use tokio::sync::watch;
use tracing::{Instrument, Span};

use super::{Process, Processes, shown};
use crate::{
    Outcome,
    node::Node,
    observe::{Ended, Filters, Kind, QueryId},
};

const INTERRUPTED: &str = "Query execution was interrupted";

/// A statement, from its start until its last row is read. It is recorded when this is dropped.
pub(crate) struct Running {
    process: Arc<Process>,
    kills: watch::Receiver<bool>,
    deadline: Option<Instant>,
    /// Where it is recorded, if anywhere.
    node: Weak<Node>,
    /// All of it, if it may filter on something.
    whole_sql: Option<String>,
    id: QueryId,
    sql: Arc<str>,
    database: Option<String>,
    started: Instant,
    /// Gives the id to whatever is logged meanwhile.
    span: Span,
    kind: Kind,
    rows: Option<u64>,
    /// `None` while there is more to do.
    outcome: Option<Result<()>>,
}

pub(crate) fn interruption() -> Error {
    Error::coded(Code::INTERRUPTED, INTERRUPTED)
}

impl Processes {
    pub fn start(&self, process: &Arc<Process>, sql: &str, time_max: Option<Duration>) -> Running {
        // Before it is listed, so that a KILL of what is listed is never missed.
        let (kills, now) = (process.kills.subscribe(), Instant::now());
        let whole_sql = Filters::may_have_any(sql).then(|| sql.to_owned());
        let (id, sql) = (self.history.next_id(), Arc::<str>::from(shown(sql)));
        let mut activity = process.activity.lock();
        (activity.statement, activity.since) = (Some((id, sql.clone())), now);
        activity.gathered.clear();
        activity.kills = kills.clone();
        Running {
            process: process.clone(),
            kills,
            deadline: time_max.map(|time| now + time),
            node: self.node.get().filter(|_| !process.is_assistant).cloned().unwrap_or_default(),
            whole_sql,
            id,
            sql,
            database: activity.database.clone(),
            started: now,
            span: if process.is_assistant { Span::none() } else { tracing::error_span!("statement", query_id = %id) },
            kind: Kind::Read,
            rows: None,
            outcome: None,
        }
    }
}

impl Running {
    pub async fn finish<T>(&mut self, writes: bool, work: impl Future<Output = Result<T>>) -> Result<T> {
        let late = async {
            match self.deadline {
                Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
                None => pending().await,
            }
        };
        self.outcome = None;
        if writes {
            self.kind = Kind::Write;
        }
        let result = tokio::select! {
            biased;
            _ = self.kills.changed() => Err(match writes {
                false => interruption(),
                true => Error {
                    kind: ErrorKind::OutcomeUnknown,
                    code: Code::INTERRUPTED,
                    message: format!("{INTERRUPTED}. It changed nothing, unless it had begun to commit"),
                },
            }),
            () = late => Err(Error::coded(Code::TIMEOUT, format_args!("{INTERRUPTED}: max_execution_time has passed"))),
            result = work.instrument(self.span.clone()) => result,
        };
        self.outcome = Some(result.as_ref().map(drop).map_err(Error::clone));
        result
    }

    /// Goes on watching while the rows are read.
    pub fn watch(mut self, outcome: Outcome) -> Outcome {
        let (columns, batches) = match outcome {
            Outcome::Rows { columns, batches } => (columns, batches),
            Outcome::Done(done) => {
                self.rows = Some(done.affected_rows);
                return outcome;
            }
        };
        if let Some((sql, node)) = self.whole_sql.take().zip(self.node.upgrade()) {
            node.processes.filters.count(&sql, &node.machine.current(), self.database.as_deref(), 1);
        }
        (self.rows, self.outcome) = (Some(0), None);
        let batches = stream::try_unfold(
            (self, batches),
            async |(mut running, mut batches): (Self, hearth_query::plan::Batches)| {
                let next = running.finish(false, async { batches.next().await.transpose() }).await?;
                Ok(next.map(|batch| {
                    (running.rows, running.outcome) = (running.rows.map(|rows| rows + batch.num_rows() as u64), None);
                    (batch, (running, batches))
                }))
            },
        );
        Outcome::Rows { columns, batches: batches.boxed() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let process = &self.process;
        if let Some(node) = self.node.upgrade() {
            let abandoned = || Err(Error::coded(Code::INTERRUPTED, "The client left, or stopped reading"));
            let (outcome, slow_after) = (self.outcome.take().unwrap_or_else(abandoned), node.globals.lock().slow_after);
            let ended = Ended {
                id: Some(self.id),
                kind: self.kind,
                connection_id: process.id,
                user: &process.user,
                database: self.database.as_deref(),
                sql: &self.sql,
                elapsed: self.started.elapsed(),
                rows: self.rows,
                error: outcome.as_ref().err(),
            };
            node.processes.history.record(ended, slow_after);
        }
        let mut activity = process.activity.lock();
        // A Flight session may have begun another while this one's rows were unread.
        if activity.statement.as_ref().is_some_and(|(id, _)| *id == self.id) {
            (activity.statement, activity.since) = (None, Instant::now());
            activity.gathered.clear();
        }
    }
}
