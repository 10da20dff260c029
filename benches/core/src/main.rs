//! Agent turns on a model that answers at once, so that all the time is overhead.
//!
//! The sides take turns, sample by sample. With no argument, every section runs.

mod footprint;
mod sides;
mod turns;
mod volume;

use copilot_kit_core::{Error, Result};

const SECTIONS: [&str; 8] =
    ["turns", "open", "long", "batch", "resume", "start", "memory", "bytes"];

#[tokio::main]
async fn main() -> Result<()> {
    let model = bench_support::instant_model().await?;
    let (url, chosen) = (model.url(), Vec::from_iter(std::env::args().skip(1)));
    for section in if chosen.is_empty() { SECTIONS.map(String::from).into() } else { chosen } {
        match &*section {
            "turns" => turns::single(url).await?,
            "open" => turns::hundred_open(url).await?,
            "long" => turns::five_hundredth(url).await?,
            "batch" => volume::batch(url).await?,
            "resume" => volume::cold_resume(url).await?,
            "start" => footprint::start().await?,
            "memory" => footprint::idle_conversations(url).await?,
            "bytes" => footprint::bytes_sent().await?,
            _ => return Err(Error::invalid(format!("the sections are {}", SECTIONS.join(", ")))),
        }
    }
    Ok(())
}
