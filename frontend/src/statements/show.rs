//! SHOW and DESCRIBE. Clients read these by position, so columns are only ever added at the end.

use std::sync::Arc;

use arrow::{
    array::RecordBatch,
    compute::concat_batches,
    datatypes::{Field, Schema},
};
use futures::TryStreamExt;
use hearth_catalog::{Catalog, Database, Table, View};
use hearth_query::{
    plan::{INFORMATION_SCHEMA, ResultColumn, Variables},
    rows::bound_text,
    statement::{Show, column_type_of, parse_query},
    text::{quote_name, quote_string},
};
use hearth_types::{
    Code, Column, ColumnDefault, ColumnType, Distribution, Error, FieldId, IndexDef, KeyModel, Partition, Result,
    tier::Tier,
};

use super::{
    Run, accounts, definition,
    listing::{Cell, table},
    set::text,
    storage,
    storage_properties::time_text,
};
use crate::{Outcome, maintenance::Rules, variables};

pub(super) fn default_of(column: &Column) -> Cell {
    match &column.default {
        None => Cell::Null,
        Some(ColumnDefault::Literal(text)) => text.as_str().into(),
        Some(ColumnDefault::CurrentTimestamp) => "CURRENT_TIMESTAMP".into(),
    }
}

pub(super) fn extra_of(column: &Column) -> Cell {
    match (column.is_auto_increment, column.updates_to_now) {
        (true, _) => "auto_increment",
        (_, true) => "on update CURRENT_TIMESTAMP",
        _ => "",
    }
    .into()
}

pub(super) fn yes_or_no(yes: bool) -> Cell {
    if yes { "YES" } else { "NO" }.into()
}

