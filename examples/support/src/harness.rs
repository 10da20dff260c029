//! Runs the examples from their tests, as a user would.

use std::net::SocketAddr;
use std::path::Path;
use std::process::{ExitStatus, Stdio};

use copilot_kit_core::{Error, Result};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

/// The built example, with its data in `data` and no model, login or service of the developer's.
pub fn example(name: &str, data: &Path) -> Result<Command> {
    // Tests are built in the profile's `deps` folder, and benchmarks in the profile's own.
    let own = std::env::current_exe()?;
    let profile = own.ancestors().skip(1).find(|dir| !dir.ends_with("deps")).unwrap_or(&own);
    let mut command = Command::new(profile.join("examples").join(name));
    for (variable, _) in std::env::vars_os() {
        let prefixes = [
            "COPILOT_PROVIDER",
            "COPILOT_MODEL",
            "COPILOT_GITHUB",
            "GH_",
            "GITHUB_",
            "REDIS_",
            "DATABASE_",
            "OTEL_",
            "MCP_",
            "FOUNDRY_",
        ];
        if prefixes.iter().any(|prefix| variable.to_string_lossy().starts_with(prefix)) {
            command.env_remove(variable);
        }
    }
    command.env("COPILOT_KIT_DATA_DIR", data).env("COPILOT_HOME", data).env("GH_CONFIG_DIR", data);
    command.env("COPILOT_DISABLE_KEYTAR", "1").stdin(Stdio::null()).kill_on_drop(true);
    Ok(command)
}

/// Runs a command to its end with `input` on stdin. Returns its stdout, or its stderr as the error.
pub async fn output(command: &mut Command, input: impl Into<Vec<u8>>) -> Result<String> {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let (stdin, input) = (child.stdin.take(), input.into());
    tokio::spawn(async move { stdin?.write_all(&input).await.ok() });
    let ended = child.wait_with_output().await?;
    if !ended.status.success() {
        return Err(Error::other(String::from_utf8_lossy(&ended.stderr)));
    }
    Ok(String::from_utf8_lossy(&ended.stdout).into())
}

/// An example server on a free port. Dropping it is a `kill -9`.
#[derive(Debug)]
pub struct Server {
    /// Its process.
    pub child: Child,
    /// Where it listens.
    pub address: SocketAddr,
}

impl Server {
    /// Starts it, and waits until it says where it listens.
    pub async fn start(command: &mut Command) -> Result<Self> {
        let mut child = command.env("PORT", "0").stderr(Stdio::piped()).spawn()?;
        let mut lines =
            BufReader::new(child.stderr.take().ok_or(Error::other("no stderr"))?).lines();
        let mut said = String::new();
        while let Some(line) = lines.next_line().await? {
            if let Some(address) =
                line.strip_prefix("Listening on http://").and_then(|it| it.parse().ok())
            {
                tokio::spawn(async move {
                    while let Ok(Some(line)) = lines.next_line().await {
                        eprintln!("{line}");
                    }
                });
                return Ok(Self { child, address });
            }
            said += &line;
        }
        Err(Error::other(format!("the server ended before it listened: {said}")))
    }

    /// The URL of a path on it.
    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// Sends SIGTERM, and waits for the exit.
    pub async fn terminate(&mut self) -> Result<ExitStatus> {
        let pid = self.child.id().ok_or(Error::other("it has ended already"))?;
        Command::new("sh").args(["-c", &format!("kill -TERM {pid}")]).status().await?;
        Ok(self.child.wait().await?)
    }
}
