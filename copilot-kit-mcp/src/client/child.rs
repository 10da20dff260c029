//! A server as a child process.

use std::ffi::{OsStr, OsString};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use copilot_kit_core::{Error, Result};
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::process::{self, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::task::JoinHandle;

use super::settings::Settings;

/// What any program needs to find its files and the network.
const PASSED: &str = "PATH HOME USER LOGNAME SHELL TERM LANG LC_ALL TZ TMPDIR TEMP TMP \
    HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS \
    XDG_RUNTIME_DIR XDG_CONFIG_HOME XDG_CACHE_HOME XDG_DATA_HOME SYSTEMROOT SYSTEMDRIVE COMSPEC \
    PATHEXT USERNAME USERPROFILE HOMEDRIVE HOMEPATH APPDATA LOCALAPPDATA PROGRAMFILES";

/// Waits for the end of its input, which comes however its owner ends, `kill -9` included. Then
/// it stops its process group: the server has had a second to exit on the end of its own input.
#[cfg(unix)]
const KEEPER: &str = "trap '' TERM; read _; sleep 1; kill -s TERM 0; sleep 1; kill -s KILL 0";

const LAST_WORDS_BYTES: usize = 1000;
/// How long an error waits for the rest of what a failed child wrote.
const LAST_WORDS_WAIT: Duration = Duration::from_secs(1);

/// Dropping it ends the process, and on Unix all that the process started.
pub(super) struct Child {
    _process: process::Child,
    _keeper: Option<process::Child>,
    last_words: Arc<Mutex<Vec<u8>>>,
    listener: JoinHandle<()>,
}

impl Child {
    pub(super) fn spawn(
        program: &OsStr,
        arguments: &[OsString],
        settings: &Settings,
    ) -> Result<(Self, ChildStdout, ChildStdin)> {
        let cannot_start = |cause: String| {
            let (name, program) = (&settings.name, program.display());
            Error::invalid(format!("the MCP server `{name}` cannot start `{program}`: {cause}"))
        };
        let mut command = bare(program);
        command.args(arguments).envs(settings.env.iter().cloned());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        if let Some(folder) = &settings.folder {
            if !folder.is_dir() {
                return Err(cannot_start(format!("{} is not a folder", folder.display())));
            }
            command.current_dir(folder);
        }
        let keeper = keep(&mut command);
        let spawned = command.kill_on_drop(keeper.is_none()).spawn();
        let mut process = spawned.map_err(|cause| cannot_start(cause.to_string()))?;
        let (Some(input), Some(output), Some(log)) =
            (process.stdin.take(), process.stdout.take(), process.stderr.take())
        else {
            return Err(cannot_start("it has no pipes".into()));
        };
        let last_words = Arc::default();
        let listener = tokio::spawn(listen(log, settings.name.clone(), Arc::clone(&last_words)));
        Ok((Self { _process: process, _keeper: keeper, last_words, listener }, output, input))
    }

    /// The end of what it wrote to stderr.
    pub(super) async fn last_words(mut self) -> String {
        _ = tokio::time::timeout(LAST_WORDS_WAIT, &mut self.listener).await;
        String::from_utf8_lossy(&self.last_words.lock()).trim().into()
    }
}

/// A command with none of the application's own variables.
fn bare(program: &OsStr) -> Command {
    let is_passed =
        |name: &OsStr| PASSED.split(' ').any(|passed| name.eq_ignore_ascii_case(passed));
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::vars_os().filter(|(name, _)| is_passed(name)));
    command.stdin(Stdio::piped());
    command
}

/// Starts the keeper of a new process group, and puts `server` in it. The group does not get the
/// terminal's Ctrl-C, so that turns can drain. An image with no shell has no keeper.
#[cfg(unix)]
fn keep(server: &mut Command) -> Option<process::Child> {
    let mut keeper = bare("/bin/sh".as_ref());
    keeper.args(["-c", KEEPER]).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    let keeper = keeper.spawn().ok()?;
    server.process_group(keeper.id()?.try_into().ok()?);
    Some(keeper)
}

#[cfg(not(unix))]
fn keep(_: &mut Command) -> Option<process::Child> {
    None
}

async fn listen(mut log: ChildStderr, server: String, last_words: Arc<Mutex<Vec<u8>>>) {
    let mut buffer = [0; 4096];
    while let Ok(length @ 1..) = log.read(&mut buffer).await {
        tracing::debug!(server, "{}", String::from_utf8_lossy(&buffer[..length]).trim_end());
        let mut words = last_words.lock();
        words.extend(&buffer[..length]);
        let excess = words.len().saturating_sub(LAST_WORDS_BYTES);
        words.drain(..excess);
    }
}
