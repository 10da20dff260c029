//! Sessions as a cache: hot, warm, cold and spare.

use copilot_kit_core::sdk;

use crate::support::*;

async fn session_ids(copilot: &Copilot) -> Vec<String> {
    let sessions = std::fs::read_dir(runtime_home(copilot).await.join("session-state")).unwrap();
    sessions
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .filter(|id| !id.starts_with('.'))
        .collect()
}

/// Takes a turn, and finds the session that has written it down.
async fn session_of_turn(copilot: &Copilot, chat: &Conversation) -> String {
    let (text, home) = (format!("a turn of {}", chat.id()), runtime_home(copilot).await);
    chat.run(&*text).await.unwrap();
    let sessions = home.join("session-state");
    eventually("the turn is written", || on_disk(&sessions, &text)).await;
    session_ids(copilot).await.into_iter().find(|id| on_disk(&sessions.join(id), &text)).unwrap()
}

#[tokio::test]
async fn live_sessions_are_capped_and_every_conversation_goes_on() {
    let model = ScriptedModel::from_fn(echo).await.unwrap();
    let copilot = model.builder().max_sessions(2).start().await.unwrap();
    let chats = Vec::from_iter((0..14).map(|n| copilot.agent("").conversation(n.to_string())));
    futures::future::try_join_all(chats.iter().map(|chat| chat.run(chat.id()).into_future()))
        .await
        .unwrap();
    eventually("the oldest have turned warm and cold", || {
        let counts = copilot.sessions();
        counts.hot + counts.spare <= 2 && counts.warm == 8
    })
    .await;
    for chat in chats.iter().rev() {
        chat.run("again").await.unwrap();
        let id = chat.id();
        assert_eq!(
            said(&last_request(&model)),
            [format!("user: {id}"), format!("assistant: re: {id}"), "user: again".into()]
        );
    }
}

#[tokio::test]
async fn hot_and_warm_turns_keep_their_session() {
    let model = ScriptedModel::from_fn(echo).await.unwrap();
    let copilot = model.builder().max_sessions(1).start().await.unwrap();
    let agent = copilot.agent("");
    let chat = agent.conversation("c");
    agent.warm_up().await.unwrap();
    let [spare] = &session_ids(&copilot).await[..] else { panic!() };
    chat.run("one").await.unwrap();
    chat.run("two").await.unwrap();
    agent.conversation("other").run("hi").await.unwrap();
    eventually("it is warm", || copilot.sessions().warm >= 1).await;
    assert_eq!(&session_of_turn(&copilot, &chat).await, spare);
}

#[tokio::test]
async fn a_cleared_session_remembers_nothing_and_keeps_to_its_owner() {
    let (model, copilot) = computed(echo).await;
    let agent = copilot.agent("");
    agent.run("private").user("a").await.unwrap();
    let home = runtime_home(&copilot).await;
    eventually("a spare for others is ready too", || {
        copilot.sessions().spare == 2 && !on_disk(&home, "private")
    })
    .await;
    let spares = session_ids(&copilot).await;
    agent.run("next").user("a").await.unwrap();
    assert_eq!(
        (said(&last_request(&model)), session_ids(&copilot).await),
        (vec!["user: next".into()], spares.clone())
    );

    let [first, second] = ["1", "2"].map(|id| agent.conversation(id).user("b"));
    let taken = [session_of_turn(&copilot, &first).await, session_of_turn(&copilot, &second).await];
    assert_eq!(
        taken.iter().filter(|id| spares.contains(id)).count(),
        1,
        "another user gets only the unused one"
    );
}

#[tokio::test]
async fn a_session_that_the_runtime_forgot_is_rebuilt_once() {
    let (model, copilot) = computed(echo).await;
    let chat = copilot.agent("S").conversation("c");
    chat.run("one").await.unwrap();
    eventually("the spare is made", || copilot.sessions().spare == 1).await;
    for id in session_ids(&copilot).await {
        copilot.client().await.unwrap().delete_session(&sdk::SessionId::new(id)).await.unwrap();
    }
    chat.run("two").await.unwrap();
    let request = last_request(&model);
    assert_eq!(said(&request), ["user: one", "assistant: re: one", "user: two"]);
    assert_eq!((request.system(), model.requests().len()), ("S".into(), 2));
}

#[tokio::test]
async fn sessions_and_their_children_do_not_leak() {
    let (model, copilot) =
        computed(
            |request| {
                if request.prompt() == "stall" { Step::text("x").stall() } else { echo(request) }
            },
        )
        .await;
    let dir = tempdir().unwrap();
    // A stdio tool server with no tools, which notes its process id.
    let server = r#"echo $$ >> "$0"; while read -r line; do
        id=$(printf %s "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
        [ -n "$id" ] && printf '{"jsonrpc":"2.0","id":%s,"result":{"protocolVersion":"2025-06-18","capabilities":{},"serverInfo":{"name":"s","version":"1"},"tools":[]}}\n' "$id"
    done"#;
    let servers = json!({ "s": { "type": "stdio", "command": "sh", "args": ["-c", server, dir.path().join("pids")], "tools": ["*"] } });
    let agent = copilot.agent("").configure(move |config| {
        config.mcp_servers = serde_json::from_value(servers.clone()).unwrap()
    });
    for n in 0..20 {
        if n % 2 == 0 {
            agent.run("hi").await.unwrap();
        } else {
            first_text(&mut agent.stream("stall")).await;
        }
    }
    let pids = std::fs::read_to_string(dir.path().join("pids")).unwrap();
    let pids = Vec::from_iter(pids.lines().map(|pid| pid.parse::<u32>().unwrap()));
    assert!(pids.len() >= 20);
    eventually("every server has ended", || !pids.iter().any(|pid| is_running(*pid))).await;
    let state = runtime_home(&copilot).await.join("session-state");
    let files = |dir: &std::path::Path| std::fs::read_dir(dir).unwrap().count();
    eventually("no file is left", || {
        files(&state) == 1 && files(&state.join(".session-operation-locks")) == 0
    })
    .await;
    eventually("every reply was hung up on", || model.open_replies() == 0).await;
    assert_eq!(copilot.sessions(), Default::default());

    agent.conversation("kept").run("hi").await.unwrap();
    let pids = std::fs::read_to_string(dir.path().join("pids")).unwrap();
    copilot.shutdown(Duration::ZERO).await;
    eventually("no descendant is left", || {
        !pids.lines().any(|pid| is_running(pid.parse().unwrap()))
    })
    .await;
}
