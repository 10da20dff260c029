//! Runs each example as a user would.

#![allow(clippy::unwrap_used, reason = "the helpers of tests may panic too")]

use std::path::Path;
use std::process::Stdio;

use copilot_kit_core::prelude::*;
use copilot_kit_core::testing::{ScriptedModel, Step};
use examples_support::harness::{Server, example, output};
use serde_json::Value;
use tempfile::tempdir;
use tokio::process::Command;

fn on(model: &ScriptedModel, name: &str, data: &Path) -> Command {
    let mut command = example(name, data).unwrap();
    command.env("COPILOT_PROVIDER_BASE_URL", model.url()).env("COPILOT_MODEL", "scripted");
    command
}

#[tokio::test]
async fn the_small_examples_do_something_true_on_the_stand_in() {
    let data = tempdir().unwrap();
    let cases = [
        ("tools", "7006652"),
        ("streaming", "borrow checker"),
        ("structured", "3 nights in Lisbon"),
        ("custom_retriever", "five days. [1]\n[1] faq.txt:2"),
        ("custom_memory", "Heron"),
        ("custom_tool_source", "tool for “Count the cores.”\nAdmin: The tool gave"),
        ("custom_pattern", "editor, after 2 model calls"),
    ];
    for (name, expected) in cases {
        let printed = output(&mut example(name, data.path()).unwrap(), "").await.unwrap();
        assert!(printed.contains(expected), "{name}: {printed}");
    }
    output(example("conversation", data.path()).unwrap().arg("first"), "").await.unwrap();
    let again =
        output(example("conversation", data.path()).unwrap().arg("second"), "").await.unwrap();
    assert!(again.starts_with("User: first\n") && again.contains("\nUser: second\n"), "{again}");
}

#[tokio::test]
async fn hello_sends_a_small_request_with_no_tools() {
    let (model, data) =
        (ScriptedModel::new([Step::text("Hi.")]).await.unwrap(), tempdir().unwrap());
    assert_eq!(
        output(on(&model, "hello", data.path()).arg("Greet me."), "").await.unwrap(),
        "Hi.\n"
    );
    let request = &model.requests()[0];
    assert!(request.bytes < 1000 && request.tools().is_empty() && request.prompt() == "Greet me.");
}

#[tokio::test]
async fn two_first_starts_install_the_runtime_once_and_say_what_they_do() {
    let dir = tempdir().unwrap();
    let start = || {
        let mut hello = example("hello", dir.path()).unwrap();
        hello
            .env("COPILOT_KIT_CACHE_DIR", dir.path().join("a cache"))
            .env_remove("COPILOT_CLI_PATH");
        hello.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap().wait_with_output()
    };
    let ended = futures::future::try_join_all([start(), start()]).await.unwrap();
    let said = String::from_iter(ended.iter().map(|ended| String::from_utf8_lossy(&ended.stderr)));
    assert!(ended.iter().all(|ended| ended.status.success() && !ended.stdout.is_empty()), "{said}");
    assert_eq!(
        (said.matches("Installing").count(), said.matches("offline stand-in").count()),
        (1, 2)
    );
}

#[tokio::test]
async fn review_bot_reads_the_repository_and_prints_findings() {
    let findings = json!({ "findings": [{ "file": "lib.rs", "line": 1, "severity": "error", "message": "Divides by zero." }] });
    let steps =
        [Step::call("read_file", json!({ "path": "lib.rs" })), Step::json(findings.clone())];
    let (model, dir) = (ScriptedModel::new(steps).await.unwrap(), tempdir().unwrap());
    std::fs::write(dir.path().join("lib.rs"), "1 / 0\n").unwrap();
    let review = async |diff: Vec<u8>| {
        output(on(&model, "review_bot", dir.path()).arg(dir.path()), diff).await
    };
    let parsed =
        |printed: Result<String>| serde_json::from_str::<Value>(&printed.unwrap()).unwrap();

    assert_eq!(parsed(review(b"+1 / 0 // caf\xe9\n".into()).await), findings);
    assert_eq!(model.requests()[1].tool_results(), ["1\t1 / 0\n"]);
    assert_eq!(parsed(review(vec![]).await), json!({ "findings": [] }));
    for (lines, limit) in [(70_000, "limit 128000"), (200_000, "limit of 1048576 bytes")] {
        let refusal = review("+a, b; c.\n".repeat(lines).into()).await.unwrap_err().to_string();
        assert!(refusal.contains(limit), "{refusal}");
    }
    assert_eq!(model.requests().len(), 2, "a diff that is too large never reaches the model");
}

