//! Documents, and cited answers from them, at `http://localhost:5200`.
//!
//! `requests/rag_api.http` has requests to try, and `src/rag.rs` the routes.

use examples_playground::{rag, serve};

#[tokio::main]
async fn main() -> copilot_kit_core::Result<()> {
    serve("rag_api", rag::PORT, rag::api).await
}
