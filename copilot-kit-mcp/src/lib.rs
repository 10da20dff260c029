//! Any MCP server's tools in one line, and any tool, retriever or agent as an MCP server.
//!
//! ```no_run
//! # #[cfg(feature = "client")]
//! # async fn example(copilot: copilot_kit_core::Copilot) -> copilot_kit_core::Result<()> {
//! use copilot_kit_core::prelude::*;
//! use copilot_kit_mcp::McpTools;
//!
//! let agent = copilot.agent("Use your tools.").tools(McpTools::http("http://localhost:5300/mcp"));
//! println!("{}", agent.run("What is the weather in Tokyo?").await?);
//! # Ok(()) }
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `client` (default) | `McpTools`, one server's tools, and `McpServers`, those of an `mcp.json` |
//! | `server` (default) | `McpServer`, over stdio or as a tower service |
//! | `toolbox` | `Toolbox`, the tools of a Microsoft Foundry toolbox |

#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "client")]
mod client;
#[cfg(feature = "server")]
mod server;
#[cfg(feature = "toolbox")]
mod toolbox;

/// Azure's credential trait, for [`Toolbox::credential`].
#[cfg(feature = "toolbox")]
pub use azure_core;
#[cfg(feature = "client")]
pub use client::{McpError, McpServers, McpTools};
/// The official MCP SDK, whose types describe resources and prompts.
pub use rmcp;
#[cfg(feature = "server")]
pub use server::{McpServer, McpService};
#[cfg(feature = "toolbox")]
pub use toolbox::{CallId, Toolbox};

/// The `_meta` key under which a text block carries a passage, so that a citation survives the wire.
#[cfg(any(feature = "client", feature = "server"))]
const PASSAGE_KEY: &str = "copilot-kit/passage";

#[cfg(all(doctest, feature = "server", feature = "toolbox"))]
#[doc = include_str!("../../docs/mcp.md")]
struct Page;
