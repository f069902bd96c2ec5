//! System variables. Each is honoured, refused, or accepted with a warning that says what happens instead.

use std::time::Duration;

use hearth_query::{
    plan::{Tuning, Value},
    statement::Warning,
    text::excerpt,
    time_zone,
};
use hearth_rpc::{BackendSettings, Device};
use hearth_types::{Code, Error, Result, limits::PACKET_BYTES_MAX, parse_size};

use crate::{FrontendOptions, SERVER_VERSION, user_variables::UserVariables};

const BUILD_THREADS_MAX: usize = 1024;
const SLOW_SECONDS_MAX: f64 = 31_536_000.0;
const UTC: &str = "+00:00";

/// The variables that can take more than one value.
#[derive(Clone)]
pub(crate) struct Settings {
    pub autocommit: bool,
    implicit_transactions: bool,
    pub tuning: Tuning,
    pub time_zone: String,
    pub read_only: bool,
    /// For a query without a LIMIT of its own.
    pub select_limit: Option<u64>,
    pub query_time_max: Option<Duration>,
    recursion_rounds_max: u32,
    pub user_variables: UserVariables,
    /// Of these two, only the server's own copy counts.
    pub backend: BackendSettings,
    pub slow_after: Duration,
}

const SETTINGS: [&str; 15] = [
    "autocommit",
    "cte_max_recursion_depth",
    "implicit_transactions",
    "ivf_nprobe",
    "long_query_time",
    "max_execution_time",
    "query_timeout",
    "sql_select_limit",
    "time_zone",
    "transaction_read_only",
    "tx_read_only",
    "vector_cache_size",
    "vector_device",
    "vector_index_build_parallelism",
    "vector_recall_target",
];

