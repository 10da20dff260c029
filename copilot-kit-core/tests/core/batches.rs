//! Batches, limiters and budgets.

use std::sync::Arc;

use copilot_kit_core::{Budget, Limiter, Price};
use futures::stream;

use crate::support::*;

#[tokio::test]
async fn each_item_gets_a_fresh_context_and_its_own_result() {
    let (model, copilot) = computed(|request| match &*request.prompt() {
        "13" => Step::error(400, "content_filter", "no"),
        number => Step::text(number),
    })
    .await;
    let (taken, count) = (Counter::default(), Counter::default());
    let items = stream::iter(0..60u32).inspect({
        let taken = taken.clone();
        move |_| _ = taken.add()
    });
    let mut outcomes =
        copilot.agent("").batch(items, u32::to_string).concurrency(4).extract::<u32>();
    let mut progress = None;
    while let Some(outcome) = outcomes.next().await {
        assert!(taken.get() <= count.add() + 4, "items are taken only as places come free");
        assert_eq!(outcome.result.ok(), (outcome.item != 13).then_some(outcome.item));
        progress = Some(outcome.progress);
    }
    let progress = progress.unwrap();
    assert_eq!((progress.done, progress.failed, progress.usage.requests), (60, 1, 59));
    assert!(model.requests().iter().all(|request| said(request).len() == 1));
    eventually("only a few spares are left", || copilot.sessions().spare <= 4).await;
}

#[tokio::test]
async fn a_spent_budget_stops_new_work_in_every_run() {
    let (model, copilot) = computed(echo).await;
    let (agent, budget) = (copilot.agent(""), Budget::tokens(500));
    let shared = budget.clone();
    let batch = agent
        .batch(stream::repeat("hi"), |text| *text)
        .concurrency(1)
        .each(move |run, _| run.budget(shared.clone()));
    let outcomes: Vec<_> = batch.replies().collect().await;

    let (last, paid) = outcomes.split_last().unwrap();
    assert_eq!(last.result.as_ref().unwrap_err().code(), "budget_spent");
    assert!((500..500 + paid[0].usage.total_tokens()).contains(&(budget.spent() as u64)));
    assert_eq!(agent.budget(budget).run("hi").await.unwrap_err().advice(), Advice::Stop);
    assert_eq!(model.requests().len(), paid.len());
}

#[tokio::test]
async fn a_budget_counts_money_by_model_and_stops_a_tool_loop() {
    let (_, copilot) = computed(|_| Step::call("t", "{}")).await;
    let budget = Budget::money(1.0, Price::per_million(0.0, 0.0))
        .price("dear", Price::per_million(1000.0, 5000.0));
    let agent =
        copilot.agent("").model("dear").tool(Counter::default().tool("t")).budget(budget.clone());
    let error = agent.run("hi").budget(budget.clone()).await.unwrap_err();
    let cost =
        error.usage().input_tokens as f64 / 1000.0 + error.usage().output_tokens as f64 / 200.0;
    assert!(
        error.code() == "budget_spent"
            && error.usage().requests > 1
            && (budget.spent() - cost).abs() < 1e-9
    );
}

#[tokio::test]
async fn a_limiter_bounds_the_calls_of_several_agents_and_waiting_is_not_silence() {
    let starts = Arc::new(Mutex::new(Vec::new()));
    let (log, delay) = (starts.clone(), Duration::from_millis(600));
    let (_, copilot) = computed(move |request| {
        log.lock().push(Instant::now());
        call_listed(request).delay(delay)
    })
    .await;
    let limiter = Limiter::new().concurrency(1);
    let agent =
        |name| copilot.agent(name).tool(Counter::default().tool("t")).limiter(limiter.clone());
    let runs = ["a", "b", "c", "d", "e", "f"].map(|name| {
        agent(name).limits(|limits| limits.silence = Duration::from_secs(3)).run("t").into_future()
    });
    futures::future::try_join_all(runs).await.unwrap();
    let starts = starts.lock();
    assert!(starts.len() == 12 && starts.windows(2).all(|pair| pair[1] - pair[0] >= delay));
}

#[tokio::test]
async fn the_calls_after_tools_count_against_the_rate() {
    let (model, copilot) = computed(|_| Step::call("t", "{}")).await;
    let calls = Counter::default();
    let _events = copilot
        .agent("")
        .tool(calls.tool("t"))
        .limiter(Limiter::new().requests_per_minute(2))
        .stream("hi");
    eventually("the second round has run", || calls.get() == 2).await;
    tokio::time::sleep(Duration::from_millis(500)).await;
    assert_eq!(model.requests().len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_round_of_quick_tools_counts_as_one_call() {
    let (_, copilot) = computed(call_listed).await;
    let (calls, turns) = (Counter::default(), 5);
    let limiter = Limiter::new().requests_per_minute(2 * turns);
    let agent = copilot.agent("").tool(calls.tool("t")).limiter(limiter);
    for _ in 0..turns {
        // One place too many would be a wait of a minute.
        agent.run(["t"; 20].join(" ")).timeout(Duration::from_secs(40)).await.unwrap();
    }
    assert_eq!(calls.get(), 100);
}
