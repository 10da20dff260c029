//! The latest traces, kept in memory for the page's waterfall.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use examples_telemetry::SpanData;
use opentelemetry::trace::Status;
use parking_lot::Mutex;
use serde_json::{Value, json};

const MAX_RUNS: usize = 100;
/// Traces in which no agent or tool has ended yet. Most are plain requests, and never get one.
const MAX_OTHERS: usize = 500;
const MAX_SPANS: usize = 2000;

/// The traces of the last 100 runs. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Traces(Arc<Mutex<Kept>>);

#[derive(Debug, Default)]
struct Kept {
    runs: VecDeque<Trace>,
    others: VecDeque<Trace>,
}

type Trace = (String, Vec<Value>);

impl Traces {
    /// Keeps a span that has ended.
    pub fn record(&self, span: SpanData) {
        let id = span.span_context.trace_id().to_string();
        let is_run = span.attributes.iter().any(|it| it.key.as_str() == "gen_ai.operation.name");
        let Kept { runs, others } = &mut *self.0.lock();
        let take = |list: &mut VecDeque<Trace>| {
            list.remove(list.iter().position(|(known, _)| *known == id)?)
        };
        let run = take(runs);
        let is_run = is_run || run.is_some();
        let (id, mut spans) = run.or_else(|| take(others)).unwrap_or((id, Vec::new()));
        if spans.len() < MAX_SPANS {
            spans.push(show(span));
        }
        let (list, most) = if is_run { (runs, MAX_RUNS) } else { (others, MAX_OTHERS) };
        list.push_front((id, spans));
        list.truncate(most);
    }

    pub(super) fn spans(&self, id: &str) -> Option<Vec<Value>> {
        let kept = self.0.lock();
        kept.runs
            .iter()
            .chain(&kept.others)
            .find(|(known, _)| known == id)
            .map(|(_, spans)| spans.clone())
    }

    /// Each run as its outermost span and its tokens, newest first.
    pub(super) fn runs(&self) -> Value {
        let summary = |(id, spans): &Trace| {
            let root =
                spans.iter().min_by_key(|span| span["start"].as_u64()).unwrap_or(&Value::Null);
            let tokens =
                spans.iter().filter(|span| span["attributes"]["gen_ai.operation.name"] == "chat");
            let tokens = tokens.flat_map(|span| {
                ["input", "output"].map(|way| {
                    span["attributes"][format!("gen_ai.usage.{way}_tokens")]
                        .as_str()?
                        .parse::<u64>()
                        .ok()
                })
            });
            json!({
                "id": id, "name": root["name"], "start": root["start"], "end": root["end"],
                "failed": spans.iter().any(|span| span["failed"] == true), "tokens": tokens.flatten().sum::<u64>(),
            })
        };
        self.0.lock().runs.iter().map(summary).collect()
    }
}

fn show(span: SpanData) -> Value {
    let micros =
        |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
    let attributes = span.attributes.iter().map(|it| (it.key.as_str(), it.value.as_str()));
    json!({
        "id": span.span_context.span_id().to_string(), "parent": span.parent_span_id.to_string(),
        "name": span.name, "start": micros(span.start_time), "end": micros(span.end_time),
        "failed": matches!(span.status, Status::Error { .. }), "attributes": Value::from_iter(attributes),
    })
}
