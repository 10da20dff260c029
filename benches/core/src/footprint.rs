//! Start-up, memory and bytes on the wire. Memory is read from `/proc`, so this needs Linux.

use std::collections::HashSet;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use bench_support::row;
use copilot_kit_core::prelude::*;
use copilot_kit_core::testing::{ScriptedModel, Step};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::sides::{ChatApi, Framework, Kit, Side, example};

/// A process's resident memory in KiB, without its runtime's.
fn resident(pid: Option<u32>) -> f64 {
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", pid.unwrap_or(0))).unwrap_or_default();
    let field = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    field.and_then(|field| field.trim_end_matches("kB").trim().parse().ok()).unwrap_or(f64::NAN)
}

/// The time from a process's start to its first answer, and its memory while the model is asked.
pub(crate) async fn start() -> Result<()> {
    let (pid, memory) = (Arc::new(AtomicU32::new(0)), Arc::new(Mutex::new(0.0)));
    let (of, seen) = (pid.clone(), memory.clone());
    let model = ScriptedModel::from_fn(move |_| {
        *seen.lock() = resident(Some(of.load(Ordering::SeqCst))) / 1024.0;
        Step::text("All is well.")
    });
    let (model, home) = (model.await?, tempfile::tempdir()?);
    let measure = async |command: &mut Command| {
        let start = Instant::now();
        let mut child = command.stdout(Stdio::piped()).spawn()?;
        pid.store(child.id().unwrap_or(0), Ordering::SeqCst);
        let answer = BufReader::new(child.stdout.take().ok_or(Error::other("no stdout"))?)
            .lines()
            .next_line()
            .await?;
        let millis = start.elapsed().as_secs_f64() * 1e3;
        child.wait().await?;
        answer.map(|_| (millis, *memory.lock())).ok_or(Error::other("no answer"))
    };
    let (mut ours, mut theirs) = (<(Vec<_>, Vec<_>)>::default(), <(Vec<_>, Vec<_>)>::default());
    for _ in 0..7 {
        ours.extend([measure(&mut example("hello", model.url(), home.path())?).await?]);
        theirs
            .extend([
                measure(Framework::command(model.url(), home.path()).await?.arg("--hello")).await?
            ]);
    }
    row("Process start to first answer", "ms", &ours.0, "Agent Framework", &theirs.0, "10x");
    row("Memory of `hello`", "MiB", &ours.1, "Agent Framework", &theirs.1, "4x");
    Ok(())
}

/// The growth of each process while conversations take one turn each and then idle: first over
/// those whose sessions all stay live, and then well past the caps on sessions.
pub(crate) async fn idle_conversations(url: &str) -> Result<()> {
    const MARKS: [u32; 4] = [0, 30, 180, 2000];
    let (ours, theirs) = (ChatApi::start(url).await?, Framework::start(url, false).await?);
    let measure = async |side: &dyn Side, pid| {
        let mut sizes = Vec::new();
        for span in MARKS.windows(2) {
            for n in span[0]..span[1] {
                side.turns(&[format!("plain-{n}")], "hi").await?;
            }
            sizes.push(resident(pid));
        }
        Ok::<_, Error>(sizes)
    };
    let ours = measure(&ours, ours.server.child.id()).await?;
    let theirs = measure(&theirs, theirs.process.id()).await?;
    for end in 1..ours.len() {
        let count = MARKS[end + 1];
        let each = |sizes: &[f64]| [(sizes[end] - sizes[0]) / f64::from(count - MARKS[1])];
        let what = format!("Memory per idle conversation, up to {count}");
        row(&what, "KiB", &each(&ours), "Agent Framework", &each(&theirs), "4x");
    }
    Ok(())
}

/// Fifty turns, each on three of twenty topics. Fails if a request of ours does not begin with the
/// one before it, or holds a passage twice.
pub(crate) async fn bytes_sent() -> Result<()> {
    let record = || ScriptedModel::from_fn(|_| Step::text("All is well."));
    let (ours, theirs) = (record().await?, record().await?);
    let (kit, framework) =
        (Kit::start(ours.url()).await?, Framework::start(theirs.url(), false).await?);
    for turn in 0..50 {
        let prompt =
            [1, 7, 13].map(|stride| format!("topic{}", (turn * stride + stride) % 20)).join(" ");
        kit.turns(&["context-1".into()], &prompt).await?;
        framework.turns(&["context-1".into()], &prompt).await?;
    }
    for pair in ours.requests().windows(2) {
        let [before, after] = [0, 1]
            .map(|index| pair[index].body["messages"].as_array().cloned().unwrap_or_default());
        let passages = Vec::from_iter(pair[1].passages().into_iter().map(|(_, text)| text));
        if !after.starts_with(&before)
            || HashSet::<&String>::from_iter(&passages).len() < passages.len()
        {
            return Err(Error::other("a request changed its beginning, or repeated a passage"));
        }
    }
    let sent = |model: &ScriptedModel| {
        [model.requests().iter().map(|request| request.bytes as f64 / 1024.0).sum()]
    };
    row(
        "Sent to the model in 50 turns with retrieval and memory",
        "KiB",
        &sent(&ours),
        "Agent Framework",
        &sent(&theirs),
        "",
    );
    Ok(())
}
