use std::future::{Ready, ready};
use std::sync::Arc;

use copilot_kit_agents::{
    END, Outputs, PatternError, PatternEvent, START, Workflow, WorkflowBuilder,
};
use copilot_kit_core::Attachment;
use copilot_kit_core::prelude::*;
use copilot_kit_core::testing::Step;
use tokio::sync::Notify;

use crate::support::*;

/// A node that adds `mark` to its message.
pub(crate) fn adds(mark: &'static str) -> impl Fn(String) -> Ready<Result<String>> {
    move |text| ready(Ok(text + mark))
}

fn lists(all: Vec<String>) -> Ready<Result<String>> {
    ready(Ok(format!("[{}]", all.join(" "))))
}

fn marking<const N: usize>(names: [&'static str; N]) -> WorkflowBuilder {
    names.into_iter().fold(Workflow::builder("flow"), |flow, name| flow.function(name, adds(name)))
}

fn faults(flow: WorkflowBuilder) -> Vec<String> {
    let PatternError::Malformed { faults, .. } = fault(flow.build()) else { panic!() };
    faults
}

#[tokio::test]
async fn a_join_after_a_condition_runs_once_or_names_the_missing_source() -> Result<()> {
    let either = || {
        marking(["s", "l", "r"]).function("join", lists).switch("s", ["l", "r"], |_: &String| "l")
    };
    assert_eq!(either().fan_in(["l", "r"], "join").build()?.run("-").await?.text, "[-sl]");

    let strict = either().fan_in_all(["l", "r"], "join").build()?;
    assert_eq!(
        fault(strict.run("-").await),
        PatternError::MissingSource { node: "join".into(), missing: strings(["r"]) }
    );
    Ok(())
}

#[tokio::test]
async fn a_slow_branch_holds_up_only_the_join_which_keeps_source_order() -> Result<()> {
    let (done, waiting) = {
        let signal = Arc::new(Notify::new());
        (signal.clone(), signal)
    };
    let flow = marking(["a", "b"])
        .function("c", move |text: String| {
            done.notify_one();
            ready(Ok(text.len()))
        })
        .function("slow", move |text: String| {
            let waiting = waiting.clone();
            async move {
                waiting.notified().await;
                Ok(text)
            }
        })
        .function("join", |(text, size): (String, usize)| ready(Ok(format!("{text}{size}"))))
        .fan_out(START, ["slow", "a"])
        .chain(["a", "b", "c"])
        .fan_in_all(["slow", "c"], "join");
    assert_eq!(flow.build()?.run("-").await?.text, "-3");
    Ok(())
}

#[tokio::test]
async fn joins_in_a_loop_gather_each_pass_in_whatever_order_they_were_added() -> Result<()> {
    let flow = marking(["s", "a", "b", "c", "d"])
        .function("ab", lists)
        .function("cd", lists)
        .function("all", |all: Vec<String>| ready(Ok(all.concat().len().to_string())))
        .fan_in_all(["ab", "cd"], "all")
        .fan_out("s", ["a", "b", "c"])
        .when("s", "d", |text: &String| text.len() > 2)
        .fan_in(["a", "b"], "ab")
        .fan_in(["c", "d"], "cd")
        .switch("all", ["s", END], |size: &String| if size == "14" { "s" } else { END });
    // `[-sa -sb][-sc]`, and then `[14sa 14sb][14sc 14sd]`.
    assert_eq!(flow.build()?.run("-").await?.text, "22");
    Ok(())
}

#[tokio::test]
async fn a_join_waits_for_a_loop_in_one_of_its_branches() -> Result<()> {
    let flow = marking(["s", "a", "b"])
        .function("join", lists)
        .function("out", adds("!"))
        .fan_out("s", ["a", "b"])
        .switch("a", ["a", "out"], |text: &String| if text.len() < 5 { "a" } else { "out" })
        .fan_in(["out", "b"], "join");
    assert_eq!(flow.build()?.run("-").await?.text, "[-saaa! -sb]");
    Ok(())
}

#[tokio::test]
async fn it_never_loops_for_ever_or_ends_without_output() -> Result<()> {
    let endless = marking(["a", "b"]).edge("a", "a").when("a", "b", |_: &String| false).build()?;
    assert_eq!(
        fault(endless.run("-").await),
        PatternError::TooManyVisits { node: "a".into(), limit: 100 }
    );
    let stuck = marking(["a", "b"]).when("a", "b", |_: &String| false).build()?;
    assert_eq!(fault(stuck.run("-").await), PatternError::NoOutput { stopped_at: strings(["a"]) });
    let astray = marking(["a", "b"]).switch("a", ["b"], |_: &String| "c").build()?;
    assert!(astray.run("-").await.unwrap_err().to_string().contains("after `a` chose `c`"));
    Ok(())
}

#[tokio::test]
async fn a_busy_loop_can_be_timed_out() -> Result<()> {
    let flow = Workflow::builder("spin").function("a", |n: u8| ready(Ok(n))).max_visits(usize::MAX);
    let flow = flow.switch("a", ["a", END], |_: &u8| "a").build()?;
    assert_eq!(
        flow.run("1").timeout(std::time::Duration::from_millis(20)).await.unwrap_err().code(),
        "timed_out"
    );
    Ok(())
}

#[tokio::test]
async fn several_ends_all_count_but_for_those_with_nothing_to_say() -> Result<()> {
    let flow = marking(["a", "b", "c"])
        .function("log", |_: String| ready(Ok(())))
        .fan_out("a", ["c", "log", "b"]);
    let (events, reply) = watch(flow.build()?.stream("-")).await;
    assert_eq!(reply.text, "-ab\n\n-ac");
    assert_eq!(
        json!(Outputs::of(&reply).unwrap().outputs),
        json!([["b", "-ab"], ["c", "-ac"], ["log", null]])
    );
    assert!(
        decisions(&events).contains(&PatternEvent::Edge { from: "a".into(), to: "log".into() })
    );
    assert!(events.iter().any(|it| it.agent == "log" && it.kind == EventKind::Started));
    Ok(())
}

#[test]
fn building_reports_every_fault() {
    assert_eq!(faults(Workflow::builder("flow")), ["it has no nodes"]);
    assert_eq!(
        faults(marking(["a", "a"]).edge("a", "x")),
        ["two nodes are named `a`", "an edge names `x`, which is no node"]
    );
    let flow = marking(["a", "b", "island"])
        .function("count", |n: u32| ready(Ok(n)))
        .edge("a", "count")
        .edge("a", "count")
        .when("a", "b", |flag: &bool| *flag);
    let found = faults(flow);
    assert_eq!(
        found[..2],
        ["the edge from `a` to `count` is there twice", "`island` cannot be reached"]
    );
    assert!(
        found[2].contains("String`, but `count` takes `u32`")
            && found[4].contains("its condition takes `bool`")
    );
    assert!(faults(marking(["a", "b"]).fan_in(["a"], "b"))[0].contains("its fan-in gathers"));
    assert!(faults(marking(["a"]).edge("a", "a"))[0].contains("it has no end"));
    assert!(
        faults(marking(["a", "b"]).edge("a", "b").edge("a", START))[0].contains("the wrong way")
    );
}

#[test]
fn it_draws_itself_and_names_stay_text() -> Result<()> {
    let flow = marking(["a", "\"]<b>"])
        .agent(copilot_kit_agents::Human::new("ann"))
        .when("a", "\"]<b>", |_: &String| true)
        .fan_in(["a", "\"]<b>"], "ann");
    let expected = "flowchart TD\n    n0((\"START\"))\n    n2[\"a\"]\n    n3[\"#34;#93;#60;b#62;\"]\n    n4([\"ann\"])\n    \
                    n0 --> n2\n    n2 -.-> n3\n    n2 ==> n4\n    n3 ==> n4\n";
    assert_eq!(flow.build()?.mermaid(), expected);
    Ok(())
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Verdict {
    good: bool,
}

#[tokio::test]
async fn agents_send_text_or_types_and_the_last_one_gets_the_schema() -> Result<()> {
    let verdict = |good| Step::json(json!({ "good": good }));
    let stage =
        Stage::script([says("w"), verdict(false), says("w"), verdict(true), Step::text("9")]).await;
    let flow = Workflow::builder("flow")
        .agent(stage.agent("writer"))
        .extract::<Verdict>(stage.agent("judge"))
        .agent(stage.agent("scorer"))
        .edge("writer", "judge")
        .switch(
            "judge",
            ["writer", "scorer"],
            |it: &Verdict| if it.good { "scorer" } else { "writer" },
        );
    let (score, reply) = flow.build()?.extract::<u8>("Go").with_reply().await?;

    assert_eq!((score, &*reply.agent), (9, "scorer"));
    let asked = Vec::from_iter(
        stage.model.requests().iter().map(|it| (it.prompt(), it.schema().is_some())),
    );
    assert_eq!(
        json!(asked[..3]),
        json!([["Go", false], ["w says so", true], ["{\"good\":false}", false]])
    );
    stage.leaves_no_session().await;
    Ok(())
}

#[tokio::test]
async fn the_input_is_read_as_what_the_first_node_takes() -> Result<()> {
    let typed =
        Workflow::builder("flow").function("a", |it: Verdict| ready(Ok(it.good))).build()?;
    assert!(typed.extract::<bool>("{\"good\": true}").await?);
    for (input, cause) in
        [("{\"good\":", "not JSON"), ("{}", "missing field `good`"), ("Hello", "Verdict")]
    {
        let error = typed.run(input).await.unwrap_err().to_string();
        assert!(error.starts_with("the node `a` failed") && error.contains(cause), "{error}");
    }
    let with_file = Input::new("7").attach(Attachment::new("a.txt", "text/plain", b"Hi"));
    assert_eq!(marking(["a"]).build()?.run("7").await?.text, "7a");
    assert!(
        marking(["a"])
            .build()?
            .run(with_file.clone())
            .await
            .unwrap_err()
            .to_string()
            .contains("attachments")
    );
    let whole =
        Workflow::builder("flow").function("a", |it: Input| ready(Ok(it.attachments.len())));
    assert_eq!(whole.build()?.run(with_file).await?.text, "1");
    Ok(())
}

#[tokio::test]
async fn words_that_look_like_json_still_reach_a_node_that_takes_words() -> Result<()> {
    #[derive(Deserialize)]
    struct Subject(String);
    let flow = Workflow::builder("flow").function("a", |Subject(it)| ready(Ok(it))).build()?;
    for input in ["A7", "12345", "[urgent] Printer"] {
        assert_eq!(flow.run(input).await?.text, input);
    }
    Ok(())
}

#[tokio::test]
async fn an_agent_that_the_last_function_runs_is_not_held_to_the_runs_schema() -> Result<()> {
    let stage = Stage::new(|name, _| says(name)).await;
    let agent = stage.agent("a");
    let flow = Workflow::builder("flow").function_with_context("count", move |text: String, cx| {
        let agent = agent.clone();
        async move { Ok(cx.step("ask").run(&agent, text).await?.text.len()) }
    });
    assert_eq!(flow.build()?.extract::<usize>("Go").await?, "a says so".len());
    Ok(())
}

#[tokio::test]
async fn a_panic_fails_the_run_by_the_nodes_name() -> Result<()> {
    let flow = marking(["a"])
        .function("b", |_: String| -> Ready<Result<()>> { panic!("oops") })
        .edge("a", "b");
    let error = flow.build()?.run("-").await.unwrap_err();
    assert_eq!((error.agent(), error.to_string()), (Some("b"), "it panicked: oops".into()));
    Ok(())
}

#[tokio::test]
async fn long_and_wide_graphs_run() -> Result<()> {
    let names = Vec::from_iter((0..5000).map(|at| format!("n{at}")));
    let nodes = || {
        names.iter().fold(Workflow::builder("big"), |flow, name| {
            flow.function(name, |n: u64| ready(Ok(n + 1)))
        })
    };
    assert_eq!(nodes().chain(&names).build()?.extract::<u64>("0").await?, 5000);
    let sum = nodes().function("sum", |all: Vec<u64>| ready(Ok(all.iter().sum::<u64>())));
    assert_eq!(
        sum.fan_out(START, &names).fan_in(&names, "sum").build()?.extract::<u64>("1").await?,
        10_000
    );
    Ok(())
}
