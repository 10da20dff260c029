//! `agents_api`: a coordinator and an orchestrator. Each run is a one-off, and stores nothing.

use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use copilot_kit_agents::{Coordinator, Orchestration, Orchestrator, Route, SubTask};
use copilot_kit_core::Run;
use copilot_kit_core::prelude::*;
use serde_json::Value;

use crate::Host;
use crate::http::{self, Body, Fields};

/// Its port.
pub const PORT: u16 = 5500;

/// Each member's name, and what it does.
type Team = [(&'static str, &'static str); 4];

const SPECIALISTS: Team = [
    ("Research", "finds and explains facts, and names their sources"),
    ("Code", "writes, explains and debugs code: functions, scripts and whole programs"),
    ("Writing", "drafts and edits prose, such as an email, an article or a story"),
    ("Data", "calculates, and analyses numbers for statistics, trends and outliers"),
];
const WORKERS: Team = [
    ("Researcher", "looks up and reports facts"),
    ("Developer", "designs and implements software"),
    ("Analyst", "calculates, compares, and weighs risks and trade-offs"),
    ("Writer", "writes and edits clear prose"),
];

/// Its routes.
pub async fn api(host: &Host) -> Result<Router> {
    let events = |start: fn(&Host, &Fields) -> Result<Run>| {
        post(async move |State(host): State<Host>, Body(body): Body| {
            start(&host, &body).map(http::events)
        })
    };
    let routes = Router::new()
        .route("/api/agents/coordinator", post(coordinate))
        .route("/api/agents/coordinator/events", events(coordinator))
        .route("/api/agents/orchestrator", post(orchestrate))
        .route("/api/agents/orchestrator/events", events(orchestrator));
    let copilot = host.copilot.clone();
    http::service(
        routes.with_state(host.clone()),
        include_str!("../openapi/agents_api.yaml"),
        move || {
            let copilot = copilot.clone();
            async move { copilot.ping().await.map(drop) }
        },
    )
}

/// A team's agents, with the three tools if the request asks for `tools`.
fn members(host: &Host, team: Team, body: &Fields) -> Result<[Agent; 4]> {
    let tools = if body.flag("tools")? { examples_mcp::tools::local() } else { Vec::new() };
    Ok(team.map(|(name, job)| {
        let agent = host.copilot.agent(format!("You are {name}, the member of a team who {job}."));
        tools.iter().cloned().fold(agent.named(name).described(job), Agent::tool)
    }))
}

fn coordinator(host: &Host, body: &Fields) -> Result<Run> {
    let router = host.copilot.agent("You route each task to a specialist.").named("Router");
    let team = Coordinator::new(router, members(host, SPECIALISTS, body)?).fallback("Research");
    Ok(host.prepare(team.run(body.required("task")?), body.text("model")?))
}

fn orchestrator(host: &Host, body: &Fields) -> Result<Run> {
    let planner = host
        .copilot
        .agent("You plan a team's work, as 2 to 4 independent sub-tasks.")
        .named("Planner");
    let editor = host.copilot.agent("You merge a team's results into one answer.").named("Editor");
    let team = Orchestrator::new(planner, members(host, WORKERS, body)?);
    let team = team.synthesizer(editor).max_tasks(4).fallback("Researcher");
    Ok(host.prepare(team.run(body.required("goal")?), body.text("model")?))
}

async fn coordinate(State(host): State<Host>, Body(body): Body) -> Result<Json<Value>> {
    let reply = coordinator(&host, &body)?.await?;
    let route = Route::of(&reply).ok_or(Error::other("the reply has no route"))?;
    let shown =
        json!({ "agentUsed": route.agent, "reasoning": route.reason, "response": reply.text });
    Ok(Json(noting(route.fallback, "router", shown)))
}

async fn orchestrate(State(host): State<Host>, Body(body): Body) -> Result<Json<Value>> {
    let reply = orchestrator(&host, &body)?.await?;
    let work = Orchestration::of(&reply).ok_or(Error::other("the reply has no plan"))?;
    let results = work.tasks.into_iter().map(|SubTask { id, agent, description, result, error, .. }| {
        let mut shown = json!({ "subTaskId": id, "agent": agent, "description": description, "result": result });
        if let Some(error) = error {
            shown["error"] = error.into();
        }
        shown
    });
    let (goal, results) = (body.required("goal")?, Value::from_iter(results));
    let shown =
        json!({ "goal": goal, "subTaskResults": results, "synthesizedResponse": reply.text });
    Ok(Json(noting(work.fallback.is_some(), "planner", shown)))
}

/// Marks and logs a fallback. Its cause stays out of the log, since it can quote the user.
fn noting(is_fallback: bool, decider: &str, mut shown: Value) -> Value {
    if is_fallback {
        tracing::warn!("the {decider}'s reply was unusable, so the fallback ran");
        shown["fallback"] = true.into();
    }
    shown
}
