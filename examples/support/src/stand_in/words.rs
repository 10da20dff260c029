//! How much two texts have in common.

use std::collections::HashSet;

const COMMON: [&str; 24] = [
    "the", "and", "for", "are", "how", "what", "who", "why", "with", "that", "this", "you", "your",
    "can", "get", "does", "from", "has", "was", "its", "about", "into", "when", "which",
];

/// The first five letters of each word that carries meaning.
pub(super) struct Words(HashSet<String>);

impl Words {
    pub(super) fn of(text: &str) -> Self {
        let text = text.to_lowercase();
        let words = text
            .split(|c: char| !c.is_alphanumeric())
            .filter(|word| word.len() > 2 && !COMMON.contains(word));
        Self(words.map(|word| word.trim_end_matches('s').chars().take(5).collect()).collect())
    }

    pub(super) fn shared_with(&self, text: &str) -> usize {
        self.0.intersection(&Self::of(text).0).count()
    }
}