/// What SET does to a variable that keeps its value, when given another.
#[derive(Clone, Copy)]
enum Other {
    Refused(&'static str),
    Ignored(&'static str),
}

const READ_ONLY: Other = Other::Refused("it is read-only");
const UTF8: Other = Other::Refused("text is always UTF-8");
const BYTES: Other = Other::Ignored("strings compare by bytes");
const NO_TIMEOUT: Other = Other::Ignored("there is no such timeout");
const SNAPSHOT: Other = Other::Ignored("a transaction always reads one snapshot");
const LOCK_WAIT: Other = Other::Ignored("a write waits 50 seconds for a table's lock");
const NOT_HNSW: Other = Other::Ignored("indexes are IVF_FLAT, tuned by vector_recall_target or ivf_nprobe");
const UNTRACKED: Other = Other::Ignored("changes of state are not reported to the client");

const FIXED: &[(&str, &str, Other)] = &[
    ("auto_increment_increment", "1", READ_ONLY),
    ("auto_increment_offset", "1", READ_ONLY),
    ("character_set_client", "utf8mb4", UTF8),
    ("character_set_connection", "utf8mb4", UTF8),
    ("character_set_database", "utf8mb4", UTF8),
    ("character_set_filesystem", "binary", READ_ONLY),
    ("character_set_results", "utf8mb4", UTF8),
    ("character_set_server", "utf8mb4", UTF8),
    ("character_set_system", "utf8mb4", READ_ONLY),
    ("collation_connection", "utf8mb4_bin", BYTES),
    ("collation_database", "utf8mb4_bin", BYTES),
    ("collation_server", "utf8mb4_bin", BYTES),
    ("default_storage_engine", "OLAP", Other::Ignored("tables use ENGINE=OLAP")),
    ("div_precision_increment", "4", READ_ONLY),
    ("enable_profile", "0", Other::Ignored("use EXPLAIN ANALYZE")),
    ("explicit_defaults_for_timestamp", "1", READ_ONLY),
    ("foreign_key_checks", "1", Other::Ignored("there are no foreign keys")),
    ("group_concat_max_len", "268435456", Other::Ignored("GROUP_CONCAT is never cut short")),
    ("have_query_cache", "NO", READ_ONLY),
    ("have_ssl", "DISABLED", READ_ONLY),
    ("hnsw_bounded_queue", "1", NOT_HNSW),
    ("hnsw_check_relative_distance", "1", NOT_HNSW),
    ("hnsw_ef_search", "32", NOT_HNSW),
    ("information_schema_stats_expiry", "0", Other::Ignored("information_schema is always current")),
    ("init_connect", "", READ_ONLY),
    ("innodb_lock_wait_timeout", "50", LOCK_WAIT),
    ("interactive_timeout", "31536000", NO_TIMEOUT),
    ("lc_messages", "en_US", READ_ONLY),
    ("lc_time_names", "en_US", READ_ONLY),
    ("license", "Apache-2.0", READ_ONLY),
    ("lock_wait_timeout", "50", LOCK_WAIT),
    ("lower_case_file_system", "0", READ_ONLY),
    ("lower_case_table_names", "0", READ_ONLY),
    ("max_allowed_packet", "67108864", READ_ONLY),
    ("max_connections", "1024", READ_ONLY),
    ("max_user_connections", "0", READ_ONLY),
    ("net_buffer_length", "16384", READ_ONLY),
    ("net_read_timeout", "31536000", NO_TIMEOUT),
    ("net_write_timeout", "31536000", NO_TIMEOUT),
    ("parallel_pipeline_task_num", "0", Other::Ignored("a large query uses every core")),
    ("performance_schema", "0", READ_ONLY),
    ("protocol_version", "10", READ_ONLY),
    ("query_cache_size", "0", READ_ONLY),
    ("query_cache_type", "OFF", Other::Ignored("results are never cached")),
    ("read_only", "0", READ_ONLY),
    ("session_track_schema", "0", UNTRACKED),
    ("session_track_system_variables", "", UNTRACKED),
    ("sql_auto_is_null", "0", READ_ONLY),
    ("sql_big_selects", "1", Other::Ignored("no query is refused for its size")),
    ("sql_log_bin", "0", Other::Ignored("there is no binary log")),
    ("sql_mode", "ONLY_FULL_GROUP_BY,STRICT_TRANS_TABLES", Other::Ignored("the mode is always strict")),
    ("sql_notes", "1", Other::Ignored("warnings are always kept")),
    ("sql_quote_show_create", "1", Other::Ignored("names are always quoted")),
    ("sql_safe_updates", "0", Other::Refused("statements are not checked for a missing WHERE")),
    ("sql_warnings", "0", Other::Ignored("warnings are always kept")),
    ("super_read_only", "0", READ_ONLY),
    ("system_time_zone", "UTC", READ_ONLY),
    ("transaction_isolation", "REPEATABLE-READ", SNAPSHOT),
    ("tx_isolation", "REPEATABLE-READ", SNAPSHOT),
    ("unique_checks", "1", Other::Ignored("keys are always checked")),
    ("version", SERVER_VERSION, READ_ONLY),
    ("version_comment", "Hearth", READ_ONLY),
    ("version_compile_os", std::env::consts::OS, READ_ONLY),
    ("wait_timeout", "31536000", NO_TIMEOUT),
];

const _: () = assert!(PACKET_BYTES_MAX == 67_108_864);

pub(crate) fn names() -> Vec<&'static str> {
    let mut names: Vec<_> = FIXED.iter().map(|(name, ..)| *name).chain(SETTINGS).collect();
    names.sort_unstable();
    names
}

/// Whether the variable belongs to the server alone, with no value for a session.
pub(crate) fn is_server_wide(name: &str) -> bool {
    matches!(name, "long_query_time" | "vector_cache_size" | "vector_index_build_parallelism")
}

fn fixed(name: &str) -> Result<(&'static str, Other)> {
    let unknown =
        || Error::coded(Code::UNKNOWN_VARIABLE, format_args!("Unknown system variable '{}'", excerpt(name, 80)));
    FIXED.iter().find(|(known, ..)| *known == name).map(|&(_, value, other)| (value, other)).ok_or_else(unknown)
}

fn switch(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "1" | "on" | "true" => Some(true),
        "0" | "off" | "false" => Some(false),
        _ => None,
    }
}

