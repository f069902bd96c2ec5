//! Tells SQL that only reads tables from the rest, for where its author is not trusted with all that its user may do:
//! a table's checks, and an agent's tools.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{self, Select, TableFactor, Visit, Visitor};
use hearth_types::{Code, Error, Result};

use crate::{
    statement::{Show, Statement},
    text::excerpt,
};

/// The others reach files or the network.
const TABLE_FUNCTIONS: [&str; 4] = ["changes", "generate_series", "range", "unnest"];

fn refusal(why: impl std::fmt::Display) -> Error {
    Error::coded(Code::READ_ONLY_TRANSACTION, format_args!("This SQL must be read-only: {why}"))
}

impl Statement {
    pub fn check_only_reads(&self) -> Result<()> {
        match self {
            Self::Query(query)
            | Self::Explain { query, .. }
            | Self::Show(Show::Filtered { query: Some(query), .. }) => {
                query.visit(&mut Inspector).break_value().map_or(Ok(()), Err)
            }
            Self::Show(_) => Ok(()),
            _ => Err(refusal("a SELECT without INTO, or EXPLAIN, SHOW or DESCRIBE")),
        }
    }
}

struct Inspector;

impl Visitor for Inspector {
    type Break = Error;

    fn pre_visit_statement(&mut self, _: &ast::Statement) -> ControlFlow<Error> {
        ControlFlow::Break(refusal("the query has a write in it"))
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Error> {
        if select.into.is_some() { ControlFlow::Break(refusal("it has INTO")) } else { ControlFlow::Continue(()) }
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Error> {
        let name = match factor {
            TableFactor::Table { name, args: Some(_), .. } | TableFactor::Function { name, .. } => name.to_string(),
            TableFactor::TableFunction { .. } => "TABLE".into(),
            _ => return ControlFlow::Continue(()),
        };
        if TABLE_FUNCTIONS.iter().any(|known| known.eq_ignore_ascii_case(&name)) {
            return ControlFlow::Continue(());
        }
        ControlFlow::Break(refusal(format_args!("it reads tables, and not {}()", excerpt(&name, 80))))
    }
}
