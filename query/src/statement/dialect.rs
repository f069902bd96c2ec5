//! sqlparser's MySQL dialect, with MySQL's precedence of operators and the forms that it lacks.

use std::{any::TypeId, cell::Cell};

use datafusion::sql::sqlparser::{
    ast::{BinaryOperator, CastKind, DataType, DateTimeField, Expr, Ident, Interval, UnaryOperator},
    dialect::{Dialect, MySqlDialect, Precedence},
    keywords::Keyword,
    parser::{Parser, ParserError},
    tokenizer::{Token, TokenWithSpan},
};

#[derive(Debug)]
pub(super) struct Hearth;

const SHIFT: u8 = 25;
const PREFIX: u8 = 45;
/// sqlparser reads what follows a word such as CONVERT again after a failure, so nested ones take exponential time.
const STEPS_PER_TOKEN: usize = 16;
const STEPS_MIN: usize = 4_096;

thread_local! {
    /// Operands that may still be tried. A statement is parsed on one thread, with no pause.
    static STEPS_LEFT: Cell<usize> = const { Cell::new(0) };
}

/// Other databases' keywords, which sqlparser reserves in every dialect. In MySQL they are ordinary names.
const FOREIGN_KEYWORDS: &[Keyword] = {
    use Keyword::*;
    &[
        TOP, SORT, PIVOT, UNPIVOT, VIEW, CLUSTER, DISTRIBUTE, GLOBAL, OUTPUT, SETTINGS, FORMAT, START, CONNECT, SAMPLE,
        OPEN, STRUCT,
    ]
};

/// Replaces the tokens that sqlparser would misread, and allows the steps that parsing them may take.
pub(super) fn adjust(tokens: &mut [TokenWithSpan]) {
    // Never fewer, since this may be a piece of SQL inside a statement that is still being parsed.
    STEPS_LEFT.set(STEPS_LEFT.get().max(STEPS_MIN + STEPS_PER_TOKEN * tokens.len()));
    let mut previous = Keyword::NoKeyword;
    for token in tokens.iter_mut().filter(|token| !matches!(token.token, Token::Whitespace(_))) {
        let follows = std::mem::replace(&mut previous, keyword(&token.token));
        match &mut token.token {
            // In a call, it would make INTERVAL the name of an argument.
            Token::Word(word) if follows == Keyword::INTERVAL && word.keyword == Keyword::VALUE => {
                word.keyword = Keyword::NoKeyword
            }
            Token::Word(word) if FOREIGN_KEYWORDS.contains(&word.keyword) => word.keyword = Keyword::NoKeyword,
            Token::StringConcat => token.token = Token::make_keyword("OR"),
            Token::Overlap => token.token = Token::make_keyword("AND"),
            _ => {}
        }
    }
}

fn keyword(token: &Token) -> Keyword {
    if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword }
}

/// sqlparser does not know units such as DAY_SECOND.
fn interval(parser: &mut Parser) -> Result<Expr, ParserError> {
    parser.advance_token();
    let value = Box::new(parser.parse_expr()?);
    let Token::Word(unit) = &parser.peek_token_ref().token else {
        return parser.expected_ref("a unit of time", parser.peek_token_ref());
    };
    let leading_field = Some(DateTimeField::Custom(Ident::new(&unit.value)));
    parser.advance_token();
    Ok(Expr::Interval(Interval {
        value,
        leading_field,
        leading_precision: None,
        last_field: None,
        fractional_seconds_precision: None,
    }))
}

fn operand(parser: &mut Parser) -> Result<Box<Expr>, ParserError> {
    parser.advance_token();
    parser.parse_subexpr(PREFIX).map(Box::new)
}

