//! Summaries.

use std::time::Duration;

use copilot_kit_core::prelude::*;
use copilot_kit_core::store::{Change, Key, MemoryStore, Store};
use copilot_kit_memory::{Summary, Timestamp};

use crate::support::{Place, eventually, last_turn, model, on_every_store, parrot, tasks};

on_every_store!(a_read_or_a_new_conversation_reflects_every_turn);

async fn a_read_or_a_new_conversation_reflects_every_turn(place: Place) -> Result<()> {
    let (model, summary, owner) =
        (model(parrot).await, Summary::new(place.open().await), Owner::user("u"));
    let agent = model.copilot().await?.agent("Help.").memory(summary.clone());
    let chat = |id: &str| agent.conversation(id).user("u");
    chat("a").run("cello").await?;
    chat("a").run("kayak").await?;
    assert!(!last_turn(&model).contains("<passage"), "a conversation has its own turns");
    chat("a").delete().await?;
    chat("b").run("tea").await?;
    assert!(last_turn(&model).contains("cello") && tasks(&model).is_empty(), "with no model call");

    assert_eq!(summary.get(&owner).await?.unwrap().text, "cello kayak tea");
    chat("b").run("Lisbon").await?;
    assert_eq!(last_turn(&model).matches("cello").count(), 1, "the summary replaces the quotes");
    assert_eq!(summary.get(&owner).await?.unwrap().text, "cello kayak tea Lisbon");
    assert_eq!((summary.get(&owner).await?.is_some(), tasks(&model).len()), (true, 2));

    agent.conversation("b").user("other").run("Hello").await?;
    assert!(!last_turn(&model).contains("cello"));
    summary.set(&owner, "A rower").await?;
    chat("b").run("Hello").await?;
    assert!(last_turn(&model).contains("A rower") && !last_turn(&model).contains("cello"));
    Ok(())
}

#[tokio::test]
async fn turns_are_folded_in_by_their_number_or_after_a_silence() -> Result<()> {
    let (model, store, owner) = (model(parrot).await, MemoryStore::new(), Owner::user("u"));
    let copilot = model.copilot().await?;
    let summary = Summary::new(store.clone()).after(3, Duration::from_secs(3600));
    let stored = async || {
        summary.export(&owner).await.unwrap().pop().map(|(_, it)| it.text).unwrap_or_default()
    };
    let agent = copilot.agent("Help.").memory(summary.clone());
    for said in ["a", "b", "c"] {
        agent.run(said).user("u").await?;
    }
    eventually("three turns are folded in", async || stored().await == "a b c").await;
    agent.run("d").user("u").await?;
    assert_eq!(tasks(&model).len(), 1);

    let _impatient = copilot.agent("Help.").memory(Summary::new(store).after(3, Duration::ZERO));
    eventually("the last turn is folded in", async || stored().await == "a b c d").await;
    Ok(())
}

#[tokio::test]
async fn one_users_unreadable_turn_holds_up_no_other_user() -> Result<()> {
    let (model, store) = (model(parrot).await, MemoryStore::new());
    let unreadable = Key::new(&Owner::user("other"), "summary-job", "1");
    store.apply(Change::new().put(unreadable, r#"{"format":2,"data":[]}"#, None)).await?;
    let summary = Summary::new(store);
    let agent = model.copilot().await?.agent("Help.").memory(summary.clone());
    agent.run("cello").user("u").await?;
    assert!(summary.flush().await.unwrap_err().to_string().contains("has format 2"));
    assert_eq!(summary.export(&Owner::user("u")).await?[0].1.text, "cello");
    Ok(())
}

#[tokio::test]
async fn redis_keeps_it_as_plain_text_for_thirty_days() -> Result<()> {
    const DAY: i64 = 24 * 60 * 60;
    let (place, model, owner) = (Place::redis().await, model(parrot).await, Owner::user("u"));
    let summary = Summary::new(place.open().await);
    let ttl = async || place.command::<i64>(&["TTL", "copilot:memory:u"]).await;
    place
        .command::<()>(&[
            "SET",
            "copilot:memory:u",
            "By another program.",
            "EX",
            &(20 * DAY).to_string(),
        ])
        .await;
    let age =
        Timestamp::now().duration_since(summary.get(&owner).await?.unwrap().updated).as_secs();
    assert!(
        (10 * DAY - 600..10 * DAY + 600).contains(&age),
        "its age follows from its time to live"
    );
    assert!(ttl().await <= 20 * DAY, "a read renews nothing");

    let agent = model.copilot().await?.agent("Help.").memory(summary.clone());
    agent.run("cello").user("u").await?;
    summary.flush().await?;
    assert_eq!(
        place.command::<String>(&["GET", "copilot:memory:u"]).await,
        "By another program. cello"
    );
    assert!((30 * DAY - 600..=30 * DAY).contains(&ttl().await));
    assert_eq!(summary.get(&Owner::tenant("t").with_user("u")).await?, None);

    place.command::<()>(&["SET", "copilot:memory:v", "By another program."]).await;
    place.open().await.forget(&Owner::user("v")).await?;
    summary.forget(&owner).await?;
    assert!(place.command::<Vec<String>>(&["KEYS", "copilot:memory:*"]).await.is_empty());
    Ok(())
}
