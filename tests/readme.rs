//! The SQL of a page runs as printed, from top to bottom, on a new server.

use std::fs;

use hearth_frontend::split_statements;

use crate::process::{Server, query};

#[test]
fn every_sql_block_runs() {
    for page in ["README.md", "docs/sql.md", "docs/state.md", "docs/vector-search.md"] {
        let text = fs::read_to_string(page).unwrap();
        let blocks = text.split("```sql\n").skip(1).map(|rest| rest.split_once("```").expect("an open block").0);
        let statements: Vec<_> = blocks.flat_map(split_statements).collect();
        assert!(!statements.is_empty(), "{page} has no SQL");
        let server = Server::fresh();
        let mut connection = server.connect();
        for sql in statements {
            query(&mut connection, sql);
        }
    }
}
