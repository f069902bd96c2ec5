//! Letting a client in, by any protocol.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use hearth_catalog::{Accounts, ROOT};
use hearth_state::Permit;
use hearth_types::{Result, Version, excerpt};
use tokio::time::{sleep, timeout};

use crate::{Credential, Frontend, Session, auth};

/// Without a quorum, the accounts at hand decide.
const BARRIER_WAIT_MAX: Duration = Duration::from_secs(1);

/// A user who has been let in.
pub struct Login {
    user: Arc<str>,
    account: Version,
    /// With the accounts that it was made from.
    permit: (Weak<Accounts>, Option<Permit>),
}

impl Frontend {
    /// For a client in this process.
    pub async fn login(
        self: &Arc<Self>,
        connection_id: u32,
        user: &str,
        credential: Credential<'_>,
    ) -> Result<Session> {
        self.login_from(Ipv4Addr::LOCALHOST.into(), connection_id, user, credential).await
    }

    pub async fn login_from(
        self: &Arc<Self>,
        from: IpAddr,
        connection_id: u32,
        user: &str,
        credential: Credential<'_>,
    ) -> Result<Session> {
        let Login { user, account, .. } = self.authenticate(from, user, credential).await?;
        Ok(Session::new(self.clone(), connection_id, user).of_account(account))
    }

    pub async fn authenticate(&self, from: IpAddr, user: &str, credential: Credential<'_>) -> Result<Login> {
        self.caught_up().await?;
        let node = &self.node;
        // Clients try without a password before they ask for one, which is no guess.
        let is_guess = !credential.is_empty();
        if is_guess {
            let wait = node.throttle.take_turn(from, user, Instant::now())?;
            if !wait.is_zero() {
                sleep(wait).await;
            }
        }
        let check =
            || auth::check(&node.machine.current().accounts, user, &credential, node.options.needs_root_password);
        let mut account = check();
        if account.is_err() && is_guess {
            node.throttle.failed(from, user, Instant::now());
        }
        // Another frontend may just have made the user, or changed its password.
        if account.is_err() && (is_guess || user != ROOT) {
            let _ = timeout(BARRIER_WAIT_MAX, node.snapshot()).await;
            account = check();
        }
        match &account {
            _ if !is_guess => {}
            Ok(_) => node.throttle.succeeded(from, user),
            Err(_) => tracing::warn!("a login as {:?} from {from} failed", excerpt(user, 64)),
        }
        Ok(Login { user: user.into(), account: account?, permit: Default::default() })
    }

    /// What the user may now do in session state. `None` once it has been dropped or locked.
    pub fn permit(&self, login: &mut Login) -> Option<Permit> {
        if &*login.user == ROOT {
            return Some(Permit::ALL);
        }
        let accounts = &self.node.machine.current().accounts;
        if login.permit.0.as_ptr() != Arc::as_ptr(accounts) {
            let permit = accounts.rights(&login.user, login.account).ok().map(|rights| Permit::of(rights.prefixes()));
            login.permit = (Arc::downgrade(accounts), permit);
        }
        login.permit.1.clone()
    }
}