impl Run {
    pub(super) async fn show(&mut self, show: Show) -> Result<Outcome> {
        let Show::Filtered { show, like, query } = show else { return self.show_all(show).await };
        let is_by_exact_name = matches!(*show, Show::Databases | Show::Tables { .. } | Show::TableStatus { .. });
        let Outcome::Rows { columns, batches } = self.show_all(*show).await? else { return Ok(Outcome::DONE) };
        let fields =
            columns.iter().map(|column| Field::new(column.label.to_lowercase(), column.data_type.clone(), true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let mut rows = concat_batches(&schema, &batches.try_collect::<Vec<RecordBatch>>().await?)?;
        if let Some(pattern) = like {
            rows = super::listing::named_like(&rows, pattern, is_by_exact_name)?;
        }
        let Some(query) = query else { return Ok(Outcome::ready(columns, vec![rows])) };
        self.shown = Some(rows);
        let batches = self.node.engine.plan("", query, &self.scope().await?).await?.execute()?;
        Ok(Outcome::ready(columns, batches.try_collect().await?))
    }

    pub(super) fn view_columns(&self, catalog: &Catalog, view: &View) -> Result<Vec<Column>> {
        let results = self.node.engine.describe_view(view, &self.scope_of(Arc::new(catalog.clone())))?;
        let column = |(result, id): (&ResultColumn, u32)| {
            let ty = column_type_of(result).unwrap_or(ColumnType::Text);
            Column { nullable: result.nullable, ..Column::new(FieldId(id), result.label.clone(), ty) }
        };
        Ok(results.iter().zip(1..).map(column).collect())
    }

    /// The result of a query of our own.
    async fn listed(&self, sql: &str) -> Result<Outcome> {
        let planned = self.node.engine.plan(sql, parse_query(sql)?, &self.scope().await?).await?;
        Ok(Outcome::ready(planned.columns.clone(), planned.execute()?.try_collect().await?))
    }

    async fn show_all(&mut self, show: Show) -> Result<Outcome> {
        // What is about the session alone must not wait for a quorum.
        let is_local = matches!(show, Show::Variables { .. } | Show::Status | Show::Warnings { .. });
        let catalog = if is_local { self.node.machine.current() } else { self.node.snapshot().await? };
        let is_list = matches!(show, Show::Databases | Show::Tables { .. });
        let catalog = if is_list { self.seen(catalog)? } else { catalog };
        let existing = |stated: &Option<String>| match self.database(stated)? {
            name if name.eq_ignore_ascii_case(INFORMATION_SCHEMA) => Ok::<_, Error>(INFORMATION_SCHEMA.to_owned()),
            name => catalog.database(name).map(|_| name.to_owned()),
        };
        match show {
            Show::Databases => {
                let mut names: Vec<_> =
                    catalog.databases.keys().map(String::as_str).chain([INFORMATION_SCHEMA]).collect();
                names.sort_unstable();
                table(["Database"], names.into_iter().map(|name| [name.into()]))
            }
            Show::Tables { database, full } => {
                let database = existing(&database)?;
                let mut named: Vec<(String, &str)> = match database.as_str() {
                    INFORMATION_SCHEMA => {
                        super::information_schema::names().map(|name| (name, "SYSTEM VIEW")).collect()
                    }
                    name => {
                        let Database { tables, views } = catalog.database(name)?;
                        let tables = tables.keys().map(|name| (name.clone(), "BASE TABLE"));
                        tables.chain(views.keys().map(|name| (name.clone(), "VIEW"))).collect()
                    }
                };
                named.sort_unstable();
                let (label, named) = (format!("Tables_in_{database}"), named.into_iter());
                match full {
                    true => table([&label, "Table_type"], named.map(|(name, kind)| [name.into(), kind.into()])),
                    false => table([&label], named.map(|(name, _)| [name.into()])),
                }
            }
            Show::TableStatus { database } => {
                self.listed(&format!(
                    "{TABLE_STATUS} WHERE table_schema = {} ORDER BY 1",
                    quote_string(&existing(&database)?)
                ))
                .await
            }
            Show::Columns { table, full } if existing(&table.database)? == INFORMATION_SCHEMA => {
                columns(&super::information_schema::columns(&table.name.to_lowercase())?, |_| "NO", full)
            }
            Show::Columns { table, full }
                if let Some(view) = catalog.view(self.database(&table.database)?, &table.name) =>
            {
                columns(&self.view_columns(&catalog, view)?, |_| "NO", full)
            }
            Show::Columns { table, full } => {
                let def = &self.table(&catalog, &table)?.def;
                let mark = if def.model == KeyModel::Primary { "PRI" } else { "YES" };
                columns(&def.columns, |column| if def.key.contains(&column.id) { mark } else { "NO" }, full)
            }
            Show::CreateDatabase(name) => {
                let name = existing(&Some(name))?;
                let statement = format!("CREATE DATABASE {}", quote_name(&name));
                table(["Database", "Create Database"], [[name.into(), statement.into()]])
            }
            Show::CreateTable(name) if let Some(view) = catalog.view(self.database(&name.database)?, &name.name) => {
                let row =
                    [&name.name, &definition::create_view(&name.name, view), "utf8mb4", "utf8mb4_bin"].map(Cell::from);
                table(["View", "Create View", "character_set_client", "collation_connection"], [row])
            }
            Show::CreateTable(name) => {
                let stored = self.table(&catalog, &name)?;
                table(["Table", "Create Table"], [[name.name.as_str().into(), definition::create_table(stored).into()]])
            }
            Show::Resources => storage::show_resources(&catalog),
            Show::StoragePolicies => storage::show_policies(&catalog),
            Show::PolicyUsers(policy) => storage::show_policy_users(&catalog, policy.as_ref()),
            Show::Snapshots(resource) => self.show_snapshots(&resource).await,
            Show::Partitions(table) => partitions(&catalog, self.table(&catalog, &table)?),
            Show::Index(table) => indexes(self.table(&catalog, &table)?),
            Show::VectorIndex { table, name } => self.show_vector_index(&catalog, table, name),
            Show::Variables { global } => {
                let row = |name: &str| Ok([name.into(), text(self.variable(name, global)?).into()]);
                table(["Variable_name", "Value"], variables::names().into_iter().map(row).collect::<Result<Vec<_>>>()?)
            }
            Show::Status => {
                let row = |(name, value): (&str, u64)| [name.into(), value.to_string().into()];
                table(["Variable_name", "Value"], self.node.processes.status().map(row))
            }
            Show::Grants(name) => {
                accounts::show_grants(&catalog.accounts, name.as_deref().unwrap_or(&self.state.process.user))
            }
            Show::Users => accounts::show_users(&catalog.accounts),
            Show::Roles => accounts::show_roles(&catalog.accounts),
            Show::Warnings { only_errors, count } => {
                let warnings = self.state.warnings.iter().filter(|_| !only_errors);
                let warnings = warnings.map(|warning| ("Warning", warning.code, &warning.message));
                let all = warnings.chain(self.state.error.iter().map(|error| ("Error", error.code, &error.message)));
                if count {
                    let label = if only_errors { "@@session.error_count" } else { "@@session.warning_count" };
                    return table([label], [[Cell::Number(all.count() as u64)]]);
                }
                let rows =
                    all.map(|(level, code, text)| [level.into(), Cell::Number(code.0.into()), text.as_str().into()]);
                table(["Level", "Code", "Message"], rows)
            }
            Show::Listing(sql) => self.listed(sql).await,
            Show::Filtered { .. } => Err(Error::coded(Code::SYNTAX, "SHOW has one filter")),
        }
    }
}

const TABLE_STATUS: &str = "SELECT table_name Name, engine Engine, version Version, row_format Row_format, \
    table_rows `Rows`, avg_row_length Avg_row_length, data_length Data_length, max_data_length Max_data_length, \
    index_length Index_length, data_free Data_free, auto_increment `Auto_increment`, create_time Create_time, \
    update_time Update_time, check_time Check_time, table_collation `Collation`, checksum Checksum, \
    create_options Create_options, table_comment `Comment` FROM information_schema.tables";

fn columns(columns: &[Column], key: impl Fn(&Column) -> &'static str, full: bool) -> Result<Outcome> {
    let brief = |column: &Column| -> [Cell; 6] {
        let (name, ty) = (column.name.as_str().into(), column.ty.to_string().into());
        [name, ty, yes_or_no(column.nullable), key(column).into(), default_of(column), extra_of(column)]
    };
    if !full {
        return table(["Field", "Type", "Null", "Key", "Default", "Extra"], columns.iter().map(brief));
    }
    let rows = columns.iter().map(|column| {
        let [name, ty, null, key, default, extra] = brief(column);
        let collation = if column.ty.arrow().is_string() { "utf8mb4_bin".into() } else { Cell::Null };
        [name, ty, collation, null, key, default, extra, "select,insert".into(), column.comment.as_str().into()]
    });
    table(["Field", "Type", "Collation", "Null", "Key", "Default", "Extra", "Privileges", "Comment"], rows)
}

fn partitions(catalog: &Catalog, stored: &Table) -> Result<Outcome> {
    let def = &stored.def;
    let column = def.partitioning.range_column().map(|field| def.column(field));
    let names =
        |fields: &[FieldId]| fields.iter().map(|&field| def.column(field).name.as_str()).collect::<Vec<_>>().join(", ");
    let distribution = match &def.distribution {
        Distribution::Hash(fields) => names(fields),
        Distribution::Random => "RANDOM".into(),
    };
    let row = |partition: &Partition| {
        let range = column.map(|column| {
            let bound =
                |bound: Option<i64>, open: &str| bound.map_or(open.into(), |bound| bound_text(column.ty, bound));
            format!("[{}, {})", bound(partition.lower, "MINVALUE"), bound(partition.upper, "MAXVALUE"))
        });
        let tablets = || stored.tablets_of(partition);
        let segments = || tablets().flat_map(|tablet| &tablet.segments);
        let tail_versions = tablets().filter_map(|tablet| tablet.tail.back()).map(|piece| piece.version);
        let version = segments().map(|segment| segment.version).chain(tail_versions).max().unwrap_or_default();
        let bytes = segments().map(|segment| segment.file.bytes).chain(tablets().map(|tablet| tablet.tail_bytes));
        // Tombstones stay hot, and do not count.
        let with_rows = || segments().filter(|segment| segment.rows > segment.tombstones);
        let has = |tier: &Tier| {
            with_rows().any(|segment| segment.tier() == *tier)
                || *tier == Tier::Hot && (with_rows().next().is_none() || tablets().any(|tablet| tablet.tail_rows > 0))
        };
        let rules = Rules { catalog, table: stored, partition, now: 0 };
        let cools_at = with_rows().filter(|it| it.cooled.is_none()).filter_map(|segment| rules.cools_at(segment)).min();
        let remote_bytes = segments().filter(|segment| segment.cooled.is_some()).map(|segment| segment.file.bytes);
        [
            Cell::Number(partition.id.0),
            partition.name.as_str().into(),
            Cell::Number(version.0),
            Cell::Null,
            "NORMAL".into(),
            names(&def.partitioning.columns).into(),
            range
                .or_else(|| def.partitioning.is_list.then(|| definition::listed(partition)))
                .unwrap_or_default()
                .into(),
            distribution.as_str().into(),
            Cell::Number(def.buckets.into()),
            Cell::Number(def.replication_num.into()),
            Cell::Null,
            cools_at.map_or(Cell::Null, |time| time_text(time).into()),
            storage::policy_name(def, partition).cloned().unwrap_or_default().into(),
            Cell::Null,
            Cell::Number(bytes.sum()),
            "false".into(),
            format!("tag.location.default: {}", def.replication_num).into(),
            "true".into(),
            Cell::Number(tablets().map(|tablet| tablet.rows()).sum()),
            Cell::Number(segments().count() as u64),
            Cell::Number(tablets().map(|tablet| tablet.tail_rows).sum()),
            Tier::ALL.into_iter().filter(has).map(Tier::name).collect::<Vec<_>>().join(",").into(),
            Cell::Number(remote_bytes.sum()),
        ]
    };
    #[rustfmt::skip]
    let labels = [
        "PartitionId", "PartitionName", "VisibleVersion", "VisibleVersionTime", "State", "PartitionKey", "Range",
        "DistributionKey", "Buckets", "ReplicationNum", "StorageMedium", "CooldownTime", "RemoteStoragePolicy",
        "LastConsistencyCheckTime", "DataSize", "IsInMemory", "ReplicaAllocation", "IsMutable", "RowCount",
        "SegmentCount", "TailRowCount", "Tier", "RemoteDataSize",
    ];
    table(labels, def.partitions.iter().map(row))
}

fn indexes(stored: &Table) -> Result<Outcome> {
    let row = |index: &IndexDef| {
        let (column, centroids) = (stored.def.column(index.field), stored.centroids.get(&index.id));
        let lists = || stored.segments().filter_map(|(_, segment)| Some((segment.rows, segment.index(index.id)?)));
        let indexed_rows = lists().map(|(rows, _)| u64::from(rows)).sum();
        let bytes = lists().map(|(_, lists)| lists.file.bytes).chain(centroids.map(|centroids| centroids.file.bytes));
        [
            stored.def.name.as_str().into(),
            Cell::Number(1),
            index.name.as_str().into(),
            Cell::Number(1),
            column.name.as_str().into(),
            Cell::Null,
            Cell::Null,
            Cell::Null,
            Cell::Null,
            if column.nullable { "YES" } else { "" }.into(),
            "ANN".into(),
            index.comment.as_str().into(),
            definition::index_properties(stored, index).into(),
            Cell::Number(indexed_rows),
            Cell::Number(stored.rows() - indexed_rows),
            Cell::Number(centroids.map_or(0, |centroids| centroids.nlist.into())),
            Cell::Number(centroids.map_or(0, |centroids| centroids.file.name.job.0)),
            Cell::Number(bytes.sum()),
        ]
    };
    #[rustfmt::skip]
    let labels = [
        "Table", "Non_unique", "Key_name", "Seq_in_index", "Column_name", "Collation", "Cardinality", "Sub_part",
        "Packed", "Null", "Index_type", "Comment", "Properties", "IndexedRows", "PendingRows", "Lists",
        "CentroidsVersion", "IndexBytes",
    ];
    let key_row = |(&field, position): (&FieldId, u64)| {
        let (def, column) = (&stored.def, stored.def.column(field));
        let mut row: [Cell; 18] = std::array::from_fn(|_| Cell::Null);
        (row[0], row[1], row[2], row[3]) =
            (def.name.as_str().into(), Cell::Number(0), "PRIMARY".into(), Cell::Number(position));
        (row[4], row[5], row[9], row[10], row[11]) =
            (column.name.as_str().into(), "A".into(), "".into(), "SORTED".into(), "".into());
        row
    };
    let key = stored.def.key.iter().filter(|_| stored.def.model == KeyModel::Primary).zip(1..).map(key_row);
    table(labels, key.chain(stored.def.indexes.iter().map(row)))
}
