//! The tables and views that a user may read, described in few words for a model. What is empty is left out.

use std::{collections::BTreeMap, ops::Not, sync::Arc};

use hearth_catalog::{Table, View};
use hearth_query::{
    plan::Scope,
    rows::bound_text,
    statement::{column_type_of, parse_query},
    text::{excerpt, quote_name},
};
use hearth_types::{Column, ColumnType, FieldId, IndexDef, KeyModel, Result, TableDef, tier::Tier};
use serde::Serialize;

use crate::{Session, statements::Run};

const TABLES_MAX: usize = 500;
/// Of all the tables together. The last one described may pass it.
const COLUMNS_MAX: usize = 10_000;
const COMMENT_CHARS_MAX: usize = 500;
const FILTERED_MAX: usize = 5;

#[derive(Default, Serialize)]
pub struct Sketches {
    pub tables: Vec<TableSketch>,
    /// There are more, and a narrower request would show them.
    #[serde(skip_serializing_if = "Not::not")]
    truncated: bool,
}

#[derive(Default, Serialize)]
pub struct TableSketch {
    pub database: String,
    pub name: String,
    kind: &'static str,
    #[serde(skip_serializing_if = "String::is_empty")]
    comment: String,
    pub columns: Vec<ColumnSketch>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unique_key: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    sort_key: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    partitioning: Option<PartitionSketch>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    vector_indexes: Vec<IndexSketch>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    most_filtered: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    approximate_rows: Option<u64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    tier_bytes: BTreeMap<&'static str, u64>,
}

#[derive(Serialize)]
pub struct ColumnSketch {
    pub name: String,
    #[serde(rename = "type")]
    ty: String,
    #[serde(skip_serializing_if = "Not::not")]
    not_null: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    comment: String,
    #[serde(skip)]
    pub is_vector: bool,
}

#[derive(Serialize)]
struct PartitionSketch {
    by: &'static str,
    columns: Vec<String>,
    partitions: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    from: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    before: Option<String>,
}

#[derive(Serialize)]
struct IndexSketch {
    name: String,
    column: String,
    metric: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    dimension: Option<u32>,
    indexed_rows: u64,
}

pub(super) fn bytes_in(table: &Table, tier: Tier) -> u64 {
    let segments = table.segments().filter(|(_, segment)| segment.tier() == tier);
    let tails = table.tablets.values().filter(|_| tier == Tier::Hot).map(|tablet| tablet.tail_bytes);
    segments.map(|(_, segment)| segment.file.bytes).chain(tails).sum()
}

pub(super) fn indexed_rows(table: &Table, index: &IndexDef) -> u64 {
    let indexed = table.segments().filter(|(_, segment)| segment.index(index.id).is_some());
    indexed.map(|(_, segment)| u64::from(segment.rows)).sum()
}

fn column(name: &str, ty: ColumnType, nullable: bool, comment: &str) -> ColumnSketch {
    let comment = excerpt(comment, COMMENT_CHARS_MAX).into_owned();
    ColumnSketch { name: name.to_owned(), ty: ty.to_string(), not_null: !nullable, comment, is_vector: ty.is_vector() }
}

fn names(def: &TableDef, fields: &[FieldId]) -> Vec<String> {
    fields.iter().map(|&field| def.column(field).name.clone()).collect()
}

fn partitioning(def: &TableDef) -> Option<PartitionSketch> {
    let rules = &def.partitioning;
    let text = |bound: Option<i64>| Some(bound_text(def.column(rules.range_column()?).ty, bound?));
    (!rules.columns.is_empty()).then(|| PartitionSketch {
        by: if rules.is_list { "list" } else { "range" },
        columns: names(def, &rules.columns),
        partitions: def.partitions.len(),
        from: def.partitions.first().and_then(|first| text(first.lower)),
        before: def.partitions.last().and_then(|last| text(last.upper)),
    })
}

impl Session {
    /// Those of one database or of all, and with one name or any.
    pub async fn sketches(&self, database: Option<String>, table: Option<String>) -> Result<Sketches> {
        let (run, _running) = (self.new_run(), self.node().begin_statement()?);
        self.node().threads.spawn(async move { run.sketches(database, table).await }).await?
    }
}

impl Run {
    async fn sketches(&self, only_database: Option<String>, only_table: Option<String>) -> Result<Sketches> {
        let (scope, mut all, mut columns) = (self.scope().await?, Sketches::default(), 0);
        let is_wanted = |only: &Option<String>, name: &String| only.as_ref().is_none_or(|only| only == name);
        for (database, contents) in scope.catalog.databases.iter().filter(|(name, _)| is_wanted(&only_database, name)) {
            for name in contents.tables.keys().chain(contents.views.keys()).filter(|name| is_wanted(&only_table, name))
            {
                let Some(sketch) = self.sketch(&scope, database, name, contents.views.get(name).map(Arc::as_ref))
                else {
                    continue;
                };
                all.truncated = all.tables.len() == TABLES_MAX || columns >= COLUMNS_MAX;
                if all.truncated {
                    return Ok(all);
                }
                columns += sketch.columns.len();
                all.tables.push(TableSketch { database: database.clone(), name: name.clone(), ..sketch });
                tokio::task::yield_now().await;
            }
        }
        Ok(all)
    }

    /// `None` for what the user could not select from.
    fn sketch(&self, scope: &Scope, database: &str, name: &str, view: Option<&View>) -> Option<TableSketch> {
        let sql = format!("SELECT 1 FROM {}.{}", quote_name(database), quote_name(name));
        self.node.engine.describe(&sql, parse_query(&sql).ok()?, scope).ok()?;
        if let Some(view) = view {
            let results = self.node.engine.describe_view(view, scope).ok()?;
            let columns = results.iter().map(|result| {
                column(&result.label, column_type_of(result).unwrap_or(ColumnType::Text), result.nullable, "")
            });
            return Some(TableSketch { kind: "view", columns: columns.collect(), ..TableSketch::default() });
        }
        let table = scope.catalog.table(database, name).ok()?;
        let (def, key) = (&table.def, names(&table.def, &table.def.key));
        let (unique_key, sort_key) =
            if def.model == KeyModel::Duplicate { (Vec::new(), key) } else { (key, Vec::new()) };
        let index = |index: &IndexDef| IndexSketch {
            name: index.name.clone(),
            column: def.column(index.field).name.clone(),
            metric: index.metric.name(),
            dimension: table.fixed_dim(index.field),
            indexed_rows: indexed_rows(table, index),
        };
        let tiers = Tier::ALL.into_iter().map(|tier| (tier.name(), bytes_in(table, tier)));
        Some(TableSketch {
            kind: if def.state.is_some() { "state" } else { "table" },
            comment: excerpt(&def.comment, COMMENT_CHARS_MAX).into_owned(),
            columns: def.columns.iter().map(|it: &Column| column(&it.name, it.ty, it.nullable, &it.comment)).collect(),
            unique_key,
            sort_key,
            partitioning: partitioning(def),
            vector_indexes: def.indexes.iter().map(index).collect(),
            most_filtered: self.node.processes.filters.ranking(def).into_iter().take(FILTERED_MAX).collect(),
            approximate_rows: def.state.is_none().then(|| table.rows()),
            tier_bytes: tiers.filter(|(_, bytes)| *bytes > 0).collect(),
            ..TableSketch::default()
        })
    }
}
