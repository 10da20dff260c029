//! The graph: `memory_graph [MESSAGE]` records where Mara has lived, out of order, asks on both
//! axes of time, and has an agent answer from it.

use copilot_kit_core::prelude::*;
use copilot_kit_memory::{Database, Fact, Graph, NewFact, time};

#[tokio::main]
async fn main() -> Result<()> {
    let graph = Graph::new(Database::from_env().await?).single_valued(["lives in"]);
    let company = graph.shared();
    let moved = |town, year| time(year).map(|at| NewFact::new("Mara", "lives in", town).since(at));
    company.add(moved("Oslo", "2021")?).await?;
    let bergen = company.add(moved("Bergen", "2024")?).await?;
    company.add(moved("Tromsø", "2022")?).await?;

    for fact in company.timeline("Mara").await? {
        println!("Timeline: {fact}");
    }
    for fact in company.about("Mara").as_of(time("2023")?).known_at(bergen.recorded_at).await? {
        println!("2023, as believed before the last write: {}", fact.object);
    }

    let agent = examples_support::copilot().await?.agent("Be brief.").memory(graph.clone());
    let reply =
        agent.run(examples_support::argument_or("Where does Mara live?")).user("u-17").await?;
    println!("\n{reply}");
    Fact::cited_by(&reply).iter().for_each(|fact| println!("Cited: {fact}"));
    graph.flush().await
}
