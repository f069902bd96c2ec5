//! The web console: its files, and the few calls that they make. Each call is a session of its own.

mod logins;

use std::{sync::Arc, time::Instant};

use axum::{
    Json, Router,
    body::Body,
    extract::State,
    http::{HeaderMap, header},
    middleware::map_response,
    response::{Redirect, Response},
    routing::{get, post},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use hearth_frontend::{Session, observe::Sketches, split_statements};
use hearth_types::{Code, Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use self::logins::Login;
pub use self::logins::Logins;
use super::{
    Failure, Server,
    request::json_body,
    rows::{self, Room, Rows},
};
use crate::{
    credentials::{Credentials, credentials},
    unwind,
};

const STATEMENTS_MAX: usize = 100;
const ROOM: Room = Room { rows: 1_000, bytes: 4 << 20 };
const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 8] = [
    ("/console/", "text/html; charset=utf-8", include_str!("files/index.html")),
    ("/console/style.css", "text/css; charset=utf-8", include_str!("files/style.css")),
    ("/console/icon.svg", "image/svg+xml", include_str!("files/icon.svg")),
    ("/console/app.js", SCRIPT, include_str!("files/app.js")),
    ("/console/chart.js", SCRIPT, include_str!("files/chart.js")),
    ("/console/dom.js", SCRIPT, include_str!("files/dom.js")),
    ("/console/editor.js", SCRIPT, include_str!("files/editor.js")),
    ("/console/views.js", SCRIPT, include_str!("files/views.js")),
];

pub(super) fn routes() -> Router<Arc<Server>> {
    let calls = Router::new()
        .route("/console", get(async || Redirect::temporary("console/")))
        .route("/console/login", post(log_in))
        .route("/console/logout", post(log_out))
        .route("/console/tables", post(tables))
        .route("/console/sql", post(script));
    let add = |router: Router<_>, (path, kind, text): (_, &'static str, &'static str)| {
        router.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], text)))
    };
    // That header would open the browser's own dialog.
    FILES.into_iter().fold(calls, add).layer(map_response(async |mut response: Response| {
        response.headers_mut().remove(header::WWW_AUTHENTICATE);
        response
    }))
}

fn token(headers: &HeaderMap) -> Option<u128> {
    let Ok(Credentials::Bearer(token)) = credentials(headers) else { return None };
    u128::from_str_radix(&token, 16).ok()
}

impl Server {
    /// As if the request had this Basic authentication, so that it is subject to all that such a login is.
    async fn open(&self, headers: &HeaderMap, Login { user, password }: &Login) -> Result<Session> {
        let (mut headers, basic) = (headers.clone(), BASE64_STANDARD.encode(format!("{user}:{password}")));
        headers.insert(header::AUTHORIZATION, format!("Basic {basic}").parse().map_err(Error::internal)?);
        self.login(&headers).await
    }

    async fn resume(&self, headers: &HeaderMap) -> Result<Session> {
        let known = token(headers).and_then(|token| Some((token, self.logins.get(token)?)));
        let (token, login) = known.ok_or_else(|| Error::coded(Code::ACCESS_DENIED, "Sign in again"))?;
        self.open(headers, &login).await.inspect_err(|error| {
            if error.code == Code::ACCESS_DENIED {
                self.logins.remove(token);
            }
        })
    }
}

async fn log_in(State(server): State<Arc<Server>>, headers: HeaderMap, body: Body) -> Result<Json<Value>, Failure> {
    let login: Login = json_body(body).await?;
    let session = server.open(&headers, &login).await?;
    Ok(Json(json!({ "token": format!("{:032x}", server.logins.add(login)), "user": session.user() })))
}

async fn log_out(State(server): State<Arc<Server>>, headers: HeaderMap) -> Json<Value> {
    token(&headers).into_iter().for_each(|token| server.logins.remove(token));
    Json(json!({}))
}

async fn tables(State(server): State<Arc<Server>>, headers: HeaderMap) -> Result<Json<Sketches>, Failure> {
    Ok(Json(server.resume(&headers).await?.sketches(None, None).await?))
}

#[derive(Deserialize)]
struct Script {
    sql: String,
    database: Option<String>,
}

/// Runs statements until one fails.
async fn script(State(server): State<Arc<Server>>, headers: HeaderMap, body: Body) -> Result<Json<Value>, Failure> {
    let mut session = server.resume(&headers).await?;
    let Script { sql, database } = json_body(body).await?;
    let statements = split_statements(&sql);
    if statements.len() > STATEMENTS_MAX {
        return Err(Error::invalid(format_args!("The console runs at most {STATEMENTS_MAX} statements at once")).into());
    }
    if let Some(database) = database {
        session.use_database(&database).await?;
    }
    let (mut results, mut room) = (Vec::new(), ROOM);
    for sql in statements {
        match unwind::contain(statement(&mut session, sql, &mut room)).await.flatten() {
            Ok(result) => results.push(result),
            Err(error) => {
                results.push(json!({ "error": error.message, "code": error.code.0 }));
                break;
            }
        }
    }
    Ok(Json(json!({ "results": results, "database": session.database(), "rolled_back": session.in_transaction() })))
}

async fn statement(session: &mut Session, sql: &str, room: &mut Room) -> Result<Value> {
    let started = Instant::now();
    let Rows { columns, is_numeric, rows, truncated, affected_rows } = rows::run(session, sql, room).await?;
    let (elapsed_ms, warnings) = (started.elapsed().as_secs_f64() * 1e3, rows::warnings(session).await?);
    Ok(json!({
        "columns": columns, "numeric": is_numeric, "rows": rows, "truncated": truncated,
        "affected_rows": affected_rows, "elapsed_ms": elapsed_ms, "warnings": warnings,
    }))
}
