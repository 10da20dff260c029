//! The languages that are stemmed, and how a text's own is told: by its stop words.

use std::sync::LazyLock;

use foldhash::HashMap;
use frostem::{Algorithm as A, Stemmer};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::words::Script::{self, *};
use super::words::Words;

/// A set of [`LANGUAGES`], one bit each.
pub(crate) type Languages = u32;

const OPENING_CHARS: usize = 5;

pub(crate) struct Language {
    /// ISO 639-1.
    code: &'static str,
    pub(super) script: Script,
    stemmer: Option<A>,
    /// Letters that speak for the language, in a text too short to have stop words.
    letters: &'static str,
}

const fn language(
    code: &'static str,
    script: Script,
    stemmer: A,
    letters: &'static str,
) -> Language {
    Language { code, script, stemmer: Some(stemmer), letters }
}

#[cfg(feature = "local")]
const ENGLISH: usize = 0;

/// The first language of a script is its default. Any change here changes stored terms, and so
/// needs a new [`FORMAT`](crate::backend::FORMAT).
pub(crate) const LANGUAGES: [Language; 29] = [
    language("en", Latin, A::English, ""),
    language("de", Latin, A::German, "äöüß"),
    language("fr", Latin, A::French, "éèêçàœ"),
    language("es", Latin, A::Spanish, "ñáéíóú"),
    language("pt", Latin, A::Portuguese, "ãõçáéêíóú"),
    language("it", Latin, A::Italian, "àèìòù"),
    language("nl", Latin, A::Dutch, "ë"),
    language("sv", Latin, A::Swedish, "åäö"),
    language("da", Latin, A::Danish, "æøå"),
    language("no", Latin, A::Norwegian, "æøå"),
    language("fi", Latin, A::Finnish, "äö"),
    language("pl", Latin, A::Polish, "ąćęłńóśźż"),
    language("cs", Latin, A::Czech, "čěřšůýžáí"),
    language("hu", Latin, A::Hungarian, "őűáéöü"),
    language("ro", Latin, A::Romanian, "ăâîșțţ"),
    language("tr", Latin, A::Turkish, "ğışçöü"),
    language("ca", Latin, A::Catalan, "àèòç"),
    language("id", Latin, A::Indonesian, ""),
    language("lt", Latin, A::Lithuanian, "ėįųūąčšž"),
    language("et", Latin, A::Estonian, "õäöü"),
    Language {
        code: "vi", script: Latin, stemmer: None, letters: "đơưạảấầậếềệịọốộớờợủứự"
    },
    language("ru", Cyrillic, A::Russian, "ыэё"),
    language("uk", Cyrillic, A::Ukrainian, "іїєґ"),
    language("el", Greek, A::Greek, ""),
    language("ar", Arabic, A::Arabic, "ةيك"),
    language("fa", Arabic, A::Persian, "پچژگیک"),
    language("hy", Armenian, A::Armenian, ""),
    language("hi", Devanagari, A::Hindi, ""),
    language("ta", Tamil, A::Tamil, ""),
];

impl Language {
    /// What the terms of this language start with. English ones have no prefix.
    pub(crate) fn prefix(&self) -> String {
        if self.code == "en" { String::new() } else { [self.code, "_"].concat() }
    }

    /// The terms for a lowercase word: its stem and, outside English, the opening of a long one.
    /// Accents are dropped, as people often do in a query.
    pub(super) fn terms(&self, word: &str) -> (String, Option<String>) {
        let stem = match self.stemmer.map(Stemmer::new) {
            None => word.into(),
            Some(stemmer) if word.is_ascii() || self.script != Latin => stemmer.stem(word).into(),
            Some(stemmer) if self.code == "en" => stemmer.stem(&unaccented(word)).into(),
            Some(stemmer) => unaccented(&stemmer.stem(word)),
        };
        if self.code == "en" {
            return (stem, None);
        }
        let opening: String = word.chars().take(OPENING_CHARS).collect();
        let opening = (opening.chars().count() == OPENING_CHARS).then(|| {
            let opening = if self.script == Latin { unaccented(&opening) } else { opening };
            [self.code, "_", &opening, "_"].concat()
        });
        ([self.code, "_", &stem].concat(), opening)
    }

    fn stop_words(&self) -> &'static [&'static str] {
        stop_words::lookup(self.code).unwrap_or_default()
    }
}

