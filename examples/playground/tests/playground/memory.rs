//! Summaries, memories and the graph.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use copilot_kit_core::testing::{ModelRequest, Step};
use jiff::Timestamp;
use reqwest::Method;

use crate::support::*;

async fn session(api: &Api, body: Value) -> String {
    text(&api.post("/api/memory/sessions", body).await.is(201)["sessionId"]).into()
}

fn summaries(setup: &Setup) -> Vec<ModelRequest> {
    let mut requests = setup.model.requests();
    requests.retain(|request| request.schema().is_some());
    requests
}

#[tokio::test]
async fn faults_17_18_19_33_every_turn_reaches_its_own_users_summary() {
    let setup = Setup::new().await;
    let api = setup.start("chat_api").await;
    let nothing =
        json!({ "userId": "mara", "summary": null, "lastUpdatedAt": null, "hasMemory": false });
    assert_eq!(api.get("/api/memory/mara").await.ok(), nothing);
    let made =
        api.post("/api/memory/sessions", json!({ "userId": "mara", "sessionId": "mine" })).await;
    let id = text(&made.body["sessionId"]).to_owned();
    let made = made.created(&format!("/api/chat/{id}"));
    assert!(id != "mine" && made["contextLoaded"] == false && made["contextSummary"].is_null());

    let tell = async |query: &str, prompt: &str| {
        api.post(&format!("/api/memory/{id}/messages{query}"), json!({ "prompt": prompt })).await
    };
    tell("?userId=omar", "I am Omar.").await.fails(400, "`userId`");
    tell("", "I play the 🎻.").await.ok();
    tell("?userId=mara", "I keep bees.").await.ok();
    assert!(summaries(&setup).is_empty());
    api.delete(&format!("/api/chat/{id}")).await.is(204);
    until("the summary", async || summaries(&setup).len() == 1).await;
    assert_eq!(summaries(&setup)[0].messages().len(), 2, "it has a session of its own");

    let next = api.post("/api/memory/sessions", json!({ "userId": "mara" })).await.is(201);
    assert_eq!(next["contextSummary"], "- I play the 🎻.\n- I keep bees.…");
    api.say(text(&next["sessionId"]), "I row.").await;
    let request = setup.last_request();
    assert!(request.passages().iter().any(|(_, text)| text.contains("bees")));
    assert!(!request.messages()[0].1.contains("bees"), "a user's words are no instructions");
    assert_eq!(
        api.get("/api/memory/mara").await.ok()["summary"],
        "- I play the 🎻.\n- I keep bees.\n- I row."
    );
    assert_eq!(api.get("/api/memory/omar").await.ok()["hasMemory"], false);
    assert_eq!(summaries(&setup).len(), 2);
}

#[tokio::test]
async fn fault_19_deleting_a_summary_cancels_the_one_under_way() {
    let is_first = Arc::new(AtomicBool::new(true));
    let setup = Setup::answering(move |request| match request.schema() {
        Some(_) if is_first.swap(false, Ordering::SeqCst) => Step::text("{").stall(),
        _ => obey(request),
    })
    .await;
    let api = setup.start("chat_api").await;
    let id = session(&api, json!({ "userId": "mara" })).await;
    api.say(&id, "I keep bees.").await;
    api.delete(&format!("/api/chat/{id}")).await.is(204);
    until("the summary", async || summaries(&setup).len() == 1).await;
    api.delete("/api/memory/mara").await.is(204);
    setup.until_replying(0).await;
    assert_eq!(api.get("/api/memory/mara").await.ok()["hasMemory"], false);
    api.delete("/api/memory/nobody").await.is(204);
}

#[tokio::test]
async fn fault_16_a_summary_in_redis_has_its_key_and_a_time_in_the_past() {
    const DAY: i64 = 24 * 60 * 60;
    let (url, user) = (service_url("TEST_REDIS_URL"), uuid::Uuid::new_v4().to_string());
    let setup = Setup::new().await.env("REDIS_URL", &url);
    let api = setup.start("chat_api").await;
    api.say(&session(&api, json!({ "userId": user })).await, "I keep bees.").await;
    let read = api.get(&format!("/api/memory/{user}")).await.ok();
    let (mut redis, key) = (
        redis::Client::open(url).unwrap().get_connection().unwrap(),
        format!("copilot:memory:{user}"),
    );
    assert_eq!(read["summary"], redis::cmd("GET").arg(&key).query::<String>(&mut redis).unwrap());
    assert!(
        (29 * DAY..=30 * DAY)
            .contains(&redis::cmd("TTL").arg(&key).query::<i64>(&mut redis).unwrap())
    );

    redis::cmd("EXPIRE").arg(&key).arg(20 * DAY).exec(&mut redis).unwrap();
    let updated = instant(&api.get(&format!("/api/memory/{user}")).await.ok()["lastUpdatedAt"]);
    assert!(
        (Timestamp::now().duration_since(updated).as_secs() - 10 * DAY).abs() < 600,
        "{updated}"
    );
}

