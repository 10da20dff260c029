//! Runs the examples as a user would, and holds the three tools to the playground's contract.

#![allow(clippy::unwrap_used, reason = "a test's helpers may fail")]

use copilot_kit_core::ToolCall;
use copilot_kit_core::prelude::*;
use copilot_kit_mcp::McpTools;
use examples_support::harness::{Server, example, output};
use serde_json::Value;
use tempfile::tempdir;

#[tokio::test]
async fn the_server_keeps_the_wire_contract() {
    let data = tempdir().unwrap();
    let mut server = Server::start(&mut example("mcp_server", data.path()).unwrap()).await.unwrap();
    let (http, url) = (reqwest::Client::builder().no_proxy().build().unwrap(), server.url("/mcp"));
    let post = |accept, body: Value| http.post(&url).header("accept", accept).json(&body).send();
    let (both, ping) = (
        "application/json, text/event-stream",
        json!({ "jsonrpc": "2.0", "id": 1, "method": "ping" }),
    );

    let pong = post(both, ping.clone()).await.unwrap();
    assert_eq!(pong.headers()["content-type"], "text/event-stream");
    assert!(!pong.headers().contains_key("mcp-session-id"));
    assert!(pong.text().await.unwrap().contains(r#""result":{}"#));
    assert_eq!(post("application/json", ping).await.unwrap().status(), 406);
    let notice = json!({ "jsonrpc": "2.0", "method": "notifications/initialized" });
    assert_eq!(post(both, notice).await.unwrap().status(), 202);
    assert_eq!(http.get(&url).send().await.unwrap().status(), 405);
    assert_eq!(http.delete(&url).send().await.unwrap().status(), 405);
    for path in ["/health", "/alive", "/Health/"] {
        assert_eq!(
            http.get(server.url(path)).send().await.unwrap().text().await.unwrap(),
            "Healthy"
        );
    }

    let mut client = example("mcp_client", data.path()).unwrap();
    let answer = output(client.env("MCP_SERVER_URL", server.url("/MCP/")), "").await.unwrap();
    assert!(answer.contains("Weather in Tokyo: 28.1°C, Humid."), "{answer}");
    assert!(server.terminate().await.unwrap().success());
}

#[tokio::test]
async fn the_client_starts_the_server_that_a_file_names() {
    let data = tempdir().unwrap();
    let (server, file) =
        (example("mcp_server", data.path()).unwrap(), data.path().join("mcp.json"));
    let entry = json!({ "command": server.as_std().get_program().to_str(), "args": ["--stdio"] });
    std::fs::write(&file, json!({ "servers": { "playground": entry } }).to_string()).unwrap();
    for (prompt, expected) in [
        ("Calculate (2 + 4) * 7", "Result: 42"),
        ("What is the weather in London in fahrenheit?", "58.1°F"),
        ("What is the time in Asia/Tokyo?", "(UTC+09:00) Asia/Tokyo"),
    ] {
        let mut client = example("mcp_client", data.path()).unwrap();
        let answer = output(client.arg(prompt).arg(&file), "").await.unwrap();
        assert!(answer.contains(expected), "{answer}");
    }
}

/// The result of a call, behind `!` if it failed.
async fn run(source: &impl ToolSource, name: &str, arguments: Value) -> String {
    let cx = Context::default();
    let tool = source.tools(&cx).await.unwrap().into_iter().find(|tool| tool.name() == name);
    let output = tool.unwrap().call(ToolCall::new("1", name, arguments), &cx).await.unwrap();
    format!("{}{}", if output.failed { "!" } else { "" }, output.text)
}

#[tokio::test]
async fn the_tools_in_text() {
    let data = tempdir().unwrap();
    let mcp = McpTools::stdio(
        example("mcp_server", data.path()).unwrap().as_std().get_program(),
        ["--stdio"],
    );
    for (name, arguments, start) in [
        (
            "get_weather",
            json!({ "city": "london", "unit": "Fahrenheit" }),
            "Weather in london: 58.1°F, Cloudy. (",
        ),
        (
            "get_weather",
            json!({ "city": "Berlin", "unit": null }),
            "Weather in Berlin: 12°C, Rainy.",
        ),
        (
            "get_weather",
            json!({ "city": "Atlantis" }),
            "!There is no weather for 'Atlantis'. The cities are London,",
        ),
        ("get_weather", json!({ "city": "Paris", "unit": "kelvin" }), "!'kelvin' is not a unit"),
        ("get_current_time", json!({}), "Current time in UTC: 2"),
        ("get_current_time", json!({ "timezone": "Mars/Base" }), "!'Mars/Base' is not a time zone"),
    ] {
        let result = run(&mcp, name, arguments).await;
        assert!(result.starts_with(start), "{result}");
    }
    for (expression, end) in [
        ("7/2", "Result: 3.5"),
        ("-(2 + 3) * 4 % 7", "Result: -6"),
        ("0.1 + 0.2", "Result: 0.3"),
        ("1.1 * 100 = 110", "Result: True"),
        ("1 + 1 <= 2", "Result: True"),
        ("1/(2-2)", "!Error evaluating '1/(2-2)': division by zero"),
        ("sqrt(4)", "!Error evaluating 'sqrt(4)': a number is expected at 's'"),
        (&"9".repeat(400), "a number is too large"),
        (&"(".repeat(900), "it nests deeper than 64 levels"),
        (&"1+".repeat(900), "!The expression is longer than 1000 bytes."),
    ] {
        let result = run(&mcp, "calculate", json!({ "expression": expression })).await;
        assert!(result.ends_with(end), "{result}");
    }
}

#[tokio::test]
async fn the_tools_in_json() {
    let tools = examples_mcp::tools::local();
    assert_eq!(
        Vec::from_iter(tools.iter().map(Tool::name)),
        ["get_weather", "calculate", "get_current_time"]
    );
    assert_eq!(tools[0].schema()["required"], json!(["city"]));
    assert_eq!(tools[0].schema()["properties"]["unit"]["type"], "string");
    assert_eq!(
        run(&tools, "get_weather", json!({ "city": "LONDON", "unit": "fahrenheit" })).await,
        r#"{"city":"LONDON","temperature":57,"unit":"fahrenheit","condition":"Partly cloudy","humidity":"65%"}"#
    );
    for (expression, expected) in [
        ("6*7", r#"{"expression":"6*7","result":42}"#),
        ("1/0", r#"!{"expression":"1/0","error":"division by zero"}"#),
        ("7%2", r#"!{"error":"The expression may hold only digits, spaces and + - * / ( ) ."}"#),
    ] {
        assert_eq!(run(&tools, "calculate", json!({ "expression": expression })).await, expected);
    }
}
