//! Microsoft Agent Framework for Python, in a process that times itself.

use std::path::Path;
use std::process::Stdio;

use copilot_kit_core::prelude::*;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::Mutex;

use super::Side;

pub(crate) struct Framework {
    pipes: Mutex<(ChildStdin, Lines<BufReader<ChildStdout>>)>,
    pub(crate) process: Child,
    _home: TempDir,
}

impl Framework {
    pub(crate) async fn command(url: &str, home: &Path) -> Result<Command> {
        let mut command = Command::new("python");
        command
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/framework.py"))
            .arg(url)
            .current_dir(home);
        command
            .env("COPILOT_CLI_PATH", copilot_kit_core::install_runtime().await?)
            .env("COPILOT_HOME", home);
        command
            .env("COPILOT_OFFLINE", "true")
            .env("COPILOT_GITHUB_TELEMETRY_DISABLED", "true")
            .kill_on_drop(true);
        Ok(command)
    }

    /// On its defaults, or `lean`, with the options that make its sessions as small as ours.
    pub(crate) async fn start(url: &str, lean: bool) -> Result<Self> {
        let home = tempfile::tempdir()?;
        let mut command = Self::command(url, home.path()).await?;
        let mut process = command
            .args(lean.then_some("--lean"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let (input, output) =
            process.stdin.take().zip(process.stdout.take()).ok_or(Error::other("no pipes"))?;
        Ok(Self {
            pipes: Mutex::new((input, BufReader::new(output).lines())),
            process,
            _home: home,
        })
    }
}

#[async_trait]
impl Side for Framework {
    async fn turns(&self, chats: &[String], prompt: &str) -> Result<f64> {
        let (input, output) = &mut *self.pipes.lock().await;
        input.write_all(format!("{}\n", json!([chats, prompt])).as_bytes()).await?;
        output
            .next_line()
            .await?
            .ok_or(Error::other("Agent Framework has failed"))?
            .parse()
            .map_err(Error::other)
    }
}
