//! BM25 over tantivy's postings.
//!
//! Tantivy's own scorer cannot treat a word's forms as one term, or count only what one owner
//! sees. This one adds each term's postings into an array of scores, which is also the faster way
//! for queries as long as questions are.

use std::cell::RefCell;

use tantivy::fieldnorm::FieldNormReader;
use tantivy::postings::TermInfo;
use tantivy::schema::IndexRecordOption;
use tantivy::{DocId, Result};

use super::ranking::{Address, Best};
use super::snapshot::{Allowed, Segment, View, allows, each_doc};
use crate::analysis::{Form, keywords_in};
use crate::score::{damping, rarity};

/// Scores are checked against the threshold in runs of this many, which the compiler vectorises.
const RUN: usize = 32;

thread_local! {
    static SCORES: RefCell<Vec<f32>> = RefCell::default();
}

pub(super) fn search(
    segments: &[Allowed],
    view: &View,
    query: &str,
    limit: usize,
) -> Result<Vec<(Address, f32)>> {
    let weighted = weigh(segments, view, query)?;
    let dampings: [f32; 256] = std::array::from_fn(|id| {
        damping(FieldNormReader::id_to_fieldnorm(id as u8) as f32, view.mean_length)
    });
    let mut best = Best::new(limit);
    SCORES.with_borrow_mut(|scores| -> Result<()> {
        for (&(segment, mask), terms) in segments.iter().zip(&weighted) {
            if terms.is_empty() {
                continue;
            }
            scores.clear();
            scores.resize(segment.size(), 0.0);
            for (term, weight) in terms {
                add(segment, term, *weight, &dampings, scores)?;
            }
            for (run, first) in scores.chunks(RUN).zip((0..).step_by(RUN)) {
                if !run.iter().fold(false, |any, score| any | (*score >= best.threshold)) {
                    continue;
                }
                for (score, doc) in run.iter().zip(first as DocId..) {
                    if *score >= best.threshold && allows(mask, doc) {
                        best.push(Address::new(segment, doc), *score);
                    }
                }
            }
        }
        Ok(())
    })?;
    Ok(best.finish())
}

/// For each segment, the query's terms that score in it, with their weights.
fn weigh(segments: &[Allowed], view: &View, query: &str) -> Result<Vec<Vec<(TermInfo, f32)>>> {
    let mut weighted = vec![Vec::new(); segments.len()];
    let mut found: Vec<(&Segment, TermInfo, f32)> = Vec::new();
    let seen =
        |segment: &Segment| view.visible[segment.number].as_ref().is_none_or(|set| set.len() > 0);
    for keyword in keywords_in(query, view.languages) {
        found.clear();
        let (scoring, counting): (Vec<_>, Vec<_>) =
            keyword.forms.into_iter().partition(Form::scores);
        for forms in [scoring, counting] {
            for &(segment, _) in segments.iter().filter(|(segment, _)| seen(segment)) {
                for form in &forms {
                    let info = segment.terms.terms().get(&form.term)?;
                    found.extend(info.map(|info| (segment, info, form.weight)));
                }
            }
            if found.is_empty() {
                break;
            }
        }
        let mut matching = 0;
        for (segment, info, _) in &found {
            match &view.visible[segment.number] {
                None => matching += info.doc_freq as usize,
                Some(set) => each_doc(&segment.terms, info, |doc| {
                    matching += usize::from(set.contains(doc))
                })?,
            }
        }
        let rarity = rarity(matching, view.passages);
        for (segment, info, weight) in found.drain(..).filter(|(.., weight)| *weight > 0.0) {
            weighted[segment.number].push((info, weight * rarity));
        }
    }
    Ok(weighted)
}

fn add(
    segment: &Segment,
    term: &TermInfo,
    weight: f32,
    dampings: &[f32; 256],
    scores: &mut [f32],
) -> Result<()> {
    let mut postings =
        segment.terms.read_block_postings_from_terminfo(term, IndexRecordOption::WithFreqs)?;
    while !postings.docs().is_empty() {
        for (&doc, &count) in postings.docs().iter().zip(postings.freqs()) {
            let damping = dampings[usize::from(segment.lengths.fieldnorm_id(doc))];
            scores[doc as usize] += weight * count as f32 / (count as f32 + damping);
        }
        postings.advance();
    }
    Ok(())
}
