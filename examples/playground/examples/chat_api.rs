//! Chat, streaming, tools, prompt templates and memory, at `http://localhost:5100`.
//!
//! `requests/chat_api.http` has requests to try, and `src/chat` the routes.

use examples_playground::{chat, serve};

#[tokio::main]
async fn main() -> copilot_kit_core::Result<()> {
    serve("chat_api", chat::PORT, chat::api).await
}
