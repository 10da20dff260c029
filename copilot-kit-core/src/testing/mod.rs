//! Test your agents as the kit tests its own: on the real runtime, with a scripted model behind it.
//!
//! ```
//! use copilot_kit_core::prelude::*;
//! use copilot_kit_core::testing::{ScriptedModel, Step};
//!
//! # #[tokio::main] async fn main() -> Result<()> {
//! let model = ScriptedModel::new([Step::call("stock", json!({})), Step::text("We have 3.")]).await?;
//! let agent = model.copilot().await?.agent("Help.").tool(tool("stock", "Count", |()| async { 3 }));
//!
//! assert_eq!(agent.run("How many?").await?.text, "We have 3.");
//! assert_eq!(model.requests()[1].tool_results(), ["3"]);
//! # Ok(()) }
//! ```

mod request;
mod step;
mod store;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::response::Response;
use axum::serve::ListenerExt;
use http::HeaderMap;
use parking_lot::Mutex;
pub use request::ModelRequest;
pub use step::Step;
pub use store::check_store;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::store::MemoryStore;
use crate::{Copilot, CopilotBuilder, Provider, Result};

/// A model on loopback that speaks OpenAI's Chat Completions, and records what it is asked.
/// It serves until its last clone is dropped.
#[derive(Clone)]
pub struct ScriptedModel {
    url: String,
    script: Arc<Script>,
    _server: Arc<AbortOnDropHandle<()>>,
}

crate::debug_fields!(ScriptedModel { url: url });

struct Script {
    answer: Box<dyn Fn(&ModelRequest) -> Step + Send + Sync>,
    unused: Arc<Mutex<VecDeque<Step>>>,
    /// `None` if they are not recorded.
    requests: Mutex<Option<Vec<ModelRequest>>>,
    /// Has a clone for each reply that is under way.
    replies: Arc<()>,
    served: AtomicUsize,
}

impl ScriptedModel {
    /// A model that takes these steps in order, one for each request, and then refuses.
    pub async fn new(steps: impl IntoIterator<Item = Step>) -> Result<Self> {
        let steps = Arc::new(Mutex::new(VecDeque::from_iter(steps)));
        let left = steps.clone();
        let answer = move |_: &ModelRequest| {
            left.lock().pop_front().unwrap_or(Step::error(
                400,
                "script_ended",
                "the script has no step left",
            ))
        };
        Self::serve(Box::new(answer), steps).await
    }

    /// A model that computes each step from the request.
    pub async fn from_fn(
        answer: impl Fn(&ModelRequest) -> Step + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::serve(Box::new(answer), Arc::default()).await
    }

    async fn serve(
        answer: Box<dyn Fn(&ModelRequest) -> Step + Send + Sync>,
        unused: Arc<Mutex<VecDeque<Step>>>,
    ) -> Result<Self> {
        let (requests, (replies, served)) = (Mutex::new(Some(Vec::new())), Default::default());
        let script = Arc::new(Script { answer, unused, requests, replies, served });
        let routes = Router::new().route("/chat/completions", axum::routing::post(complete));
        let app = routes.layer(DefaultBodyLimit::disable()).with_state(script.clone());
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
        let server = tokio::spawn(async { _ = axum::serve(listener, app).await });
        Ok(Self { url, script, _server: Arc::new(AbortOnDropHandle::new(server)) })
    }

    /// Keeps no requests, for a model that serves many.
    pub fn unrecorded(self) -> Self {
        *self.script.requests.lock() = None;
        self
    }

    /// Its base URL, as for `COPILOT_PROVIDER_BASE_URL`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// It, as a provider.
    pub fn provider(&self) -> Provider {
        Provider::openai(&self.url)
    }

    /// Settings with this model, under the name `scripted`, and a store in memory. A `Copilot`
    /// that is built from them keeps the model serving.
    pub fn builder(&self) -> CopilotBuilder {
        let builder = Copilot::builder()
            .provider(self.provider())
            .model("scripted")
            .store(MemoryStore::new());
        builder.env("NO_PROXY", "127.0.0.1,localhost").keeping(self.clone())
    }

    /// Starts a `Copilot` from [`builder`](Self::builder).
    pub async fn copilot(&self) -> Result<Copilot> {
        self.builder().start().await
    }

    /// All that it was asked, oldest first.
    pub fn requests(&self) -> Vec<ModelRequest> {
        self.script.requests.lock().clone().unwrap_or_default()
    }

    /// How many of its steps no request has taken.
    pub fn unused_steps(&self) -> usize {
        self.script.unused.lock().len()
    }

    /// How many replies are under way. An aborted one ends when the runtime hangs up.
    pub fn open_replies(&self) -> usize {
        Arc::strong_count(&self.script.replies) - 1
    }
}

async fn complete(State(script): State<Arc<Script>>, headers: HeaderMap, body: Bytes) -> Response {
    let request = ModelRequest {
        body: serde_json::from_slice(&body).unwrap_or_default(),
        bytes: body.len(),
        headers,
    };
    let (step, number) =
        ((script.answer)(&request), script.served.fetch_add(1, Ordering::Relaxed) + 1);
    script.requests.lock().iter_mut().for_each(|requests| requests.push(request.clone()));
    step.respond(&request, number, script.replies.clone()).await
}
