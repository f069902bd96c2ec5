//! The console's logins. A token stands for a name and a password, which are tried again for each request, so a
//! dropped user or a changed password ends it. It travels in a header, which no browser sends unasked.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::Deserialize;

const LOGINS_MAX: usize = 1_024;
/// So that one user cannot push out the others.
const USER_LOGINS_MAX: usize = 32;
const AGE_MAX: Duration = Duration::from_secs(12 * 3600);

#[derive(Clone, Deserialize)]
pub struct Login {
    pub user: String,
    pub password: String,
}

#[derive(Default)]
pub struct Logins(Mutex<HashMap<u128, (Login, Instant)>>);

impl Logins {
    /// At either limit, the oldest ends.
    pub fn add(&self, login: Login) -> u128 {
        let (mut all, token) = (self.0.lock(), rand::random());
        all.retain(|_, (_, since)| since.elapsed() < AGE_MAX);
        let has_too_many = all.values().filter(|(other, _)| other.user == login.user).count() >= USER_LOGINS_MAX;
        if has_too_many || all.len() >= LOGINS_MAX {
            let candidates = all.iter().filter(|(_, (other, _))| !has_too_many || other.user == login.user);
            if let Some(oldest) = candidates.min_by_key(|(_, (_, since))| *since).map(|(token, _)| *token) {
                all.remove(&oldest);
            }
        }
        all.insert(token, (login, Instant::now()));
        token
    }

    pub fn get(&self, token: u128) -> Option<Login> {
        self.0.lock().get(&token).filter(|(_, since)| since.elapsed() < AGE_MAX).map(|(login, _)| login.clone())
    }

    pub fn remove(&self, token: u128) {
        self.0.lock().remove(&token);
    }
}
