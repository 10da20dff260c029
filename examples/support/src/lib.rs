//! What the examples share. Your own program calls `Copilot::start()` where they call [`copilot`].

pub mod harness;
mod serve;
pub mod stand_in;

use std::sync::OnceLock;

use copilot_kit_core::testing::ScriptedModel;
use copilot_kit_core::{Copilot, CopilotBuilder, ErrorKind, Result};
pub use serve::{address, serve, serve_all};

static STAND_IN: OnceLock<ScriptedModel> = OnceLock::new();

/// What is said wherever the stand-in is in use.
pub const STAND_IN_NOTICE: &str = "No model is configured, so an offline stand-in answers: it only \
    quotes, calls tools and fills in schemas. For a real one, run `copilot login` or `gh auth login`, \
    or set COPILOT_PROVIDER_BASE_URL and COPILOT_MODEL.";

/// Starts on the user's provider or login, or else on the offline stand-in.
pub async fn copilot() -> Result<Copilot> {
    start(Copilot::builder()).await
}

/// Like [`copilot`], with settings.
pub async fn start(settings: CopilotBuilder) -> Result<Copilot> {
    let copilot = settings.clone().start().await?;
    // Any other fault of the credential is for the first turn to report.
    if !copilot.check().await.is_err_and(|error| matches!(error.kind(), ErrorKind::NoCredential)) {
        return Ok(copilot);
    }
    eprintln!("{STAND_IN_NOTICE}");
    let model = ScriptedModel::from_fn(stand_in::answer).await?.unrecorded();
    let provider = STAND_IN.get_or_init(|| model).provider().model("stand-in");
    settings.provider(provider).env("NO_PROXY", "127.0.0.1").start().await
}

/// Whether the offline stand-in is answering.
pub fn is_stand_in() -> bool {
    STAND_IN.get().is_some()
}

/// The command line's first argument, or else `default`.
pub fn argument_or(default: &str) -> String {
    std::env::args().nth(1).unwrap_or(default.into())
}
