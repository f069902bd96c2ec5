//! The two routes that load: Doris's `_stream_load`, and `_load` for `hearth load`. All the rows are stored, or none.
//!
//! The body is read only when the frontend asks for it. So a wrong password, table or label is answered before
//! `100 Continue`.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use axum::{
    body::Body,
    extract::{Path, State, rejection::PathRejection},
    http::{HeaderMap, header},
    response::{IntoResponse, Response},
};
use bytes::Buf;
use futures::{FutureExt, TryStreamExt, stream};
use hearth_formats::{File, Origin, Spool};
use hearth_frontend::{LoadReport, Session, Tally};
use hearth_types::{Error, Result};
use serde_json::json;
use tokio::time::timeout;

use super::{
    IDLE_MAX, Server,
    headers::{Asked, text},
    reply::Reply,
};
use crate::unwind;

/// Doris's limit. `hearth load` sends all its files in one body.
const STREAM_BYTES_MAX: u64 = 10 << 30;
const FILES_BYTES_MAX: u64 = 1 << 40;
const FILES_MAX: usize = 100_000;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

type Target = Result<Path<(String, String)>, PathRejection>;

#[derive(Default)]
struct Progress {
    received: AtomicU64,
    read: Arc<AtomicU64>,
}

pub async fn stream_load(
    State(server): State<Arc<Server>>,
    target: Target,
    headers: HeaderMap,
    body: Body,
) -> Response {
    load(server, target, headers, body, Origin::Headers, Arc::default()).await.into_response()
}

/// The reply is lines of JSON: the bytes read so far, again and again, and then Stream Load's reply.
pub async fn load_files(State(server): State<Arc<Server>>, target: Target, headers: HeaderMap, body: Body) -> Response {
    let progress = Arc::new(Progress::default());
    let loading = load(server, target, headers, body, Origin::Flags, progress.clone()).boxed();
    let lines = stream::unfold(Some(loading), move |loading| {
        let progress = progress.clone();
        async move {
            let mut loading = loading?;
            let (line, loading) = match timeout(PROGRESS_INTERVAL, &mut loading).await {
                Ok(reply) => (json!(reply), None),
                Err(_) => (json!({ "ReadBytes": progress.read.load(Relaxed) }), Some(loading)),
            };
            Some((Ok::<_, Infallible>(format!("{line}\n")), loading))
        }
    });
    ([(header::CONTENT_TYPE, "application/x-ndjson"), (header::CONNECTION, "close")], Body::from_stream(lines))
        .into_response()
}

async fn load(
    server: Arc<Server>,
    target: Target,
    headers: HeaderMap,
    body: Body,
    origin: Origin,
    progress: Arc<Progress>,
) -> Reply {
    let started = Instant::now();
    let echo = |name| text(&headers, name).ok().flatten().map(str::to_owned);
    let label = echo("label").unwrap_or_else(|| format!("{:032x}", rand::random::<u128>()));
    let loading = async {
        let mut session = server.login_loader(&headers).await?;
        let Path((database, table)) = target.map_err(Error::invalid)?;
        let Asked { mut request, time_zone, warnings } = Asked::parse(database, table, origin, &headers)?;
        set_time_zone(&mut session, time_zone).await?;
        request.label = Some(label.clone());
        let bytes_max = if origin == Origin::Flags { FILES_BYTES_MAX } else { STREAM_BYTES_MAX };
        check_bytes(echo("content-length").and_then(|bytes| bytes.parse().ok()).unwrap_or(0), bytes_max)?;
        let (spool, progress) = (server.frontend.spool(), progress.clone());
        let files = async move {
            let upload = receive(spool, body, bytes_max, &progress.received).await?;
            if origin == Origin::Flags { unpack(&upload.counting(progress.read.clone())) } else { Ok(vec![upload]) }
        };
        Ok((session.load(request, files.boxed()).await, warnings))
    };
    let failed = |error| (LoadReport { outcome: Err(error), tally: Tally::default() }, Vec::new());
    let (report, warnings) = unwind::contain(loading).await.flatten().unwrap_or_else(failed);
    let mut reply = Reply::new(&report, warnings, started.elapsed());
    (reply.label, reply.comment, reply.load_bytes) =
        (label, echo("comment").unwrap_or_default(), progress.received.load(Relaxed));
    reply.error_url = server.rejects.keep(&report.tally).map(|id| {
        let host = echo("host").filter(|host| host.parse::<http::uri::Authority>().is_ok() && !host.contains('@'));
        let (scheme, host) = (echo(crate::credentials::SCHEME), host.unwrap_or_else(|| server.address.to_string()));
        format!("{}://{host}/api/_load_error_log?file={id:032x}", scheme.as_deref().unwrap_or("http"))
    });
    reply
}

/// The zone is one that has been parsed, so it has no quotes.
async fn set_time_zone(session: &mut Session, zone: Option<String>) -> Result<()> {
    let Some(zone) = zone else { return Ok(()) };
    session.execute(&format!("SET time_zone = '{zone}'")).await.map(drop)
}

fn check_bytes(bytes: u64, bytes_max: u64) -> Result<()> {
    if bytes > bytes_max {
        return Err(Error::invalid(format_args!("an upload has at most {} GiB: split it", bytes_max >> 30)));
    }
    Ok(())
}

async fn receive(mut spool: Spool, body: Body, bytes_max: u64, received: &AtomicU64) -> Result<File> {
    let mut pieces = body.into_data_stream();
    loop {
        let bytes = spool.bytes();
        let truncated = |why| Error::invalid(format_args!("the upload is truncated after {bytes} bytes: {why}"));
        let piece = timeout(IDLE_MAX, pieces.try_next()).await;
        let piece = piece.map_err(|_| truncated(format!("nothing came for {} seconds", IDLE_MAX.as_secs())))?;
        let Some(piece) = piece.map_err(|error| truncated(error.to_string()))? else { break };
        received.store(bytes + piece.len() as u64, Relaxed);
        check_bytes(bytes + piece.len() as u64, bytes_max)?;
        spool = spool.append(&piece).await?;
    }
    if spool.bytes() == 0 { Err(Error::invalid("the upload is empty")) } else { spool.finish() }
}

/// Each file is the lengths of its name and of its contents, as little-endian u16 and u64, and then those two.
fn unpack(upload: &File) -> Result<Vec<File>> {
    let (mut files, mut at) = (Vec::new(), 0);
    while at < upload.bytes() {
        if files.len() == FILES_MAX {
            return Err(Error::invalid(format_args!("a load has at most {FILES_MAX} files")));
        }
        let mut lengths = upload.read(at..at + 10)?;
        let (name_end, bytes) = (at + 10 + u64::from(lengths.get_u16_le()), lengths.get_u64_le());
        let name = upload.read(at + 10..name_end)?;
        at = name_end.saturating_add(bytes);
        files.push(upload.part(&String::from_utf8_lossy(&name[name.len().saturating_sub(1024)..]), name_end..at)?);
    }
    Ok(files)
}
