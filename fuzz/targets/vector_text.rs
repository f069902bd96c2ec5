//! A vector that parses is finite, and reads back from its own text bit for bit.

#![no_main]

use hearth_fuzz::vector::{parse, write_text};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(vector) = parse(text) else { return };
    assert!(vector.iter().all(|value| value.is_finite()));
    let mut written = String::new();
    write_text(&vector, &mut written);
    let bits = |vector: Vec<f32>| Vec::from_iter(vector.into_iter().map(f32::to_bits));
    assert_eq!(parse(&written).map(bits), Ok(bits(vector)));
});
