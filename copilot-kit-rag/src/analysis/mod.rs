//! Text analysis for keyword search, in any language and with no setting.
//!
//! A text is indexed by its terms: its words, stemmed in the language that it is written in.
//! A query is too short to tell its language, so each of its [`keywords`] has a form for every
//! language, and matches a text that holds any one of them. Outside English, the opening of a
//! long word is a term too, which finds compounds and the endings that a stemmer leaves. Scripts
//! without spaces are indexed by overlapping runs of characters.

mod index;
mod language;
mod words;

use std::cell::RefCell;

use foldhash::HashMap;

pub use self::index::KeywordIndex;
pub(crate) use self::language::{LANGUAGES, Languages};
use self::language::{Votes, stop_word_in};
use self::words::{Script, Word, Words};

/// A query is read up to this many different words.
const MAX_KEYWORDS: usize = 256;
/// The part of a word's weight that goes to its opening, where it has one.
const OPENING_SHARE: f32 = 0.4;
/// How many stems each thread remembers.
const MAX_CACHED_STEMS: usize = 24_000;

/// For each word, the language that it was last seen in, and its terms there.
type Stems = HashMap<Box<str>, (usize, Box<str>)>;

thread_local! {
    static STEMS: RefCell<Stems> = RefCell::default();
}

/// The terms to index `text` by, in order, each followed by a space. They hold only letters, marks,
/// digits and `_`.
pub(crate) fn joined_terms(text: &str) -> String {
    let words = Words::of(text);
    let languages = Votes::count(&words).winners();
    let mut joined = String::with_capacity(text.len() + 1);
    STEMS.with_borrow_mut(|stems| {
        if stems.len() > MAX_CACHED_STEMS {
            stems.clear();
        }
        for word in words.iter() {
            match (languages[word.script as usize], stems.get(word.text)) {
                (None, _) => joined.push_str(word.text),
                (Some(language), Some((cached, term))) if language == *cached => {
                    joined.push_str(term);
                }
                (Some(language), _) => {
                    let (mut term, opening) = LANGUAGES[language].terms(word.text);
                    term.extend(opening.iter().flat_map(|opening| [" ", opening]));
                    joined.push_str(&term);
                    stems.insert(word.text.into(), (language, term.into()));
                }
            }
            joined.push(' ');
        }
    });
    joined
}

/// One word of a query, or the opening of one.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Keyword {
    /// The terms that it may be indexed as. A text holds at most one of them, so the number of
    /// texts with the keyword is the sum over its forms.
    pub(crate) forms: Vec<Form>,
}

/// A [`Keyword`] as one language indexes it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Form {
    /// One of the terms of a text that has the keyword.
    pub(crate) term: String,
    /// What to multiply a match's score by. It is 0 for a stop word, unless the whole query is
    /// stop words: such a match only shows how common the keyword is.
    pub(crate) weight: f32,
}

/// The keywords for the first 256 different words of `query`. Nothing in a query is syntax.
pub(crate) fn keywords(query: &str) -> Vec<Keyword> {
    keywords_in(query, Languages::MAX)
}

/// The [`keywords`] of `query`, with forms in only the given languages.
pub(crate) fn keywords_in(query: &str, languages: Languages) -> Vec<Keyword> {
    let words = Words::of(query);
    let mut counted: Vec<(Word, f32)> = Vec::new();
    for word in words.iter() {
        match counted.iter().position(|(earlier, _)| earlier.text == word.text) {
            Some(earlier) => counted[earlier].1 += 1.0,
            None if counted.len() < MAX_KEYWORDS => counted.push((word, 1.0)),
            None => break,
        }
    }
    // "IT" and "WHO" are names, unless the whole query is in capitals.
    let has_case = query.contains(char::is_lowercase);
    let stops = |word: &Word| match has_case && word.capitals {
        true => 0,
        false => stop_word_in(word.text) & *language::SKIPPING,
    };
    let has_content = counted.iter().any(|(word, _)| stops(word) == 0);

    let mut keywords = Vec::new();
    for (word, count) in counted {
        let stops = if has_content { stops(&word) } else { 0 };
        let (mut stems, mut openings) = (Vec::new(), Vec::new());
        if word.script == Script::Other {
            stems.push(Form { term: word.text.into(), weight: count });
        }
        for (n, language) in LANGUAGES.iter().enumerate() {
            if language.script != word.script || languages >> n & 1 == 0 {
                continue;
            }
            let weight = if stops >> n & 1 == 1 { 0.0 } else { count };
            let (stem, opening) = language.terms(word.text);
            let share = if opening.is_some() { OPENING_SHARE } else { 0.0 };
            openings.push(Form { term: opening.unwrap_or(stem.clone()), weight: weight * share });
            stems.push(Form { term: stem, weight: weight * (1.0 - share) });
        }
        let scoring = [stems, openings].into_iter().filter(|forms| forms.iter().any(Form::scores));
        keywords.extend(scoring.map(|forms| Keyword { forms }));
    }
    keywords
}

impl Form {
    pub(crate) fn scores(&self) -> bool {
        self.weight > 0.0
    }
}

/// About how many words of `text` name a subject. Without spaces, a word is two characters.
pub(crate) fn content_words(text: &str) -> usize {
    let words = Words::of(text);
    let languages = Votes::count(&words).winners();
    let quarters = words.iter().map(|word| match languages[word.script as usize] {
        Some(language) if stop_word_in(word.text) >> language & 1 == 1 => 0,
        None if word.gram => 1,
        _ => 4,
    });
    quarters.sum::<usize>() / 4
}

/// Whether `text` is English. Stop words decide. Where there are too few, as in code, tables and
/// titles, the share of its longer words that are `known` does.
#[cfg(feature = "local")]
pub(crate) fn is_english(text: &str, known: impl Fn(&str) -> bool) -> bool {
    let words = Words::of(text);
    Votes::count(&words).english().unwrap_or_else(|| {
        let telling = words.iter().filter(|word| match word.script {
            Script::Latin => word.text.len() > 3,
            _ => word.text.starts_with(char::is_alphabetic) && !word.text.is_ascii(),
        });
        let (familiar, all) = telling.take(200).fold((0, 0), |(familiar, all), word| {
            (familiar + usize::from(word.text.is_ascii() && known(word.text)), all + 1)
        });
        familiar * 5 >= all * 2
    })
}
