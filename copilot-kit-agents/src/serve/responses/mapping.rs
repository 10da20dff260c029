//! A response in the making, and how each ending of its run is reported and stored.

use axum::Json;
use axum::response::{IntoResponse, Response};
use copilot_kit_core::store::Change;
use copilot_kit_core::{Need, Request, Result, Usage};
use serde_json::{Value, json};

use super::output::Writer;
use super::stored::{Stored, leave, member};
use crate::serve::fault::Fault;
use crate::serve::job::Mapping;
use crate::serve::place::Place;
use crate::serve::record::{Thread, put};
use crate::serve::script::{Ending, Line, Outcome};
use crate::serve::visit::Visit;
use crate::serve::work::Work;

pub(super) struct Answering {
    pub(super) visit: Visit,
    pub(super) id: String,
    /// Whether the client has the id before the run ends.
    pub(super) is_id_known: bool,
    pub(super) stored: Stored,
    /// From before the run, which a slow client can be far behind.
    pub(super) fence: Change,
    /// Where the run started.
    pub(super) start: Place,
    /// The named conversation, if it is in one.
    pub(super) thread: Option<Thread<Place>>,
    pub(super) writer: Writer,
    pub(super) fault: Option<Fault>,
}

impl Answering {
    /// The reply to a request that waited for the end.
    pub(super) fn into_reply(self) -> Response {
        let Some(fault) = self.fault else { return Json(self.stored.response).into_response() };
        // OpenAI's clients try again by themselves, which would run the tools twice.
        (self.writer.has_acted.then_some([("x-should-retry", "false")]), fault).into_response()
    }

    fn fail(&mut self, fault: Fault) {
        self.stored.fail(fault.code, &fault.message);
        self.fault = Some(fault);
    }

    fn end(&mut self, status: &str, reason: Option<&str>) {
        let response = &mut self.stored.response;
        response["status"] = status.into();
        response["incomplete_details"] = reason.map(|it| json!({ "reason": it })).into();
        response["completed_at"] =
            (status == "completed").then(|| jiff::Timestamp::now().as_second()).into();
    }

    fn pause(&mut self, requests: &[Request]) {
        let is_stateless = self.stored.response["store"] == false && self.thread.is_none();
        let needs_state =
            |it: &Request| matches!(it.need, Need::Approval { .. } | Need::Input { .. });
        if is_stateless && requests.iter().any(needs_state) {
            return self
                .fail(Fault::at("store", "the run waits for a person, so it must be stored"));
        }
        requests.iter().for_each(|request| self.writer.ask(request));
        let needs_consent = requests.iter().any(|it| matches!(it.need, Need::Consent { .. }));
        self.end(if needs_consent { "incomplete" } else { "completed" }, None);
    }

    fn report(&mut self, outcome: &Outcome) {
        if let Ending::Done { reply, message: Some(message) } = &outcome.ending {
            self.writer.answer(message, &reply.citations);
        }
        self.writer.close_all();
        match &outcome.ending {
            Ending::Done { .. } => self.end("completed", None),
            Ending::Paused(requests) => self.pause(requests),
            Ending::CutOff => self.end("incomplete", Some("max_output_tokens")),
            Ending::Failed(fault) if fault.code == "content_filtered" => {
                self.end("incomplete", Some("content_filter"))
            }
            Ending::Failed(fault) => self.fail(fault.clone()),
            Ending::Cancelled => {
                self.writer.items.clear();
                self.stored.cancel();
            }
        }
        let response = &mut self.stored.response;
        response["output"] = std::mem::take(&mut self.writer.items).into();
        response["usage"] = usage(outcome.usage);
        if let Some(model) = &outcome.model {
            response["model"] = model.as_str().into();
        }
    }
}

impl Mapping for Answering {
    fn map(&mut self, line: Line) {
        self.writer.map(line);
    }

    async fn close(&mut self, outcome: Outcome) -> Result<Change> {
        self.report(&outcome);
        let (visit, mut place) = (&self.visit, self.start.after(&outcome));
        if let Some(mut thread) = self.thread.take() {
            thread.value = place.clone();
            thread.release(Change::new().put(member(visit, &place, "named"), "", None)).await?;
        }
        if self.stored.response["store"] == false {
            return Ok(Change::new());
        }
        // No one could ever read it or delete it, and it would keep its conversation for good.
        if !self.is_id_known
            && (self.fault.is_some() || matches!(outcome.ending, Ending::Cancelled))
        {
            return leave(visit, &place, &self.id, Change::new()).await.map(|()| Change::new());
        }
        if matches!(outcome.ending, Ending::Failed(_) | Ending::Cancelled) {
            place = self.start.followed_by(&outcome.messages);
        }
        let key = visit.key(Stored::KIND, &self.id);
        let mut change = self.fence.clone().put(member(visit, &place, &self.id), "", None);
        if self.stored.response["background"] != true {
            change = change.expect(key.clone(), None);
        }
        self.stored.place = place;
        put(change, key, &self.stored)
    }

    fn finish(&mut self, stored: Result<()>) {
        if let Err(error) = stored {
            self.fail(error.into());
        }
        self.writer.frames.extend(self.stored.last_frames(self.writer.sequence));
    }

    fn frames(&mut self) -> Vec<String> {
        std::mem::take(&mut self.writer.frames)
    }
}

fn usage(usage: Usage) -> Value {
    json!({
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens(),
        "input_tokens_details": { "cached_tokens": usage.cached_tokens },
        "output_tokens_details": { "reasoning_tokens": usage.reasoning_tokens },
    })
}
