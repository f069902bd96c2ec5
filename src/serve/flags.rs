//! The server's settings. A flag beats its `HEARTH_*` variable, which beats its key in the config file.

use std::{
    env, fs,
    net::IpAddr,
    num::{NonZeroU16, NonZeroU32, NonZeroUsize},
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{Args, Command, FromArgMatches, ValueEnum};
use hearth_formats::Places;
use hearth_frontend::FrontendOptions;
use hearth_query::plan::EngineOptions;
use hearth_rpc::{
    net::Roles,
    tls::{Tls, Trust},
};
use hearth_storage::{CACHE_DIR, objects::OWN_FOLDER};
use hearth_types::{Error, Result, parse_size};

use super::{
    Settings,
    address::{self, RPC_PORT_DEFAULT},
    memory::{self, Budget},
    node::SPILL_DIR,
    tuning,
};

#[derive(Args)]
pub struct Flags {
    /// Where the data lives; locked while in use
    #[arg(long, env = "HEARTH_DATA_DIR", value_name = "DIR", default_value = "./hearth-data")]
    data_dir: PathBuf,
    /// The only directory that local() and INTO OUTFILE may use [default: files, in the data directory]
    #[arg(long, env = "HEARTH_FILES_DIR", value_name = "DIR")]
    files_dir: Option<PathBuf>,
    /// The address that every port listens on; one beyond loopback needs a root password
    #[arg(long, env = "HEARTH_BIND", value_name = "IP", default_value = "127.0.0.1")]
    bind: IpAddr,
    /// Holds root's password, applied while none is set; or set HEARTH_ROOT_PASSWORD
    #[arg(long, env = "HEARTH_ROOT_PASSWORD_FILE", value_name = "FILE")]
    root_password_file: Option<PathBuf>,
    /// The MySQL protocol's port; 0 picks a free one
    #[arg(long, env = "HEARTH_MYSQL_PORT", value_name = "PORT", default_value_t = 9030)]
    mysql_port: u16,
    /// The port for Stream Load and health checks; 0 picks a free one
    #[arg(long, env = "HEARTH_HTTP_PORT", value_name = "PORT", default_value_t = 8030)]
    http_port: u16,
    /// The port for Flight SQL; 0 picks a free one
    #[arg(long, env = "HEARTH_FLIGHT_PORT", value_name = "PORT", default_value_t = 8070)]
    flight_port: u16,
    /// The Redis protocol's port, for session state; 0 picks a free one
    #[arg(long, env = "HEARTH_REDIS_PORT", value_name = "PORT", default_value_t = 6379)]
    redis_port: u16,
    /// The port for other nodes; 0 picks a free one. Beyond loopback it needs a cluster secret
    #[arg(long, env = "HEARTH_RPC_PORT", value_name = "PORT", default_value_t = RPC_PORT_DEFAULT)]
    rpc_port: u16,
    /// The RPC address of any running frontend; needed only on the first start
    #[arg(long, env = "HEARTH_JOIN", value_name = "HOST[:PORT]")]
    join: Option<String>,
    /// The name by which other nodes reach this one [default: the bind address]
    #[arg(long, env = "HEARTH_ADVERTISE", value_name = "HOST[:PORT]")]
    advertise: Option<String>,
    /// Holds the secret by which nodes know each other; or set HEARTH_CLUSTER_SECRET
    #[arg(long, env = "HEARTH_CLUSTER_SECRET_FILE", value_name = "FILE")]
    cluster_secret_file: Option<PathBuf>,
    /// The certificate, and then its chain, in PEM; with it every port offers TLS
    #[arg(long, env = "HEARTH_TLS_CERT_FILE", value_name = "FILE")]
    tls_cert_file: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, env = "HEARTH_TLS_KEY_FILE", value_name = "FILE")]
    tls_key_file: Option<PathBuf>,
    /// The authorities of the other nodes' certificates, in PEM; with it calls to them have TLS
    #[arg(long, env = "HEARTH_TLS_CA_FILE", value_name = "FILE")]
    tls_ca_file: Option<PathBuf>,
    /// Whether clients and nodes may do without TLS
    #[arg(long, env = "HEARTH_TLS", value_name = "MODE", default_value = "optional")]
    tls: TlsMode,
    /// For the whole process, such as 2GiB [default: 80% of the machine or cgroup]
    #[arg(long, env = "HEARTH_MEMORY_LIMIT", value_name = "SIZE", value_parser = parse_size)]
    memory_limit: Option<u64>,
    /// The part of the memory limit that holds vector indexes [default: a quarter]
    #[arg(long, env = "HEARTH_VECTOR_CACHE_SIZE", value_name = "SIZE", value_parser = parse_size)]
    vector_cache_size: Option<u64>,
    /// The disk that a backend may use to cache warm rows
    #[arg(long, env = "HEARTH_DISK_CACHE_SIZE", value_name = "SIZE", value_parser = parse_size, default_value = "10GiB")]
    disk_cache_size: u64,
    /// For session state; writes beyond it are refused [default: a quarter of the memory limit]
    #[arg(long, env = "HEARTH_STATE_MEMORY_LIMIT", value_name = "SIZE", value_parser = parse_size)]
    state_memory_limit: Option<u64>,
    /// How long a query may run, unless its session sets query_timeout; 0 is for ever
    #[arg(long, env = "HEARTH_QUERY_TIMEOUT", value_name = "SECONDS", default_value_t = 0)]
    query_timeout: u32,
    /// Long queries that a frontend runs at once [default: the cores, from 4 to 16]
    #[arg(long, env = "HEARTH_MAX_RUNNING_QUERIES", value_name = "COUNT")]
    max_running_queries: Option<NonZeroU16>,
    /// Long queries that may wait for their turn; more are refused [default: 256]
    #[arg(long, env = "HEARTH_MAX_QUEUED_QUERIES", value_name = "COUNT")]
    max_queued_queries: Option<u16>,
    /// How long a Lua script or a MULTI block may run before it is rolled back
    #[arg(long, env = "HEARTH_SCRIPT_TIME_LIMIT_MS", value_name = "MS", default_value = "1000")]
    script_time_limit_ms: NonZeroU32,
    /// Threads for training and building vector indexes
    #[arg(long, env = "HEARTH_VECTOR_INDEX_BUILD_PARALLELISM", value_name = "THREADS")]
    vector_index_build_parallelism: Option<NonZeroUsize>,
    /// Overrides thresholds of background work, as in: repair_delay_ms=600000
    #[arg(long, env = "HEARTH_TUNING", value_name = "NAME=VALUE,...")]
    tuning: Option<String>,
    /// A TOML file whose keys are these flags, as in: mysql_port = 9030
    #[arg(long, env = "HEARTH_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum TlsMode {
    Optional,
    Required,
}

