//! Function calls, and the values that a session supplies.

use std::time::Duration;

use datafusion::{
    common::ScalarValue,
    sql::sqlparser::ast::{
        Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, Ident, ObjectName,
        Value as Literal, WindowType,
    },
};
use hearth_types::{Code, Error, Result};

use super::{
    Rewriter,
    build::{OURS, argument, arguments, function_name, number, only_name, our_name, take, text},
    exprs::{interval_arguments, is_vector_type},
};
use crate::{
    functions::{self, Distance, TO_VECTOR},
    meaning::{ARGUMENTS, aggregate_base, is_scalar, reads_clock},
    text::excerpt,
};

const WINDOW_FUNCTIONS: &[&str] = &["row_number", "rank", "dense_rank", "ntile", "lag", "lead"];

fn is_variable(name: &Ident) -> bool {
    name.quote_style.is_none() && name.value.starts_with('@')
}

impl Rewriter<'_> {
    /// The value of `expr`, if it is a variable or a function of the session.
    pub(super) fn session_value(&mut self, expr: &mut Expr) -> Result<Option<ScalarValue>> {
        let variables = self.scope.variables;
        Ok(match expr {
            Expr::Identifier(name) if is_variable(name) => {
                let name = name.value[1..].to_lowercase();
                Some(match name.strip_prefix('@') {
                    Some(name) => variables.variable(name, false)?.into(),
                    None => variables.user_variable(&name),
                })
            }
            Expr::CompoundIdentifier(names) if names.len() == 2 && is_variable(&names[0]) => {
                let global = names[0].value.eq_ignore_ascii_case("@@global");
                Some(variables.variable(&names[1].value.to_lowercase(), global)?.into())
            }
            Expr::Function(function) => {
                let (name, count) = (function_name(function).unwrap_or_default(), arguments(function).count());
                match arguments(function).next() {
                    table if name == "table_version" => {
                        let text = |table: &mut Expr| {
                            if let Expr::Value(it) = table { it.value.clone().into_string() } else { None }
                        };
                        Some(crate::plan::feed::table_version(table.filter(|_| count == 1).and_then(text), self.scope)?)
                    }
                    None => variables.function(&name).map(Into::into),
                    Some(seconds) if name == "sleep" => Some(self.sleep(seconds)?),
                    Some(_) if name == "last_insert_id" => {
                        return Err(Error::unsupported("LAST_INSERT_ID with an argument"));
                    }
                    Some(_) => None,
                }
            }
            _ => None,
        })
    }

    fn sleep(&mut self, seconds: &Expr) -> Result<ScalarValue> {
        let time = seconds.to_string().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let wrong = || Error::coded(Code::WRONG_ARGUMENTS, "SLEEP takes a literal number of seconds, zero or more");
        self.scope.variables.sleep(time.ok_or_else(wrong)?);
        self.sleeps = true;
        Ok(0_i64.into())
    }

    /// Turns the arguments that are not expressions into ones that are.
    pub(super) fn before_arguments(&mut self, function: &mut Function) -> Result<()> {
        let name = function_name(function).unwrap_or_default();
        self.found.reads_session |= reads_clock(&name);
        if let Some(WindowType::WindowSpec(window)) = &function.over {
            self.found.note_order(&window.order_by);
        }
        if let FunctionArguments::List(list) = &function.args {
            for clause in &list.clauses {
                if let FunctionArgumentClause::OrderBy(keys) = clause {
                    self.found.note_order(keys);
                }
            }
        }
        // A distance function makes vectors of its arguments by itself.
        if Distance::named(&name).is_some() {
            for argument in arguments(function) {
                if let Expr::Cast { expr: inner, data_type, .. } = argument
                    && is_vector_type(data_type)
                {
                    *argument = take(inner);
                }
            }
        }
        if let ("timestampdiff" | "timestampadd", Some(unit)) = (name.as_str(), arguments(function).next())
            && let Expr::Identifier(word) = unit
        {
            *unit = text(word.value.to_lowercase().trim_start_matches("sql_tsi_"));
        }
        let interval = match (name.as_str(), arguments(function).nth(1)) {
            ("date_add" | "date_sub" | "adddate" | "subdate", Some(Expr::Interval(interval))) => {
                Some(interval_arguments(interval))
            }
            _ => None,
        };
        let FunctionArguments::List(list) = &mut function.args else { return Ok(()) };
        if let Some(interval) = interval {
            list.args.splice(1..2, interval.map(argument));
        }
        if name == "group_concat" {
            let is_separator =
                |clause: &mut FunctionArgumentClause| matches!(clause, FunctionArgumentClause::Separator(_));
            let separator = match list.clauses.extract_if(.., is_separator).next() {
                Some(FunctionArgumentClause::Separator(separator)) => Expr::Value(separator),
                _ => Expr::value(Literal::SingleQuotedString(",".into())),
            };
            for clause in &mut list.clauses {
                let FunctionArgumentClause::OrderBy(keys) = clause else { continue };
                // A number there is the position of an argument.
                for key in keys {
                    let position = list.args.iter().zip(1..).find(|(_, position)| number(position) == key.expr);
                    if let Some((FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)), _)) = position {
                        key.expr = self.copier.copy(expr)?;
                    }
                }
            }
            list.args.push(argument(separator));
        }
        Ok(())
    }

    /// Renames the call to what DataFusion should plan, and gives the name that its meaning is found under.
    pub(super) fn after_arguments(&mut self, function: &mut Function) -> Result<Option<String>> {
        let is_ours = only_name(&function.name).is_some_and(|name| name.quote_style == Some(OURS));
        let Some(name) = function_name(function) else { return Ok(None) };
        if Distance::named(&name).is_some() || name == TO_VECTOR {
            return Ok(None);
        }
        if let Some(base) = aggregate_base(&name) {
            function.name = ObjectName::from(vec![Ident::new(base)]);
            return Ok(Some(name));
        }
        if function.over.is_some() && !is_scalar(&name) {
            return Ok(WINDOW_FUNCTIONS.contains(&name.as_str()).then_some(name));
        }
        if !is_ours && !is_scalar(&name) {
            if name.starts_with('#') || functions::named(&name).is_some() {
                return Err(Error::coded(
                    Code::UNKNOWN_FUNCTION,
                    format_args!("FUNCTION {} does not exist", excerpt(&name, 80)),
                ));
            }
            return Ok(Some("#foreign".into()));
        }
        let has_clauses = matches!(&function.args, FunctionArguments::List(list) if list.duplicate_treatment.is_some() || !list.clauses.is_empty());
        if has_clauses || function.over.is_some() || function.filter.is_some() {
            return Err(Error::coded(Code::SYNTAX, format_args!("Syntax error: {name} is not an aggregate function")));
        }
        function.name = our_name(ARGUMENTS);
        Ok(Some(name))
    }
}
