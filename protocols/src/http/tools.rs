//! The tools that MCP offers. None changes anything.

use std::time::Duration;

use hearth_frontend::{Session, observe::TableSketch, quote_name};
use hearth_types::{Code, Error, Metric, Result, excerpt, vector};
use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::rows::{self, Room};

const TIME_MAX: Duration = Duration::from_secs(30);
const ROWS_DEFAULT: usize = 100;
const ROWS_MAX: usize = 1_000;
const BYTES_MAX: usize = 256 << 10;
const K_DEFAULT: usize = 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Describe {
    database: Option<String>,
    table: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Query {
    sql: String,
    database: Option<String>,
    max_rows: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Search {
    table: String,
    vector: Vec<f32>,
    database: Option<String>,
    column: Option<String>,
    k: Option<usize>,
    filter: Option<String>,
    select: Option<Vec<String>>,
    metric: Option<String>,
}

pub fn all() -> Vec<Tool> {
    let tool = |name: &'static str, about: &'static str, required: &[&str], properties: Value| {
        let schema = [
            ("type", json!("object")),
            ("properties", properties),
            ("required", json!(required)),
            ("additionalProperties", json!(false)),
        ];
        Tool::new(name, about, JsonObject::from_iter(schema.map(|(key, value)| (key.to_owned(), value))))
            .annotate(ToolAnnotations::new().read_only(true).open_world(false))
    };
    let text = |about: &str| json!({ "type": "string", "description": about });
    let count = |default: usize| json!({ "type": "integer", "minimum": 1, "maximum": ROWS_MAX, "default": default });
    let database = text("The database of the tables. Without it, `default`.");
    vec![
        tool(
            "describe_tables",
            "The tables and views that you may read: columns, comments, keys, partitioning, vector indexes, and the \
             columns that queries filter on most.",
            &[],
            json!({ "database": text("Only this database's."), "table": text("Only this table.") }),
        ),
        tool(
            "query",
            "Runs one SELECT, EXPLAIN, SHOW or DESCRIBE in MySQL's dialect, for at most 30 seconds. Strings compare by \
             bytes. vector_distance(a, b) is smaller for nearer vectors. information_schema.table_readiness says how \
             fresh, complete and consistent tables are.",
            &["sql"],
            json!({ "sql": text("The statement."), "database": database, "max_rows": count(ROWS_DEFAULT) }),
        ),
        tool(
            "vector_search",
            "The k rows nearest to a vector, nearest first, each with its _distance.",
            &["table", "vector"],
            json!({
                "table": text("The table or view to search."),
                "vector": { "type": "array", "items": { "type": "number" } },
                "database": database,
                "column": text("The vector column, if there are several."),
                "k": count(K_DEFAULT),
                "filter": text("An SQL condition that the rows must meet, such as: price < 10 AND shop = 'north'"),
                "select": {
                    "type": "array", "items": { "type": "string" },
                    "description": "The columns to return. Without it, all but the vectors.",
                },
                "metric": {
                    "type": "string", "enum": ["l2", "cosine", "inner_product"],
                    "description": "Without it, that of the column's index, else l2.",
                },
            }),
        ),
    ]
}

fn parse<T: DeserializeOwned>(arguments: JsonObject) -> Result<T> {
    serde_json::from_value(arguments.into()).map_err(|error| Error::invalid(excerpt(&error.to_string(), 400)))
}

fn count(name: &str, stated: Option<usize>, default: usize) -> Result<usize> {
    let wrong = || Error::invalid(format_args!("{name} is from 1 to {ROWS_MAX}"));
    Some(stated.unwrap_or(default)).filter(|count| (1..=ROWS_MAX).contains(count)).ok_or_else(wrong)
}

pub async fn call(session: &mut Session, name: &str, arguments: JsonObject) -> Result<Value> {
    let calling = async {
        match name {
            "describe_tables" => {
                let Describe { database, table } = parse(arguments)?;
                Ok(json!(session.sketches(database, table).await?))
            }
            "query" => {
                let Query { sql, database, max_rows } = parse(arguments)?;
                read(session, database, &sql, count("max_rows", max_rows, ROWS_DEFAULT)?).await
            }
            "vector_search" => search(session, parse(arguments)?).await,
            _ => Err(Error::invalid(format_args!("there is no tool '{}'", excerpt(name, 80)))),
        }
    };
    let late = || Error::coded(Code::TIMEOUT, format_args!("a tool has {} seconds", TIME_MAX.as_secs()));
    timeout(TIME_MAX, calling).await.map_err(|_| late())?
}

async fn read(session: &mut Session, database: Option<String>, sql: &str, rows_max: usize) -> Result<Value> {
    session.check_only_reads(sql).await?;
    if let Some(database) = database {
        session.use_database(&database).await?;
    }
    let mut result = json!(rows::run(session, sql, &mut Room { rows: rows_max, bytes: BYTES_MAX }).await?);
    let warnings = rows::warnings(session).await?;
    if !warnings.is_empty() {
        result["warnings"] = warnings.into();
    }
    Ok(result)
}

async fn search(session: &mut Session, search: Search) -> Result<Value> {
    let (k, database) = (count("k", search.k, K_DEFAULT)?, search.database.unwrap_or("default".into()));
    let name = format!("{}.{}", quote_name(&database), quote_name(&search.table));
    let unknown = || Error::coded(Code::UNKNOWN_TABLE, format_args!("You can read no table {}", excerpt(&name, 160)));
    let sketches = session.sketches(Some(database.clone()), Some(search.table)).await?;
    let TableSketch { columns, .. } = sketches.tables.into_iter().next().ok_or_else(unknown)?;
    let (vectors, others): (Vec<_>, Vec<_>) = columns.into_iter().partition(|column| column.is_vector);
    let column = match (search.column, &vectors[..]) {
        (Some(column), _) => column,
        (None, [only]) => only.name.clone(),
        (None, []) => return Err(Error::invalid(format_args!("{name} has no vector column"))),
        (None, _) => return Err(Error::invalid(format_args!("{name} has several vector columns: give `column`"))),
    };
    let selected = search.select.unwrap_or_else(|| others.into_iter().map(|column| column.name).collect());
    let selected: String = selected.iter().map(|column| quote_name(column) + ", ").collect();
    let metric = search.metric.map(|metric| Metric::parse(&excerpt(&metric, 40))).transpose()?;
    let metric = metric.map(|metric| format!(", '{}'", metric.name())).unwrap_or_default();
    let mut target = String::new();
    vector::write_text(&search.vector, &mut target);
    // The filter is SQL, and is checked with the rest. The line's end closes any comment in it.
    let filter = search.filter.filter(|filter| !filter.trim().is_empty()).map(|filter| format!(" WHERE ({filter}\n)"));
    let (column, filter) = (quote_name(&column), filter.unwrap_or_default());
    let sql = format!(
        "SELECT {selected}vector_distance({column}, '{target}'{metric}) AS _distance FROM {name}{filter} \
         ORDER BY _distance LIMIT {k}"
    );
    read(session, Some(database), &sql, k).await
}
