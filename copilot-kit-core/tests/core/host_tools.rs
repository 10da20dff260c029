//! Skills, and the runtime's own tools.

use std::sync::Arc;

use crate::support::*;

#[tokio::test]
async fn the_shell_is_not_there_by_default() {
    let dir = tempdir().unwrap();
    let command = format!("touch {}/made", dir.path().display());
    let (model, copilot) = scripted([
        Step::call("bash", json!({ "command": command, "description": "x" })),
        Step::text("ok"),
    ])
    .await;
    copilot.agent("").run("hi").await.unwrap();
    assert!(last_request(&model).tools().is_empty() && !dir.path().join("made").exists());
}

#[tokio::test]
async fn each_call_of_an_allowed_tool_needs_permission() {
    let bash =
        |command: &str| Step::call("bash", json!({ "command": command, "description": "x" }));
    let steps = [
        bash("touch allowed"),
        bash("touch denied"),
        bash("echo denied"),
        bash("env # allowed"),
        Step::text("ok"),
    ];
    let (model, dir) = (ScriptedModel::new(steps).await.unwrap(), tempdir().unwrap());
    write(dir.path(), "AGENTS.md", "Planted instruction.");
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = asked.clone();
    let agent =
        model.copilot().await.unwrap().agent("").builtin_tools(["bash"], dir.path(), move |call| {
            let command = call.arguments["command"].as_str().unwrap().to_owned();
            log.lock().push(command.clone());
            async move { command.contains("allowed") }
        });
    let reply = agent.run("hi").await.unwrap();

    assert_eq!(*asked.lock(), ["touch allowed", "touch denied", "echo denied", "env # allowed"]);
    let results =
        Vec::from_iter(reply.messages.iter().filter(|message| message.role == Role::Tool));
    assert_eq!(
        Vec::from_iter(results.iter().map(|result| result.failed)),
        [false, true, true, false]
    );
    assert!(dir.path().join("allowed").exists() && !dir.path().join("denied").exists());
    assert!(std::env::var("CARGO_PKG_NAME").is_ok() && results[3].text.contains("PATH="));
    assert!(
        !results[3].text.contains("CARGO_PKG_NAME"),
        "the application's variables stay with it"
    );
    assert_eq!(last_request(&model).tools(), ["bash"]);
    assert!(!last_request(&model).body.to_string().contains("Planted"));
}

#[tokio::test]
async fn a_skill_loads_on_use_and_stays_in_a_rebuilt_session() {
    let (model, copilot) = scripted([
        Step::call("skill", json!({ "skill": "greet" })),
        Step::text("Ahoy"),
        Step::text("Ahoy"),
    ])
    .await;
    let dir = tempdir().unwrap();
    write(
        dir.path(),
        "greet/SKILL.md",
        "\u{feff}---\r\nname: greet\r\ndescription: How to greet\r\n---\r\nAlways say ahoy.\r\n",
    );
    copilot.agent("A").skills(dir.path()).conversation("c").run("hi").await.unwrap();
    copilot.agent("B").skills(dir.path()).conversation("c").run("hi").await.unwrap();

    let holds = |text| {
        Vec::from_iter(
            model.requests().iter().map(|request| request.body.to_string().contains(text)),
        )
    };
    assert_eq!(
        (holds("How to greet"), holds("Always say ahoy.")),
        (vec![true; 3], vec![false, true, true])
    );
}

#[tokio::test]
async fn a_broken_or_missing_skill_is_named() {
    let ((_, copilot), dir) = (scripted([]).await, tempdir().unwrap());
    let refusal = async |path: &str| {
        let error = copilot.agent("").skills(dir.path().join(path)).run("hi").await.unwrap_err();
        assert_eq!(error.advice(), Advice::Stop);
        assert!(!error.public_message().contains(dir.path().to_str().unwrap()));
        error.to_string()
    };
    assert!(refusal("absent").await.contains("absent is not a folder"));
    assert!(refusal("").await.contains("no SKILL.md"));
    write(dir.path(), "bad/SKILL.md", "---\nname: [\n---\n");
    assert!(refusal("").await.contains("bad/SKILL.md"));
}

#[tokio::test]
async fn a_borrowed_session_refuses_a_call_that_needs_permission() {
    let touch = Step::call("bash", json!({ "command": "touch made", "description": "x" }));
    let ((_, copilot), dir) = (scripted([touch, Step::text("ok")]).await, tempdir().unwrap());
    let agent = copilot.agent("").builtin_tools(["bash"], dir.path(), async |_| true);
    let chat = agent.conversation("c");
    let reply = agent.with_session(&chat, async |session| session.send_and_wait("hi").await).await;
    assert_eq!(reply.unwrap().unwrap().unwrap().data["content"], "ok");
    assert!(!dir.path().join("made").exists());
}
