use copilot_kit_agents::{Coordinator, PatternEvent, Route};
use copilot_kit_core::prelude::*;
use copilot_kit_core::testing::Step;

use crate::support::*;

fn team(stage: &Stage) -> Coordinator {
    Coordinator::new(stage.agent("router"), stage.agents(["Research", "Code"]))
}

#[tokio::test]
async fn the_router_chooses_among_the_real_names_and_gives_its_reason() {
    let stage = Stage::script([
        Step::json(json!({ "reason": "A program", "agent": "Code" })),
        says("Code"),
    ])
    .await;
    let (events, reply) = watch(team(&stage).stream("Sort a list")).await;

    let route = Route::of(&reply).unwrap();
    assert_eq!((&*route.agent, &*route.reason, route.fallback), ("Code", "A program", false));
    assert_eq!(decisions(&events), [PatternEvent::Route(route)]);
    assert_eq!(String::from_iter(events.iter().filter_map(Event::text)), "Code says so");
    let [routing, answering] = &stage.model.requests()[..] else { panic!() };
    assert_eq!(
        routing.schema().unwrap()["properties"]["agent"]["enum"],
        json!(["Research", "Code"])
    );
    assert!(routing.system().contains("- Code: Good at Code"));
    assert_eq!((answering.system(), answering.prompt()), ("Code".into(), "Sort a list".into()));
}

#[tokio::test]
async fn harmless_slips_cost_no_further_call() -> Result<()> {
    for (written, reason) in [
        ("Sure:\n```json\n{\"agent\": \" code\", \"reasoning\": \"Why not\"}\n```", "Why not"),
        ("{\"agent\": \"CODE\", \"reason\": null}", ""),
    ] {
        let stage = Stage::script([Step::text(written), says("Code")]).await;
        let route = Route::of(&team(&stage).run("Go").await?).unwrap();
        assert_eq!((&*route.agent, &*route.reason), ("Code", reason));
    }
    Ok(())
}

#[tokio::test]
async fn an_unusable_choice_fails_unless_there_is_a_fallback() -> Result<()> {
    let unknown = Step::json(json!({ "reason": "", "agent": "Poetry" }));
    let stage =
        Stage::new(move |name, _| if name == "router" { unknown.clone() } else { says(name) })
            .await;
    let error = team(&stage).run("Go").await.unwrap_err();
    assert_eq!((error.code(), error.agent()), ("bad_output", Some("router")));

    let reply = team(&stage).fallback("Research").run("Go").await?;
    let route = Route::of(&reply).unwrap();
    assert!(
        route.fallback
            && route.reason.starts_with("Defaulted to Research")
            && route.reason.contains("Poetry")
    );
    assert_eq!(reply.text, "Research says so");
    Ok(())
}

#[tokio::test]
async fn a_fallback_hides_no_outage_and_names_are_checked() {
    let stage = Stage::script([broken()]).await;
    let error = async |team: Coordinator| team.run("Go").await.unwrap_err();
    assert_eq!(error(team(&stage).fallback("Code")).await.code(), "model");
    assert!(error(team(&stage).fallback("Cod")).await.to_string().contains("no member `Cod`"));
    assert!(
        error(team(&stage).member(stage.agent("Code")))
            .await
            .to_string()
            .contains("two members named `Code`")
    );
}

#[tokio::test]
async fn each_turn_is_routed_with_the_conversation_in_view() -> Result<()> {
    let to = |agent| Step::json(json!({ "reason": "", "agent": agent }));
    let stage = Stage::script([to("Code"), says("Code"), to("Research"), Step::text("3")]).await;
    let chat = team(&stage).conversation("c");
    chat.run("One").await?;
    assert_eq!(chat.extract::<u8>("Two").await?, 3);
    for request in &stage.model.requests()[2..] {
        let seen = Vec::from_iter(request.messages().into_iter().skip(1).map(|(_, text)| text));
        assert_eq!(seen, ["One", "Code says so", "Two"]);
    }
    Ok(())
}

#[tokio::test]
async fn the_router_hears_of_no_tool_call() -> Result<()> {
    let call = copilot_kit_core::ToolCall::new("1", "pay", json!({}));
    let history = vec![
        Message::user("Pay"),
        Message::assistant("One moment").call(call),
        Message::tool("1", "Paid"),
        Message::assistant("Done"),
    ];
    let stage = Stage::script([Step::json(json!({ "agent": "Code" })), says("Code")]).await;
    team(&stage).run("Thanks").history(history).await?;
    let seen = stage.requests_of("router")[0].body["messages"].to_string();
    assert!(seen.contains("One moment") && !seen.contains("tool_call"), "{seen}");
    Ok(())
}
