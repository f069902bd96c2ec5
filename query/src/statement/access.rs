//! Users, roles, GRANT and REVOKE, in MySQL's spelling and in Doris's.

use std::collections::BTreeSet;

use datafusion::sql::sqlparser::tokenizer::{Token, Word};
use hearth_catalog::{AccountChange, Privilege};
use hearth_types::{Code, Error, Result, excerpt};

use super::{
    TableName,
    parser::{Parser, check_name},
    state_table::PREFIX_BYTES_MAX,
};

/// In one list. Each role is granted to each user, so the work is the product of two.
const NAMES_MAX: usize = 64;
const PASSWORD_BYTES_MAX: usize = 256;

#[derive(Debug)]
pub enum Access {
    /// With their passwords.
    CreateUsers { users: Vec<(String, String)>, roles: Vec<String>, is_locked: bool, if_not_exists: bool },
    /// Without a name, the session's own.
    AlterUser { name: Option<String>, password: Option<String>, is_locked: Option<bool>, if_exists: bool },
    /// Without privileges, ALL.
    Grant { revokes: bool, privileges: Option<BTreeSet<Privilege>>, on: Granted, names: Vec<String> },
    /// Each change, to each account. It `tolerates` under IF EXISTS or IF NOT EXISTS.
    Change { names: Vec<String>, changes: Vec<AccountChange>, tolerates: bool },
}

#[derive(Debug)]
pub enum Granted {
    Server,
    /// The session's, if none is stated.
    Database(Option<String>),
    Table(TableName),
    Keys(String),
}

fn privileges_named(name: &str) -> Result<Vec<Privilege>> {
    let upper = name.to_uppercase();
    let word = upper.strip_suffix("_PRIV").unwrap_or(&upper);
    match Privilege::all().find(|privilege| privilege.to_string() == word) {
        Some(privilege) => Ok(vec![privilege]),
        None if word == "LOAD" => Ok(vec![Privilege::Insert, Privilege::Update, Privilege::Delete]),
        None => {
            let known: Vec<_> = Privilege::all().map(|privilege| privilege.to_string()).collect();
            let message = format!("There is no privilege '{}': there are {}", excerpt(name, 80), known.join(", "));
            Err(Error::coded(Code::UNSUPPORTED, message))
        }
    }
}