/// Whether `text` is another spelling of the variable's own value.
fn means_the_same(name: &str, value: &str, text: &str) -> bool {
    let text = text.to_lowercase();
    value.eq_ignore_ascii_case(&text)
        || switch(value).is_some_and(|on| switch(&text) == Some(on))
        || name.starts_with("character_set") && (text.starts_with("utf8") || text == "null" || text == "default")
        || name.starts_with("collation") && text.starts_with("utf8") && text.ends_with("_bin")
        || name == "sql_mode" && text.split(',').all(|mode| value.to_lowercase().split(',').any(|own| own == mode))
}

impl Settings {
    pub fn new(options: &FrontendOptions) -> Self {
        let build_threads = options.vector_index_build_parallelism.clamp(1, BUILD_THREADS_MAX);
        let backend =
            BackendSettings { vector_cache_bytes: options.vector_cache_size, build_threads, device: Device::Auto };
        Self {
            autocommit: true,
            implicit_transactions: false,
            tuning: Tuning::default(),
            time_zone: UTC.into(),
            read_only: false,
            select_limit: None,
            query_time_max: None,
            recursion_rounds_max: 1_000,
            user_variables: UserVariables::default(),
            backend,
            slow_after: Duration::from_secs(1),
        }
    }

    /// Whether a statement outside a transaction starts one.
    pub fn begins_implicitly(&self) -> bool {
        self.implicit_transactions && !self.autocommit
    }

    pub fn get(&self, name: &str) -> Result<Value> {
        let text = match name {
            "autocommit" => u8::from(self.autocommit).to_string(),
            "implicit_transactions" => u8::from(self.implicit_transactions).to_string(),
            "ivf_nprobe" => self.tuning.nprobe.map_or("DEFAULT".into(), |nprobe| nprobe.to_string()),
            "vector_device" => self.tuning.device.name().into(),
            "vector_recall_target" => self.tuning.recall_target.to_string(),
            "time_zone" => return Ok(Value::Text(self.time_zone.clone())),
            "transaction_read_only" | "tx_read_only" => u8::from(self.read_only).to_string(),
            "sql_select_limit" => self.select_limit.unwrap_or(i64::MAX as u64).to_string(),
            "max_execution_time" => self.query_time_max.unwrap_or_default().as_millis().to_string(),
            "query_timeout" => self.query_time_max.unwrap_or_default().as_secs().to_string(),
            "long_query_time" => self.slow_after.as_secs_f64().to_string(),
            "cte_max_recursion_depth" => self.recursion_rounds_max.to_string(),
            "vector_cache_size" => self.backend.vector_cache_bytes.to_string(),
            "vector_index_build_parallelism" => self.backend.build_threads.to_string(),
            _ => fixed(name)?.0.into(),
        };
        Ok(text.parse().map_or(Value::Text(text), Value::Int))
    }

