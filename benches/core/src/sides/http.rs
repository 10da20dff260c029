//! copilot-kit through the `chat_api` example.

use std::collections::HashSet;

use copilot_kit_core::prelude::*;
use examples_support::harness::Server;
use parking_lot::Mutex;
use serde_json::Value;
use tempfile::TempDir;

use super::{Side, example, timed};

pub(crate) struct ChatApi {
    pub(crate) server: Server,
    client: reqwest::Client,
    created: Mutex<HashSet<String>>,
    _data: TempDir,
}

impl ChatApi {
    pub(crate) async fn start(url: &str) -> Result<Self> {
        let data = tempfile::tempdir()?;
        let server = Server::start(&mut example("chat_api", url, data.path())?).await?;
        Ok(Self { server, client: reqwest::Client::new(), created: Mutex::default(), _data: data })
    }

    async fn post(&self, path: String, body: Value) -> reqwest::Result<Value> {
        self.client
            .post(self.server.url(&path))
            .json(&body)
            .send()
            .await?
            .error_for_status()?
            .json()
            .await
    }
}

#[async_trait]
impl Side for ChatApi {
    async fn turns(&self, chats: &[String], prompt: &str) -> Result<f64> {
        let turns = chats.iter().map(|chat| async move {
            let group = if chat.starts_with("tool") { "/api/tools" } else { "/api/chat" };
            let is_new = self.created.lock().insert(chat.clone());
            if is_new {
                self.post(format!("{group}/sessions"), json!({ "sessionId": chat }))
                    .await
                    .map_err(Error::other)?;
            }
            let reply =
                self.post(format!("{group}/{chat}/messages"), json!({ "prompt": prompt })).await;
            Ok(reply.map_err(Error::other)?["content"].as_str().unwrap_or_default().to_owned())
        });
        timed(turns.collect()).await
    }
}
