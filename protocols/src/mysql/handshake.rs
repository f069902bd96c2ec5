//! The greeting and the login, at connection and at COM_CHANGE_USER.
//!
//! The greeting names `mysql_native_password`. A client that opens with `caching_sha2_password` is served in that
//! plugin, and any other is switched to the native one.

use std::{sync::Arc, time::Duration};

use bytes::BufMut;
use hearth_frontend::{Credential, Frontend, SERVER_VERSION, Session};
use hearth_types::{Code, Error, Result};
use rand::Rng;
use tokio::time::timeout;

use super::{
    Stop, capability,
    column::UTF8MB4,
    field::{Fields, PutFields},
    outbox::STATUS_AUTOCOMMIT,
    wire::Wire,
};
use crate::accept::Peer;

const LOGIN_TIME_MAX: Duration = Duration::from_secs(10);
const LOGIN_BYTES_MAX: usize = 64 << 10;
/// A login that is cut short before its user's name.
const TLS_REQUEST_BYTES: usize = 32;
const NATIVE: &str = "mysql_native_password";
const CACHING_SHA2: &str = "caching_sha2_password";
const AUTH_SWITCH: u8 = 0xFE;
const FAST_AUTH_SUCCEEDED: [u8; 2] = [1, 3];

struct Login<'a> {
    user: &'a str,
    response: &'a [u8],
    database: &'a str,
    plugin: &'a str,
}

/// What outlives any one login on a connection.
pub struct Client {
    pub frontend: Arc<Frontend>,
    /// Those that both sides have.
    pub capabilities: u32,
    peer: Peer,
    id: u32,
    nonce: [u8; 20],
}

impl Client {
    /// The caller sends the final OK.
    pub async fn connect(wire: &mut Wire, peer: Peer, frontend: Arc<Frontend>) -> Result<(Self, Session), Stop> {
        // Clients treat the nonce as a C string, so it is printable.
        let nonce = std::array::from_fn(|_| rand::rng().random_range(b'!'..=b'~'));
        let mut client = Self { id: frontend.next_connection_id(), frontend, capabilities: 0, peer, nonce };
        wire.outbox.packet(|out| client.write_greeting(out));
        let mut packet = exchange(wire).await?;
        let asks_for_tls = packet.len() == TLS_REQUEST_BYTES && Fields(&packet).u32()? & capability::SSL != 0;
        match client.peer.tls.as_ref().filter(|_| asks_for_tls) {
            Some(tls) => {
                wire.start_tls(tls).await?;
                packet = exchange(wire).await?;
            }
            None => client.peer.check(false)?,
        }
        let (capabilities, login) = parse_response(&packet)
            .map_err(|error| Error::coded(Code::BAD_HANDSHAKE, format_args!("Bad handshake: {error}")))?;
        client.capabilities = capabilities;
        wire.outbox.deprecate_eof = capabilities & capability::DEPRECATE_EOF != 0;
        let session = client.log_in(wire, login).await?;
        Ok((client, session))
    }

    pub async fn change_user(&self, wire: &mut Wire, mut fields: Fields<'_>) -> Result<Session, Stop> {
        let (user, response, database) = (fields.terminated()?, fields.short_bytes()?, fields.terminated()?);
        let named_plugin = self.capabilities & capability::PLUGIN_AUTH != 0 && fields.u16().is_ok();
        let plugin = if named_plugin { fields.terminated()? } else { NATIVE };
        self.log_in(wire, Login { user, response, database, plugin }).await
    }

    fn write_greeting(&self, out: &mut Vec<u8>) {
        let offered = capability::OFFERED | if self.peer.tls.is_some() { capability::SSL } else { 0 };
        out.put_u8(10); // The protocol's version.
        out.put_terminated(SERVER_VERSION.as_bytes());
        out.put_u32_le(self.id);
        out.put_terminated(&self.nonce[..8]);
        out.put_u16_le(offered as u16);
        out.put_u8(UTF8MB4);
        out.put_u16_le(STATUS_AUTOCOMMIT);
        out.put_u16_le((offered >> 16) as u16);
        out.put_u8(self.nonce.len() as u8 + 1);
        out.put_bytes(0, 10);
        out.put_terminated(&self.nonce[8..]);
        out.put_terminated(NATIVE.as_bytes());
    }

    async fn log_in(&self, wire: &mut Wire, login: Login<'_>) -> Result<Session, Stop> {
        let sha2 = login.plugin == CACHING_SHA2;
        let switched;
        // A C client discards a nonce that was meant for another plugin, so even one that we support is switched to.
        let response = if login.plugin == NATIVE || login.plugin.is_empty() {
            login.response
        } else {
            wire.outbox.packet(|out| {
                out.put_u8(AUTH_SWITCH);
                out.put_terminated(if sha2 { CACHING_SHA2 } else { NATIVE }.as_bytes());
                out.put_terminated(&self.nonce);
            });
            switched = exchange(wire).await?;
            &switched[..]
        };
        let nonce = &self.nonce[..];
        let (credential, acknowledge) = match response {
            [] | [0] => (Credential::Plain(""), false),
            _ if sha2 => (Credential::CachingSha2 { nonce, response }, true),
            _ => (Credential::MysqlNative { nonce, response }, false),
        };
        let mut session = self.frontend.login_from(self.peer.address, self.id, login.user, credential).await?;
        if acknowledge {
            wire.outbox.packet(|out| out.put_slice(&FAST_AUTH_SUCCEEDED));
        }
        if !login.database.is_empty() {
            session.use_database(login.database).await?;
        }
        Ok(session)
    }
}

/// Sends what is waiting, and reads the client's answer.
async fn exchange(wire: &mut Wire) -> Result<bytes::BytesMut, Stop> {
    let answer = async {
        wire.flush().await?;
        wire.read(LOGIN_BYTES_MAX).await
    };
    timeout(LOGIN_TIME_MAX, answer).await.unwrap_or(Err(Stop::Disconnected))
}

fn parse_response(packet: &[u8]) -> Result<(u32, Login<'_>)> {
    let mut fields = Fields(packet);
    let asked = fields.u32()?;
    if asked & capability::PROTOCOL_41 == 0 {
        return Err(Error::unsupported("a protocol older than MySQL 4.1"));
    }
    fields.bytes(28)?; // The client's packet limit, its collation, and padding.
    if asked & capability::SSL != 0 && fields.0.is_empty() {
        return Err(Error::invalid("this server has no certificate, so it offers no TLS"));
    }
    let capabilities = asked & capability::OFFERED;
    let has = |capability| capabilities & capability != 0;
    let user = fields.terminated()?;
    let response = if has(capability::PLUGIN_AUTH_LENENC_DATA) { fields.lenenc_bytes() } else { fields.short_bytes() }?;
    let database = if has(capability::CONNECT_WITH_DB) { fields.terminated()? } else { "" };
    let plugin = if has(capability::PLUGIN_AUTH) { fields.terminated()? } else { NATIVE };
    Ok((capabilities, Login { user, response, database, plugin }))
}
