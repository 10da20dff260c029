//! Conversations that outgrow the model.

use crate::passages::Lines;
use crate::support::*;

fn is_summarising(request: &ModelRequest) -> bool {
    request.prompt().starts_with("<transcript>")
}

fn answer(request: &ModelRequest) -> Step {
    Step::text(if is_summarising(request) { "SUMMARY" } else { "ok [1]" })
}

#[tokio::test]
async fn a_long_conversation_is_compacted_and_its_history_stays_whole() {
    let (model, store) = (ScriptedModel::from_fn(answer).await.unwrap(), MemoryStore::new());
    let start = async || {
        let copilot = model
            .builder()
            .provider(model.provider().max_prompt_tokens(3000))
            .store(store.clone())
            .start()
            .await;
        copilot
            .unwrap()
            .agent("")
            .retriever(Lines("a.md", vec!["turn by turn".into()]))
            .conversation("c")
    };
    let (chat, mut compactions) = (start().await, 0);
    for n in 0..10 {
        let events = all(chat.stream(format!("turn {n} {}", "word ".repeat(500)))).await;
        compactions +=
            events.iter().filter(|event| matches!(event.kind, EventKind::Compacted { .. })).count();
        assert_eq!((kept_text(&events), done(&events).citations.len()), (vec!["ok [1]".into()], 1));
        assert_eq!(
            last_request(&model).passages().len(),
            1,
            "the passage is sent again once the model has lost it"
        );
    }
    let hot = last_request(&model);
    assert!(
        compactions >= 2
            && said(&hot)[0].contains("SUMMARY")
            && !hot.body.to_string().contains("turn 0")
    );
    assert_eq!(
        chat.history().await.unwrap().iter().filter(|message| message.role == Role::User).count(),
        10
    );

    start().await.run("turn").await.unwrap();
    assert_eq!(
        said(&last_request(&model))[..said(&hot).len()],
        said(&hot),
        "another process rebuilds the same view"
    );
}

#[tokio::test]
async fn a_model_with_a_smaller_window_than_assumed_is_served_too() {
    let (model, copilot) = computed(|request| match request.bytes {
        0..8000 => answer(request),
        _ => Step::error(400, "context_length_exceeded", "too long"),
    })
    .await;
    let chat = copilot.agent("").conversation("c");
    chat.create((0..20).flat_map(|n| {
        [Message::user(format!("<{n}> {}", "word ".repeat(200))), Message::assistant("a")]
    }))
    .await
    .unwrap();
    assert_eq!(chat.run("hi").await.unwrap().text, "ok [1]");
    let read = String::from_iter(
        model
            .requests()
            .iter()
            .filter(|it| is_summarising(it) && it.bytes < 8000)
            .map(ModelRequest::prompt),
    );
    assert!(read.matches("word").count() > 20 * 200 - 10, "all of it was summarised, part by part");
}

#[tokio::test]
async fn an_input_that_alone_is_too_large_is_refused_with_the_limit() {
    let (model, copilot) = computed(answer).await;
    let run = copilot
        .agent("")
        .run("word ".repeat(9000))
        .provider(model.provider().max_prompt_tokens(3000));
    let error = run.await.unwrap_err();
    assert!(error.code() == "context_full" && error.to_string().contains("limit 3000"), "{error}");
    assert!(model.requests().is_empty());
}
