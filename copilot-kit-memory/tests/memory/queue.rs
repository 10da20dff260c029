//! Learning in the background: restarts, failures, and whose model does it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use copilot_kit_core::prelude::*;
use copilot_kit_core::store::MemoryStore;
use copilot_kit_core::testing::Step;
use copilot_kit_memory::Episodic;

use crate::support::{
    Place, eventually, model, on_every_store, parrot, stalling_model, tasks, texts,
};

on_every_store!(pending_work_survives_a_restart, replicas_learn_each_turn_once);

async fn pending_work_survives_a_restart(place: Place) -> Result<()> {
    let ((model, awake), owner) = (stalling_model().await, Owner::user("u"));
    let start = async || {
        let memory = Episodic::new(place.open().await).keywords_only();
        Ok::<_, Error>((model.copilot().await?.agent("Help.").memory(memory.clone()), memory))
    };
    let (agent, memory) = start().await?;
    agent.run("Plays cello").user("u").await?;
    eventually("the extraction has begun", async || tasks(&model).len() == 1).await;
    assert_eq!(memory.queue().pending(&owner).await?[0].user, "Plays cello");
    drop((agent, memory));

    awake.set(()).unwrap();
    let (_agent, memory) = start().await?;
    eventually("it is learned, unasked", async || {
        texts(&memory.of(&owner)).await == ["Plays cello"]
    })
    .await;
    assert!(memory.queue().pending(&owner).await?.is_empty());
    Ok(())
}

async fn replicas_learn_each_turn_once(place: Place) -> Result<()> {
    let model = model(parrot).await;
    let (copilot, mut replicas) = (model.copilot().await?, Vec::new());
    for _ in 0..2 {
        let memory = Episodic::new(place.open().await).keywords_only();
        replicas.push((copilot.agent("Help.").memory(memory.clone()), memory));
    }
    let said = ["cello", "kayak", "Lisbon", "tea"];
    for ((agent, _), said) in replicas.iter().cycle().zip(said) {
        agent.run(said).user("u").await?;
    }
    tokio::try_join!(replicas[0].1.flush(), replicas[1].1.flush())?;
    assert_eq!(texts(&replicas[0].1.user("u")).await, said);
    assert_eq!(Vec::from_iter(tasks(&model).iter().map(|task| task["user"].clone())), said);
    Ok(())
}

#[tokio::test]
async fn a_failed_extraction_is_visible_and_can_be_retried() -> Result<()> {
    let (mended, owner) = (Arc::new(OnceLock::new()), Owner::user("u"));
    let flag = mended.clone();
    let model = model(move |task| match flag.get().is_some() || task["user"] == "tea" {
        true => parrot(task),
        false => Step::text("I would rather not."),
    })
    .await;
    let memory = Episodic::new(MemoryStore::new()).keywords_only();
    let agent = model.copilot().await?.agent("Help.").memory(memory.clone());
    agent.run("cello").user("u").await?;
    agent.run("tea").user("u").await?;
    memory.flush().await?;
    let [failed] = &memory.queue().failed(&owner).await?[..] else { panic!("one failure") };
    assert!(failed.user == "cello" && failed.error.as_ref().unwrap().contains("no complete JSON"));
    assert_eq!(texts(&memory.of(&owner)).await, ["tea"], "it holds up no later turn");

    mended.set(()).unwrap();
    assert_eq!(memory.queue().retry(&owner).await?, 1);
    memory.flush().await?;
    assert_eq!(texts(&memory.of(&owner)).await, ["cello", "tea"]);
    assert!(memory.queue().failed(&owner).await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_passing_failure_leaves_the_turn_pending() -> Result<()> {
    let (mended, owner) = (Arc::new(OnceLock::new()), Owner::user("u"));
    let flag = mended.clone();
    let busy = Step::error(429, "rate_limit_exceeded", "slow down").retry_after(3600);
    let model = model(move |task| flag.get().map_or(busy.clone(), |()| parrot(task))).await;
    let memory = Episodic::new(MemoryStore::new()).keywords_only();
    let agent = model.copilot().await?.agent("Help.").memory(memory.clone());
    agent.run("cello").user("u").await?;
    assert!(matches!(memory.flush().await.unwrap_err().kind(), ErrorKind::RateLimited { .. }));
    assert!(memory.queue().pending(&owner).await?[0].attempts > 0);
    mended.set(()).unwrap();
    memory.flush().await?;
    assert_eq!(texts(&memory.of(&owner)).await, ["cello"]);
    Ok(())
}

#[tokio::test]
async fn a_tenants_turns_go_to_its_own_provider() -> Result<()> {
    let (acme, other) = (model(parrot).await, model(parrot).await);
    let providers = [acme.provider(), other.provider()];
    let by_tenant = move |cx: Context| {
        std::future::ready(Ok(
            providers[usize::from(cx.owner().tenant.as_deref() != Some("acme"))].clone()
        ))
    };
    let memory = Episodic::new(MemoryStore::new()).keywords_only();
    let agent = other
        .builder()
        .provider_for(by_tenant)
        .start()
        .await?
        .agent("Help.")
        .memory(memory.clone());
    agent.run("cello").tenant("acme").user("u").await?;
    memory.flush().await?;
    assert_eq!((tasks(&acme).len(), other.requests().len()), (1, 0));
    Ok(())
}

#[tokio::test]
async fn an_agents_own_provider_is_the_only_one_to_see_its_turns() -> Result<()> {
    let (usual, (private, awake)) = (model(parrot).await, stalling_model().await);
    let store = MemoryStore::new();
    let start = async || {
        let (copilot, memory) =
            (usual.copilot().await?, Episodic::new(store.clone()).keywords_only());
        let agent = copilot.agent("Help.").memory(memory.clone()).provider(private.provider());
        Ok::<_, Error>((copilot, agent, memory))
    };
    let (copilot, agent, memory) = start().await?;
    agent.run("cello").user("u").await?;
    eventually("the extraction has begun", async || tasks(&private).len() == 1).await;
    copilot.shutdown(Duration::ZERO).await;
    drop((agent, memory));

    awake.set(()).unwrap();
    let (_, agent, memory) = start().await?;
    memory.flush().await?;
    assert!(texts(&memory.user("u")).await.is_empty(), "it waits for its provider");
    agent.run("tea").user("u").await?;
    memory.flush().await?;
    assert_eq!(texts(&memory.user("u")).await, ["cello", "tea"]);
    assert!(usual.requests().is_empty());
    Ok(())
}
