//! A table's PROPERTIES. Each is honoured, refused, or accepted with a warning that says what happens instead.

mod read_only;
mod readiness;

use hearth_types::{
    Error, Metric, Result, TableDef,
    limits::{NLIST_MAX, PARTITIONS_MAX},
};

use super::{
    IndexSpec, dynamic,
    parser::{Parser, parse_number},
    storage,
};
use crate::text::excerpt;

const REPLICAS_MAX: usize = 32;

/// Doris's tuning properties, and what Hearth does whatever they say.
const IGNORED: &[(&[&str], &str)] = &[
    (&["compression"], "pages are compressed with Snappy"),
    (&["bloom_filter_columns", "bloom_filter_fpp"], "scans prune by page statistics"),
    (&["storage_medium", "storage_format", "in_memory", "storage_page_size"], "rows are kept as Parquet on local disk"),
    (&["disable_auto_compaction", "compaction_policy", "enable_single_replica_compaction"], "compaction is automatic"),
    (&["group_commit_interval_ms", "group_commit_data_bytes"], "concurrent commits always share a sync"),
    (&["skip_write_index_on_load"], "new rows are always indexed"),
    (&["min_load_replica_num"], "a load needs a majority of the replicas"),
    (&["colocate_with"], "each table's tablets are placed on their own"),
    (&["dynamic_partition.buckets"], "every partition has the table's buckets"),
    (
        &["dynamic_partition.replication_num", "dynamic_partition.replication_allocation"],
        "every partition has the table's replication_num",
    ),
    (&["dynamic_partition.hot_partition_num"], "the table's storage_policy says when rows cool"),
    (&["enable_vectorized_engine"], "execution is always vectorized"),
    (
        &[
            "light_schema_change",
            "enable_duplicate_without_keys_by_default",
            "enable_unique_key_merge_on_write",
            "enable_mow_light_delete",
            "enable_unique_key_skip_bitmap_column",
            "store_row_column",
            "is_being_synced",
            "inverted_index_storage_format",
        ],
        "it has no meaning in Hearth",
    ),
];

impl Parser<'_> {
    pub(super) fn table_properties(&mut self, def: &mut TableDef, indexes: &mut Vec<IndexSpec>) -> Result<()> {
        let (mut index_type, mut index_params, mut dynamic) = (None, None, Vec::new());
        for (key, value) in self.property_list()? {
            if let Some(state) = &mut def.state {
                super::state_table::set_property(state, &key, value)?;
                continue;
            }
            match key.as_str() {
                "replication_num" => def.replication_num = parse_number(&value, &key, 1, REPLICAS_MAX)?,
                "replication_allocation" => {
                    let copies =
                        value.trim().strip_prefix("tag.location.default").and_then(|v| v.trim().strip_prefix(':'));
                    let copies = copies.ok_or_else(|| Error::unsupported("A tag other than tag.location.default"))?;
                    def.replication_num = parse_number(copies, &key, 1, REPLICAS_MAX)?;
                }
                "function_column.sequence_col" => def.sequence = Some(def.columns[def.position_named(&value)?].id),
                "sequence_lateness_seconds" => {
                    def.lateness_seconds = Some(parse_number(&value, &key, 0, i32::MAX as usize)?)
                }
                "change_retention" => {
                    let wrong = || Error::invalid("change_retention is a length of time, such as 0, 90s, 2h or 7d");
                    def.change_retention_seconds = Some(hearth_types::parse_seconds(&value).ok_or_else(wrong)?);
                }
                "partition.retention_count" => {
                    def.partitioning.retention_count = Some(parse_number(&value, &key, 1, PARTITIONS_MAX)?);
                }
                "storage_policy" => storage::set_policy(def, value),
                "zorder_columns" => storage::set_zorder(def, &value)?,
                "comment" => def.comment = value,
                "enable_unique_key_merge_on_write" | "light_schema_change" if value.eq_ignore_ascii_case("true") => {}
                "vector_index_type" => index_type = Some(value),
                "vector_index_params" => index_params = Some(value),
                "enable_vectorized_engine" if value.eq_ignore_ascii_case("true") => {}
                _ if key.starts_with("readiness.") => readiness::set(def, &key, &value)?,
                _ => match IGNORED.iter().find(|(keys, _)| keys.contains(&key.as_str())) {
                    Some((_, instead)) => self.warn(format!("Property '{key}' is ignored: {instead}")),
                    None if key.starts_with("dynamic_partition.") => dynamic.push((key, value)),
                    None => return Err(Error::unsupported(format_args!("The property '{}'", excerpt(&key, 80)))),
                },
            }
        }
        dynamic::set(def, dynamic)?;
        readiness::check_freshness(def)?;
        if index_type.is_none() && index_params.is_none() {
            return Ok(());
        }
        if let Some(index_type) = index_type {
            self.index_type(&index_type)?;
        }
        let template = index_params_spec(index_params.as_deref().unwrap_or_default())?;
        let vectors: Vec<_> = def.columns.iter().filter(|column| column.ty.is_vector()).collect();
        if vectors.is_empty() {
            return Err(Error::invalid("vector_index_type needs a vector column, such as FLOAT ARRAY"));
        }
        for column in vectors {
            if !indexes.iter().any(|index| column.is_named(&index.column)) && def.index_on(column.id).is_none() {
                let name = format!("idx_{}", column.name).chars().take(64).collect();
                indexes.push(IndexSpec { name, column: column.name.clone(), ..template.clone() });
            }
        }
        Ok(())
    }
}

/// Reads `nlist=100,metric=cosine`.
fn index_params_spec(params: &str) -> Result<IndexSpec> {
    let mut spec = IndexSpec::default();
    for param in params.split(',').map(str::trim).filter(|param| !param.is_empty()) {
        match param.split_once('=').map(|(key, value)| (key.trim().to_lowercase(), value)) {
            Some((key, value)) if key == "nlist" => spec.nlist = Some(parse_number(value, "nlist", 1, NLIST_MAX)?),
            Some((key, value)) if key == "metric" => spec.metric = Metric::parse(value)?,
            _ => {
                let param = excerpt(param, 80);
                return Err(Error::invalid(format_args!(
                    "vector_index_params takes nlist= and metric=, not '{param}'"
                )));
            }
        }
    }
    Ok(spec)
}
