//! Users and roles, and the commits that change them. The two share their names, and a role holds no other role.

use std::{collections::BTreeSet, sync::Arc};

use hearth_types::{Code, Error, Result, Version};
use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use crate::{Object, Privilege};

/// It always exists, and may do everything.
pub const ROOT: &str = "root";
const ACCOUNTS_MAX: usize = 10_000;
const OBJECTS_MAX: usize = 1_024;
const ROLES_MAX: usize = 64;

/// What MySQL's two challenge-response schemes need: a double SHA-1 and a double SHA-256 of the password.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PasswordHash {
    pub sha1: [u8; 20],
    pub sha256: [u8; 32],
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    /// Tells it from an earlier one of its name, whose sessions may still be open.
    pub created: Version,
    pub is_role: bool,
    pub password: Option<PasswordHash>,
    pub is_locked: bool,
    pub grants: OrdMap<Object, BTreeSet<Privilege>>,
    pub roles: BTreeSet<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Accounts(OrdMap<String, Arc<Account>>);

/// What happens to one account.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AccountChange {
    Create {
        is_role: bool,
    },
    Drop {
        is_role: bool,
    },
    SetPassword(Option<PasswordHash>),
    SetLocked(bool),
    Grant(Object, BTreeSet<Privilege>),
    Revoke(Object, BTreeSet<Privilege>),
    GrantRole(String),
    RevokeRole(String),
    /// Its roles too.
    RevokeAll,
}

impl Default for Accounts {
    fn default() -> Self {
        let root = Account { grants: OrdMap::unit(Object::Server, [Privilege::Admin].into()), ..Account::default() };
        Self(OrdMap::unit(ROOT.into(), root.into()))
    }
}

fn kind(is_role: bool) -> &'static str {
    if is_role { "role" } else { "user" }
}

impl Accounts {
    pub fn iter(&self) -> impl Iterator<Item = (&String, &Arc<Account>)> {
        self.0.iter()
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Account>> {
        self.0.get(name)
    }

    pub fn named(&self, name: &str) -> Result<&Arc<Account>> {
        let unknown = || Error::coded(Code::WRONG_ACCOUNT, format_args!("There is no user or role '{name}'"));
        self.get(name).ok_or_else(unknown)
    }

    pub fn root_password(&self) -> Option<&PasswordHash> {
        self.get(ROOT)?.password.as_ref()
    }

    fn check_kind(&self, name: &str, is_role: bool) -> Result<()> {
        if self.named(name)?.is_role != is_role {
            return Err(Error::invalid(format_args!("'{name}' is a {}, not a {}", kind(!is_role), kind(is_role))));
        }
        Ok(())
    }

    pub(crate) fn set_first_root_password(&mut self, password: PasswordHash) {
        Arc::make_mut(&mut self.0[ROOT]).password.get_or_insert(password);
    }

    pub(crate) fn change(&mut self, name: &str, change: AccountChange, version: Version) -> Result<()> {
        use AccountChange::*;
        match change {
            Create { is_role } => return self.create(name, is_role, version),
            SetPassword(_) | SetLocked(false) => self.check_kind(name, false)?,
            _ if name == ROOT => {
                return Err(Error::invalid("root always exists and may do everything: only its password can change"));
            }
            Drop { is_role } => return self.check_kind(name, is_role).map(|()| self.remove(name)),
            SetLocked(true) => self.check_kind(name, false)?,
            GrantRole(ref role) => self.check_kind(role, true).and(self.check_kind(name, false))?,
            Grant(..) | Revoke(..) | RevokeRole(_) | RevokeAll => {}
        }
        let mut account = Account::clone(self.named(name)?);
        let not_held =
            || Error::coded(Code::NO_SUCH_GRANT, format_args!("'{name}' has no such grant; see SHOW GRANTS"));
        match change {
            Create { .. } | Drop { .. } => {}
            SetPassword(password) => account.password = password,
            SetLocked(is_locked) => account.is_locked = is_locked,
            Grant(object, privileges) => account.grants.entry(object).or_default().extend(privileges),
            Revoke(object, privileges) => {
                let held = account.grants.remove(&object).filter(|held| !held.is_disjoint(&privileges));
                let left = &held.ok_or_else(not_held)? - &privileges;
                if !left.is_empty() {
                    account.grants.insert(object, left);
                }
            }
            GrantRole(role) => _ = account.roles.insert(role),
            RevokeRole(role) => _ = account.roles.take(&role).ok_or_else(not_held)?,
            RevokeAll => (account.grants, account.roles) = Default::default(),
        }
        if account.grants.len() > OBJECTS_MAX || account.roles.len() > ROLES_MAX {
            let limits = format!("{ROLES_MAX} roles, and grants on {OBJECTS_MAX} objects");
            return Err(Error::invalid(format_args!("'{name}' may have at most {limits}")));
        }
        self.0.insert(name.into(), account.into());
        Ok(())
    }

    fn create(&mut self, name: &str, is_role: bool, created: Version) -> Result<()> {
        if let Some(other) = self.get(name) {
            let message = format!("There is already a {} '{name}'", kind(other.is_role));
            return Err(Error::coded(Code::WRONG_ACCOUNT, message));
        }
        if self.0.len() >= ACCOUNTS_MAX {
            return Err(Error::invalid(format_args!("There are at most {ACCOUNTS_MAX} users and roles")));
        }
        self.0.insert(name.into(), Account { created, is_role, ..Account::default() }.into());
        Ok(())
    }

    fn remove(&mut self, name: &str) {
        self.0.remove(name);
        let holders = self.iter().filter(|(_, account)| account.roles.contains(name));
        for holder in holders.map(|(holder, _)| holder.clone()).collect::<Vec<_>>() {
            Arc::make_mut(&mut self.0[&holder]).roles.remove(name);
        }
    }

    /// The names that a restore would leave as they are, though the backup has them otherwise.
    pub fn clashes<'a>(&self, backed_up: &'a Self) -> Vec<&'a str> {
        let clashes = |(name, old): &(&String, &Arc<Account>)| match self.get(name) {
            Some(own) if *name == ROOT => own.password.is_some() && old.password.is_some() && own != *old,
            Some(own) => **own != Account { created: own.created, ..Account::clone(old) },
            None => false,
        };
        backed_up.iter().filter(clashes).map(|(name, _)| name.as_str()).collect()
    }

    /// Adds those that are not here. None gets a role that means something else here.
    pub(crate) fn restore(&mut self, backed_up: &Self, created: Version) {
        let clashes = self.clashes(backed_up);
        for (name, old) in backed_up.iter() {
            let roles = old.roles.iter().filter(|role| !clashes.contains(&role.as_str())).cloned().collect();
            self.0.entry(name.clone()).or_insert_with(|| Account { created, roles, ..Account::clone(old) }.into());
        }
        backed_up.root_password().into_iter().for_each(|password| self.set_first_root_password(password.clone()));
    }
}
