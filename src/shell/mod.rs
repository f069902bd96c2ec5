//! `hearth sql`: statements from `-e`, a pipe or a terminal. The first two stop at the first error.

mod prompt; // The terminal.
mod statement; // Running one statement and showing its result.
mod tunnel; // TLS.

use std::{
    env,
    io::{self, BufRead, IsTerminal},
    path::PathBuf,
    time::Duration,
};

use clap::Args;
use hearth_frontend::{is_terminated, split_statements};
use hearth_types::{Code, Error, Result, limits::PACKET_BYTES_MAX};
use mysql::Conn;

use self::tunnel::Tunnel;
use crate::client;

const CONNECT_TIME_MAX: Duration = Duration::from_secs(10);

#[derive(Args)]
#[command(after_help = "The password comes from HEARTH_PASSWORD, or from a prompt when the server asks for one.")]
pub struct Flags {
    /// Run these statements and exit
    #[arg(short, long, value_name = "STATEMENT", allow_hyphen_values = true)]
    execute: Option<String>,
    /// The server's name or address
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The server's MySQL port
    #[arg(long, default_value_t = 9030)]
    port: u16,
    /// Use TLS, and believe the authorities in this PEM file
    #[arg(long, env = "HEARTH_TLS_CA_FILE", value_name = "FILE")]
    tls_ca_file: Option<PathBuf>,
    /// The user to log in as
    #[arg(long, default_value = "root")]
    user: String,
    /// The database to start in [default: default]
    #[arg(long)]
    database: Option<String>,
}

pub fn run(flags: Flags) -> Result<()> {
    let mut connection = connect(&flags)?;
    match &flags.execute {
        Some(script) => run_script(&mut connection, script),
        None if io::stdin().is_terminal() => prompt::run(&mut connection),
        None => run_piped(&mut connection),
    }
}

fn connect(flags: &Flags) -> Result<Conn> {
    let options = client::options(&flags.host, flags.port, &flags.user).db_name(flags.database.as_ref());
    let options = options.tcp_connect_timeout(Some(CONNECT_TIME_MAX));
    let connect = |password: Option<&String>| {
        let open = |authorities| Tunnel::open(&flags.host, flags.port, authorities);
        let tunnel = flags.tls_ca_file.as_deref().map(open).transpose()?;
        let connection = Conn::new(options.clone().pass(password).socket(tunnel.as_ref().map(Tunnel::path)));
        connection.map_err(|error| tunnel.and_then(Tunnel::failure).unwrap_or_else(|| client::error(error)))
    };
    let password = env::var("HEARTH_PASSWORD").ok();
    match connect(password.as_ref()) {
        Err(error) if error.code == Code::ACCESS_DENIED && password.is_none() => {
            if !io::stderr().is_terminal() {
                return Err(Error { message: format!("{error}; set HEARTH_PASSWORD"), ..error });
            }
            connect(Some(&rpassword::prompt_password(format!("Password for {}: ", flags.user))?))
        }
        connection => connection,
    }
}

fn run_script(connection: &mut Conn, script: &str) -> Result<()> {
    split_statements(script).into_iter().try_for_each(|sql| statement::run(connection, sql).map(drop))
}

/// Runs each statement as its last line arrives, so that a dump of any size can be piped in.
fn run_piped(connection: &mut Conn) -> Result<()> {
    let mut input = io::stdin().lock();
    let mut script = String::new();
    if input.fill_buf()?.starts_with("\u{feff}".as_bytes()) {
        input.consume(3);
    }
    loop {
        let start = script.len();
        let read = io::Read::take(&mut input, PACKET_BYTES_MAX as u64).read_line(&mut script);
        if read.map_err(|error| Error::invalid(error).context("standard input"))? == 0 {
            return run_script(connection, &script);
        }
        if script.len() >= PACKET_BYTES_MAX {
            return Err(Error::invalid(format_args!("a statement has at most {} MiB", PACKET_BYTES_MAX >> 20)));
        }
        // Looking at the line first spares a scan of the whole statement for each of its lines.
        let line = &script[start..];
        if (line.trim_end().ends_with(';') || is_terminated(line)) && is_terminated(&script) {
            run_script(connection, &script)?;
            script.clear();
        }
    }
}
