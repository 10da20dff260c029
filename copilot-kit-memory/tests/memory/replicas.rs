//! Several processes that serve one conversation.

use std::collections::HashSet;
use std::process::Stdio;
use std::time::Duration;

use copilot_kit_core::Role;
use copilot_kit_core::prelude::*;
use copilot_kit_core::testing::{ModelRequest, ScriptedModel, Step};
use copilot_kit_memory::Database;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::mpsc;

use crate::support::{Place, child, on_every_store};

const TURNS: usize = 200;

on_every_store!(replicas_take_turns_with_the_whole_history);

/// Repeats the prompt, with how many prompts it has been sent. Some take a tool call first.
fn count(request: &ModelRequest) -> Step {
    if request.prompt().ends_with('3') && request.tool_results().is_empty() {
        return Step::call("stock", json!({}));
    }
    let prompts = request.messages().iter().filter(|(role, _)| *role == "user").count();
    Step::text(format!("{prompts}: {}", request.prompt()))
}

fn chat(copilot: &Copilot) -> Conversation {
    let stock = tool("stock", "Count the stock", |()| async { "seventeen" });
    copilot.agent("Count.").tool(stock).conversation("shared").user("u")
}

async fn replicas_take_turns_with_the_whole_history(place: Place) -> Result<()> {
    let model = ScriptedModel::from_fn(count).await?;
    let mut replicas = Vec::new();
    for _ in 0..2 {
        replicas.push(chat(&model.builder().store(place.open().await).start().await?));
    }
    for turn in 1..=4 {
        assert_eq!(replicas[turn % 2].run(turn.to_string()).await?.text, format!("{turn}: {turn}"));
    }
    let last = model.requests().pop().unwrap();
    assert!(
        last.messages().contains(&("tool", "seventeen".into())),
        "the other's tool call is there"
    );

    let racing = replicas.iter().cycle().take(6).map(|chat| chat.run("race").into_future());
    let replies = futures::future::try_join_all(racing).await?;
    let seen = HashSet::<String>::from_iter(replies.into_iter().map(|reply| reply.text));
    assert_eq!(seen, (5..=10).map(|turn| format!("{turn}: race")).collect());
    Ok(())
}

#[tokio::test]
async fn kills_lose_and_double_nothing_on_sqlite() -> Result<()> {
    kill_at_random(Place::sqlite()).await
}

#[tokio::test]
async fn kills_lose_and_double_nothing_on_redis() -> Result<()> {
    kill_at_random(Place::redis()).await
}

#[tokio::test]
async fn kills_lose_and_double_nothing_on_postgres() -> Result<()> {
    kill_at_random(Place::postgres()).await
}

/// Takes turns until it is killed, and prints each that it was told has ended.
async fn serve(url: &str) -> Result<()> {
    let settings = Copilot::builder().store(Database::open(url).await?);
    let chat = chat(&settings.lease_ttl(Duration::from_secs(1)).start().await?);
    for turn in 0.. {
        let prompt = format!("{}-{turn}", std::process::id());
        if chat.run(&prompt).await.is_ok() {
            println!("\nacknowledged {prompt}");
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

async fn kill_at_random(place: impl Future<Output = Place>) -> Result<()> {
    if let Ok(url) = std::env::var("SERVE") {
        return serve(&url).await;
    }
    let (place, model) = (place.await, ScriptedModel::from_fn(count).await?.unrecorded());
    let (report, mut reports) = mpsc::unbounded_channel();
    let start = |side: usize| {
        let mut command = child("SERVE", &place.url);
        command.env("COPILOT_PROVIDER_BASE_URL", model.url()).env("COPILOT_MODEL", "scripted");
        let mut process =
            command.env("NO_PROXY", "127.0.0.1").stdout(Stdio::piped()).spawn().unwrap();
        let (mut lines, report) =
            (BufReader::new(process.stdout.take().unwrap()).lines(), report.clone());
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                line.strip_prefix("acknowledged ").map(|it| report.send((side, it.to_owned())));
            }
        });
        process
    };
    let mut state = 7_u64;
    let mut random = |below: u64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) % below
    };

    let (mut processes, mut acknowledged) = ([start(0), start(1)], Vec::new());
    while acknowledged.len() < TURNS {
        let mut busy = 0;
        for _ in 0..5 + random(20) {
            let next = tokio::time::timeout(Duration::from_secs(180), reports.recv()).await;
            let (side, prompt) = next.expect("a dead holder blocks no one for long").unwrap();
            acknowledged.push(prompt);
            busy = side;
        }
        tokio::time::sleep(Duration::from_micros(random(60_000))).await;
        processes[busy].kill().await?;
        processes[busy] = start(busy);
    }
    for process in &mut processes {
        process.kill().await?;
    }
    drop(report);
    while let Some((_, prompt)) = reports.recv().await {
        acknowledged.push(prompt);
    }

    let turns = chat(&model.builder().store(place.open().await).build()?).turns().await?;
    let prompts = Vec::from_iter(turns.iter().map(|turn| &turn.messages[0].text));
    assert_eq!(
        HashSet::<&String>::from_iter(prompts.clone()).len(),
        prompts.len(),
        "none is doubled"
    );
    for prompt in &acknowledged {
        let position = prompts.iter().position(|it| *it == prompt).expect("none is lost");
        let messages = &turns[position].messages;
        let answer = format!("{}: {prompt}", position + 1);
        assert_eq!(messages.last().unwrap().text, answer, "each saw all the turns before it");
        assert_eq!(messages.iter().any(|it| it.role == Role::Tool), prompt.ends_with('3'));
    }
    Ok(())
}
