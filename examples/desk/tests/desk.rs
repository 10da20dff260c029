//! The desk on the scripted model, with nothing but what any user of the crates has.

#![allow(clippy::unwrap_used, reason = "the helpers of tests may panic too")]

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use copilot_kit_core::prelude::*;
use copilot_kit_core::testing::{ModelRequest, ScriptedModel, Step};
use copilot_kit_core::{Guard, axum};
use copilot_kit_mcp::McpServer;
use copilot_kit_rag::Index;
use serde_json::Value;

const PDF: &str = "%PDF-1.4
1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj
2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj
3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 300 99]/Contents 4 0 R
/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>>endobj
4 0 obj<</Length 56>>stream
BT /F 9 Tf 9 50 Td (The warranty lasts two years.) Tj ET
endstream endobj
trailer<</Root 1 0 R>>";

#[derive(Deserialize, JsonSchema)]
struct Refund {
    euros: u32,
}

fn model(request: &ModelRequest) -> Step {
    let (prompt, paid) =
        (request.prompt(), request.tool_results().into_iter().find(|it| it.contains("paid")));
    match (paid, prompt.contains("refund")) {
        // The memory asks what the turn has taught.
        _ if request.schema().is_some() => Step::json(
            json!({ "facts": Vec::from_iter(prompt.contains("kettle").then_some("Owns a kettle")) }),
        ),
        (Some(paid), _) => Step::text(paid),
        (None, true) if request.tools().contains(&"refund") => {
            Step::call("refund", json!({ "euros": 20 }))
        }
        (None, true) => Step::call("handoff_to_billing", "{}"),
        (None, false) => Step::text(String::from_iter(
            request.passages().iter().map(|(n, text)| format!("{text} [{n}] ")),
        )),
    }
}

async fn listen(app: axum::Router) -> String {
    let listener = Guard::new().bind(([127, 0, 0, 1], 0)).await.unwrap();
    let url = format!("http://{}", listener.address());
    tokio::spawn(listener.serve(app));
    url
}

/// The text and the last event of one AG-UI run.
async fn run(
    desk: &str,
    user: &str,
    thread: &str,
    messages: Value,
    resume: Value,
) -> (String, Value) {
    let input = json!({ "threadId": thread, "runId": "r", "messages": messages, "resume": resume });
    let response = reqwest::Client::new()
        .post(format!("{desk}/ag-ui"))
        .header("x-user", user)
        .json(&input)
        .send();
    let frames = response.await.unwrap().text().await.unwrap();
    let events = frames
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data:")?).ok());
    let mut events = Vec::from_iter(events);
    let text = events
        .iter()
        .filter(|event| event["type"] == "TEXT_MESSAGE_CONTENT")
        .filter_map(|event| event["delta"].as_str());
    (text.collect(), events.pop().unwrap())
}

#[tokio::test]
async fn it_answers_remembers_and_refunds_only_after_approval() -> Result<()> {
    let (folder, paid) = (tempfile::tempdir()?, Arc::new(AtomicU32::new(0)));
    std::fs::write(folder.path().join("warranty.pdf"), PDF)?;
    std::fs::write(folder.path().join("care.md"), "# Care\n\nDescale the kettle monthly.")?;
    let manuals = Index::builder().keywords_only().in_memory().await?;
    manuals.sync(folder.path()).await?;
    let ledger = paid.clone();
    let refund = tool("refund", "Pay back", move |Refund { euros }| {
        ledger.fetch_add(euros, Ordering::SeqCst);
        async move { format!("paid {euros}") }
    });
    let billing = listen(
        axum::Router::new().route_service("/", McpServer::new("billing").tool(refund).http()),
    )
    .await;
    let copilot = ScriptedModel::from_fn(model).await?.copilot().await?;
    let desk = listen(examples_desk::desk(&copilot, manuals, &billing)?).await;
    let said = |text: &str| json!([{ "id": "1", "role": "user", "content": text }]);
    let ask =
        async |user, thread: &str, text| run(&desk, user, thread, said(text), json!([])).await;

    let (answer, _) = ask("ada", "t", "Has my kettle a warranty?").await;
    assert!(answer.contains("two years") && answer.contains("Descale"), "{answer}");
    let mut tries = 0..600;
    while !ask("ada", &tries.next().unwrap().to_string(), "What do I own?")
        .await
        .0
        .contains("Owns a kettle")
    {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    assert!(!ask("bob", "t", "What do I own?").await.0.contains("Owns a kettle"));

    let (_, end) = ask("ada", "money", "I want a refund.").await;
    assert_eq!((&end["outcome"]["type"], paid.load(Ordering::SeqCst)), (&json!("interrupt"), 0));
    let approval = json!([{ "interruptId": end["outcome"]["interrupts"][0]["id"], "status": "resolved", "payload": { "approved": true } }]);
    let (answer, _) = run(&desk, "ada", "money", said("I want a refund."), approval).await;
    assert_eq!((&*answer, paid.load(Ordering::SeqCst)), ("paid 20", 20));
    Ok(())
}
