use copilot_kit_agents::{Concurrent, GroupChat, Sequential};
use copilot_kit_core::Role;
use copilot_kit_core::prelude::*;
use copilot_kit_core::testing::{ScriptedModel, Step};

use crate::support::*;

/// Talks to a pattern of two agents until they run out of room, and then once more.
async fn outgrow<P: AgentPattern + Clone>(pattern: fn([Agent; 2]) -> P) -> Result<()> {
    let model = ScriptedModel::from_fn(|request| {
        Step::text(if request.prompt().starts_with("<transcript>") { "SUMMARY" } else { "ok" })
    })
    .await?;
    let copilot =
        model.builder().provider(model.provider().max_prompt_tokens(3000)).start().await?;
    let chat = pattern(["a", "b"].map(|name| copilot.agent(name).named(name))).conversation("c");
    let compacts = async |input: String| {
        let (events, _) = watch(chat.stream(input)).await;
        events.iter().any(|event| matches!(event.kind, EventKind::Compacted { .. }))
    };
    let mut turns = 0;
    while !compacts(format!("turn {turns} {}", "word ".repeat(500))).await {
        turns += 1;
        assert!(turns < 20);
    }
    assert!(!compacts("Go on".into()).await);

    let sent = model.requests().pop().unwrap().body.to_string();
    assert!(sent.contains("SUMMARY") && sent.contains(&format!("turn {turns}")), "{sent}");
    assert!(!sent.contains("turn 0"));
    let history = chat.history().await?;
    let count = |role| history.iter().filter(|message| message.role == role).count();
    assert_eq!((count(Role::Summary), count(Role::User)), (1, turns + 2));
    Ok(())
}

#[tokio::test]
async fn a_members_summary_is_kept_for_the_next_turn() -> Result<()> {
    outgrow(Sequential::new).await?;
    outgrow(|both| Sequential::new([Concurrent::new(both)])).await
}

#[tokio::test]
async fn a_speakers_summary_is_kept_for_the_next_turn() -> Result<()> {
    outgrow(|both| GroupChat::new(both).max_rounds(2)).await?;
    outgrow(|both| Sequential::new([GroupChat::new(both).max_rounds(2)])).await
}