impl Flags {
    /// Parses the command line again with the config file's values as defaults, so that one parser checks them all.
    pub fn with_config(self) -> Result<Self> {
        let Some(path) = &self.config else { return Ok(self) };
        let reparse = || {
            // The first argument after the program is the command, which stands in for the program's name here.
            let matches = with_defaults_from(path)?.try_get_matches_from(env::args_os().skip(1));
            matches.and_then(|matches| Self::from_arg_matches(&matches)).map_err(first_line)
        };
        reparse().map_err(|error| error.context(path.display()))
    }

    fn tls(&self) -> Result<Option<Tls>> {
        let is_required = self.tls == TlsMode::Required;
        match (&self.tls_cert_file, &self.tls_key_file) {
            (Some(chain), Some(key)) => Tls::load(chain, key, is_required).map(Some),
            (None, None) if !is_required => Ok(None),
            _ => Err(Error::invalid("TLS needs both --tls-cert-file and --tls-key-file")),
        }
    }

    pub fn settings(self, roles: Roles) -> Result<Settings> {
        let (tls, trust) = (self.tls()?, self.tls_ca_file.as_deref().map(Trust::load).transpose()?);
        let memory_limit = self.memory_limit.unwrap_or_else(memory::default_limit);
        let mut frontend = FrontendOptions {
            root_password: secret("root password", self.root_password_file.as_deref(), "HEARTH_ROOT_PASSWORD")?,
            places: places(&self.data_dir, self.files_dir)?,
            state_memory_bytes: self.state_memory_limit.unwrap_or(memory_limit / 4),
            script_time_max: Duration::from_millis(self.script_time_limit_ms.get().into()),
            query_time_max: (self.query_timeout > 0).then(|| Duration::from_secs(self.query_timeout.into())),
            ..FrontendOptions::default()
        };
        frontend.tails_bytes_max = frontend.tails_bytes_max.min(memory_limit / 16);
        let mut engine = EngineOptions::default();
        engine.running_max = self.max_running_queries.map_or(engine.running_max, |count| count.get().into());
        engine.queued_max = self.max_queued_queries.map_or(engine.queued_max, usize::from);
        if let Some(threads) = self.vector_index_build_parallelism {
            frontend.vector_index_build_parallelism = threads.get();
        }
        tuning::apply(self.tuning.as_deref().unwrap_or_default(), &mut frontend)?;
        let join = self.join.filter(|join| !join.is_empty()).map(|join| address::with_port(&join, RPC_PORT_DEFAULT));
        Ok(Settings {
            roles,
            frontend,
            engine,
            cluster_secret: secret("cluster secret", self.cluster_secret_file.as_deref(), "HEARTH_CLUSTER_SECRET")?,
            join: join.transpose().map_err(|error| error.context("--join"))?,
            tls,
            trust,
            advertise: self.advertise,
            data_dir: self.data_dir,
            bind: self.bind,
            mysql_port: self.mysql_port,
            http_port: self.http_port,
            flight_port: self.flight_port,
            redis_port: self.redis_port,
            rpc_port: self.rpc_port,
            disk_cache_bytes: self.disk_cache_size,
            memory: Budget::split(memory_limit, self.vector_cache_size)?,
        })
    }
}

