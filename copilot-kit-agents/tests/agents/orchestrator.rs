use copilot_kit_agents::{Orchestration, Orchestrator, PatternError, PatternEvent, StopReason};
use copilot_kit_core::prelude::*;
use copilot_kit_core::testing::{ModelRequest, Step};
use serde_json::Value;

use crate::support::*;

fn task(id: &str, agent: &str, after: &[&str]) -> Value {
    json!({ "id": id, "agent": agent, "description": format!("Do {id}"), "after": after })
}

fn team(stage: &Stage) -> Orchestrator {
    Orchestrator::new(stage.agent("planner"), stage.agents(["a", "b", "bad"]))
        .synthesizer(stage.agent("merge"))
}

/// The planner always replies with `plan`, and the worker `bad` fails.
async fn planning(plan: impl ToString) -> Stage {
    let plan = plan.to_string();
    Stage::new(move |name, _| match name {
        "planner" => Step::text(&plan),
        "bad" => broken(),
        _ => says(name),
    })
    .await
}

fn rows(reply: &Reply) -> Vec<String> {
    let tasks = Orchestration::of(reply).unwrap().tasks;
    tasks.iter().map(|it| format!("{} {} {}", it.id, it.agent, it.description)).collect()
}

#[tokio::test]
async fn sub_tasks_run_in_dependency_order_and_are_reported_in_plan_order() {
    let stage =
        planning(json!([task("sum", "b", &["x", "y"]), task("x", "a", &[]), task("y", "a", &[])]))
            .await;
    let (events, reply) = watch(team(&stage).stream("The goal")).await;

    assert_eq!(stage.callers(), ["planner", "a", "a", "b", "merge"]);
    assert_eq!(rows(&reply), ["sum b Do sum", "x a Do x", "y a Do y"]);
    assert_eq!(
        (&*reply.text, Orchestration::of(&reply).unwrap().stop),
        ("merge says so", StopReason::Finished)
    );
    assert!(stage.requests_of("a").iter().all(|it| ["Do x", "Do y"].contains(&&*it.prompt())));
    assert_eq!(stage.requests_of("b")[0].prompt().matches("Result: a says so").count(), 2);
    let merged = stage.requests_of("merge")[0].prompt();
    assert!(
        merged.starts_with("The goal")
            && merged.contains("Sub-task sum: Do sum\nResult: b says so")
    );

    let decisions = decisions(&events);
    let kinds = decisions.iter().map(|it| serde_json::to_value(it).unwrap()["name"].take());
    let expected = [
        "plan",
        "task_started",
        "task_started",
        "task_finished",
        "task_finished",
        "task_started",
        "task_finished",
    ];
    assert_eq!(Vec::from_iter(kinds), expected);
    let PatternEvent::TaskStarted { path, .. } = &decisions[5] else { panic!() };
    let text = events.iter().filter(|it| it.path == *path).filter_map(Event::text);
    assert_eq!(String::from_iter(text), "b says so");
    stage.leaves_no_session().await;
}

#[tokio::test]
async fn a_failed_sub_task_and_its_dependents_get_errors_and_the_rest_is_merged() -> Result<()> {
    let stage =
        planning(json!([task("1", "bad", &[]), task("2", "b", &["1"]), task("3", "a", &[])])).await;
    let tasks = Orchestration::of(&team(&stage).run("Go").await?).unwrap().tasks;

    assert!(
        tasks[0].result.is_empty() && tasks[0].error.as_ref().unwrap().contains("out of order")
    );
    assert_eq!(tasks[1].error.as_deref(), Some("it needs sub-task 1, which failed"));
    assert_eq!((&*tasks[2].result, &tasks[2].error), ("a says so", &None));
    assert!(stage.requests_of("b").is_empty());
    assert!(stage.requests_of("merge")[0].prompt().contains("It failed"));
    Ok(())
}

#[tokio::test]
async fn if_all_sub_tasks_fail_the_run_does() {
    let stage = planning(json!([task("1", "bad", &[]), task("2", "a", &["1"])])).await;
    let error = team(&stage).run("Go").await.unwrap_err();
    assert_eq!((error.agent(), error.code()), (Some("bad"), "model"));
    assert!(stage.requests_of("merge").is_empty());
}

#[tokio::test]
async fn harmless_slips_cost_no_further_call() -> Result<()> {
    let written = "```json\n[{\"id\": 7, \"description\": \"P\", \"assignedAgent\": \"A\"}, \
                   {\"id\": 7, \"description\": \"Q\", \"agent\": \"b\"}]\n```";
    let stage = planning(written).await;
    let reply = team(&stage).run("Go").await?;
    assert_eq!(rows(&reply), ["1 a P", "2 b Q"]);
    assert_eq!(
        (stage.requests_of("planner").len(), Orchestration::of(&reply).unwrap().fallback),
        (1, None)
    );
    Ok(())
}

