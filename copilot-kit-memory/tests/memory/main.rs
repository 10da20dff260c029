//! These tests need the servers that `source scripts/services` starts.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod stores;
mod support;
