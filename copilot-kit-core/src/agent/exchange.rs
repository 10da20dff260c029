//! One pass of the runtime's agent loop: from sending a message until the session is idle.

use std::collections::HashMap;
use std::time::Duration;

use tracing::Span;
use tracing::field::Empty;

use super::round::Round;
use super::turn::{Stop, Turn};
use crate::budget::estimate_tokens;
use crate::limiter::Admission;
use crate::runtime::Signal;
use crate::session::{Session, classify, render};
use crate::tool::DEFAULT_TIMEOUT;
use crate::{Error, ErrorKind, Limiter, Message, Result, Role, Usage};

/// The share of the model's window from which the history is compacted.
const FULL: f64 = 0.75;

#[derive(Default)]
struct Exchange {
    round: Round,
    admission: Option<Admission>,
    /// The model call that is under way.
    span: Option<Span>,
    /// Why the last model call ended.
    finish: String,
    is_throttled: bool,
    /// A failure that the runtime may yet get over.
    failure: Option<Error>,
    /// What the permission callback said, by call, since the runtime can ask twice.
    permissions: HashMap<String, bool>,
}

impl Turn {
    /// Runs the model on the turn's last message if that `is_unsent`, or else on the session as it is.
    pub(super) async fn exchange(
        &mut self,
        session: &mut Session,
        is_unsent: bool,
    ) -> Result<(), Stop> {
        let message = self.messages.last().filter(|_| is_unsent);
        session.holds.tokens +=
            message.map_or(0, |message| estimate_tokens(&render(message))) as u64;
        self.check_room(session)?;
        let mut exchange =
            Exchange { admission: self.admit(session).await?, ..Exchange::default() };
        let output = self.cx.overrides.output.as_ref();
        let sent = session
            .send(message, output.and_then(|it| it.response_format(self.blueprint.is_claude())))
            .await;
        sent.map_err(|error| {
            Stop::NotTaken(self.agent.0.copilot.explain(error, self.blueprint.provider.as_ref()))
        })?;
        let outcome = self.follow(session, &mut exchange).await;
        if let (Err(error), Some(span)) = (&outcome, &exchange.span) {
            error.record(span);
        }
        Ok(outcome?)
    }

    async fn follow(&mut self, session: &mut Session, exchange: &mut Exchange) -> Result<()> {
        loop {
            // The runtime's own tools can be quiet for as long as one of ours may take.
            let least = if self.has_open_calls() { DEFAULT_TIMEOUT } else { Duration::ZERO };
            let silence = self.agent.0.limits.silence.max(least);
            let is_waiting_for_tools = exchange.round.is_running();
            tokio::select! {
                signal = session.next() => match signal {
                    Signal::Idle => return self.conclude(exchange),
                    signal => self.on(signal, session, exchange).await?,
                },
                Some((call, outcome)) = exchange.round.next() => match outcome {
                    Err(error) if self.cx.is_stopped_by(&error) => {
                        // The other calls of the round still run, now without the runtime.
                        return std::mem::take(&mut exchange.round).finish(self).await.and(Err(error));
                    }
                    outcome => {
                        let result = self.add_outcome(&call, outcome).await?;
                        // With a response schema the runtime would ask the model again, terminal tool or not.
                        if self.cx.overrides.output.is_some() && self.ended_by().is_some() {
                            session.holds.truncated = true;
                            return std::mem::take(&mut exchange.round).finish(self).await;
                        }
                        session.holds.tokens += estimate_tokens(&result.text) as u64;
                        // Delivering the last result is what sets off the next model call.
                        if !self.has_open_own_calls() && self.ended_by().is_none() {
                            exchange.admission = self.admit(session).await?;
                        }
                        session.deliver(exchange.round.request_of(&call), &result).await?;
                    }
                },
                () = tokio::time::sleep(silence), if !is_waiting_for_tools => {
                    let reason = format!("the runtime was still waiting it out after {silence:?}");
                    return Err(if exchange.is_throttled { ErrorKind::RateLimited { reason } } else { ErrorKind::Silent(silence) }.into());
                }
            }
        }
    }

