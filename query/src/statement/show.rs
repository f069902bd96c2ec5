//! SHOW and DESCRIBE.

use datafusion::sql::sqlparser::{ast, tokenizer::Token};
use hearth_types::Result;

use super::{TableName, parse_query, parser::Parser};
use crate::{error::syntax, plan::INFORMATION_SCHEMA};

/// The table of information_schema that a filter reads the rows of its SHOW from.
pub const SHOWN: &str = "#shown";

#[derive(Debug)]
pub enum Show {
    Databases,
    Tables {
        database: Option<String>,
        full: bool,
    },
    TableStatus {
        database: Option<String>,
    },
    Columns {
        table: TableName,
        full: bool,
    },
    CreateDatabase(String),
    CreateTable(TableName),
    Partitions(TableName),
    Index(TableName),
    /// Without a table, those of the current database.
    VectorIndex {
        table: Option<TableName>,
        name: Option<String>,
    },
    Variables {
        global: bool,
    },
    Status,
    /// Of this user or role, or the session's own.
    Grants(Option<String>),
    Users,
    Roles,
    Resources,
    StoragePolicies,
    /// The partitions under one policy, or under any.
    PolicyUsers(Option<String>),
    /// In this resource.
    Snapshots(String),
    Warnings {
        only_errors: bool,
        count: bool,
    },
    /// This query of information_schema.
    Listing(&'static str),
    /// `like` applies to the first column, and `query` to [`SHOWN`].
    Filtered {
        show: Box<Show>,
        like: Option<String>,
        query: Option<Box<ast::Query>>,
    },
}

impl Show {
    pub fn lists_warnings(&self) -> bool {
        match self {
            Self::Filtered { show, .. } => show.lists_warnings(),
            other => matches!(other, Self::Warnings { .. }),
        }
    }
}

const CHARSETS: &str = "SELECT character_set_name `Charset`, description Description, \
    default_collate_name `Default collation`, maxlen Maxlen FROM information_schema.character_sets";
const ENGINES: &str = "SELECT engine Engine, support Support, comment `Comment`, transactions Transactions, xa XA, \
    savepoints Savepoints FROM information_schema.engines";
const PROCESSES: &str = "SELECT id Id, `user` `User`, host Host, db db, command Command, `time` `Time`, state State, \
    info Info FROM information_schema.processlist ORDER BY 1";
const ROUTINES: &str = "SELECT routine_schema Db, routine_name Name, routine_type Type, definer Definer, \
    last_altered Modified, created Created, security_type Security_type, routine_comment `Comment`, \
    character_set_client, collation_connection, database_collation `Database Collation` FROM information_schema.routines";

/// The words after SHOW, and the query that they stand for.
const LISTINGS: &[(&str, &str)] = &[
    ("CHARSET", CHARSETS),
    ("CHARACTER SET", CHARSETS),
    (
        "COLLATION",
        "SELECT collation_name `Collation`, character_set_name `Charset`, id Id, is_default `Default`, \
         is_compiled Compiled, sortlen Sortlen, pad_attribute Pad_attribute FROM information_schema.collations",
    ),
    ("ENGINES", ENGINES),
    ("STORAGE ENGINES", ENGINES),
    ("PROCESSLIST", PROCESSES),
    ("FULL PROCESSLIST", PROCESSES),
    ("FUNCTION STATUS", ROUTINES),
    ("PROCEDURE STATUS", ROUTINES),
    (
        "PLUGINS",
        "SELECT plugin_name Name, plugin_status Status, plugin_type Type, plugin_library Library, \
         plugin_license License FROM information_schema.plugins",
    ),
    (
        "TRIGGERS",
        "SELECT trigger_name `Trigger`, event_manipulation Event, event_object_table `Table`, \
         action_statement Statement, action_timing Timing, created Created, sql_mode, definer Definer \
         FROM information_schema.triggers",
    ),
    (
        "EVENTS",
        "SELECT event_schema Db, event_name Name, definer Definer, time_zone `Time zone`, event_type Type, \
         status Status FROM information_schema.events",
    ),
];

impl Parser<'_> {
    pub(super) fn show(&mut self) -> Result<Option<Show>> {
        if !self.at("SHOW") {
            return Ok(None);
        }
        self.subject()?.map(|show| self.filtered(show)).transpose()
    }

    /// Which of these follows SHOW.
    fn shows(&mut self, spellings: &[&str]) -> Option<usize> {
        spellings.iter().position(|words| self.eat(&format!("SHOW {words}")))
    }