impl Parser<'_> {
    pub(super) fn access(&mut self) -> Result<Option<Access>> {
        let (names, changes, tolerates);
        if self.eat("CREATE USER") {
            return self.with_password(Self::create_users, "CREATE USER name IDENTIFIED BY 'password'");
        } else if self.eat("ALTER USER") {
            let form = "ALTER USER name [IDENTIFIED BY 'password'] [ACCOUNT LOCK | ACCOUNT UNLOCK]";
            return self.with_password(Self::alter_user, form);
        } else if self.eat("SET PASSWORD") {
            return self.with_password(Self::set_password, "SET PASSWORD [FOR name] = 'password'");
        } else if let Some(verb) = ["GRANT", "REVOKE"].into_iter().find(|verb| self.eat(verb)) {
            return self.grant(verb == "REVOKE").map(Some);
        } else if self.eat("CREATE ROLE") {
            (tolerates, names) = (self.eat("IF NOT EXISTS"), self.several(Self::new_account)?);
            changes = vec![AccountChange::Create { is_role: true }];
        } else if let Some(words) = ["DROP USER", "DROP ROLE"].into_iter().find(|words| self.eat(words)) {
            (tolerates, names) = (self.eat("IF EXISTS"), self.several(Self::account)?);
            changes = vec![AccountChange::Drop { is_role: words == "DROP ROLE" }];
        } else if self.eat("FLUSH PRIVILEGES") {
            // Every change is in force already.
            (names, changes, tolerates) = Default::default();
        } else {
            return Ok(None);
        }
        Ok(Some(Access::Change { names, changes, tolerates }))
    }

    /// The rest of the statement. A syntax error quotes none of it.
    fn with_password(&mut self, parse: fn(&mut Self) -> Result<Access>, form: &str) -> Result<Option<Access>> {
        parse(self).and_then(|access| self.end().map(|()| Some(access))).map_err(|error| match error.code {
            Code::SYNTAX => {
                Error::coded(Code::SYNTAX, format_args!("Expected {form}{}", self.sql.get_current_token().span.start))
            }
            _ => error,
        })
    }

    fn several<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let too_many =
            || Error::invalid(format_args!("A statement lists at most {NAMES_MAX} users, roles or privileges"));
        Some(self.separated(item)?).filter(|items| items.len() <= NAMES_MAX).ok_or_else(too_many)
    }

    /// `name`, or `name@'%'`. The tokenizer takes an `@` for part of a bare word.
    pub(super) fn account(&mut self) -> Result<String> {
        let is_bare = matches!(self.peek(), Token::Word(Word { quote_style: None, .. }));
        let mut name = self.value()?;
        let host = match (name.find('@').filter(|_| is_bare), self.peek()) {
            (Some(at), _) => Some(name.split_off(at)),
            (None, Token::Word(word)) if word.value.starts_with('@') => Some(self.name()?),
            (None, _) => self.eat_token(Token::AtSign).then(|| "@".into()),
        };
        if let Some(host) = host
            && (host != "@" || self.value()? != "%")
        {
            return Err(Error::coded(Code::UNSUPPORTED, "A user may connect from anywhere, so the only host is '%'"));
        }
        check_name(name)
    }

    /// `None` for the session's own.
    pub(super) fn account_or_own(&mut self) -> Result<Option<String>> {
        let is_call = self.sql.peek_nth_token_ref(1).token == Token::LParen;
        if !(self.eat("CURRENT_USER") || is_call && self.eat("USER")) {
            return self.account().map(Some);
        }
        if self.eat_token(Token::LParen) {
            self.expect_token(Token::RParen)?;
        }
        Ok(None)
    }

    fn new_account(&mut self) -> Result<String> {
        match self.account()? {
            name if name == "default" => Err(Error::invalid("The name 'default' is reserved: it is Redis's for root")),
            name if name.contains(':') => Err(Error::invalid("A name cannot have a colon, which ends it over HTTP")),
            name => Ok(name),
        }
    }

    fn password(&mut self) -> Result<String> {
        let too_long = || Error::invalid(format_args!("A password has at most {PASSWORD_BYTES_MAX} bytes"));
        Some(self.string()?).filter(|password| password.len() <= PASSWORD_BYTES_MAX).ok_or_else(too_long)
    }

    fn identified(&mut self) -> Result<Option<String>> {
        if !self.eat("IDENTIFIED") {
            return Ok(None);
        }
        if self.eat("WITH") {
            if !["mysql_native_password", "caching_sha2_password"].contains(&self.value()?.to_lowercase().as_str()) {
                return Err(Error::unsupported("A plugin other than mysql_native_password or caching_sha2_password"));
            }
            self.warn("The plugin is ignored: every user has both mysql_native_password and caching_sha2_password");
        }
        self.expect("BY")?;
        self.password().map(Some)
    }

    /// Whether the account is to be locked, if that is said.
    fn account_options(&mut self) -> Result<Option<bool>> {
        self.refuse(&["REQUIRE", "PASSWORD EXPIRE", "PASSWORD_EXPIRE", "FAILED_LOGIN_ATTEMPTS", "COMMENT"])?;
        let spellings = ["ACCOUNT LOCK", "ACCOUNT_LOCK", "ACCOUNT UNLOCK", "ACCOUNT_UNLOCK"];
        Ok(spellings.into_iter().position(|words| self.eat(words)).map(|spelling| spelling < 2))
    }

    fn create_users(&mut self) -> Result<Access> {
        let if_not_exists = self.eat("IF NOT EXISTS");
        let users = self.several(|parser| Ok((parser.new_account()?, parser.identified()?.unwrap_or_default())))?;
        let roles = if self.eat("DEFAULT ROLE") { self.several(Self::account)? } else { Vec::new() };
        Ok(Access::CreateUsers { users, roles, is_locked: self.account_options()? == Some(true), if_not_exists })
    }

    fn alter_user(&mut self) -> Result<Access> {
        let (if_exists, name) = (self.eat("IF EXISTS"), self.account_or_own()?);
        match (self.identified()?, self.account_options()?) {
            (None, None) => self.expected("a change"),
            (password, is_locked) => Ok(Access::AlterUser { name, password, is_locked, if_exists }),
        }
    }

    fn set_password(&mut self) -> Result<Access> {
        let name = if self.eat("FOR") { self.account_or_own()? } else { None };
        self.expect_token(Token::Eq)?;
        let password = match self.eat("PASSWORD") {
            true => self.list(Self::password)?.pop(),
            false => Some(self.password()?),
        };
        match password {
            Some(_) => Ok(Access::AlterUser { name, password, is_locked: None, if_exists: false }),
            None => self.expected("a password"),
        }
    }

    fn grant(&mut self, revokes: bool) -> Result<Access> {
        let is_all = self.eat("ALL PRIVILEGES") || self.eat("ALL");
        let listed = if is_all { Vec::new() } else { self.several(Self::account)? };
        if *self.peek() == Token::LParen {
            return Err(Error::unsupported("A privilege on some columns"));
        }
        if is_all && revokes && self.eat_token(Token::Comma) {
            self.expect("GRANT OPTION")?;
        }
        let on = self.eat("ON").then(|| self.granted()).transpose()?;
        if on.is_none() && is_all && !revokes {
            return self.expected("ON");
        }
        self.expect(if revokes { "FROM" } else { "TO" })?;
        self.eat("ROLE");
        let names = self.several(Self::account)?;
        if self.at("WITH") {
            return Err(Error::coded(Code::UNSUPPORTED, "There is no GRANT OPTION: whoever has ADMIN grants"));
        }
        let Some(on) = on else {
            let of_role = if revokes { AccountChange::RevokeRole } else { AccountChange::GrantRole };
            let changes = listed.into_iter().map(of_role).chain(is_all.then_some(AccountChange::RevokeAll)).collect();
            return Ok(Access::Change { names, changes, tolerates: false });
        };
        let named = listed.iter().map(|name| privileges_named(name)).collect::<Result<Vec<_>>>()?;
        Ok(Access::Grant { revokes, privileges: (!is_all).then(|| named.into_iter().flatten().collect()), on, names })
    }

    fn granted(&mut self) -> Result<Granted> {
        let next = &self.sql.peek_nth_token_ref(1).token;
        if matches!(next, Token::SingleQuotedString(_) | Token::DoubleQuotedString(_)) && self.eat("STATE") {
            let too_long = || Error::invalid(format_args!("A prefix has at most {PREFIX_BYTES_MAX} bytes"));
            let prefix = Some(self.string()?).filter(|prefix| prefix.len() <= PREFIX_BYTES_MAX).ok_or_else(too_long)?;
            if prefix.ends_with('*') {
                self.warn("A prefix is no pattern: its * stands only for itself");
            }
            return Ok(Granted::Keys(prefix));
        }
        self.eat("TABLE");
        let mut parts = Vec::new();
        while parts.is_empty() || parts.len() < 3 && self.eat_token(Token::Period) {
            parts.push(if self.eat_token(Token::Mul) { None } else { Some(self.new_name()?) });
        }
        // Doris's catalog.
        if parts.len() == 3 && parts[0].as_ref().is_none_or(|catalog| catalog == "internal") {
            parts.remove(0);
        }
        Ok(match &parts[..] {
            [None, None] => Granted::Server,
            [None] => Granted::Database(None),
            [database @ Some(_), None] => Granted::Database(database.clone()),
            [Some(name)] => Granted::Table(TableName { database: None, name: name.clone() }),
            [database @ Some(_), Some(name)] => {
                Granted::Table(TableName { database: database.clone(), name: name.clone() })
            }
            _ => return Err(Error::coded(Code::SYNTAX, "A grant is ON *.*, db.*, db.table or STATE 'prefix'")),
        })
    }
}
