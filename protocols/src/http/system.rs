//! Doris's `/rest/v1/system`, from which its connectors and tools learn the nodes.

use std::sync::Arc;

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, Uri},
};
use hearth_types::Error;
use serde_json::{Map, Value, json};

use super::{
    Failure, NEEDS_PRIVILEGE, Server,
    request::params,
    rows::{self, Room},
};

pub async fn nodes(State(server): State<Arc<Server>>, uri: Uri, headers: HeaderMap) -> Result<Json<Value>, Failure> {
    let mut session = server.login(&headers).await?;
    if !session.is_admin() {
        return Err(Error::coded(NEEDS_PRIVILEGE, "Access denied: this route is for administrators").into());
    }
    let [path] = params(&uri, ["path"])?;
    let sql = match path.unwrap_or_default().trim_matches('/') {
        "frontends" => "SHOW FRONTENDS",
        "backends" => "SHOW BACKENDS",
        _ => return Err(Error::invalid("path is /frontends or /backends").into()),
    };
    let listed = rows::run(&mut session, sql, &mut Room { rows: usize::MAX, bytes: usize::MAX }).await?;
    // As in Doris, every value is a string.
    let text = |value: &Value| match value {
        Value::Null => "\\N".into(),
        Value::String(_) => value.clone(),
        number => number.to_string().into(),
    };
    let record = |row: &Vec<Value>| Map::from_iter(listed.columns.iter().cloned().zip(row.iter().map(text)));
    let records: Vec<_> = listed.rows.iter().map(record).collect();
    let data = json!({ "column_names": listed.columns, "href_columns": [], "rows": records });
    Ok(Json(json!({ "msg": "success", "code": 0, "data": data, "count": records.len() })))
}