/// `CAST(x AS type)`, which in MySQL may name a character set.
fn cast(parser: &mut Parser) -> Result<Expr, ParserError> {
    parser.advance_token();
    parser.expect_token(&Token::LParen)?;
    let expr = Box::new(parser.parse_expr()?);
    parser.expect_keyword_is(Keyword::AS)?;
    let data_type = parser.parse_data_type()?;
    if parser.parse_keywords(&[Keyword::CHARACTER, Keyword::SET]) || parser.parse_keyword(Keyword::CHARSET) {
        let charset = parser.next_token();
        if !charset.to_string().to_lowercase().starts_with("utf8") {
            return parser.expected("utf8mb4", charset);
        }
    }
    parser.expect_token(&Token::RParen)?;
    Ok(Expr::Cast { kind: CastKind::Cast, expr, data_type, array: false, format: None })
}

macro_rules! supported {
    ($($feature:ident)*) => {
        $(fn $feature(&self) -> bool { true })*
    };
}

impl Dialect for Hearth {
    fn dialect(&self) -> TypeId {
        TypeId::of::<MySqlDialect>()
    }

    fn is_identifier_start(&self, next: char) -> bool {
        MySqlDialect {}.is_identifier_start(next)
    }

    fn is_identifier_part(&self, next: char) -> bool {
        MySqlDialect {}.is_identifier_part(next)
    }

    fn is_delimited_identifier_start(&self, next: char) -> bool {
        next == '`'
    }

    fn is_table_factor_alias(&self, explicit: bool, keyword: &Keyword, parser: &mut Parser) -> bool {
        MySqlDialect {}.is_table_factor_alias(explicit, keyword, parser)
    }

    // Those of sqlparser's MySQL dialect, and then ours.
    supported! {
        supports_string_literal_backslash_escape supports_string_literal_concatenation ignores_wildcard_escapes
        supports_numeric_prefix supports_bitwise_shift_operators require_interval_qualifier supports_limit_comma
        supports_insert_set supports_table_hints requires_single_line_comment_whitespace supports_match_against
        supports_select_modifiers supports_update_order_by supports_data_type_signed_suffix
        supports_cross_join_constraint

        allow_extract_custom supports_group_by_expr supports_group_by_with_modifier
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        match precedence {
            Precedence::Xor => 7,
            Precedence::Eq => MySqlDialect {}.prec_value(Precedence::Is),
            Precedence::Like => MySqlDialect {}.prec_value(Precedence::Between),
            Precedence::Caret => PREFIX - 1,
            // `->` and `->>`
            Precedence::PgOther => PREFIX + 1,
            other => MySqlDialect {}.prec_value(other),
        }
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        match &parser.peek_token_ref().token {
            Token::ShiftLeft | Token::ShiftRight => Some(Ok(SHIFT)),
            token if keyword(token) == Keyword::MOD => Some(Ok(self.prec_value(Precedence::MulDivModOp))),
            _ => None,
        }
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Result<Expr, ParserError>> {
        let op = match parser.parse_one_of_keywords(&[Keyword::DIV, Keyword::MOD])? {
            Keyword::DIV => BinaryOperator::MyIntegerDivide,
            _ => BinaryOperator::Modulo,
        };
        let right = parser.parse_subexpr(precedence);
        Some(right.map(|right| Expr::BinaryOp { left: Box::new(left.clone()), op, right: Box::new(right) }))
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        if STEPS_LEFT.replace(STEPS_LEFT.get().saturating_sub(1)) == 0 {
            return Some(Err(ParserError::RecursionLimitExceeded));
        }
        let token = &parser.peek_token_ref().token;
        Some(match (token, keyword(token)) {
            (Token::ExclamationMark, _) => operand(parser).map(|expr| Expr::UnaryOp { op: UnaryOperator::Not, expr }),
            (Token::Tilde, _) => operand(parser).map(|expr| Expr::UnaryOp { op: UnaryOperator::BitwiseNot, expr }),
            (_, Keyword::BINARY) => operand(parser).map(|expr| Expr::Cast {
                kind: CastKind::Cast,
                expr,
                data_type: DataType::Binary(None),
                array: false,
                format: None,
            }),
            (_, Keyword::INTERVAL) => interval(parser),
            (_, Keyword::CAST) if parser.peek_nth_token_ref(1).token == Token::LParen => cast(parser),
            _ => return None,
        })
    }
}
