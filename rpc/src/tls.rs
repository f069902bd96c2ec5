//! TLS for every port, and a socket that may have it. A port serves both kinds of client, unless TLS is required.

use std::{
    io,
    os::fd::AsFd,
    path::Path,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use hearth_types::{Error, Result};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

const HANDSHAKE_TIME_MAX: Duration = Duration::from_secs(10);
/// The type of TLS's first record. None of our protocols starts with it.
const HANDSHAKE_BYTE: u8 = 0x16;

/// What a server shows of itself.
#[derive(Clone)]
pub struct Tls {
    config: Arc<ServerConfig>,
    pub is_required: bool,
}

/// The authorities that a client believes.
#[derive(Clone)]
pub struct Trust(TlsConnector);

pub enum Socket {
    Plain(TcpStream),
    Secure(Box<TlsStream<TcpStream>>),
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but the S3 client brings it in any case")]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let fault = match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(all) if !all.is_empty() => return Ok(all),
        Ok(_) => "it has no certificate in PEM".into(),
        Err(error) => error.to_string(),
    };
    Err(Error::invalid(fault).context(path.display()))
}

impl Tls {
    pub fn load(chain: &Path, key: &Path, is_required: bool) -> Result<Self> {
        let in_key = |error: Error| error.context(key.display());
        let no_key = |error| Error::invalid(format_args!("cannot read an unencrypted private key in PEM: {error}"));
        let (chain, key) = (certificates(chain)?, PrivateKeyDer::from_pem_file(key).map_err(no_key).map_err(in_key)?);
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let config = builder.map_err(Error::internal)?.with_no_client_auth().with_single_cert(chain, key);
        let config =
            config.map_err(|error| in_key(Error::invalid(error).context("it does not suit the certificate")))?;
        Ok(Self { config: config.into(), is_required })
    }

    /// gRPC's clients insist that HTTP/2 is agreed in the handshake.
    pub fn for_http2(self) -> Self {
        let mut config = Arc::unwrap_or_clone(self.config);
        config.alpn_protocols = vec![b"h2".into()];
        Self { config: config.into(), ..self }
    }

    pub async fn handshake<S: AsyncRead + AsyncWrite + Unpin>(&self, socket: S) -> io::Result<TlsStream<S>> {
        Ok(timeout(HANDSHAKE_TIME_MAX, TlsAcceptor::from(self.config.clone()).accept(socket)).await??.into())
    }

    /// Waits for the client's first byte, and starts TLS if that asks for it.
    pub async fn accept(tls: Option<&Self>, socket: TcpStream) -> io::Result<Socket> {
        let mut first = [0];
        match tls {
            Some(tls) if socket.peek(&mut first).await? == 1 && first[0] == HANDSHAKE_BYTE => {
                Ok(Socket::Secure(tls.handshake(socket).await?.into()))
            }
            _ => Ok(Socket::Plain(socket)),
        }
    }
}

impl Trust {
    pub fn load(authorities: &Path) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        for certificate in certificates(authorities)? {
            roots.add(certificate).map_err(|error| Error::invalid(error).context(authorities.display()))?;
        }
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let config = builder.map_err(Error::internal)?.with_root_certificates(roots).with_no_client_auth();
        Ok(Self(Arc::new(config).into()))
    }

    /// The server's certificate must name `host`. A refusal is `Invalid`, and a broken connection `Unavailable`.
    pub async fn connect(&self, host: &str, socket: TcpStream) -> Result<Socket> {
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).map_err(Error::invalid)?;
        let secured = timeout(HANDSHAKE_TIME_MAX, self.0.connect(name, socket)).await;
        match secured.map_err(io::Error::from).flatten() {
            Ok(socket) => Ok(Socket::Secure(Box::new(socket.into()))),
            Err(error) => Err(match error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>()) {
                Some(rustls::Error::InvalidMessage(_)) => Error::invalid("it has no TLS on this port"),
                Some(cause) => Error::invalid(format_args!("TLS failed: {cause}")),
                None => Error::node_lost(format_args!("TLS failed: {error}")),
            }),
        }
    }
}

impl Socket {
    pub fn is_secure(&self) -> bool {
        matches!(self, Self::Secure(_))
    }

    /// From now on it is woken by the caller's runtime, and not by the one that made it.
    pub fn move_here(&mut self) -> io::Result<()> {
        let socket = match self {
            Self::Plain(socket) => socket,
            Self::Secure(secure) => secure.get_mut().0,
        };
        *socket = TcpStream::from_std(socket.as_fd().try_clone_to_owned()?.into())?;
        Ok(())
    }
}

macro_rules! either {
    ($socket:expr, $inner:ident => $call:expr) => {
        match $socket {
            Socket::Plain($inner) => $call,
            Socket::Secure($inner) => $call,
        }
    };
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        either!(self.get_mut(), inner => Pin::new(inner).poll_read(context, into))
    }
}

/// TLS keeps what the kernel has no room for, so a writer must flush.
impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        either!(self.get_mut(), inner => Pin::new(inner).poll_write(context, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        either!(self.get_mut(), inner => Pin::new(inner).poll_write_vectored(context, pieces))
    }

    fn is_write_vectored(&self) -> bool {
        either!(self, inner => inner.is_write_vectored())
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        either!(self.get_mut(), inner => Pin::new(inner).poll_flush(context))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        either!(self.get_mut(), inner => Pin::new(inner).poll_shutdown(context))
    }
}
