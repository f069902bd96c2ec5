//! Keeps other sites' pages from using a visitor's browser against this port.

use std::net::IpAddr;

use axum::{
    extract::Request,
    http::{HeaderMap, HeaderValue, Method, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};

use super::failure;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const HEADERS: [(&str, &str); 5] = [
    ("cache-control", "no-store"),
    ("content-security-policy", POLICY),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

pub async fn guard(request: Request, next: Next) -> Response {
    // A link to the console is harmless: the page has no data, and takes no arguments.
    let is_page = request.method() == Method::GET && matches!(request.uri().path(), "/" | "/console" | "/console/");
    let mut response = match is_cross_site(request.headers()) && !is_page {
        true => failure(StatusCode::FORBIDDEN, "a request from another site's page is refused").into_response(),
        false => next.run(request).await,
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Browsers send `Sec-Fetch-Site` only to HTTPS and loopback. Where they do, it is right behind any proxy too.
fn is_cross_site(headers: &HeaderMap) -> bool {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").is_none_or(|(_, host)| Some(host) != text("host")),
        (None, None) => false,
    }
}

/// Whether the request names this server by a name that anyone could point at it. That makes their page's requests
/// look like our own.
pub fn has_foreign_name(headers: &HeaderMap) -> bool {
    let is_own = |authority: Authority| {
        let host = authority.host();
        host.eq_ignore_ascii_case("localhost") || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    };
    headers.get(header::HOST).is_some_and(|host| !Authority::try_from(host.as_bytes()).is_ok_and(is_own))
}
