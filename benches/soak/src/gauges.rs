//! What the processes hold, read from `/proc`.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use copilot_kit_core::{Copilot, Result};

use crate::ensure;

const NAMES: [&str; 7] = [
    "our MiB",
    "our threads",
    "our descriptors",
    "runtimes' MiB",
    "runtimes' threads",
    "runtimes' descriptors",
    "runtimes' disk, MiB",
];
/// A shorter run is over before the caches are full.
const LEVEL_FROM: usize = 5000;

/// Each reading, with the number of conversations that had begun.
#[derive(Default)]
pub(crate) struct Gauges(Vec<(usize, [f64; 7])>);

impl Gauges {
    /// Reads them every second, and returns only if it fails.
    pub(crate) async fn watch(&mut self, copilots: &[Copilot], begun: &AtomicUsize) -> Result<()> {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let mut runtimes = Vec::new();
            for copilot in copilots {
                if let (Ok(status), Ok(client)) = (copilot.check().await, copilot.client().await) {
                    runtimes.push((status.pid, client.cwd().with_file_name("session-state")));
                }
            }
            let reading = tokio::task::spawn_blocking(move || {
                let mut reading = [0.0; 7];
                reading[..3].copy_from_slice(&of_process(std::process::id()));
                for (pid, files) in runtimes {
                    let theirs =
                        of_process(pid).into_iter().chain([bytes_in(&files) as f64 / 1048576.0]);
                    reading[3..].iter_mut().zip(theirs).for_each(|(sum, value)| *sum += value);
                }
                reading
            });
            self.0.push((
                begun.load(Ordering::Relaxed),
                reading.await.map_err(copilot_kit_core::Error::other)?,
            ));
        }
    }

    /// Prints the peak in each fifth of the run. The last may pass the two before it by a fifth.
    pub(crate) fn report(&self, total: usize) -> Result<()> {
        let mut growing = Vec::new();
        for (index, name) in NAMES.into_iter().enumerate() {
            let mut peaks = [0f64; 5];
            for (begun, reading) in &self.0 {
                let peak = &mut peaks[(begun * 5 / total).min(4)];
                *peak = peak.max(reading[index]);
            }
            println!("| {name} | {} |", peaks.map(|peak| format!("{peak:.0}")).join(" | "));
            growing.extend((peaks[4] > peaks[2].max(peaks[3]) * 1.2 + 2.0).then_some(name));
        }
        ensure(total < LEVEL_FROM || growing.is_empty(), || {
            format!("these do not level off: {growing:?}")
        })
    }
}

fn of_process(pid: u32) -> [f64; 3] {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let field = |name| {
        status
            .lines()
            .find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
    };
    let descriptors = std::fs::read_dir(format!("/proc/{pid}/fd")).map_or(0, Iterator::count);
    [field("VmRSS:").unwrap_or(0.0) / 1024.0, field("Threads:").unwrap_or(0.0), descriptors as f64]
}

fn bytes_in(path: &Path) -> u64 {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| bytes_in(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len().max(4096)),
    }
}
