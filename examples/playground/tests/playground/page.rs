//! The `playground` example, and its page in Chromium.

use copilot_kit_core::testing::Step;
use examples_support::harness::{Server, output};
use tokio::process::Command;

use crate::support::*;

async fn browse(setup: &Setup, scenario: &str) {
    let playground = setup.start("playground").await;
    let mut node = Command::new("node");
    node.args(["tests/clients/page.mjs", scenario, &playground.base]).kill_on_drop(true);
    assert!(node.status().await.unwrap().success());
}

#[tokio::test]
async fn every_panel_works_with_no_credentials() {
    browse(&Setup::default().await, "tour").await;
}

#[tokio::test]
async fn runs_are_drawn_as_they_go_and_markup_stays_inert() {
    let setup = Setup::answering(|request| match request.passages().first() {
        Some((number, text)) => Step::text(format!("{text} [{number}]")),
        None => obey(request),
    });
    browse(&setup.await, "scripted").await;
}

#[tokio::test]
async fn a_port_that_is_taken_is_named() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let setup = Setup::new().await.env("PORT", 0).env("RAG_API_PORT", address.port());
    let error = output(&mut setup.command("playground"), "").await.unwrap_err().to_string();
    assert!(
        error.contains(&format!("rag_api cannot listen on {address}"))
            && error.contains("RAG_API_PORT"),
        "{error}"
    );
}

#[tokio::test]
async fn ctrl_c_lets_a_turn_end_and_exits_cleanly() {
    let slow = std::time::Duration::from_millis(500);
    let setup = Setup::answering(move |request| obey(request).pace(slow)).await;
    let mut playground = Server::start(setup.command("playground").process_group(0)).await.unwrap();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let post = |path: &str, body: Value| {
        client.post(playground.url(&format!("/mcp_api/api/mcp/{path}"))).json(&body).send()
    };
    assert_eq!(post("sessions", json!({ "sessionId": "s" })).await.unwrap().status(), 201);
    // A terminal signals the whole process group.
    let interrupt = async {
        until("the turn", async || !setup.model.requests().is_empty()).await;
        let script = format!("kill -INT -{}", playground.child.id().unwrap());
        assert!(Command::new("sh").args(["-c", &script]).status().await.unwrap().success());
    };
    let (reply, ()) = tokio::join!(
        post("s/messages", json!({ "message": r#"call calculate {"expression":"1+1"}"# })),
        interrupt
    );
    assert_eq!(reply.unwrap().json::<Value>().await.unwrap()["response"], "Result: 2");
    assert!(playground.child.wait().await.unwrap().success());
}
