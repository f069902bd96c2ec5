//! The statements that Hearth runs. Queries and expressions go through sqlparser's MySQL dialect; the rest, where Doris has
//! its own syntax, are parsed here from sqlparser's tokens.

mod access;
mod alter;
mod change;
mod cluster;
mod column;
mod control;
mod create_table;
mod ddl;
mod dialect;
mod dynamic;
mod files;
mod index;
mod insert;
mod parser;
mod partition;
mod properties;
mod session;
mod show;
mod state_table;
mod storage;

pub use access::{Access, Granted};
pub use alter::{Altered, alter_table};
pub use change::{Change, ColumnAssignment, visible_name};
pub use cluster::{Cluster, NodeChange};
pub use column::column_type_of;
pub use control::Control;
pub use create_table::{key_clause, table_for_query};
use datafusion::sql::sqlparser::ast;
pub use ddl::Ddl;
pub use dynamic::dynamic_properties;
pub(crate) use files::parse_type;
pub use files::{Outfile, parse_expr, parse_load_columns};
use hearth_types::{Code, Error, Result};
pub use index::{ExportIndex, IndexSpec};
pub use insert::{Insert, InsertMode, InsertSource};
pub use parser::check_name;
pub use session::{Assignment, SetValue};
pub use show::{SHOWN, Show};
pub use storage::{Defined, Move, Properties, Snapshot, Storage};

use self::parser::Parser;
use crate::text::{Cleaned, clean};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableName {
    pub database: Option<String>,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    pub code: Code,
    pub message: String,
}

impl Warning {
    pub fn new(message: impl Into<String>) -> Self {
        Self { code: Code::GENERAL, message: message.into() }
    }
}

impl From<Error> for Warning {
    fn from(error: Error) -> Self {
        Self { code: error.code, message: error.message }
    }
}

#[derive(Debug)]
pub enum Statement {
    Query(Box<ast::Query>),
    Explain {
        analyze: bool,
        query: Box<ast::Query>,
    },
    Write(Write),
    Ddl(Ddl),
    BuildIndex {
        table: TableName,
        index: Option<String>,
        partitions: Vec<String>,
        wait: bool,
    },
    ExportIndex(ExportIndex),
    Compact(TableName),
    Access(Access),
    Cluster(Cluster),
    Storage(Storage),
    Show(Show),
    Use(String),
    Set(Vec<Assignment>),
    /// `SELECT ... INTO @a, @b`, with the names in lower case and without their `@`.
    SelectInto {
        query: Box<ast::Query>,
        variables: Vec<String>,
    },
    Outfile {
        query: Box<ast::Query>,
        outfile: Outfile,
    },
    /// Evaluates a query for its errors and its time.
    Do(Box<ast::Query>),
    Kill {
        connection_id: u32,
        only_query: bool,
    },
    Control(Control),
    /// `CALL state_eval(script, number of keys, ...)`
    StateEval(Vec<ast::Expr>),
}

#[derive(Debug)]
pub enum Write {
    Insert(Insert),
    Change(Change),
}

/// Parses one statement. Whatever it accepts but will not do is added to `warnings`.
pub fn parse(sql: &str, warnings: &mut Vec<Warning>) -> Result<Statement> {
    let Cleaned { sql, has_hint } = clean(sql)?;
    if sql.trim_matches([' ', '\n', ';']).is_empty() {
        return Err(Error::coded(Code::EMPTY_QUERY, "Query was empty"));
    }
    if has_hint {
        warnings.push(Warning::new("Optimizer hints are ignored; use SET to change a variable"));
    }
    let mut parser = Parser::new(&sql, warnings)?;
    let statement = parser.statement()?;
    parser.end()?;
    Ok(statement)
}

/// `t` or `database.t`, as a function's argument has it.
pub(crate) fn parse_table_name(text: &str) -> Result<TableName> {
    let mut warnings = Vec::new();
    let mut parser = Parser::new(text, &mut warnings)?;
    parser.table_name().and_then(|name| parser.end().map(|()| name))
}

