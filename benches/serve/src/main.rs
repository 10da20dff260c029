//! First token and throughput of streamed, stored responses, at 1 and 50 clients.
//!
//! Each server is a process with its own runtime. A client holds conversations of five turns,
//! chained by `previous_response_id`, and the model answers at once.

mod interfaces;

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use bench_support::{instant_model, median, row};
use copilot_kit_agents::serve;
use copilot_kit_core::Guard;
use copilot_kit_core::prelude::*;
use futures::future::try_join_all;
use serde_json::Value;
use sse_stream::SseStream;
use tokio::net::TcpListener;
use tokio::process::{Child, Command};

const TURNS: usize = 5;
const PEER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peer.py");

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    match &arguments[..] {
        [port, model] => host(port, model).await,
        [only] if only == "interfaces" => interfaces::compare().await,
        [rounds] => compare(rounds.parse().map_err(Error::other)?).await,
        _ => compare(5).await.and(interfaces::compare().await),
    }
}

/// Our side, with the default store.
async fn host(port: &str, model: &str) -> Result<()> {
    let copilot =
        Copilot::builder().provider(Provider::openai(model).model("scripted")).start().await?;
    let listener = Guard::new().bind(([127, 0, 0, 1], port.parse().map_err(Error::other)?)).await?;
    listener.serve(serve::responses(copilot.agent("Answer in one sentence."))).await
}

struct Side {
    url: String,
    http: reqwest::Client,
    _process: Child,
}

/// Milliseconds, one sample for each round.
#[derive(Default)]
struct Samples {
    first_of_new: Vec<f64>,
    first_of_next: Vec<f64>,
    per_turn: Vec<f64>,
}

async fn compare(rounds: usize) -> Result<()> {
    let model = instant_model().await?;
    for (clients, conversations, who) in [(1, 6, "1 client"), (50, 1, "50 clients")] {
        let mut samples: [Samples; 3] = Default::default();
        // New processes for each round, so that no side carries the sessions of earlier ones.
        for _ in 0..rounds {
            for (kind, samples) in ["ours", "default", "--lean"].into_iter().zip(&mut samples) {
                let dir = tempfile::tempdir()?;
                let side = Side::start(kind, model.url(), dir.path()).await?;
                side.converse(2).await?;
                side.measure(clients, conversations, samples).await?;
            }
        }
        let [ours, default, lean] = &samples;
        for (peer, theirs, target) in
            [("Python host", default, "2x"), ("Python host, lean session", lean, "none")]
        {
            let what = |what: &str| format!("Responses, {who}: {what}");
            row(
                &what("first token, new conversation"),
                "ms",
                &ours.first_of_new,
                peer,
                &theirs.first_of_new,
                target,
            );
            row(
                &what("first token, next turn"),
                "ms",
                &ours.first_of_next,
                peer,
                &theirs.first_of_next,
                target,
            );
            let rates = [ours, theirs].map(|side| 1e3 / median(&side.per_turn));
            let turns = format!("time per turn ({:.0} and {:.0} turns/s)", rates[0], rates[1]);
            row(&what(&turns), "ms", &ours.per_turn, peer, &theirs.per_turn, target);
        }
    }
    Ok(())
}

impl Side {
    async fn start(kind: &str, model: &str, dir: &Path) -> Result<Self> {
        let port = TcpListener::bind("127.0.0.1:0").await?.local_addr()?.port().to_string();
        let mut command =
            Command::new(if kind == "ours" { std::env::current_exe()? } else { "python".into() });
        match kind {
            "ours" => command.args([&port, model]),
            _ => command.args([PEER, &port, model, kind]),
        };
        // Nothing of the developer's reaches it: no login, no collector, no Foundry project.
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
        for variable in ["HOME", "COPILOT_KIT_DATA_DIR", "AGENTSERVER_STATE_ROOT"] {
            command.env(variable, dir);
        }
        command
            .env("COPILOT_CLI_PATH", copilot_kit_core::install_runtime().await?)
            .env("OTEL_SDK_DISABLED", "true");
        let mut process =
            command.current_dir(dir).stdout(Stdio::null()).kill_on_drop(true).spawn()?;
        while tokio::net::TcpStream::connect(format!("127.0.0.1:{port}")).await.is_err() {
            if let Some(status) = process.try_wait()? {
                return Err(Error::other(format!("the {kind} server ended with {status}")));
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let http = reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(300)).build();
        Ok(Self {
            url: format!("http://127.0.0.1:{port}/responses"),
            http: http.map_err(Error::other)?,
            _process: process,
        })
    }

    async fn measure(
        &self,
        clients: usize,
        conversations: usize,
        samples: &mut Samples,
    ) -> Result<()> {
        let start = Instant::now();
        let times =
            try_join_all((0..clients).map(|_| self.converse(conversations))).await?.concat();
        samples.per_turn.push(start.elapsed().as_secs_f64() * 1e3 / (times.len() * TURNS) as f64);
        samples.first_of_new.push(median(&Vec::from_iter(times.iter().map(|turns| turns[0]))));
        samples
            .first_of_next
            .push(median(&Vec::from_iter(times.iter().flat_map(|turns| turns[1..].to_vec()))));
        Ok(())
    }

    /// The time to the first token of each turn of each conversation.
    async fn converse(&self, conversations: usize) -> Result<Vec<[f64; TURNS]>> {
        let mut times = vec![[0.0; TURNS]; conversations];
        for turns in &mut times {
            let mut previous = Value::Null;
            for first_token in turns {
                (*first_token, previous) = self.turn(previous).await?;
            }
        }
        Ok(times)
    }

    async fn turn(&self, previous: Value) -> Result<(f64, Value)> {
        let body = json!({ "model": "m", "input": "How are things?", "stream": true, "previous_response_id": previous });
        let (start, mut first_token, mut last) = (Instant::now(), None, String::new());
        let reply = self.http.post(&self.url).json(&body).send().await.map_err(Error::other)?;
        let mut events = SseStream::from_bytes_stream(reply.bytes_stream());
        while let Some(event) = events.try_next().await.map_err(Error::other)? {
            if event.event.as_deref() == Some("response.output_text.delta") {
                first_token.get_or_insert(start.elapsed().as_secs_f64() * 1e3);
            }
            last = event.data.unwrap_or(last);
        }
        let response = serde_json::from_str::<Value>(&last)?["response"].take();
        match first_token.filter(|_| response["output"][0]["content"][0]["text"] == "All is well.")
        {
            Some(first_token) => Ok((first_token, response["id"].clone())),
            None => Err(Error::other(format!("unexpected response: {last}"))),
        }
    }
}
