//! A request's parameters and its short body.

use axum::{
    body::{Body, Bytes, to_bytes},
    http::Uri,
};
use hearth_types::{Error, Result, excerpt};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::IDLE_MAX;

const BODY_BYTES_MAX: usize = 1 << 20;

/// The values of these parameters of the URL. Any other is an error.
pub fn params<const N: usize>(uri: &Uri, names: [&str; N]) -> Result<[Option<String>; N]> {
    let mut values = [const { None }; N];
    for pair in uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let unknown = || Error::invalid(format_args!("'{}' is not one of: {}", excerpt(name, 80), names.join(", ")));
        let position = names.iter().position(|known| *known == name).ok_or_else(unknown)?;
        let malformed = || Error::invalid(format_args!("{name} is not percent-encoded UTF-8"));
        values[position] = Some(decode(value).ok_or_else(malformed)?);
    }
    Ok(values)
}

fn decode(text: &str) -> Option<String> {
    let (mut bytes, mut decoded) = (text.bytes(), Vec::new());
    while let Some(byte) = bytes.next() {
        let mut digit = || char::from(bytes.next()?).to_digit(16);
        decoded.push(match byte {
            b'%' => (digit()? << 4 | digit()?) as u8,
            b'+' => b' ',
            other => other,
        });
    }
    String::from_utf8(decoded).ok()
}

pub async fn short_body(body: Body) -> Result<Bytes> {
    let late = || Error::invalid(format_args!("the body did not arrive within {} seconds", IDLE_MAX.as_secs()));
    let read = timeout(IDLE_MAX, to_bytes(body, BODY_BYTES_MAX)).await.map_err(|_| late())?;
    read.map_err(|error| Error::invalid(format_args!("the body has at most {} MiB: {error}", BODY_BYTES_MAX >> 20)))
}

pub async fn json_body<T: DeserializeOwned>(body: Body) -> Result<T> {
    serde_json::from_slice(&short_body(body).await?).map_err(|error| Error::invalid(error).context("the body"))
}
