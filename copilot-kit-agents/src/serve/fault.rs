//! An error as a client is told it.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use copilot_kit_core::{Advice, Error, ErrorKind};
use serde_json::json;

#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub(super) status: StatusCode,
    pub(super) code: &'static str,
    pub(super) message: String,
    /// The field of the request that is the cause.
    pub(super) param: Option<String>,
}

impl Fault {
    pub(super) fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into(), param: None }
    }

    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid", message)
    }

    /// A fault in the field `param`.
    pub(super) fn at(param: impl Into<String>, why: impl std::fmt::Display) -> Self {
        let param = param.into();
        let fault = Self::invalid(format!("`{param}`: {why}"));
        Self { param: Some(param), ..fault }
    }
}

impl From<&Error> for Fault {
    fn from(error: &Error) -> Self {
        use ErrorKind::*;
        let status = match (error.kind(), error.advice()) {
            (Invalid(_) | TooLarge { .. } | ContextFull { .. }, _) => StatusCode::BAD_REQUEST,
            (NotPending { .. } | Paused { .. } | AlreadyExists(_), _) => StatusCode::BAD_REQUEST,
            (NotFound(_), _) => StatusCode::NOT_FOUND,
            (RateLimited { .. } | QuotaSpent { .. } | BudgetSpent, _) => {
                StatusCode::TOO_MANY_REQUESTS
            }
            (ShuttingDown | Cancelled, _) | (_, Advice::Retry(_)) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let message = error.public_message();
        if status.is_server_error() || message != error.to_string() {
            tracing::warn!(code = error.code(), %error, "a request failed");
        }
        Self::new(status, error.code(), message)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::from(&error)
    }
}

impl From<ErrorKind> for Fault {
    fn from(kind: ErrorKind) -> Self {
        Error::from(kind).into()
    }
}

impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        let Self { status, code, message, param } = self;
        let kind = if status.is_server_error() { "server_error" } else { "invalid_request_error" };
        let error = json!({ "type": kind, "code": code, "message": message, "param": param });
        (status, Json(json!({ "error": error }))).into_response()
    }
}
