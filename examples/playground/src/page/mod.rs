//! The playground's page, and the five services in one process.

mod markdown;
mod traces;

use std::net::Ipv4Addr;

use axum::extract::Path;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::routing::{get, post};
use axum::{Json, Router};
use copilot_kit_core::prelude::*;
use copilot_kit_core::{Guard, Listener};
use serde_json::Value;

pub use self::traces::Traces;
use crate::Host;
use crate::host::setting;
use crate::http::not_found;

/// Its port.
pub const PORT: u16 = 5600;

/// The page loads only its own files, and no string can become markup or code in it.
const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

macro_rules! files {
    ($($media_type:literal: $($name:literal)+;)+) => {
        [$($((concat!("/", $name), concat!($media_type, "; charset=utf-8"), include_str!(concat!("../../web/", $name)))),+),+]
    };
}

/// Listens on the port in the variable `NAME_PORT`, or else on `port`. With `PORT=0`, on any.
pub async fn listen(name: &str, port: u16) -> Result<Listener> {
    let variable =
        if name == "page" { "PORT".into() } else { format!("{}_PORT", name.to_uppercase()) };
    let is_any = setting("PORT", "a port number", PORT)? == 0;
    let port = setting(&variable, "a port number", if is_any { 0 } else { port })?;
    let listening = Guard::new().bind((Ipv4Addr::LOCALHOST, port)).await;
    listening.map_err(|error| {
        Error::invalid(format!("{name} {error}. Free the port, or set {variable}."))
    })
}

/// The page. It reaches each service under `/NAME` of its own origin, since their guards refuse any other.
pub fn app(host: &Host, services: &[(&'static str, String, Router)], traces: Traces) -> Router {
    let (host, listed) =
        (host.clone(), services.iter().map(|(name, url, _)| json!({ "name": name, "url": url })));
    let listed = Value::from_iter(listed);
    let status = async move || {
        let live = host.copilot.sessions();
        let stand_in = examples_support::is_stand_in().then_some(examples_support::STAND_IN_NOTICE);
        Json(json!({
            "model": host.model,
            "notices": Value::from_iter(stand_in.into_iter().chain(host.search.notice())),
            "services": listed,
            "sessions": { "busy": live.busy, "hot": live.hot, "warm": live.warm, "spare": live.spare },
        }))
    };
    let recent = traces.clone();
    let trace = async move |Path(id): Path<String>| {
        traces.spans(&id).map(Json).ok_or_else(|| not_found("trace", &id))
    };
    let mut app = Router::new()
        .route("/health", get(async || "Healthy"))
        .route("/playground/status", get(status))
        .route("/playground/markdown", post(async |text: String| Json(markdown::nodes(&text))))
        .route("/playground/traces", get(async move || Json(recent.runs())))
        .route("/playground/traces/{id}", get(trace));
    let files = files! {
        "text/html": "index.html";
        "text/css": "style.css";
        "image/svg+xml": "icon.svg";
        "text/javascript": "app.js" "api.js" "dom.js" "markdown.js" "thread.js" "chat.js" "documents.js" "mcp.js" "agents.js" "memory.js" "traces.js";
    };
    for (path, media_type, text) in files {
        let headers = [
            (CONTENT_TYPE, media_type),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CACHE_CONTROL, "no-cache"),
        ];
        app = app.route(
            path.strip_suffix("index.html").unwrap_or(path),
            get(async move || (headers, text)),
        );
    }
    services
        .iter()
        .fold(app, |app, (name, _, api)| app.nest_service(&format!("/{name}"), api.clone()))
}
