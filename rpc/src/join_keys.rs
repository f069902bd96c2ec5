//! The keys of a join's smaller side, with which a scan of its other side drops rows early. It is only a hint: the test
//! passes every row that can match, and some that cannot.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use arrow::{
    array::{Array, ArrayRef, AsArray},
    buffer::{BooleanBuffer, ScalarBuffer},
    datatypes::{DataType, Date32Type, Int32Type, Int64Type},
};
use datafusion::common::hash_utils::{RandomState, create_hashes};

/// One bit for each value between the least and the greatest key is exact, and is used up to this many bits for a key.
const DENSE_BITS_PER_KEY: u64 = 64;
/// Or up to this many in all, which stay in a core's cache.
const DENSE_BITS_MIN: u64 = 1 << 23;
/// Otherwise keys are hashed, and about one other value in this many passes.
const HASHED_BITS_PER_KEY: u64 = 16;
const ODD_MULTIPLIER: u64 = 0x9E37_79B9_7F4A_7C15;

/// Its keys are set once the join has read them all. It does not travel to other nodes.
#[derive(Clone, Debug)]
pub struct JoinKeys {
    /// A position in the table.
    pub column: usize,
    pub keys: Arc<OnceLock<KeySet>>,
}

pub struct KeySet {
    words: Vec<u64>,
    place: Place,
}

#[derive(Clone, Copy)]
enum Place {
    Above { least: i64 },
    Hashed { shift: u32 },
}

impl Place {
    fn of(self, key: i64) -> u64 {
        match self {
            Self::Above { least } => key.wrapping_sub(least) as u64,
            // With one round, evenly spaced values collide in step.
            Self::Hashed { shift } => {
                let mixed = (key as u64).wrapping_mul(ODD_MULTIPLIER);
                (mixed ^ (mixed >> 32)).wrapping_mul(ODD_MULTIPLIER) >> shift
            }
        }
    }
}

/// Equal values give equal numbers, whatever the width of an integer.
fn numbers(values: &ArrayRef) -> Option<ScalarBuffer<i64>> {
    Some(match values.data_type() {
        DataType::Int64 => values.as_primitive::<Int64Type>().values().clone(),
        DataType::Int32 => values.as_primitive::<Int32Type>().values().iter().map(|&it| i64::from(it)).collect(),
        DataType::Date32 => values.as_primitive::<Date32Type>().values().iter().map(|&it| i64::from(it)).collect(),
        DataType::Utf8 => {
            let mut hashes = vec![0; values.len()];
            create_hashes([values], &RandomState::default(), &mut hashes).ok()?;
            hashes.into_iter().map(|hash| hash as i64).collect()
        }
        _ => return None,
    })
}

impl KeySet {
    pub fn suits(ty: &DataType) -> bool {
        matches!(ty, DataType::Int64 | DataType::Int32 | DataType::Date32 | DataType::Utf8)
    }

    /// Whatever lies beneath a NULL counts as a key, which does no harm.
    pub fn of(arrays: &[ArrayRef]) -> Option<Self> {
        let arrays = arrays.iter().map(numbers).collect::<Option<Vec<_>>>()?;
        let (keys, count) = (|| arrays.iter().flatten().copied(), arrays.iter().map(|it| it.len() as u64).sum::<u64>());
        let (least, greatest) = (keys().min().unwrap_or(0), keys().max().unwrap_or(0));
        let (place, bits) = match greatest.abs_diff(least) {
            span if span < DENSE_BITS_MIN.max(count * DENSE_BITS_PER_KEY) => (Place::Above { least }, span + 1),
            _ => {
                let bits = (count * HASHED_BITS_PER_KEY).max(1 << 16).next_power_of_two();
                (Place::Hashed { shift: u64::BITS - bits.ilog2() }, bits)
            }
        };
        // The last word stays empty, and stands for all that is out of range.
        let mut words = vec![0; bits.div_ceil(64) as usize + 1];
        keys().map(|key| place.of(key)).for_each(|bit| words[(bit / 64) as usize] |= 1 << (bit % 64));
        Some(Self { words, place })
    }

    /// The values that may be among the keys.
    pub fn test(&self, values: &ArrayRef) -> Option<BooleanBuffer> {
        let (values, last) = (numbers(values)?, self.words.len() as u64 - 1);
        let has = |bit: u64| self.words[(bit / 64).min(last) as usize] >> (bit % 64) & 1;
        // In ascending order, or the processor does not fetch ahead, and that takes most of the time.
        let word = |values: &[i64]| {
            values.iter().enumerate().fold(0, |word, (at, &value)| word | has(self.place.of(value)) << at)
        };
        Some(BooleanBuffer::new(values.chunks(64).map(word).collect::<Vec<u64>>().into(), 0, values.len()))
    }
}

impl fmt::Debug for KeySet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bits", self.words.len() * 64)
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Int32Array, Int64Array, StringArray};

    use super::*;

    fn passing(keys: ArrayRef, values: ArrayRef) -> Vec<usize> {
        KeySet::of(&[keys]).unwrap().test(&values).unwrap().set_indices().collect()
    }

    #[test]
    fn close_keys_are_exact_at_any_width() {
        let values = Arc::new(Int64Array::from_iter_values((-100..100).chain([i64::MIN, i64::MAX])));
        assert_eq!(passing(Arc::new(Int32Array::from(vec![-3, 0, 61])), values.clone()), [97, 100, 161]);
        assert!(passing(Arc::new(Int32Array::from(Vec::<i32>::new())), values).is_empty());
    }

    #[test]
    fn scattered_keys_all_pass_and_few_others_do() {
        let numbers = |step| (0..100_000).step_by(step).map(|at: i64| at.wrapping_mul(0x2545_F491_4F6C_DD1D));
        let integers = |step| Arc::new(Int64Array::from_iter_values(numbers(step))) as ArrayRef;
        let texts = |step| Arc::new(StringArray::from_iter_values(numbers(step).map(|it| it.to_string()))) as ArrayRef;
        for passed in [passing(integers(10), integers(1)), passing(texts(10), texts(1))] {
            assert_eq!(passed.iter().filter(|&at| at % 10 == 0).count(), 10_000);
            assert!(passed.len() < 16_000, "{}", passed.len());
        }
    }
}
