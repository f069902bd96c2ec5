//! Statements that change and show users, roles and grants.

use std::collections::BTreeSet;

use hearth_catalog::{Account, AccountChange, Accounts, Command, Object, Privilege, ROOT};
use hearth_query::{
    statement::{Access, Granted, Warning},
    text::{quote_name, quote_string},
};
use hearth_types::{Code, Error, Result};

use super::{Run, listing::table, show::yes_or_no};
use crate::{Outcome, auth};

type Changes = Vec<(String, Vec<AccountChange>)>;

impl Run {
    pub(super) async fn access(&mut self, statement: Access) -> Result<()> {
        let each = |names: Vec<String>, changes: Vec<AccountChange>| -> Changes {
            names.into_iter().map(|name| (name, changes.clone())).collect()
        };
        let (changes, tolerates) = match statement {
            Access::CreateUsers { users, roles, is_locked, if_not_exists } => {
                // Or IF NOT EXISTS would pass over a missing role.
                let catalog = self.node.snapshot().await?;
                roles.iter().try_for_each(|role| catalog.accounts.named(role).map(drop))?;
                let mut all = Changes::new();
                for (name, password) in users {
                    let (create, lock) =
                        (AccountChange::Create { is_role: false }, AccountChange::SetLocked(is_locked));
                    let changes = [create, self.set_password(&name, &password)?, lock].into_iter();
                    all.push((name, changes.chain(roles.iter().cloned().map(AccountChange::GrantRole)).collect()));
                }
                (all, if_not_exists)
            }
            Access::AlterUser { name, password, is_locked, if_exists } => {
                let name = name.unwrap_or_else(|| self.state.process.user.to_string());
                let password = password.map(|password| self.set_password(&name, &password)).transpose()?;
                (vec![(name, password.into_iter().chain(is_locked.map(AccountChange::SetLocked)).collect())], if_exists)
            }
            Access::Grant { revokes, privileges, on, names } => {
                (each(names, vec![self.grant(revokes, privileges, on)?]), false)
            }
            Access::Change { names, changes, tolerates } => (each(names, changes), tolerates),
        };
        // An account that is passed over must not stop the others.
        for together in changes.chunks(if tolerates { 1 } else { usize::MAX }) {
            let committed = self.node.commit(Command::Accounts(together.to_vec())).await;
            self.tolerate(committed, tolerates, Code::WRONG_ACCOUNT)?;
        }
        Ok(())
    }

    fn set_password(&mut self, user: &str, password: &str) -> Result<AccountChange> {
        if password.is_empty() {
            if user == ROOT && self.node.options.needs_root_password {
                return Err(Error::invalid("root needs a password while the server listens beyond loopback"));
            }
            let why = format!("'{user}' has no password, so it can log in only to a server that listens on loopback");
            self.state.warnings.push(Warning::new(why));
        }
        Ok(AccountChange::SetPassword((!password.is_empty()).then(|| auth::hash(password))))
    }

    fn grant(&self, revokes: bool, privileges: Option<BTreeSet<Privilege>>, on: Granted) -> Result<AccountChange> {
        let object = match on {
            Granted::Server => Object::Server,
            Granted::Database(database) => Object::Database(self.database(&database)?.into()),
            Granted::Table(table) => Object::Table(self.database(&table.database)?.into(), table.name),
            Granted::Keys(prefix) => Object::Keys(prefix),
        };
        // ALL never gives FILE or ADMIN, and always takes them away.
        let in_all = |it: &Privilege| it.applies_to(&object) && (revokes || !Privilege::ON_SERVER.contains(it));
        let privileges = privileges.unwrap_or_else(|| Privilege::all().filter(in_all).collect());
        if let Some(misplaced) = privileges.iter().find(|privilege| !privilege.applies_to(&object)) {
            return Err(Error::coded(Code(1144), format_args!("{misplaced} is no privilege on {}", spelt(&object))));
        }
        Ok(if revokes { AccountChange::Revoke(object, privileges) } else { AccountChange::Grant(object, privileges) })
    }
}

fn spelt(object: &Object) -> String {
    match object {
        Object::Server => "*.*".into(),
        Object::Database(database) => format!("{}.*", quote_name(database)),
        Object::Table(database, table) => format!("{}.{}", quote_name(database), quote_name(table)),
        Object::Keys(prefix) => format!("STATE {}", quote_string(prefix)),
    }
}

fn statements(name: &str, account: &Account) -> Vec<String> {
    let to = format!("TO {}@`%`", quote_name(name));
    let grants = account.grants.iter().map(|(object, privileges)| {
        let privileges: Vec<_> = privileges.iter().map(Privilege::to_string).collect();
        format!("GRANT {} ON {} {to}", privileges.join(", "), spelt(object))
    });
    grants.chain(account.roles.iter().map(|role| format!("GRANT {} {to}", quote_name(role)))).collect()
}

/// The statements that give an account, and then its roles, what they have.
pub(super) fn show_grants(accounts: &Accounts, name: &str) -> Result<Outcome> {
    let account = accounts.named(name)?;
    let mut lines = statements(name, account);
    // Tools look for these words before they offer to administer.
    if name == ROOT {
        lines.insert(0, "GRANT ALL PRIVILEGES ON *.* TO `root`@`%`".into());
    }
    for role in &account.roles {
        lines.extend(statements(role, accounts.named(role)?));
    }
    table([&format!("Grants for {name}@%")], lines.into_iter().map(|line| [line.into()]))
}

pub(super) fn show_users(accounts: &Accounts) -> Result<Outcome> {
    let rows = accounts.iter().filter(|(_, account)| !account.is_role).map(|(name, user)| {
        let roles = Vec::from_iter(user.roles.iter().map(String::as_str)).join(", ");
        [name.as_str().into(), yes_or_no(user.password.is_some()), yes_or_no(user.is_locked), roles.into()]
    });
    table(["User", "Password", "Locked", "Roles"], rows)
}

pub(super) fn show_roles(accounts: &Accounts) -> Result<Outcome> {
    let rows = accounts.iter().filter(|(_, account)| account.is_role).map(|(role, _)| {
        let users = accounts.iter().filter(|(_, user)| user.roles.contains(role)).map(|(name, _)| name.as_str());
        [role.as_str().into(), Vec::from_iter(users).join(", ").into()]
    });
    table(["Name", "Users"], rows)
}
