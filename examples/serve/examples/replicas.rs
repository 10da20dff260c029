//! A server of which any number can run side by side, on Redis or PostgreSQL. A response that one
//! has made is read, continued, replayed and cancelled at any other.
//!
//!     REDIS_URL=redis://localhost PORT=8088 cargo run --example replicas
//!     REDIS_URL=redis://localhost PORT=8089 cargo run --example replicas

use copilot_kit_agents::serve;
use copilot_kit_core::prelude::*;
use copilot_kit_memory::{PostgresStore, RedisStore};

#[tokio::main]
async fn main() -> Result<()> {
    let settings = match (std::env::var("REDIS_URL"), std::env::var("DATABASE_URL")) {
        (Ok(url), _) => Copilot::builder().store(RedisStore::connect(&url).await?),
        (_, Ok(url)) => Copilot::builder().store(PostgresStore::connect(&url).await?),
        _ => {
            eprintln!(
                "Neither REDIS_URL nor DATABASE_URL is set, so replicas share only this machine."
            );
            Copilot::builder()
        }
    };
    let copilot = examples_support::start(settings).await?;
    examples_support::serve(serve::responses(copilot.agent("Help.")), 8088, Some(&copilot)).await
}
