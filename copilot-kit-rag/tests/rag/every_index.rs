//! One suite, run against every kind of index.

use std::collections::BTreeMap;

use copilot_kit_core::{Context, Owner, Position, Retriever};
use copilot_kit_rag::{Chunking, Document, Filter, Index, Mode, PassageExt};
use proptest::collection::vec;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;
use serde_json::json;

use crate::support::{Kind, Place, add, found, ids, seeded};

macro_rules! suite {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            suite!(@ $test: folder Folder, memory Memory, postgres Postgres, tfidf TfIdf);
        }
    )+};
    (@ $test:ident: $($name:ident $kind:ident),+) => {$(
        #[tokio::test]
        async fn $name() {
            super::$test(super::Place::new(super::Kind::$kind)).await;
        }
    )+};
}

suite!(
    passages_know_where_they_are_from,
    replacing_leaves_no_stale_chunks,
    scripts_without_spaces_are_found,
    a_query_is_never_syntax,
    ties_go_to_the_earlier_document,
    filters_apply_before_ranking,
    filters_compare_by_type,
    owners_find_only_their_own,
    a_missing_id_never_publishes_or_deletes,
    other_tenants_do_not_move_scores,
    bad_input_is_refused_and_loses_nothing,
    readers_see_a_document_whole_or_not_at_all,
    follow_ups_keep_their_subject,
    any_order_of_writes_matches_a_map,
);

async fn passages_know_where_they_are_from(place: Place) {
    let index = place.open().await;
    let text = "# Shop\n\nWelcome.\n\n## Hours\n\nWe open at nine\nand close at five.\n";
    let guide = Document::markdown("a#1", text).title("Guide").source("https://shop.test/g");
    let added = index.add(guide.meta("year", 2026)).await.unwrap();
    add(&index, &[("b", "Parking\0 is free.")]).await;

    let hit = &index.search("When do you close?").await.unwrap()[0];
    assert_eq!((hit.document(), hit.chunk(), hit.title()), ("a#1", 1, Some("Guide")));
    assert_eq!(hit.text, "We open at nine\nand close at five.");
    assert_eq!(hit.heading.as_deref(), Some("Guide > Shop > Hours"));
    assert_eq!((&*hit.source, hit.position), ("https://shop.test/g", Some(Position::Lines(7, 8))));
    assert_eq!(hit.metadata["year"], 2026);
    assert_eq!(found(&index, "guide hours").await[0], "a#1");
    assert_eq!(index.search("parking").await.unwrap()[0].text, "Parking\0 is free.");

    let listed = index.documents().await.unwrap();
    assert_eq!((&*listed[0].id, &listed[1], added.chunks), ("b", &added, 2));
    assert_eq!(index.document("a#1").await.unwrap(), Some(added));
    assert_eq!(index.document("a").await.unwrap(), None);
    assert!(index.delete("b").await.unwrap());
    assert!(!index.delete("b").await.unwrap());
}

async fn replacing_leaves_no_stale_chunks(place: Place) {
    let builder = Index::builder().chunking(Chunking::words(4));
    let mut index = place.open_with(builder.clone()).await;
    let long = "Otters swim in rivers. Foxes hunt at night. Owls nest in barns. \
                Bees make sweet honey. The walrus has tusks.";
    for (text, chunks) in [(long, 5), (long, 5), ("A heron wades.", 1)] {
        index.add(Document::new("guide", text)).await.unwrap();
        assert_eq!(index.documents().await.unwrap()[0].chunks, chunks);
        let all = index.limit(50).search("otters foxes owls bees walrus heron").await.unwrap();
        assert_eq!(all.len(), chunks);
    }
    for _ in 0..2 {
        let vectors = place.has_vectors().then_some(Mode::Vectors);
        for mode in [Mode::Hybrid, Mode::Keywords].into_iter().chain(vectors) {
            assert_eq!(index.mode(mode).search("walrus heron").await.unwrap().len(), 1);
            assert_eq!(index.mode(mode).search("walrus").await.unwrap(), []);
        }
        index = place.reopen(index, builder.clone()).await;
    }
}

