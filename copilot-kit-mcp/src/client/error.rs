//! Why a request to a server failed.

use std::time::Duration;

use copilot_kit_core::Error;
use rmcp::ServiceError;
use rmcp::model::{ErrorCode, ErrorData, ServerResult};
use rmcp::service::ClientInitializeError;
use rmcp::transport::DynamicTransportError;
use rmcp::transport::streamable_http_client::StreamableHttpError;

/// How much of a server's own words an error quotes, in bytes.
const MAX_QUOTE: usize = 1000;

/// The cause of a failed request to an MCP server. [`Error::downcast_ref`] finds it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains it and its fields")]
pub enum McpError {
    #[error("{0}")]
    Unreachable(String),
    #[error("it refused the credential; check the key, token or headers")]
    Unauthorized,
    #[error("it forgot the session again at once")]
    SessionExpired,
    #[error("the connection was lost ({0}); the request may have run, so it was not repeated")]
    Lost(String),
    #[error("it was silent for {0:?}, so the request was cancelled; it may have run")]
    Silent(Duration),
    #[error("it answered with error {code}: {message}")]
    Rejected { code: i32, message: String },
    #[error("its answer cannot be used: {0}")]
    BadAnswer(String),
}

impl McpError {
    /// Whether the server surely did not get the request.
    pub(super) fn is_unsent(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::SessionExpired)
    }

    /// Whether this is how a server with no handshake answers one.
    pub(super) fn refuses_handshake(&self) -> bool {
        let codes = [ErrorCode::UNSUPPORTED_PROTOCOL_VERSION, ErrorCode::METHOD_NOT_FOUND];
        matches!(self, Self::Rejected { code, .. } if codes.contains(&ErrorCode(*code)))
    }

    pub(super) fn unexpected(result: &ServerResult) -> Self {
        Self::BadAnswer(match result {
            ServerResult::InputRequiredResult(_) => "it asks for input from the user".into(),
            _ => "it is not the result that MCP defines for the request".into(),
        })
    }

    pub(super) fn of(self, server: &str) -> Error {
        Error::unavailable(format!("the MCP server `{server}`"), self)
    }
}

impl From<ErrorData> for McpError {
    fn from(error: ErrorData) -> Self {
        Self::Rejected { code: error.code.0, message: error.message.into() }
    }
}

impl From<ServiceError> for McpError {
    fn from(error: ServiceError) -> Self {
        match error {
            ServiceError::McpError(error) => error.into(),
            ServiceError::TransportSend(error) => error.into(),
            ServiceError::TransportClosed => Self::Lost("it closed".into()),
            ServiceError::ResponseTooLarge { max_line_length: limit } => {
                Self::BadAnswer(format!("it is over the limit of {limit} bytes"))
            }
            other => Self::BadAnswer(other.to_string()),
        }
    }
}

impl From<ClientInitializeError> for McpError {
    fn from(error: ClientInitializeError) -> Self {
        match error {
            ClientInitializeError::JsonRpcError(error) => error.into(),
            ClientInitializeError::TransportError { error, .. } => match error.into() {
                Self::Lost(cause) => Self::Unreachable(cause),
                other => other,
            },
            ClientInitializeError::ConnectionClosed(_) => {
                Self::Unreachable("it ended before it answered".into())
            }
            other => Self::BadAnswer(quote(&other.to_string())),
        }
    }
}

impl From<DynamicTransportError> for McpError {
    fn from(DynamicTransportError { error, .. }: DynamicTransportError) -> Self {
        use StreamableHttpError as Http;
        let error = match error.downcast::<Http<reqwest::Error>>() {
            Ok(error) => *error,
            // A line that could not be written to a child was not read by it.
            Err(pipe) => return Self::Unreachable(pipe.to_string()),
        };
        match error {
            Http::SessionExpired => Self::SessionExpired,
            Http::AuthRequired(_) | Http::InsufficientScope(_) => Self::Unauthorized,
            Http::UnexpectedServerResponse(text) if text.starts_with("HTTP 401") => {
                Self::Unauthorized
            }
            Http::UnexpectedServerResponse(text) => Self::BadAnswer(quote(&text)),
            Http::Io(no_token) => Self::Unreachable(no_token.to_string()),
            Http::Client(error) if error.is_connect() => {
                Self::Unreachable(format!("cannot connect: {}", root_cause(&error)))
            }
            Http::Client(error) => Self::Lost(root_cause(&error)),
            Http::TransportChannelClosed => Self::Lost("it closed".into()),
            other => Self::BadAnswer(other.to_string()),
        }
    }
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

fn quote(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_QUOTE)].trim_end_matches([':', ' ', '\n']).into()
}
