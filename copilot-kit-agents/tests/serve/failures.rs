//! What a client is told when a run fails, and what is left of it.

use std::time::Duration;

use copilot_kit_agents::Concurrent;
use copilot_kit_core::ToolCall;
use copilot_kit_core::prelude::*;
use copilot_kit_core::testing::Step;

use crate::serve::Server;
use crate::support::*;

/// Fails with the code that it is given, and a provider's words.
#[derive(Clone)]
struct Refused;

#[async_trait]
impl AgentPattern for Refused {
    fn name(&self) -> &str {
        "refused"
    }

    async fn respond(&self, input: Input, _: &Context) -> Result<Reply> {
        let reason = "for org-4711".into();
        Err(Error::from(match input.text.as_str() {
            "rate_limited" => ErrorKind::RateLimited { reason },
            "quota_spent" => ErrorKind::QuotaSpent { reason },
            "context_full" => ErrorKind::ContextFull { reason },
            _ => ErrorKind::UnknownModel { reason },
        }))
    }
}

#[tokio::test]
async fn a_providers_words_stay_on_the_server() {
    let api = Api::of(&Server::new(Refused).copilot(&without_runtime())).await;
    for (code, status) in
        [("rate_limited", 429), ("quota_spent", 429), ("context_full", 400), ("unknown_model", 500)]
    {
        let error = refusal(api.post("/responses", json!({ "input": code })).await, status).await;
        assert!(error["code"] == code && !error.to_string().contains("org-4711"), "{error}");
    }
}

#[tokio::test]
async fn a_members_error_stays_on_the_server() {
    let api = Api::of(&Server::new(Concurrent::new([Refused])).copilot(&without_runtime())).await;
    let events = api.ag_ui(json!({ "messages": [{ "role": "user", "content": "go" }] })).await;
    assert!(events.iter().any(|it| it["value"]["error"].is_string()), "{events:?}");
    assert!(!json!(events).to_string().contains("org-4711"), "{events:?}");
}

#[tokio::test]
async fn a_client_is_told_not_to_retry_once_a_tool_has_begun() {
    let api = Api::of(&Recital::server()).await;
    let begun = EventKind::ToolCall { call: ToolCall::new("c", "pay", json!({})) };
    for (events, advice) in [(vec![], None), (vec![begun], Some("false"))] {
        let reply =
            api.post("/responses", json!({ "input": json!([events, null]).to_string() })).await;
        let header = reply.headers().get("x-should-retry").map(|it| it.to_str().unwrap());
        assert_eq!((reply.status().as_u16(), header), (500, advice));
    }
}

#[tokio::test]
async fn a_resumed_response_keeps_its_conversation_until_its_client_hangs_up() {
    let desk = Desk::after_tools(|| Step::text("Well").stall()).await;
    let (api, tools) = (desk.serve().await, json!([{ "type": "function", "name": "locate" }]));
    let stored =
        async || desk.copilot.conversations(&Owner::default(), None, 9).await.unwrap().len();
    let asked = api.respond(json!({ "input": "call locate {}", "tools": tools })).await;
    let id = &asked["output"][0]["call_id"];
    let input = json!([{ "type": "function_call_output", "call_id": id, "output": "Oslo" }]);
    let deleting = async {
        until(async || desk.model.requests().len() == 2).await;
        ok(api.delete(&path(&asked)).await).await;
        assert_eq!(stored().await, 1);
    };
    tokio::select! {
        _ = api.post("/responses", json!({ "previous_response_id": asked["id"], "input": input })) => panic!("it ended"),
        deleted = tokio::time::timeout(Duration::from_secs(120), deleting) => deleted.unwrap(),
    }
    until(async || stored().await == 0).await;
}
