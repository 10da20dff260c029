//! The life of a session: its id, its turns, failures, restarts and replicas.

use futures::future::join_all;
use reqwest::Method;
use tokio::process::Command;

use crate::support::*;

/// What the user has said, as the model was last told.
fn said(setup: &Setup) -> Vec<String> {
    let request = setup.last_request();
    request
        .messages()
        .into_iter()
        .filter(|(role, _)| *role == "user")
        .map(|(_, text)| text)
        .collect()
}

#[tokio::test]
async fn fault_2_live_sessions_are_capped_and_all_outlast_a_kill() {
    let setup = Setup::new().await.env("MAX_SESSIONS", 2);
    let playground = setup.start("playground").await;
    let api = playground.service("chat_api").await;
    for id in ["a", "b", "c", "d"] {
        api.open("tools", id).await;
        api.say(id, id).await;
    }
    let live = playground.get("/playground/status").await.ok()["sessions"].take();
    assert!((1..=2).contains(&live["hot"].as_u64().unwrap()), "{live}");
    api.say("a", "resumed").await;
    assert_eq!(said(&setup), ["a", "resumed"]);
    drop(playground);

    setup.start("chat_api").await.say("b", "restarted").await;
    assert_eq!(said(&setup), ["b", "restarted"]);
    assert_eq!(setup.last_request().tools().len(), 3);
}

#[tokio::test]
async fn faults_4_5_an_id_is_checked_and_never_reused() {
    let setup = Setup::new().await;
    let playground = setup.start("playground").await;
    for (service, group) in [("chat_api", "chat"), ("rag_api", "rag"), ("mcp_api", "mcp")] {
        let (api, path) = (playground.service(service).await, format!("/api/{group}/sessions"));
        let racing =
            join_all([(); 4].map(|()| api.post(&path, json!({ "sessionId": "same" })))).await;
        let mut statuses = Vec::from_iter(racing.iter().map(|answer| answer.status));
        statuses.sort();
        assert_eq!(statuses, [201, 409, 409, 409]);
        for id in [
            "",
            "a/b",
            "../x",
            "a b",
            "é",
            "a\r\nb",
            "Sessions",
            "documents",
            "tools",
            "available",
            &"x".repeat(129),
        ] {
            api.post(&path, json!({ "sessionId": id })).await.fails(400, "`sessionId`");
        }
        api.open(group, &"x".repeat(128)).await;
        api.delete(&format!("/api/{group}/a%00b")).await.fails(404, "session");
    }
    let api = playground.service("chat_api").await;
    api.say("same", "first").await;
    api.post("/api/tools/sessions", json!({ "sessionId": "same" })).await.fails(409, "exists");
    api.say("same", "second").await;
    assert!(said(&setup) == ["first", "second"] && setup.last_request().tools().is_empty());
    api.delete("/api/chat/same").await.is(204);
    api.open("chat", "same").await;
    api.say("same", "anew").await;
    assert_eq!(said(&setup), ["anew"]);
}

#[tokio::test]
async fn faults_7_8_a_failed_model_is_502_and_a_dead_runtime_503() {
    let setup = Setup::new().await;
    let api = setup.start("chat_api").await;
    api.open("chat", "s").await;
    api.ask("s", "fail").await.fails(502, "the model failed");
    let kill = async {
        setup.until_replying(1).await;
        let server = api.server.child.id().unwrap();
        let script = format!("kill -KILL $(cat /proc/{server}/task/*/children)");
        assert!(Command::new("sh").args(["-c", &script]).status().await.unwrap().success());
    };
    tokio::join!(api.ask("s", "stall"), kill).0.fails(503, "runtime");
    assert_eq!(api.say("s", "hi").await, "echo hi");
}

#[tokio::test]
async fn fault_8_a_turn_has_a_deadline() {
    let setup = Setup::new().await.env("TURN_TIMEOUT_SECONDS", 1);
    let api = setup.start("chat_api").await;
    api.open("chat", "s").await;
    api.ask("s", "stall").await.fails(504, "time limit");
}

