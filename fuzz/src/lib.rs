//! The parsers' own source files, compiled without the crates around them. This crate answers to those crates' names,
//! and has stand-ins for the few things that the files need from them.

#![allow(dead_code, unused_imports)]

extern crate self as arrow;
extern crate self as datafusion;
extern crate self as hearth_frontend;
extern crate self as hearth_types;

#[path = "../../types/src"]
mod types {
    pub mod error;
    pub mod ids;
    pub mod json;
    pub mod limits;
    pub mod message;
    pub mod schema;
    pub mod vector;
}

#[path = "../../protocols/src/mysql"]
pub mod mysql {
    mod column;
    pub mod field;
    mod param;
    pub mod statements;
}

#[path = "../../query/src/statement/dialect.rs"]
mod dialect;
#[path = "../../query/src/text/mod.rs"]
pub mod text;

use arrow_buffer as buffer;
use sqlparser::{ast::Query, parser::Parser, tokenizer::Tokenizer};
pub use text::Param;
pub use types::{error::*, ids::*, json, limits, message::excerpt, schema::ColumnType, vector};

mod array {
    pub use arrow_array::{builder::NullBufferBuilder, cast::AsArray, *};
}

mod datatypes {
    pub use arrow_array::types::*;
    pub use arrow_schema::*;
}

mod error {
    pub use arrow_schema::ArrowError;
}

mod sql {
    pub use sqlparser;
}

mod functions {
    pub struct Distance;

    impl Distance {
        pub fn named(name: &str) -> Option<Self> {
            name.ends_with("_distance").then_some(Self)
        }
    }
}

pub struct ResultColumn {
    pub label: String,
    pub data_type: datatypes::DataType,
    pub nullable: bool,
    pub declared: Option<ColumnType>,
}

pub struct Prepared {
    pub param_count: usize,
    pub columns: Vec<ResultColumn>,
    pub sql: String,
}

/// The steps that `statement::parse` takes for a query.
pub fn parse_query(sql: &str) -> Option<Box<Query>> {
    text::select_item_texts(sql);
    let sql = text::clean(sql).ok()?.sql;
    let mut tokens = Tokenizer::new(&dialect::Hearth, &sql).tokenize_with_location().ok()?;
    dialect::adjust(&mut tokens);
    Parser::new(&dialect::Hearth).with_recursion_limit(256).with_tokens_with_locations(tokens).parse_query().ok()
}
