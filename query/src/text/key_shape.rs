//! A short SELECT with the literals of its equalities cut out, as the key to a cached lookup or search.

use super::lexer::{Kind, Lexer};

const STATEMENT_BYTES_MAX: usize = 4096;

pub enum KeyLiteral<'a> {
    Integer(i64),
    Text(&'a str),
}

pub struct KeyShape<'a> {
    /// The database, then the statement without those literals.
    pub key: String,
    pub literals: Vec<KeyLiteral<'a>>,
}

impl<'a> KeyShape<'a> {
    /// `None` unless every `=` is followed by a whole number or by a string that needs no unescaping.
    pub fn of(database: &str, sql: &'a str) -> Option<Self> {
        Self::cut(database, Some(sql).filter(|sql| sql.len() <= STATEMENT_BYTES_MAX && !sql.contains('\0'))?)
    }

    pub(super) fn cut(database: &str, sql: &'a str) -> Option<Self> {
        let mut tokens = Lexer::new(sql).peekable();
        tokens.next().filter(|first| first.is_word(&["SELECT"]))?;
        let (mut key, mut literals, mut copied) = (format!("{database}\0"), Vec::new(), 0);
        while let Some(token) = tokens.next() {
            if !token.is(b'=') || sql[..token.start].ends_with(['<', '>', '!']) {
                continue;
            }
            let literal = tokens.next()?;
            // Anything else next would make it part of a longer literal, as in `1.5` or `'a' 'b'`.
            if !tokens
                .peek()
                .is_none_or(|next| next.is_word(&["AND", "ORDER", "LIMIT"]) || next.is(b')') || next.is(b';'))
            {
                return None;
            }
            literals.push(match literal.kind {
                Kind::Word => KeyLiteral::Integer(literal.text.parse().ok()?),
                Kind::String => KeyLiteral::Text(
                    Some(&literal.text[1..literal.text.len() - 1]).filter(|text| !text.contains(['\\', '\'', '"']))?,
                ),
                _ => return None,
            });
            key.extend([&sql[copied..literal.start], "\0"]);
            copied = literal.end();
        }
        key.push_str(&sql[copied..]);
        (!literals.is_empty()).then_some(Self { key, literals })
    }
}
