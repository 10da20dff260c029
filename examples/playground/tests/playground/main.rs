//! The playground's examples, run as a user runs them. A test whose name has `fault_N` covers the
//! row with that number among the differences in docs/playground.md.
#![cfg(test)]

mod agents;
mod bridge;
mod chat;
mod memory;
mod page;
mod rag;
mod requests;
mod sessions;
mod stream;
mod support;
mod telemetry;