async fn scripts_without_spaces_are_found(place: Place) {
    let index = place.open().await;
    add(&index, &[("1", "仓库周一关闭"), ("2", "会议改到下午"), ("3", "東京の倉庫は月曜休み")])
        .await;
    add(&index, &[("4", "Die Häuser sind alt und das Dach ist neu."), ("5", "Old houses.")]).await;
    for (query, id) in [("仓库", "1"), ("倉庫", "3"), ("Haus", "4"), ("house", "5")] {
        let hits = index.mode(Mode::Keywords).search(query).await.unwrap();
        assert_eq!(ids(&hits), [id]);
        assert!(hits[0].score > 0.0);
        assert_eq!(found(&index, query).await[0], id);
    }
}

async fn a_query_is_never_syntax(place: Place) {
    let index = place.open().await.mode(Mode::Keywords);
    add(&index, &[("a", "The printer jams."), ("b", "The scanner hums.")]).await;
    let long = format!("printer {}", "lorem ipsum ".repeat(100_000));
    let queries =
        ["-printer", "title:printer*", "\"printer", "NOT (printer^2", "printer'); DROP--\0"];
    for query in queries.into_iter().chain([&*long]) {
        assert_eq!(found(&index, query).await, ["a"]);
    }
    for query in ["", "  ", "*", "?!", "the zebra"] {
        assert_eq!(index.search(query).await.unwrap(), []);
    }
}

async fn ties_go_to_the_earlier_document(place: Place) {
    let index = place.open().await;
    for id in ["m", "z", "a", "q", "b", "c", "d", "e", "f", "g"] {
        add(&index, &[(id, "The very same text.")]).await;
    }
    assert_eq!(found(&index.limit(3), "text").await, ["m", "z", "a"]);
}

async fn filters_apply_before_ranking(place: Place) {
    let index = place.open().await;
    let loud =
        (0..300).map(|n| Document::new(n.to_string(), "refund refund").meta("team", "sales"));
    index.add_all(loud).await.unwrap();
    let quiet = Document::new("quiet", "Among many other things, one may ask for a refund.");
    index.add(quiet.meta("team", "legal")).await.unwrap();

    assert!(!found(&index.limit(100), "refund").await.contains(&"quiet".into()));
    let vectors = place.has_vectors().then_some(Mode::Vectors);
    for mode in [Mode::Hybrid, Mode::Keywords].into_iter().chain(vectors) {
        let legal = index.filter(Filter::eq("team", "legal")).mode(mode);
        assert_eq!(found(&legal, "refund").await, ["quiet"]);
    }
}

async fn filters_compare_by_type(place: Place) {
    let index = place.open().await.limit(10);
    let long = "x".repeat(4000);
    let rows = [
        (
            "a",
            json!({ "n": -1.5, "day": "2025-12-31", "tags": ["red", "blue"], "id": 9007199254740993_u64 }),
        ),
        ("b", json!({ "n": 2, "day": "2026-01-01", "tags": "red'", "id": 9007199254740992_u64 })),
        (
            "c",
            json!({ "n": 10, "by": { "name": "Ann" }, "draft": true, "long": format!("{long}1") }),
        ),
        ("d", json!({ "n": "2", "long": format!("{long}2") })),
    ];
    for (id, fields) in rows {
        let fields = fields.as_object().unwrap().clone().into_iter();
        let document =
            fields.fold(Document::new(id, "note"), |it, (key, value)| it.meta(key, value));
        index.add(document).await.unwrap();
    }
    let cases = [
        (Filter::eq("n", 2.0), "b"),
        (Filter::eq("n", "2"), "d"),
        (Filter::gt("n", 2), "c"),
        (Filter::gte("n", 2), "bc"),
        (Filter::lt("n", 2), "a"),
        (Filter::lte("n", 2), "ab"),
        (Filter::eq("id", 9007199254740993_u64), "a"),
        (Filter::gte("day", "2026"), "b"),
        (Filter::starts_with("day", "2025-"), "a"),
        (Filter::eq("tags", "red"), "a"),
        (Filter::one_of("tags", ["blue", "red'"]), "ab"),
        (Filter::one_of("tags", [""; 0]), ""),
        (Filter::eq("by.name", "Ann"), "c"),
        (Filter::eq("long", format!("{long}2")), "d"),
        (!Filter::eq("draft", true), "abd"),
        (Filter::gt("n", 0).and(!Filter::eq("draft", true)).or(Filter::lt("n", -1)), "ab"),
    ];
    for (filter, expected) in cases {
        assert_eq!(
            found(&index.filter(filter.clone()), "note").await.concat(),
            expected,
            "{filter:?}"
        );
    }
    let both = index.filter(Filter::gt("n", 0)).filter(Filter::lt("n", 5));
    assert_eq!(found(&both, "note").await, ["b"]);
}

