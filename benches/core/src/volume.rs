//! Many inputs, and long histories.

use bench_support::{millis, row};
use copilot_kit_core::Output;
use copilot_kit_core::prelude::*;
use futures::stream;

use crate::sides::{Bare, Kit};

const INPUTS: usize = 300;
const AT_ONCE: usize = 8;

#[derive(Deserialize, JsonSchema)]
struct Label {
    label: String,
}

pub(crate) async fn batch(url: &str) -> Result<()> {
    let (kit, bare) = (Kit::start(url).await?, Bare::start(url).await?);
    let tickets = || stream::iter(0..INPUTS).map(|n| format!("ticket {n}"));
    let ours = |agent: &Agent| {
        let outcomes =
            agent.batch(tickets(), String::clone).concurrency(AT_ONCE).extract::<Label>();
        millis(outcomes.map(|outcome| outcome.result.map(|it| it.label)).try_collect::<Vec<_>>())
    };
    // A session whose raw config was edited is never reused.
    let (without_reuse, schema) =
        (kit.plain.clone().configure(|_| {}), Output::of::<Label>()?.json_schema().clone());
    let [mut reused, mut fresh, mut theirs] = [const { Vec::new() }; 3];
    for _ in 0..5 {
        fresh.push(ours(&without_reuse).await?);
        let answers = tickets()
            .map(|ticket| bare.extract_once(ticket, schema.clone()))
            .buffer_unordered(AT_ONCE);
        theirs.push(millis(answers.try_collect::<Vec<_>>()).await?);
        reused.push(ours(&kit.plain).await?);
    }
    let what = format!("Batch of {INPUTS} extractions, {AT_ONCE} at once");
    row(&what, "ms", &reused, "bare SDK: create, send, delete", &theirs, "1x");
    row(&what, "ms", &reused, "ours with no reuse of sessions", &fresh, "");
    Ok(())
}

pub(crate) async fn cold_resume(url: &str) -> Result<()> {
    let kit = Kit::start(url).await?;
    let [mut short, mut long] = [const { Vec::new() }; 2];
    for round in 0..5 {
        for (turns, samples) in [(100, &mut short), (1000, &mut long)] {
            let chat = kit.plain.conversation(format!("{round} {turns}"));
            chat.create((0..turns).flat_map(|n| {
                [Message::user(format!("Question {n}?")), Message::assistant("All is well.")]
            }))
            .await?;
            samples.push(millis(chat.run("hi")).await? / f64::from(turns));
        }
    }
    row("Cold resume of 1,000 turns, per turn", "ms", &long, "ours at 100 turns", &short, "1x");
    Ok(())
}
