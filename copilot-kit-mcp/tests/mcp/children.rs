//! Servers as child processes.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::support::*;

async fn pids(mcp: &McpTools) -> Vec<u32> {
    serde_json::from_value(call_json(mcp, "pids").await).unwrap()
}

/// One that has ended counts as gone, whether or not its new parent has reaped it.
async fn all_gone(pids: &[u32]) {
    let runs = |pid: &u32| {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"));
        stat.is_ok_and(|stat| !stat.contains(") Z "))
    };
    eventually(async || !pids.iter().any(runs)).await;
}

#[tokio::test]
async fn a_child_gets_only_what_it_needs() {
    let folder = tempdir().unwrap();
    let mcp = fickle(&["a b; c"]).env("API_KEY", "k").current_dir(folder.path());
    let about = call_json(&mcp, "about").await;
    assert!(std::env::var("CARGO_MANIFEST_DIR").is_ok());
    assert!(about["env"]["CARGO_MANIFEST_DIR"].is_null() && about["env"]["PATH"].is_string());
    assert_eq!((&about["env"]["API_KEY"], &about["args"]), (&json!("k"), &json!(["a b; c"])));
    assert_eq!(about["cwd"], json!(folder.path().canonicalize().unwrap()));
}

#[tokio::test]
async fn a_child_that_cannot_start_says_why() {
    let missing = McpTools::stdio("no-such-program", ["secret"]).named("db");
    assert_has(failure(&missing).await, "the MCP server `db` cannot start `no-such-program`");
    assert_has(failure(&fickle(&["broken"])).await, "DATABASE is not set");
    assert_has(failure(&fickle(&[]).current_dir("no-such-folder")).await, "is not a folder");
}

#[tokio::test]
async fn a_crash_is_not_repeated_and_the_next_call_gets_a_new_child() {
    let (mcp, folder) = (fickle(&[]), tempdir().unwrap());
    let (before, log) = (pids(&mcp).await, folder.path().join("log"));
    let crash = mcp.call("crash", json!({ "log": log }), &Context::default()).await.unwrap_err();
    assert!(matches!(crash.downcast_ref(), Some(McpError::Lost(_))), "{crash}");
    assert_ne!(pids(&mcp).await, before);
    assert_eq!(std::fs::read_to_string(log).unwrap(), "ran\n");
}

#[tokio::test]
async fn an_answer_over_the_limit_fails_only_its_call() {
    let mcp = fickle(&[]);
    assert_has(call(&mcp, "huge").await.unwrap_err(), "over the limit");
    assert_eq!(pids(&mcp).await.len(), 1);
}

#[tokio::test]
async fn a_dropped_call_is_cancelled_at_the_child() {
    let mcp = fickle(&[]);
    let count = async |what| eventually(async || call_json(&mcp, "about").await[what] == 1).await;
    tokio::select! {
        ended = call(&mcp, "hang") => panic!("{ended:?}"),
        () = count("hanging") => count("cancelled").await,
    }
}

#[tokio::test]
async fn a_cached_list_holds_until_the_server_announces_a_change() {
    let mcp = fickle(&[]).cache(Duration::MAX);
    assert!(!names(&mcp).await.contains(&"grown".into()));
    assert_eq!(call_json(&mcp, "about").await["lists"], 1);
    call(&mcp, "grow").await.unwrap();
    assert_eq!(call_json(&mcp, "grown").await, "new");
    assert_eq!(call_json(&mcp, "about").await["lists"], 2);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn conversations_share_one_child_which_ends_with_the_agent() {
    let (_model, agent) = caller().await;
    let (copilot, agent) = (agent.copilot().cloned(), agent.tools(fickle(&["stubborn"])));
    let turns = (0..6).map(|n| agent.conversation(n.to_string()).run("pids").into_future());
    let replies = futures::future::try_join_all(turns).await.unwrap();
    assert!(replies.iter().all(|reply| reply.text == replies[0].text));
    drop(agent);
    all_gone(&serde_json::from_str::<[u32; 2]>(&replies[0].text).unwrap()).await;
    drop(copilot);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_child_and_its_children_die_when_their_owner_is_killed() {
    const ROLE: &str = "TEST_IS_OWNER";
    if std::env::var_os(ROLE).is_some() {
        let mcp = fickle(&["stubborn"]);
        eprintln!("{:?}", pids(&mcp).await);
        return std::future::pending().await;
    }
    let mut owner = Command::new(std::env::current_exe().unwrap());
    owner.args(["die_when_their_owner_is_killed", "--nocapture"]).env(ROLE, "1");
    let mut owner =
        owner.stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let line = BufReader::new(owner.stderr.take().unwrap()).lines().next_line().await.unwrap();
    let pids: [u32; 2] = serde_json::from_str(&line.unwrap()).unwrap();
    owner.kill().await.unwrap();
    all_gone(&pids).await;
}
