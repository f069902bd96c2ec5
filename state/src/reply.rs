//! What a command answers, before it takes the shape of RESP2, RESP3 or a Lua value.

use std::borrow::Cow;

use hearth_types::{Code, Error};
use serde::{Deserialize, Serialize};

use crate::{Blob, limits::ITEM_BYTES, number};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Null,
    /// RESP2 has a second null, for a missing array.
    NullArray,
    Status(Blob),
    /// Starts with its code, such as `ERR`.
    Error(Cow<'static, str>),
    Int(i64),
    Bool(bool),
    Double(f64),
    Bulk(Blob),
    /// For people to read.
    Text(Blob),
    Array(Vec<Reply>),
    Set(Vec<Reply>),
    Push(Vec<Reply>),
    /// Keys and values in turn, as in the next two. RESP2 sends it flat.
    Map(Vec<Reply>),
    /// Flat in RESP2, and an array of pairs in RESP3.
    Pairs(Vec<Reply>),
    /// An array of pairs in RESP2, and a map in RESP3.
    Keyed(Vec<Reply>),
    /// Not an answer yet: the connection waits, and asks again.
    Wait(Box<Wait>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    pub keys: Vec<Blob>,
    /// Readers that would take the same item stand in one line, and only its first is woken.
    pub line: Option<Blob>,
    /// 0 is for ever.
    pub timeout_ms: u64,
    /// What to ask next, if not the same again.
    pub retry: Option<Vec<Blob>>,
    /// Of the keyspace that had nothing for it.
    pub version: u64,
}

impl Reply {
    pub(crate) fn ok() -> Self {
        Self::status("OK")
    }

    pub(crate) fn status(text: &str) -> Self {
        Self::Status(Blob::new(text))
    }

    pub(crate) fn array<T: Into<Reply>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect())
    }

    pub(crate) fn record<const N: usize>(fields: [(&str, Reply); N]) -> Self {
        Self::Map(fields.into_iter().flat_map(|(name, value)| [name.into(), value]).collect())
    }

    /// For a caller that is not a Redis client.
    pub(crate) fn into_result(self) -> hearth_types::Result<Self> {
        match self {
            Self::Error(text) if text.starts_with("OOM") => Err(Error::unavailable(text)),
            Self::Error(text) if text.contains("NOPERM") => Err(Error::coded(Code::PRIVILEGE_DENIED, text)),
            Self::Error(text) => Err(Error::invalid(text)),
            reply => Ok(reply),
        }
    }

    /// Its single values in order, however they are nested, as text. `None` is a null.
    pub fn flatten(self, values: &mut Vec<Option<Blob>>) {
        values.push(match self {
            Self::Null | Self::NullArray | Self::Wait(_) => None,
            Self::Status(bytes) | Self::Bulk(bytes) | Self::Text(bytes) => Some(bytes),
            Self::Error(text) => Some(Blob::new(&*text)),
            Self::Int(number) => Some(Blob::new(number.to_string())),
            Self::Bool(flag) => Some(Blob::new(if flag { "1" } else { "0" })),
            Self::Double(number) => Some(Blob::new(number::format(number))),
            Self::Array(items)
            | Self::Set(items)
            | Self::Push(items)
            | Self::Map(items)
            | Self::Pairs(items)
            | Self::Keyed(items) => return items.into_iter().for_each(|item| item.flatten(values)),
        });
    }

    /// At least what it takes on the wire.
    pub(crate) fn bytes(&self) -> usize {
        ITEM_BYTES
            + match self {
                Self::Status(bytes) | Self::Bulk(bytes) | Self::Text(bytes) => bytes.len(),
                Self::Error(text) => text.len(),
                Self::Array(items)
                | Self::Set(items)
                | Self::Push(items)
                | Self::Map(items)
                | Self::Pairs(items)
                | Self::Keyed(items) => items.iter().map(Self::bytes).sum(),
                _ => 0,
            }
    }
}

/// A refusal, as the text of its error reply.
#[derive(Clone, Debug)]
pub struct Refusal(pub Cow<'static, str>);

pub type Checked<T> = Result<T, Refusal>;
pub type Answer = Checked<Reply>;

pub const fn refusal(text: &'static str) -> Refusal {
    Refusal(Cow::Borrowed(text))
}

pub fn refuse<T>(text: impl Into<Cow<'static, str>>) -> Checked<T> {
    Err(Refusal(text.into()))
}

macro_rules! replies_from {
    ($($value:ident: $type:ty => $reply:expr,)*) => {$(
        impl From<$type> for Reply {
            fn from($value: $type) -> Self {
                $reply
            }
        }
    )*};
}

replies_from! {
    number: i64 => Self::Int(number),
    number: u64 => Self::Int(number.min(i64::MAX as u64) as i64),
    count: usize => Self::Int(count as i64),
    flag: bool => Self::Int(flag.into()),
    score: f64 => Self::Double(score),
    bytes: Blob => Self::Bulk(bytes),
    bytes: &Blob => Self::Bulk(bytes.clone()),
    text: &str => Self::Bulk(Blob::new(text)),
    text: String => Self::Bulk(Blob::new(text)),
    refusal: Refusal => Self::Error(refusal.0),
    answer: Answer => answer.unwrap_or_else(Self::from),
}

impl<T: Into<Reply>> From<Option<T>> for Reply {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
