//! Many conversations on three stores, while things break around them.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use copilot_kit_core::Role;
use copilot_kit_core::prelude::*;
use copilot_kit_core::testing::{ModelRequest, ScriptedModel, Step};
use copilot_kit_mcp::McpTools;
use copilot_kit_memory::Database;
use futures::stream;
use parking_lot::Mutex;

use crate::ensure;
use crate::faults::Faults;
use crate::gauges::Gauges;

/// What the second turn of a conversation does. The first is a plain stream.
const KINDS: [&str; 4] = ["plain", "local", "remote", "hang-up"];
/// Longer than the silence limit, the runtime's retries and a wait for a session together.
const HANG: Duration = Duration::from_secs(240);

#[derive(Default)]
pub(crate) struct Tally {
    /// Turns by how they ended.
    outcomes: Mutex<BTreeMap<&'static str, usize>>,
    /// What must never happen.
    breaches: Mutex<Vec<String>>,
    pub(crate) answered: AtomicUsize,
}

pub(crate) async fn run(conversations: usize, at_once: usize, disk: &Path) -> Result<()> {
    let (tally, start) = (Arc::<Tally>::default(), Instant::now());
    let mut faults = Faults::start(disk)?;
    let (seen, misbehaviour) = (tally.clone(), faults.of_the_model());
    let answer = move |request: &ModelRequest| {
        misbehaviour.lock().clone().unwrap_or_else(|| answer(request, &seen))
    };
    let model = ScriptedModel::from_fn(answer).await?.unrecorded();

    let (mut copilots, mut agents) = (Vec::new(), Vec::new());
    let url =
        |name| std::env::var(name).map_err(|_| Error::invalid("run this through scripts/soak"));
    for location in [
        disk.join("store.db").display().to_string(),
        url("TEST_REDIS_URL")?,
        url("TEST_DATABASE_URL")?,
    ] {
        // Fewer sessions than callers, so that some wait.
        let copilot = model
            .builder()
            .store(Database::open(location).await?)
            .max_sessions(at_once / 4)
            .start()
            .await?;
        let agent =
            copilot.agent("Repeat.").limits(|limits| limits.silence = Duration::from_secs(15));
        let local = tool_with_context("local", "", async |(), cx| {
            cx.owner().user.clone().unwrap_or_default()
        });
        agents.push([
            agent.clone().tool(local.clone()),
            agent.tool(local).tools(McpTools::http(faults.mcp_url())),
        ]);
        copilots.push(copilot);
    }
    let chat = |n: usize| {
        agents[n % 3][usize::from(KINDS[n % 4] == "remote")]
            .conversation("c")
            .user(format!("u{n}u"))
    };

    // Conversations go on until the faults are over, and at least a third of them come after.
    let (begun, faults_ended_at) = (AtomicUsize::new(0), AtomicUsize::new(usize::MAX));
    let goes_on = |n: &usize| {
        begun.store(*n, Ordering::Relaxed);
        std::future::ready(
            *n < conversations
                .max(faults_ended_at.load(Ordering::Relaxed).saturating_add(conversations / 3)),
        )
    };
    let talking = stream::iter(0..conversations * 20)
        .take_while(goes_on)
        .map(|n| converse(chat(n), n, &tally));
    let breaking = async {
        let outcome = faults.inflict(&copilots, &tally).await;
        faults_ended_at.store(begun.load(Ordering::Relaxed), Ordering::Relaxed);
        outcome
    };
    let mut gauges = Gauges::default();
    let (mut acknowledged, broken) = tokio::select! {
        both = async { tokio::join!(talking.buffer_unordered(at_once).collect::<Vec<_>>(), breaking) } => both,
        failed = gauges.watch(&copilots, &begun) => return failed,
    };
    broken?;
    acknowledged.sort();
    let total = acknowledged.len();
    println!(
        "{total} conversations, {at_once} at once, in {:.0?}: {:?}",
        start.elapsed(),
        tally.outcomes.lock()
    );

    for (n, prompts) in &acknowledged {
        let history = chat(*n).history().await?;
        for prompt in prompts {
            let stored = history
                .iter()
                .filter(|message| message.role == Role::User && message.text == *prompt)
                .count();
            ensure(stored == 1, || {
                format!("the acknowledged turn `{prompt}` is stored {stored} times")
            })?;
        }
    }
    let is_short = |(n, prompts): &&(usize, Vec<String>)| {
        prompts.len() < if KINDS[n % 4] == "hang-up" { 1 } else { 2 }
    };
    let late_failures = acknowledged[total - conversations / 10..].iter().filter(is_short).count();
    ensure(late_failures == 0, || {
        format!("service did not return: {late_failures} of the last conversations failed")
    })?;
    let breaches = tally.breaches.lock().clone();
    ensure(breaches.is_empty(), || {
        format!("{} breaches, such as: {}", breaches.len(), breaches[0])
    })?;
    gauges.report(total)
}

/// Repeats the prompt, after calling the tool that it names.
fn answer(request: &ModelRequest, tally: &Tally) -> Step {
    let prompt = request.prompt();
    let (user, kind) = prompt.split_once(' ').unwrap_or_default();
    let is_of_a_user = |word: &&str| {
        word.len() > 2 && word.trim_matches('u').parse::<usize>().is_ok() && word.starts_with('u')
    };
    let texts = request.messages();
    if let Some(other) = texts
        .iter()
        .flat_map(|(_, text)| text.split(' '))
        .filter(is_of_a_user)
        .find(|word| *word != user)
    {
        tally.breaches.lock().push(format!("a request of {user} holds text of {other}"));
    }
    match kind {
        "local" | "remote" if request.tool_results().is_empty() => Step::call(kind, "{}"),
        "hang-up" => Step::text(user).stall(),
        _ => Step::deltas([user, " ", kind]),
    }
}

/// Takes two turns, and returns the prompts of those that were acknowledged.
async fn converse(chat: Conversation, n: usize, tally: &Tally) -> (usize, Vec<String>) {
    let mut acknowledged = Vec::new();
    for kind in ["first", KINDS[n % 4]] {
        let prompt = format!("u{n}u {kind}");
        let outcome = match tokio::time::timeout(HANG, turn(&chat, &prompt)).await {
            Ok(Ok(Some(text))) if text == prompt => {
                tally.answered.fetch_add(1, Ordering::Relaxed);
                acknowledged.push(prompt);
                "answered"
            }
            Ok(Ok(None)) => "hung up",
            Ok(Err(error)) if error.code() != "other" => {
                // As a client would, so that a fault does not use up the conversations.
                tokio::time::sleep(Duration::from_secs(1)).await;
                error.code()
            }
            wrong => {
                tally.breaches.lock().push(format!("`{prompt}` ended in {wrong:?}"));
                "breach"
            }
        };
        *tally.outcomes.lock().entry(outcome).or_default() += 1;
    }
    (n, acknowledged)
}

/// The streamed text of a turn, or nothing if the client hangs up.
async fn turn(chat: &Conversation, prompt: &str) -> Result<Option<String>> {
    let (mut events, mut text) = (chat.stream(prompt), String::new());
    while let Some(event) = events.try_next().await? {
        match event.kind {
            EventKind::Text { .. } if prompt.ends_with("hang-up") => return Ok(None),
            EventKind::Text { delta, .. } => text += &delta,
            EventKind::Discarded { .. } => text.clear(),
            _ => {}
        }
    }
    Ok(Some(text))
}
