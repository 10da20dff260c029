//! The coordinator and the orchestrator.

use copilot_kit_core::testing::{ModelRequest, Step};

use crate::support::*;

const COORDINATOR: &str = "/api/agents/coordinator";
const ORCHESTRATOR: &str = "/api/agents/orchestrator";

/// The router and the planner reply with the task itself, so each test writes their decision.
fn deciding(request: &ModelRequest) -> Step {
    match request.schema() {
        Some(_) => Step::text(&request.messages()[1].1),
        None => obey(request),
    }
}

fn plan(tasks: &[(&str, &str)]) -> Value {
    let tasks = tasks.iter().map(|(agent, description)| json!({ "id": 7, "assignedAgent": agent, "description": description }));
    json!({ "goal": Value::from_iter(tasks).to_string() })
}

#[tokio::test]
async fn faults_6_30_31_a_route_is_read_from_prose_or_falls_back() {
    let setup = Setup::answering(deciding).await;
    let api = setup.start("agents_api").await;
    let task = "Sure!\n```json\n{\"agent\": \"code\", \"reasoning\": \"It is code.\"}\n```";
    let routed = api.post(COORDINATOR, json!({ "task": task, "model": "other" })).await.ok();
    assert_eq!(
        routed,
        json!({ "agentUsed": "Code", "reasoning": "It is code.", "response": format!("echo {task}") })
    );
    let requests = setup.model.requests();
    assert!(
        requests.len() == 2
            && requests.iter().all(|it| it.model() == "other" && it.tools().is_empty())
    );
    assert!(requests[0].schema().is_some() && requests[1].system().starts_with("You are Code"));

    for task in ["no JSON", r#"{"agent": "Poet"}"#, r#"{"reasoning": "none"}"#] {
        let routed = api.post(COORDINATOR, json!({ "task": task })).await.ok();
        assert!(routed["agentUsed"] == "Research" && routed["fallback"] == true, "{routed}");
        assert!(text(&routed["reasoning"]).starts_with("Defaulted to Research"));
    }
    api.post(COORDINATOR, json!({})).await.fails(400, "`task`");
    api.post(ORCHESTRATOR, json!({ "goal": " " })).await.fails(400, "`goal`");
}

#[tokio::test]
async fn faults_30_31_32_a_plan_is_bounded_and_outlives_a_failed_worker() {
    let setup = Setup::answering(deciding).await;
    let api = setup.start("agents_api").await;
    let done = api.post(ORCHESTRATOR, plan(&[("writer", "one"), ("ANALYST", "fail")])).await.ok();
    let results = &done["subTaskResults"];
    assert_eq!(
        results[0],
        json!({ "subTaskId": "1", "agent": "Writer", "description": "one", "result": "echo one" })
    );
    assert!(
        results[1]["agent"] == "Analyst"
            && results[1]["result"] == ""
            && text(&results[1]["error"]).contains("broken")
    );
    assert!(
        text(&done["synthesizedResponse"]).contains("echo one") && done.get("fallback").is_none()
    );
    api.post(ORCHESTRATOR, plan(&[("Writer", "fail"), ("Analyst", "fail")]))
        .await
        .fails(502, "the model failed");

    let long = api
        .post(
            ORCHESTRATOR,
            plan(&[
                ("Poet", "a"),
                ("Writer", "b"),
                ("Writer", "c"),
                ("Writer", "d"),
                ("Writer", "e"),
            ]),
        )
        .await
        .ok();
    assert_eq!(
        each(&long["subTaskResults"], "agent"),
        json!(["Researcher", "Writer", "Writer", "Writer"])
    );
    assert_eq!(each(&long["subTaskResults"], "subTaskId"), json!(["1", "2", "3", "4"]));
    for goal in ["[]", "no JSON"] {
        let done = api.post(ORCHESTRATOR, json!({ "goal": goal })).await.ok();
        let only = json!({ "subTaskId": "1", "agent": "Researcher", "description": goal, "result": format!("echo {goal}") });
        assert!(
            done["subTaskResults"] == json!([only])
                && done["fallback"] == true
                && done["goal"] == goal,
            "{done}"
        );
    }
}

#[tokio::test]
async fn fault_3_no_session_is_left_after_success_failure_or_cancellation() {
    let setup = Setup::answering(deciding).await;
    let playground = setup.start("playground").await;
    let api = playground.service("agents_api").await;
    let held = async || {
        let sessions = playground.get("/playground/status").await.ok()["sessions"].take();
        ["busy", "hot", "warm"].iter().map(|state| sessions[state].as_u64().unwrap()).sum::<u64>()
    };
    api.post(ORCHESTRATOR, plan(&[("Writer", "one")])).await.ok();
    api.post(ORCHESTRATOR, plan(&[("Writer", "fail")])).await.is(502);
    let both_run = async {
        setup.until_replying(2).await;
        assert!(held().await >= 2);
    };
    tokio::select! {
        answer = api.post(ORCHESTRATOR, plan(&[("Writer", "stall"), ("Analyst", "stall")])) => panic!("{answer:?}"),
        () = both_run => {}
    }
    setup.until_replying(0).await;
    until("the sessions to end", async || held().await == 0).await;
}
