//! information_schema, made from the statement's snapshot each time that it is read. A table of things that Hearth
//! lacks is empty, and a column that it keeps no record for is NULL.

macro_rules! row {
    ($($column:ident: $value:expr),* $(,)?) => {
        vec![$((stringify!($column), Cell::from($value))),*]
    };
}

mod activity;
mod gathered;
mod readiness;
mod shapes;

use arrow::{array::RecordBatch, compute::cast};
use chrono::DateTime;
use hearth_catalog::{Catalog, Table};
use hearth_query::{
    plan::INFORMATION_SCHEMA,
    rows::bound_text,
    text::{excerpt, quote_name},
};
use hearth_types::{Code, Column, ColumnType, Error, FieldId, Partition, Result, Tablet, limits::STRING_BYTES_MAX};

use self::{gathered::GATHERED, shapes::SHAPES};
use super::{
    Run,
    listing::{Cell, array},
    show::{default_of, extra_of, yes_or_no},
};

const CHARSET: &str = "utf8mb4";
const COLLATION: &str = "utf8mb4_bin";

/// Values by column. The others are NULL.
type Row = Vec<(&'static str, Cell)>;

pub(super) fn names() -> impl Iterator<Item = String> {
    SHAPES.iter().map(|(name, _)| name.to_uppercase())
}

pub(super) fn columns(table: &str) -> Result<Vec<Column>> {
    let unknown = || {
        Error::coded(
            Code::UNKNOWN_TABLE,
            format_args!("Table '{INFORMATION_SCHEMA}.{}' doesn't exist", excerpt(table, 80)),
        )
    };
    let (_, shape) = SHAPES.iter().find(|(name, _)| *name == table).ok_or_else(unknown)?;
    let column = |(word, id): (&str, u32)| {
        let ty = match word.as_bytes()[0] {
            b'#' => ColumnType::BigInt,
            b'%' => ColumnType::Double,
            b'@' => ColumnType::DateTime(0),
            _ => ColumnType::Text,
        };
        let name = word.trim_start_matches(['#', '%', '@']).to_uppercase();
        Column::new(FieldId(id), name, ty)
    };
    Ok(shape.split(' ').zip(1..).map(column).collect())
}

/// Fractions and times are given as text.
fn batch(table: &str, rows: &[Row]) -> Result<RecordBatch> {
    let values = |column: Column| {
        let name = column.name.to_lowercase();
        let cells =
            rows.iter().map(|row| row.iter().find(|(known, _)| *known == name).map_or(&Cell::Null, |(_, cell)| cell));
        let values = cast(&array(cells, column.ty.is_integer()), &column.ty.arrow())?;
        Ok((name, values, true))
    };
    Ok(RecordBatch::try_from_iter_with_nullable(columns(table)?.into_iter().map(values).collect::<Result<Vec<_>>>()?)?)
}

fn time_cell(unix_micros: i64) -> Cell {
    DateTime::from_timestamp_micros(unix_micros).map_or(Cell::Null, |time| time.naive_utc().to_string().into())
}

impl Run {
    pub(super) fn information_schema(&self, table: &str, catalog: &Catalog) -> Result<RecordBatch> {
        if GATHERED.contains(&table) {
            self.gathered(table, catalog)
        } else {
            batch(table, &self.rows(table, catalog)?)
        }
    }

    fn rows(&self, table: &str, catalog: &Catalog) -> Result<Vec<Row>> {
        let of_tables = |rows: fn(&Table) -> Vec<Row>| -> Vec<Row> {
            let tables = catalog.databases.values().flat_map(|database| database.tables.values());
            let tables = tables.filter_map(|id| catalog.tables.get(id));
            tables.flat_map(|table| in_table(&table.def.database, &table.def.name, rows(table))).collect()
        };
        let views = || {
            let databases = catalog.databases.iter();
            databases.flat_map(|(database, all)| {
                all.views.iter().map(move |(name, view)| (database.as_str(), name.as_str(), view))
            })
        };
        Ok(match table {
            "views" => {
                let row = |sql: &str| row![view_definition: sql, check_option: "NONE", is_updatable: "NO", security_type: "INVOKER"];
                views().flat_map(|(database, name, view)| in_table(database, name, vec![row(&view.sql)])).collect()
            }
            "key_column_usage" => of_tables(key_rows),
            "table_constraints" => of_tables(|table| key_rows(table).into_iter().take(1).collect()),
            "schemata" => {
                let names = catalog.databases.keys().map(String::as_str).chain([INFORMATION_SCHEMA]);
                let row = |name| {
                    row![
                        catalog_name: "def", schema_name: name, default_character_set_name: CHARSET,
                        default_collation_name: COLLATION, default_encryption: "NO",
                    ]
                };
                names.map(row).collect()
            }
            "tables" => {
                let own = |name: String| {
                    in_table(INFORMATION_SCHEMA, &name, vec![row![table_type: "SYSTEM VIEW", table_comment: ""]])
                };
                let view = |(database, name, _)| {
                    in_table(database, name, vec![row![table_type: "VIEW", table_comment: "VIEW"]])
                };
                of_tables(|table| vec![table_row(table)])
                    .into_iter()
                    .chain(views().flat_map(view))
                    .chain(names().flat_map(own))
                    .collect()
            }
            "columns" => {
                let mut rows = of_tables(|table| {
                    column_rows(&table.def.columns, if table.def.is_keyed() { &table.def.key } else { &[] })
                });
                for (database, name, view) in views() {
                    // As in MySQL, a view whose tables are gone has no columns.
                    rows.extend(in_table(
                        database,
                        name,
                        column_rows(&self.view_columns(catalog, view).unwrap_or_default(), &[]),
                    ));
                }
                for name in names() {
                    rows.extend(in_table(INFORMATION_SCHEMA, &name, column_rows(&columns(&name.to_lowercase())?, &[])));
                }
                rows
            }
            "partitions" => of_tables(|table| {
                table
                    .def
                    .partitions
                    .iter()
                    .zip(1..)
                    .map(|(partition, position)| partition_row(table, partition, position))
                    .collect()
            }),
            "statistics" => of_tables(|table| key_rows(table).into_iter().chain(index_rows(table)).collect()),
            "character_sets" => vec![
                row![character_set_name: "binary", default_collate_name: "binary", description: "Bytes", maxlen: 1],
                row![character_set_name: CHARSET, default_collate_name: COLLATION, description: "UTF-8", maxlen: 4],
            ],
            "collations" | "collation_character_set_applicability" => {
                let row = |(name, charset, id): (&str, &str, u64)| {
                    row![
                        collation_name: name, character_set_name: charset, id: id, is_default: "Yes",
                        is_compiled: "Yes", sortlen: 1, pad_attribute: "NO PAD",
                    ]
                };
                [("binary", "binary", 63), (COLLATION, CHARSET, 46)].map(row).into()
            }
            "engines" => vec![
                row![
                    engine: "OLAP", support: "DEFAULT", comment: "Columnar tables with vector indexes",
                    transactions: "YES", xa: "NO", savepoints: "YES",
                ],
                row![
                    engine: "STATE", support: "YES", comment: "Hashes in session state", transactions: "YES",
                    xa: "NO", savepoints: "YES",
                ],
            ],
            _ => Vec::new(),
        })
    }
}

fn in_table(database: &str, table: &str, mut rows: Vec<Row>) -> Vec<Row> {
    rows.iter_mut().for_each(|row| row.extend(row![table_catalog: "def", table_schema: database, table_name: table]));
    rows
}

fn sizes<'a>(tablets: impl Iterator<Item = &'a std::sync::Arc<Tablet>>) -> Row {
    let (mut rows, mut bytes, mut index_bytes) = (0, 0, 0);
    for tablet in tablets {
        rows += tablet.rows();
        bytes += tablet.tail_bytes + tablet.segments.iter().map(|segment| segment.file.bytes).sum::<u64>();
        index_bytes +=
            tablet.segments.iter().flat_map(|segment| &segment.indexes).map(|lists| lists.file.bytes).sum::<u64>();
    }
    row![table_rows: rows, avg_row_length: bytes / rows.max(1), data_length: bytes, index_length: index_bytes]
}

