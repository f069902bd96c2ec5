//! What CREATE TABLE and CREATE INDEX declare. A definition says nothing of the rows that a table holds.

use std::{collections::BTreeMap, sync::Arc};

use arrow::datatypes::{Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::{
    Code, Column, ColumnType, Error, FieldId, IndexId, Partition, Partitioning, Result, TableId, Version,
    limits::{COLUMNS_MAX, PARTITIONS_MAX, TABLETS_MAX},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableDef {
    pub id: TableId,
    /// The commit that last changed this definition.
    pub revision: Version,
    pub database: String,
    pub name: String,
    pub columns: Vec<Column>,
    /// The highest field id ever used.
    pub last_field: FieldId,
    /// The physical names of dropped columns, which are not used again.
    pub retired_names: Vec<String>,
    pub model: KeyModel,
    /// Segments are sorted by these columns.
    pub key: Vec<FieldId>,
    /// In a UNIQUE table, a row with a lower value here does not replace one with a higher.
    pub sequence: Option<FieldId>,
    /// How long a deleted row's sequence value still holds off late rows. `None` for the default.
    pub lateness_seconds: Option<u32>,
    /// How long the change feed reaches back. `None` for the default.
    pub change_retention_seconds: Option<u32>,
    pub partitioning: Partitioning,
    /// Under RANGE, in order. A table without a partition column has one, unbounded.
    pub partitions: Vec<Partition>,
    pub distribution: Distribution,
    pub buckets: u32,
    pub replication_num: u32,
    pub indexes: Vec<IndexDef>,
    /// The least value that AUTO_INCREMENT gives.
    pub auto_start: u64,
    pub comment: String,
    /// Set under ENGINE=STATE. The rows are then hashes in session state, and the table's one tablet stays empty.
    #[serde(default)]
    pub state: Option<StateDef>,
    /// For the partitions that name none of their own.
    pub storage_policy: Option<String>,
    /// The columns that cooled rows are clustered by. Without any, by time.
    pub zorder: Vec<FieldId>,
    #[serde(default)]
    pub readiness: Readiness,
}

/// What information_schema.table_readiness measures. A column that has since been dropped no longer counts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Readiness {
    pub time_column: Option<FieldId>,
    pub lag_seconds_max: Option<u32>,
    pub columns: Vec<FieldId>,
    pub critical_columns: Vec<FieldId>,
    /// Queries, by name.
    pub checks: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StateDef {
    pub key_prefix: String,
    pub ttl_seconds: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeyModel {
    /// The key only sorts.
    #[default]
    Duplicate,
    /// An INSERT replaces the row with its key.
    Unique,
    /// An INSERT of a key that is there is an error.
    Primary,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Distribution {
    Hash(Vec<FieldId>),
    #[default]
    Random,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Metric {
    #[default]
    L2,
    Cosine,
    InnerProduct,
}

impl Metric {
    /// Takes our names and Doris's.
    pub fn parse(name: &str) -> Result<Self> {
        match name.trim().to_ascii_lowercase().as_str() {
            "l2" | "l2_distance" => Ok(Self::L2),
            "cosine" | "cosine_distance" => Ok(Self::Cosine),
            "inner_product" => Ok(Self::InnerProduct),
            _ => Err(Error::invalid(format_args!("unknown metric '{name}'; use l2, cosine or inner_product"))),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::L2 => "l2",
            Self::Cosine => "cosine",
            Self::InnerProduct => "inner_product",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IndexDef {
    pub id: IndexId,
    pub name: String,
    pub field: FieldId,
    pub metric: Metric,
    /// Without one, the number of lists follows the size of the table.
    pub nlist: Option<u32>,
    pub dim: Option<u32>,
    pub comment: String,
}

impl TableDef {
    pub fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(self.columns.iter().map(Column::field).collect::<Vec<_>>()))
    }

    /// The schema of some declared or hidden columns.
    pub fn schema_of(&self, positions: &[usize]) -> SchemaRef {
        Arc::new(Schema::new(positions.iter().map(|&position| self.column_at(position).field()).collect::<Vec<_>>()))
    }

    pub fn stored_schema(&self) -> SchemaRef {
        Arc::new(Schema::new(self.stored_columns().map(Column::stored_field).collect::<Vec<_>>()))
    }

    pub fn engine(&self) -> &'static str {
        if self.state.is_some() { "STATE" } else { "OLAP" }
    }

    pub fn check_is_olap(&self, feature: &str) -> Result<()> {
        self.state.as_ref().map_or(Ok(()), |_| Err(Error::unsupported(format_args!("{feature} a STATE table"))))
    }

    pub fn is_keyed(&self) -> bool {
        self.model != KeyModel::Duplicate
    }

    pub fn auto_column(&self) -> Option<usize> {
        self.columns.iter().position(|column| column.is_auto_increment)
    }

    /// Gives the column ids and a physical name that the table has never used.
    pub fn insert_column(&mut self, position: usize, mut column: Column) -> Result<()> {
        if self.position_named(&column.name).is_ok() {
            return Err(Error::coded(Code::DUPLICATE_COLUMN, format_args!("Duplicate column name '{}'", column.name)));
        }
        if self.columns.len() == COLUMNS_MAX {
            return Err(Error::invalid(format_args!("A table has at most {COLUMNS_MAX} columns")));
        }
        column.id = FieldId(self.last_field.0 + 1);
        self.last_field = FieldId(column.id.0 + u32::from(column.ty.arrow().is_nested()));
        let used = || self.columns.iter().map(|other| &other.physical_name).chain(&self.retired_names);
        while used().any(|name| name.to_lowercase() == column.physical_name.to_lowercase()) {
            column.physical_name = format!("{}_{}", column.physical_name, column.id);
        }
        self.columns.insert(position, column);
        Ok(())
    }

    /// All that a backend needs. There can be thousands of partitions.
    pub fn without_partitions(&self) -> Self {
        Self {
            partitions: Vec::new(),
            partitioning: Partitioning::default(),
            retired_names: Vec::new(),
            database: self.database.clone(),
            name: self.name.clone(),
            columns: self.columns.clone(),
            key: self.key.clone(),
            distribution: self.distribution.clone(),
            indexes: self.indexes.clone(),
            comment: String::new(),
            state: None,
            storage_policy: None,
            zorder: Vec::new(),
            readiness: Readiness::default(),
            ..*self
        }
    }

    /// Panics on another table's id: ids come from this definition.
    pub fn position(&self, field: FieldId) -> usize {
        self.columns.iter().position(|column| column.id == field).expect("a field of this table")
    }

    pub fn column(&self, field: FieldId) -> &Column {
        &self.columns[self.position(field)]
    }

    /// Those that the table still has, each once.
    pub fn columns_among<'a>(&'a self, fields: &'a [FieldId]) -> impl Iterator<Item = &'a Column> {
        self.columns.iter().filter(|column| fields.contains(&column.id))
    }

    pub fn declares_readiness(&self) -> bool {
        !self.readiness_properties().is_empty()
    }

    /// As they would be written to declare the same again.
    pub fn readiness_properties(&self) -> Vec<(String, String)> {
        let declared = &self.readiness;
        let names = |fields| self.columns_among(fields).map(|column| &column.name[..]).collect::<Vec<_>>().join(",");
        let time_column = names(declared.time_column.as_slice());
        let lag = declared.lag_seconds_max.filter(|_| !time_column.is_empty()).map(|seconds| format!("{seconds}s"));
        let fixed = [
            ("time_column", time_column),
            ("max_lag", lag.unwrap_or_default()),
            ("columns", names(&declared.columns)),
            ("critical_columns", names(&declared.critical_columns)),
        ];
        let fixed = fixed.into_iter().filter(|(_, value)| !value.is_empty());
        let checks = declared.checks.iter().map(|(name, sql)| (format!("readiness.check.{name}"), sql.clone()));
        fixed.map(|(key, value)| (format!("readiness.{key}"), value)).chain(checks).collect()
    }

    pub fn position_named(&self, name: &str) -> Result<usize> {
        self.columns.iter().position(|column| column.is_named(name)).ok_or_else(|| {
            Error::coded(Code::UNKNOWN_COLUMN, format_args!("Unknown column '{name}' in table '{}'", self.name))
        })
    }

    pub fn index_on(&self, field: FieldId) -> Option<&IndexDef> {
        self.indexes.iter().find(|index| index.field == field)
    }

    pub fn index_named(&self, name: &str) -> Result<&IndexDef> {
        self.indexes.iter().find(|index| index.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            Error::coded(Code::UNKNOWN_INDEX, format_args!("Table '{}' has no index '{name}'", self.name))
        })
    }

    /// The dimension that the column's type or its index states.
    pub fn declared_dim(&self, field: FieldId) -> Option<u32> {
        match self.column(field).ty {
            ColumnType::Vector(Some(dim)) => Some(dim),
            _ => self.index_on(field)?.dim,
        }
    }

    pub fn partition_named(&self, name: &str) -> Result<&Partition> {
        self.partitions.iter().find(|partition| partition.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            Error::coded(Code::UNKNOWN_PARTITION, format_args!("Table '{}' has no partition '{name}'", self.name))
        })
    }

    /// Refuses a partition that would share a name or a value with another.
    pub fn insert_partition(&mut self, new: Partition) -> Result<()> {
        if self.partitions.iter().any(|other| other.name.eq_ignore_ascii_case(&new.name)) {
            return Err(Error::coded(Code::PARTITION_EXISTS, format_args!("Duplicate partition name '{}'", new.name)));
        }
        if self.partitions.len() == PARTITIONS_MAX || (self.partitions.len() + 1) * self.buckets as usize > TABLETS_MAX
        {
            let limits = format!("{PARTITIONS_MAX} partitions, and {TABLETS_MAX} partitions times buckets");
            return Err(Error::invalid(format_args!("A table has at most {limits}")));
        }
        let is_below = |a: &Partition, b: &Partition| a.upper.is_some() && a.upper <= b.lower;
        let overlaps = |other: &&Partition| match self.partitioning.is_list {
            true => other.values.iter().any(|value| new.values.contains(value)),
            false => !is_below(other, &new) && !is_below(&new, other),
        };
        if let Some(other) = self.partitions.iter().find(overlaps) {
            return Err(Error::invalid(format_args!("Partition '{}' overlaps partition '{}'", new.name, other.name)));
        }
        let position = self.partitions.partition_point(|other| self.partitioning.is_list || is_below(other, &new));
        self.partitions.insert(position, new);
        Ok(())
    }

    /// The position of the RANGE partition that holds `value`.
    pub fn partition_of(&self, value: Option<i64>) -> Option<usize> {
        let position =
            self.partitions.partition_point(|partition| partition.upper.is_some() && partition.upper <= value);
        self.partitions.get(position).filter(|partition| partition.lower <= value).map(|_| position)
    }
}