/// A query of our own.
pub fn parse_query(sql: &str) -> Result<Box<ast::Query>> {
    Parser::new(sql, &mut Vec::new())?.query()
}

/// Statements of MySQL and Doris that deserve a better answer than a syntax error.
const OTHER_STATEMENTS: &[&str] = &[
    "ADMIN",
    "ALTER",
    "ANALYZE",
    "CALL",
    "CANCEL",
    "CHECK",
    "CREATE",
    "DEALLOCATE",
    "DROP",
    "EXECUTE",
    "EXPORT",
    "FLUSH",
    "LOAD",
    "LOCK",
    "MERGE",
    "OPTIMIZE",
    "PREPARE",
    "SHOW",
    "UNLOCK",
    "WARM",
];

impl Parser<'_> {
    fn statement(&mut self) -> Result<Statement> {
        if self.at_query() {
            let (query, variables) = (self.query()?, std::mem::take(&mut self.into));
            return match (self.outfile.take(), variables.is_empty()) {
                (None, true) => Ok(Statement::Query(query)),
                (None, false) => Ok(Statement::SelectInto { query, variables }),
                (Some(outfile), true) => Ok(Statement::Outfile { query, outfile }),
                (Some(_), false) => Err(Error::coded(Code::SYNTAX, "A query has at most one INTO")),
            };
        }
        if self.at("INSERT") || self.at("REPLACE") {
            return self.insert().map(Write::Insert).map(Statement::Write);
        }
        if self.eat("UPDATE") {
            return self.update().map(Write::Change).map(Statement::Write);
        }
        if self.eat("DELETE") {
            return self.delete().map(Write::Change).map(Statement::Write);
        }
        if self.eat("EXPLAIN") || self.eat("DESCRIBE") || self.eat("DESC") {
            return self.explain();
        }
        if let Some(statement) = self.access()? {
            return Ok(Statement::Access(statement));
        }
        if let Some(statement) = self.cluster()? {
            return Ok(Statement::Cluster(statement));
        }
        if let Some(statement) = self.storage()? {
            return Ok(Statement::Storage(statement));
        }
        if let Some(ddl) = self.ddl()? {
            return Ok(Statement::Ddl(ddl));
        }
        if let Some(show) = self.show()? {
            return Ok(Statement::Show(show));
        }
        if self.eat("BUILD") {
            return self.build_index();
        }
        if self.eat("EXPORT VECTOR INDEX") {
            return self.export_index().map(Statement::ExportIndex);
        }
        if self.eat("ADMIN COMPACT TABLE") {
            return self.table_name().map(Statement::Compact);
        }
        if self.eat("USE") {
            return self.name().map(Statement::Use);
        }
        if self.eat("SET") {
            return self.assignments().map(Statement::Set);
        }
        if self.eat("KILL") {
            return self.kill();
        }
        if self.eat("CALL STATE_EVAL") {
            return self.list(Self::expr).map(Statement::StateEval);
        }
        if self.eat("DO") {
            return crate::plan::select(&self.separated(Self::expr)?).map(Statement::Do);
        }
        if let Some(control) = self.control()? {
            return Ok(Statement::Control(control));
        }
        if OTHER_STATEMENTS.iter().any(|word| self.at(word)) {
            let words =
                if ["ADMIN", "ALTER", "CREATE", "DROP", "SHOW"].iter().any(|word| self.at(word)) { 2 } else { 1 };
            return Err(Error::unsupported(self.peek_words(words)));
        }
        self.expected("a statement")
    }

    fn explain(&mut self) -> Result<Statement> {
        let analyze = self.eat("ANALYZE");
        // There is one level of detail.
        self.eat("VERBOSE");
        if self.at_query() {
            return Ok(Statement::Explain { analyze, query: self.query()? });
        }
        if analyze || ["INSERT", "UPDATE", "DELETE", "FORMAT"].iter().any(|word| self.at(word)) {
            return Err(Error::unsupported(format_args!("EXPLAIN {}", self.peek_words(1))));
        }
        self.describe().map(Statement::Show)
    }
}
