//! JSON-RPC, and A2A's error codes.

use axum::http::StatusCode;
use copilot_kit_core::Error;
use serde::{Deserialize, Serialize};

use crate::serve::fault::Fault;

pub(super) const PARSE: i32 = -32700;
pub(super) const INVALID_REQUEST: i32 = -32600;
pub(super) const NO_METHOD: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;
const INTERNAL: i32 = -32603;
const NO_TASK: i32 = -32001;
pub(super) const NOT_CANCELABLE: i32 = -32002;
const NO_PUSH: i32 = -32003;
pub(super) const UNSUPPORTED: i32 = -32004;
pub(super) const CONTENT_TYPE: i32 = -32005;
pub(super) const NO_EXTENDED_CARD: i32 = -32007;
pub(super) const VERSION: i32 = -32009;

#[derive(Serialize, Deserialize)]
pub(super) struct Failure {
    pub(super) code: i32,
    pub(super) message: String,
    /// A server that is busy or stopping says so in HTTP too, for load balancers.
    #[serde(skip)]
    pub(super) status: StatusCode,
}

impl Failure {
    pub(super) fn new(code: i32, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), status: StatusCode::OK }
    }

    pub(super) fn no_push() -> Self {
        Self::new(NO_PUSH, "push notifications are not offered")
    }
}

impl From<Fault> for Failure {
    fn from(Fault { status, message, .. }: Fault) -> Self {
        match status {
            StatusCode::NOT_FOUND => Self::new(NO_TASK, message),
            StatusCode::BAD_REQUEST => Self::new(INVALID_PARAMS, message),
            status => Self { code: INTERNAL, message, status },
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Fault::from(error).into()
    }
}