fn table_row(table: &Table) -> Row {
    let mut row = row![
        table_type: "BASE TABLE", engine: table.def.engine(),
        table_collation: COLLATION, table_comment: table.def.comment.as_str(),
        create_options: if table.def.partitioning.columns.is_empty() { "" } else { "partitioned" },
    ];
    row.extend(sizes(table.tablets.values()));
    row
}

fn partition_row(table: &Table, partition: &Partition, position: u64) -> Row {
    let mut row = sizes(table.tablets_of(partition));
    let (def, rules) = (&table.def, &table.def.partitioning);
    if !rules.columns.is_empty() {
        let names: Vec<_> = rules.columns.iter().map(|&field| quote_name(&def.column(field).name)).collect();
        let upper = |field| partition.upper.map_or("MAXVALUE".into(), |upper| bound_text(def.column(field).ty, upper));
        row.extend(row![
            partition_name: partition.name.as_str(), partition_ordinal_position: position, partition_comment: "",
            partition_method: if rules.is_list { "LIST" } else { "RANGE" }, partition_expression: names.join(","),
            partition_description: rules.range_column().map_or_else(|| super::definition::listed(partition), upper),
        ]);
    }
    row
}

fn column_rows(columns: &[Column], key: &[FieldId]) -> Vec<Row> {
    let row = |(column, position): (&Column, u64)| {
        let full = if column.ty == ColumnType::Boolean { "tinyint(1)".into() } else { column.ty.to_string() };
        let mut row = row![
            column_name: column.name.as_str(), ordinal_position: position, column_default: default_of(column),
            is_nullable: yes_or_no(column.nullable), data_type: full.split(['(', '<']).next().unwrap_or_default(),
            column_type: full.as_str(), column_key: if key.contains(&column.id) { "PRI" } else { "" },
            extra: extra_of(column), privileges: "select,insert",
            column_comment: column.comment.as_str(), generation_expression: "",
        ];
        let exact = |digits: u8, scale: u8| row![numeric_precision: u64::from(digits), numeric_scale: u64::from(scale)];
        let text = |chars: u64, bytes: u64| {
            row![
                character_maximum_length: chars, character_octet_length: bytes, character_set_name: CHARSET,
                collation_name: COLLATION,
            ]
        };
        row.extend(match column.ty {
            ColumnType::Boolean | ColumnType::TinyInt => exact(3, 0),
            ColumnType::SmallInt => exact(5, 0),
            ColumnType::Int => exact(10, 0),
            ColumnType::BigInt => exact(19, 0),
            ColumnType::Decimal { precision, scale } => exact(precision, scale),
            ColumnType::Float => row![numeric_precision: 12],
            ColumnType::Double => row![numeric_precision: 22],
            ColumnType::Varchar(chars) => text(chars.into(), u64::from(chars) * 4),
            ColumnType::Text => text(STRING_BYTES_MAX as u64, STRING_BYTES_MAX as u64),
            ColumnType::DateTime(digits) => row![datetime_precision: u64::from(digits)],
            _ => Vec::new(),
        });
        row
    };
    columns.iter().zip(1..).map(row).collect()
}