fn unaccented(word: &str) -> String {
    let plain = word.nfd().filter(|c| !is_combining_mark(*c)).map(|c| match c {
        'ı' => 'i',
        'ł' => 'l',
        'ø' => 'o',
        other => other,
    });
    plain.collect::<String>().replace('ß', "ss")
}

fn languages_where(test: impl Fn(&Language) -> bool) -> Languages {
    LANGUAGES.iter().enumerate().map(|(n, language)| u32::from(test(language)) << n).sum()
}

/// The language that made `term`, by its [prefix](Language::prefix).
pub(super) fn language_of(term: &str) -> Languages {
    let code = term.split_once('_').map_or("en", |(code, _)| code);
    languages_where(|language| language.code == code)
}

/// The languages whose stop words a query skips. The longer lists hold words that people search.
pub(super) static SKIPPING: LazyLock<Languages> =
    LazyLock::new(|| languages_where(|language| language.stop_words().len() < 400));

static STOP_WORDS: LazyLock<HashMap<&str, Languages>> = LazyLock::new(|| {
    let mut words = HashMap::default();
    for (n, language) in LANGUAGES.iter().enumerate() {
        for word in language.stop_words() {
            *words.entry(word.trim()).or_default() |= 1 << n;
        }
    }
    words
});

static LETTERS: LazyLock<HashMap<char, Languages>> = LazyLock::new(|| {
    let letters = LANGUAGES.iter().flat_map(|language| language.letters.chars());
    letters.map(|c| (c, languages_where(|language| language.letters.contains(c)))).collect()
});

/// The languages in which `word` is a stop word.
pub(super) fn stop_word_in(word: &str) -> Languages {
    STOP_WORDS.get(word).copied().unwrap_or(0)
}

/// How many different words of a text speak for each language.
#[derive(Default)]
pub(super) struct Votes {
    votes: [u32; LANGUAGES.len()],
    /// How many words each script has.
    words: [u32; Script::COUNT],
    /// How many numbers and lone letters there are.
    others: u32,
    /// The languages that a word beyond ASCII speaks for.
    spelled: Languages,
}

impl Votes {
    pub(super) fn count(words: &Words) -> Self {
        let mut count = Self::default();
        let mut voters = foldhash::HashSet::default();
        for word in words.iter() {
            if word.text.len() == 1 || word.script == Other && !word.gram {
                count.others += 1;
                continue;
            }
            count.words[word.script as usize] += 1;
            let mut languages = stop_word_in(word.text);
            if languages == 0 && !word.text.is_ascii() {
                let letters = word.text.chars().filter_map(|c| LETTERS.get(&c));
                languages = letters.copied().reduce(|all, next| all & next).unwrap_or(0);
            }
            if languages != 0 && voters.insert(word.text) {
                count.spelled |= if word.text.is_ascii() { 0 } else { languages };
                while languages != 0 {
                    count.votes[languages.trailing_zeros() as usize] += 1;
                    languages &= languages - 1;
                }
            }
        }
        count
    }

    /// For each script, the language that the text uses it for.
    pub(super) fn winners(&self) -> [Option<usize>; Script::COUNT] {
        let mut winners = [None::<usize>; Script::COUNT];
        for (n, language) in LANGUAGES.iter().enumerate() {
            let script = language.script as usize;
            // In code and tables, a few short names look like some language's stop words.
            let enough = self.votes[n] * 10 >= (self.words[script] + self.others).min(100)
                && (self.votes[n] > 1 || self.spelled >> n & 1 == 1);
            if winners[script].is_none_or(|best| enough && self.votes[n] > self.votes[best]) {
                winners[script] = Some(n);
            }
        }
        winners
    }

    /// Whether the text is English, if its stop words leave no doubt.
    #[cfg(feature = "local")]
    pub(super) fn english(&self) -> Option<bool> {
        let (latin, all) = (self.words[Latin as usize], self.words.iter().sum::<u32>());
        let winner = self.winners()[Latin as usize].unwrap_or(ENGLISH);
        let english = self.votes[ENGLISH];
        if latin * 2 < all || self.votes[winner] >= english + 2 {
            Some(false)
        } else {
            (winner == ENGLISH && english >= 3).then_some(true)
        }
    }
}
