//! The client, the server and the toolbox, on the real runtime and against outside implementations.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a test's helpers may fail"
)]

mod children;
mod config;
mod connections;
mod mock;
mod outside;
mod server;
mod support;
mod toolbox;
mod tools;
