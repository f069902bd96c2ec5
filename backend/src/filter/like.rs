//! `column LIKE '%some%words%'`, by one search through a page's bytes. Arrow would search each row apart, and compile a
//! regular expression for each page.

use std::sync::Arc;

use arrow::{
    array::{Array, AsArray, RecordBatch, StringArray},
    buffer::BooleanBuffer,
};
use datafusion::{
    physical_expr::expressions::{Column, LikeExpr, Literal},
    physical_plan::PhysicalExpr,
};
use memchr::memmem::Finder;

use super::unset;

pub(super) struct Like {
    column: usize,
    is_negated: bool,
    pattern: Pattern,
}

struct Pattern {
    prefix: String,
    /// At least one, and none is empty.
    words: Vec<Finder<'static>>,
    suffix: String,
}

impl Like {
    pub fn of(predicate: &Arc<dyn PhysicalExpr>) -> Option<Self> {
        let like = predicate.downcast_ref::<LikeExpr>().filter(|like| !like.case_insensitive())?;
        let pattern = Pattern::of(like.pattern().downcast_ref::<Literal>()?.value().try_as_str()??)?;
        Some(Self { column: like.expr().downcast_ref::<Column>()?.index(), is_negated: like.negated(), pattern })
    }

    pub fn test(&self, input: &RecordBatch) -> Option<BooleanBuffer> {
        let texts = input.column(self.column).as_string_opt::<i32>()?;
        let matches = self.pattern.test(texts);
        let passed = if self.is_negated { !&matches } else { matches };
        Some(texts.nulls().iter().fold(passed, |passed, valid| &passed & valid.inner()))
    }
}

impl Pattern {
    fn of(pattern: &str) -> Option<Self> {
        let (prefix, rest) = pattern.split_once('%').filter(|_| !pattern.contains(['_', '\\']))?;
        let (middle, suffix) = rest.rsplit_once('%')?;
        let words = middle.split('%').filter(|word| !word.is_empty()).map(|word| Finder::new(word).into_owned());
        Some(Self { prefix: prefix.into(), words: words.collect(), suffix: suffix.into() })
            .filter(|pattern| !pattern.words.is_empty())
    }

    fn matches(&self, text: &str) -> Option<()> {
        let middle = text.strip_prefix(&self.prefix)?.strip_suffix(&self.suffix)?.as_bytes();
        self.words.iter().try_fold(middle, |rest, word| Some(&rest[word.find(rest)? + word.needle().len()..])).map(drop)
    }

    fn test(&self, texts: &StringArray) -> BooleanBuffer {
        let (offsets, mut mask, mut row) = (texts.value_offsets(), unset(texts.len()), 0);
        let bytes = &texts.value_data()[..offsets[texts.len()] as usize];
        while let Some(distance) = self.words[0].find(&bytes[offsets[row] as usize..]) {
            let found = offsets[row] + distance as i32;
            row += offsets[row + 1..].iter().take_while(|&&end| end <= found).count();
            mask.set_bit(row, self.matches(texts.value(row)).is_some());
            row += 1;
        }
        mask.finish()
    }
}

#[cfg(test)]
mod tests {
    use arrow::compute::like;

    use super::*;

    /// Every one of up to five letters.
    fn strings(letters: [&str; 3]) -> Vec<String> {
        let spell = |length, number: usize| (0..length).map(|at| letters[number / 3_usize.pow(at) % 3]).collect();
        (0..=5).flat_map(|length| (0..3_usize.pow(length)).map(move |number| spell(length, number))).collect()
    }

    #[test]
    fn it_agrees_with_arrow() {
        let (texts, mut tried) = (StringArray::from(strings(["a", "ž", "\n"])).slice(2, 350), 0);
        for text in strings(["a", "ž", "%"]) {
            let Some(pattern) = Pattern::of(&text) else { continue };
            assert_eq!(
                &pattern.test(&texts),
                like(&texts, &StringArray::new_scalar(&text)).unwrap().values(),
                "{text}"
            );
            tried += 1;
        }
        assert!(tried > 80, "{tried}");
        assert!(["%a_%", "%a\\%%", "a%", "%%"].into_iter().all(|text| Pattern::of(text).is_none()));
    }
}
