//! A table as the statement that would create it again. SQLAlchemy parses this by line: each column starts with two
//! spaces and a backtick, and the options start with `) `.

use hearth_catalog::{Table, View};
use hearth_query::{
    rows::bound_text,
    statement::{dynamic_properties, key_clause},
    text::{quote_name, quote_string},
};
use hearth_types::{
    Column, ColumnDefault, Distribution, FieldId, IndexDef, KeyModel, ListValue, Metric, Partition, TableDef,
};

fn comment(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!(" COMMENT {}", quote_string(text)) }
}

fn column(column: &Column) -> String {
    let null = if column.nullable { "NULL" } else { "NOT NULL" };
    let default = match &column.default {
        None => String::new(),
        Some(ColumnDefault::Literal(text)) => format!(" DEFAULT {}", quote_string(text)),
        Some(ColumnDefault::CurrentTimestamp) => " DEFAULT CURRENT_TIMESTAMP".into(),
    };
    let on_update = if column.updates_to_now { " ON UPDATE CURRENT_TIMESTAMP" } else { "" };
    let auto = if column.is_auto_increment { " AUTO_INCREMENT" } else { "" };
    format!("  {} {} {null}{default}{on_update}{auto}{}", quote_name(&column.name), column.ty, comment(&column.comment))
}

pub(super) fn index_properties(table: &Table, index: &IndexDef) -> String {
    let metric = if index.metric == Metric::L2 { "l2_distance" } else { index.metric.name() };
    let mut properties = vec![("index_type", "IVF_FLAT".to_owned()), ("metric_type", metric.to_owned())];
    properties.extend(table.fixed_dim(index.field).map(|dim| ("dim", dim.to_string())));
    properties.extend(index.nlist.map(|nlist| ("nlist", nlist.to_string())));
    let properties: Vec<_> = properties.iter().map(|(key, value)| format!("\"{key}\" = \"{value}\"")).collect();
    format!("({})", properties.join(", "))
}

pub(super) fn create_table(table: &Table) -> String {
    let def = &table.def;
    let names = |fields: &[FieldId]| {
        fields.iter().map(|&field| quote_name(&def.column(field).name)).collect::<Vec<_>>().join(", ")
    };
    let index = |index: &IndexDef| {
        let (name, column, properties) =
            (quote_name(&index.name), names(&[index.field]), index_properties(table, index));
        format!("  INDEX {name} ({column}) USING ANN PROPERTIES{properties}{}", comment(&index.comment))
    };
    let primary_key = (def.model == KeyModel::Primary).then(|| format!("  PRIMARY KEY ({})", names(&def.key)));
    let elements: Vec<_> =
        def.columns.iter().map(column).chain(primary_key).chain(def.indexes.iter().map(index)).collect();
    let mut lines =
        vec![format!("CREATE TABLE {} (\n{}\n) ENGINE={}", quote_name(&def.name), elements.join(",\n"), def.engine())];
    if def.auto_start > 1 {
        lines[0].push_str(&format!(" AUTO_INCREMENT={}", def.auto_start));
    }
    if !def.key.is_empty() && def.model != KeyModel::Primary {
        lines.push(format!("{}({})", key_clause(def.model), names(&def.key)));
    }
    if !def.comment.is_empty() {
        lines.push(format!("COMMENT {}", quote_string(&def.comment)));
    }
    let rules = &def.partitioning;
    if !rules.columns.is_empty() {
        let (auto, kind) = (if rules.is_auto { "AUTO " } else { "" }, if rules.is_list { "LIST" } else { "RANGE" });
        let columns = names(&rules.columns);
        let by = rules.auto_unit.map_or(columns.clone(), |unit| format!("date_trunc({columns}, '{}')", unit.name()));
        let mut below = None;
        let partition = |partition: &Partition| {
            let follows_on = std::mem::replace(&mut below, partition.upper) == partition.lower;
            let policy =
                partition.storage_policy.iter().map(|name| format!(" (\"storage_policy\" = {})", quote_string(name)));
            let (name, policy) = (quote_name(&partition.name), policy.collect::<String>());
            format!("PARTITION {name} VALUES {}{policy}", values(def, partition, follows_on))
        };
        let partitions: Vec<_> = def.partitions.iter().map(partition).collect();
        lines.push(format!("{auto}PARTITION BY {kind}({by})\n({})", partitions.join(",\n")));
    }
    if let Some(state) = &def.state {
        let ttl = state.ttl_seconds.map(|seconds| format!(", \"ttl\" = \"{seconds}s\"")).unwrap_or_default();
        lines.push(format!("PROPERTIES (\"key_prefix\" = {}{ttl})", quote_string(&state.key_prefix)));
        return lines.join("\n");
    }
    lines.push(match &def.distribution {
        Distribution::Hash(fields) => format!("DISTRIBUTED BY HASH({}) BUCKETS {}", names(fields), def.buckets),
        Distribution::Random => format!("DISTRIBUTED BY RANDOM BUCKETS {}", def.buckets),
    });
    let mut properties = vec![("replication_num".to_owned(), def.replication_num.to_string())];
    let zorder: Vec<_> = def.zorder.iter().map(|&field| def.column(field).name.as_str()).collect();
    let optional = [
        ("function_column.sequence_col", def.sequence.map(|field| def.column(field).name.clone())),
        ("sequence_lateness_seconds", def.lateness_seconds.map(|seconds| seconds.to_string())),
        ("change_retention", def.change_retention_seconds.map(|seconds| seconds.to_string())),
        ("partition.retention_count", rules.retention_count.map(|count| count.to_string())),
        ("storage_policy", def.storage_policy.clone()),
        ("zorder_columns", Some(zorder.join(",")).filter(|names| !names.is_empty())),
    ];
    properties.extend(optional.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))));
    properties.extend(rules.dynamic.iter().flat_map(dynamic_properties));
    properties.extend(def.readiness_properties());
    let property = |(key, value): &(String, String)| {
        format!("\"{key}\" = \"{}\"", value.replace('\\', "\\\\").replace('"', "\"\""))
    };
    lines.push(format!("PROPERTIES ({})", properties.iter().map(property).collect::<Vec<_>>().join(", ")));
    lines.join("\n")
}

/// The values of a LIST partition, as they are written after IN.
pub(super) fn listed(partition: &Partition) -> String {
    let value = |value: &ListValue| {
        let parts: Vec<_> =
            value.texts.iter().map(|text| text.as_deref().map_or("NULL".into(), quote_string)).collect();
        if let [only] = &parts[..] { only.clone() } else { format!("({})", parts.join(", ")) }
    };
    format!("({})", partition.values.iter().map(value).collect::<Vec<_>>().join(", "))
}

/// LESS THAN only says it all when the partition starts where the one before it ends.
fn values(def: &TableDef, partition: &Partition, follows_on: bool) -> String {
    let Some(field) = def.partitioning.range_column() else { return format!("IN {}", listed(partition)) };
    let bound = |bound: Option<i64>, open: &str| {
        bound.map_or(open.into(), |bound| format!("(\"{}\")", bound_text(def.column(field).ty, bound)))
    };
    let upper = bound(partition.upper, "MAXVALUE");
    if follows_on { format!("LESS THAN {upper}") } else { format!("[{}, {upper})", bound(partition.lower, "MINVALUE")) }
}

pub(super) fn create_view(name: &str, view: &View) -> String {
    let columns: Vec<_> = view.columns.iter().map(|name| quote_name(name)).collect();
    format!("CREATE VIEW {} ({}) AS {}", quote_name(name), columns.join(", "), view.sql)
}
