use std::path::Path;
use std::time::Duration;

use copilot_kit_agents::{
    Concurrent, Handoff, Human, IntoTool, PatternError, Sequential, Workflow,
};
use copilot_kit_core::prelude::*;
use copilot_kit_core::store::SqliteStore;
use copilot_kit_core::testing::Step;
use copilot_kit_core::{Budget, Usage};

use crate::support::*;

#[tokio::test]
async fn a_pattern_is_a_tool_that_shares_the_runs_usage() -> Result<()> {
    let stage = Stage::new(|name, request| match (name, request.tool_results().pop()) {
        ("boss", None) => Step::call("pair", json!({ "task": "Look" })),
        ("boss", Some(result)) => Step::text(format!("Heard: {result}")),
        _ => says(name),
    })
    .await;
    let pair = Sequential::new(stage.agents(["a", "b"])).named("pair").described("Two heads");
    let (events, reply) = watch(stage.agent("boss").tool(pair.into_tool()).stream("Secret")).await;

    assert_eq!((&*reply.text, reply.usage.requests), ("Heard: b says so", 4));
    assert_eq!(stage.requests_of("boss")[0].tool("pair").unwrap()["description"], "Two heads");
    assert_eq!(stage.requests_of("a")[0].messages()[1..], [("user", "Look".into())]);
    assert_eq!(String::from_iter(events.iter().filter_map(Event::text)), reply.text);
    let started = events.iter().filter(|it| it.kind == EventKind::Started).map(|it| &it.agent);
    assert_eq!(Vec::from_iter(started), ["pair", "a", "b"]);
    stage.leaves_no_session().await;
    Ok(())
}

#[tokio::test]
async fn dropping_the_stream_stops_members_at_any_depth() {
    let stage = Stage::new(|name, _| match name {
        "boss" => Step::call("concurrent", json!({ "task": "Look" })),
        _ => Step::text("So far").stall(),
    })
    .await;
    let events = stage
        .agent("boss")
        .tool(Concurrent::new(stage.agents(["a", "b"])).into_tool())
        .stream("Go");
    eventually(|| stage.callers().len() == 3).await;
    drop(events);
    stage.leaves_no_session().await;
}

#[tokio::test]
async fn a_tool_whose_graph_has_changed_fails_the_run_and_is_not_called_afresh() -> Result<()> {
    let stage = Stage::new(|name, request| match (name, request.tool_results().pop()) {
        ("boss", None) => Step::call("sequential", json!({ "task": "Look" })),
        ("boss", Some(result)) => Step::text(result),
        _ => says(name),
    })
    .await;
    let chain = Sequential::new([stage.agent("a")]).member(Human::new("ann"));
    let boss = |chain: Sequential| stage.agent("boss").tool(chain.into_tool()).conversation("c");
    let request = boss(chain.clone()).run("Go").await?.pending.remove(0);

    let grown = boss(chain.clone().member(stage.agent("b")));
    let refusal = fault(grown.answer(request.id, Answer::Value(json!("Fine"))).await);
    assert!(matches!(refusal, PatternError::DifferentGraph { .. }));
    assert_eq!(boss(chain).resume([]).await?.text, "Fine");
    assert_eq!(stage.callers(), ["boss", "a", "boss"]);
    Ok(())
}

#[tokio::test]
async fn a_tool_that_the_budget_stops_goes_on_where_it_was() -> Result<()> {
    let stage = Stage::new(|name, request| match (name, request.tool_results().pop()) {
        ("boss", None) => Step::call("flow", json!({ "task": "Look" })),
        ("boss", Some(result)) => Step::text(result),
        _ => says(name),
    })
    .await;
    let flow = Workflow::builder("flow")
        .function_with_context("spend", |task: String, cx| {
            cx.charge("other", Usage::of_call(1_000_000, 0));
            async { Ok(task) }
        })
        .agent(stage.agent("a"))
        .edge("spend", "a");
    let chat = stage.agent("boss").tool(flow.build()?.into_tool()).conversation("c");
    let error = chat.run("Go").budget(Budget::tokens(1_000_000)).await.unwrap_err();
    assert_eq!(error.code(), "budget_spent");

    assert_eq!(chat.resume([]).budget(Budget::tokens(1_000_000)).await?.text, "a says so");
    Ok(())
}

