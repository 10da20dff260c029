//! Entities, queries, extraction and citations of the graph.

use copilot_kit_core::prelude::*;
use copilot_kit_core::store::MemoryStore;
use copilot_kit_core::testing::{ScriptedModel, Step};
use copilot_kit_memory::{Entity, Fact, Graph, NewFact, Query, Timestamp, time};
use jiff::ToSpan;

use crate::support::{Place, model, on_every_store, statement, tasks};

on_every_store!(turns_add_and_close_facts);

fn graph() -> Graph {
    Graph::new(MemoryStore::new()).keywords_only().single_valued(["LIVES_IN", "stage"])
}

async fn objects(query: Query) -> Vec<String> {
    query.await.unwrap().into_iter().map(|fact| fact.object).collect()
}

async fn turns_add_and_close_facts(place: Place) -> Result<()> {
    let model = model(|task| {
        let said = task["turn"]["user"].as_str().unwrap();
        let Some((relation, object)) = said.split_once(": ") else {
            let known = task["known_facts"].as_array().unwrap();
            let job = known.iter().position(|it| it["text"].as_str().unwrap().contains("Northco"));
            return Step::json(json!({ "statements": [], "ended": [{ "fact": job }] }));
        };
        let mut stated = statement("User", relation, object);
        stated["one_at_a_time"] = json!(relation == "lives in");
        Step::json(json!({ "statements": [stated], "ended": [] }))
    })
    .await;
    let graph = Graph::new(place.open().await).embedder(crate::episodic::Lengths("a"));
    let chat =
        model.copilot().await?.agent("Help.").memory(graph.clone()).conversation("c").user("u");
    for said in [
        "lives in: Oslo",
        "works at: Northco",
        "speaks: Polish",
        "speaks: Danish",
        "speaks: polish",
        "lives in: Bergen",
        "I quit.",
    ] {
        chat.run(said).await?;
    }
    graph.flush().await?;

    let known = graph.user("u");
    assert_eq!(objects(known.about("User")).await, ["Polish", "Danish", "Bergen"]);
    let timeline = known.timeline("User").await?;
    assert_eq!((timeline.len(), &*timeline[0].object), (5, "Oslo"));
    assert_eq!(
        timeline[0].valid_to,
        Some(timeline[4].valid_from),
        "an undated move ends the old home"
    );
    assert_eq!(timeline[4].source.as_ref().unwrap().conversation.as_deref(), Some("c"));
    assert!(tasks(&model)[1]["known_entities"].to_string().contains("Oslo"));
    assert!(graph.shared().export().await?.entities.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_vague_date_comes_after_what_was_said_within_it() -> Result<()> {
    let model = model(|task| {
        let mut words = task["turn"]["user"].as_str().unwrap().split(' ');
        let mut home = statement("User", "lives in", words.next().unwrap());
        home["since"] = json!(words.next());
        Step::json(json!({ "statements": [home], "ended": [] }))
    })
    .await;
    let graph = graph();
    let agent = model.copilot().await?.agent("Help.").memory(graph.clone());
    let this_year = format!("Bergen {}", Timestamp::now().strftime("%Y"));
    for (said, home) in [("Oslo", "Oslo"), (&this_year, "Bergen"), ("Riga 2001", "Bergen")] {
        agent.run(said).user("u").await?;
        graph.flush().await?;
        assert_eq!(objects(graph.user("u").facts()).await, [home], "after `{said}`");
    }
    assert_eq!(objects(graph.user("u").timeline("User")).await, ["Riga", "Oslo", "Bergen"]);
    Ok(())
}

#[tokio::test]
async fn a_reply_cites_facts_with_their_entities() -> Result<()> {
    let graph = graph().recall_only();
    let (mara, known) = (Entity::new("Mara Lind", "person").alias("the boss"), graph.shared());
    known.add(NewFact::new(&mara, "lives in", "Oslo").since(time("2021")?)).await?;
    let now = known.add(NewFact::new(&mara, "lives in", "Bergen").since(time("2024")?)).await?;
    let model = ScriptedModel::from_fn(|_| Step::text("There [1].")).await?;
    let agent = model.copilot().await?.agent("Help.").memory(graph);

    let reply = agent.run("Where is the boss's home?").user("u").await?;
    assert_eq!(
        model.requests()[0].passages(),
        [(1, "Mara Lind lives in Bergen (since 2024-01-01)".into())]
    );
    assert_eq!(Fact::cited_by(&reply), std::slice::from_ref(&now));
    assert_eq!(known.entity(&now.subject_id).await?.unwrap().aliases, ["the boss"]);
    agent.run("Where was the boss in 2022?").user("u").await?;
    assert!(model.requests()[1].passages().iter().any(|(_, text)| text.contains("Oslo")));
    Ok(())
}

#[tokio::test]
async fn names_aliases_and_kinds_tell_entities_apart() -> Result<()> {
    let known = graph().shared();
    known.add(("Jordan", "works at", "Northco")).await?;
    let person = known.add_entity(Entity::new("jordan", "Person").alias("Jo")).await?;
    known.add((" JO ", "visited", Entity::new("Jordan", "country"))).await?;
    assert_eq!((known.entities().await?.len(), &*person.name), (3, "Jordan"));
    assert_eq!(objects(known.about(&person.id)).await, ["Northco", "Jordan"]);
    for error in [
        known.about("Jordan").await.unwrap_err(),
        known.add(("Jordan", "is", "x")).await.unwrap_err(),
    ] {
        assert!(error.to_string().contains("could be the"), "{error}");
    }

    known.edit_entity(&person.id, Entity::new("Jordan Lee", "person").alias("乔丹")).await?;
    assert_eq!(known.search("Lee").await?[0].subject, "Jordan Lee");
    assert_eq!(known.search("乔丹在哪里").await?.len(), 2);
    assert!(known.entity("Jo").await?.is_none() && known.about("nobody").await?.is_empty());
    assert!(known.delete(&person.id).await? && known.export().await?.facts.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_neighbourhood_follows_only_what_holds() -> Result<()> {
    let known = graph().shared();
    let ended = NewFact::new("Mara", "works at", "Oldco").since(time("2010")?).until(time("2012")?);
    known.add_all([ended, NewFact::new("Oldco", "is in", "Riga").since(time("2000")?)]).await?;
    for fact in [
        ("Mara", "works at", "Northco"),
        ("Deal 7", "is with", "Northco"),
        ("Ivo", "owns", "Deal 7"),
    ] {
        known.add(fact).await?;
    }
    let around = |hops| known.about("Mara").hops(hops);
    assert_eq!(objects(around(2)).await, ["Northco", "Northco"]);
    assert_eq!(objects(around(usize::MAX)).await, ["Northco", "Northco", "Deal 7"]);
    assert_eq!(objects(around(9).relation("Owns")).await, ["Deal 7"]);
    assert_eq!(objects(around(9).offset(2).limit(5)).await, ["Deal 7"]);
    assert_eq!(objects(around(2).as_of(time("2011")?)).await, ["Oldco", "Riga"]);
    assert!(around(1).text("owns").await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn corrections_keep_what_was_believed() -> Result<()> {
    let (known, since) = (graph().shared(), time("2024")?);
    let amount = |euros| NewFact::value("Deal 7", "amount", euros).since(since);
    let wrong = known.add(amount(4_000)).await?;
    assert_eq!(known.add(amount(4_000)).await?, wrong, "saying it again changes nothing");
    let right = known.correct(&wrong.id, amount(40_000)).await?;
    assert_eq!((right.object_id, known.entities().await?.len()), (None, 1));
    assert_eq!(objects(known.timeline("Deal 7")).await, ["40000"]);
    assert_eq!(objects(known.about("Deal 7").known_at(wrong.recorded_at)).await, ["4000"]);
    assert_eq!(objects(known.about("Deal 7").superseded()).await, ["4000", "40000"]);

    let before = known.export().await?;
    assert!(matches!(known.retract(&wrong.id).await.unwrap_err().kind(), ErrorKind::NotFound(_)));
    assert!(known.end(&right.id, since).await.is_err());
    for bad in [amount(1).until(since), NewFact::new("", "is", "x"), NewFact::new("a", " ", "x")] {
        assert!(known.correct(&right.id, bad).await.is_err());
    }
    assert_eq!(known.export().await?, before);
    Ok(())
}

#[tokio::test]
async fn ten_years_of_daily_snapshots_are_one_fact() -> Result<()> {
    let (known, start) = (graph().shared(), time("2010")?);
    let stage =
        |name, hours: i64| NewFact::value("Deal 7", "stage", name).since(start + hours.hours());
    known.add_all((0..3650).map(|day| stage("offer", day * 24))).await?;
    assert_eq!(objects(known.timeline("Deal 7")).await, ["offer"]);
    let late = known.add(stage("on hold", 1000 * 24 + 12)).await?;
    assert_eq!(late.valid_to, Some(start + (1001 * 24).hours()), "up to the next snapshot");
    assert_eq!(objects(known.timeline("Deal 7")).await, ["offer", "on hold", "offer"]);
    Ok(())
}
