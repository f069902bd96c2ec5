//! Work on SQL as text, before the parser: cheap enough for every statement, and safe on any input.

mod binary;
mod bind;
mod clean;
mod key_shape;
mod labels;
mod lexer;
mod shape;

use std::borrow::Cow;

pub use binary::with_hex_literals;
pub use bind::{Param, bind, count_params, values_row};
pub(crate) use clean::{Cleaned, clean};
pub use hearth_types::excerpt;
pub use key_shape::{KeyLiteral, KeyShape};
pub(crate) use labels::select_item_texts;
use lexer::{Kind, Lexer};
pub use shape::{Shape, VectorText};

/// The statements of a script, without their semicolons.
pub fn split_statements(sql: &str) -> Vec<&str> {
    if !sql.contains(';') {
        return Lexer::new(sql).next().map(|_| sql.trim()).into_iter().collect();
    }
    let (mut statements, mut start, mut empty) = (Vec::new(), 0, true);
    for token in Lexer::new(sql) {
        if token.is(b';') {
            statements.extend((!empty).then(|| sql[start..token.start].trim()));
            start = token.end();
        }
        empty = token.is(b';');
    }
    statements.extend((!empty).then(|| sql[start..].trim()));
    statements
}

/// Whether the text ends with a semicolon that is outside quotes and comments.
pub fn is_terminated(sql: &str) -> bool {
    Lexer::new(sql).last().is_some_and(|token| token.kind == Kind::Symbol(b';'))
}

/// A string literal that reads back as exactly `text`.
pub fn quote_string(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''").replace('\n', "\\n"))
}

pub fn quote_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// The statement without its passwords and the values of its secret properties, to be shown to others.
pub fn redact(sql: &str) -> Cow<'_, str> {
    let mut words = Lexer::new(sql).filter(|token| token.kind == Kind::Word);
    if words.next().is_some_and(|first| first.is_word(&["CREATE", "ALTER", "SET"]))
        && words.clone().next().is_some_and(|second| second.is_word(&["USER", "PASSWORD"]))
        && let Some(last) = words.find(|word| word.is_word(&["IDENTIFIED", "PASSWORD"]))
    {
        return format!("{} ***", &sql[..last.end()]).into();
    }
    let (mut shown, mut copied, mut is_secret) = (String::new(), 0, false);
    for token in Lexer::new(sql).filter(|token| !token.is(b'=')) {
        if is_secret && matches!(token.kind, Kind::String | Kind::Unclosed) {
            shown.extend([&sql[copied..token.start], "'***'"]);
            copied = token.end();
        }
        let name = if token.kind == Kind::String && token.text.len() < 32 {
            token.text.to_ascii_lowercase()
        } else {
            String::new()
        };
        is_secret =
            ["secret_key", "session_token"].iter().any(|secret| name.trim_end_matches(['"', '\'']).ends_with(secret));
    }
    if copied == 0 { sql.into() } else { (shown + &sql[copied..]).into() }
}

#[cfg(test)]
mod tests;