#[tokio::test]
async fn memories_are_stored_searched_and_edited_with_no_model_call() {
    let setup = Setup::new().await.env("RETRIEVER", "");
    let api = setup.start("chat_api").await;
    let body = json!({ "text": " Plays the cello ", "at": "2024-03-01T09:00:00+01:00", "metadata": { "Kind": [1] } });
    let made = api.post("/memory/a%2Fb%20c", body).await;
    let path = format!("/memory/a%2Fb%20c/{}", text(&made.body["id"]));
    let cello = made.created(&path);
    assert_eq!(
        cello,
        json!({ "id": cello["id"], "text": " Plays the cello ", "at": "2024-03-01T08:00:00Z", "metadata": { "Kind": [1] } })
    );
    for text in ["Is allergic to nuts", "Drives a van"] {
        api.post("/memory/a%2Fb%20c", json!({ "text": text })).await.is(201);
    }
    drop(api);

    let api = setup.start("chat_api").await;
    let found = api.get("/memory/a%2Fb%20c?query=musical+instrument&limit=1").await.ok();
    assert!(
        each(&found, "id") == json!([cello["id"]]) && found[0]["score"].as_f64().unwrap() > 0.0
    );
    assert_eq!(
        each(&api.get("/memory/a%2Fb%20c?limit=1&offset=1").await.ok(), "text"),
        json!(["Is allergic to nuts"])
    );
    assert_eq!(api.get("/memory/other?query=cello").await.ok(), json!([]));
    api.get("/memory/other?limit=0").await.fails(400, "`limit`");
    api.post("/memory/other", json!({ "text": "x", "at": "last week" })).await.fails(400, "`at`");
    api.post("/memory/other", json!({ "text": "x".repeat(70_000) })).await.fails(413, "text");

    let patch = |path: &str, body: Value| api.send(api.request(Method::PATCH, path).json(&body));
    let edited = patch(&path, json!({ "text": "Plays the viola" })).await.ok();
    assert!(
        edited["text"] == "Plays the viola"
            && edited["at"] == cello["at"]
            && edited["metadata"] == cello["metadata"]
    );
    patch(&path, json!({ "text": " " })).await.fails(400, "text");
    patch(&path.replace("a%2Fb%20c", "other"), json!({ "text": "x" })).await.fails(404, "memory");
    api.delete(&path).await.is(204);
    api.get(&path).await.fails(404, "memory");
    api.delete(&path).await.fails(404, "memory");
    assert!(setup.model.requests().is_empty());
}

#[tokio::test]
async fn the_graph_answers_on_both_axes_of_time() {
    let setup = Setup::new().await;
    let api = setup.start("chat_api").await;
    let add = |object: &str, since: &str| {
        api.post(
            "/graph/u/facts",
            json!({ "subject": "Mara", "relation": "lives in", "object": object, "since": since }),
        )
    };
    add("Oslo", "2021").await.ok();
    let before = Timestamp::now();
    add("Bergen", "2024-03").await.ok();
    add("Rome", "soon").await.fails(400, "`since`");
    let timeline = api.get("/graph/u/entities/mara/timeline").await.ok();
    assert_eq!(each(&timeline, "validTo"), json!(["2024-03-01T00:00:00Z", null]));
    for (query, city) in
        [("", "Bergen"), ("asOf=2023", "Oslo"), (&format!("knownAt={before}"), "Oslo")]
    {
        assert_eq!(
            each(&api.get(&format!("/graph/u/facts?about=Mara&{query}")).await.ok(), "object"),
            json!([city])
        );
    }
    api.get("/graph/other/entities/Mara/timeline").await.fails(404, "Mara");
}

#[tokio::test]
async fn forgetting_a_user_empties_every_layer_and_no_one_elses() {
    let setup = Setup::new().await;
    let api = setup.start("chat_api").await;
    let layers = async |user: &str, id: &str| {
        [
            api.get(&format!("/api/chat/{id}/history")).await.status == 200,
            api.get(&format!("/api/memory/{user}")).await.ok()["hasMemory"] == true,
            api.get(&format!("/memory/{user}")).await.ok() != json!([]),
            api.get(&format!("/graph/{user}/entities")).await.ok() != json!([]),
        ]
    };
    let mut ids = Vec::new();
    for user in ["mara", "omar"] {
        let id = session(&api, json!({ "userId": user, "learn": true })).await;
        api.say(&id, "I live in Lisbon.").await;
        until("learning", async || layers(user, &id).await == [true; 4]).await;
        ids.push(id);
    }
    api.delete("/memory/mara").await.is(204);
    assert_eq!(layers("mara", &ids[0]).await, [false; 4]);
    assert_eq!(layers("omar", &ids[1]).await, [true; 4]);
    api.say(&session(&api, json!({ "userId": "mara" })).await, "Where do I live?").await;
    assert!(!setup.last_request().body.to_string().contains("Lisbon"));
}
