//! The message that the model is writing, as the stream's reader sees it.

use crate::{Context, EventKind};

/// Sees to it that the deltas of each message that is not discarded join to its text, once.
#[derive(Default)]
pub(super) struct Draft {
    /// Our id for it, from its first delta on.
    id: Option<String>,
    /// The runtime's id for the part that is arriving.
    part: String,
    /// What was streamed of that part.
    text: String,
    /// The parts before it, when the model hit its output limit and was asked to go on.
    earlier: String,
    is_whole: bool,
}

impl Draft {
    pub(super) fn text(&mut self, part: String, delta: String, cx: &Context) {
        self.end_if_whole(cx);
        if !self.text.is_empty() && part != self.part {
            self.restart(cx);
        }
        self.part = part;
        self.text += &delta;
        self.emit_text(delta, cx);
    }

    pub(super) fn reasoning(&mut self, delta: String, cx: &Context) {
        self.end_if_whole(cx);
        cx.emit(EventKind::Reasoning { message: self.id(), delta });
    }

    /// The model's stream broke, and it starts the part again.
    pub(super) fn restart(&mut self, cx: &Context) {
        self.end_if_whole(cx);
        let earlier = std::mem::take(&mut self.earlier);
        self.discard(cx);
        self.emit_text(earlier.clone(), cx);
        self.earlier = earlier;
    }

    /// The part has arrived as `text`. Streams whatever of it the deltas left out.
    pub(super) fn arrived(&mut self, text: &str, goes_on: bool, cx: &Context) {
        self.end_if_whole(cx);
        match text.strip_prefix(&self.text) {
            Some(rest) => self.emit_text(rest.into(), cx),
            None if text.trim() == self.text.trim() => {}
            None => {
                self.restart(cx);
                self.emit_text(text.into(), cx);
            }
        }
        self.text.clear();
        self.earlier += text;
        self.is_whole = !goes_on;
    }

    /// An estimate of the part that is arriving.
    pub(super) fn tokens(&self) -> u64 {
        crate::budget::estimate_tokens(&self.text) as u64
    }

    /// Whether the next part continues a message.
    pub(super) fn goes_on(&self) -> bool {
        !self.is_whole && !self.earlier.is_empty()
    }

    pub(super) fn end(&mut self, cx: &Context) {
        std::mem::take(self)
            .id
            .into_iter()
            .for_each(|message| cx.emit(EventKind::MessageEnd { message }));
    }

    pub(super) fn discard(&mut self, cx: &Context) {
        std::mem::take(self)
            .id
            .into_iter()
            .for_each(|message| cx.emit(EventKind::Discarded { message }));
    }

    /// A whole message stays open until something follows it, since a check may still discard it.
    fn end_if_whole(&mut self, cx: &Context) {
        if self.is_whole {
            self.end(cx);
        }
    }

    fn emit_text(&mut self, delta: String, cx: &Context) {
        if !delta.is_empty() && cx.listener.is_some() {
            cx.emit(EventKind::Text { message: self.id(), delta });
        }
    }

    fn id(&mut self) -> String {
        self.id.get_or_insert_with(crate::random_id).clone()
    }
}
