//! `/metrics`. Anyone may have the figures that name nothing, and an administrator also gets those of each table.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    extract::State,
    http::{HeaderMap, header},
    response::{IntoResponse, Response},
};
use hearth_frontend::{
    Session,
    observe::{Page, process_metrics},
};
use hearth_rpc::Task;
use hearth_types::ErrorKind;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{sync::watch, time::timeout};

use super::{
    Failure, Server,
    rows::{self, Room},
};

const READINESS: &str = "SELECT table_schema, table_name, score, freshness, completeness, consistency \
    FROM information_schema.table_readiness";
const READINESS_ROOM: Room = Room { rows: 1_000, bytes: 1 << 20 };
const READINESS_AGE_MAX: Duration = Duration::from_secs(60);
const READINESS_WAIT_MAX: Duration = Duration::from_secs(5);
/// With the wait for readiness, it is under the ten seconds that Prometheus allows.
const LOGIN_WAIT_MAX: Duration = Duration::from_secs(4);
const SCRAPERS_MAX: usize = 8;

type Scores = Arc<Vec<Vec<Value>>>;

/// Measuring readiness scans tables, and may outlast a scrape. So each user's goes on apart from it, once a minute.
#[derive(Default)]
pub struct Readiness(Mutex<Vec<Measurement>>);

struct Measurement {
    user: String,
    started: Instant,
    /// The one before, which is shown until this one ends.
    earlier: Scores,
    scores: watch::Receiver<Option<Scores>>,
    _task: Task<()>,
}

impl Measurement {
    fn start(mut session: Session, earlier: Scores) -> Self {
        let (user, (sender, scores)) = (session.user().to_owned(), watch::channel(None));
        let task = tokio::spawn(async move {
            let measured = rows::run(&mut session, READINESS, &mut { READINESS_ROOM }).await;
            let measured = measured.inspect_err(|error| tracing::warn!("cannot measure readiness: {error}"));
            sender.send_replace(Some(Arc::new(measured.unwrap_or_default().rows)));
        });
        Self { user, started: Instant::now(), earlier, scores, _task: task.into() }
    }
}

impl Readiness {
    async fn scores(&self, session: Session) -> Scores {
        let (mut scores, earlier) = {
            let mut all = self.0.lock();
            let own = all.iter().position(|kept| kept.user == session.user()).map(|position| all.remove(position));
            let own = match own {
                Some(own) if own.started.elapsed() < READINESS_AGE_MAX => own,
                old => Measurement::start(session, old.and_then(|old| old.scores.borrow().clone()).unwrap_or_default()),
            };
            let waited = (own.scores.clone(), own.earlier.clone());
            all.insert(0, own);
            all.truncate(SCRAPERS_MAX);
            waited
        };
        let _ = timeout(READINESS_WAIT_MAX, async { scores.wait_for(Option::is_some).await.map(drop) }).await;
        scores.borrow().clone().unwrap_or(earlier)
    }
}

fn readiness_metrics(page: &mut Page, scores: &[Vec<Value>]) {
    fn labels(row: &[Value]) -> [(&str, &str); 2] {
        [("database", row[0].as_str().unwrap_or_default()), ("table", row[1].as_str().unwrap_or_default())]
    }
    page.gauge("hearth_table_readiness", "The score of information_schema.table_readiness.");
    scores.iter().for_each(|row| page.sample(&labels(row), &row[2]));
    page.gauge("hearth_table_readiness_part", "Its parts.");
    for row in scores {
        let [database, table] = labels(row);
        for (part, value) in ["freshness", "completeness", "consistency"].into_iter().zip(&row[3..]) {
            page.sample(&[database, table, ("part", part)], value);
        }
    }
}

fn reply(page: Page) -> Response {
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.into_text()).into_response()
}

pub async fn of_frontend(State(server): State<Arc<Server>>, headers: HeaderMap) -> Result<Response, Failure> {
    let mut page = Page::default();
    server.frontend.metrics(&mut page);
    // A frontend that cannot let anyone in must still say how it is.
    let session = match headers.contains_key(header::AUTHORIZATION).then(|| server.login(&headers)) {
        None => None,
        Some(login) => match timeout(LOGIN_WAIT_MAX, login).await {
            Ok(Err(error)) if error.kind == ErrorKind::Invalid => return Err(error.into()),
            outcome => outcome.ok().and_then(Result::ok),
        },
    };
    if let Some(session) = session.filter(Session::is_admin) {
        session.table_metrics(&mut page);
        readiness_metrics(&mut page, &server.readiness.scores(session).await);
    }
    Ok(reply(page))
}

pub fn of_backend(is_ready: bool) -> Response {
    let mut page = Page::default();
    process_metrics(&mut page);
    page.gauge("hearth_ready", "Whether the node can serve.").sample(&[], u8::from(is_ready));
    reply(page)
}
