use copilot_kit_core::prelude::*;
use copilot_kit_core::testing::Step;
use serde_json::Value;

use crate::support::*;

async fn send(api: &Api, params: Value) -> Value {
    api.a2a("SendMessage", params).await.unwrap()["task"].take()
}

fn reply_to(task: &Value, text: &str) -> Value {
    let mut params = message(text, "");
    params["message"]["taskId"] = task["id"].clone();
    params
}

fn answer(task: &Value) -> &str {
    task["artifacts"][0]["parts"][0]["text"].as_str().unwrap()
}

#[tokio::test]
async fn a_context_is_a_conversation() {
    let api = Desk::new().await.serve().await;
    for (text, context, expected) in
        [("1", "c1", "heard 1"), ("2", "c1", "heard 1|2"), ("3", "c2", "heard 3")]
    {
        let task = send(&api, message(text, context)).await;
        assert_eq!((answer(&task), &task["contextId"]), (expected, &json!(context)));
        assert_eq!(api.a2a("GetTask", json!({ "id": task["id"] })).await.unwrap(), task);
    }
}

#[tokio::test]
async fn a_stream_has_exactly_this_json() {
    let api = Desk::new().await.serve().await;
    let frames = all(api.rpc("SendStreamingMessage", message("hi", "c")).await).await;
    assert!(frames.iter().all(|frame| frame["id"] == 7 && frame["jsonrpc"] == "2.0"));
    let [task, updates @ .., status] =
        &Vec::from_iter(frames.iter().map(|it| it["result"].clone()))[..]
    else {
        panic!("{frames:?}");
    };
    assert_eq!(task["task"]["status"]["state"], "TASK_STATE_WORKING");
    let chunk = |text: &str, append: bool, last: bool| {
        let artifact = json!({ "artifactId": "answer", "parts": [{ "text": text }] });
        json!({
            "artifactUpdate": { "taskId": task["task"]["id"], "contextId": "c", "artifact": artifact, "append": append, "lastChunk": last },
        })
    };
    assert_eq!(
        updates,
        [chunk("heard ", false, false), chunk("hi", true, false), chunk("", true, true)]
    );
    assert_eq!(status["statusUpdate"]["status"]["state"], "TASK_STATE_COMPLETED");
}

#[tokio::test]
async fn a_paused_task_goes_on_once_and_a_bad_answer_does_not_end_it() {
    let desk = Desk::new().await;
    let api = desk.serve().await;
    let task = send(&api, message("speak and ask", "")).await;
    assert_eq!(task["status"]["state"], "TASK_STATE_INPUT_REQUIRED");
    assert_eq!(api.a2a("SendMessage", reply_to(&task, "many")).await, Err(-32602));
    let done = send(&api, reply_to(&task, "4")).await;
    assert_eq!((answer(&done), items(&done["history"]).len()), ("got {\"value\":4}", 3));
    assert_eq!(api.a2a("SendMessage", reply_to(&task, "5")).await, Err(-32004));

    for (words, refunds) in [("yes, but not now", 0), ("Yes.", 1)] {
        let task = send(&api, message("call refund {}", "")).await;
        send(&api, reply_to(&task, words)).await;
        assert_eq!(desk.refunds(), refunds);
    }
    let task = send(&api, message("call connect {}", "")).await;
    assert_eq!(task["status"]["state"], "TASK_STATE_AUTH_REQUIRED");
    api.a2a("CancelTask", json!({ "id": task["id"] })).await.unwrap();
    assert_eq!(desk.copilot.pending(&Owner::default(), None, 10).await.unwrap(), []);
}

