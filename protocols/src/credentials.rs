//! The Authorization header, which HTTP and Flight share.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use hearth_frontend::{Credential, Frontend, Session};
use hearth_types::{Code, Error, Result};
use http::{HeaderMap, HeaderValue, header::AUTHORIZATION};

const PEER: &str = "x-hearth-peer";
pub const SCHEME: &str = "x-hearth-scheme";

pub enum Credentials {
    Basic { user: String, password: String },
    Bearer(String),
}

/// A request that names nobody is `root` with no password, which works until one is set.
pub fn credentials(headers: &HeaderMap) -> Result<Credentials> {
    // A Flight client may send its token beside the password that it was configured with.
    let values = || headers.get_all(AUTHORIZATION).iter().filter(|value| !value.is_empty());
    let under = |wanted: &str| {
        values().find_map(|value| {
            Some(value.to_str().ok()?.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case(wanted))?.1)
        })
    };
    if values().next().is_none() {
        return Ok(Credentials::Basic { user: "root".into(), password: String::new() });
    }
    if let Some(token) = under("bearer") {
        return Ok(Credentials::Bearer(token.trim().into()));
    }
    let decoded =
        under("basic").and_then(|encoded| BASE64_STANDARD_NO_PAD.decode(encoded.trim_matches([' ', '='])).ok());
    let (user, password) =
        decoded.as_deref().and_then(|pair| str::from_utf8(pair).ok()?.split_once(':')).ok_or_else(not_basic)?;
    Ok(Credentials::Basic { user: user.into(), password: password.into() })
}

pub fn not_basic() -> Error {
    Error::coded(Code::ACCESS_DENIED, "the Authorization header is not valid Basic authentication")
}

/// Tells a request's route where it came from, and how. It replaces whatever the client has said of that.
pub fn stamp(headers: &mut HeaderMap, from: IpAddr, is_secure: bool) {
    headers.insert(PEER, from.to_string().parse().unwrap_or(HeaderValue::from_static("")));
    headers.insert(SCHEME, HeaderValue::from_static(if is_secure { "https" } else { "http" }));
}

/// A session for a request with Basic authentication.
pub async fn login(frontend: &Arc<Frontend>, headers: &HeaderMap) -> Result<Session> {
    let Credentials::Basic { user, password } = credentials(headers)? else { return Err(not_basic()) };
    login_as(frontend, headers, &user, &password).await
}

/// The headers say only where the request came from, for slowing failed logins.
pub async fn login_as(frontend: &Arc<Frontend>, headers: &HeaderMap, user: &str, password: &str) -> Result<Session> {
    let from = headers.get(PEER).and_then(|from| from.to_str().ok()?.parse().ok());
    let from = from.unwrap_or(Ipv4Addr::UNSPECIFIED.into());
    frontend.login_from(from, frontend.next_connection_id(), user, Credential::Plain(password)).await
}
