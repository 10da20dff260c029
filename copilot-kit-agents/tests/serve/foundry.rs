use copilot_kit_core::prelude::*;

use crate::serve::Foundry;
use crate::support::*;

const SAY: &str = "[[], \"ok\"]";

async fn host(variables: &[(&str, &str)]) -> Api {
    let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
    Api::new(Foundry::from_variables(variable).unwrap().router(&Recital::server())).await
}

#[tokio::test]
async fn hosted_it_keeps_the_platforms_contract() {
    let api =
        host(&[("FOUNDRY_HOSTING_ENVIRONMENT", "1"), ("FOUNDRY_AGENT_SESSION_ID", "s1")]).await;
    let api = api.with("host", "agent.internal");
    assert_eq!(ok(api.get("/readiness").await).await, json!({ "status": "healthy" }));

    let (ann, id) = (api.with("x-agent-user-id", "ann"), format!("caresp_{}", "a".repeat(50)));
    let reference = json!({ "type": "agent_reference", "name": "a" });
    let request = json!({ "input": SAY, "agent_reference": reference, "structured_inputs": {} });
    let naming = ann.with("x-agent-response-id", &id).with("x-request-id", "q");
    let reply = naming.post("/responses", request.clone()).await;
    assert_eq!(
        [&reply.headers()["x-request-id"], &reply.headers()["x-agent-session-id"]],
        ["q", "s1"]
    );
    let response = ok(reply).await;
    assert_eq!([&response["id"], &response["agent_reference"]], [&json!(id), &reference]);
    refusal(naming.post("/responses", request).await, 400).await;

    ok(ann.get(&path(&response)).await).await;
    let stranger = api.with("x-agent-user-id", "bob").get(&path(&response)).await;
    assert_eq!(stranger.headers()["x-platform-error-source"], "user");
    assert_eq!(refusal(stranger, 404).await["type"], "invalid_request_error");
}

#[tokio::test]
async fn elsewhere_it_is_a_loopback_server_that_ignores_the_user_header() {
    let api = host(&[]).await;
    assert_eq!(
        api.with("host", "agent.internal").post("/responses", json!({})).await.status(),
        403
    );
    let first = api.with("x-agent-user-id", "ann").respond(json!({ "input": SAY })).await;
    let second = api.respond(json!({ "input": SAY, "previous_response_id": first["id"] })).await;
    assert_eq!(first["agent_session_id"].as_str().unwrap(), second["agent_session_id"]);

    let local = Foundry::from_variables(|name| (name == "PORT").then(|| "0".into())).unwrap();
    assert!(local.bind(&Recital::server()).await.unwrap().address().ip().is_loopback());
    assert!(Foundry::from_variables(|_| Some("x".into())).is_err());
}
