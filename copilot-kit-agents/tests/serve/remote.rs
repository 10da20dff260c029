//! The A2A client, against the kit's own server and a scripted one.

use axum::routing::{get, post};
use axum::{Json, Router};
use copilot_kit_agents::IntoTool;
use copilot_kit_core::Need;
use copilot_kit_core::prelude::*;
use serde_json::Value;

use crate::serve::RemoteAgent;
use crate::support::*;

#[tokio::test]
async fn calls_from_one_conversation_share_a_context() {
    let desk = Desk::new().await;
    let api = Api::of(&desk.server().key("k")).await;
    let remote = RemoteAgent::builder(&api.url).key("k").connect().await.unwrap();
    assert_eq!((remote.name(), remote.description()), ("desk", "Helps"));

    let chat = desk.copilot.conversation(remote.clone(), "c");
    let (one, two) = (chat.run("1").await.unwrap(), chat.run("2").await.unwrap());
    assert_eq!(
        (two.text.as_str(), &two.details["contextId"]),
        ("heard 1|2", &one.details["contextId"])
    );
    assert_eq!(remote.run("3").await.unwrap().text, "heard 3");
    let fork = chat.fork(&one.turn.unwrap(), "f").await.unwrap().run("4").await.unwrap().text;
    assert!(fork.contains("user: 1") && !fork.contains('2'), "{fork}");

    let caller = desk.copilot.agent("Ask.").tool(remote.into_tool()).conversation("t");
    caller.run("call desk {\"task\":\"a\"}").await.unwrap();
    assert_eq!(caller.run("call desk {\"task\":\"b\"}").await.unwrap().text, "got heard a|b");

    let refused = RemoteAgent::connect(&api.url).await.unwrap().run("hi").await.unwrap_err();
    assert_eq!(refused.code(), "credential_refused");
}

#[tokio::test]
async fn it_streams_pauses_fails_and_cancels_as_a_local_agent_does() {
    let desk = Desk::new().await;
    let card = json!({ "streaming": false });
    for api in [desk.serve().await, Api::of(&desk.server().card("capabilities", card)).await] {
        let remote = RemoteAgent::connect(&api.url).await.unwrap();
        let events: Vec<Event> = remote.stream("hi").try_collect().await.unwrap();
        assert_eq!(String::from_iter(events.iter().filter_map(Event::text)), "heard hi");
        assert!(remote.run("fail").await.unwrap_err().to_string().contains("Failed"));

        let (chat, before) = (desk.copilot.conversation(remote.clone(), &api.url), desk.refunds());
        let request = chat.run("call refund {}").await.unwrap().pending.remove(0);
        assert!(matches!(&request.need, Need::Approval { call } if call.name == "refund"));
        assert_eq!(chat.answer(request.id, true).await.unwrap().text, "got refunded {}");
        assert_eq!(desk.refunds(), before + 1);

        let stalled = remote.stream("stall");
        desk.until_replies_open(1).await;
        drop(stalled);
        desk.until_replies_open(0).await;
    }
}

#[tokio::test]
async fn credentials_do_not_follow_a_card_to_another_server() {
    let elsewhere = Api::of(&Recital::server()).await;
    let interface = json!({
        "url": format!("{}/a2a", elsewhere.url),
        "protocolBinding": "JSONRPC",
        "protocolVersion": "1.0",
    });
    let api = Api::of(&Recital::server().card("supportedInterfaces", json!([interface]))).await;
    let error = RemoteAgent::builder(&api.url).key("k").connect().await.unwrap_err();
    assert!(error.to_string().contains("credentials go only"), "{error}");
    assert_eq!(
        RemoteAgent::connect(&api.url).await.unwrap().run("[[], \"ok\"]").await.unwrap().text,
        "ok"
    );
}

/// A server that answers each message with the stream of results that `script` makes of it.
async fn scripted(script: fn(&Value) -> Vec<Value>) -> Api {
    let interface = json!({ "url": "/", "protocolBinding": "JSONRPC", "protocolVersion": "1.0" });
    let card = json!({ "supportedInterfaces": [interface], "capabilities": { "streaming": true } });
    let answer = async move |Json(call): Json<Value>| {
        let frame = |result| format!("data: {}\n\n", json!({ "result": result }));
        let body = String::from_iter(script(&call["params"]["message"]).into_iter().map(frame));
        ([("content-type", "text/event-stream")], body)
    };
    let app = Router::new().route("/.well-known/agent-card.json", get(Json(card)));
    Api::new(app.route("/", post(answer))).await
}

fn status(state: &str) -> Value {
    json!({ "statusUpdate": { "taskId": "t", "status": { "state": format!("TASK_STATE_{state}") } } })
}

fn artifact(id: &str, text: &str) -> Value {
    let artifact = json!({ "artifactId": id, "parts": [{ "text": text }] });
    json!({ "artifactUpdate": { "taskId": "t", "artifact": artifact, "append": true } })
}

#[tokio::test]
async fn a_server_may_send_nulls_and_resume_a_task_without_telling_it_again() {
    let api = scripted(|message| match message["parts"][0]["text"].as_str() {
        Some("go") => {
            let task = json!({ "task": { "id": "t", "contextId": "c", "artifacts": null } });
            vec![task, status("INPUT_REQUIRED")]
        }
        _ if message["taskId"] != "t" => vec![status("FAILED")],
        Some("one") => vec![artifact("a", "1"), status("INPUT_REQUIRED")],
        _ => vec![artifact("b", "2"), artifact("c", "3"), status("COMPLETED")],
    })
    .await;
    let chat = without_runtime().conversation(RemoteAgent::connect(&api.url).await.unwrap(), "c");
    let mut reply = chat.run("go").await.unwrap();
    for words in ["one", "two"] {
        reply = chat.answer(&reply.pending[0].id, Answer::Value(words.into())).await.unwrap();
    }
    assert_eq!(reply.text, "1\n\n2\n\n3");
}

#[tokio::test]
async fn an_answer_that_grows_without_end_is_refused() {
    let api = scripted(|_| vec![artifact("a", &"x".repeat(1 << 20)); 65]).await;
    let error = RemoteAgent::connect(&api.url).await.unwrap().run("go").await.unwrap_err();
    assert_eq!(error.code(), "too_large");
}
