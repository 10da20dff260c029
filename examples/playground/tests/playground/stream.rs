//! The frames of `/api/stream`.

use copilot_kit_core::testing::Step;
use reqwest::Method;

use crate::support::*;

async fn stream(api: &Api, prompt: &str) -> Answer {
    let prompt = String::from_iter(url::form_urlencoded::byte_serialize(prompt.as_bytes()));
    api.get(&format!("/api/stream/s?prompt={prompt}")).await
}

#[tokio::test]
async fn faults_13_14_text_survives_framing_and_cannot_pass_for_the_end() {
    let setup = Setup::new().await;
    let api = setup.start("chat_api").await;
    let create =
        api.request(Method::POST, "/api/stream/sessions?SessionId=s&model=other").body("ignored");
    assert_eq!(api.send(create).await.created("/api/stream/s")["model"], "other");

    let answer = stream(&api, r#"say ["One", " two\r\n  three\r", "\n", "[DONE]", "!"]"#).await;
    let headers =
        ["content-type", "cache-control", "connection"].map(|name| answer.headers[name].clone());
    assert_eq!(headers, ["text/event-stream", "no-cache", "keep-alive"]);
    let frames = "data: One\n\ndata:  two\ndata:   three\ndata: \n\ndata: [DONE\n\ndata: ]\n\ndata: !\n\ndata: [DONE]\n\n";
    assert_eq!(answer.ok(), frames);

    stream(&api, " ").await.fails(400, "`prompt`");
    stream(&api, "fail").await.fails(502, "the model failed");
    api.get("/api/streaming/unknown?prompt=hi").await.fails(404, "unknown");
}

#[tokio::test]
async fn faults_14_15_any_session_streams_and_a_broken_reply_ends_in_an_error() {
    let setup = Setup::answering(|request| match &*request.prompt() {
        "cut" => Step::text("Half").cut(),
        "filter" => Step::text("Half").finish("content_filter"),
        _ => obey(request),
    })
    .await;
    let api = setup.start("chat_api").await;
    api.open("chat", "s").await;
    assert_eq!(stream(&api, "hi").await.ok(), "data: echo hi\n\ndata: [DONE]\n\n");
    for prompt in ["cut", "filter"] {
        let frames = stream(&api, prompt).await.ok();
        let error = text(&frames)
            .strip_prefix("data: Half\n\nevent: error\ndata: ")
            .unwrap_or_else(|| panic!("{frames}"));
        assert!(serde_json::from_str::<Value>(error).unwrap()["error"].is_string());
    }
}
