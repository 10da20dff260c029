//! Why a request to a server failed.

use std::time::Duration;

use copilot_kit_core::{Error, ErrorKind};
use rmcp::ServiceError;
use rmcp::model::{ErrorCode, ErrorData, ServerResult};
use rmcp::service::ClientInitializeError;
use rmcp::transport::DynamicTransportError;
use rmcp::transport::streamable_http_client::StreamableHttpError;

/// How much of a server's own words an error quotes, in characters.
const MAX_QUOTE: usize = 1000;

/// The cause of a failed request to an MCP server. [`Error::downcast_ref`] finds it.
///
/// HTTP 401 and 403 are [`ErrorKind::CredentialRefused`] instead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains it and its fields")]
pub enum McpError {
    #[error("{0}")]
    Unreachable(String),
    #[error("it answered with HTTP {status}{}{message}", if message.is_empty() { "" } else { ": " })]
    Http { status: u16, message: String },
    #[error("it forgot the session again at once")]
    SessionExpired,
    #[error("the connection was lost ({0}); the request may have run, so it was not repeated")]
    Lost(String),
    #[error("it was silent for {0:?}, so the request was cancelled; it may have run")]
    Silent(Duration),
    #[error("it answered with error {code}: {message:.MAX_QUOTE$}")]
    Rejected { code: i32, message: String },
    #[error("its answer cannot be used: {0}")]
    BadAnswer(String),
}

impl McpError {
    /// Whether the server surely did not get the request.
    pub(super) fn is_unsent(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::SessionExpired)
    }

    pub(super) fn is_unknown_method(&self) -> bool {
        self.has_code(&[ErrorCode::METHOD_NOT_FOUND])
    }

    /// Whether this is how a server with no handshake answers one.
    pub(super) fn refuses_handshake(&self) -> bool {
        self.has_code(&[ErrorCode::UNSUPPORTED_PROTOCOL_VERSION, ErrorCode::METHOD_NOT_FOUND])
    }

    /// Many servers answer a session that they forgot with 400 and any error code, not with 404.
    pub(super) fn may_mean_no_session(&self) -> bool {
        matches!(self, Self::Http { status: 400, .. } | Self::Rejected { .. })
            && !self.is_unknown_method()
    }

    fn has_code(&self, codes: &[ErrorCode]) -> bool {
        matches!(self, Self::Rejected { code, .. } if codes.contains(&ErrorCode(*code)))
    }

    fn http(status: u16, body: &str) -> Self {
        // The usual pages for these repeat the URL, which can hold a key.
        let message = match status {
            300..400 => "only 307 and 308 on the same host are followed".into(),
            404 | 405 => "check that the URL is that of a Streamable HTTP endpoint".into(),
            _ => quote(body),
        };
        Self::Http { status, message }
    }

    pub(super) fn unexpected(result: &ServerResult) -> Self {
        Self::BadAnswer(match result {
            ServerResult::InputRequiredResult(_) => "it asks for input from the user".into(),
            _ => "it is not the result that MCP defines for the request".into(),
        })
    }

    /// A server is "unavailable" only if the same request may well be sent again.
    pub(super) fn of(self, server: &str, is_call: bool) -> Error {
        let name = format!("the MCP server `{server}`");
        let is_wrong = self.has_code(&[
            ErrorCode::METHOD_NOT_FOUND,
            ErrorCode::INVALID_PARAMS,
            ErrorCode::RESOURCE_NOT_FOUND,
        ]);
        match self {
            Self::Http { status: 401 | 403, .. } => {
                ErrorKind::CredentialRefused { reason: format!("{name}: {self}") }.into()
            }
            _ if is_wrong || (is_call && !self.is_unsent()) => {
                ErrorKind::Component { name, source: Error::other(self) }.into()
            }
            _ => Error::unavailable(name, self),
        }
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
            Http::AuthRequired(_) => Self::http(401, ""),
            Http::InsufficientScope(_) => Self::http(403, ""),
            Http::HttpStatus(error) => Self::http(error.status, ""),
            Http::UnexpectedServerResponse(text) => match status_and_body(&text) {
                Some((status, body)) => Self::http(status, body),
                None => Self::BadAnswer(quote(&text)),
            },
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

/// `rmcp` reports most statuses only in words: `HTTP 404 Not Found: the body`.
fn status_and_body(text: &str) -> Option<(u16, &str)> {
    let (status, body) = text.strip_prefix("HTTP ")?.split_once(": ")?;
    Some((status.get(..3)?.parse().ok()?, body))
}

fn quote(text: &str) -> String {
    format!("{:.MAX_QUOTE$}", text.trim())
}
