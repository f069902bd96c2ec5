//! Checks a password, given in the clear or as one of MySQL's two scrambles.

use hearth_catalog::{Accounts, PasswordHash};
use hearth_query::text::excerpt;
use hearth_types::{Code, Error, Result, Version};
use sha1::Sha1;
use sha2::{Digest, Sha256};

pub enum Credential<'a> {
    Plain(&'a str),
    /// `SHA1(password) XOR SHA1(nonce, SHA1(SHA1(password)))`
    MysqlNative {
        nonce: &'a [u8],
        response: &'a [u8],
    },
    /// `SHA256(password) XOR SHA256(SHA256(SHA256(password)), nonce)`
    CachingSha2 {
        nonce: &'a [u8],
        response: &'a [u8],
    },
}

pub(crate) fn hash(password: &str) -> PasswordHash {
    PasswordHash {
        sha1: Sha1::digest(Sha1::digest(password)).into(),
        sha256: Sha256::digest(Sha256::digest(password)).into(),
    }
}

/// Takes as long wherever the two differ.
fn same(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && a.iter().zip(b).fold(0, |difference, (a, b)| difference | (a ^ b)) == 0
}

/// Takes the mask off a response, which leaves the password's first hash if it was made with the right one.
fn unscrambles<D: Digest>(response: &[u8], mask_of: [&[u8]; 2], stored: &[u8]) -> bool {
    let mask = D::new().chain_update(mask_of[0]).chain_update(mask_of[1]).finalize();
    let first_hash: Vec<u8> = response.iter().zip(&mask).map(|(a, b)| a ^ b).collect();
    response.len() == mask.len() && same(&D::digest(first_hash), stored)
}

impl Credential<'_> {
    pub(crate) fn is_empty(&self) -> bool {
        match self {
            Self::Plain(password) => password.is_empty(),
            // Some clients send one zero byte for no password.
            Self::MysqlNative { response, .. } | Self::CachingSha2 { response, .. } => matches!(response, [] | [0]),
        }
    }

    fn fits(&self, PasswordHash { sha1, sha256 }: &PasswordHash) -> bool {
        match self {
            Self::Plain(password) => same(&hash(password).sha256, sha256),
            Self::MysqlNative { nonce, response } => unscrambles::<Sha1>(response, [nonce, sha1], sha1),
            Self::CachingSha2 { nonce, response } => unscrambles::<Sha256>(response, [sha256, nonce], sha256),
        }
    }
}

/// Gives the version that created the user. Every refusal is the same, so none tells which users exist.
pub(crate) fn check(accounts: &Accounts, user: &str, credential: &Credential, is_exposed: bool) -> Result<Version> {
    let account = accounts.get(user).filter(|account| !account.is_role && !account.is_locked);
    let stored = account.and_then(|account| account.password.as_ref());
    // The same work, whether or not there is a password to compare with.
    let fits = credential.fits(stored.unwrap_or(&PasswordHash { sha1: [0; 20], sha256: [0; 32] }));
    let is_let_in = if stored.is_some() { fits } else { credential.is_empty() && !is_exposed };
    account.filter(|_| is_let_in).map(|account| account.created).ok_or_else(|| {
        let (user, using) = (excerpt(user, 64), if credential.is_empty() { "NO" } else { "YES" });
        Error::coded(Code::ACCESS_DENIED, format_args!("Access denied for user '{user}' (using password: {using})"))
    })
}
