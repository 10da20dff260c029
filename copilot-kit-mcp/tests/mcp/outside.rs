//! The official conformance suite, and the reference server.

use tokio::process::Command;

use crate::support::*;

async fn conformance(arguments: &[&str]) {
    let (mut suite, folder) =
        (Command::new(clients("node_modules/.bin/conformance")), tempdir().unwrap());
    let ended = suite.args(arguments).env(CLIENT, "1").current_dir(&folder).output().await;
    let ended = ended.expect("run scripts/clients first");
    let said = String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()).into_owned();
    let has_passed = regex::Regex::new(r"Passed: [1-9]\d*/\d+, 0 failed").unwrap().is_match(&said);
    assert!(ended.status.success() && has_passed, "{arguments:?}:\n{said}");
}

#[tokio::test]
async fn our_server_passes_the_conformance_suite() {
    let giving = |name: &str, output: ToolOutput| {
        tool(name, name, move |()| std::future::ready(output.clone()))
    };
    let (image, note) = (
        Attachment::base64("dot", "image/png", PNG),
        Attachment::new("test://note", "text/plain", b"Hi."),
    );
    let progress = tool_with_context("test_tool_with_progress", "Counts", async |(), cx| {
        for done in [0.0, 50.0, 100.0] {
            cx.emit(EventKind::Progress { done, total: Some(100.0), note: None });
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    });
    let url = host(routes(McpServer::new("fixture").tool(progress).tools(vec![
        giving("test_simple_text", ToolOutput::text("Hi.")),
        giving("test_error_handling", ToolOutput::error("No.")),
        giving("test_image_content", ToolOutput::default().image(image.clone())),
        giving(
            "test_audio_content",
            ToolOutput::default().image(Attachment::new("a", "audio/wav", b"RIFF")),
        ),
        giving("test_embedded_resource", ToolOutput::default().image(note.clone())),
        giving("test_multiple_content_types", ToolOutput::text("Hi.").image(image).image(note)),
    ])))
    .await;
    for scenario in [
        "server-initialize",
        "ping",
        "tools-list",
        "tools-call-simple-text",
        "tools-call-image",
        "tools-call-audio",
        "tools-call-embedded-resource",
        "tools-call-mixed-content",
        "tools-call-error",
        "tools-call-with-progress",
        "dns-rebinding-protection",
    ] {
        conformance(&["server", "--url", &url, "--scenario", scenario]).await;
    }
}

/// Set when the suite runs the test below as its client, with the server's URL as the last argument.
const CLIENT: &str = "TEST_IS_CLIENT";

#[tokio::test]
async fn our_client_passes_the_conformance_suite() {
    if std::env::var_os(CLIENT).is_some() {
        let (mcp, cx) = (McpTools::http(std::env::args().next_back().unwrap()), Context::default());
        for name in names(&mcp).await {
            assert!(!mcp.call(&name, json!({ "a": 2, "b": 3 }), &cx).await.unwrap().failed);
        }
        return;
    }
    let command = format!("{} our_client_passes", std::env::current_exe().unwrap().display());
    for scenario in ["initialize", "tools_call", "sse-retry"] {
        conformance(&[
            "client",
            "--command",
            &command,
            "--scenario",
            scenario,
            "--timeout",
            "120000",
        ])
        .await;
    }
}

fn everything() -> McpTools {
    McpTools::stdio(clients("node_modules/.bin/mcp-server-everything"), ["stdio"])
}

#[tokio::test]
async fn an_agent_uses_the_reference_server() {
    let (model, agent) = scripted([
        Step::call("get-sum", json!({ "a": 19, "b": 23 }))
            .and_call("trigger-long-running-operation", json!({ "duration": 0.3, "steps": 3 }))
            .and_call("get-structured-content", json!({ "location": "Chicago" })),
        Step::call("get-tiny-image", "{}"),
        Step::text("Done."),
    ])
    .await;
    let events: Vec<_> = agent.tools(everything()).stream("Go").try_collect().await.unwrap();
    let progress = events.iter().filter_map(|event| match event.kind {
        EventKind::Progress { done, total, .. } => Some((done, total?)),
        _ => None,
    });
    assert_eq!(Vec::from_iter(progress), [(1.0, 3.0), (2.0, 3.0), (3.0, 3.0)]);
    let results = model.requests()[1].tool_results();
    assert_has(&results[0], "42");
    assert_eq!(results[2].matches("temperature").count(), 1);
    assert_has(&model.requests()[2].body, "data:image/png;base64,");
}

#[tokio::test]
async fn resources_and_prompts_are_listed_and_read() {
    let (mcp, cx) = (everything().resource_tools(), &Context::default());
    let first = mcp.resources(cx).await.unwrap().remove(0);
    let content = mcp.read_resource(&first.uri, cx).await.unwrap().text;
    assert!(content.starts_with('#'), "{content}");
    assert_has(call(&mcp, "list_resources").await.unwrap().text, &first.uri);
    assert_eq!(
        mcp.call("read_resource", json!({ "uri": first.uri }), cx).await.unwrap().text,
        content
    );
    for template in mcp.resource_templates(cx).await.unwrap() {
        let uri = template.uri_template.replace("{resourceId}", "7");
        assert_has(mcp.read_resource(&uri, cx).await.unwrap().text, "Resource 7");
    }
    assert_has(mcp.read_resource("demo://nothing", cx).await.unwrap_err(), "not found");

    assert!(mcp.prompts(cx).await.unwrap().iter().any(|prompt| prompt.name == "args-prompt"));
    let messages = mcp.prompt("args-prompt", &[("city", "Oslo")], cx).await.unwrap();
    assert_eq!(messages[0].role, copilot_kit_core::Role::User);
    assert_has(&messages[0].text, "Oslo");
}
