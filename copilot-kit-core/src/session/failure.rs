//! From the runtime's report of a failure to a typed error.

use serde_json::Value;

use crate::runtime::Environment;
use crate::{Error, ErrorKind, Provider};

/// Types the data of a `session.error`, or of any failure that has only a `message`.
pub(crate) fn classify(
    report: &Value,
    provider: Option<&Provider>,
    environment: &Environment,
) -> Error {
    let text = |field: &str| report[field].as_str().unwrap_or("");
    let reason =
        provider.map_or(text("message").to_owned(), |provider| provider.redact(text("message")));
    let reason = Vec::from_iter(reason.split_whitespace()).join(" ");
    let status = report["statusCode"].as_u64().and_then(|status| u16::try_from(status).ok());
    let codes = ["errorType", "errorCode", "providerErrorCode", "providerErrorType"].map(text);
    let has_code = |wanted: &[&str]| codes.iter().any(|code| wanted.contains(code));
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| reason.contains(phrase));

    let kind = if says(&["No GitHub OAuth token", "Not authenticated"]) {
        no_login(environment)
    } else if has_code(&["quota", "insufficient_quota", "quota_exceeded"])
        || status == Some(402)
        || says(&["credit balance is too low"])
    {
        ErrorKind::QuotaSpent { reason }
    } else if has_code(&["rate_limit"]) || status == Some(429) {
        ErrorKind::RateLimited { reason }
    } else if has_code(&["model_not_found", "model_not_supported", "DeploymentNotFound"])
        || status == Some(404)
        || says(&["model is not supported", "Execution failed: Model \""])
    {
        ErrorKind::UnknownModel { reason }
    } else if has_code(&["content_filter", "content_policy_violation"]) {
        ErrorKind::ContentFiltered
    } else if has_code(&["authentication", "authorization"])
        || matches!(status, Some(401 | 403))
        || says(&["401 Unauthorized", "\"status\":401", "\"status\":403"])
    {
        ErrorKind::CredentialRefused { reason }
    } else if has_code(&[
        "context_limit",
        "context_length_exceeded",
        "model_max_prompt_tokens_exceeded",
        "exceed_context_size_error",
    ]) || status == Some(413)
        || says(&[
            "exceeds the model's prompt budget",
            "prompt is too long",
            "maximum context length",
        ])
    {
        ErrorKind::ContextFull { reason }
    } else if has_code(&["invalid_json_schema", "invalid_function_parameters"])
        || says(&[
            "Invalid schema for",
            "'response_format' of type",
            "output_config.format.schema",
            ".input_schema",
        ])
    {
        // The schema of the response or of a tool, which is the same for every input.
        ErrorKind::Misconfigured { reason: format!("the provider refuses a schema: {reason}") }
    } else if report.get("errorType").is_some() {
        ErrorKind::Model { status, reason }
    } else {
        ErrorKind::Runtime { reason }
    };
    kind.into()
}

fn no_login(environment: &Environment) -> ErrorKind {
    environment.classic_token().map_or(ErrorKind::NoCredential, |variable| {
        ErrorKind::CredentialRefused {
            reason: format!(
                "{variable} holds a classic token (ghp_), which Copilot does not take. Use a \
             fine-grained token with the Copilot Requests permission"
            ),
        }
    })
}