#[tokio::test]
async fn nesting_has_a_limit() {
    let deep = (0..20).fold(Sequential::new([Human::new("ann")]), |it, _| Sequential::new([it]));
    assert!(matches!(
        deep.run("Go").await.unwrap_err().kind(),
        ErrorKind::LimitReached { limit: 16, .. }
    ));
}

/// A handoff inside a workflow inside a tool. Its effects are lines of a file in `dir`, and with
/// `hangs` its last node never ends.
async fn nested(url: &str, dir: &Path, hangs: bool) -> Result<Conversation> {
    let copilot = Copilot::builder().provider(Provider::openai(url)).model("scripted");
    let copilot = copilot.env("NO_PROXY", "127.0.0.1").lease_ttl(Duration::from_secs(5));
    let copilot = copilot.store(SqliteStore::new(dir.join("store.db"))).start().await?;
    let agent = |name: &str| copilot.agent(name).named(name);
    let effect = |name: &'static str| {
        let file = dir.join("effects");
        move || {
            let mut file = std::fs::File::options().create(true).append(true).open(&file).unwrap();
            std::io::Write::write_all(&mut file, format!("{name}\n").as_bytes()).unwrap();
        }
    };
    let (open, pay, close) = (effect("open"), effect("refund"), effect("close"));
    let refund = tool("refund", "Pays back", move |()| {
        pay();
        async { "refunded" }
    });
    let flow = Workflow::builder("claims")
        .function("open", move |task: String| {
            open();
            async { Ok(task) }
        })
        .agent(Handoff::new(agent("triage")).to(agent("billing").tool(refund.approval())))
        .function("close", move |answer: String| {
            close();
            async move {
                if hangs { std::future::pending().await } else { Ok(format!("closed: {answer}")) }
            }
        })
        .chain(["open", "handoff", "close"])
        .build()?;
    Ok(agent("boss").tool(flow.into_tool()).conversation("c"))
}

#[tokio::test]
async fn a_nested_run_is_paused_killed_and_resumed() -> Result<()> {
    if let (Ok(url), Ok(dir)) = (std::env::var("NESTED_MODEL"), std::env::var("NESTED_DIR")) {
        let chat = nested(&url, dir.as_ref(), true).await?;
        match chat.pending().await?.pop() {
            None => chat.run("Pay me back").await?,
            Some(request) => chat.answer(request.id, true).await?,
        };
        std::fs::write(Path::new(&dir).join("paused"), "")?;
        return std::future::pending().await;
    }
    let stage = Stage::new(|name, request| match (name, request.tool_results().pop()) {
        ("boss", None) => Step::call("claims", json!({ "task": "Order 7" })),
        ("boss", Some(result)) => Step::text(result),
        ("triage", _) => Step::call("handoff_to_billing", json!({})),
        _ => uses("refund", request),
    })
    .await;
    let dir = tempfile::tempdir()?;
    let effects = || std::fs::read_to_string(dir.path().join("effects")).unwrap_or_default();
    let kill_when = async |has_happened: &dyn Fn() -> bool| {
        let mut child = tokio::process::Command::new(std::env::current_exe()?)
            .args(["--exact", "nesting::a_nested_run_is_paused_killed_and_resumed"])
            .env("NESTED_MODEL", stage.model.url())
            .env("NESTED_DIR", dir.path())
            .stdout(std::process::Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        eventually(has_happened).await;
        child.kill().await
    };

    kill_when(&|| dir.path().join("paused").exists()).await?;
    assert_eq!(effects(), "open\n");
    kill_when(&|| effects().contains("close")).await?;
    let reply = nested(stage.model.url(), dir.path(), false).await?.resume([]).await?;

    assert_eq!(reply.text, "closed: refunded");
    // Only the node that was cut short ran again.
    assert_eq!(effects(), "open\nrefund\nclose\nclose\n");
    assert_eq!(stage.callers(), ["boss", "triage", "billing", "billing", "boss"]);
    assert!(stage.requests_of("billing")[0].prompt().contains("Order 7"));
    Ok(())
}
