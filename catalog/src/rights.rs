//! The one check: whether a user, with its roles, has what something needs. It looks only at names, so a refusal does
//! not tell whether a table exists.

use std::{collections::BTreeSet, sync::Arc};

use hearth_types::{Code, Error, Result, Version, excerpt};

use crate::{Account, Accounts, Catalog, Database, Object, Privilege};

/// Names are a database's, and then a table's or a view's.
#[derive(Clone, Copy, Debug)]
pub enum Need<'a> {
    Server(Privilege),
    Database(Privilege, &'a str),
    Table(Privilege, &'a str, &'a str),
    /// Any privilege on it, or on anything in it.
    SeeDatabase(&'a str),
    /// Any privilege on it.
    SeeTable(&'a str, &'a str),
    /// To write every key with this prefix.
    WriteKeys(&'a str),
}

pub struct Rights {
    user: Arc<str>,
    /// The user's, and its roles'.
    accounts: Vec<Arc<Account>>,
}

impl Accounts {
    /// Fails once the user that was `created` then has been dropped or locked.
    pub fn rights(&self, user: &Arc<str>, created: Version) -> Result<Rights> {
        let message = || format!("Access denied for user '{user}': it has been dropped or locked");
        let own = self.get(user).filter(|account| account.created == created && !account.is_locked);
        let own = own.ok_or_else(|| Error::coded(Code::ACCESS_DENIED, message()))?;
        let accounts = own.roles.iter().filter_map(|role| self.get(role)).chain([own]).cloned().collect();
        Ok(Rights { user: user.clone(), accounts })
    }
}

impl Rights {
    fn holds(&self, object: &Object, is_wanted: impl Fn(&Privilege) -> bool) -> bool {
        self.accounts.iter().filter_map(|account| account.grants.get(object)).flatten().any(is_wanted)
    }

    fn holds_on(&self, database: &str, table: Option<&str>, is_wanted: impl Fn(&Privilege) -> bool + Copy) -> bool {
        self.holds(&Object::Server, is_wanted)
            || self.holds(&Object::Database(database.into()), is_wanted)
            || table.is_some_and(|table| self.holds(&Object::Table(database.into(), table.into()), is_wanted))
    }

    fn grants(&self) -> impl Iterator<Item = (&Object, &BTreeSet<Privilege>)> {
        self.accounts.iter().flat_map(|account| account.grants.iter())
    }

    pub fn is_admin(&self) -> bool {
        self.holds(&Object::Server, |held| *held == Privilege::Admin)
    }

    /// The prefixes of the keys that it may read, each with whether it may write them.
    pub fn prefixes(&self) -> impl Iterator<Item = (&str, bool)> {
        let granted = self.grants().filter_map(|(object, privileges)| match object {
            Object::Keys(prefix) => Some((prefix.as_str(), privileges.contains(&Privilege::Write))),
            _ => None,
        });
        self.is_admin().then_some(("", true)).into_iter().chain(granted)
    }

    pub fn allows(&self, need: Need) -> bool {
        let any = |held: &Privilege| Privilege::ON_TABLES.contains(held);
        match need {
            _ if self.is_admin() => true,
            Need::Server(wanted) => self.holds(&Object::Server, |held| *held == wanted),
            Need::Database(wanted, database) => self.holds_on(database, None, |held| *held == wanted),
            Need::Table(wanted, database, table) => self.holds_on(database, Some(table), |held| *held == wanted),
            Need::SeeDatabase(database) | Need::SeeTable(database, _)
                if database.eq_ignore_ascii_case("information_schema") =>
            {
                true
            }
            Need::SeeDatabase(database) => {
                self.holds_on(database, None, any)
                    || self.grants().any(|(object, _)| matches!(object, Object::Table(other, _) if other == database))
            }
            Need::SeeTable(database, table) => self.holds_on(database, Some(table), any),
            Need::WriteKeys(wanted) => self.prefixes().any(|(prefix, writes)| writes && wanted.starts_with(prefix)),
        }
    }

    pub fn check(&self, need: Need) -> Result<()> {
        if self.allows(need) {
            return Ok(());
        }
        let table = |database, table| format!("table '{}.{}'", excerpt(database, 80), excerpt(table, 80));
        let database = |database| format!("database '{}'", excerpt(database, 80));
        let (code, what) = match need {
            Need::Server(wanted) => (Code::PRIVILEGE_DENIED, format!("the {wanted} privilege")),
            Need::Database(wanted, name) => (Code::DATABASE_DENIED, format!("{wanted} on {}", database(name))),
            Need::SeeDatabase(name) => (Code::DATABASE_DENIED, format!("a privilege in {}", database(name))),
            Need::Table(wanted, database, name) => {
                (Code::TABLE_DENIED, format!("{wanted} on {}", table(database, name)))
            }
            Need::SeeTable(database, name) => (Code::TABLE_DENIED, format!("a privilege on {}", table(database, name))),
            Need::WriteKeys(prefix) => (Code::PRIVILEGE_DENIED, format!("WRITE on STATE '{prefix}'")),
        };
        Err(Error::coded(code, format_args!("Access denied for user '{}': this needs {what}", self.user)))
    }
}

impl Catalog {
    /// With only the databases, tables and views that the user has some privilege on. It is for describing them.
    pub fn seen_with(&self, rights: &Rights) -> Self {
        let mut seen = self.clone();
        if rights.is_admin() {
            return seen;
        }
        (seen.databases, seen.tables) = Default::default();
        for (database, all) in self.databases.iter().filter(|(name, _)| rights.allows(Need::SeeDatabase(name))) {
            let (sees, mut kept) = (|name: &str| rights.allows(Need::SeeTable(database, name)), Database::default());
            for (name, id) in all.tables.iter().filter(|(name, _)| sees(name)) {
                kept.tables.insert(name.clone(), *id);
                seen.tables.insert(*id, self.tables[id].clone());
            }
            kept.views.extend(all.views.clone().into_iter().filter(|(name, _)| sees(name)));
            seen.databases.insert(database.clone(), kept);
        }
        seen
    }
}
