//! What ENGINE=STATE adds to CREATE TABLE, and what it rules out.

use hearth_types::{Column, ColumnType, Distribution, Error, Result, StateDef, TableDef, parse_seconds};

pub(super) const PREFIX_BYTES_MAX: usize = 256;

pub(super) fn set_property(state: &mut StateDef, key: &str, value: String) -> Result<()> {
    match key {
        "key_prefix" if (1..=PREFIX_BYTES_MAX).contains(&value.len()) => state.key_prefix = value,
        "key_prefix" => return Err(Error::invalid(format_args!("key_prefix has 1 to {PREFIX_BYTES_MAX} bytes"))),
        "ttl" => {
            let seconds = parse_seconds(&value).filter(|seconds| *seconds > 0);
            state.ttl_seconds = Some(seconds.ok_or_else(|| Error::invalid("ttl is written as 90s, 15m, 1h or 30d"))?);
        }
        _ => return Err(Error::invalid("The properties of a STATE table are key_prefix and ttl")),
    }
    Ok(())
}

pub(super) fn check(def: &TableDef) -> Result<()> {
    let can_name = |ty: ColumnType| ty.is_integer() || matches!(ty, ColumnType::Varchar(_) | ColumnType::Text);
    let is_generated = |column: &Column| column.is_auto_increment || column.updates_to_now;
    let is_spread = def.buckets > 1 || def.distribution != Distribution::Hash(def.key.clone());
    let fault = if !def.is_keyed()
        || !matches!(def.key[..], [key] if can_name(def.column(key).ty) && !def.column(key).nullable)
    {
        "needs a PRIMARY KEY of one column, a string or an integer"
    } else if is_spread || !def.partitioning.columns.is_empty() || !def.indexes.is_empty() || def.replication_num > 0 {
        "has no partitions, buckets, indexes or replication_num"
    } else if def.columns.iter().any(is_generated) {
        "has no AUTO_INCREMENT or ON UPDATE column"
    } else {
        return Ok(());
    };
    Err(Error::invalid(format_args!("A STATE table {fault}")))
}
