//! A run for a client: its events go through a protocol's mapping, to the wire and the store.

use std::time::Duration;

use copilot_kit_core::store::Change;
use copilot_kit_core::{Error, Input, Result, Run};
use futures::{Stream, StreamExt, stream};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::runs::Ticket;
use super::script::{Line, Outcome, Script};
use super::visit::Visit;
use super::work::Claim;

/// The most events that are mapped, sent and logged together.
const BATCH: usize = 256;
/// A client that reads nothing for this long counts as gone.
const STALL: Duration = Duration::from_secs(60);

/// How a protocol tells of a run. A frame is the JSON of one of its events.
pub(super) trait Mapping: Send + 'static {
    fn map(&mut self, line: Line);

    /// Ends all that is open, and returns what is to be stored.
    fn close(&mut self, outcome: Outcome) -> impl Future<Output = Result<Change>> + Send;

    /// Adds the last frame, now that it is known whether the run was stored.
    fn finish(&mut self, stored: Result<()>);

    /// The frames since the last call.
    fn frames(&mut self) -> Vec<String>;
}

pub(super) struct Job<M> {
    visit: Visit,
    mapping: M,
    script: Script,
    /// Makes the run known to every replica.
    claim: Option<Claim>,
    reader: Option<mpsc::Sender<Vec<String>>>,
    /// The frames that the reader has had no room for.
    unsent: Vec<String>,
    /// Cancelled when the client hangs up or cancels.
    called_off: CancellationToken,
    _ticket: Ticket,
}

impl<M: Mapping> Job<M> {
    /// `asked` is the run's input. If it `is_quiet`, the mapping is shown no text but the answer.
    pub(super) fn new(
        visit: Visit,
        ticket: Ticket,
        mapping: M,
        asked: Input,
        is_quiet: bool,
    ) -> Self {
        let (script, called_off) =
            (Script::new(asked.into_message(), is_quiet), CancellationToken::new());
        let (claim, reader, unsent) = Default::default();
        Self { visit, mapping, script, claim, reader, unsent, called_off, _ticket: ticket }
    }

    pub(super) fn claimed(self, claim: Claim) -> Self {
        Self { called_off: claim.cancellation(), claim: Some(claim), ..self }
    }

    /// Runs it whether or not anyone listens.
    pub(super) fn detach(self, run: Run) -> JoinHandle<M> {
        tokio::spawn(self.drive(run).in_current_span())
    }

    /// Runs it to its end, unless this future is dropped first.
    pub(super) async fn wait(self, run: Run) -> Result<M> {
        let _hang_up = self.called_off.clone().drop_guard();
        self.detach(run).await.map_err(Error::other)
    }

    /// Runs it for as long as its frames are read.
    pub(super) fn stream(mut self, run: Run) -> impl Stream<Item = String> + use<M> {
        let (reader, mut batches) = mpsc::channel(4);
        self.reader = Some(reader);
        let hang_up = self.called_off.clone().drop_guard();
        self.detach(run);
        let batches = stream::poll_fn(move |cx| {
            let _held = &hang_up;
            batches.poll_recv(cx)
        });
        batches.flat_map(stream::iter)
    }

    async fn drive(mut self, run: Run) -> M {
        let run = run.values(std::mem::take(&mut self.visit.values)).cancellation(&self.called_off);
        let outcome = self.follow(run).await;
        let change = self.mapping.close(outcome).await;
        let mut frames = self.mapping.frames();
        let stored = match (change, self.claim.take()) {
            (Ok(change), Some(claim)) => claim.release(&frames, change).await,
            (Ok(change), None) => self.store(change).await,
            (Err(error), _) => Err(error),
        };
        self.mapping.finish(stored);
        frames.extend(self.mapping.frames());
        self.unsent.extend(frames);
        self.send().await;
        self.mapping
    }

    async fn follow(&mut self, run: Run) -> Outcome {
        let mut batches = run.stream().ready_chunks(BATCH);
        let mut log_failure = None;
        loop {
            let frames = self.mapping.frames();
            let logging = self.claim.as_ref().and_then(|claim| claim.to_log(&frames));
            self.unsent.extend(frames);
            // A run that is called off frees its conversation first, and waits for its reader later.
            self.called_off.clone().run_until_cancelled(self.send()).await;
            if let (Some(claim), Some(change), None) = (&self.claim, logging, &log_failure)
                && let Err(error) = claim.log(change).await
            {
                // A replay must have no gap, so the run stops here.
                self.called_off.cancel();
                log_failure = Some(error);
            }
            let batch = batches.next().await;
            for item in batch.unwrap_or_else(|| vec![Err(Error::other("the run had no end"))]) {
                let item = item.map_err(|error| log_failure.take().unwrap_or(error));
                let map = &mut |line| self.mapping.map(line);
                if let Some(outcome) = self.script.take(item, self.called_off.is_cancelled(), map) {
                    return outcome;
                }
            }
        }
    }

    /// Waits for a slow reader. Meanwhile the run's own queue merges its deltas, up to its cap.
    async fn send(&mut self) {
        let Some(reader) = self.reader.as_ref().filter(|_| !self.unsent.is_empty()) else {
            return self.unsent.clear();
        };
        if let Ok(Ok(room)) = tokio::time::timeout(STALL, reader.reserve()).await {
            return room.send(std::mem::take(&mut self.unsent));
        }
        self.reader = None;
        self.called_off.cancel();
    }

    async fn store(&mut self, change: Change) -> Result<()> {
        if change.writes.is_empty() || self.visit.store.apply(change).await? {
            return Ok(());
        }
        Err(Error::invalid("nothing was stored: the id is taken, or the caller was forgotten"))
    }
}
