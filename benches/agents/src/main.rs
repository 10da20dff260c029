//! Times each pattern and its peer in turn, on one model that answers at once.

mod peers;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bench_support::{instant_model, millis, row};
use copilot_kit_agents::{Concurrent, GroupChat, Sequential, Workflow};
use copilot_kit_core::prelude::*;
use peers::{Bare, Framework};

const PROMPT: &str = "How are things?";
const FRAMEWORK: &str = "Agent Framework";
const BARE: &str = "bare SDK";

/// What is measured, its kind and size, its peer, and the target.
const CASES: [(&str, &str, usize, &str, &str); 5] = [
    ("Fan-out of 8", "fan", 8, FRAMEWORK, "2x"),
    ("Chain of 5", "chain", 5, FRAMEWORK, "2x"),
    ("Group chat of 10 rounds", "chat", 10, FRAMEWORK, "2x"),
    ("Fan-out of 64", "fan", 64, BARE, "1x"),
    ("Graph of 1,000 functions", "functions", 1000, FRAMEWORK, "10x"),
];

#[tokio::main]
async fn main() -> Result<()> {
    let samples = std::env::args().nth(1).map_or(Ok(15), |it| it.parse()).map_err(Error::other)?;
    let filter = std::env::args().nth(2).unwrap_or_default();
    let (model, runtime) = (instant_model().await?, copilot_kit_core::install_runtime().await?);
    let homes = [tempfile::tempdir()?, tempfile::tempdir()?];
    let mut framework = Framework::start(model.url(), &runtime, homes[0].path())?;
    let bare = Bare::start(model.url(), &runtime, homes[1].path())?;
    let copilot = model.copilot().await?;

    for (what, kind, size, peer, target) in
        CASES.into_iter().filter(|case| case.0.contains(&filter))
    {
        let (mut first, mut again, mut theirs) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..=samples {
            let (pattern, calls) = build(&copilot, kind, size)?;
            for ours in [&mut first, &mut again] {
                ours.push(time(&pattern, calls, size).await?);
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            // The runtime closes our spare sessions in the background, which would slow the peer.
            settle(&copilot).await;
            theirs.push(match peer {
                BARE => bare.fan_out(size).await?,
                _ => framework.time(kind, size).await?,
            });
        }
        if kind == "functions" {
            row(what, "ms", &first[1..], peer, &theirs[1..], target);
        } else {
            row(&format!("{what}, first run"), "ms", &first[1..], peer, &theirs[1..], target);
            row(&format!("{what}, next run"), "ms", &again[1..], peer, &theirs[1..], target);
        }
    }
    framework.stop().await
}

/// A pattern whose agents no session was kept for, and how many model calls a run of it makes.
fn build(copilot: &Copilot, kind: &str, size: usize) -> Result<(Arc<dyn AgentPattern>, usize)> {
    static BUILT: AtomicUsize = AtomicUsize::new(0);
    let team = BUILT.fetch_add(1, Ordering::Relaxed);
    let agent = |at| copilot.agent(format!("You are agent {team}.{at}.")).named(format!("a{at}"));
    Ok(match kind {
        "fan" => (Arc::new(Concurrent::new((0..size).map(agent))), size),
        "chain" => (Arc::new(Sequential::new((0..size).map(agent))), size),
        "chat" => (Arc::new(GroupChat::new((0..3).map(agent)).max_rounds(size)), size),
        _ => {
            let names = Vec::from_iter((0..size).map(|at| format!("n{at}")));
            let flow = names.iter().fold(Workflow::builder("count"), |flow, name| {
                flow.function(name, |number: usize| async move { Ok(number + 1) })
            });
            (Arc::new(flow.chain(names).build()?), 0)
        }
    })
}

async fn time(pattern: &Arc<dyn AgentPattern>, calls: usize, size: usize) -> Result<f64> {
    millis(async {
        let reply = pattern.run(if calls == 0 { "0" } else { PROMPT }).await?;
        let is_right =
            reply.usage.requests == calls as u64 && (calls > 0 || reply.text == size.to_string());
        if is_right { Ok(()) } else { Err(Error::other(format!("a wrong reply: {reply}"))) }
    })
    .await
}

/// Waits until only the few lasting spare sessions are left, and the others have had time to close.
async fn settle(copilot: &Copilot) {
    let surplus = copilot.sessions().spare.saturating_sub(4);
    while copilot.sessions().spare > 4 {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    tokio::time::sleep(Duration::from_millis(10 * surplus as u64)).await;
}