#[tokio::test]
async fn a_running_task_is_followed_and_cancelled_from_another_replica() {
    let desk = Desk::new().await;
    let (api, other) = (desk.serve().await, desk.serve().await);
    let mut params = message("stall", "c");
    params["configuration"] = json!({ "returnImmediately": true });
    let id = json!({ "id": send(&api, params).await["id"] });
    let mut updates = events(other.rpc("SubscribeToTask", id.clone()).await).skip(1);
    assert_eq!(
        updates.next().await.unwrap()["result"]["artifactUpdate"]["artifact"]["parts"][0]["text"],
        "Well"
    );
    assert_eq!(
        other.a2a("CancelTask", id.clone()).await.unwrap()["status"]["state"],
        "TASK_STATE_CANCELED"
    );
    assert_eq!(
        updates.next().await.unwrap()["result"]["statusUpdate"]["status"]["state"],
        "TASK_STATE_CANCELED"
    );
    desk.until_replies_open(0).await;
    assert_eq!(api.a2a("SubscribeToTask", id).await, Err(-32004));

    let done = send(&api, message("hi", "c")).await;
    assert_eq!(api.a2a("CancelTask", json!({ "id": done["id"] })).await, Err(-32002));
}

#[tokio::test]
async fn tasks_are_listed_newest_first_in_pages() {
    let api = Api::of(&Recital::server()).await;
    let mut ids = Vec::new();
    for number in 0..70 {
        ids.insert(
            0,
            send(&api, message("[[], \"ok\"]", ["even", "odd"][number % 2])).await["id"].take(),
        );
    }
    let (mut listed, mut token) = (Vec::new(), json!(""));
    for _ in 0..3 {
        let mut page =
            api.a2a("ListTasks", json!({ "pageSize": 30, "pageToken": token })).await.unwrap();
        assert_eq!(
            (&page["totalSize"], &page["tasks"][0]["artifacts"]),
            (&json!(70), &Value::Null)
        );
        listed.extend(items(&page["tasks"]).iter().map(|task| task["id"].clone()));
        token = page["nextPageToken"].take();
    }
    assert_eq!((listed, token), (ids, json!("")));
    let odd = api
        .a2a("ListTasks", json!({ "contextId": "odd", "includeArtifacts": true }))
        .await
        .unwrap();
    assert_eq!((&odd["totalSize"], answer(&odd["tasks"][0])), (&json!(35), "ok"));
}

#[tokio::test]
async fn errors_have_the_protocols_codes() {
    let api = Api::of(&Recital::server()).await;
    let mut linked = message("", "");
    linked["message"]["parts"] = json!([{ "url": format!("{}/a.png", api.url) }]);
    let cases = [
        ("message/send", json!({}), -32601),
        ("SendMessage", json!({}), -32602),
        ("SendMessage", message(" ", ""), -32602),
        ("SendMessage", linked, -32005),
        ("GetTask", json!({ "id": "none" }), -32001),
        ("ListTasks", json!({ "pageSize": 101 }), -32602),
        ("CreateTaskPushNotificationConfig", json!({}), -32003),
        ("GetExtendedAgentCard", json!({}), -32007),
    ];
    for (method, params, code) in cases {
        assert_eq!(api.a2a(method, params).await, Err(code), "{method}");
    }
    let unversioned =
        api.post("/a2a", json!({ "jsonrpc": "2.0", "id": 1, "method": "GetTask" })).await;
    assert_eq!(ok(unversioned).await["error"]["code"], -32009);
    assert_eq!(send(&api, message("[[], null]", "")).await["status"]["state"], "TASK_STATE_FAILED");
}

#[tokio::test]
async fn a_new_task_cancels_the_paused_one_of_its_context() {
    let api = Desk::new().await.serve().await;
    let paused = send(&api, message("call refund {}", "c")).await;
    let mut params = message("never mind", "c");
    (params["message"]["taskId"], params["configuration"]) = (Value::Null, Value::Null);
    assert_eq!(answer(&send(&api, params).await), "heard call refund {}|never mind");
    let task = api.a2a("GetTask", json!({ "id": paused["id"] })).await.unwrap();
    assert_eq!(task["status"]["state"], "TASK_STATE_CANCELED");
}

#[tokio::test]
async fn an_approved_tool_is_remembered_when_its_task_then_fails() {
    let desk = Desk::after_tools(|| Step::error(400, "bad", "no")).await;
    let api = desk.serve().await;
    let paused = send(&api, message("call refund {}", "c")).await;
    assert_eq!(send(&api, reply_to(&paused, "yes")).await["status"]["state"], "TASK_STATE_FAILED");
    send(&api, message("Did it work?", "c")).await;
    assert!(desk.last_request().messages().contains(&("tool", "refunded {}".into())));
}