fn places(data_dir: &Path, files_dir: Option<PathBuf>) -> Result<Places> {
    let real = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path));
    let (data, files) = (real(data_dir)?, real(&files_dir.unwrap_or_else(|| data_dir.join("files")))?);
    // SQL could otherwise write among the server's own files.
    if data.starts_with(&files)
        || ["catalog", "data", "state", CACHE_DIR, OWN_FOLDER, SPILL_DIR]
            .iter()
            .any(|own| files.starts_with(data.join(own)))
    {
        return Err(Error::invalid("--files-dir cannot hold the data directory, or be one of its own folders"));
    }
    #[cfg(feature = "faiss")]
    let faiss = Some(super::faiss::new_writer as _);
    #[cfg(not(feature = "faiss"))]
    let faiss = None;
    Ok(Places { files_dir: Some(files), spool_dir: data, faiss })
}

/// From a file or a variable, never from a flag, which other users of the machine can see.
fn secret(what: &str, file: Option<&Path>, variable: &str) -> Result<Option<String>> {
    let Some(path) = file else {
        return match env::var(variable) {
            Err(env::VarError::NotUnicode(_)) => Err(Error::invalid(format_args!("{variable} is not UTF-8"))),
            secret => Ok(secret.ok().filter(|secret| !secret.is_empty())),
        };
    };
    let secret = read_text(path).and_then(|text| match text.trim_end_matches(['\r', '\n']) {
        "" => Err(Error::invalid("it is empty")),
        secret => Ok(Some(secret.to_owned())),
    });
    secret.map_err(|error| error.context(format_args!("the {what} file {}", path.display())))
}

fn with_defaults_from(path: &Path) -> Result<Command> {
    let text = read_text(path)?;
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let line = 1 + text.bytes().take(error.span().map_or(0, |span| span.start)).filter(|&b| b == b'\n').count();
        first_line(error.message()).context(format_args!("line {line}"))
    })?;
    let mut command = Flags::augment_args(Command::new("serve"));
    for (key, value) in table {
        let id = key.replace('-', "_");
        if id == "config" || !command.get_arguments().any(|flag| *flag.get_id() == id) {
            return Err(Error::invalid(format_args!("unknown key '{key}'; `hearth serve --help` lists the settings")));
        }
        let value = match value {
            toml::Value::String(text) => text,
            toml::Value::Integer(number) => number.to_string(),
            _ => return Err(Error::invalid(format_args!("'{key}' takes a string or an integer"))),
        };
        // As a flag, the value is checked now, even if the command line overrides it.
        let flag = format!("--{}={value}", id.replace('_', "-"));
        command.clone().try_get_matches_from(["serve", &flag]).map_err(first_line)?;
        command = command.mut_arg(id, |flag| flag.default_value(value));
    }
    Ok(command)
}

/// Windows editors start a file with a byte-order mark.
fn read_text(path: &Path) -> Result<String> {
    Ok(fs::read_to_string(path).map_err(Error::invalid)?.trim_start_matches('\u{feff}').to_owned())
}

fn first_line(error: impl ToString) -> Error {
    Error::invalid(error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: "))
}
