//! A running service, whose every response is checked against its OpenAPI document.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use copilot_kit_core::testing::{ModelRequest, ScriptedModel, Step};
use examples_support::harness::{self, Server};
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
pub(crate) use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;
use tokio::sync::watch;

/// Does what the prompt says: `stall`, `fail`, `say ["delta", …]` or `call TOOL {…}`. It repeats
/// any other prompt, and a tool's result.
pub(crate) fn obey(request: &ModelRequest) -> Step {
    let prompt = request.prompt();
    if let [result] = &request.tool_results()[..] {
        return Step::text(result);
    }
    if request.schema().is_some() {
        return examples_support::stand_in::answer(request);
    }
    match prompt.split_once(' ').unwrap_or((&prompt, "")) {
        ("stall", _) => Step::text("So far").stall(),
        ("fail", _) => Step::error(400, "broken", "the model is broken"),
        ("say", deltas) => Step::deltas(serde_json::from_str::<Vec<String>>(deltas).unwrap()),
        ("call", call) => {
            call.split_once(' ').map(|(tool, arguments)| Step::call(tool, arguments)).unwrap()
        }
        _ => Step::text(format!("echo {prompt}")),
    }
}

/// How to start examples: one model, one data folder and some variables.
pub(crate) struct Setup {
    pub(crate) model: ScriptedModel,
    data: Arc<TempDir>,
    variables: Vec<(&'static str, String)>,
}

impl Setup {
    pub(crate) async fn new() -> Self {
        Self::answering(obey).await
    }

    pub(crate) async fn answering(
        answer: impl Fn(&ModelRequest) -> Step + Send + Sync + 'static,
    ) -> Self {
        let (model, data) =
            (ScriptedModel::from_fn(answer).await.unwrap(), tempfile::tempdir().unwrap());
        let url = model.url().to_owned();
        let setup = Self { model, data: data.into(), variables: Vec::new() };
        setup
            .env("COPILOT_PROVIDER_BASE_URL", url)
            .env("COPILOT_MODEL", "scripted")
            .env("RETRIEVER", "keywords")
    }

    /// With no variable set.
    pub(crate) async fn default() -> Self {
        Self { variables: Vec::new(), ..Self::new().await }
    }

    pub(crate) fn env(mut self, name: &'static str, value: impl ToString) -> Self {
        self.variables.push((name, value.to_string()));
        self
    }

    pub(crate) fn data(&self) -> &Path {
        self.data.path()
    }

    pub(crate) fn command(&self, name: &str) -> Command {
        let mut command = harness::example(name, self.data()).unwrap();
        command.env_remove("RETRIEVER").env("NO_PROXY", "127.0.0.1").envs(self.variables.clone());
        command
    }

    pub(crate) async fn start(&self, name: &str) -> Running {
        let server = Server::start(&mut self.command(name)).await.unwrap();
        Running { api: Api::at(server.url("")).await, server, _data: self.data.clone() }
    }

    pub(crate) fn last_request(&self) -> ModelRequest {
        self.model.requests().pop().unwrap()
    }

    /// Waits until this many of the model's replies are under way.
    pub(crate) async fn until_replying(&self, count: usize) {
        until("the model's replies", async || self.model.open_replies() == count).await;
    }
}

pub(crate) struct Running {
    pub(crate) server: Server,
    api: Api,
    _data: Arc<TempDir>,
}

impl std::ops::Deref for Running {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Running {
    /// One of the playground's services, at its own port.
    pub(crate) async fn service(&self, name: &str) -> Api {
        let status = self.get("/playground/status").await.ok();
        let service = items(&status["services"]).iter().find(|it| it["name"] == name).unwrap();
        Api::at(service["url"].as_str().unwrap().into()).await
    }
}

#[derive(Clone)]
pub(crate) struct Api {
    pub(crate) base: String,
    /// Null for a server that has none.
    pub(crate) openapi: Arc<Value>,
    client: reqwest::Client,
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    /// Its JSON, or else its text.
    pub(crate) body: Value,
    /// The method and the path in the OpenAPI document that it answers.
    pub(crate) operation: Option<(String, String)>,
}

impl Api {
    async fn at(base: String) -> Self {
        let client = reqwest::Client::builder()
            .no_proxy()
            .timeout(Duration::from_secs(300))
            .build()
            .unwrap();
        let openapi = client.get(format!("{base}/openapi/v1.json")).send().await.unwrap();
        Self { base, openapi: Arc::new(openapi.json().await.unwrap_or_default()), client }
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.base))
    }

    pub(crate) async fn get(&self, path: &str) -> Answer {
        self.send(self.request(Method::GET, path)).await
    }

    pub(crate) async fn post(&self, path: &str, body: Value) -> Answer {
        self.send(self.request(Method::POST, path).json(&body)).await
    }

    pub(crate) async fn delete(&self, path: &str) -> Answer {
        self.send(self.request(Method::DELETE, path)).await
    }

