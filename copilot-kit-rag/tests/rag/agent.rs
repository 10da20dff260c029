//! An index behind an agent, on the real runtime.

use copilot_kit_core::prelude::*;
use copilot_kit_core::testing::{ScriptedModel, Step};
use copilot_kit_rag::{Index, PassageExt};

use crate::support::{add, keyword_index};

async fn town() -> Index {
    let index = keyword_index().await.limit(1);
    let texts = [
        ("pool", "On Sundays the pool is closed."),
        ("weekdays", "The city library opens at nine."),
        ("sundays", "On Sundays the city library does not open until noon."),
    ];
    add(&index, &texts).await;
    index
}

#[tokio::test]
async fn every_turn_retrieves_and_a_follow_up_keeps_its_subject() {
    let model =
        ScriptedModel::new([Step::text("At nine [1]."), Step::text("At noon [2].")]).await.unwrap();
    let chat =
        model.copilot().await.unwrap().agent("Help.").retriever(town().await).conversation("c");
    let first = chat.run("When does the city library open?").await.unwrap();
    let second = chat.run("and on Sundays?").await.unwrap();
    assert_eq!(first.citations[0].to_string(), "[1] weekdays:1");
    assert_eq!(second.citations[0].to_string(), "[2] sundays:1");
    assert!(model.requests()[1].passages().iter().any(|(_, text)| text.contains("until noon")));
}

#[tokio::test]
async fn as_a_tool_it_searches_when_asked_and_only_for_the_turns_tenant() {
    let steps = [Step::call("search", json!({ "query": "discount" })), Step::text("Ten [1].")];
    let (model, index) = (ScriptedModel::new(steps).await.unwrap(), town().await.limit(5));
    add(&index, &[("unowned", "The staff discount is half.")]).await;
    add(&index.of(Owner::tenant("acme")), &[("ours", "Your discount is ten percent.")]).await;
    add(&index.of(Owner::tenant("globex")), &[("theirs", "Your discount is half.")]).await;

    let search = Tool::search("search", "Search the contracts", index);
    let agent = model.copilot().await.unwrap().agent("Help.").tool(search);
    let reply = agent.run("What is my discount?").tenant("acme").await.unwrap();
    assert_eq!(reply.citations[0].passage.document(), "ours");
    let requests = model.requests();
    assert_eq!(requests[0].passages(), []);
    let result = requests[1].tool_results().concat();
    assert!(result.contains("ten percent") && !result.contains("half"), "{result}");
}

#[tokio::test]
async fn forgetting_a_user_takes_their_documents_and_no_others() {
    let index = keyword_index().await;
    add(&index.user("ann"), &[("diary", "Ann keeps bees.")]).await;
    add(&index.user("bob"), &[("diary", "Bob keeps goats.")]).await;
    let copilot = ScriptedModel::new([]).await.unwrap().copilot().await.unwrap();
    let _agent = copilot.agent("").retriever(index.user("bob"));
    copilot.forget(&Owner::user("ann")).await.unwrap();
    assert_eq!(index.user("ann").documents().await.unwrap().len(), 0);
    assert_eq!(index.user("bob").documents().await.unwrap().len(), 1);
}
