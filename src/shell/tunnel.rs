//! TLS for the MySQL driver, whose own would bring a second set of authorities and believe them all.
//!
//! The driver connects to a Unix socket in a private folder. The tunnel adds the request for TLS to its login, and
//! after that only copies bytes.

use std::{path::Path, sync::mpsc, thread};

use hearth_rpc::tls::{Socket, Trust};
use hearth_types::{Error, Result, thread::detach};
use tempfile::TempDir;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpStream, UnixListener, UnixStream},
    time::timeout,
};

use super::CONNECT_TIME_MAX;

/// Positions in a packet, with its header.
const SEQUENCE: usize = 3;
const PAYLOAD: usize = 4;
/// In the second byte of the capabilities.
const HAS_TLS: u8 = 1 << 3;
const TLS_REQUEST_BYTES: usize = 32;

/// For one connection, which outlives it.
pub struct Tunnel {
    folder: TempDir,
    failures: mpsc::Receiver<Error>,
}

impl Tunnel {
    pub fn open(host: &str, port: u16, authorities: &Path) -> Result<Self> {
        let (trust, host, (fail, failures)) = (Trust::load(authorities)?, host.to_owned(), mpsc::channel());
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let tunnel = Self { folder: tempfile::Builder::new().permissions(private).tempdir()?, failures };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = runtime.block_on(async { UnixListener::bind(tunnel.path()) })?;
        let carry = async move {
            let Ok((mut driver, _)) = listener.accept().await else { return };
            match log_in(&mut driver, &host, port, &trust).await {
                Ok(mut server) => drop(tokio::io::copy_bidirectional(&mut driver, &mut server).await),
                Err(error) => drop(fail.send(error.context(format_args!("cannot connect to {host}:{port}")))),
            }
        };
        detach(thread::Builder::new(), move || runtime.block_on(carry))?;
        Ok(tunnel)
    }

    pub fn path(&self) -> String {
        self.folder.path().join("socket").to_string_lossy().into_owned()
    }

    /// Why the driver lost its connection, if the tunnel knows.
    pub fn failure(self) -> Option<Error> {
        self.failures.try_recv().ok()
    }
}

async fn read(from: &mut (impl AsyncRead + Unpin)) -> Result<Vec<u8>> {
    let header = from.read_u32_le().await?;
    let mut packet = header.to_le_bytes().to_vec();
    packet.resize(PAYLOAD + (header & 0xFF_FFFF) as usize, 0);
    from.read_exact(&mut packet[PAYLOAD..]).await?;
    Ok(packet)
}

/// The server has counted the request for TLS, and the driver has not.
async fn write(to: &mut (impl AsyncWrite + Unpin), mut packet: Vec<u8>, shift: i8) -> Result<()> {
    packet[SEQUENCE] = packet[SEQUENCE].wrapping_add_signed(shift);
    to.write_all(&packet).await?;
    Ok(to.flush().await?)
}

async fn log_in(driver: &mut UnixStream, host: &str, port: u16, trust: &Trust) -> Result<Socket> {
    let mut plain = timeout(CONNECT_TIME_MAX, TcpStream::connect((host, port))).await.map_err(Error::unavailable)??;
    plain.set_nodelay(true)?;
    let greeting = read(&mut plain).await?;
    // The version ends with a zero. The connection's id and half a nonce lie between that and the capabilities.
    let after_version = greeting[PAYLOAD..].splitn(2, |byte| *byte == 0).nth(1).unwrap_or_default();
    if after_version.get(4 + 9 + 1).is_none_or(|capabilities| capabilities & HAS_TLS == 0) {
        return Err(Error::invalid("it offers no TLS on this port"));
    }
    write(driver, greeting, 0).await?;
    let mut login = read(driver).await?;
    login[PAYLOAD + 1] |= HAS_TLS;
    let header = [TLS_REQUEST_BYTES as u8, 0, 0, login[SEQUENCE]];
    write(&mut plain, [&header, &login[PAYLOAD..][..TLS_REQUEST_BYTES]].concat(), 0).await?;
    let mut server = trust.connect(host, plain).await?;
    write(&mut server, login, 1).await?;
    loop {
        let reply = read(&mut server).await?;
        let marker = reply.get(PAYLOAD).copied();
        write(driver, reply, -1).await?;
        match marker {
            // A switch to another plugin.
            Some(0xFE) => write(&mut server, read(driver).await?, 1).await?,
            // The plugin's word that the password was right.
            Some(0x01) => {}
            _ => return Ok(server),
        }
    }
}
