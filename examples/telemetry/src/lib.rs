//! Logs, and OpenTelemetry traces, logs and metrics, for the example servers.
//!
//! | Variable | Effect |
//! |---|---|
//! | `RUST_LOG` | What is logged on stderr. The default is warnings. |
//! | `OTEL_EXPORTER_OTLP_ENDPOINT` | Traces, logs and metrics go to this collector, as OTLP over HTTP. |
//! | `APPLICATIONINSIGHTS_CONNECTION_STRING` | Traces go to Application Insights. |
//! | `OTEL_SERVICE_NAME` | Replaces the service's name. |

mod metrics;

use std::collections::HashMap;
use std::io::IsTerminal;
use std::time::Duration;

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use copilot_kit_core::{Error, Result, async_trait};
pub use opentelemetry::KeyValue;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TracerProvider;
use opentelemetry_appender_tracing::layer::OpenTelemetryTracingBridge;
use opentelemetry_http::{Bytes, HeaderExtractor, HttpClient, HttpError};
use opentelemetry_otlp::{LogExporter, SpanExporter, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::logs::SdkLoggerProvider;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::propagation::TraceContextPropagator;
pub use opentelemetry_sdk::trace::SpanData;
use opentelemetry_sdk::trace::{SdkTracerProvider, Span, SpanProcessor};
use tracing::Instrument;
use tracing::field::Empty;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::{LevelFilter, Targets, filter_fn};
use tracing_subscriber::prelude::*;

pub use self::metrics::count_sessions;

/// The running exporters.
#[derive(Debug)]
#[must_use = "call `shutdown` before the program ends, or the last spans are lost"]
pub struct Telemetry {
    traces: Option<SdkTracerProvider>,
    logs: Option<SdkLoggerProvider>,
    metrics: Option<SdkMeterProvider>,
}

impl Telemetry {
    /// Sets up `tracing` for the whole process. `attributes` describe the service.
    pub fn start(service: &str, attributes: impl IntoIterator<Item = KeyValue>) -> Result<Self> {
        Self::install(resource(service, attributes), None)
    }

    /// Like [`start`](Self::start), and hands `watch` each span that ends, exported or not.
    pub fn watched(
        service: &str,
        watch: impl Fn(SpanData) + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::install(resource(service, []), Some(Watcher(Box::new(watch))))
    }

    fn install(resource: Resource, watcher: Option<Watcher>) -> Result<Self> {
        let this = Self {
            traces: traces(resource.clone(), watcher)?,
            logs: is_collected("LOGS").then(|| logs(resource.clone())).transpose()?,
            metrics: is_collected("METRICS").then(|| metrics::provider(resource)).transpose()?,
        };
        // Spans only: log lines can quote content. Those of `rmcp` last as long as a connection.
        let spans = || {
            filter_fn(|it| {
                it.is_span() && *it.level() <= LevelFilter::INFO && !it.target().starts_with("rmcp")
            })
        };
        let traces = this.traces.as_ref().map(|provider| {
            tracing_opentelemetry::layer()
                .with_tracer(provider.tracer("copilot-kit"))
                .with_filter(spans())
        });
        let metrics = this.metrics.as_ref().map(|_| metrics::FromSpans::new().with_filter(spans()));
        // Whatever `RUST_LOG` says, for below warnings the exporter's own HTTP client logs too.
        let exported = Targets::new()
            .with_default(LevelFilter::WARN)
            .with_target(module_path!(), LevelFilter::INFO);
        let logs =
            this.logs.as_ref().map(|it| OpenTelemetryTracingBridge::new(it).with_filter(exported));
        // The SDK warns of each failed request, which the kit returns as an error or expects.
        let level = variable("RUST_LOG").unwrap_or("warn,github_copilot_sdk=error".into());
        let stderr = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
        let stderr =
            stderr.with_ansi(std::io::stderr().is_terminal()).with_filter(EnvFilter::new(level));
        let layers =
            tracing_subscriber::registry().with(traces).with(metrics).with(logs).with(stderr);
        layers.try_init().map_err(Error::other)?;
        Ok(this)
    }

    /// Sends all that is still waiting.
    pub async fn shutdown(self) {
        let Self { traces, logs, metrics } = self;
        let mut sending = tokio::task::JoinSet::new();
        sending.spawn_blocking(|| traces.map_or(Ok(()), |it| it.shutdown()));
        sending.spawn_blocking(|| logs.map_or(Ok(()), |it| it.shutdown()));
        sending.spawn_blocking(|| metrics.map_or(Ok(()), |it| it.shutdown()));
        if let Some(error) = sending.join_all().await.into_iter().find_map(Result::err) {
            tracing::warn!(%error, "the last telemetry was not exported");
        }
    }
}

fn resource(service: &str, attributes: impl IntoIterator<Item = KeyValue>) -> Resource {
    let service = variable("OTEL_SERVICE_NAME").unwrap_or(service.into());
    Resource::builder().with_service_name(service).with_attributes(attributes).build()
}

/// Whether a collector is named for `TRACES`, `LOGS` or `METRICS`.
fn is_collected(signal: &str) -> bool {
    let own = variable(&format!("OTEL_EXPORTER_OTLP_{signal}_ENDPOINT"));
    own.or(variable("OTEL_EXPORTER_OTLP_ENDPOINT")).is_some()
}

fn logs(resource: Resource) -> Result<SdkLoggerProvider> {
    let exporter = LogExporter::builder().with_http().with_http_client(Client::new()?).build();
    let provider = SdkLoggerProvider::builder().with_resource(resource);
    Ok(provider.with_batch_exporter(exporter.map_err(Error::other)?).build())
}

fn traces(resource: Resource, watcher: Option<Watcher>) -> Result<Option<SdkTracerProvider>> {
    let has_collector = is_collected("TRACES");
    let insights = variable("APPLICATIONINSIGHTS_CONNECTION_STRING");
    if !has_collector && insights.is_none() && watcher.is_none() {
        return Ok(None);
    }
    let (client, mut provider) =
        (Client::new()?, SdkTracerProvider::builder().with_resource(resource));
    if let Some(watcher) = watcher {
        provider = provider.with_span_processor(watcher);
    }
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

/// The route that a request is for, such as `/orders/{id}`. As an extension, it names the span.
#[derive(Clone, Debug)]
pub struct Route(pub String);

/// Middleware that gives each request a span, in the trace of its `traceparent` header.
/// Add it with `.layer(axum::middleware::from_fn(examples_telemetry::trace))`.
pub async fn trace(request: Request, next: Next) -> Response {
    let route = request.extensions().get().map(|Route(route)| route.as_str());
    let name = format!("{} {}", request.method(), route.unwrap_or_default());
    let span = tracing::info_span!(
        "request",
        otel.name = name.trim_end(),
        otel.kind = "server",
        otel.status_code = Empty,
        http.request.method = request.method().as_str(),
        http.route = route,
        url.path = request.uri().path(),
        http.response.status_code = Empty,
    );
    // This fails when no exporter is on.
    _ = span.set_parent(TraceContextPropagator::new().extract(&HeaderExtractor(request.headers())));
    let response = next.run(request).instrument(span.clone()).await;
    span.record("http.response.status_code", i64::from(response.status().as_u16()));
    span.record("otel.status_code", response.status().is_server_error().then_some("ERROR"));
    span.in_scope(|| tracing::info!("{} answered {}", name.trim_end(), response.status()));
    response
}

/// The headers that carry the current trace into another service.
pub fn trace_headers() -> HashMap<String, String> {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&tracing::Span::current().context(), &mut headers);
    headers.retain(|_, value| !value.is_empty());
    headers
}

struct Watcher(Box<dyn Fn(SpanData) + Send + Sync>);

impl std::fmt::Debug for Watcher {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Watcher")
    }
}

impl SpanProcessor for Watcher {
    fn on_start(&self, _: &mut Span, _: &opentelemetry::Context) {}

    fn on_end(&self, span: SpanData) {
        self.0(span);
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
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
