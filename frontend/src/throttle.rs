//! Slows the guessing of passwords. After a few failures, the logins of one user from one address take turns.
//!
//! The wait comes before the password is looked at. A wait after a failure would slow nobody who opens many
//! connections, or who hangs up when the answer is late.

use std::{
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use hearth_types::{Code, Error, Result, excerpt, limits::NAME_CHARS_MAX};
use parking_lot::Mutex;
use quick_cache::sync::Cache;

const FREE_FAILURES: u32 = 3;
/// Between two turns. It doubles with each failure.
const GAP_MIN: Duration = Duration::from_millis(250);
const GAP_MAX: Duration = Duration::from_secs(4);
const WAIT_MAX: Duration = Duration::from_secs(5);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(600);
const RECORDS_MAX: usize = 65_536;

type Key = (IpAddr, String);

struct Record {
    failures: u32,
    next_turn: Instant,
}

pub(crate) struct Throttle(Cache<Key, Arc<Mutex<Record>>>);

impl Default for Throttle {
    fn default() -> Self {
        Self(Cache::new(RECORDS_MAX))
    }
}

fn key(from: IpAddr, user: &str) -> Key {
    (from, excerpt(user, NAME_CHARS_MAX).into_owned())
}

impl Record {
    fn gap(&self) -> Duration {
        let doublings = self.failures.checked_sub(FREE_FAILURES);
        doublings.map_or(Duration::ZERO, |doublings| GAP_MAX.min(GAP_MIN * (1 << doublings.min(16))))
    }
}

impl Throttle {
    /// How long the login must wait.
    pub fn take_turn(&self, from: IpAddr, user: &str, now: Instant) -> Result<Duration> {
        let Some(record) = self.0.get(&key(from, user)) else { return Ok(Duration::ZERO) };
        let mut record = record.lock();
        if now > record.next_turn + FORGOTTEN_AFTER {
            record.failures = 0;
        }
        let wait = record.next_turn.saturating_duration_since(now);
        if wait > WAIT_MAX {
            let message = format!("Too many failed logins as '{}' from {from}; try again later", excerpt(user, 64));
            return Err(Error { code: Code::LOGINS_BLOCKED, ..Error::unavailable(message) });
        }
        record.next_turn = now + wait + record.gap();
        Ok(wait)
    }

    pub fn failed(&self, from: IpAddr, user: &str, now: Instant) {
        let first = || Ok::<_, std::convert::Infallible>(Arc::new(Mutex::new(Record { failures: 0, next_turn: now })));
        let Ok(record) = self.0.get_or_insert_with(&key(from, user), first);
        let mut record = record.lock();
        record.failures = record.failures.saturating_add(1);
        record.next_turn = record.next_turn.max(now + record.gap());
    }

    pub fn succeeded(&self, from: IpAddr, user: &str) {
        self.0.remove(&key(from, user));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn turns_grow_apart_and_are_forgotten() {
        let (throttle, from, mut now) = (Throttle::default(), IpAddr::from([10, 0, 0, 1]), Instant::now());
        let waits = [(); 9].map(|()| {
            let wait = throttle.take_turn(from, "ada", now).unwrap();
            now += wait;
            throttle.failed(from, "ada", now);
            wait.as_millis()
        });
        assert_eq!(waits, [0, 0, 0, 250, 500, 1000, 2000, 4000, 4000]);
        assert_eq!(throttle.take_turn(from, "ada", now), Ok(GAP_MAX));
        assert_eq!(throttle.take_turn(from, "ada", now).unwrap_err().code, Code::LOGINS_BLOCKED);
        assert_eq!(throttle.take_turn(from, "bob", now), Ok(Duration::ZERO));
        assert_eq!(throttle.take_turn([10, 0, 0, 2].into(), "ada", now), Ok(Duration::ZERO));
        let later = now + 2 * FORGOTTEN_AFTER;
        assert_eq!([(); 2].map(|()| throttle.take_turn(from, "ada", later).unwrap()), [Duration::ZERO; 2]);
    }
}