#[tokio::test]
async fn faults_9_10_a_client_that_leaves_ends_its_turn_and_turns_queue() {
    let setup = Setup::new().await;
    let api = setup.start("chat_api").await;
    api.open("chat", "s").await;
    let stream = api.request(Method::GET, "/api/stream/s?prompt=stall").send().await.unwrap();
    assert_eq!(setup.model.open_replies(), 1);
    drop(stream);
    setup.until_replying(0).await;
    tokio::select! {
        answer = api.ask("s", "stall") => panic!("{answer:?}"),
        () = setup.until_replying(1) => {}
    }
    setup.until_replying(0).await;

    let prompts = ["0", "1", "2", "3", "4", "5"];
    assert_eq!(
        join_all(prompts.map(|n| api.say("s", n))).await,
        prompts.map(|n| format!("echo {n}"))
    );
    let history = each(&api.get("/api/chat/s/history").await.ok()["messages"], "content");
    let turns = items(&history).rchunks(2).take(6);
    assert_eq!(turns.filter(|turn| turn[1] == format!("echo {}", text(&turn[0]))).count(), 6);
}

#[tokio::test]
async fn fault_11_a_deletion_that_is_cut_short_can_be_repeated() {
    let setup = Setup::new().await;
    let api = setup.start("chat_api").await;
    api.open("chat", "s").await;
    let stream = api.request(Method::GET, "/api/stream/s?prompt=stall").send().await.unwrap();
    tokio::select! {
        answer = api.delete("/api/chat/s") => panic!("it did not wait for the turn: {answer:?}"),
        () = until("the deletion", async || api.get("/api/chat/s/history").await.status == 404) => {}
    }
    drop(stream);
    api.post("/api/chat/sessions", json!({ "sessionId": "s" })).await.fails(409, "exists");
    api.delete("/api/chat/s").await.is(204);
    api.delete("/api/chat/s").await.fails(404, "`s`");
}

#[tokio::test]
async fn faults_7_11_34_a_store_that_is_down_is_503_and_unhealthy() {
    let mut url = url::Url::parse(&service_url("TEST_REDIS_URL")).unwrap();
    let line = Line::to(url.socket_addrs(|| None).unwrap()[0]).await;
    url.set_port(Some(line.address.port())).unwrap();
    let setup = Setup::new().await.env("REDIS_URL", url);
    let (api, id) = (setup.start("chat_api").await, uuid::Uuid::new_v4().to_string());
    api.open("chat", &id).await;
    assert_eq!(api.get("/health").await.ok(), "Healthy");

    line.set(false);
    api.delete(&format!("/api/chat/{id}")).await.fails(503, "Redis");
    assert_eq!(api.get("/health").await.is(503), "Unhealthy");
    assert_eq!(api.get("/alive").await.ok(), "Healthy");
    line.set(true);
    until("health", async || api.get("/health").await.status == 200).await;
    api.delete(&format!("/api/chat/{id}")).await.is(204);
}

#[tokio::test]
async fn replicas_share_sessions_and_memories() {
    for (variable, url) in [("REDIS_URL", "TEST_REDIS_URL"), ("DATABASE_URL", "TEST_DATABASE_URL")]
    {
        let setup = async || Setup::new().await.env(variable, service_url(url));
        let (here, there, id) = (setup().await, setup().await, uuid::Uuid::new_v4().to_string());
        let (one, other) = tokio::join!(here.start("chat_api"), there.start("chat_api"));
        one.open("tools", &id).await;
        other.post("/api/chat/sessions", json!({ "sessionId": id })).await.fails(409, "exists");
        for (api, prompt) in [(&one, "a"), (&other, "b"), (&one, "c")] {
            api.say(&id, prompt).await;
        }
        assert!(said(&here) == ["a", "b", "c"] && there.last_request().tools().len() == 3);
        other.delete(&format!("/api/chat/{id}")).await.is(204);
        one.ask(&id, "d").await.fails(404, &id);

        one.post(&format!("/memory/{id}"), json!({ "text": "Owns a kayak" })).await.is(201);
        assert_eq!(
            each(&other.get(&format!("/memory/{id}?query=kayak")).await.ok(), "text"),
            json!(["Owns a kayak"])
        );
        assert!(!here.data().join("store.db").exists());
    }
}
