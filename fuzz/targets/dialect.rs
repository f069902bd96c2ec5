//! Everything that is done to a statement's text before it is planned.

#![no_main]

use hearth_fuzz::{parse_query, text::*};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(sql) = with_hex_literals(bytes) else { return };
    let _ = (is_terminated(&sql), redact(&sql), values_row(&sql), Shape::of("d", &sql), KeyShape::of("d", &sql));
    split_statements(&sql).into_iter().for_each(|statement| drop(parse_query(statement)));
    // Quoted, any text is one token.
    for quoted in [quote_string(&sql), quote_name(&sql)] {
        assert_eq!(split_statements(&format!("{quoted};?")), [quoted.as_str(), "?"]);
    }
});
