//! Errors crossing into and out of DataFusion.

use std::{fmt, io};

use arrow::error::ArrowError;
use datafusion::{common::SchemaError, error::DataFusionError, sql::sqlparser::parser::ParserError};
use hearth_types::{Code, Error, ErrorKind};

use crate::text::excerpt;

/// An error crosses from one stage to another as its text, so the text has its kind and code.
#[derive(Debug)]
struct Carried(Error);

impl fmt::Display for Carried {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{:?} {}] {}", self.0.kind, self.0.code.0, excerpt(&self.0.message, 2000))
    }
}

impl std::error::Error for Carried {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.0)
    }
}

/// DataFusion tells these apart only in words.
const PLAN_ERRORS: &[(&str, Code)] = &[
    ("Invalid function", Code::UNKNOWN_FUNCTION),
    ("must be in GROUP BY", Code::NOT_GROUPED),
    ("must appear in the GROUP BY", Code::NOT_GROUPED),
    ("Aggregate functions are not allowed", Code::MISPLACED_AGGREGATE),
    ("cannot be nested", Code::MISPLACED_AGGREGATE),
    ("different number of columns", Code::COLUMN_COUNTS),
    ("Too many columns", Code::SUBQUERY_COLUMNS),
    ("Order by column out of bounds", Code::UNKNOWN_COLUMN),
    ("Cannot find column with position", Code::UNKNOWN_COLUMN),
    ("duplicate alias", Code::DUPLICATE_ALIAS),
];

pub(crate) fn to_datafusion(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(Carried(error)))
}

/// Reads the text of a [`Carried`].
pub(crate) fn carried(text: &str) -> Option<Error> {
    use ErrorKind::*;
    let (head, message) = text.strip_prefix('[')?.split_once("] ")?;
    let (kind, code) = head.split_once(' ')?;
    let kind =
        [Invalid, Conflict, Unavailable, Corrupt, Internal].into_iter().find(|known| format!("{known:?}") == kind)?;
    Some(Error { kind, code: Code(code.parse().ok()?), message: message.into() })
}

pub fn from_datafusion(error: DataFusionError) -> Error {
    if let Some(ours) = Error::find_in(&error) {
        return ours.clone();
    }
    match error.find_root() {
        DataFusionError::SQL(error, _) => syntax(ParserError::clone(error)),
        DataFusionError::SchemaError(error, _) => match error.as_ref() {
            SchemaError::FieldNotFound { field, .. } => {
                Error::coded(Code::UNKNOWN_COLUMN, format_args!("Unknown column '{}'", field.flat_name()))
            }
            SchemaError::AmbiguousReference { field } => {
                Error::coded(Code::AMBIGUOUS_COLUMN, format_args!("Column '{}' is ambiguous", field.flat_name()))
            }
            SchemaError::DuplicateQualifiedField { qualifier, name } => {
                let message = format!("Not unique table/alias '{qualifier}', or its column '{name}' is named twice");
                Error::coded(Code::DUPLICATE_ALIAS, message)
            }
            other => Error::coded(Code::DUPLICATE_COLUMN, other),
        },
        DataFusionError::NotImplemented(what)
            if what.starts_with("Physical plan does not support")
                && (what.contains("<subquery>") || what.contains("OuterReferenceColumn")) =>
        {
            Error::unsupported("A subquery that refers to the outer row other than by an equality")
        }
        DataFusionError::NotImplemented(what) => Error::coded(Code::UNSUPPORTED, format_args!("Not supported: {what}")),
        DataFusionError::Plan(why) => {
            let code =
                PLAN_ERRORS.iter().find(|(words, _)| why.contains(words)).map_or(Code::GENERAL, |(_, code)| *code);
            Error::coded(code, excerpt(why, 1_000))
        }
        DataFusionError::Execution(why) => Error::invalid(why),
        DataFusionError::ArrowError(why, _) => match why.as_ref() {
            ArrowError::ArithmeticOverflow(_) => {
                Error::coded(Code::VALUE_OUT_OF_RANGE, "DECIMAL value is out of range")
            }
            ArrowError::IoError(_, why) => cannot_spill(why),
            other => Error::invalid(other),
        },
        DataFusionError::ResourcesExhausted(why) => Error::out_of_memory(why),
        DataFusionError::IoError(why) => cannot_spill(why),
        other => Error::internal(other.strip_backtrace()),
    }
}

/// DataFusion does no other I/O here. Its limit on spills is the room that the disk has.
fn cannot_spill(error: &io::Error) -> Error {
    let is_full = error.to_string().contains("max_temp_directory_size");
    let why: &dyn fmt::Display = if is_full { &"the disk is nearly full" } else { error };
    Error::unavailable(format_args!("The query cannot spill: {why}"))
}

pub(crate) fn syntax(error: ParserError) -> Error {
    let why = match error {
        ParserError::TokenizerError(why) | ParserError::ParserError(why) => why,
        ParserError::RecursionLimitExceeded => "the statement is nested too deeply".into(),
    };
    Error::coded(Code::SYNTAX, format_args!("Syntax error: {}", excerpt(&why, 400)))
}
