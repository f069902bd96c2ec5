//! The flags of `hearth load`. Those about the files have the names of Stream Load's headers, and travel as those.

use std::path::PathBuf;

use clap::Args;

const FILES: &str = "What the files are like (detected unless stated)";

#[derive(Args)]
#[command(after_help = "The password comes from HEARTH_PASSWORD, or from a prompt when the server asks for one.")]
pub struct Flags {
    /// The table, or database.table
    pub table: String,
    /// CSV, JSON, Parquet, Arrow, .npy or .fvecs, plain or in gzip or zstd; - is standard input
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Make the table, from the files' columns, if there is none
    #[arg(long)]
    pub create: bool,
    /// The server's name or address
    #[arg(long, default_value = "127.0.0.1")]
    pub host: String,
    /// The server's HTTP port
    #[arg(long, alias = "http-port", default_value_t = 8030)]
    pub port: u16,
    /// Use TLS, and believe the authorities in this PEM file
    #[arg(long, env = "HEARTH_TLS_CA_FILE", value_name = "FILE")]
    pub tls_ca_file: Option<PathBuf>,
    /// The user to log in as
    #[arg(long, default_value = "root")]
    pub user: String,
    /// The table's database
    #[arg(long, default_value = "default")]
    pub database: String,
    /// A load with a label that has been used does nothing, so it is safe to run again
    #[arg(long)]
    label: Option<String>,
    /// The share of rows that may be rejected, from 0 to 1 [default: 0]
    #[arg(long, value_name = "RATIO")]
    max_filter_ratio: Option<String>,
    /// Leave out the columns that the table does not have
    #[arg(long)]
    ignore_unknown_columns: bool,
    /// The files' columns in their order, and any computed from them, as in 'a,b,c=a+b'
    #[arg(long, value_name = "LIST")]
    columns: Option<String>,
    /// Load only the rows for which this holds
    #[arg(long = "where", value_name = "CONDITION")]
    filter: Option<String>,
    /// The number of the first vector of a .npy or .fvecs file, for the column `id` [default: 0]
    #[arg(long, value_name = "N")]
    first_id: Option<String>,

    /// csv, csv_with_names, json, parquet, arrow, npy or fvecs
    #[arg(long, help_heading = FILES)]
    format: Option<String>,
    /// The first line is a row, with the table's columns in their order
    #[arg(long, help_heading = FILES)]
    no_header: bool,
    /// Lines to skip at the start of each file
    #[arg(long, value_name = "N", help_heading = FILES)]
    skip_lines: Option<String>,
    /// Such as ';', '\t' or '\x01'
    #[arg(long, aliases = ["separator", "delimiter"], value_name = "TEXT", help_heading = FILES)]
    column_separator: Option<String>,
    #[arg(long, value_name = "TEXT", help_heading = FILES)]
    line_delimiter: Option<String>,
    /// The quote around fields, or none [default: "]
    #[arg(long, value_name = "CHARACTER", help_heading = FILES)]
    enclose: Option<String>,
    /// What comes before a quote inside a quoted field [default: another quote]
    #[arg(long, value_name = "CHARACTER", help_heading = FILES)]
    escape: Option<String>,
    /// The text that stands for NULL [default: \N]
    #[arg(long, alias = "null", value_name = "TEXT", allow_hyphen_values = true, help_heading = FILES)]
    null_format: Option<String>,
    /// For text that is neither UTF-8 nor UTF-16, such as windows-1252, gbk or shift_jis
    #[arg(long, value_name = "NAME", help_heading = FILES)]
    encoding: Option<String>,
    /// dmy or mdy, for dates such as 01/02/2024
    #[arg(long, value_name = "ORDER", help_heading = FILES)]
    date_order: Option<String>,
    /// ',' for numbers such as 1.234,5, or '.' for 1,234.5
    #[arg(long, value_name = "MARK", help_heading = FILES)]
    decimal_separator: Option<String>,
    /// Where a JSON file has its rows, as in '$.data'
    #[arg(long, value_name = "PATH", help_heading = FILES)]
    json_root: Option<String>,
}

impl Flags {
    pub fn headers(&self) -> Vec<(&'static str, String)> {
        let switches = [
            ("create", self.create),
            ("ignore_unknown_columns", self.ignore_unknown_columns),
            ("no_header", self.no_header),
        ];
        // A header loses the spaces at its ends, and cannot hold a line break.
        let in_hex = |text: &Option<String>| {
            let is_lost = |text: &str| text.contains(|letter: char| letter == ' ' || letter.is_control());
            text.clone().map(|text| {
                if is_lost(&text) { text.bytes().map(|byte| format!("\\x{byte:02x}")).collect() } else { text }
            })
        };
        let values = [
            ("label", &self.label),
            ("max_filter_ratio", &self.max_filter_ratio),
            ("columns", &self.columns),
            ("where", &self.filter),
            ("first_id", &self.first_id),
            ("format", &self.format),
            ("skip_lines", &self.skip_lines),
            ("column_separator", &in_hex(&self.column_separator)),
            ("line_delimiter", &in_hex(&self.line_delimiter)),
            (
                "enclose",
                &self.enclose.as_ref().map(|quote| if quote.is_empty() { "none".into() } else { quote.clone() }),
            ),
            ("escape", &self.escape),
            (
                "null_format",
                &self.null_format.as_ref().map(|null| if null.is_empty() { "\"\"".into() } else { null.clone() }),
            ),
            ("encoding", &self.encoding),
            ("date_order", &self.date_order),
            ("decimal_separator", &self.decimal_separator),
            ("json_root", &self.json_root),
        ];
        let switches = switches.into_iter().filter(|(_, is_on)| *is_on).map(|(name, _)| (name, "true".to_owned()));
        switches.chain(values.into_iter().filter_map(|(name, value)| Some((name, value.clone()?)))).collect()
    }
}
