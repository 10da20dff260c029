//! Runtime sessions, as a cache of transcripts. Only this module holds the SDK's sessions.

mod blueprint;
mod failure;
mod pool;
mod replay;
mod signal;

use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use blueprint::{Blueprint, Setup};
pub(crate) use failure::classify;
pub use pool::SessionCounts;
pub(crate) use pool::{Place, Pool, Thread};
pub(crate) use replay::{current_view, render};
use serde_json::{Value, json};
pub(crate) use signal::Signal;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::budget::estimate_tokens;
use crate::runtime::Runtime;
use crate::tasks::Tasks;
use crate::{Citation, Error, ErrorKind, Message, Owner, Result, sdk};

/// A session in the runtime, under a random id. Dropping it aborts its turn and deletes its files.
pub(crate) struct Session {
    id: String,
    runtime: Arc<Runtime>,
    /// Where its deletion is registered, and whose data it holds.
    closing: Tasks,
    owner: Owner,
    /// `None` while it is warm: on disk, and not in the runtime's memory.
    live: Option<Live>,
    /// Upkeep that must end, and succeed, before its next use.
    chore: Option<JoinHandle<Result<()>>>,
    /// How often it was emptied for another run.
    clearings: usize,
    pub(crate) holds: Contents,
}

struct Live {
    sdk: Arc<sdk::session::Session>,
    signals: mpsc::UnboundedReceiver<Signal>,
}

/// What the model has in a session.
#[derive(Default)]
pub(crate) struct Contents {
    pub(crate) passages: Vec<Citation>,
    pub(crate) tokens: u64,
    /// The most tokens that the model takes. The runtime tells it with the first call.
    pub(crate) token_limit: Option<u64>,
    /// The runtime's event for the first message that it was sent.
    pub(crate) first_event: Option<String>,
    pub(crate) began_empty: bool,
    /// The runtime dropped or compacted messages, so it no longer mirrors the transcript.
    pub(crate) truncated: bool,
}

impl Session {
    /// Opens a session that holds `history`.
    async fn open(
        runtime: Arc<Runtime>,
        closing: Tasks,
        owner: Owner,
        blueprint: &Blueprint,
        history: &[Message],
    ) -> Result<Self> {
        let passages = history.iter().flat_map(|message| message.passages.clone()).collect();
        let tokens = history.iter().map(|message| estimate_tokens(&render(message)) as u64).sum();
        let token_limit = blueprint
            .provider
            .as_ref()
            .and_then(|provider| provider.0.max_prompt_tokens)
            .map(u64::from);
        let holds = Contents {
            passages,
            tokens,
            token_limit,
            began_empty: history.is_empty(),
            ..Contents::default()
        };
        let id = crate::random_id();
        let mut session =
            Self { id, runtime, closing, owner, live: None, chore: None, clearings: 0, holds };
        if !history.is_empty() {
            let (dir, log) = (session.dir(), replay::event_log(&session.id, history));
            let write = move || {
                std::fs::create_dir_all(&dir)
                    .and_then(|()| std::fs::write(dir.join("events.jsonl"), log))
            };
            let written = session.runtime.link.io.spawn_blocking(write);
            session.chore = Some(
                session.runtime.link.io.spawn(async { Ok(written.await.map_err(Error::other)??) }),
            );
            session.finish_chore().await?;
        }
        session.attach(blueprint, !history.is_empty()).await?;
        Ok(session)
    }

    /// Creates or resumes the SDK's session. That happens on the runtime's thread, because the SDK
    /// spawns its tasks where it is called.
    async fn attach(&mut self, blueprint: &Blueprint, resume: bool) -> Result<()> {
        let (sender, signals) = mpsc::unbounded_channel();
        let (mut config, mut options) = blueprint.config(sender.clone());
        let id = sdk::SessionId::new(&self.id);
        options["sessionId"] = json!(self.id);
        let (runtime, has_skills) = (self.runtime.clone(), blueprint.has_skills());
        let (attached, sdk) = tokio::sync::oneshot::channel();
        // As a chore, so that a session that is dropped meanwhile is deleted only afterwards.
        self.chore = Some(self.runtime.link.io.spawn(async move {
            let client = &runtime.link.client;
            let session = if resume {
                runtime.request(client.resume_session(blueprint::for_resume(id, config))).await?
            } else {
                config.session_id = Some(id);
                runtime.request(client.create_session(config)).await?
            };
            tokio::spawn(signal::forward(session.subscribe(), sender));
            runtime.call("session.options.update", options).await?;
            if has_skills {
                // The runtime leaves a broken skill out in silence.
                let faults = runtime.request(session.rpc().skills().reload()).await?.errors;
                if !faults.is_empty() {
                    return Err(Error::invalid(format!(
                        "a skill is broken: {}",
                        faults.join("; ")
                    )));
                }
            }
            _ = attached.send(session);
            Ok(())
        }));
        self.finish_chore().await?;
        let sdk = Arc::new(sdk.await.map_err(|_| ErrorKind::RuntimeGone)?);
        self.live = Some(Live { sdk, signals });
        Ok(())
    }