async fn owners_find_only_their_own(place: Place) {
    let index = place.open().await.limit(10);
    let acme = index.of(Owner::tenant("acme"));
    let views = [
        ("all", index.for_everyone()),
        ("app", index.clone()),
        ("acme", acme.clone()),
        ("ann", acme.user("ann")),
        ("bob", acme.user("bob")),
        ("acme2", index.of(Owner::tenant("acme2"))),
        ("solo", index.user("acme")),
    ];
    for (name, view) in &views {
        view.add(Document::new("same-id", "secret plan").source(*name)).await.unwrap();
        assert_eq!(view.documents().await.unwrap().len(), 1);
    }
    // The turn's owner decides, whichever view the agent was given.
    let seen = async |owner: Owner| {
        let passages = views[5].1.retrieve("secret", &Context::new(owner)).await.unwrap();
        passages.into_iter().map(|passage| passage.source).collect::<Vec<_>>().join(" ")
    };
    let user = |id| Owner::tenant("acme").with_user(id);
    assert_eq!(seen(Owner::default()).await, "all app");
    assert_eq!(seen(Owner::user("acme")).await, "all app solo");
    assert_eq!(seen(Owner::tenant("acme")).await, "all acme");
    assert_eq!(seen(user("ann")).await, "all acme ann");

    assert!(index.forget(&Owner::default()).await.is_err());
    assert!(views[5].1.forget(&Owner::tenant("acme")).await.is_err());
    acme.forget(&user("ann")).await.unwrap();
    assert_eq!([seen(user("ann")).await, seen(user("bob")).await], ["all acme", "all acme bob"]);
    index.forget(&Owner::tenant("acme")).await.unwrap();
    assert!(index.user("acme").delete("same-id").await.unwrap());
    assert_eq!(seen(user("bob")).await, "all");
    assert_eq!(seen(Owner::tenant("acme2")).await, "all acme2");
    assert_eq!(seen(Owner::user("acme")).await, "all app");
}

async fn a_missing_id_never_publishes_or_deletes(place: Place) {
    let index = place.open().await;
    let (no_one, ann) = (index.of(Owner::default()), index.user("ann"));
    add(&index, &[("manual", "plan")]).await;
    add(&ann, &[("diary", "plan")]).await;

    assert!(no_one.add(Document::new("upload", "plan")).await.is_err());
    assert!(no_one.add_all([Document::new("upload", "plan")]).await.is_err());
    assert!(no_one.delete("manual").await.is_err());
    assert!(no_one.forget(&Owner::user("ann")).await.is_err());
    assert_eq!(found(&no_one, "plan").await, ["manual"]);
    assert_eq!(found(&ann, "plan").await.len(), 2);
}

async fn other_tenants_do_not_move_scores(place: Place) {
    let index = place.open().await.mode(Mode::Keywords);
    let (ours, theirs) = (index.of(Owner::tenant("a")), index.of(Owner::tenant("b")));
    add(&ours, &[("1", "merger talks"), ("2", "lunch talks go on")]).await;
    let before = ours.search("merger talks").await.unwrap();
    add(&theirs, &[("1", "merger merger"), ("2", "a long note on the merger"), ("3", "merger")])
        .await;
    add(&ours, &[("gone", "merger"), ("gone too", "talks")]).await;
    assert!(ours.delete("gone").await.unwrap() && ours.delete("gone too").await.unwrap());
    assert_eq!(ours.search("merger talks").await.unwrap(), before);
}

async fn bad_input_is_refused_and_loses_nothing(place: Place) {
    let index = place.open().await;
    add(&index, &[("kept", "Still here.")]).await;
    let nested = (0..200).fold(json!(1), |inner, _| json!([inner]));
    let documents = [
        (Document::new("kept", "text").meta("deep", nested), "levels"),
        (Document::new("kept", " \n"), "has no text"),
        (Document::new("", "text"), "id is blank"),
        (Document::new("x".repeat(5000), "text"), "too large"),
        (Document::new("kept", "text").meta("big", "x".repeat(20_000)), "metadata"),
    ];
    for (document, cause) in documents {
        assert!(index.add(document).await.unwrap_err().to_string().contains(cause));
    }
    let deep = (0..100).fold(Filter::eq("a", 1), |filter, _| !filter);
    let views = [
        (index.limit(0), "limit"),
        (index.limit(1001), "limit"),
        (index.of(Owner::tenant("")), "tenant"),
        (index.filter(!Filter::eq("a", json!([1]))), "one_of"),
        (index.filter(deep), "nested"),
    ];
    for (view, cause) in views {
        assert!(view.search("here").await.unwrap_err().to_string().contains(cause));
    }
    assert!(index.of(Owner::user("")).delete("kept").await.is_err());
    assert_eq!(index.search("still").await.unwrap()[0].text, "Still here.");
}

