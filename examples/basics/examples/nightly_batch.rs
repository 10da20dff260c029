//! Classifies the tickets on stdin, one to a line, and prints a line of JSON for each.
//!
//!     cargo run --release --example nightly_batch < tickets.txt

use copilot_kit_core::prelude::*;
use copilot_kit_core::{Advice, Budget, Limiter, Price};
use tokio::io::{AsyncBufReadExt, BufReader};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Topic {
    Other,
    Billing,
    Delivery,
    Login,
}

#[tokio::main]
async fn main() -> Result<()> {
    let budget = Budget::money(20.0, Price::per_million(0.15, 0.60));
    let classifier = examples_support::copilot()
        .await?
        .agent("Classify the support ticket.")
        .limiter(Limiter::new().requests_per_minute(5_000).tokens_per_minute(2_000_000))
        .budget(budget.clone());

    let lines = BufReader::new(tokio::io::stdin()).split(b'\n');
    let (unreadable, mut read_error) = tokio::sync::oneshot::channel();
    let tickets = futures::stream::unfold((lines, unreadable), async |(mut lines, unreadable)| {
        match lines.next_segment().await {
            Ok(line) => Some((String::from_utf8_lossy(&line?).trim().into(), (lines, unreadable))),
            Err(error) => unreadable.send(error).ok().and(None),
        }
    });
    let mut outcomes = classifier.batch(tickets, String::clone).concurrency(16).extract::<Topic>();

    let mut end = Ok(());
    while let Some(outcome) = outcomes.next().await {
        let mut line = json!({ "ticket": outcome.item });
        match outcome.result {
            Ok(topic) => line["topic"] = json!(topic),
            Err(error) => {
                line["error"] = json!(error.to_string());
                match error.advice() {
                    Advice::Skip => {}
                    Advice::Retry(after) => line["retry_after_seconds"] = json!(after.as_secs()),
                    Advice::Stop => end = Err(error),
                }
            }
        }
        println!("{line}");
        if outcome.progress.done % 1000 == 0 {
            eprintln!("{} done, {} failed", outcome.progress.done, outcome.progress.failed);
        }
    }
    eprintln!("Spent ${:.4}", budget.spent());
    read_error.try_recv().map_or(end, |error| Err(error.into()))
}