/// One for each column of a PRIMARY or UNIQUE key, with what each of the tables about keys says of it.
fn key_rows(table: &Table) -> Vec<Row> {
    let def = &table.def;
    let row = |(&field, position): (&FieldId, u64)| {
        let column = def.column(field);
        row![
            constraint_catalog: "def", constraint_schema: def.database.as_str(), constraint_name: "PRIMARY",
            constraint_type: "PRIMARY KEY", enforced: "YES", column_name: column.name.as_str(),
            ordinal_position: position, non_unique: 0, index_schema: def.database.as_str(), index_name: "PRIMARY",
            seq_in_index: position, collation: "A", nullable: if column.nullable { "YES" } else { "" },
            index_type: "SORTED", comment: "", index_comment: "", is_visible: "YES",
        ]
    };
    def.key.iter().filter(|_| def.is_keyed()).zip(1..).map(row).collect()
}

fn index_rows(table: &Table) -> Vec<Row> {
    let row = |index: &hearth_types::IndexDef| {
        let column = table.def.column(index.field);
        row![
            non_unique: 1, index_schema: table.def.database.as_str(), index_name: index.name.as_str(), seq_in_index: 1,
            column_name: column.name.as_str(), nullable: if column.nullable { "YES" } else { "" }, index_type: "ANN",
            comment: "", index_comment: index.comment.as_str(), is_visible: "YES",
        ]
    };
    table.def.indexes.iter().map(row).collect()
}
