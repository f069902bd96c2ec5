//! One error type. Its kind tells the caller what to do next; its code is what MySQL clients switch on.

use std::{fmt, io};

use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

const UNKNOWN: &str = "The outcome is unknown: the write may or may not have been committed: ";

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// The request is wrong, and will fail again unchanged.
    Invalid,
    /// It lost a race and changed nothing. Try again.
    Conflict,
    /// A disk, a node or a quota is not there now. Nothing changed.
    Unavailable,
    /// The write may or may not have been committed.
    OutcomeUnknown,
    /// Stored bytes are damaged or missing.
    Corrupt,
    /// Our own bug.
    Internal,
}

/// A MySQL error or warning number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Code(pub u16);

impl Code {
    pub const DATABASE_EXISTS: Code = Code(1007);
    pub const DROP_UNKNOWN_DATABASE: Code = Code(1008);
    /// Not 1062: a client takes this one for success.
    pub const LABEL_EXISTS: Code = Code(1022);
    pub const OUT_OF_MEMORY: Code = Code(1037);
    pub const TOO_MANY_CONNECTIONS: Code = Code(1040);
    pub const BAD_HANDSHAKE: Code = Code(1043);
    pub const DATABASE_DENIED: Code = Code(1044);
    pub const ACCESS_DENIED: Code = Code(1045);
    pub const NO_DATABASE: Code = Code(1046);
    pub const UNKNOWN_COMMAND: Code = Code(1047);
    pub const NOT_NULL: Code = Code(1048);
    pub const UNKNOWN_DATABASE: Code = Code(1049);
    pub const TABLE_EXISTS: Code = Code(1050);
    pub const DROP_UNKNOWN_TABLE: Code = Code(1051);
    pub const AMBIGUOUS_COLUMN: Code = Code(1052);
    pub const SHUTTING_DOWN: Code = Code(1053);
    pub const UNKNOWN_COLUMN: Code = Code(1054);
    pub const NOT_GROUPED: Code = Code(1055);
    pub const DUPLICATE_COLUMN: Code = Code(1060);
    pub const INDEX_EXISTS: Code = Code(1061);
    pub const DUPLICATE_KEY: Code = Code(1062);
    pub const SYNTAX: Code = Code(1064);
    pub const EMPTY_QUERY: Code = Code(1065);
    pub const DUPLICATE_ALIAS: Code = Code(1066);
    pub const INVALID_DEFAULT: Code = Code(1067);
    pub const UNKNOWN_INDEX: Code = Code(1091);
    pub const UNKNOWN_THREAD: Code = Code(1094);
    pub const GENERAL: Code = Code(1105);
    pub const MISPLACED_AGGREGATE: Code = Code(1111);
    pub const VALUE_COUNT: Code = Code(1136);
    pub const NO_SUCH_GRANT: Code = Code(1141);
    pub const TABLE_DENIED: Code = Code(1142);
    pub const UNKNOWN_TABLE: Code = Code(1146);
    pub const PACKET_TOO_LARGE: Code = Code(1153);
    pub const TOO_MANY_ROWS: Code = Code(1172);
    pub const OUTCOME_UNKNOWN: Code = Code(1180);
    pub const UNKNOWN_VARIABLE: Code = Code(1193);
    pub const INCOMPLETE_ROLLBACK: Code = Code(1196);
    pub const LOCK_WAIT: Code = Code(1205);
    pub const WRONG_ARGUMENTS: Code = Code(1210);
    pub const COLUMN_COUNTS: Code = Code(1222);
    pub const WRITE_CONFLICT: Code = Code(1213);
    pub const PRIVILEGE_DENIED: Code = Code(1227);
    pub const GLOBAL_VARIABLE: Code = Code(1229);
    pub const WRONG_VARIABLE_VALUE: Code = Code(1231);
    pub const UNSUPPORTED: Code = Code(1235);
    pub const SUBQUERY_COLUMNS: Code = Code(1241);
    pub const SUBQUERY_ROWS: Code = Code(1242);
    pub const UNKNOWN_STATEMENT: Code = Code(1243);
    pub const OUT_OF_RANGE: Code = Code(1264);
    pub const TRUNCATED_VALUE: Code = Code(1292);
    pub const NODE_LOST: Code = Code(1297);
    /// MySQL's for a binary log that has been purged.
    pub const CHANGES_GONE: Code = Code(1236);
    pub const UNKNOWN_TIME_ZONE: Code = Code(1298);
    pub const INVALID_TEXT: Code = Code(1300);
    pub const UNKNOWN_FUNCTION: Code = Code(1305);
    pub const INTERRUPTED: Code = Code(1317);
    pub const NO_ROWS: Code = Code(1329);
    pub const NO_DEFAULT: Code = Code(1364);
    pub const DIVISION_BY_ZERO: Code = Code(1365);
    pub const WRONG_VALUE: Code = Code(1366);
    pub const WRONG_ACCOUNT: Code = Code(1396);
    pub const TOO_LONG: Code = Code(1406);
    pub const TOO_MANY_STATEMENTS: Code = Code(1461);
    pub const WRONG_TEMPORAL: Code = Code(1525);
    pub const NO_PARTITION: Code = Code(1526);
    pub const PARAMETER_COUNT: Code = Code(1582);
    pub const SERVER_BUSY: Code = Code(1637);
    pub const VALUE_OUT_OF_RANGE: Code = Code(1690);
    pub const READ_ONLY_TRANSACTION: Code = Code(1792);
    pub const TIMEOUT: Code = Code(3024);
    pub const INVALID_JSON: Code = Code(3141);
    pub const INVALID_JSON_PATH: Code = Code(3143);
    pub const JSON_PATH_WILDCARD: Code = Code(3149);
    pub const JSON_NULL_KEY: Code = Code(3158);
    pub const TLS_REQUIRED: Code = Code(3159);
    pub const RECURSION_LIMIT: Code = Code(3636);
    pub const REGEXP: Code = Code(3685);
    pub const LOGINS_BLOCKED: Code = Code(3955);
    /// MySQL has these two for tablespaces. Here they are for resources, policies and snapshots.
    pub const STORAGE_EXISTS: Code = Code(1813);
    pub const UNKNOWN_STORAGE: Code = Code(3510);
    pub const PARTITION_EXISTS: Code = Code(1517);
    pub const UNKNOWN_PARTITION: Code = Code(1735);

