//! Runs each example on the offline stand-in.

mod stores;

use copilot_kit_core::Result;
use examples_support::harness::{example, output};

async fn prints(name: &str, expected: &[&str]) -> Result<()> {
    let data = tempfile::tempdir()?;
    let printed = output(&mut example(name, data.path())?, "").await?;
    assert!(expected.iter().all(|part| printed.contains(part)), "{name} printed: {printed}");
    Ok(())
}

#[tokio::test]
async fn each_pattern_answers() -> Result<()> {
    prints("sequential", &["editor: ", "<message from=\"writer\">"]).await?;
    prints("concurrent", &["3 judges: 4.0"]).await?;
    prints("coordinator", &["Routed to code"]).await?;
    prints("orchestrator", &["researcher finished", "- **researcher:** "]).await?;
    prints("handoff", &["billing: The tool gave: Refunded."]).await?;
    prints("group_chat", &["writer: ", "critic: "]).await?;
    prints("agent_as_tool", &["(4 model calls)"]).await?;
    prints("workflow", &["flowchart TD", "Paged on-call: "]).await?;
    prints("declarative", &["orders: The tool gave: Order 7 has shipped."]).await?;
    prints("own_pattern", &["## until_good", "## haiku"]).await
}

#[tokio::test]
async fn a_paused_workflow_goes_on_in_another_process() -> Result<()> {
    let data = tempfile::tempdir()?;
    let run = async |arguments: &[&str]| {
        output(example("pause_and_resume", data.path())?.args(arguments), "").await
    };
    assert!(run(&[]).await?.starts_with("Paused: "));
    assert_eq!(run(&[]).await?, "Still waiting for editor.\n");
    assert!(run(&["Ship it"]).await?.ends_with("The editor said: Ship it\n"));
    Ok(())
}
