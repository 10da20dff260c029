//! The kit's errors as HTTP responses.

use axum::response::{IntoResponse, Response};
use http::StatusCode;

use crate::Error;

/// So a handler can return the kit's [`Result`](crate::Result). The body is `{"error": "why"}`, with the
/// [public message](Error::public_message), and what that leaves out is logged.
///
/// | Status | Cause |
/// |---|---|
/// | 400, 404, 413 | The input is invalid, names something unknown, or is too large |
/// | 409 | It clashes with what is stored, or with a paused turn |
/// | 500 | The agent is misconfigured, or failed in another way |
/// | 502 | The model or its provider failed, or a turn reached a limit |
/// | 503 | The runtime or another service is down, or the server is stopping |
/// | 504 | Time ran out |
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let (status, message) = (status(&self), self.public_message());
        if status.is_server_error() || message != self.to_string() {
            tracing::warn!(code = self.code(), error = %self, "a request failed");
        }
        (status, axum::Json(serde_json::json!({ "error": message }))).into_response()
    }
}

fn status(error: &Error) -> StatusCode {
    use crate::ErrorKind::*;
    match error.kind() {
        Component { source, .. } => status(source),
        Invalid(_) => StatusCode::BAD_REQUEST,
        NotFound(_) => StatusCode::NOT_FOUND,
        TooLarge { .. } => StatusCode::PAYLOAD_TOO_LARGE,
        AlreadyExists(_) | Paused { .. } | NotPending { .. } | LeaseLost | Incompatible(_) => {
            StatusCode::CONFLICT
        }
        RuntimeNotFound { .. } | RuntimeGone | Runtime { .. } | Unavailable { .. } => {
            StatusCode::SERVICE_UNAVAILABLE
        }
        NoCredential | Cancelled | ShuttingDown => StatusCode::SERVICE_UNAVAILABLE,
        Silent(_) | TimedOut(_) => StatusCode::GATEWAY_TIMEOUT,
        Misconfigured { .. } | SlowReader | Other(_) => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::BAD_GATEWAY,
    }
}
