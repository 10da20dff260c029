//! A workflow's checkpoints in the stores that more than one machine can share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use copilot_kit_agents::{Human, START, Workflow};
use copilot_kit_core::prelude::*;
use copilot_kit_memory::Database;

async fn pauses_on_one_connection_and_resumes_on_another(variable: &str) -> Result<()> {
    let url = std::env::var(variable).map_err(|_| Error::other("run `source scripts/services`"))?;
    let visits = Arc::new(AtomicU32::new(0));
    let flow = Workflow::builder("sum")
        .function("count", move |_: String| {
            std::future::ready(Ok(visits.fetch_add(1, Ordering::SeqCst) + 1))
        })
        .extract::<u32>(Human::new("ann"))
        .function("sum", |parts: Vec<u32>| async move { Ok(parts.iter().sum::<u32>()) })
        .fan_out(START, ["count", "ann"])
        .fan_in(["count", "ann"], "sum")
        .build()?;
    let connect = async || {
        let copilot = Copilot::builder().store(Database::open(&url).await?).build()?;
        Ok::<_, Error>(copilot.conversation(flow.clone(), "workflow-checkpoints"))
    };

    let first = connect().await?;
    first.delete().await?;
    let request = first.run("Go").await?.pending.remove(0);
    assert_eq!(connect().await?.answer(request.id, Answer::Value(json!(40))).await?.text, "41");
    Ok(())
}

#[tokio::test]
async fn redis() -> Result<()> {
    pauses_on_one_connection_and_resumes_on_another("TEST_REDIS_URL").await
}

#[tokio::test]
async fn postgres() -> Result<()> {
    pauses_on_one_connection_and_resumes_on_another("TEST_DATABASE_URL").await
}