    pub fn set(&mut self, name: &str, text: &str) -> Result<Option<Warning>> {
        let refuse = |why: &str| {
            let message = format!("Variable '{name}' can't be set to '{}': {why}", excerpt(text, 80));
            Error::coded(Code::WRONG_VARIABLE_VALUE, message)
        };
        let count = |max: usize| text.trim().parse().ok().filter(|count| (1..=max).contains(count));
        let whole = || text.trim().parse::<u32>().map_err(|_| refuse("it is a whole number from 0 to 4294967295"));
        match name {
            "time_zone" => {
                let unknown = format!("Unknown or incorrect time zone: '{}'", excerpt(text, 80));
                time_zone(text).ok_or_else(|| Error::coded(Code::UNKNOWN_TIME_ZONE, unknown))?;
                self.time_zone = text.to_owned();
                let is_utc = [UTC, "utc", "system"].contains(&text.to_lowercase().as_str());
                return Ok(
                    (!is_utc).then(|| Warning::new("DEFAULT CURRENT_TIMESTAMP ignores time_zone and stores UTC"))
                );
            }
            "transaction_read_only" | "tx_read_only" => {
                self.read_only = switch(text).ok_or_else(|| refuse("it is ON or OFF"))?
            }
            "sql_select_limit" => {
                let rows: u64 = text.trim().parse().map_err(|_| refuse("it is a whole number, or DEFAULT"))?;
                self.select_limit = Some(rows).filter(|rows| *rows < i64::MAX as u64);
            }
            "max_execution_time" | "query_timeout" => {
                let unit = Duration::from_millis(if name == "query_timeout" { 1_000 } else { 1 });
                self.query_time_max = Some(unit * whole()?).filter(|time| !time.is_zero());
            }
            "long_query_time" => {
                let seconds = text.trim().parse().ok().filter(|seconds| (0.0..=SLOW_SECONDS_MAX).contains(seconds));
                self.slow_after =
                    Duration::from_secs_f64(seconds.ok_or_else(|| refuse("it is seconds, from 0 to a year"))?);
            }
            "cte_max_recursion_depth" => self.recursion_rounds_max = whole()?,
            "autocommit" => self.autocommit = switch(text).ok_or_else(|| refuse("it is ON or OFF"))?,
            "implicit_transactions" => {
                self.implicit_transactions = switch(text).ok_or_else(|| refuse("it is ON or OFF"))?
            }
            "transaction_isolation" | "tx_isolation" if text.eq_ignore_ascii_case("SERIALIZABLE") => {
                return Err(refuse("transactions have snapshot isolation, which is weaker"));
            }
            "ivf_nprobe" if text.eq_ignore_ascii_case("default") => self.tuning.nprobe = None,
            "ivf_nprobe" => {
                self.tuning.nprobe =
                    Some(count(i32::MAX as usize).ok_or_else(|| refuse("it is a whole number from 1, or DEFAULT"))?);
            }
            "vector_device" => {
                let device = Device::ALL.into_iter().find(|device| device.name().eq_ignore_ascii_case(text));
                self.tuning.device = device.ok_or_else(|| refuse("it is 'auto', 'cpu' or 'gpu'"))?;
                self.backend.device = self.tuning.device;
            }
            "vector_cache_size" => self.backend.vector_cache_bytes = parse_size(text).map_err(refuse)?,
            "vector_index_build_parallelism" => {
                self.backend.build_threads = count(BUILD_THREADS_MAX).ok_or_else(|| refuse("it is from 1 to 1024"))?;
            }
            "vector_recall_target" => {
                let target = text.trim().parse().ok().filter(|target| *target > 0.0 && *target <= 1.0);
                self.tuning.recall_target = target.ok_or_else(|| refuse("it is above 0 and at most 1"))?;
                let overridden = || Warning::new("vector_recall_target has no effect until SET ivf_nprobe = DEFAULT");
                return Ok(self.tuning.nprobe.map(|_| overridden()));
            }
            // Clients change how they quote after setting these, so ignoring them would change what statements mean.
            "sql_mode" if ["ANSI", "NO_BACKSLASH_ESCAPES"].iter().any(|mode| text.to_uppercase().contains(mode)) => {
                return Err(refuse("quoting is always MySQL's default"));
            }
            "sql_mode" if text.to_uppercase().contains("PIPES_AS_CONCAT") => return Err(refuse("|| is always OR")),
            _ => match fixed(name)? {
                (value, _) if means_the_same(name, value, text) => {}
                (_, Other::Refused(why)) => return Err(refuse(why)),
                (_, Other::Ignored(instead)) => {
                    return Ok(Some(Warning::new(format!("Variable '{name}' is ignored: {instead}"))));
                }
            },
        }
        Ok(None)
    }
}
