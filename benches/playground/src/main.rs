//! A turn through `chat_api`, beside the same turn through the Rust API.

use std::time::Duration;

use bench_support::{instant_model, millis, row};
use copilot_kit_core::prelude::*;
use examples_support::harness::{Server, example};
use serde_json::Value;

const ROUNDS: usize = 100;
const WARM_UP: usize = 5;
/// Between two samples, so that no side's upkeep runs into the other's turn.
const REST: Duration = Duration::from_millis(60);
const ANSWER: &str = "All is well.";

struct Http(Server, reqwest::Client);

impl Http {
    async fn send(&self, request: reqwest::RequestBuilder) -> Result<String> {
        let response = async { request.send().await?.error_for_status()?.text().await };
        response.await.map_err(Error::other)
    }

    async fn post(&self, path: &str, body: Value) -> Result<Value> {
        Ok(serde_json::from_str(&self.send(self.1.post(self.0.url(path)).json(&body)).await?)?)
    }

    async fn turn(&self, id: &str, prompt: &str, is_streamed: bool) -> Result<String> {
        if is_streamed {
            let frames = self
                .send(self.1.get(self.0.url(&format!("/api/stream/{id}?prompt={prompt}"))))
                .await?;
            let deltas = frames.lines().filter_map(|line| line.strip_prefix("data: "));
            return Ok(deltas.take_while(|delta| *delta != "[DONE]").collect());
        }
        let reply =
            self.post(&format!("/api/chat/{id}/messages"), json!({ "prompt": prompt })).await?;
        Ok(reply["content"].as_str().unwrap_or_default().into())
    }
}

async fn direct(chat: Conversation, prompt: &str, is_streamed: bool) -> Result<String> {
    match is_streamed {
        true => {
            chat.stream(prompt)
                .map_ok(|event| event.text().unwrap_or("").to_owned())
                .try_collect()
                .await
        }
        false => Ok(chat.run(prompt).await?.text),
    }
}

async fn timed(turn: impl Future<Output = Result<String>>) -> Result<f64> {
    tokio::time::sleep(REST).await;
    millis(async {
        let answer = turn.await?;
        if answer == ANSWER {
            Ok(())
        } else {
            Err(Error::other(format!("the answer was {answer:?}")))
        }
    })
    .await
}

#[tokio::main]
async fn main() -> Result<()> {
    let (model, data) = (instant_model().await?, [tempfile::tempdir()?, tempfile::tempdir()?]);
    let mut command = example("chat_api", data[0].path())?;
    command.env("COPILOT_PROVIDER_BASE_URL", model.url()).env("COPILOT_MODEL", "scripted");
    let http = Http(Server::start(&mut command).await?, reqwest::Client::new());
    let settings = Copilot::builder().provider(model.provider().model("scripted"));
    let copilot = settings.env("COPILOT_KIT_DATA_DIR", data[1].path()).start().await?;
    let plain = copilot.agent("You are a helpful assistant.");
    let with_tools = plain.clone().tools(examples_mcp::tools::local());

    let long = "word ".repeat(4000);
    // What it is, its routes, its agent, how many turns came before, its prompt, and if it streams.
    let cases = [
        ("First turn", "chat", &plain, 0, "hi", false),
        ("Next turn", "chat", &plain, 1, "hi", false),
        ("Streamed turn", "chat", &plain, 1, "hi", true),
        ("Tool turn", "tools", &with_tools, 1, "call get_current_time", false),
        ("Turn with a 20 KB prompt", "chat", &plain, 1, &long, false),
    ];
    for (case, (what, group, agent, earlier, prompt, is_streamed)) in cases.into_iter().enumerate()
    {
        let (mut served, mut called) = (Vec::new(), Vec::new());
        for round in 0..WARM_UP + ROUNDS {
            let id = format!("{case}-{round}");
            http.post(&format!("/api/{group}/sessions"), json!({ "sessionId": id })).await?;
            for _ in 0..earlier {
                tokio::try_join!(
                    http.turn(&id, "hi", false),
                    direct(agent.conversation(&id), "hi", false)
                )?;
            }
            // Each side goes first in every other round.
            for is_served in [round % 2 == 0, round % 2 == 1] {
                match is_served {
                    true => served.push(timed(http.turn(&id, prompt, is_streamed)).await?),
                    false => called
                        .push(timed(direct(agent.conversation(&id), prompt, is_streamed)).await?),
                }
            }
        }
        row(
            &format!("{what} over HTTP"),
            "ms",
            &served[WARM_UP..],
            "the Rust API",
            &called[WARM_UP..],
            "0.87x",
        );
    }
    Ok(())
}
