//! The other sides: Agent Framework in a Python process, and the SDK with nothing around it.

use std::path::Path;
use std::process::Stdio;

use bench_support::millis;
use copilot_kit_core::prelude::json;
use copilot_kit_core::{Error, Result, sdk};
use futures::future::try_join_all;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use crate::PROMPT;

pub(crate) struct Framework {
    child: Child,
    orders: ChildStdin,
    times: Lines<BufReader<ChildStdout>>,
}

impl Framework {
    pub(crate) fn start(url: &str, runtime: &Path, home: &Path) -> Result<Self> {
        let mut command = Command::new("python");
        command
            .args([concat!(env!("CARGO_MANIFEST_DIR"), "/peer.py"), url])
            .env("COPILOT_CLI_PATH", runtime);
        let (child, orders, times) = spawn(&mut command, home)?;
        Ok(Self { child, orders, times: BufReader::new(times).lines() })
    }

    pub(crate) async fn time(&mut self, kind: &str, size: usize) -> Result<f64> {
        self.orders.write_all(format!("{kind} {size}\n").as_bytes()).await?;
        let line = self.times.next_line().await?.ok_or(Error::other("peer.py has ended"))?;
        line.parse().map_err(Error::other)
    }

    pub(crate) async fn stop(mut self) -> Result<()> {
        drop(self.orders);
        Ok(self.child.wait().await.map(drop)?)
    }
}

pub(crate) struct Bare {
    client: sdk::Client,
    url: String,
    _runtime: Child,
}

impl Bare {
    pub(crate) fn start(url: &str, runtime: &Path, home: &Path) -> Result<Self> {
        let mut command = Command::new(runtime);
        command
            .args(["--server", "--stdio", "--no-auto-update", "--no-auto-login"])
            .envs([("COPILOT_OFFLINE", "true"), ("COPILOT_GITHUB_TELEMETRY_DISABLED", "true")]);
        let (child, input, output) = spawn(&mut command, home)?;
        let client = sdk::Client::from_streams(output, input, home.into())?;
        Ok(Self { client, url: url.into(), _runtime: child })
    }

    /// Opens `size` lean sessions at once, and has each answer. Closing them is not timed.
    pub(crate) async fn fan_out(&self, size: usize) -> Result<f64> {
        let mut sessions = Vec::new();
        let time = millis(async {
            sessions = try_join_all((0..size).map(|at| self.answer(at))).await?;
            Ok(())
        });
        let time = time.await?;
        for session in sessions {
            session.disconnect().await?;
            self.client.delete_session(session.id()).await?;
        }
        Ok(time)
    }

    async fn answer(&self, at: usize) -> Result<sdk::session::Session> {
        let system = sdk::SystemMessageConfig::new().with_mode("replace");
        let config = sdk::SessionConfig::default()
            .with_model("scripted")
            .with_provider(sdk::ProviderConfig::new(&self.url).with_provider_type("openai"))
            .with_system_message(system.with_content(format!("You are agent {at}.")))
            .with_streaming(true)
            .with_infinite_sessions(sdk::InfiniteSessionConfig::new().with_enabled(false))
            .with_memory(sdk::MemoryConfiguration::disabled())
            .with_enable_skills(false)
            .with_enable_session_store(false)
            .with_enable_session_telemetry(false)
            .with_enable_file_hooks(false)
            .with_enable_host_git_operations(false)
            .with_enable_on_demand_instruction_discovery(false)
            .with_skip_embedding_retrieval(true)
            .with_embedding_cache_storage("in-memory")
            .with_mcp_oauth_token_storage("in-memory")
            .with_available_tools(["custom:*"]);
        let session = self.client.create_session(config).await?;
        // What the SDK's `Empty` mode sends, which a client on streams lacks.
        let options = json!({
            "sessionId": session.id(), "skipCustomInstructions": true,
            "installedPlugins": [], "includedBuiltinSkills": [],
        });
        self.client.call("session.options.update", Some(options)).await?;
        session.send_and_wait(PROMPT).await?.ok_or(Error::other("no answer"))?;
        Ok(session)
    }
}

fn spawn(command: &mut Command, home: &Path) -> Result<(Child, ChildStdin, ChildStdout)> {
    command.current_dir(home).env("COPILOT_HOME", home);
    command.envs([("NO_PROXY", "127.0.0.1"), ("COPILOT_DISABLE_KEYTAR", "1")]);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let pipes = child.stdin.take().zip(child.stdout.take()).ok_or(Error::other("no pipes"))?;
    Ok((child, pipes.0, pipes.1))
}