#[tokio::test]
async fn nightly_batch_gives_each_ticket_a_line_and_stops_when_the_quota_is_spent() {
    let data = tempdir().unwrap();
    let printed = output(
        &mut example("nightly_batch", data.path()).unwrap(),
        "My login fails\r\n\nA billing question",
    )
    .await
    .unwrap();
    let mut lines = Vec::from_iter(printed.lines());
    lines.sort();
    assert_eq!(
        lines,
        [
            r#"{"ticket":"","error":"the input is empty"}"#,
            r#"{"ticket":"A billing question","topic":"billing"}"#,
            r#"{"ticket":"My login fails","topic":"login"}"#,
        ]
    );

    let model = ScriptedModel::from_fn(|_| Step::error(402, "", "pay")).await.unwrap();
    let stopped = output(&mut on(&model, "nightly_batch", data.path()), "ticket\n".repeat(1000))
        .await
        .unwrap_err();
    assert!(stopped.to_string().contains("quota") && model.requests().len() < 50);
}

async fn send(request: reqwest::RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap_or_default())
}

#[tokio::test]
async fn support_backend_holds_a_refund_across_a_crash_until_it_is_approved() {
    let (data, client) = (tempdir().unwrap(), reqwest::Client::new());
    let start = async || {
        Server::start(&mut example("support_backend", data.path()).unwrap()).await.unwrap()
    };
    let (chat, refund) =
        ("/acme/users/u-17/chats/t-1", json!({ "text": "Refund order 7, 20 euros" }));
    let mut server = start().await;
    let (_, paused) = send(client.post(server.url(chat)).json(&refund)).await;
    assert_eq!(
        paused["pending"][0]["need"]["call"]["arguments"],
        json!({ "order": 7, "euros": 20.0 })
    );
    server.child.kill().await.unwrap();

    let mut server = start().await;
    assert_eq!(send(client.get(server.url("/acme/approvals"))).await.1, paused["pending"]);
    assert_eq!(send(client.get(server.url("/globex/approvals"))).await.1, json!([]));
    let approval =
        server.url(&format!("{chat}/approvals/{}", paused["pending"][0]["id"].as_str().unwrap()));
    let edit = json!({ "edit": { "order": 7, "euros": 15 } });
    assert!(
        send(client.post(&approval).json(&edit)).await.1["text"]
            .as_str()
            .unwrap()
            .contains("15 euros were refunded")
    );
    assert_eq!(send(client.post(&approval).json(&json!("approve"))).await.0, 409);

    send(client.post(server.url(chat)).json(&refund)).await;
    assert_eq!(send(client.delete(server.url("/acme/users/u-17"))).await.0, 200);
    assert_eq!(send(client.get(server.url("/acme/approvals"))).await.1, json!([]));
    assert!(server.terminate().await.unwrap().success());
}

#[tokio::test]
async fn support_backend_gives_each_tenant_its_own_provider() {
    let (model, data) =
        (ScriptedModel::new([Step::text("Hello.")]).await.unwrap(), tempdir().unwrap());
    let mut command = on(&model, "support_backend", data.path());
    command
        .env("TENANT_PROVIDERS", "1")
        .env("TENANT_ACME_BASE_URL", model.url())
        .env("TENANT_ACME_API_KEY", "acme-key")
        .env("TENANT_ACME_MODEL", "m")
        .envs(["BASE_URL", "API_KEY", "MODEL"].map(|name| (format!("OPENAI_{name}"), model.url())));
    let server = Server::start(&mut command).await.unwrap();
    for (tenant, status) in [("openai", 404), ("acme", 200)] {
        let request =
            reqwest::Client::new().post(server.url(&format!("/{tenant}/users/u/chats/c")));
        assert_eq!(send(request.json(&json!({ "text": "hi" }))).await.0, status);
    }
    assert_eq!(model.requests()[0].headers["authorization"], "Bearer acme-key");
}
