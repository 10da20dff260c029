//! What the MCP examples share with the playground.

pub mod tools;
