//! The scoring that every index uses.
//!
//! A text's keyword score is the sum, over the [forms](crate::analysis::Form) that it holds, of
//! the form's weight, times its keyword's [`rarity`], times `count / (count + damping)`. [`fuse`]
//! then joins the best by keyword with the best by cosine.

use std::collections::BTreeMap;

/// How many results each ranking should bring to [`fuse`].
pub const DEPTH: usize = 100;

pub(crate) const K1: f32 = 1.5;
pub(crate) const B: f32 = 0.75;
/// Over half, so that an exact match that only keywords find, such as an error code,
/// comes before the best of the merely similar.
const KEYWORD_WEIGHT: f32 = 0.6;

/// The inverse document frequency of a keyword that `matching` of `total` texts hold.
pub(crate) fn rarity(matching: usize, total: usize) -> f32 {
    ((total.saturating_sub(matching) as f32 + 0.5) / (matching as f32 + 0.5)).ln_1p()
}

#[inline]
pub(crate) fn damping(length: f32, mean_length: f32) -> f32 {
    K1 * (1.0 - B + B * length / mean_length)
}

/// Joins two rankings, each best first and above 0, into one with scores from 0 to 1. Ties go to
/// the lesser key.
///
/// If the best keyword match has no vector, the query is in a language that the embedder does
/// not [read](crate::Embedder::reads), and the keywords alone decide.
pub fn fuse<K: Ord + Clone>(
    by_keyword: &[(K, f32)],
    by_vector: &[(K, f32)],
    has_vector: impl Fn(&K) -> bool,
) -> Vec<(K, f32)> {
    if by_vector.is_empty() || by_keyword.first().is_some_and(|(best, _)| !has_vector(best)) {
        return blend([(by_keyword, 1.0)]);
    }
    let weight = |key: &K| if has_vector(key) { KEYWORD_WEIGHT } else { 1.0 };
    let keywords = scaled(by_keyword).map(|(key, score)| (key, score * weight(key)));
    let vectors = scaled(by_vector).map(|(key, score)| (key, score * (1.0 - KEYWORD_WEIGHT)));
    summed(keywords.chain(vectors))
}

/// Scales each ranking, best first, to end at 1, and sums them with the given weights.
pub(crate) fn blend<'a, K: Ord + Clone + 'a>(
    rankings: impl IntoIterator<Item = (&'a [(K, f32)], f32)>,
) -> Vec<(K, f32)> {
    summed(rankings.into_iter().flat_map(|(ranking, weight)| {
        scaled(ranking).map(move |(key, score)| (key, score * weight))
    }))
}

/// What a ranking leaves out counts as 0. In one that was cut off, that is its last score.
fn scaled<K>(ranking: &[(K, f32)]) -> impl Iterator<Item = (&K, f32)> {
    let best = ranking.first().map_or(0.0, |(_, score)| *score);
    let last = ranking.last().filter(|_| ranking.len() >= DEPTH).map_or(0.0, |(_, score)| *score);
    let scale = move |score| if best > last { (score - last) / (best - last) } else { 1.0 };
    ranking.iter().map(move |(key, score)| (key, scale(*score)))
}

fn summed<'a, K: Ord + Clone + 'a>(parts: impl Iterator<Item = (&'a K, f32)>) -> Vec<(K, f32)> {
    let mut sums = BTreeMap::new();
    for (key, part) in parts {
        *sums.entry(key).or_insert(0.0) += part;
    }
    let mut ranking: Vec<_> = sums.into_iter().map(|(key, sum)| (key.clone(), sum)).collect();
    ranking.sort_by(|a: &(K, f32), b| b.1.total_cmp(&a.1));
    ranking
}