    fn subject(&mut self) -> Result<Option<Show>> {
        Ok(Some(if self.shows(&["DATABASES", "SCHEMAS"]).is_some() {
            Show::Databases
        } else if let Some(spelling) = self.shows(&["FULL TABLES", "TABLES"]) {
            Show::Tables { database: self.in_database()?, full: spelling == 0 }
        } else if self.eat("SHOW RESOURCES") {
            Show::Resources
        } else if self.eat("SHOW STORAGE POLICY USING") {
            Show::PolicyUsers(self.eat("FOR").then(|| self.value()).transpose()?)
        } else if self.shows(&["STORAGE POLICY", "STORAGE POLICIES"]).is_some() {
            Show::StoragePolicies
        } else if self.shows(&["SNAPSHOT ON", "SNAPSHOTS ON"]).is_some() {
            Show::Snapshots(self.value()?)
        } else if self.eat("SHOW TABLE STATUS") {
            Show::TableStatus { database: self.in_database()? }
        } else if let Some(spelling) = self.shows(&["FULL COLUMNS", "FULL FIELDS", "COLUMNS", "FIELDS"]) {
            Show::Columns { table: self.of_table()?, full: spelling < 2 }
        } else if let Some(spelling) =
            self.shows(&["GLOBAL VARIABLES", "SESSION VARIABLES", "LOCAL VARIABLES", "VARIABLES"])
        {
            Show::Variables { global: spelling == 0 }
        } else if self.shows(&["GLOBAL STATUS", "SESSION STATUS", "STATUS"]).is_some() {
            Show::Status
        } else if self.shows(&["CREATE DATABASE", "CREATE SCHEMA"]).is_some() {
            Show::CreateDatabase(self.name()?)
        } else if self.eat("SHOW CREATE TABLE") || self.eat("SHOW CREATE VIEW") {
            Show::CreateTable(self.table_name()?)
        } else if self.eat("SHOW PARTITIONS") {
            Show::Partitions(self.of_table()?)
        } else if self.shows(&["VECTOR INDEX", "VECTOR INDEXES"]).is_some() {
            self.vector_index()?
        } else if self.shows(&["INDEX", "INDEXES", "KEYS"]).is_some() {
            Show::Index(self.of_table()?)
        } else if self.eat("SHOW GRANTS") {
            Show::Grants(if self.eat("FOR") { self.account_or_own()? } else { None })
        } else if self.eat("SHOW USERS") {
            Show::Users
        } else if self.eat("SHOW ROLES") {
            Show::Roles
        } else if let Some(spelling) = self.shows(&["WARNINGS", "ERRORS"]) {
            Show::Warnings { only_errors: spelling == 1, count: false }
        } else if self.eat("SHOW COUNT") {
            [Token::LParen, Token::Mul, Token::RParen].into_iter().try_for_each(|token| self.expect_token(token))?;
            Show::Warnings { only_errors: self.eat("ERRORS") || self.expect("WARNINGS").map(|()| false)?, count: true }
        } else if let Some((words, sql)) = LISTINGS.iter().find(|(words, _)| self.shows(&[words]).is_some()) {
            // No database has any.
            if ["TRIGGERS", "EVENTS"].contains(words) {
                self.in_database()?;
            }
            Show::Listing(sql)
        } else {
            return Ok(None);
        }))
    }

    /// `[[name] FROM | IN | ON t]`
    fn vector_index(&mut self) -> Result<Show> {
        let at_table = |parser: &Self| ["FROM", "IN", "ON"].iter().any(|word| parser.at(word));
        let at_filter = ["LIKE", "WHERE", "ORDER", "LIMIT"].iter().any(|word| self.at(word));
        if at_filter || matches!(self.peek(), Token::EOF | Token::SemiColon) {
            return Ok(Show::VectorIndex { table: None, name: None });
        }
        let name = (!at_table(self)).then(|| self.name()).transpose()?;
        let table = if self.eat("ON") { self.table_name()? } else { self.of_table()? };
        Ok(Show::VectorIndex { table: Some(table), name })
    }

    /// `DESCRIBE t [column]`
    pub(super) fn describe(&mut self) -> Result<Show> {
        let show = Show::Columns { table: self.table_name()?, full: false };
        if matches!(self.peek(), Token::EOF | Token::SemiColon) {
            return Ok(show);
        }
        self.refuse(&["ALL"])?;
        Ok(Show::Filtered { show: Box::new(show), like: Some(self.value()?), query: None })
    }

    fn filtered(&mut self, show: Show) -> Result<Show> {
        let like = self.eat("LIKE").then(|| self.string()).transpose()?;
        let query =
            ["WHERE", "ORDER", "LIMIT"].iter().any(|word| self.at(word)).then(|| self.of_shown()).transpose()?;
        Ok(if like.is_none() && query.is_none() { show } else { Show::Filtered { show: Box::new(show), like, query } })
    }

    fn of_shown(&mut self) -> Result<Box<ast::Query>> {
        let mut query = parse_query(&format!("SELECT * FROM {INFORMATION_SCHEMA}.`{SHOWN}`"))?;
        if let ast::SetExpr::Select(select) = query.body.as_mut() {
            select.selection = self.eat("WHERE").then(|| self.expr()).transpose()?;
        }
        query.order_by = self.sql.parse_optional_order_by().map_err(syntax)?;
        if self.eat("LIMIT") {
            let first = self.expr()?;
            query.limit_clause = Some(match self.eat_token(Token::Comma) {
                true => ast::LimitClause::OffsetCommaLimit { offset: first, limit: self.expr()? },
                false => ast::LimitClause::LimitOffset { limit: Some(first), offset: None, limit_by: Vec::new() },
            });
        }
        Ok(query)
    }

    fn in_database(&mut self) -> Result<Option<String>> {
        (self.eat("FROM") || self.eat("IN")).then(|| self.name()).transpose()
    }

    fn of_table(&mut self) -> Result<TableName> {
        if !self.eat("IN") {
            self.expect("FROM")?;
        }
        let table = self.table_name()?;
        Ok(TableName { database: self.in_database()?.or(table.database), name: table.name })
    }
}
