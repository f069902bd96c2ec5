//! Runs every `sql-tests/*.slt` over the MySQL protocol, on every topology.
//!
//! Each script starts in an empty database `default`, the only one. Values are the server's text, with
//! NULL as `NULL` and the empty string as `(empty)`. A value of several lines takes as many lines of the result.
//! Errors read `ERROR 1242: message`. Of an EXPLAIN only Hearth's own lines are kept, since the operators above them
//! depend on the number of cores. A script named `*_standalone` shows what is true of a single node only.
//!
//! `SLT=name` runs one script. `SLT_REWRITE=1` replaces the expected results with the actual ones: read the diff.

use std::{env, fs, future::ready, io, path::Path};

use mysql::{Conn, prelude::Queryable};
use sqllogictest::{
    DB, DBOutput, DefaultColumnType, Runner, default_column_validator, default_normalizer, default_validator,
};

use crate::{
    cluster::harness::Cluster,
    process::{Server, texts},
};

struct Client(Conn);

impl Client {
    fn output(&mut self, sql: &str) -> mysql::Result<DBOutput<DefaultColumnType>> {
        let mut result = self.0.query_iter(sql)?;
        let kind = |column: &mysql::Column| match (column.column_type().is_numeric_type(), column.decimals()) {
            (true, 0) => DefaultColumnType::Integer,
            (true, _) => DefaultColumnType::FloatingPoint,
            (false, _) => DefaultColumnType::Text,
        };
        let types: Vec<_> = result.columns().as_ref().iter().map(kind).collect();
        let affected_rows = result.affected_rows();
        let mut rows = texts(result.by_ref().collect::<mysql::Result<_>>()?);
        // The driver would drop a later statement's error unseen.
        assert!(result.iter().is_none(), "a record holds more than one statement: {sql}");
        if types.is_empty() {
            return Ok(DBOutput::StatementComplete(affected_rows));
        }
        if sql.starts_with("EXPLAIN") {
            rows.retain(|row| {
                ["TableScan:", "VectorSearch:", "NearestJoin:", "Note:"].iter().any(|start| row[0].contains(start))
            });
        }
        Ok(DBOutput::Rows { types, rows: rows.into_iter().flat_map(lines).collect() })
    }
}

/// A blank line would end the record, so those are left out.
fn lines(row: Vec<String>) -> Vec<Vec<String>> {
    let row: Vec<_> = row.into_iter().map(|value| if value.is_empty() { "(empty)".into() } else { value }).collect();
    if !row.iter().any(|value| value.contains('\n')) {
        return vec![row];
    }
    row.join(" ").lines().filter(|line| !line.trim().is_empty()).map(|line| vec![line.to_owned()]).collect()
}

impl DB for Client {
    type Error = io::Error;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> io::Result<DBOutput<DefaultColumnType>> {
        self.output(sql).map_err(|error| match error {
            mysql::Error::MySqlError(error) => io::Error::other(format!("ERROR {}: {}", error.code, error.message)),
            // A record that expects any error must not pass because the server died.
            error => panic!("{error}\n{sql}"),
        })
    }
}

fn run_script(script: &Path, connect: impl Fn() -> Conn, rewrites: bool) -> Result<(), String> {
    let mut runner = Runner::new(|| ready(Ok(Client(connect()))));
    if rewrites {
        let (validator, normalizer, columns) = (default_validator, default_normalizer, default_column_validator);
        let rewrite = runner.update_test_file(script, " ", validator, normalizer, columns);
        return futures::executor::block_on(rewrite).map_err(|error| error.to_string());
    }
    runner.run_file(script).map_err(|error| error.display(false).to_string())
}

fn run_scripts(mut run: impl FnMut(&Path) -> Result<(), String>) {
    let only = env::var("SLT").ok().map(|name| format!("{}.slt", name.trim_end_matches(".slt")));
    let mut scripts: Vec<_> = fs::read_dir("sql-tests")
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "slt"))
        .filter(|path| only.as_ref().is_none_or(|name| path.ends_with(name)))
        .collect();
    scripts.sort();
    assert!(!scripts.is_empty(), "no script matches");
    let failures: Vec<_> = scripts.iter().filter_map(|script| run(script).err()).collect();
    assert!(failures.is_empty(), "{} of {} scripts failed\n\n{}", failures.len(), scripts.len(), failures.join("\n"));
}

#[test]
fn scripts_pass_on_a_single_node() {
    run_scripts(|script| {
        let server = Server::fresh();
        run_script(script, || server.connect(), env::var_os("SLT_REWRITE").is_some())
            .map_err(|error| error + &server.log())
    });
}

#[test]
fn scripts_pass_on_a_cluster_through_a_follower() {
    let mut cluster = Cluster::split(3, 3, "");
    run_scripts(|script| {
        if script.to_string_lossy().ends_with("_standalone.slt") {
            return Ok(());
        }
        let follower = cluster.leader_and_followers().1[0];
        let outcome = run_script(script, || cluster[follower].client().0, false);
        let mut client = cluster.client();
        for database in client.query("SHOW DATABASES").concat().iter().filter(|name| *name != "information_schema") {
            client.query(&format!("DROP DATABASE `{database}`"));
        }
        client.query("CREATE DATABASE `default`");
        // This undoes SET GLOBAL.
        cluster[follower].terminate();
        cluster.restart(follower);
        cluster.settle();
        outcome
    });
    assert!(!cluster.logs().contains("failed on the backends"));
}
