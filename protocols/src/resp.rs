//! The Redis port. The protocol itself is `hearth_state`'s; this gives it connections, threads and users.

use std::{convert::Infallible, io, net::IpAddr, sync::Arc, time::Duration};

use hearth_frontend::{Credential, Frontend, Login};
use hearth_rpc::{OwnedRuntime, tls::Tls};
use hearth_state::{
    Permit,
    resp::{self, Gate},
};
use hearth_types::{Code, Result};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
    runtime::Builder,
    time::timeout,
};

use crate::accept::{Listener, Peer, accept};

/// An idle or blocked one takes a few kilobytes.
const CONNECTIONS_MAX: usize = 32_768;
/// Closing with bytes unread resets the connection, and the client would lose its refusal.
const DRAIN_TIME_MAX: Duration = Duration::from_secs(1);

struct User {
    frontend: Arc<Frontend>,
    from: IpAddr,
    login: Option<Login>,
}

impl Gate for User {
    async fn admits(&mut self, user: &str, password: &str) -> Result<bool> {
        let user = if user == "default" { "root" } else { user };
        match self.frontend.authenticate(self.from, user, Credential::Plain(password)).await {
            Err(error) if error.code == Code::ACCESS_DENIED => return Ok(false),
            login => self.login = Some(login?),
        }
        Ok(true)
    }

    fn permit(&mut self) -> Option<Permit> {
        self.frontend.permit(self.login.as_mut()?)
    }
}

async fn serve_connection(socket: TcpStream, peer: Peer, frontend: Arc<Frontend>) {
    let Ok(mut socket) = Tls::accept(peer.tls.as_ref(), socket).await else { return };
    if let Err(error) = peer.check(socket.is_secure()) {
        let _ = socket.write_all(format!("-ERR {error}\r\n").as_bytes()).await;
        let _ = timeout(DRAIN_TIME_MAX, tokio::io::copy(&mut socket, &mut tokio::io::sink())).await;
        return;
    }
    let (store, id) = (frontend.state().clone(), frontend.next_connection_id().into());
    resp::serve(socket, store, User { frontend, from: peer.address, login: None }, id).await
}

/// Its connections have their own threads, so that no upload or large result delays them.
pub fn serve(listener: Listener, frontend: Arc<Frontend>) -> io::Result<impl Future<Output = Infallible>> {
    let threads = OwnedRuntime::new(Builder::new_multi_thread().thread_name("redis").enable_all().build()?);
    let runtime = threads.handle();
    let listener = {
        let (socket, _entered) = (listener.socket.into_std()?, runtime.enter());
        Listener { socket: TcpListener::from_std(socket)?, tls: listener.tls }
    };
    runtime.spawn(accept(listener, CONNECTIONS_MAX, b"-ERR max number of clients reached\r\n", move |socket, peer| {
        serve_connection(socket, peer, frontend.clone())
    }));
    Ok(async move {
        let _threads = threads;
        std::future::pending().await
    })
}
