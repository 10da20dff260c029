use copilot_kit_rag::{Chunking, Document, Index, PassageExt};
use proptest::prelude::*;

use crate::support::seeded;

fn check(text: &str, chunking: Chunking, fits: impl Fn(&str) -> bool) {
    let (mut last_start, mut covered) = (None, 0);
    for (start, chunk) in chunking.split(text).unwrap() {
        assert!(!chunk.trim().is_empty() && fits(chunk), "{chunk:?}");
        assert_eq!(&text[start..start + chunk.len()], chunk);
        assert!(last_start < Some(start));
        assert_eq!(text[covered.min(start)..start].trim(), "", "text was lost");
        assert!(start + chunk.len() > covered, "a chunk has no new text");
        (last_start, covered) = (Some(start), start + chunk.len());
    }
    assert_eq!(text[covered..].trim(), "", "the end was lost");
}

#[test]
fn text_without_spaces_is_cut_between_characters() {
    check(&"é漢🙂".repeat(1000), Chunking::chars(50).overlap(7), |chunk| {
        chunk.chars().count() <= 50
    });
}

#[test]
fn long_texts_are_cut_as_well_as_short_ones() {
    let sentences: String = (0..2000).map(|n| format!("This is sentence {n}. ")).collect();
    let text = format!("{sentences}{}{sentences}", " ".repeat(40_000));
    for overlap in [0, 8] {
        let whole = |chunk: &str| chunk.starts_with("This") && chunk.ends_with('.');
        check(&text, Chunking::words(50).overlap(overlap), whole);
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn chunks_fit_and_lose_nothing(
        text in "([a-zA-Z]{1,12}|[é漢🙂\u{301}\u{200d}]|[.!?。]| | |\n|\r\n|\n\n|\t|\u{a0}){0,150}",
        (size, overlap) in (1..60_usize).prop_flat_map(|size| (Just(size), 0..size)),
    ) {
        check(&text, Chunking::chars(size).overlap(overlap), |chunk| chunk.chars().count() <= size);
        check(&text, Chunking::words(size).overlap(overlap), |chunk| chunk.split_whitespace().count() <= size);
        check(&text, Chunking::tokens(size).overlap(overlap), |chunk| chunk.len() <= size * 4);
    }
}

#[tokio::test]
async fn an_overlap_as_large_as_the_size_is_refused() {
    for chunking in
        [Chunking::chars(7).overlap(7), Chunking::words(7).overlap(8), Chunking::tokens(0)]
    {
        assert!(chunking.split("text").unwrap_err().to_string().contains("overlap"));
        assert!(Index::builder().keywords_only().chunking(chunking).in_memory().await.is_err());
    }
}

#[test]
fn wrapped_text_is_cut_at_sentences_and_not_at_line_ends() {
    let text = "One two three\nfour five. Six seven\neight nine ten.";
    let chunks: Vec<_> =
        Chunking::words(7).split(text).unwrap().into_iter().map(|it| it.1).collect();
    assert_eq!(chunks, ["One two three\nfour five.", "Six seven\neight nine ten."]);
}

#[tokio::test]
async fn the_tfidf_index_overlaps_with_the_chunk_before() {
    let index = Index::tfidf();
    let words: Vec<_> = (0..600).map(|n| format!("w{n}")).collect();
    assert_eq!(index.add(Document::new("run-on", words.join(" "))).await.unwrap().chunks, 2);
    let second = &index.search("w599").await.unwrap()[0];
    assert_eq!((second.chunk(), &second.text), (1, &words[460..].join(" ")));
}

#[tokio::test]
async fn tfidf_scores_are_cosines_with_real_idf() {
    let index = Index::tfidf();
    crate::support::add(&index, &[("a", "apple pear"), ("b", "apple plum")]).await;
    let rare = 1.5_f32.ln() + 1.0;
    for (query, cosine) in
        [("apple pear", 1.0), ("pear", rare / rare.hypot(1.0)), ("apple", 1.0 / rare.hypot(1.0))]
    {
        assert!((index.search(query).await.unwrap()[0].score - cosine).abs() < 1e-5, "{query}");
    }
}
