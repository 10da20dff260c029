//! `mcp_api` in front of the MCP server.

use crate::support::*;

#[tokio::test]
async fn faults_26_27_28_29_34_the_bridge_connects_on_demand_and_says_when_it_cannot() {
    let setup = Setup::new().await;
    let playground = setup.start("playground").await;
    let server = playground.service("mcp_server").await.base;
    let line = Line::to(server.trim_start_matches("http://").parse().unwrap()).await;
    line.set(false);
    let setup = Setup::new()
        .await
        .env("MCP_SERVER_URL", format!("http://{}/mcp/?key=secret", line.address));
    let api = setup.start("mcp_api").await;
    api.get("/api/mcp/tools").await.fails(503, "MCP server");
    api.post("/api/mcp/sessions", json!({ "sessionId": "s" })).await.fails(503, "MCP server");
    assert_eq!(api.get("/health").await.is(503), "Unhealthy");
    api.get("/alive").await.ok();

    line.set(true);
    until("health", async || api.get("/health").await.status == 200).await;
    let listed = api.get("/api/mcp/tools").await.ok();
    assert_eq!(listed["mcpServerEndpoint"], format!("http://{}/mcp", line.address));
    assert_eq!(items(&listed["tools"]).len(), 3);
    assert_eq!(api.open("mcp", "s").await["availableTools"], each(&listed["tools"], "name"));
    let message = json!({ "message": r#"call calculate {"expression":"7/2"}"# });
    assert_eq!(
        api.post("/api/mcp/s/messages", message.clone()).await.ok(),
        json!({ "response": "Result: 3.5", "sessionId": "s" })
    );
    api.post("/api/mcp/s/messages", json!({})).await.fails(400, "`message`");

    let faulty = [
        ("get_weather", json!({ "city": "Atlantis" }), "London"),
        ("get_current_time", json!({ "timezone": "Mars/Base" }), "IANA"),
        ("calculate", json!({ "expression": "1/0" }), "Error evaluating '1/0'"),
        (
            "calculate",
            json!({ "expression": format!("{}1{}", "(".repeat(400), ")".repeat(400)) }),
            "Error evaluating",
        ),
    ];
    for (tool, arguments, expected) in faulty {
        let result = api
            .post(&format!("/api/mcp/tools/{tool}"), json!({ "arguments": arguments }))
            .await
            .ok();
        assert!(result["isError"] == true && text(&result["text"]).contains(expected), "{result}");
    }
    api.post("/api/mcp/tools/unknown", json!({})).await.fails(404, "unknown");

    line.set(false);
    api.post("/api/mcp/s/messages", message).await.fails(503, "tool source");
    api.delete("/api/mcp/s").await.is(204);
}

#[tokio::test]
async fn fault_29_a_service_that_cannot_start_exits_with_the_cause() {
    let causes = [
        ("COPILOT_CLI_PATH", "no-such-runtime", "runtime"),
        ("RETRIEVER", "magic", "RETRIEVER"),
        ("TURN_TIMEOUT_SECONDS", "0", "TURN_TIMEOUT_SECONDS"),
        ("MCP_SERVER_URL", "localhost:5300", "MCP_SERVER_URL"),
    ];
    for (variable, value, expected) in causes {
        let setup = Setup::new().await.env(variable, value).env("PORT", 0);
        let error =
            examples_support::harness::output(&mut setup.command("mcp_api"), "").await.unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}
