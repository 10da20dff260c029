//! `/api/stream`: a reply's text as server-sent events.

use std::convert::Infallible;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::header::{CACHE_CONTROL, CONNECTION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use copilot_kit_core::prelude::*;
use futures::{future, stream};

use super::{Chat, Setup};
use crate::http::{Query, created, time};
use crate::sessions::{Session, Sessions};

pub(super) fn routes() -> Router<Chat> {
    Router::new().route("/sessions", post(create)).route("/{id}", get(respond))
}

async fn create(State(chat): State<Chat>, Query(query): Query) -> Result<Response> {
    let session = Session::asked(&query, Setup::Plain)?;
    Sessions(&chat).create(&session).await?;
    let (id, model) = (session.id, session.model.unwrap_or(chat.host.model));
    let body = json!({ "sessionId": id, "model": model, "streaming": true, "createdAt": time(session.created) });
    Ok(created(format!("/api/stream/{id}"), body))
}

async fn respond(
    State(chat): State<Chat>,
    Path(id): Path<String>,
    Query(query): Query,
) -> Result<Response> {
    let (prompt, mut framer) = (query.required("prompt")?, Framer::default());
    let events = Sessions(&chat).turn(&Sessions(&chat).get(&id).await?, prompt).stream();
    let mut frames =
        events.try_filter_map(move |event| future::ready(framer.frame(event.kind))).boxed();
    // Until the first frame, a failure can still be the response's status.
    let first = frames.try_next().await?;
    let rest = stream::unfold(Some(frames), |frames| async {
        let mut frames = frames?;
        Some(match frames.next().await? {
            Ok(frame) => (frame, Some(frames)),
            Err(error) => {
                (format!("event: error\ndata: {}\n\n", json!({ "error": error.to_string() })), None)
            }
        })
    });
    let headers = [
        (CONTENT_TYPE, "text/event-stream"),
        (CACHE_CONTROL, "no-cache"),
        (CONNECTION, "keep-alive"),
    ];
    Ok((headers, Body::from_stream(stream::iter(first).chain(rest).map(Ok::<_, Infallible>)))
        .into_response())
}

#[derive(Default)]
struct Framer {
    /// The message that text was last sent of.
    sent: Option<String>,
    /// A CRLF can be cut between two deltas.
    is_after_cr: bool,
}

impl Framer {
    fn frame(&mut self, event: EventKind) -> Result<Option<String>> {
        let frames = match event {
            EventKind::Text { message, delta } if !delta.is_empty() => {
                self.sent = Some(message);
                self.text(&delta)
            }
            EventKind::Discarded { message } if self.sent.as_ref() == Some(&message) => {
                let reason = "its reply broke off after a part was sent".into();
                return Err(ErrorKind::Model { status: None, reason }.into());
            }
            EventKind::Paused { requests, .. } => return Err(ErrorKind::Paused { requests }.into()),
            EventKind::Done { reply } => {
                self.text(if self.sent.is_none() { &reply.text } else { "" }) + "data: [DONE]\n\n"
            }
            _ => String::new(),
        };
        Ok(Some(frames).filter(|frames| !frames.is_empty()))
    }

    /// One event with a `data:` line for each line, or more where a line could pass for the end.
    fn text(&mut self, delta: &str) -> String {
        let rest = delta.strip_prefix('\n').filter(|_| self.is_after_cr).unwrap_or(delta);
        self.is_after_cr = delta.ends_with('\r');
        if rest.is_empty() {
            return String::new();
        }
        let lines = rest.replace("\r\n", "\n").replace('\r', "\n").replace('\n', "\ndata: ");
        format!("data: {}\n\n", lines.replace("[DONE]", "[DONE\n\ndata: ]"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_reply_with_no_deltas_is_one_event() {
        let done = EventKind::Done { reply: Box::new(Reply::new("a\nb")) };
        let frames = Framer::default().frame(done).unwrap();
        assert_eq!(frames.unwrap(), "data: a\ndata: b\n\ndata: [DONE]\n\n");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_parser_gets_the_text_back(deltas in prop::collection::vec(r"(\[DONE\]|data: |[ a:é\r\n]){1,5}", 1..8)) {
            let mut framer = Framer::default();
            let wire = String::from_iter(deltas.iter().map(|delta| framer.text(delta)));
            let data = |event: &str| Vec::from_iter(event.split('\n').map(|line| line.strip_prefix("data: ").unwrap())).join("\n");
            let read = String::from_iter(wire.split_terminator("\n\n").map(data));
            prop_assert_eq!(read, deltas.concat().replace("\r\n", "\n").replace('\r', "\n"));
            prop_assert!(!wire.contains("[DONE]") && !wire.contains('\r'));
        }
    }
}
