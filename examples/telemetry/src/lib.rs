//! Logs and OpenTelemetry traces for the example servers.
//!
//! | Variable | Effect |
//! |---|---|
//! | `RUST_LOG` | What is logged on stderr. The default is warnings. |
//! | `OTEL_EXPORTER_OTLP_ENDPOINT` | Traces go to this collector, as OTLP over HTTP. |
//! | `APPLICATIONINSIGHTS_CONNECTION_STRING` | Traces go to Application Insights. |
//! | `OTEL_SERVICE_NAME` | Replaces the service's name. |

use std::time::Duration;

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use copilot_kit_core::{Error, Result, async_trait};
pub use opentelemetry::KeyValue;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TracerProvider;
use opentelemetry_http::{Bytes, HeaderExtractor, HttpClient, HttpError};
use opentelemetry_otlp::{SpanExporter, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::Instrument;
use tracing::field::Empty;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::{LevelFilter, filter_fn};
use tracing_subscriber::prelude::*;

/// The running exporters.
#[derive(Debug)]
#[must_use = "call `shutdown` before the program ends, or the last spans are lost"]
pub struct Telemetry(Option<SdkTracerProvider>);

impl Telemetry {
    /// Sets up `tracing` for the whole process. `attributes` describe the service.
    pub fn start(service: &str, attributes: impl IntoIterator<Item = KeyValue>) -> Result<Self> {
        let service = variable("OTEL_SERVICE_NAME").unwrap_or(service.into());
        let resource = Resource::builder().with_service_name(service).with_attributes(attributes);
        let provider = provider(resource.build())?;
        let traces = provider.as_ref().map(|provider| {
            // Spans only: log lines can quote content.
            let spans = filter_fn(|it| it.is_span() && *it.level() <= LevelFilter::INFO);
            tracing_opentelemetry::layer()
                .with_tracer(provider.tracer("copilot-kit"))
                .with_filter(spans)
        });
        let level = EnvFilter::builder().with_default_directive(LevelFilter::WARN.into());
        let logs = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
        let logs = logs.with_filter(level.from_env_lossy());
        tracing_subscriber::registry().with(traces).with(logs).try_init().map_err(Error::other)?;
        Ok(Self(provider))
    }

    /// Sends the spans that are still waiting.
    pub async fn shutdown(self) {
        let Some(provider) = self.0 else { return };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || provider.shutdown()).await {
            tracing::warn!(%error, "the last spans were not exported");
        }
    }
}

fn provider(resource: Resource) -> Result<Option<SdkTracerProvider>> {
    let has_collector = ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"]
        .into_iter()
        .any(|name| variable(name).is_some());
    let insights = variable("APPLICATIONINSIGHTS_CONNECTION_STRING");
    if !has_collector && insights.is_none() {
        return Ok(None);
    }
    let (client, mut provider) =
        (Client::new()?, SdkTracerProvider::builder().with_resource(resource));
    if has_collector {
        let exporter = SpanExporter::builder().with_http().with_http_client(client.clone()).build();
        provider = provider.with_batch_exporter(exporter.map_err(Error::other)?);
    }
    if let Some(connection) = insights {
        let exporter = opentelemetry_application_insights::Exporter::new_from_connection_string(
            connection, client,
        );
        provider = provider.with_batch_exporter(exporter.map_err(|cause| {
            Error::invalid(format!("APPLICATIONINSIGHTS_CONNECTION_STRING is invalid: {cause}"))
        })?);
    }
    Ok(Some(provider.build()))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// Middleware that gives each request a span, in the trace of its `traceparent` header.
/// Add it with `.layer(axum::middleware::from_fn(examples_telemetry::trace))`.
pub async fn trace(request: Request, next: Next) -> Response {
    let span = tracing::info_span!(
        "request",
        otel.name = request.method().as_str(),
        otel.kind = "server",
        otel.status_code = Empty,
        http.request.method = request.method().as_str(),
        url.path = request.uri().path(),
        http.response.status_code = Empty,
    );
    // This fails when no exporter is on.
    _ = span.set_parent(TraceContextPropagator::new().extract(&HeaderExtractor(request.headers())));
    let response = next.run(request).instrument(span.clone()).await;
    span.record("http.response.status_code", i64::from(response.status().as_u16()));
    span.record("otel.status_code", response.status().is_server_error().then_some("ERROR"));
    response
}

/// Sends on the program's executor, since exporters run on threads that have none.
#[derive(Clone, Debug)]
struct Client(reqwest::Client, tokio::runtime::Handle);

impl Client {
    fn new() -> Result<Self> {
        let client = reqwest::Client::builder().timeout(Duration::from_secs(10)).build();
        Ok(Self(client.map_err(Error::other)?, tokio::runtime::Handle::current()))
    }
}

#[async_trait]
impl HttpClient for Client {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let (client, request) = (self.0.clone(), request.try_into()?);
        let sending = self.1.spawn(async move {
            let answer = client.execute(request).await?;
            let mut response = Response::builder().status(answer.status());
            response.headers_mut().into_iter().for_each(|it| it.clone_from(answer.headers()));
            Ok(response.body(answer.bytes().await?)?)
        });
        sending.await?
    }
}
