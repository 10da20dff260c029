//! Runs each example twice, as a user would, on the stand-in.

use std::path::Path;

use copilot_kit_core::Result;
use examples_support::harness::{example, output};

async fn run(name: &str, data: &Path, message: &str) -> Result<String> {
    output(example(name, data)?.arg(message), "").await
}

#[tokio::test]
async fn state_and_history_outlast_the_process() -> Result<()> {
    let data = tempfile::tempdir()?;
    run("memory_state", data.path(), "Add Oolong to my basket.").await?;
    let basket = run("memory_state", data.path(), "Add Sencha to my basket.").await?;
    assert_eq!(basket.trim(), r#"Basket: ["Oolong", "Sencha"]"#);

    run("memory_history", data.path(), "First.").await?;
    let history = run("memory_history", data.path(), "Second.").await?;
    assert!(history.starts_with("User: First.") && history.contains("User: Second."), "{history}");
    Ok(())
}

#[tokio::test]
async fn the_environment_moves_the_history_to_a_server() -> Result<()> {
    for (variable, server) in
        [("REDIS_URL", "TEST_REDIS_URL"), ("DATABASE_URL", "TEST_DATABASE_URL")]
    {
        let url = std::env::var(server).expect("scripts/test starts the servers");
        let (said, mut history) = (format!("From {}.", std::process::id()), String::new());
        for message in [&*said, "From elsewhere."] {
            let data = tempfile::tempdir()?;
            let mut command = example("memory_history", data.path())?;
            history = output(command.env(variable, &url).arg(message), "").await?;
        }
        assert!(history.contains(&said), "{history}");
    }
    Ok(())
}

#[tokio::test]
async fn the_summary_grows() -> Result<()> {
    let data = tempfile::tempdir()?;
    run("memory_summary", data.path(), "I am new to Rust.").await?;
    let said =
        run("memory_summary", data.path(), "I prefer short answers. What is a trait?").await?;
    assert!(said.ends_with("Summary:\n- I am new to Rust.\n- I prefer short answers.\n"), "{said}");
    Ok(())
}

#[tokio::test]
async fn a_fact_is_recalled_by_its_meaning() -> Result<()> {
    let data = tempfile::tempdir()?;
    run("memory_episodic", data.path(), "I play the cello.").await?;
    let said = run("memory_episodic", data.path(), "Which instrument is mine?").await?;
    assert_eq!(said, "> I play the cello. [1]\n\nRemembered: I play the cello.\n");
    Ok(())
}

#[tokio::test]
async fn the_graph_answers_on_both_axes_and_learns() -> Result<()> {
    let data = tempfile::tempdir()?;
    run("memory_graph", data.path(), "Ivo works at Southco since 2020.").await?;
    let said = run("memory_graph", data.path(), "Where does Ivo work, and Mara live?").await?;
    for line in [
        "Timeline: Mara lives in Tromsø (2022-01-01 to 2024-01-01)",
        "2023, as believed before the last write: Oslo",
        "Cited: Mara lives in Bergen (since 2024-01-01)",
        "Cited: Ivo works at Southco (since 2020-01-01)",
    ] {
        assert_eq!(said.matches(line).count(), 1, "{said}");
    }
    Ok(())
}