    /// The user is known, and lacks a privilege.
    pub fn is_denial(self) -> bool {
        matches!(self, Self::DATABASE_DENIED | Self::TABLE_DENIED | Self::PRIVILEGE_DENIED)
    }

    pub fn sql_state(self) -> &'static str {
        match self.0 {
            1040 => "08004",
            1043 | 1047 | 1153 => "08S01",
            1045 => "28000",
            1046 => "3D000",
            1022 | 1048 | 1052 | 1062 => "23000",
            1049 | 1061 | 1064 | 1065 | 1067 | 1091 | 1231 | 1235 | 1305 | 1461 => "42000",
            1055 | 1066 | 1172 | 1582 | 3143 | 3149 => "42000",
            1044 | 1141 | 1142 | 1144 | 1227 => "42000",
            1050 => "42S01",
            1213 => "40001",
            1051 | 1146 => "42S02",
            1054 => "42S22",
            1060 => "42S21",
            1136 => "21S01",
            1222 | 1241 | 1242 => "21000",
            1264 | 1690 => "22003",
            1292 => "22007",
            1365 => "22012",
            1317 => "70100",
            1792 => "25006",
            3141 | 3158 => "22032",
            1406 => "22001",
            _ => "HY000",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub kind: ErrorKind,
    pub code: Code,
    pub message: String,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, code: Code::GENERAL, message: message.to_string() }
    }

    /// A wrong request with a number that clients know.
    pub fn coded(code: Code, message: impl fmt::Display) -> Self {
        Self { code, ..Self::invalid(message) }
    }

    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn unsupported(feature: impl fmt::Display) -> Self {
        Self::coded(Code::UNSUPPORTED, format_args!("{feature} is not supported"))
    }

    pub fn conflict(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Conflict, message)
    }

    pub fn unavailable(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    /// Another node did not answer. Its replicas may.
    pub fn node_lost(message: impl fmt::Display) -> Self {
        Self { code: Code::NODE_LOST, ..Self::unavailable(message) }
    }

    pub fn out_of_memory(cause: impl fmt::Display) -> Self {
        let message = format_args!("The query needs more memory than --memory-limit allows: {cause}");
        Self { code: Code::OUT_OF_MEMORY, ..Self::unavailable(message) }
    }

    pub fn shutting_down() -> Self {
        Self { code: Code::SHUTTING_DOWN, ..Self::unavailable("The server is shutting down") }
    }

    pub fn outcome_unknown(cause: impl fmt::Display) -> Self {
        Self { kind: ErrorKind::OutcomeUnknown, code: Code::OUTCOME_UNKNOWN, message: format!("{UNKNOWN}{cause}") }
    }

    /// For a commit that only prepared a write: whatever became of it, no row was written.
    pub fn without_rows(self) -> Self {
        match self.kind {
            ErrorKind::OutcomeUnknown => {
                Self::unavailable(format_args!("Nothing was written: {}", self.message.trim_start_matches(UNKNOWN)))
            }
            _ => self,
        }
    }

    pub fn corrupt(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Corrupt, message)
    }

    pub fn internal(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    /// Says where the error happened, keeping its kind and code.
    pub fn context(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }

    /// Finds one of our errors inside another library's, so that its kind and code survive the trip.
    pub fn find_in<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a Error> {
        std::iter::successors(Some(error), |error| error.source()).find_map(|error| error.downcast_ref())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // Files are read only while the catalog names them, with the length that it gives.
            io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof => Self::corrupt(error),
            _ => Self::unavailable(error),
        }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::find_in(&error).cloned().unwrap_or_else(|| Self::internal(error))
    }
}
