//! No event is lost under load, and no reader can make a run hoard memory.

use crate::support::*;

fn deltas(stream: &str, range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|n| format!("{stream}.{n} ")).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn twenty_streams_of_5000_deltas_arrive_whole() {
    let has_broken = Mutex::new(std::collections::HashSet::new());
    let (_, copilot) = computed(move |request| {
        let stream = request.prompt();
        if request.tool_results().is_empty() {
            Step::deltas(deltas(&stream, 0..2500)).and_call("t", "{}").and_call("t", "{}")
        } else if stream.ends_with('3') && has_broken.lock().insert(stream.clone()) {
            Step::deltas(deltas(&stream, 2500..2600)).cut()
        } else {
            Step::deltas(deltas(&stream, 2500..5000))
        }
    })
    .await;
    let agent = copilot.agent("").tool(Counter::default().tool("t"));
    let streams =
        futures::future::join_all((0..20).map(|n| all(agent.stream(n.to_string())))).await;

    for (n, events) in streams.iter().enumerate() {
        let halves = [0..2500, 2500..5000].map(|range| deltas(&n.to_string(), range).concat());
        assert!(
            kept_text(events) == halves && done(events).text.trim() == halves[1].trim(),
            "stream {n} is not whole"
        );
        let count =
            |is: fn(&EventKind) -> bool| events.iter().filter(|event| is(&event.kind)).count();
        assert_eq!(count(|kind| matches!(kind, EventKind::ToolResult { failed: false, .. })), 2);
        assert!(n % 10 != 3 || count(|kind| matches!(kind, EventKind::Discarded { .. })) >= 1);
    }
}

#[tokio::test]
async fn deltas_merge_for_a_slow_reader() {
    let (_, copilot) = scripted([Step::deltas(deltas("s", 0..3000))]).await;
    let chat = copilot.agent("").conversation("c");
    let events = chat.stream("hi");
    while !chat.exists().await.unwrap() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let events = all(events).await;
    assert!(events.len() < 300 && kept_text(&events) == [deltas("s", 0..3000).concat()]);
}

#[derive(Clone)]
struct Flood;

#[async_trait]
impl AgentPattern for Flood {
    fn name(&self) -> &str {
        "flood"
    }

    async fn respond(&self, _: Input, cx: &Context) -> Result<Reply> {
        while !cx.cancellation().is_cancelled() {
            cx.emit(EventKind::Text { message: "m".into(), delta: "x".repeat(1 << 16) });
        }
        std::future::pending().await
    }
}

#[tokio::test]
async fn a_run_that_nobody_reads_is_stopped() {
    assert_eq!(failure(Flood.stream("go")).await.code(), "slow_reader");
}
