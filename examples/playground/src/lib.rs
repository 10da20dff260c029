//! The playground: five HTTP services on the kit, and a page to try them.
//!
//! Each service is a module with a `PORT` and an `api` function, which makes a plain axum router
//! from the [`Host`] that they share.

pub mod agents;
pub mod chat;
mod host;
mod http;
pub mod mcp;
pub mod page;
pub mod rag;
mod search;
mod sessions;

pub use host::{Host, serve};
