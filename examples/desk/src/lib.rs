//! A support desk: answers from a folder of PDFs and Markdown, remembers each user, and hands
//! refunds to an agent whose MCP tool waits for approval. It is served over AG-UI.

use copilot_kit_agents::Handoff;
use copilot_kit_agents::serve::Server;
use copilot_kit_core::axum::Router;
use copilot_kit_core::axum::http::{HeaderMap, StatusCode};
use copilot_kit_core::prelude::*;
use copilot_kit_mcp::McpTools;
use copilot_kit_memory::Episodic;
use copilot_kit_rag::Index;

/// The desk, at `/ag-ui`. `billing_url` is an MCP server with a `refund` tool.
pub fn desk(copilot: &Copilot, manuals: Index, billing_url: &str) -> Result<Router> {
    let memory = Episodic::new(copilot.store()?);
    let front = copilot
        .agent("Answer from the manuals. Hand refunds to billing.")
        .named("front")
        .retriever(manuals)
        .memory(memory.clone());
    let billing = copilot
        .agent("Settle invoices and refunds.")
        .named("billing")
        .described("Invoices and refunds")
        .tools(McpTools::http(billing_url).approval(["refund"]))
        .memory(memory);
    Ok(Server::new(Handoff::new(front).to(billing)).identify(user).ag_ui())
}

/// Stands for your login: a proxy in front of the desk sets this header.
async fn user(headers: HeaderMap) -> Result<Owner, StatusCode> {
    let id = headers.get("x-user").and_then(|id| id.to_str().ok());
    id.map(Owner::user).ok_or(StatusCode::UNAUTHORIZED)
}

/// Compiles the code in the pages that use several crates.
#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/deploying.md")]
struct Pages;