    /// Creates the session `id` in a group such as `chat`.
    pub(crate) async fn open(&self, group: &str, id: &str) -> Value {
        let answer = self.post(&format!("/api/{group}/sessions"), json!({ "sessionId": id })).await;
        answer.created(&format!("/api/{group}/{id}"))
    }

    pub(crate) async fn ask(&self, id: &str, prompt: &str) -> Answer {
        self.post(&format!("/api/chat/{id}/messages"), json!({ "prompt": prompt })).await
    }

    pub(crate) async fn say(&self, id: &str, prompt: &str) -> String {
        text(&self.ask(id, prompt).await.ok()["content"]).into()
    }

    pub(crate) async fn send(&self, request: RequestBuilder) -> Answer {
        let request = request.build().unwrap();
        let operation =
            self.operation(&request.method().as_str().to_lowercase(), request.url().path());
        let response = self.client.execute(request).await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let media_type = headers
            .get("content-type")
            .map_or("", |it| it.to_str().unwrap().split(';').next().unwrap());
        let body = match media_type {
            "application/json" => response.json().await.unwrap(),
            _ => json!(response.text().await.unwrap()),
        };
        if let Some((method, path)) = operation.as_ref().filter(|_| status != 204) {
            let responses = &self.openapi["paths"][path][method]["responses"];
            let response = responses.get(status.to_string()).unwrap_or(&responses["default"]);
            let target =
                response["$ref"].as_str().and_then(|target| self.openapi.pointer(&target[1..]));
            let mut schema = target.unwrap_or(response)["content"][media_type]["schema"].clone();
            assert!(
                schema.is_object(),
                "{method} {path} does not document {status} in {media_type}"
            );
            close(&mut schema);
            schema["components"] = self.openapi["components"].clone();
            jsonschema::validate(&schema, &body)
                .unwrap_or_else(|fault| panic!("{method} {path}: {fault}"));
        }
        Answer { status, headers, body, operation }
    }

    fn operation(&self, method: &str, path: &str) -> Option<(String, String)> {
        let fits = |route: &str| {
            route.split('/').count() == path.split('/').count()
                && route.split('/').zip(path.split('/')).all(|(a, b)| a == b || a.starts_with('{'))
        };
        let routes = self.openapi["paths"].as_object()?.iter();
        let routes = routes.filter(|(route, item)| item.get(method).is_some() && fits(route));
        Some((method.into(), routes.min_by_key(|(route, _)| route.matches('{').count())?.0.clone()))
    }
}

/// Makes a field that the schema does not name a fault.
fn close(schema: &mut Value) {
    if let Some(properties) = schema.get_mut("properties").and_then(Value::as_object_mut) {
        properties.values_mut().for_each(close);
        schema["additionalProperties"] = false.into();
    }
    schema.get_mut("items").into_iter().for_each(close);
}

impl Answer {
    #[track_caller]
    pub(crate) fn is(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        self.body
    }

    #[track_caller]
    pub(crate) fn ok(self) -> Value {
        self.is(200)
    }

    #[track_caller]
    pub(crate) fn created(self, location: &str) -> Value {
        assert_eq!(
            self.headers.get("location").map(|it| it.to_str().unwrap()),
            Some(location),
            "{}",
            self.body
        );
        self.is(201)
    }

    #[track_caller]
    pub(crate) fn fails(self, status: u16, naming: &str) {
        let body = self.is(status);
        assert!(text(&body["error"]).contains(naming), "{body} does not name {naming}");
    }

    /// The kit's events in a stream.
    pub(crate) fn events(self) -> Vec<Value> {
        let body = self.ok();
        let data = text(&body).lines().filter_map(|line| line.strip_prefix("data: "));
        data.map(|event| serde_json::from_str(event).unwrap()).collect()
    }
}

#[track_caller]
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

#[track_caller]
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is no array"))
}

/// One field of each item.
pub(crate) fn each(list: &Value, field: &str) -> Value {
    items(list).iter().map(|item| item[field].clone()).collect()
}

pub(crate) fn instant(value: &Value) -> jiff::Timestamp {
    text(value).parse().unwrap()
}

pub(crate) fn service_url(variable: &str) -> String {
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} is not set: source scripts/services"))
}

pub(crate) async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

/// A way to a server that a test can cut.
pub(crate) struct Line {
    pub(crate) address: SocketAddr,
    is_up: watch::Sender<bool>,
}

impl Line {
    pub(crate) async fn to(server: SocketAddr) -> Self {
        let (listener, (is_up, state)) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), watch::channel(true));
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let mut state = state.clone();
                tokio::spawn(async move {
                    let mut far = TcpStream::connect(server).await.unwrap();
                    tokio::select! {
                        biased;
                        _ = state.wait_for(|is_up| !is_up) => {}
                        _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                    }
                });
            }
        });
        Self { address, is_up }
    }

    pub(crate) fn set(&self, is_up: bool) {
        self.is_up.send_replace(is_up);
    }
}
