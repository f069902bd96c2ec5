//! A statement's first rows, as JSON.

use arrow::{
    array::{ArrayRef, AsArray},
    datatypes::DataType,
    util::display::array_value_to_string,
};
use futures::TryStreamExt;
use hearth_frontend::{Outcome, Session, to_texts};
use hearth_types::{Code, Error, Result, excerpt};
use serde::Serialize;
use serde_json::Value;

const VALUE_CHARS_MAX: usize = 16_384;
/// JavaScript and many readers of JSON would round a larger integer.
const EXACT_MAX: u64 = 1 << 53;

/// What is left for the results of one request.
#[derive(Clone, Copy)]
pub struct Room {
    /// Of each result.
    pub rows: usize,
    pub bytes: usize,
}

#[derive(Default, Serialize)]
pub struct Rows {
    pub columns: Vec<String>,
    #[serde(skip)]
    pub is_numeric: Vec<bool>,
    pub rows: Vec<Vec<Value>>,
    /// Rows are missing, or a value is cut short.
    pub truncated: bool,
    #[serde(skip)]
    pub affected_rows: u64,
}

/// KILL CONNECTION ends it too, since the request is the connection.
pub async fn run(session: &mut Session, sql: &str, room: &mut Room) -> Result<Rows> {
    let killed = session.killed();
    tokio::select! {
        () = killed => Err(Error::coded(Code::INTERRUPTED, "The connection was killed")),
        rows = async { collect(session.execute(sql).await?, room).await } => rows,
    }
}

async fn collect(outcome: Outcome, room: &mut Room) -> Result<Rows> {
    let (columns, mut batches) = match outcome {
        Outcome::Done(done) => return Ok(Rows { affected_rows: done.affected_rows, ..Rows::default() }),
        Outcome::Rows { columns, batches } => (columns, batches),
    };
    let mut all = Rows {
        columns: columns.iter().map(|column| column.label.clone()).collect(),
        is_numeric: columns.iter().map(|column| column.data_type.is_numeric()).collect(),
        ..Rows::default()
    };
    while let Some(batch) = batches.try_next().await? {
        for row in 0..batch.num_rows() {
            if all.rows.len() == room.rows || room.bytes == 0 {
                return Ok(Rows { truncated: true, ..all });
            }
            let mut values = Vec::with_capacity(batch.num_columns());
            for column in batch.columns() {
                let text = text(&column.slice(row, 1))?;
                let kept = text.as_deref().map(|text| excerpt(text, room.bytes.clamp(64, VALUE_CHARS_MAX)));
                all.truncated |= kept.as_deref() != text.as_deref();
                room.bytes = room.bytes.saturating_sub(kept.as_ref().map_or(0, |text| text.len()) + 4);
                values.push(kept.map_or(Value::Null, |text| value(&text, column.data_type())));
            }
            all.rows.push(values);
        }
    }
    Ok(all)
}

/// Of an array of one, and never cut short.
pub fn whole_value(one: &ArrayRef) -> Result<Value> {
    Ok(text(one)?.map_or(Value::Null, |text| value(&text, one.data_type())))
}

/// Bytes that are not UTF-8 are shown in hexadecimal.
fn text(one: &ArrayRef) -> Result<Option<String>> {
    Ok(match to_texts(one) {
        Ok(texts) => texts.as_string::<i32>().iter().next().flatten().map(str::to_owned),
        Err(_) if one.data_type().is_nested() => Some(array_value_to_string(one, 0)?),
        Err(_) => Some(format!("0x{}", array_value_to_string(one, 0)?)),
    })
}

/// A number if JSON holds it exactly, and otherwise text.
fn value(text: &str, ty: &DataType) -> Value {
    let number = if ty.is_floating() {
        text.parse::<f64>().ok().filter(|number| number.is_finite()).map(Value::from)
    } else if ty.is_numeric() || *ty == DataType::Boolean {
        text.parse::<i64>().ok().filter(|number| number.unsigned_abs() <= EXACT_MAX).map(Value::from)
    } else {
        None
    };
    number.unwrap_or_else(|| text.into())
}

/// The last statement's.
pub async fn warnings(session: &mut Session) -> Result<Vec<Value>> {
    if session.warning_count() == 0 {
        return Ok(Vec::new());
    }
    let listed = run(session, "SHOW WARNINGS", &mut Room { rows: 64, bytes: 16 << 10 }).await?;
    Ok(listed.rows.into_iter().filter_map(|mut row| row.pop()).collect())
}
