//! The `readiness.*` properties. An empty value takes a declaration back.

use hearth_types::{Error, FieldId, Result, TableDef, parse_seconds};

use crate::{
    statement::{Statement, check_name, parse},
    text::excerpt,
};

const CHECKS_MAX: usize = 16;
const CHECK_BYTES_MAX: usize = 4 << 10;

pub(super) fn set(def: &mut TableDef, key: &str, value: &str) -> Result<()> {
    let value = value.trim();
    match key {
        "readiness.time_column" => {
            def.readiness.time_column = match fields(def, value)?[..] {
                [] => None,
                [field] if def.column(field).ty.is_time() => Some(field),
                _ => return Err(Error::invalid("readiness.time_column names one DATE or DATETIME column")),
            }
        }
        "readiness.max_lag" if value.is_empty() => def.readiness.lag_seconds_max = None,
        "readiness.max_lag" => {
            let wrong = || Error::invalid("readiness.max_lag is written as 90s, 15m, 1h or 30d");
            def.readiness.lag_seconds_max = Some(parse_seconds(value).filter(|lag| *lag > 0).ok_or_else(wrong)?);
        }
        "readiness.columns" => def.readiness.columns = fields(def, value)?,
        "readiness.critical_columns" => def.readiness.critical_columns = fields(def, value)?,
        _ if let Some(name) = key.strip_prefix("readiness.check.") => {
            set_check(def, name, value).map_err(|error| error.context(excerpt(key, 80)))?
        }
        _ => {
            let known = "time_column, max_lag, columns, critical_columns and check.NAME";
            return Err(Error::invalid(format_args!("Readiness has {known}, and no '{}'", excerpt(key, 80))));
        }
    }
    Ok(())
}

pub(super) fn check_freshness(def: &TableDef) -> Result<()> {
    if def.readiness.time_column.is_some() != def.readiness.lag_seconds_max.is_some() {
        return Err(Error::invalid("readiness.time_column and readiness.max_lag are set together"));
    }
    Ok(())
}

fn fields(def: &TableDef, names: &str) -> Result<Vec<FieldId>> {
    let names: std::collections::BTreeSet<_> = names.split(',').map(|name| name.trim().to_lowercase()).collect();
    names.iter().filter(|name| !name.is_empty()).map(|name| Ok(def.columns[def.position_named(name)?].id)).collect()
}

fn set_check(def: &mut TableDef, name: &str, sql: &str) -> Result<()> {
    if !name.chars().all(|letter| letter.is_alphanumeric() || letter == '_') {
        return Err(Error::invalid("a check's name has only letters, digits and underscores"));
    }
    let (checks, name) = (&mut def.readiness.checks, check_name(name.to_owned())?);
    checks.remove(&name);
    if sql.is_empty() {
        return Ok(());
    }
    if checks.len() == CHECKS_MAX || sql.len() > CHECK_BYTES_MAX {
        return Err(Error::invalid(format_args!("a table has at most {CHECKS_MAX} checks of {CHECK_BYTES_MAX} bytes")));
    }
    let statement @ Statement::Query(_) = parse(sql, &mut Vec::new())? else {
        return Err(Error::invalid("a check is a SELECT that gives one value"));
    };
    statement.check_only_reads()?;
    checks.insert(name, sql.to_owned());
    Ok(())
}