async fn readers_see_a_document_whole_or_not_at_all(place: Place) {
    let index = place.open_with(Index::builder().chunking(Chunking::words(2))).await.limit(50);
    let version = |n: usize| Document::new("doc", format!("Version {n}. ").repeat(4));
    index.add(version(0)).await.unwrap();
    let writers = (1..=12).map(|n| {
        let index = index.clone();
        tokio::spawn(async move { index.add(version(n)).await.unwrap() })
    });
    let writers: Vec<_> = writers.collect();
    loop {
        let finished = writers.iter().all(|writer| writer.is_finished());
        let hits = index.search("version").await.unwrap();
        assert_eq!(hits.iter().map(|hit| &hit.text).collect::<Vec<_>>(), [&hits[0].text; 4]);
        if finished {
            break;
        }
    }
    futures::future::try_join_all(writers).await.unwrap();
}

async fn follow_ups_keep_their_subject(place: Place) {
    let index = place.open().await;
    let texts = [
        ("pool", "On Sundays the pool is closed."),
        ("bus", "No bus runs on Sundays or holidays."),
        ("library", "The city library opens at nine. On Sundays and holidays it opens at noon."),
        ("parking", "Parking fees are two pounds."),
    ];
    add(&index, &texts).await;
    let first = "When does the city library open?";
    assert_ne!(found(&index, "and on Sundays?").await[0], "library");
    let cases = [
        (vec![first], "and on Sundays?", "library"),
        (vec![first, "and on Sundays?"], "holidays?", "library"),
        (vec![first], "Why?", "library"),
        (vec![first], "How high are the parking fees?", "parking"),
    ];
    for (earlier, question, expected) in cases {
        assert_eq!(
            ids(&index.search_after(&earlier, question).await.unwrap())[0],
            expected,
            "{question}"
        );
    }
}

async fn any_order_of_writes_matches_a_map(place: Place) {
    let builder = Index::builder().chunking(Chunking::words(2));
    let mut index = place.open_with(builder.clone()).await;
    let mut model = BTreeMap::new();
    let steps = vec((0..8_u8, vec((0..6_u8, 1..4_usize), 1..4)), 60);
    let steps = steps.new_tree(&mut TestRunner::new(seeded(1))).unwrap().current();
    for (step, (action, targets)) in steps.into_iter().enumerate() {
        let id = targets[0].0.to_string();
        match action {
            0 => index = place.reopen(index, builder.clone()).await,
            1 | 2 => assert_eq!(index.delete(&id).await.unwrap(), model.remove(&id).is_some()),
            _ => {
                let mut documents = Vec::new();
                for (n, (id, chunks)) in targets.into_iter().enumerate() {
                    let texts: Vec<_> =
                        (0..chunks).map(|chunk| format!("All {step}x{n}x{chunk}.")).collect();
                    documents.push(Document::new(id.to_string(), texts.join("\n\n")));
                    model.insert(id.to_string(), texts);
                }
                index.add_all(documents).await.unwrap();
            }
        }
        let mut hits = index.limit(100).search("all").await.unwrap();
        hits.sort_by_key(|hit| hit.chunk());
        let mut stored = BTreeMap::<_, Vec<_>>::new();
        for hit in &hits {
            stored.entry(hit.document().to_owned()).or_default().push(hit.text.clone());
        }
        assert_eq!(stored, model, "step {step}");
        assert_eq!(index.documents().await.unwrap().len(), model.len());
        // Each vector still belongs to its passage, however the store has moved them.
        for hit in hits.iter().take(4).filter(|_| place.has_vectors()) {
            let near = index.mode(Mode::Vectors).search(&hit.text).await.unwrap();
            assert!(
                near.iter().any(|other| other.id == hit.id && other.score > 0.99),
                "step {step}"
            );
        }
    }
}
