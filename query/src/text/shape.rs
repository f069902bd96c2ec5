//! A statement with its query vectors cut out, as the key to a cached plan.

use super::{
    KeyShape,
    lexer::{Kind, Lexer, Token},
};
use crate::functions::Distance;

/// Follows the parentheses of a statement, to tell which literals are vectors.
#[derive(Default)]
pub(super) struct Context<'a> {
    frames: Vec<Frame>,
    previous: Option<Token<'a>>,
    /// Between VALUES and the end of an INSERT.
    pub in_values: bool,
    is_insert: bool,
    distance_calls: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Frame {
    Distance {
        argument: usize,
    },
    /// A CAST that is itself an argument of a distance function.
    Cast,
    ValuesRow,
    Other,
}

impl<'a> Context<'a> {
    /// Whether the token is a literal that can only be meant as a vector, given the one that follows it.
    pub fn holds_vector(&self, token: &Token, next: Option<&Token>) -> bool {
        let (Some(previous), Some(next)) = (&self.previous, next) else { return false };
        let starts = matches!(token.kind, Kind::String | Kind::Numbers) && (previous.is(b'(') || previous.is(b','));
        let ends = next.is(b')') || next.is(b',');
        starts
            && match self.frames.last() {
                Some(Frame::Distance { argument }) => ends && *argument < 2,
                Some(Frame::Cast) => next.is_word(&["AS"]),
                Some(Frame::ValuesRow) => ends,
                Some(Frame::Other) | None => false,
            }
    }

    /// Whether the token begins a subquery that is an operand of a distance function.
    fn opens_subquery(&self, token: &Token, next: Option<&Token>) -> bool {
        token.is(b'(')
            && matches!(self.frames.last(), Some(Frame::Distance { argument: ..2 }))
            && self.previous.is_some_and(|previous| previous.is(b'(') || previous.is(b','))
            && next.is_some_and(|next| next.is_word(&["SELECT"]))
    }

    pub fn advance(&mut self, token: Token<'a>) {
        match (token.kind, self.frames.last_mut()) {
            (Kind::Symbol(b'('), top) => {
                let frame = match (self.previous, top) {
                    (Some(name), _) if name.kind == Kind::Word && Distance::named(name.text).is_some() => {
                        self.distance_calls += 1;
                        Frame::Distance { argument: 0 }
                    }
                    (Some(name), Some(Frame::Distance { .. })) if name.is_word(&["CAST"]) => Frame::Cast,
                    (_, None) if self.in_values => Frame::ValuesRow,
                    _ => Frame::Other,
                };
                self.frames.push(frame);
            }
            (Kind::Symbol(b'['), _) => self.frames.push(Frame::Other),
            (Kind::Symbol(b')' | b']'), _) => drop(self.frames.pop()),
            (Kind::Symbol(b','), Some(Frame::Distance { argument })) => *argument += 1,
            (Kind::Word, None) => {
                self.is_insert |= self.previous.is_none() && token.is_word(&["INSERT", "REPLACE"]);
                self.in_values = self.is_insert && token.is_word(&["VALUES", "VALUE"]);
            }
            _ => {}
        }
        self.previous = Some(token);
    }
}

pub struct Shape<'a> {
    /// The database, the statement without its vectors, and the subquery if they are one.
    pub key: String,
    /// The one vector that the statement searches with.
    pub vector: VectorText<'a>,
    database: &'a str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum VectorText<'a> {
    Literal(&'a str),
    /// With its parentheses.
    Subquery(&'a str),
}

/// Above this, the rest of a statement is not worth keeping as a key.
const KEY_BYTES_MAX: usize = 8 << 10;

/// Where the parenthesis that was just opened closes.
fn closing<'a>(tokens: &mut impl Iterator<Item = Token<'a>>) -> Option<Token<'a>> {
    let mut depth = 1;
    tokens.find(|token| {
        depth += i32::from(token.is(b'(')) - i32::from(token.is(b')'));
        depth == 0
    })
}

impl<'a> Shape<'a> {
    /// `None` unless the statement is a SELECT in which every distance function is given the same literal or subquery.
    pub fn of(database: &'a str, sql: &'a str) -> Option<Self> {
        let mut tokens = Lexer::new(sql).peekable();
        tokens.peek().filter(|first| first.is_word(&["SELECT"]))?;
        let mut key = String::with_capacity(256);
        key.extend([database, "\0"]);
        let (mut context, mut vector, mut vectors, mut copied) = (Context::default(), None, 0, 0);
        while let Some(mut token) = tokens.next() {
            let start = token.start;
            if key.len() + start - copied > KEY_BYTES_MAX || token.is(0) {
                return None;
            }
            let found = if context.holds_vector(&token, tokens.peek()) {
                let quotes = usize::from(token.kind == Kind::String);
                Some(VectorText::Literal(&token.text[quotes..token.text.len() - quotes]))
            } else if context.opens_subquery(&token, tokens.peek()) {
                token = Token { kind: Kind::Numbers, ..closing(&mut tokens)? };
                tokens.peek().filter(|next| next.is(b')') || next.is(b','))?;
                Some(VectorText::Subquery(&sql[start..token.end()]))
            } else {
                None
            };
            if let Some(found) = found {
                if vector.replace(found).is_some_and(|earlier| earlier != found) {
                    return None;
                }
                vectors += 1;
                key.extend([&sql[copied..start], "\0"]);
                copied = token.end();
            }
            context.advance(token);
        }
        key.push_str(&sql[copied..]);
        if let Some(VectorText::Subquery(subquery)) = vector {
            key.extend(["\n;\0", subquery]);
        }
        let is_sound = vectors == context.distance_calls && key.len() <= KEY_BYTES_MAX;
        is_sound.then_some(Self { key, vector: vector?, database })
    }

    /// The same without the literals of its equalities. The subquery's come last.
    pub fn without_literals(&self) -> Option<KeyShape<'_>> {
        KeyShape::cut(self.database, &self.key[self.database.len() + 1..])
    }
}
