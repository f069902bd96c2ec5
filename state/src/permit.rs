//! The keys and channels that a client may use. It travels with each request, so the leader needs no accounts.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    Blob,
    keyspace::Effect,
    reply::{Refusal, refusal},
};

pub(crate) const DENIED: Refusal = refusal("NOPERM this user has no privilege on one of the keys or channels");

/// Prefixes, in every database, each with whether it may be written. `None` allows everything.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Permit(Option<Arc<[(Blob, bool)]>>);

impl Permit {
    pub const ALL: Self = Self(None);

    pub fn of<'a>(prefixes: impl IntoIterator<Item = (&'a str, bool)>) -> Self {
        let prefixes: Arc<[_]> = prefixes.into_iter().map(|(prefix, writes)| (Blob::new(prefix), writes)).collect();
        Self(Some(prefixes).filter(|prefixes| !prefixes.iter().any(|(prefix, writes)| prefix.is_empty() && *writes)))
    }

    /// Whether it may read this key, and so every key that starts with it.
    pub fn reads(&self, key: &[u8]) -> bool {
        self.0.as_ref().is_none_or(|prefixes| prefixes.iter().any(|(prefix, _)| key.starts_with(prefix)))
    }

    fn writes(&self, key: &[u8]) -> bool {
        self.0.as_ref().is_none_or(|all| all.iter().any(|(prefix, writes)| *writes && key.starts_with(prefix)))
    }

    /// Whether it may read whatever a glob pattern can match.
    pub(crate) fn reads_matches(&self, pattern: &[u8]) -> bool {
        self.reads(pattern.split(|byte| b"*?[\\".contains(byte)).next().unwrap_or_default())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.as_ref().is_some_and(|prefixes| prefixes.is_empty())
    }

    pub(crate) fn allows(&self, effect: &Effect) -> bool {
        match effect {
            Effect::Edit(_, name, _) | Effect::Publish(name, _) => self.writes(name),
            Effect::Flush(_) | Effect::FlushScripts | Effect::Lifetimes(_) => self.writes(b""),
            Effect::Script(..) => true,
        }
    }
}
