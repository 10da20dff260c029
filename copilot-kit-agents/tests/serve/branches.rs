//! What is stored of a conversation that branches again and again.

use copilot_kit_core::Need;
use copilot_kit_core::prelude::*;

use crate::serve::Server;
use crate::support::*;

/// Answers with the number of turns before this one, which it keeps in the state. `wait` pauses it.
#[derive(Clone)]
struct Counter;

#[async_trait]
impl AgentPattern for Counter {
    fn name(&self) -> &str {
        "counter"
    }

    async fn respond(&self, input: Input, cx: &Context) -> Result<Reply> {
        if input.text == "wait" {
            cx.request(Need::Input { prompt: "Well?".into(), schema: None }).await?;
        }
        let turns =
            cx.update_state("turns", |turns: &mut usize| std::mem::replace(turns, *turns + 1));
        Ok(Reply::new(turns?.to_string()))
    }
}

async fn serve() -> (Api, Copilot) {
    let copilot = without_runtime();
    (Api::of(&Server::new(Counter).copilot(&copilot)).await, copilot)
}

async fn copies(copilot: &Copilot) -> usize {
    copilot.conversations(&Owner::default(), None, 10_000).await.unwrap().len()
}

/// The reply to the last of `words`, each of which was a turn.
async fn tell(api: &Api, words: &[String]) -> String {
    let turn = |it| {
        [json!({ "role": "assistant", "content": "n" }), json!({ "role": "user", "content": it })]
    };
    let messages = Vec::from_iter(words.iter().flat_map(turn).skip(1));
    let events = api.ag_ui(json!({ "messages": messages })).await;
    events.iter().filter_map(|event| event["delta"].as_str()).collect()
}

#[tokio::test]
async fn a_thread_keeps_no_branch_that_an_edit_has_left_behind() {
    let ((api, copilot), mut words) = (serve().await, Vec::new());
    for turn in 0..12 {
        words.push(String::new());
        for wording in ["first", "second", "third"] {
            words[turn] = format!("{wording} {turn}");
            assert_eq!(tell(&api, &words).await, turn.to_string());
        }
    }
    assert_eq!(copies(&copilot).await, 2);
    // The state shows that an early place is still found, and not rebuilt from the client's words.
    for turn in [7, 3, 0] {
        words.truncate(turn);
        words.push("changed".into());
        assert_eq!(tell(&api, &words).await, turn.to_string());
        assert_eq!(copies(&copilot).await, 2);
    }
}

#[tokio::test]
async fn a_context_keeps_no_branch_that_it_has_left() {
    let (api, copilot) = serve().await;
    for turn in 0..12 {
        api.a2a("SendMessage", message("wait", "c")).await.unwrap();
        let done = api.a2a("SendMessage", message("never mind", "c")).await.unwrap();
        assert_eq!(done["task"]["artifacts"][0]["parts"][0]["text"], turn.to_string());
    }
    assert_eq!(copies(&copilot).await, 2);
}
