//! The change feed as a long poll. A reply holds whole commits, and is streamed, since one commit can be of any size.

use std::{sync::Arc, time::Duration};

use arrow::{
    array::{AsArray, RecordBatch},
    datatypes::Int64Type,
};
use axum::{
    body::Body,
    extract::{Path, State},
    http::{HeaderMap, Uri, header},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, TryStreamExt, stream};
use hearth_frontend::{Outcome, Session, quote_name, quote_string};
use hearth_types::{Error, Result};
use serde_json::{Value, json};

use super::{Failure, Server, request::params, rows};

const WAIT_SECONDS: (u64, u64) = (30, 300);
const ROWS_DEFAULT: u64 = 10_000;

fn number(name: &str, text: Option<String>, default: Option<u64>, max: u64) -> Result<u64> {
    let wrong = || Error::invalid(format_args!("{name} is a whole number from 0 to {max}"));
    text.map_or(default, |text| text.parse().ok()).filter(|number| *number <= max).ok_or_else(wrong)
}

async fn table_version(session: &mut Session, name: &str) -> Result<u64> {
    let found =
        rows::run(session, &format!("SELECT table_version({name})"), &mut rows::Room { rows: 1, bytes: 64 }).await?;
    found.rows.first().and_then(|row| row[0].as_u64()).ok_or_else(|| Error::internal("a table has no version"))
}

/// How far a reply has got.
struct Page {
    rows_left: u64,
    /// Of the last row sent.
    last: Option<u64>,
    /// The table's, before its changes were read.
    version: u64,
}

impl Page {
    /// The next piece of the reply, and whether it is the last.
    fn write(&mut self, batch: Option<RecordBatch>) -> Result<(String, bool)> {
        let end = |text: String, version: u64, more: bool| {
            (format!("{text}],\"version\":{version},\"more\":{more}}}\n"), true)
        };
        let mut text = String::new();
        let Some(batch) = batch else { return Ok(end(text, self.version.max(self.last.unwrap_or(0)), false)) };
        let versions = batch.column(batch.num_columns() - 1).as_primitive::<Int64Type>();
        for (row, version) in versions.values().iter().map(|&version| version as u64).enumerate() {
            match self.last.replace(version) {
                Some(last) if last != version && self.rows_left == 0 => return Ok(end(text, last, true)),
                Some(_) => text.push(','),
                None => {}
            }
            self.rows_left = self.rows_left.saturating_sub(1);
            let values = batch.columns().iter().map(|column| rows::whole_value(&column.slice(row, 1)));
            text += &Value::Array(values.collect::<Result<_>>()?).to_string();
        }
        Ok((text, false))
    }
}

pub async fn poll(
    State(server): State<Arc<Server>>,
    Path((database, table)): Path<(String, String)>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    let mut session = server.login(&headers).await?;
    let [after, wait, limit] = params(&uri, ["after", "wait", "limit"])?;
    let after = number("after", after, None, i64::MAX as u64)?;
    let wait = Duration::from_secs(number("wait", wait, Some(WAIT_SECONDS.0), WAIT_SECONDS.1)?);
    let rows_left = number("limit", limit, Some(ROWS_DEFAULT), u32::MAX.into())?;
    let name = quote_string(&format!("{}.{}", quote_name(&database), quote_name(&table)));
    let mut version = table_version(&mut session, &name).await?;
    if version <= after {
        let _ = tokio::time::timeout(wait, server.frontend.table_passes(&database, &table, after)).await;
        version = table_version(&mut session, &name).await?;
    }
    let Outcome::Rows { columns, mut batches } =
        session.execute(&format!("SELECT * FROM changes({name}, {after})")).await?
    else {
        return Err(Error::internal("a query gave no rows").into());
    };
    // The rows are sorted, so nearly any failure comes before the first, while it can still have its status.
    let first = batches.try_next().await?;
    let start = format!("{{\"columns\":{},\"rows\":[", json!(Vec::from_iter(columns.iter().map(|it| &it.label))));
    let (batches, page) = (
        stream::iter(first).map(Ok).chain(batches.fuse()),
        Page { rows_left, last: None, version: version.max(after) },
    );
    let pieces = stream::try_unfold(Some((batches, page, session)), |state| async move {
        let Some((mut batches, mut page, session)) = state else { return Ok(None) };
        let (text, is_last) = page.write(batches.try_next().await?)?;
        Ok::<_, Error>(Some((text, (!is_last).then_some((batches, page, session)))))
    });
    let body = Body::from_stream(stream::iter([Ok(start)]).chain(pieces));
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}
