//! All five services on one runtime, and a page to try them at `http://localhost:5600`.
//!
//!     cargo run --release --example playground

use copilot_kit_core::{Result, stop_signal};
use examples_playground::page::{self, Traces};
use examples_playground::{Host, agents, chat, mcp, rag};
use examples_support::serve_all;
use examples_telemetry::Telemetry;

const PORTS: [(&str, u16); 6] = [
    ("chat_api", chat::PORT),
    ("rag_api", rag::PORT),
    ("mcp_server", examples_mcp::PORT),
    ("mcp_api", mcp::PORT),
    ("agents_api", agents::PORT),
    ("page", page::PORT),
];

#[tokio::main]
async fn main() -> Result<()> {
    // The ports come first, so that one that is taken is named at once.
    let (mut listeners, mut urls) = (Vec::new(), Vec::new());
    for (name, port) in PORTS {
        let listener = page::listen(name, port).await?;
        urls.push(format!("http://{}", listener.address()));
        listeners.push(listener);
    }
    let traces = Traces::default();
    let recorder = traces.clone();
    let telemetry = Telemetry::watched("playground", move |span| recorder.record(span))?;
    eprintln!("Starting. The first time, this downloads the runtime and an embedding model.");
    let host = Host::start().await?;
    // This finds out whether the embedding model can be had, which the others go by.
    let documents = rag::api(&host).await?;
    let apis = [
        chat::api(&host).await?,
        documents,
        examples_mcp::app(),
        mcp::api(&host, &format!("{}/mcp", urls[2])).await?,
        agents::api(&host).await?,
    ];
    let services = Vec::from_iter(
        PORTS
            .iter()
            .zip(&urls)
            .zip(&apis)
            .map(|(((name, _), url), api)| (*name, url.clone(), api.clone())),
    );
    let (page, stop) = (page::app(&host, &services, traces), stop_signal()?);

    services.iter().for_each(|(name, url, _)| eprintln!("  {name:<12}{url}"));
    eprintln!("Open the page in a browser. Ctrl-C stops everything.\nListening on {}", urls[5]);
    serve_all(listeners.into_iter().zip(apis.into_iter().chain([page])), stop, Some(&host.copilot))
        .await;
    telemetry.shutdown().await;
    Ok(())
}
