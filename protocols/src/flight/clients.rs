//! Sessions, by their bearer tokens. A client that sends no token has the session of its connection.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{Arc, Weak},
    time::Duration,
};

use hearth_frontend::{Credential, Frontend};
use hearth_types::{Code, Error, Result};
use http::HeaderMap;
use parking_lot::Mutex;

use super::client::Client;
use crate::credentials::{Credentials, credentials};

const SESSIONS_MAX: usize = 1_024;
/// A session outlives its connection by this, since gRPC closes idle ones and reconnects without a word.
const DETACHED_TIME_MAX: Duration = Duration::from_secs(8 * 60 * 60);

pub struct Clients {
    frontend: Arc<Frontend>,
    by_token: Mutex<HashMap<u128, Entry>>,
}

struct Entry {
    client: Arc<Client>,
    /// The last one that it used.
    connection: Weak<Connection>,
}

impl Entry {
    fn is_detached(&self) -> bool {
        self.connection.strong_count() == 0
    }
}

impl Clients {
    pub fn new(frontend: Arc<Frontend>) -> Self {
        Self { frontend, by_token: Mutex::default() }
    }

    /// An open transaction ends with its connection, and then so does its session, so that its client finds out.
    pub fn sweep(&self) {
        self.by_token.lock().retain(|_, entry| {
            entry.client.drop_unfetched(entry.is_detached());
            let is_abandoned =
                entry.is_detached() && (entry.client.in_transaction() || entry.client.idle() > DETACHED_TIME_MAX);
            !is_abandoned && !entry.client.is_closed()
        });
    }

    fn add(&self, entry: Entry) -> Result<()> {
        let mut all = self.by_token.lock();
        if all.len() >= SESSIONS_MAX {
            let spare = all.iter().filter(|(_, entry)| entry.is_detached() || entry.client.is_closed());
            let token = spare.max_by_key(|(_, entry)| entry.client.idle()).map(|(token, _)| *token);
            let full = || {
                Error::coded(
                    Code::TOO_MANY_CONNECTIONS,
                    format_args!("Too many Flight sessions: the limit is {SESSIONS_MAX}"),
                )
            };
            all.remove(&token.ok_or_else(full)?);
        }
        all.insert(entry.client.token, entry);
        Ok(())
    }
}

pub struct Connection {
    clients: Arc<Clients>,
    from: IpAddr,
    /// The token of its own session, with its user.
    own: tokio::sync::Mutex<Option<(u128, String)>>,
}

impl Connection {
    pub fn new(clients: Arc<Clients>, from: IpAddr) -> Self {
        Self { clients, from, own: Default::default() }
    }

    fn attach(self: &Arc<Self>, token: u128) -> Option<Arc<Client>> {
        let mut all = self.clients.by_token.lock();
        let entry = all.get_mut(&token).filter(|entry| !entry.client.is_closed())?;
        entry.connection = Arc::downgrade(self);
        entry.client.touch();
        Some(entry.client.clone())
    }

    /// A handshake always starts a session.
    pub async fn client(self: &Arc<Self>, headers: &HeaderMap, is_handshake: bool) -> Result<Arc<Client>> {
        let ended =
            || Error::coded(Code::ACCESS_DENIED, "The session has ended, or is another frontend's: connect again");
        let (user, password) = match credentials(headers)? {
            Credentials::Basic { user, password } => (user, password),
            Credentials::Bearer(token) => {
                return u128::from_str_radix(&token, 16).ok().and_then(|token| self.attach(token)).ok_or_else(ended);
            }
        };
        let (frontend, mut own) = (&self.clients.frontend, self.own.lock().await);
        if let Some((token, _)) = own.as_ref().filter(|(_, owner)| *owner == user && !is_handshake) {
            frontend.authenticate(self.from, &user, Credential::Plain(&password)).await?;
            let client = self.attach(*token);
            own.take_if(|_| client.is_none());
            return client.ok_or_else(ended);
        }
        let session =
            frontend.login_from(self.from, frontend.next_connection_id(), &user, Credential::Plain(&password)).await?;
        let client = Arc::new(Client::new(frontend.clone(), session));
        self.clients.add(Entry { client: client.clone(), connection: Arc::downgrade(self) })?;
        *own = Some((client.token, user));
        Ok(client)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.clients.sweep();
    }
}
