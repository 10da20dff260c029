//! Each feature through each protocol, beside the same turn through the Rust API.

use std::sync::Arc;
use std::time::Duration;

use bench_support::{instant_model, millis, row};
use copilot_kit_agents::Sequential;
use copilot_kit_agents::serve::Server;
use copilot_kit_core::Guard;
use copilot_kit_core::prelude::*;
use copilot_kit_mcp::McpServer;
use copilot_kit_memory::Episodic;
use copilot_kit_rag::{Document, Index};
use serde_json::Value;

const ROUNDS: usize = 20;
const WARM_UP: usize = 2;
/// Between two samples, so that no side's upkeep runs into another's turn.
const REST: Duration = Duration::from_millis(60);
const PROTOCOLS: [(&str, &str); 4] =
    [("Responses", "responses"), ("AG-UI", "ag-ui"), ("A2A", "a2a"), ("MCP", "mcp")];

pub(crate) async fn compare() -> Result<()> {
    let (model, data) = (instant_model().await?, tempfile::tempdir()?);
    let copilot = model.builder().env("COPILOT_KIT_DATA_DIR", data.path()).start().await?;
    let notes = || (0..1000).map(|n| format!("Note {n} is on topic{}.", n % 50));
    let index = Index::builder().keywords_only().in_memory().await?;
    index.add_all(notes().map(|note| Document::new(&note, &note))).await?;
    let memory = Episodic::new(copilot.store()?).keywords_only().recall_only();
    memory.shared().add_all(notes()).await?;

    let agent = |name| copilot.agent("Answer.").named(name);
    let features: [(&str, Arc<dyn AgentPattern>); 4] = [
        ("Agent", Arc::new(agent("plain"))),
        ("Retrieval", Arc::new(agent("retrieving").retriever(index))),
        ("Memory", Arc::new(agent("remembering").memory(memory))),
        ("Chain of 3", Arc::new(Sequential::new(["a", "b", "c"].map(agent)))),
    ];
    let (client, long) = (reqwest::Client::new(), "topic7 word ".repeat(1700));
    for (feature, pattern) in features {
        let (server, mcp) = (Server::new(pattern.clone()), McpServer::new("bench"));
        let app = server.responses().merge(server.ag_ui()).merge(server.a2a());
        let listener = Guard::new().bind(([127, 0, 0, 1], 0)).await?;
        let address = listener.address();
        tokio::spawn(listener.serve(app.route_service("/mcp", mcp.agent(pattern.clone()).http())));

        for (size, prompt) in [("short", "topic7"), ("20 KB", &long)] {
            let (mut called, mut served) = (Vec::new(), PROTOCOLS.map(|_| Vec::new()));
            for round in 0..WARM_UP + ROUNDS {
                let id = format!("{}-{}-{round}", pattern.name(), prompt.len());
                let chat = copilot.conversation(pattern.clone(), &id);
                called.push(timed(async { Ok(chat.run(prompt).await?.text) }).await?);
                for ((_, path), samples) in PROTOCOLS.iter().zip(&mut served) {
                    let request = client
                        .post(format!("http://{address}/{path}"))
                        .header("accept", "application/json, text/event-stream")
                        .header("a2a-version", "1.0")
                        .json(&body(path, pattern.name(), &id, prompt));
                    let answer = async { request.send().await?.error_for_status()?.text().await };
                    samples.push(timed(async { answer.await.map_err(Error::other) }).await?);
                }
            }
            for ((protocol, _), samples) in PROTOCOLS.iter().zip(&served) {
                let what = format!("{feature} over {protocol}, {size} prompt");
                row(&what, "ms", &samples[WARM_UP..], "the Rust API", &called[WARM_UP..], "0.87x");
            }
        }
    }
    Ok(())
}

/// The first turn of the conversation `id`, as the protocol at `path` asks for it.
fn body(path: &str, agent: &str, id: &str, prompt: &str) -> Value {
    let rpc =
        |method, params| json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
    match path {
        "responses" => json!({ "input": prompt }),
        "ag-ui" => {
            let message = json!({ "id": "1", "role": "user", "content": prompt });
            json!({ "threadId": id, "runId": id, "messages": [message] })
        }
        "a2a" => {
            let parts = json!([{ "text": prompt }]);
            let message = json!({ "messageId": id, "role": "ROLE_USER", "parts": parts });
            rpc("SendMessage", json!({ "message": message }))
        }
        _ => rpc("tools/call", json!({ "name": agent, "arguments": { "message": prompt } })),
    }
}

async fn timed(turn: impl Future<Output = Result<String>>) -> Result<f64> {
    tokio::time::sleep(REST).await;
    millis(async {
        let answer = turn.await?;
        // The model's last word, which is in one piece however the answer is streamed.
        if answer.contains(" well.") { Ok(()) } else { Err(Error::other(answer)) }
    })
    .await
}
