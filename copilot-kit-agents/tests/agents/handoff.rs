use copilot_kit_agents::{Handoff, PatternError, START, Sequential, Trail, Workflow};
use copilot_kit_core::prelude::*;
use copilot_kit_core::testing::Step;

use crate::support::*;

fn to(name: &str) -> Step {
    Step::call(format!("handoff_to_{name}"), json!({ "reason": "Their field" }))
}

#[tokio::test]
async fn the_next_agent_has_the_conversation_and_its_own_tools_and_keeps_the_next_turn()
-> Result<()> {
    let stage =
        Stage::new(|name, it| if name == "triage" { to("billing") } else { uses("refund", it) })
            .await;
    let log = Log::default();
    let desk = Handoff::new(stage.agent("triage").tool(log.tool("greet")))
        .to(stage.agent("billing").tool(log.tool("refund")))
        .to(stage.agent("tech"));
    let chat = desk.conversation("c");
    let (events, reply) = watch(chat.stream("I was charged twice")).await;

    assert_eq!(
        (&*reply.agent, &*reply.text, log.all()),
        ("billing", "refund done", strings(["refund"]))
    );
    assert_eq!(Trail::of(&reply).unwrap().path, ["triage", "billing"]);
    let handed = EventKind::Handoff { to: "billing".into(), reason: Some("Their field".into()) };
    assert!(events.iter().any(|it| it.kind == handed && it.agent == "triage"));
    let [triage, billing, _] = &stage.model.requests()[..] else { panic!() };
    assert_eq!(triage.tools(), ["greet", "handoff_to_billing", "handoff_to_tech"]);
    assert_eq!(billing.tools(), ["refund", "handoff_to_triage"]);
    assert_eq!(
        (billing.system(), billing.prompt()),
        ("billing".into(), "I was charged twice".into())
    );
    assert_eq!(stage.copilot.sessions().hot, 1);

    assert_eq!(Trail::of(&chat.run("And again").await?).unwrap().path, ["billing"]);
    assert_eq!(
        Trail::of(&desk.conversation("other").run("Hello").await?).unwrap().path[0],
        "triage"
    );
    Ok(())
}

#[tokio::test]
async fn endless_handoff_stops_with_the_path() {
    let stage = Stage::new(|name, _| to(if name == "a" { "b" } else { "a" })).await;
    let desk = Handoff::new(stage.agent("a")).to(stage.agent("b"));
    let path = strings(["a", "b", "a", "b", "a"]);
    assert_eq!(
        fault(desk.clone().max_handoffs(4).run("Go").await),
        PatternError::TooManyHandoffs { limit: 4, path }
    );
    assert!(matches!(fault(desk.run("Go").await), PatternError::TooManyHandoffs { limit: 10, .. }));
    stage.leaves_no_session().await;
}

#[tokio::test]
async fn only_declared_edges_are_offered_and_faulty_ones_are_refused() -> Result<()> {
    let stage = Stage::script([to("b"), Step::text("5")]).await;
    let desk = Handoff::new(stage.agent("a")).member(stage.agent("b"));
    assert!(desk.run("Go").await.unwrap_err().to_string().contains("no edge leads to `b`"));
    assert!(
        desk.clone()
            .edge("a", "c")
            .run("Go")
            .await
            .unwrap_err()
            .to_string()
            .contains("no member `c`")
    );

    assert_eq!(desk.edge("a", "b").extract::<u8>("Go").await?, 5);
    assert_eq!(stage.callers(), ["a", "b"]);
    assert!(stage.requests_of("b")[0].tools().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_pattern_takes_a_handoff_and_its_last_member_can_hand_back() -> Result<()> {
    let stage = Stage::script([to("pair"), says("x"), to("front"), says("front")]).await;
    let pair = Sequential::new(stage.agents(["x", "y"])).named("pair");
    let reply = Handoff::new(stage.agent("front")).to(pair).run("Help").await?;

    assert_eq!(Trail::of(&reply).unwrap().path, ["front", "pair", "front"]);
    let [_, x, y, front] = &stage.model.requests()[..] else { panic!() };
    assert_eq!(
        (x.prompt(), x.tools(), y.tools()),
        ("Help".into(), vec![], vec!["handoff_to_front"])
    );
    assert!(front.prompt().starts_with("The conversation is now with front"));
    Ok(())
}

#[tokio::test]
async fn one_of_a_workflows_ends_can_hand_off_unless_it_owes_a_typed_message() -> Result<()> {
    let stage = Stage::new(|name, _| match name {
        "x" => to("billing"),
        "y" => Step::text("true"),
        _ => says(name),
    })
    .await;
    let flow = Workflow::builder("flow").agent(stage.agent("x")).extract::<bool>(stage.agent("y"));
    let desk = Handoff::new(flow.fan_out(START, ["x", "y"]).build()?).to(stage.agent("billing"));
    assert_eq!(desk.run("Go").await?.text, "billing says so");
    assert!(stage.requests_of("y")[0].tools().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_pause_after_a_handoff_repeats_neither_it_nor_its_event() -> Result<()> {
    let stage = Stage::new(|name, it| if name == "a" { to("b") } else { uses("pay", it) }).await;
    let log = Log::default();
    let chat = Handoff::new(stage.agent("a"))
        .to(stage.agent("b").tool(log.tool("pay").approval()))
        .conversation("c");
    let request = chat.run("Go").await?.pending.remove(0);
    let (events, reply) = watch(chat.answer(request.id, true).stream()).await;

    assert_eq!((&*reply.text, stage.callers()), ("pay done", strings(["a", "b", "b"])));
    assert!(!events.iter().any(|it| matches!(it.kind, EventKind::Handoff { .. })));
    assert_eq!(chat.history().await?.len(), 6);
    Ok(())
}

#[tokio::test]
async fn of_two_handoffs_in_one_reply_only_one_is_taken() {
    let stage = Stage::script([to("b").and_call("handoff_to_c", json!({})), says("next")]).await;
    let desk = Handoff::new(stage.agent("a")).to(stage.agent("b")).to(stage.agent("c"));
    let (events, reply) = watch(desk.stream("Go")).await;
    let announced = events.into_iter().filter_map(|event| match event.kind {
        EventKind::Handoff { to, .. } => Some(to),
        _ => None,
    });
    assert_eq!(Vec::from_iter(announced), Trail::of(&reply).unwrap().path[1..]);
    assert_eq!(stage.callers().len(), 2);
}
