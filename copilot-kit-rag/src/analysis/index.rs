//! Keyword search in memory.

use foldhash::HashMap;

use super::language::language_of;
use super::{Languages, joined_terms, keywords_in};
use crate::score::{damping, rarity};

/// Scores texts by BM25, in any language and with no setting. Texts are numbered from 0.
#[derive(Debug, Default)]
pub struct KeywordIndex {
    /// How many terms each text has, unless it was removed.
    lengths: Vec<Option<u32>>,
    texts: usize,
    total_length: u64,
    /// For each term, the texts that have it, and how often.
    postings: HashMap<Box<str>, Vec<(u32, u32)>>,
    /// Those of its terms. Stemming a query in all the others would be most of a search.
    languages: Languages,
}

impl KeywordIndex {
    /// Adds the next text.
    pub fn push(&mut self, text: &str) {
        let (number, mut length) = (self.lengths.len() as u32, 0);
        for term in joined_terms(text).split_ascii_whitespace() {
            length += 1;
            let Some(postings) = self.postings.get_mut(term) else {
                self.languages |= language_of(term);
                self.postings.insert(term.into(), vec![(number, 1)]);
                continue;
            };
            match postings.last_mut() {
                Some((last, count)) if *last == number => *count += 1,
                _ => postings.push((number, 1)),
            }
        }
        self.lengths.push(Some(length));
        self.texts += 1;
        self.total_length += u64::from(length);
    }

    /// Leaves a text out from now on. Its number is not used again, nor its memory freed.
    pub fn remove(&mut self, number: usize) {
        if let Some(length) = self.lengths.get_mut(number).and_then(Option::take) {
            self.texts -= 1;
            self.total_length -= u64::from(length);
        }
    }

    /// The score of each text, by its number. It is 0 for one that does not match.
    pub fn scores(&self, query: &str) -> Vec<f32> {
        let mean_length = self.total_length as f32 / self.texts as f32;
        let postings = |term: &str| {
            self.postings.get(term).into_iter().flatten().filter_map(|&(text, count)| {
                Some((text as usize, count as f32, self.lengths[text as usize]? as f32))
            })
        };
        let mut scores = vec![0.0; self.lengths.len()];
        for keyword in keywords_in(query, self.languages) {
            let matching = keyword.forms.iter().map(|form| postings(&form.term).count()).sum();
            let rarity = rarity(matching, self.texts);
            for form in keyword.forms.iter().filter(|form| form.scores()) {
                postings(&form.term).for_each(|(text, count, length)| {
                    let saturated = count / (count + damping(length, mean_length));
                    scores[text] += form.weight * rarity * saturated;
                });
            }
        }
        scores
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::analysis::keywords;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_text_holds_a_form_of_each_of_its_own_keywords(text in "(\\PC{0,8}|[a-zA-Zäß]{1,9}| und | the | ){0,20}") {
            let mut index = KeywordIndex::default();
            index.push(&text);
            for keyword in keywords(&text) {
                let is_held = keyword.forms.iter().any(|form| index.postings.contains_key(&*form.term));
                prop_assert!(is_held, "{keyword:?}");
            }
            let in_its_languages = index.scores(&text);
            index.languages = Languages::MAX;
            prop_assert_eq!(in_its_languages, index.scores(&text));
        }
    }
}
