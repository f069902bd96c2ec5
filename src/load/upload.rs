//! One request with every file in its body, and the progress that the server reports while it reads them.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use hearth_rpc::tls::{Socket, Trust};
use hearth_types::{Error, Result};
use http::{HeaderValue, Request, header};
use http_body_util::{BodyExt, StreamBody};
use hyper::{body::Frame, client::conn::http1};
use hyper_util::rt::TokioIo;
use indicatif::ProgressBar;
use serde_json::Value;
use tempfile::TempPath;
use tokio::{io::AsyncReadExt, net::TcpStream, time::timeout};

use super::Flags;

const CONNECT_TIME_MAX: Duration = Duration::from_secs(10);
const PIECE_BYTES: usize = 1 << 20;

pub struct Input {
    name: String,
    path: PathBuf,
    bytes: u64,
    /// A pipe's contents, whose length has to be known.
    _copy: Option<TempPath>,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        let (name, is_stdin) = (path.display().to_string(), path == Path::new("-"));
        let open = || {
            let mut source: Box<dyn io::Read> =
                if is_stdin { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
            if let Some(metadata) = fs::metadata(path).ok().filter(|metadata| metadata.is_file() && !is_stdin) {
                return Ok(Self { name: name.clone(), path: path.into(), bytes: metadata.len(), _copy: None });
            }
            let mut copy = tempfile::NamedTempFile::new()?;
            let (bytes, name) =
                (io::copy(&mut source, &mut copy)?, if is_stdin { "standard input".into() } else { name.clone() });
            Ok(Self { name, path: copy.path().into(), bytes, _copy: Some(copy.into_temp_path()) })
        };
        open().map_err(|error: io::Error| Error::invalid(format_args!("cannot read {name}: {error}")))
    }

    /// The lengths of the name and of the contents, and then those two.
    fn pieces(&self) -> impl futures::Stream<Item = io::Result<Bytes>> + use<> {
        let (name, path, bytes) = (self.name.clone(), self.path.clone(), self.bytes);
        let head = [&(name.len() as u16).to_le_bytes()[..], &bytes.to_le_bytes(), name.as_bytes()].concat();
        let contents = stream::once(tokio::fs::File::open(path)).map_ok(move |file| {
            stream::try_unfold((file, bytes), |(mut file, left): (tokio::fs::File, u64)| async move {
                let mut piece = Vec::with_capacity(PIECE_BYTES);
                let read = file.read_buf(&mut piece).await? as u64;
                match left.checked_sub(read) {
                    Some(0) if read == 0 => Ok(None),
                    Some(left) if read > 0 => Ok(Some((Bytes::from(piece), (file, left)))),
                    _ => Err(io::Error::other("it changed while it was read")),
                }
            })
        });
        let contents = contents
            .try_flatten()
            .map_err(move |error| io::Error::other(Error::invalid(format_args!("cannot read {name}: {error}"))));
        stream::iter([Ok(head.into())]).chain(contents)
    }
}

fn escaped(name: &str) -> String {
    name.bytes()
        .map(|byte| {
            if byte.is_ascii_alphanumeric() || byte == b'_' { char::from(byte).into() } else { format!("%{byte:02X}") }
        })
        .collect()
}

/// Returns the server's last line, which is Stream Load's reply.
pub async fn send(flags: &Flags, password: &str, inputs: &[Input], bar: &ProgressBar) -> Result<Value> {
    let address = format!("{}:{}", flags.host, flags.port);
    let socket = timeout(CONNECT_TIME_MAX, TcpStream::connect((flags.host.as_str(), flags.port))).await;
    let socket = socket.map_err(io::Error::from).flatten();
    let socket = socket.map_err(|error| {
        Error::unavailable(format_args!("cannot connect to {address}: {error}; is `hearth serve` running?"))
    })?;
    let socket = match flags.tls_ca_file.as_deref().map(Trust::load).transpose()? {
        Some(trust) => trust.connect(&flags.host, socket).await.map_err(|error| error.context(&address))?,
        None => Socket::Plain(socket),
    };

    let (database, table) = flags.table.split_once('.').unwrap_or((&flags.database, &flags.table));
    let mut request = Request::put(format!("/api/{}/{}/_load", escaped(database), escaped(table)))
        .header(header::HOST, &address)
        .header(
            header::AUTHORIZATION,
            format!("Basic {}", BASE64_STANDARD.encode(format!("{}:{password}", flags.user))),
        );
    for (name, value) in flags.headers() {
        let value = HeaderValue::from_bytes(value.replace(['\r', '\n'], " ").as_bytes());
        request = request.header(
            name,
            value.map_err(|_| Error::invalid(format_args!("--{} has a control character", name.replace('_', "-"))))?,
        );
    }
    let (bytes, sent) = (inputs.iter().map(|input| input.bytes).sum::<u64>(), bar.clone());
    bar.set_length(bytes);
    bar.set_message("sending");
    let pieces = stream::iter(inputs.iter().map(Input::pieces).collect::<Vec<_>>()).flatten();
    let body = StreamBody::new(pieces.inspect_ok(move |piece| sent.inc(piece.len() as u64)).map_ok(Frame::data));

    let not_http = |_| Error::unavailable(format_args!("{address} is not a frontend's HTTP port: see --port"));
    let (mut sender, connection) = http1::handshake(TokioIo::new(socket)).await.map_err(not_http)?;
    let connection = tokio::spawn(connection);
    let response = sender.send_request(request.body(body).map_err(Error::invalid)?).await;
    let mut replies =
        response.map_err(|error| own_cause(&error).unwrap_or_else(|| not_http(error)))?.into_body().into_data_stream();
    let mut unread = Vec::new();
    while let Ok(Some(piece)) = replies.try_next().await {
        unread.extend_from_slice(&piece);
        let mut values = serde_json::Deserializer::from_slice(&unread).into_iter::<Value>();
        while let Some(Ok(value)) = values.next() {
            let Some(read) = value["ReadBytes"].as_u64() else { return Ok(value) };
            if read > 0 {
                // Finding the columns' types takes a pass of its own.
                bar.set_message(if flags.create && read <= bytes { "reading" } else { "loading" });
                bar.set_position(if flags.create && read > bytes { read - bytes } else { read });
            }
        }
        let parsed = values.byte_offset();
        unread.drain(..parsed);
    }
    drop((replies, sender));
    let cause = connection.await.ok().and_then(|ended| own_cause(&ended.err()?));
    let unknown =
        "the connection was lost, so the rows were stored whole or not at all; with --label it is safe to try again";
    Err(cause.unwrap_or_else(|| Error::unavailable(unknown)))
}

/// A file that could not be read, rather than a fault of the network.
fn own_cause(error: &hyper::Error) -> Option<Error> {
    let cause = std::error::Error::source(error)?.downcast_ref::<io::Error>()?;
    cause.get_ref()?.downcast_ref().cloned()
}
