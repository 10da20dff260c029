use copilot_kit_agents::{
    Concurrent, GroupChat, IntoTool, Orchestrator, START, Sequential, Workflow,
};
use copilot_kit_core::prelude::*;
use copilot_kit_core::testing::Step;

use crate::support::*;

struct Shelf(&'static [&'static str]);

#[async_trait]
impl Retriever for Shelf {
    async fn retrieve(&self, _: &str, _: &Context) -> Result<Vec<Passage>> {
        Ok(self.0.iter().map(|file| Passage::new(*file, format!("From {file}"))).collect())
    }
}

const CITING: &str = "Yes [1, 2], by `x[1]` of [2024].";
const SOURCED: &str = "Yes (a.md; b.md), by `x[1]` of [2024].";

#[tokio::test]
async fn the_caller_can_cite_what_its_tool_cited() -> Result<()> {
    let ask = Step::call("expert", json!({ "task": "Look" }));
    let stage = Stage::script([ask, Step::text(CITING), Step::text("So, yes [2]")]).await;
    let expert = stage.agent("expert").retriever(Shelf(&["a.md", "b.md"])).into_tool();
    let reply = stage.agent("boss").retriever(Shelf(&["outer.md"])).tool(expert).run("Go").await?;

    assert!(stage.requests_of("boss")[1].tool_results()[0].ends_with(SOURCED));
    assert_eq!(reply.citations[0].passage.text, "From a.md");
    Ok(())
}

#[tokio::test]
async fn a_members_numbers_reach_others_as_the_places_that_they_stand_for() -> Result<()> {
    let stage = Stage::new(|name, _| match name {
        "expert" => Step::text(CITING),
        "planner" => Step::json(json!([{ "id": "1", "agent": "expert", "description": "Look" }])),
        _ => says(name),
    })
    .await;
    let expert = || stage.agent("expert").retriever(Shelf(&["a.md", "b.md"]));
    let next = || stage.agent("next");
    let flow = || Workflow::builder("flow").agent(expert()).agent(next());
    let runs = [
        Sequential::new([expert(), next()]).run("Go"),
        Concurrent::new([expert()]).synthesizer(next()).run("Go"),
        GroupChat::new([expert(), next()]).max_rounds(2).run("Go"),
        Orchestrator::new(stage.agent("planner"), [expert()]).synthesizer(next()).run("Go"),
        flow().edge("expert", "next").build()?.run("Go"),
        flow().fan_in(["expert"], "next").build()?.run("Go"),
    ];
    for (at, run) in runs.into_iter().enumerate() {
        run.await?;
        let prompt = stage.requests_of("next")[at].prompt();
        assert!(prompt.contains(SOURCED), "{at}: {prompt}");
    }

    let two_ends = flow().fan_out(START, ["expert", "next"]).build()?;
    assert!(two_ends.run("Go").await?.text.starts_with(SOURCED));
    let last = Sequential::new([next(), expert()]).run("Go").await?;
    assert_eq!((&*last.text, last.citations.len()), (CITING, 2));
    Ok(())
}

#[tokio::test]
async fn numbers_in_json_are_left_alone() -> Result<()> {
    let stage = Stage::script([Step::text(r#"["See [1]",[1]]"#), says("next")]).await;
    let expert = stage.agent("expert").retriever(Shelf(&["a.md"]));
    Sequential::new([expert, stage.agent("next")]).piped().run("Go").await?;
    assert_eq!(stage.requests_of("next")[0].prompt(), r#"["See [1]",[1]]"#);
    Ok(())
}