    async fn finish_chore(&mut self) -> Result<()> {
        let Some(chore) = &mut self.chore else { return Ok(()) };
        let outcome = chore.await;
        self.chore = None;
        outcome.map_err(|_| ErrorKind::RuntimeGone)?
    }

    /// Makes an idle session ready for a turn.
    async fn wake(&mut self, blueprint: &Blueprint) -> Result<()> {
        self.finish_chore().await?;
        match &mut self.live {
            Some(live) => while live.signals.try_recv().is_ok() {},
            None => self.attach(blueprint, true).await?,
        }
        Ok(())
    }

    /// Frees the runtime's memory, thread and descriptors, and keeps the files.
    fn cool(&mut self) {
        if let Some(Live { sdk, .. }) = self.live.take() {
            self.chore =
                Some(self.runtime.link.io.spawn(async move { Ok(sdk.disconnect().await?) }));
        }
    }

    /// Empties it for another run, which takes a fraction of the time that a new one does.
    fn clear(&mut self) -> Option<()> {
        let first = self.holds.first_event.take().filter(|_| self.holds.began_empty)?;
        let (runtime, params) =
            (self.runtime.clone(), json!({ "sessionId": self.id, "eventId": first }));
        let truncate =
            async move { runtime.call("session.history.truncate", params).await.map(drop) };
        self.chore = Some(self.runtime.link.io.spawn(truncate));
        self.holds = Contents { began_empty: true, ..Contents::default() };
        self.clearings += 1;
        Some(())
    }

    /// Starts a turn: on `message`, or on the history as it stands.
    pub(crate) async fn send(
        &self,
        message: Option<&Message>,
        format: Option<Value>,
    ) -> Result<()> {
        let (method, mut params) = match message {
            Some(message) => ("session.send", replay::send_params(message)),
            None => ("session.sendMessages", json!({ "messages": [] })),
        };
        params["sessionId"] = json!(self.id);
        if let Some(format) = format {
            params["responseFormat"] = format;
        }
        self.runtime.call(method, params).await.map(drop)
    }

    /// Gives the runtime the result that it asked for under `request`.
    pub(crate) async fn deliver(&self, request: &str, result: &Message) -> Result<()> {
        let params = json!({ "sessionId": self.id, "requestId": request, "result": replay::tool_result(result) });
        self.runtime.call("session.tools.handlePendingToolCall", params).await.map(drop)
    }

    /// The next thing that happens. The channel closes with the runtime's thread.
    pub(crate) async fn next(&mut self) -> Signal {
        let signal = match &mut self.live {
            Some(live) => live.signals.recv().await,
            None => None,
        };
        signal.unwrap_or(Signal::Lost(ErrorKind::RuntimeGone.into()))
    }

    pub(crate) fn raw(&self) -> Result<Arc<sdk::session::Session>> {
        Ok(self.live.as_ref().ok_or(ErrorKind::RuntimeGone)?.sdk.clone())
    }

    fn dir(&self) -> PathBuf {
        self.runtime.link.home.join("session-state").join(&self.id)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let ticket = self.closing.enter(self.owner.clone(), CancellationToken::new());
        let (runtime, live, chore, dir) =
            (self.runtime.clone(), self.live.take(), self.chore.take(), self.dir());
        let lock = dir.with_file_name(".session-operation-locks").join(format!("{}.lock", self.id));
        let params: Value = json!({ "sessionId": self.id });
        self.runtime.link.io.spawn(async move {
            if let Some(chore) = chore {
                _ = chore.await;
            }
            if live.is_some() {
                _ = runtime.call("session.abort", params.clone()).await;
            }
            _ = runtime.call("session.delete", params).await;
            // The runtime leaves a lock file for each session, and the folder of one it has lost.
            _ = std::fs::remove_file(lock);
            _ = std::fs::remove_dir_all(dir);
            drop((live, ticket));
        });
    }
}
