//! One connection's packets about prepared statements. Each is a command, a length of one byte, and a body.

#![no_main]

use hearth_fuzz::{
    Prepared,
    mysql::{field::Fields, statements::Statements},
    text::{bind, count_params, split_statements},
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut input, mut statements) = (Fields(bytes), Statements::default());
    while let (Ok(command), Ok(body)) = (input.u8(), input.short_bytes()) {
        let mut fields = Fields(body);
        match command % 7 {
            0 => {
                let sql = format!("SELECT {}1 LIMIT ?", "?,".repeat(body.len() % 12));
                let _ = statements.open(Prepared { param_count: count_params(&sql), columns: Vec::new(), sql }, 9);
            }
            1 => {
                let bound = statements.bind(fields).and_then(|(prepared, params)| bind(&prepared.sql, &params));
                // No value gets out of its literal.
                assert!(bound.iter().all(|sql| count_params(sql) == 0 && split_statements(sql).len() == 1));
            }
            2 => statements.add_long_data(fields),
            3 => drop(fields.u32().and_then(|id| statements.reset(id))),
            4 => fields.u32().into_iter().for_each(|id| statements.close(id)),
            5 => statements.close_all(),
            // The fields of a login.
            _ => drop((fields.terminated(), fields.lenenc_bytes(), fields.short_bytes(), fields.terminated())),
        }
    }
});
