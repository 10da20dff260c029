//! What `scripts/soak` runs. All traffic stays on loopback, and every mode ends by itself.

mod faults;
mod fuzz;
mod gauges;
mod limits;
mod load;
mod samples;

use copilot_kit_core::{Error, Result};

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let number = |text: &str| text.parse::<usize>().map_err(Error::other);
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["load", conversations, at_once, disk] => {
            load::run(number(conversations)?, number(at_once)?, disk.as_ref()).await
        }
        ["limits"] => limits::run().await,
        ["fuzz", seconds] => fuzz::run(number(seconds)?).await,
        ["mcp", port] => faults::serve_mcp(port.parse().map_err(Error::other)?).await,
        _ => Err(Error::invalid(
            "usage: bench-soak load CONVERSATIONS AT_ONCE DISK | limits | fuzz SECONDS",
        )),
    }
}

fn ensure(holds: bool, otherwise: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::other(otherwise())) }
}
