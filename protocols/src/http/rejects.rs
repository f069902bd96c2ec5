//! The rejected rows of recent loads, which an ErrorURL lists. They are kept in memory, on the frontend that loaded.

use std::{collections::VecDeque, fmt::Write, sync::Arc};

use axum::{
    extract::State,
    http::{HeaderMap, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use hearth_frontend::Tally;
use parking_lot::Mutex;

use super::{Server, failure, reply::unauthorized};

const BYTES_MAX: usize = 16 << 20;

#[derive(Default)]
pub struct Rejects(Mutex<(VecDeque<(u128, String)>, usize)>);

impl Rejects {
    /// The list's id, if there is anything to list.
    pub fn keep(&self, tally: &Tally) -> Option<u128> {
        let (id, mut list) = (tally.rejects.first().map(|_| rand::random())?, String::new());
        for reject in &tally.rejects {
            // One line each, whatever the values hold.
            reject.to_string().chars().for_each(|letter| {
                if letter.is_control() { list.extend(letter.escape_default()) } else { list.push(letter) }
            });
            list.push('\n');
        }
        if let more @ 1.. = tally.rejected - tally.rejects.len() as u64 {
            let _ = writeln!(list, "and {more} more");
        }
        let (lists, bytes) = &mut *self.0.lock();
        while *bytes + list.len() > BYTES_MAX
            && let Some((_, oldest)) = lists.pop_front()
        {
            *bytes -= oldest.len();
        }
        *bytes += list.len();
        lists.push_back((id, list));
        Some(id)
    }
}

pub async fn list(State(server): State<Arc<Server>>, uri: Uri, headers: HeaderMap) -> Response {
    if let Err(error) = server.login_loader(&headers).await {
        return unauthorized(failure(StatusCode::SERVICE_UNAVAILABLE, &error.message).into_response(), error.code);
    }
    let id = uri.query().and_then(|query| u128::from_str_radix(query.strip_prefix("file=")?, 16).ok());
    let list = server.rejects.0.lock().0.iter().find(|(other, _)| Some(*other) == id).map(|(_, list)| list.clone());
    match list {
        Some(list) => ([(header::X_CONTENT_TYPE_OPTIONS, "nosniff")], list).into_response(),
        None => failure(StatusCode::NOT_FOUND, "this list is no longer kept").into_response(),
    }
}