#[tokio::test]
async fn a_faulty_plan_goes_back_to_the_planner_and_then_fails_or_falls_back() -> Result<()> {
    let long = json!([task("1", "a", &[]), task("2", "nobody", &[]), task("3", "a", &[])]);
    for (plan, cause, kept) in [
        (json!("No idea"), "array", vec!["1 b The goal"]),
        (json!([]), "1 item", vec!["1 b The goal"]),
        (json!([1, null, { "id": [] }]), "object", vec!["1 b The goal"]),
        (long, "2 items", vec!["1 a Do 1", "2 b Do 2"]),
        (
            json!([task("1", "a", &["2"]), task("2", "a", &["1"])]),
            "circle",
            vec!["1 a Do 1", "2 a Do 2"],
        ),
        (json!([task("1", "a", &["9"])]), "names `9`", vec!["1 a Do 1"]),
        (
            json!([task("1", "a", &[]), task("1", "a", &["1"])]),
            "the id `1`",
            vec!["1 a Do 1", "1+ a Do 1"],
        ),
    ] {
        let stage = planning(&plan).await;
        let error = team(&stage).max_tasks(2).run("The goal").await.unwrap_err();
        assert!(
            error.code() == "bad_output" && error.to_string().contains(cause),
            "{plan}: {error}"
        );
        assert!(stage.requests_of("planner")[1].prompt().contains(cause));

        let reply = team(&stage).max_tasks(2).fallback("b").run("The goal").await?;
        assert_eq!(rows(&reply), kept, "{plan}");
        assert!(Orchestration::of(&reply).unwrap().fallback.unwrap().contains(cause));
    }
    Ok(())
}

/// Whether the work is finished and whether it has stalled, by the number of sub-tasks so far.
type Review = fn(usize) -> (bool, bool);

/// The planner plans one sub-task at a time, and reviews by how many there have been.
async fn reviewing(review: Review) -> Stage {
    Stage::new(move |name, request: &ModelRequest| match name {
        "planner" if request.system().contains("`stalled`") => {
            let (finished, stalled) = review(request.prompt().matches("Sub-task").count());
            Step::json(json!({ "reason": "Hm", "finished": finished, "stalled": stalled }))
        }
        "planner" => Step::json(json!([task("1", "a", &[])])),
        _ => says(name),
    })
    .await
}

#[tokio::test]
async fn it_plans_again_until_it_is_finished_stalled_or_at_its_limit() -> Result<()> {
    let cases: [(Review, _, _); 3] = [
        (|done| (done == 2, false), StopReason::Finished, 2),
        (|_| (false, true), StopReason::Stalled, 3),
        (|done| (false, done % 2 == 0), StopReason::RoundLimit, 6),
    ];
    for (review, stop, rounds) in cases {
        let stage = reviewing(review).await;
        let work = Orchestration::of(&team(&stage).replan(6).run("Go").await?).unwrap();
        assert_eq!(work.stop, stop);
        assert_eq!(
            Vec::from_iter(work.tasks.iter().map(|it| it.round)),
            Vec::from_iter(1..=rounds)
        );
        let again = stage.requests_of("planner")[2].prompt();
        assert!(
            again.contains("Result: a says so") && again.contains("Your review: Hm"),
            "{again}"
        );
        assert_eq!(again.contains("different approach"), stop == StopReason::Stalled);
    }
    Ok(())
}

#[tokio::test]
async fn a_plan_waits_for_approval_and_can_be_refused_or_edited() -> Result<()> {
    let stage = planning(json!([task("1", "a", &[])])).await;
    let chat = team(&stage).approval().conversation("c");
    let first = chat.run("Go").await?.pending.remove(0);
    let second = chat.answer(first.id, Answer::Refuse("Use b".into())).await?.pending.remove(0);
    assert!(stage.requests_of("planner")[1].prompt().contains("Use b"));

    let reply =
        chat.answer(second.id, Answer::Edit(json!({ "tasks": [task("mine", "b", &[])] }))).await?;
    assert_eq!(rows(&reply), ["mine b Do mine"]);
    assert_eq!(stage.callers(), ["planner", "planner", "b", "merge"]);

    let approved = team(&stage).approval().run("Go").on_request(|_| async { true }).await?;
    assert_eq!(rows(&approved), ["1 a Do 1"]);
    let refused = team(&stage).approval().run("Go").on_request(|_| async { false }).await;
    assert!(matches!(fault(refused), PatternError::Refused { .. }));
    Ok(())
}

#[tokio::test]
async fn a_failure_that_was_passed_over_stays_one_after_a_pause() -> Result<()> {
    let stage = planning(json!([task("1", "bad", &[]), task("2", "a", &[])])).await;
    let chat = team(&stage).synthesizer(copilot_kit_agents::Human::new("boss")).conversation("c");
    let request = chat.run("Go").await?.pending.remove(0);
    assert_eq!(chat.answer(request.id, Answer::Value(json!("Fine"))).await?.text, "Fine");
    assert_eq!(stage.callers().len(), 3);
    Ok(())
}

#[tokio::test]
async fn a_plan_that_fails_whole_is_made_again_and_then_the_run_fails() {
    let stage = planning(json!([task("1", "bad", &[])])).await;
    let run = team(&stage).replan(2).fallback("a").run("Go");
    assert!(
        matches!(fault(run.await), PatternError::NothingDone { failures } if failures.len() == 2)
    );
}
