//! The rules for every service, and the chat, tool and template routes.

use reqwest::Method;

use crate::support::*;

#[tokio::test]
async fn requests_are_read_as_dotnet_reads_them_and_fault_6_bad_ones_are_named() {
    let setup = Setup::new().await;
    let api = setup.start("chat_api").await;
    let body = json!({ "SESSIONID": "Abc", "Model": null, "unknown": [1] });
    assert_eq!(
        api.post("/API/Chat/Sessions/", body).await.created("/api/chat/Abc")["model"],
        "scripted"
    );
    assert_eq!(
        api.post("/api/CHAT/Abc/Messages/", json!({ "Prompt": "é" })).await.ok()["content"],
        "echo é"
    );
    api.ask("abc", "hi").await.fails(404, "abc");
    api.get("/api/chat/Abc/messages").await.fails(405, "Method");
    api.get("/api/nothing").await.fails(404, "Not Found");
    assert_eq!(api.get("/Health/").await.ok(), "Healthy");

    let raw = |media_type: &str, body: Vec<u8>| {
        api.send(
            api.request(Method::POST, "/api/chat/Abc/messages")
                .header("content-type", media_type)
                .body(body),
        )
    };
    raw("application/json; charset=utf-8", "\u{feff}{\"prompt\":\r\n\"hi\"}".into()).await.ok();
    raw("text/plain", r#"{"prompt":"hi"}"#.into()).await.fails(415, "application/json");
    raw("application/json", "{".into()).await.fails(400, "line 1");
    raw("application/json", "[]".into()).await.fails(400, "object");
    raw("application/json", "[".repeat(100_000).into()).await.fails(400, "recursion");
    api.send(api.request(Method::POST, "/api/chat/sessions")).await.fails(400, "empty");
    for prompt in [json!(null), json!(" \n"), json!(7)] {
        api.post("/api/chat/Abc/messages", json!({ "prompt": prompt }))
            .await
            .fails(400, "`prompt`");
    }
    api.post("/api/memory/sessions", json!({ "userId": " " })).await.fails(400, "`userId`");
    api.post("/api/prompts/sessions", json!({})).await.fails(400, "`templateName`");
    let huge =
        api.request(Method::POST, "/api/chat/Abc/messages").header("content-length", 33 << 20);
    let never = futures::stream::pending::<std::io::Result<Vec<u8>>>();
    api.send(huge.body(reqwest::Body::wrap_stream(never))).await.fails(413, "limit");
}

#[tokio::test]
async fn fault_1_only_a_routes_own_tools_are_on_offer_and_only_to_this_machine() {
    let setup = Setup::new().await;
    let api = setup.start("chat_api").await;
    assert!(api.server.address.ip().is_loopback());
    api.open("chat", "plain").await;
    let mark = setup.data().join("mark");
    let command = json!({ "command": format!("touch {}", mark.display()), "description": "mark" });
    api.say("plain", &format!("call bash {command}")).await;
    assert!(!mark.exists() && setup.last_request().tools().is_empty());

    let names = json!(["get_weather", "calculate", "get_current_time"]);
    assert_eq!(api.open("tools", "with").await["registeredTools"], names);
    api.say("with", "hi").await;
    let request = setup.last_request();
    let mut offered = request.tools();
    offered.sort();
    assert_eq!(offered, ["calculate", "get_current_time", "get_weather"]);
    let tools = api.get("/api/tools/available").await.ok()["tools"].take();
    assert_eq!(each(&tools, "name"), names);
    assert_eq!(each(&tools[0]["parameters"], "name"), json!(["city", "unit"]));
    assert_eq!(each(&tools[0]["parameters"], "required"), json!([true, false]));

    let foreign = api
        .request(Method::GET, "/api/stream/plain?prompt=hi")
        .header("sec-fetch-site", "cross-site");
    api.send(foreign).await.fails(403, "other sites");
}

#[tokio::test]
async fn faults_26_27_28_local_tools_report_errors_as_errors() {
    let setup = Setup::new().await;
    let api = setup.start("chat_api").await;
    api.open("tools", "s").await;
    let call = async |tool: &str, arguments: Value| {
        let reply = api
            .post("/api/tools/s/messages", json!({ "prompt": format!("call {tool} {arguments}") }))
            .await;
        serde_json::from_str::<Value>(text(&reply.ok()["content"])).unwrap()
    };
    assert_eq!(
        call("get_weather", json!({ "city": "london", "unit": "Fahrenheit" })).await,
        json!({ "city": "london", "temperature": 57, "unit": "Fahrenheit", "condition": "Partly cloudy", "humidity": "65%" })
    );
    assert_eq!(call("get_weather", json!({ "city": "Singapore" })).await["temperature"], 31);
    assert!(
        text(&call("get_weather", json!({ "city": "Atlantis" })).await["error"]).contains("London")
    );
    assert!(
        text(&call("get_weather", json!({ "city": "Paris", "unit": "kelvin" })).await["error"])
            .contains("celsius")
    );
    assert_eq!(call("calculate", json!({ "expression": "-7/2" })).await["result"], -3.5);
    assert!(call("calculate", json!({ "expression": "1/0" })).await["error"].is_string());
    assert!(
        call("get_current_time", json!({ "timezone": "Mars/Base" })).await["error"].is_string()
    );
    let offset =
        jiff::Timestamp::now().in_tz("Australia/Sydney").unwrap().strftime("%::z").to_string();
    assert_eq!(
        call("get_current_time", json!({ "timezone": "Australia/Sydney" })).await["utcOffset"],
        offset[1..]
    );
    api.delete("/api/tools/s").await.is(204);
    api.delete("/api/tools/s").await.fails(404, "`s`");
}

#[tokio::test]
async fn fault_12_history_has_each_events_own_time() {
    let setup = Setup::new().await;
    let api = setup.start("chat_api").await;
    let created = api.open("tools", "s").await;
    api.say("s", r#"call calculate {"expression":"1+1"}"#).await;
    let between = jiff::Timestamp::now();
    api.say("s", "again").await;
    let history = api.get("/api/chat/s/history").await.ok()["messages"].take();
    let types = [
        "SessionStart",
        "UserMessage",
        "AssistantMessage",
        "ToolExecutionStart",
        "ToolExecutionComplete",
        "AssistantMessage",
        "UserMessage",
        "AssistantMessage",
    ];
    assert_eq!(each(&history, "type"), json!(types.map(|name| format!("{name}Event"))));
    assert_eq!(
        (&history[0]["content"], &history[7]["content"]),
        (&json!("SessionStartEvent"), &json!("echo again"))
    );
    assert_eq!(history[0]["timestamp"], created["createdAt"]);
    assert!(
        instant(&history[5]["timestamp"]) < between && between < instant(&history[6]["timestamp"])
    );
    assert_eq!(api.get("/api/chat/s/history").await.ok()["messages"], history);
}

#[tokio::test]
async fn templates_replace_the_system_message_and_fault_33_previews_cut_whole_characters() {
    let setup = Setup::new().await;
    let api = setup.start("chat_api").await;
    let all = api.get("/api/prompts/templates").await.ok();
    assert_eq!(
        each(&all, "name"),
        json!(["CodeReviewer", "TechnicalWriter", "SocraticTutor", "DataAnalyst"])
    );
    assert_eq!(
        Vec::from_iter(items(&all).iter().map(|it| items(&it["fewShotExamples"]).len())),
        [1, 1, 0, 0]
    );
    assert_eq!(api.get("/api/prompts/templates/code-reviewer").await.ok(), all[0]);
    api.get("/api/prompts/templates/Poet").await.fails(404, "Poet");
    let unknown =
        api.post("/api/prompts/sessions", json!({ "templateName": "Poet" })).await.is(404);
    assert!(
        ["Poet", "CodeReviewer", "DataAnalyst"].iter().all(|name| text(&unknown).contains(name))
    );

    let body = json!({ "templateName": "codereviewer", "sessionId": "s", "model": "other" });
    let made = api.post("/api/prompts/sessions", body).await.created("/api/chat/s");
    assert_eq!(
        (&made["templateName"], &made["fewShotExampleCount"]),
        (&json!("CodeReviewer"), &json!(1))
    );
    assert_eq!(made["systemPromptPreview"], format!("{}…", &text(&all[0]["systemPrompt"])[..120]));
    api.say("s", "hi").await;
    let (request, example) = (setup.last_request(), &all[0]["fewShotExamples"][0]);
    assert!(
        request.system().starts_with(text(&all[0]["systemPrompt"])) && request.model() == "other"
    );
    assert!(request.system().trim_end().ends_with(&format!(
        "User: {}\nAssistant: {}",
        text(&example["user"]),
        text(&example["assistant"])
    )));

    let with = |parameters: Value| {
        api.post(
            "/api/prompts/sessions",
            json!({ "templateName": "CodeReviewer", "parameters": parameters }),
        )
    };
    let made =
        with(json!({ "language": format!("{{{{ 1 + 1 }}}}{}", "🦀".repeat(200)) })).await.is(201);
    let preview = text(&made["systemPromptPreview"]);
    assert!(
        preview.contains("{{ 1 + 1 }}")
            && preview.ends_with("🦀…")
            && preview.chars().count() == 121
    );
    with(json!({ "langauge": "Rust" })).await.fails(400, "langauge");
}

#[tokio::test]
async fn an_approval_outlasts_a_restart_and_is_taken_once() {
    let setup = Setup::new().await;
    let mut api = setup.start("chat_api").await;
    api.post("/api/tools/sessions", json!({ "sessionId": "s", "approval": true })).await.is(201);
    let prompt = json!({ "prompt": r#"call calculate {"expression":"1+1"}"# });
    let paused = api.post("/api/chat/s/events", prompt).await.events().pop().unwrap();
    assert!(api.server.terminate().await.unwrap().success());

    let api = setup.start("chat_api").await;
    assert_eq!(api.get("/api/chat/s/transcript").await.ok()["pending"], paused["requests"]);
    api.ask("s", "hi").await.fails(409, "waits");
    let answers = json!({ "answers": { text(&paused["requests"][0]["id"]): { "edit": { "expression": "2+3" } } } });
    let done = api.post("/api/chat/s/events", answers.clone()).await.events().pop().unwrap();
    assert!(text(&done["reply"]["text"]).contains(r#""result":5"#), "{done}");
    assert_eq!(api.post("/api/chat/s/events", answers).await.events()[0]["type"], "error");
}