    async fn on(
        &mut self,
        signal: Signal,
        session: &mut Session,
        exchange: &mut Exchange,
    ) -> Result<()> {
        match signal {
            Signal::Received { event, prefix, suffix } => {
                session.holds.first_event.get_or_insert(event);
                if let Some(Message { role: Role::User | Role::Note, wire, .. }) =
                    self.messages.last_mut()
                {
                    (wire.prefix, wire.suffix) = (prefix, suffix);
                }
            }
            Signal::Sending { tokens, limit } => {
                (session.holds.tokens, session.holds.token_limit) = (tokens, Some(limit));
                self.check_room(session)?;
                exchange.span.get_or_insert_with(|| self.chat_span());
            }
            Signal::Text { id, delta } => {
                exchange.is_throttled = false;
                self.draft.text(id, delta, &self.cx);
            }
            Signal::Reasoning(delta) => self.draft.reasoning(delta, &self.cx),
            Signal::Retry { is_rate_limit } => {
                exchange.is_throttled = is_rate_limit;
                self.draft.restart(&self.cx);
            }
            Signal::Used { model, mut usage, finish } => {
                // Some providers report nothing, and a budget must run out all the same.
                if usage.total_tokens() == 0 {
                    usage = Usage::of_call(session.holds.tokens, self.draft.tokens());
                }
                session.holds.tokens += usage.output_tokens;
                self.account(exchange, &model, usage, finish)?;
            }
            Signal::Message(message) => self.add_reply(*message, exchange).await?,
            Signal::Call { request, call_id } => {
                if !exchange.round.start_requested(self, &call_id, &request) {
                    let refusal = Message::tool(call_id, "Not run: another call has the same id.");
                    session.deliver(&request, &Message { failed: true, ..refusal }).await?;
                }
            }
            Signal::Called(result) => {
                if !result.call_id.as_ref().is_some_and(|id| exchange.round.has_started(id)) {
                    self.add_result(*result).await?;
                }
            }
            Signal::Skill(text) => self.add_skill(&text),
            Signal::Permission { call_id, answer } => {
                if !exchange.permissions.contains_key(&call_id) {
                    exchange.permissions.insert(call_id.clone(), self.permits(&call_id).await);
                }
                _ = answer.send(exchange.permissions[&call_id]);
            }
            Signal::Truncated => session.holds.truncated = true,
            Signal::Failed(report)
                if exchange.finish == "length" && report.get("statusCode").is_none() =>
            {
                return Err(ErrorKind::CutOff { text: self.answer().into() }.into());
            }
            Signal::Failed(report) => {
                let error = classify(
                    &report,
                    self.blueprint.provider.as_ref(),
                    &self.agent.0.copilot.pool().environment,
                );
                if report["errorType"] != "model_call" {
                    return Err(error);
                }
                exchange.failure = Some(error);
            }
            Signal::Lost(error) => return Err(error),
            Signal::Alive | Signal::Idle => {}
        }
        Ok(())
    }

    fn account(
        &self,
        exchange: &mut Exchange,
        model: &str,
        usage: Usage,
        finish: String,
    ) -> Result<()> {
        self.cx.charge(model, usage);
        match (exchange.admission.take(), self.limiter()) {
            (Some(admission), _) => admission.settle(usage.total_tokens()),
            (None, Some(limiter)) => limiter.count(usage.total_tokens()),
            (None, None) => {}
        }
        if let Some(span) = exchange.span.take() {
            span.record("gen_ai.response.model", model)
                .record("gen_ai.response.finish_reasons", &finish)
                .record("gen_ai.usage.input_tokens", usage.input_tokens as i64)
                .record("gen_ai.usage.output_tokens", usage.output_tokens as i64);
        }
        (exchange.finish, exchange.is_throttled) = (finish, false);
        if exchange.finish == "content_filter" {
            Err(ErrorKind::ContentFiltered.into())
        } else {
            Ok(())
        }
    }

    async fn add_reply(&mut self, mut message: Message, exchange: &mut Exchange) -> Result<()> {
        (exchange.admission, exchange.failure) = (None, None);
        exchange.permissions.clear();
        let continued = self.draft.goes_on().then(|| self.messages.pop()).flatten();
        self.draft.arrived(
            &message.text,
            exchange.finish == "length" && message.calls.is_empty(),
            &self.cx,
        );
        message.text.insert_str(0, &continued.map(|first| first.text).unwrap_or_default());
        let has_calls = !message.calls.is_empty();
        self.messages.push(message.by(&self.agent.0.name));
        if has_calls && exchange.finish == "length" {
            return Err(ErrorKind::CutOff { text: self.answer().into() }.into());
        }
        if has_calls {
            self.draft.end(&self.cx);
            exchange.round = Round::begin(self).await?;
        }
        Ok(())
    }

    fn conclude(&mut self, exchange: &mut Exchange) -> Result<()> {
        let answer = self
            .messages
            .last()
            .filter(|last| last.role == Role::Assistant && last.calls.is_empty());
        match (exchange.failure.take(), answer) {
            (Some(failure), _) => Err(failure),
            (None, Some(answer)) if exchange.finish == "length" => {
                Err(ErrorKind::CutOff { text: answer.text.clone() }.into())
            }
            (None, None) if self.ended_by().is_none() => Err(ErrorKind::Model {
                status: None,
                reason: "the turn ended with no answer".into(),
            }
            .into()),
            _ => Ok(()),
        }
    }

    /// Stops short of a full window, while there is a history that could be compacted.
    fn check_room(&self, session: &Session) -> Result<()> {
        match session.holds.token_limit {
            Some(limit)
                if limit > 0
                    && session.holds.tokens as f64 > limit as f64 * FULL
                    && self.may_compact() =>
            {
                Err(ErrorKind::ContextFull { reason: format!("the limit is {limit} tokens") }
                    .into())
            }
            _ => Ok(()),
        }
    }

    /// Waits until a model call may start.
    async fn admit(&self, session: &Session) -> Result<Option<Admission>> {
        self.cx.check_budget()?;
        let Some(limiter) = self.limiter() else { return Ok(None) };
        let admission = limiter.admit(session.holds.tokens).await;
        self.cx.check_budget().map(|()| Some(admission))
    }

    fn limiter(&self) -> Option<&Limiter> {
        self.agent.0.limiter.as_ref().or(self.agent.0.copilot.limiter())
    }

    fn chat_span(&self) -> Span {
        let model = self.blueprint.model.as_deref();
        tracing::info_span!(
            "chat",
            otel.name = model.map_or("chat".into(), |model| format!("chat {model}")),
            otel.kind = "client",
            otel.status_code = Empty,
            gen_ai.operation.name = "chat",
            gen_ai.provider.name = self.blueprint.provider_name(),
            gen_ai.request.model = model,
            gen_ai.response.model = Empty,
            gen_ai.response.finish_reasons = Empty,
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
            "error.type" = Empty,
        )
    }
}
