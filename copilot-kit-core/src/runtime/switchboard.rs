//! Hands each of the runtime's events to the turn that waits for it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::relay::Notification;
use super::signal::{self, Signal};
use crate::ErrorKind;

/// The sessions that a turn listens to, by id. An idle session takes no room here.
#[derive(Clone, Default)]
pub(crate) struct Switchboard(Arc<Mutex<HashMap<String, Line>>>);

struct Line {
    signals: mpsc::UnboundedSender<Signal>,
    /// The SDK answers for this session too, and so must see its events.
    is_shared: bool,
}

impl Switchboard {
    pub(super) fn listen(
        &self,
        session: &str,
        is_shared: bool,
        gone: CancellationToken,
    ) -> Signals {
        let (signals, receiver) = mpsc::unbounded_channel();
        self.0.lock().insert(session.into(), Line { signals, is_shared });
        Signals { receiver, gone, session: session.into(), board: self.clone() }
    }

    pub(crate) fn send(&self, session: &str, signal: Signal) {
        if let Some(line) = self.0.lock().get(session) {
            _ = line.signals.send(signal);
        }
    }

    /// Passes on the event in `frame`, if it holds one. Returns whether the SDK is to get the frame.
    pub(super) fn route(&self, frame: &[u8]) -> bool {
        let Ok(Notification { params }) = serde_json::from_slice(frame) else { return true };
        let lines = self.0.lock();
        let Some(line) = lines.get(&*params.session_id) else { return true };
        _ = signal::parse(params.event).map(|signal| line.signals.send(signal));
        line.is_shared
    }
}

/// What happens in one session, for as long as this is held.
pub(crate) struct Signals {
    receiver: mpsc::UnboundedReceiver<Signal>,
    gone: CancellationToken,
    session: String,
    board: Switchboard,
}

impl Signals {
    pub(crate) async fn next(&mut self) -> Signal {
        tokio::select! {
            biased;
            Some(signal) = self.receiver.recv() => signal,
            () = self.gone.cancelled() => Signal::Lost(ErrorKind::RuntimeGone.into()),
        }
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        self.board.0.lock().remove(&self.session);
    }
}
