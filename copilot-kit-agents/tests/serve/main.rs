//! The routers, over HTTP, on the real runtime. `scripts/clients` installs the outside clients.

#![allow(
    clippy::expect_used,
    clippy::unwrap_used,
    clippy::panic,
    reason = "a test's helpers fail by panicking"
)]

mod a2a;
mod ag_ui;
mod background;
mod branches;
mod clients;
mod failures;
mod foundry;
mod properties;
mod remote;
mod responses;
mod safety;
mod slow;
mod support;

use copilot_kit_agents::serve;
