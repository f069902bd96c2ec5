//! PROCESSLIST and SLOW_QUERIES, from every frontend.

use hearth_types::{NodeId, Result};

use super::{Cell, Row, Run, time_cell};
use crate::{
    observe::{
        Slow,
        survey::{Sessions, SlowStatements, ask_all},
    },
    processes::Listed,
};

fn optional(value: Option<impl Into<Cell>>) -> Cell {
    value.map_or(Cell::Null, Into::into)
}

fn session_row(frontend: NodeId, session: Listed) -> Row {
    let (query_id, statement) = session.statement.unzip();
    row![
        id: u64::from(session.id), user: session.user, host: "%", db: optional(session.database),
        command: if statement.is_some() { "Query" } else { "Sleep" }, time: session.elapsed.as_secs(),
        state: if statement.is_some() { "executing" } else { "" }, info: optional(statement),
        query_id: optional(query_id.map(|id| id.to_string())), frontend: frontend.0,
    ]
}

fn slow_row(frontend: NodeId, slow: Slow) -> Row {
    let (code, message) = slow.error.unzip();
    row![
        query_id: slow.id.to_string(), start_time: time_cell(slow.started),
        duration_ms: (slow.elapsed.as_micros() as f64 / 1e3).to_string(), user: slow.user, db: optional(slow.database),
        connection_id: u64::from(slow.connection_id), frontend: frontend.0, row_count: optional(slow.rows),
        error_code: optional(code.map(|code| u64::from(code.0))), error_message: optional(message),
        statement: slow.statement,
    ]
}

impl Run {
    /// A frontend that does not answer has one row, which says so.
    pub(super) async fn processlist(&self) -> Vec<Row> {
        let rows = |(frontend, sessions): (NodeId, Result<Vec<Listed>>)| match sessions {
            Ok(sessions) => sessions.into_iter().map(|session| session_row(frontend, session)).collect(),
            Err(error) => vec![row![
                id: 0, user: "system user", host: "%", command: "Unreachable", time: 0, state: error.message,
                frontend: frontend.0,
            ]],
        };
        ask_all(&self.node, &Sessions { owner: self.only_owner() }).await.into_iter().flat_map(rows).collect()
    }

    /// As above.
    pub(super) async fn slow_queries(&self) -> Vec<Row> {
        let rows = |(frontend, slow): (NodeId, Result<Vec<Slow>>)| match slow {
            Ok(slow) => slow.into_iter().map(|slow| slow_row(frontend, slow)).collect(),
            Err(error) => {
                vec![row![frontend: frontend.0, error_code: u64::from(error.code.0), error_message: error.message]]
            }
        };
        ask_all(&self.node, &SlowStatements { owner: self.only_owner() }).await.into_iter().flat_map(rows).collect()
    }
}
