//! The way from the runtime's output to the switchboard and the SDK's reader.

use std::borrow::Cow;
use std::io;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio_util::sync::CancellationToken;

use super::Switchboard;

/// The SDK's reader must yield whenever it has read this much. On one thread, its router then
/// runs before the next read, and so never falls behind and drops events.
const PACE_BYTES: usize = 8 << 10;

/// Starts relaying `output`, and cancels `gone` when the runtime or the SDK hangs up.
pub(super) fn relay(
    output: impl AsyncRead + Unpin + Send + 'static,
    switchboard: Switchboard,
    gone: CancellationToken,
) -> DuplexStream {
    let (to_sdk, paced) = tokio::io::duplex(PACE_BYTES);
    tokio::spawn(async move {
        let _gone_at_the_end = gone.drop_guard();
        copy_frames(BufReader::with_capacity(64 << 10, output), &switchboard, to_sdk).await
    });
    paced
}

async fn copy_frames(
    mut output: BufReader<impl AsyncRead + Unpin>,
    switchboard: &Switchboard,
    mut to_sdk: DuplexStream,
) -> io::Result<()> {
    let (mut header, mut length) = (String::new(), 0);
    while output.read_line(&mut header).await? > 0 {
        if let Some(value) = header.strip_prefix("Content-Length:") {
            length = value.trim().parse().map_err(io::Error::other)?;
        } else if header.trim().is_empty() {
            let mut body = vec![0; length];
            output.read_exact(&mut body).await?;
            if let Some(body) = vet(body).filter(|body| switchboard.route(body)) {
                to_sdk
                    .write_all(format!("Content-Length: {}\r\n\r\n", body.len()).as_bytes())
                    .await?;
                to_sdk.write_all(&body).await?;
            }
        }
        header.clear();
    }
    Ok(())
}

#[derive(Deserialize)]
pub(super) struct Notification<'a> {
    #[serde(borrow)]
    pub(super) params: Params<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Params<'a> {
    #[serde(borrow)]
    pub(super) session_id: Cow<'a, str>,
    pub(super) event: Event<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Event<'a> {
    #[serde(borrow)]
    pub(super) id: Cow<'a, str>,
    #[serde(borrow)]
    timestamp: Cow<'a, str>,
    #[serde(borrow)]
    pub(super) r#type: Cow<'a, str>,
    pub(super) agent_id: Option<String>,
    pub(super) data: &'a RawValue,
}

/// Stops two kinds of event: the copy of the whole history that follows every turn, and one that
/// nests too deep for the SDK, which would answer it by closing the connection of every session.
fn vet(body: Vec<u8>) -> Option<Vec<u8>> {
    if body.iter().filter(|byte| matches!(byte, b'{' | b'[')).count() < 100 {
        return Some(body);
    }
    let Ok(Notification { params: Params { session_id, event } }) = serde_json::from_slice(&body)
    else {
        return Some(body);
    };
    if event.r#type == "model.messages_snapshot" {
        return None;
    }
    if !serde_json::from_slice::<Value>(&body)
        .is_err_and(|fault| fault.to_string().contains("recursion limit"))
    {
        return Some(body);
    }
    let data = json!({ "errorType": "query", "statusCode": 400, "message": "its tool arguments nest too deep" });
    let event = json!({ "id": event.id, "timestamp": event.timestamp, "type": "session.error", "data": data });
    let params = json!({ "sessionId": session_id, "event": event });
    serde_json::to_vec(&json!({ "jsonrpc": "2.0", "method": "session.event", "params": params }))
        .ok()
}
