//! How every connection between nodes begins, inside TLS if there is any, and before HTTP/2 takes over.
//!
//! ```text
//! caller: magic, version, Hello     callee: magic, version, nonce
//! caller: proof                     callee: Verdict, with its own proof
//! ```
//!
//! A proof is an HMAC of the hello and the nonce under the cluster secret, which itself never travels. The callee
//! proves itself last, so a stranger learns nothing to guess the secret by.

use std::time::Duration;

use hearth_types::{Error, NodeId, Result, codec};
use hmac::{Hmac, Mac};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sha2::Sha256;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Lane;
use crate::tls::Socket;

const MAGIC: &[u8; 8] = b"HRTH-RPC";
const VERSION: u32 = 1;
const FRAME_BYTES_MAX: usize = 1024;
pub(super) const HANDSHAKE_TIME_MAX: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Hello {
    /// Zero, as is `from`, for a node that has yet to join.
    pub cluster: u128,
    pub from: NodeId,
    /// Zero for whichever node is at the address.
    pub to: NodeId,
    pub lane: Lane,
    pub nonce: u128,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Verdict {
    Welcome,
    WrongSecret,
    OtherCluster,
    /// The node that was called has moved, or was wiped.
    OtherNode,
    /// The caller was dropped from the cluster.
    Removed,
    NeedsTls,
}

fn proof(secret: &str, speaker: &str, hello: &Hello, nonce: u128) -> Result<Hmac<Sha256>> {
    let mac = Hmac::new_from_slice(secret.as_bytes()).map_err(Error::internal)?;
    Ok(mac.chain_update(codec::encode(&(speaker, hello, nonce))?))
}

fn signed(mac: Hmac<Sha256>) -> [u8; 32] {
    mac.finalize().into_bytes().into()
}

async fn send(socket: &mut Socket, opens: bool, frame: &impl Serialize) -> Result<()> {
    let (frame, opening) = (codec::encode(frame)?, [&MAGIC[..], &VERSION.to_be_bytes()].concat());
    let bytes = [if opens { &opening[..] } else { &[] }, &(frame.len() as u16).to_be_bytes(), &frame].concat();
    socket.write_all(&bytes).await.map_err(Error::node_lost)?;
    socket.flush().await.map_err(Error::node_lost)
}

async fn receive_opening(socket: &mut Socket) -> Result<()> {
    let mut magic = [0; MAGIC.len()];
    socket.read_exact(&mut magic).await.map_err(Error::node_lost)?;
    if magic != *MAGIC {
        return Err(Error::invalid("it is not a Hearth node's RPC port"));
    }
    match socket.read_u32().await.map_err(Error::node_lost)? {
        VERSION => Ok(()),
        other => Err(Error::invalid(format_args!("it speaks RPC version {other}, and this release version {VERSION}"))),
    }
}

async fn receive<T: DeserializeOwned>(socket: &mut Socket) -> Result<T> {
    let mut buffer = [0; FRAME_BYTES_MAX];
    let length = socket.read_u16().await.map_err(Error::node_lost)?;
    let frame = buffer.get_mut(..length.into()).ok_or_else(|| Error::invalid("its handshake is too long"))?;
    socket.read_exact(frame).await.map_err(Error::node_lost)?;
    codec::decode(frame)
}

/// Any verdict but [`Verdict::WrongSecret`] comes from a node that knows the secret.
pub(super) async fn introduce(socket: &mut Socket, secret: &str, hello: Hello) -> Result<Verdict> {
    send(socket, true, &hello).await?;
    receive_opening(socket).await?;
    let nonce = receive(socket).await?;
    send(socket, false, &signed(proof(secret, "caller", &hello, nonce)?)).await?;
    let (verdict, theirs): (Verdict, [u8; 32]) = receive(socket).await?;
    let expected = proof(secret, "callee", &hello, nonce)?.chain_update([verdict as u8]);
    Ok(if expected.verify_slice(&theirs).is_ok() { verdict } else { Verdict::WrongSecret })
}

pub(super) async fn admit(
    socket: &mut Socket,
    secret: &str,
    judge: impl FnOnce(&Hello) -> Verdict,
) -> Result<(Hello, Verdict)> {
    let nonce: u128 = rand::random();
    send(socket, true, &nonce).await?;
    receive_opening(socket).await?;
    let hello = receive(socket).await?;
    let theirs: [u8; 32] = receive(socket).await?;
    if proof(secret, "caller", &hello, nonce)?.verify_slice(&theirs).is_err() {
        send(socket, false, &(Verdict::WrongSecret, [0_u8; 32])).await?;
        return Ok((hello, Verdict::WrongSecret));
    }
    let verdict = judge(&hello);
    let ours = signed(proof(secret, "callee", &hello, nonce)?.chain_update([verdict as u8]));
    send(socket, false, &(verdict, ours)).await?;
    Ok((hello, verdict))
}

impl Verdict {
    /// As the caller sees it.
    pub fn check(self) -> Result<()> {
        Err(match self {
            Self::Welcome => return Ok(()),
            Self::WrongSecret => Error::invalid("it has another cluster secret"),
            Self::OtherCluster => Error::invalid("it belongs to another cluster than this data directory does"),
            Self::OtherNode => Error::node_lost("another node has its address now"),
            Self::NeedsTls => Error::invalid("it requires TLS: give this node --tls-ca-file"),
            Self::Removed => Error::invalid(super::REMOVED),
        })
    }
}
