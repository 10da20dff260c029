//! The hosted agent, with a toolbox and two trace collectors that are stood in for on loopback.

use std::io::Read;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router, routing};
use copilot_kit_core::testing::Step;
use parking_lot::Mutex;
use tokio_native_tls::{TlsAcceptor, native_tls};

use super::*;

const ASK: &str = r#"
import openai, sys
client = openai.OpenAI(base_url=sys.argv[1], api_key="unused", default_headers={"x-agent-foundry-call-id": sys.argv[2]})
with client.responses.stream(model="m", input=sys.argv[2], previous_response_id=sys.argv[3] or None) as stream:
    response = stream.get_final_response()
print(response.id, response.output_text)
"#;

#[derive(Default)]
struct Cloud {
    needs_consent: bool,
    /// The name and the call id of each tool call.
    calls: Vec<(Value, String)>,
    otlp: Vec<u8>,
    insights: String,
}

type Shared = Arc<Mutex<Cloud>>;

async fn toolbox(
    State(cloud): State<Shared>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Response {
    assert_eq!(
        [&headers["authorization"], &headers["foundry-features"]],
        ["Bearer t", "Toolboxes=V1Preview,More=1"]
    );
    let (mut cloud, mut reply) = (cloud.lock(), json!({ "jsonrpc": "2.0", "id": request["id"] }));
    match request["method"].as_str().unwrap() {
        "initialize" => {
            let info = json!({ "name": "toolbox", "version": "1" });
            reply["result"] = json!({
                "protocolVersion": "2025-03-26",
                "capabilities": { "tools": {} },
                "serverInfo": info,
            });
        }
        "tools/list" if cloud.needs_consent => {
            let error =
                json!({ "code": "CONSENT_REQUIRED", "message": "https://example.com/consent" });
            let errors = json!({ "errors": [{ "name": "crm", "type": "mcp", "error": error }] });
            reply["error"] =
                json!({ "code": -32006, "message": format!("Sources failed: {errors}") });
        }
        "tools/list" => {
            reply["result"] =
                json!({ "tools": [{ "name": "crm.look-up", "inputSchema": { "type": "object" } }] })
        }
        "tools/call" => {
            let id = headers.get("x-agent-foundry-call-id").map_or("", |id| id.to_str().unwrap());
            cloud.calls.push((request["params"]["name"].clone(), id.into()));
            reply["result"] =
                json!({ "content": [{ "type": "text", "text": "Order 7 has shipped" }] });
        }
        _ => return StatusCode::ACCEPTED.into_response(),
    }
    Json(reply).into_response()
}

/// Starts the stand-ins, and writes the `.env` that names them, as Windows would save it.
async fn cloud(dir: &Path) -> Shared {
    let cloud = Shared::default();
    let otlp = async |State(cloud): State<Shared>, body: Bytes| cloud.lock().otlp.extend(body);
    let insights = async |State(cloud): State<Shared>, body: Bytes| {
        flate2::read::GzDecoder::new(&body[..]).read_to_string(&mut cloud.lock().insights).unwrap();
    };
    let app = Router::new()
        .route("/toolboxes/ours/mcp", routing::post(toolbox))
        .route("/v1/traces", routing::post(otlp))
        .fallback(insights);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let (url, secure_url) = (format!("http://{address}"), behind_tls(dir, address).await);
    tokio::spawn(axum::serve(listener, app.with_state(cloud.clone())).into_future());
    let settings = [
        format!("\u{feff}FOUNDRY_PROJECT_ENDPOINT={url}"),
        "TOOLBOX_NAME=ours\r\nFOUNDRY_AGENT_TOOLBOX_FEATURES=More=1\r\nGITHUB_COPILOT_MODEL=chosen"
            .into(),
        format!("OTEL_EXPORTER_OTLP_ENDPOINT={url}"),
        format!(
            "APPLICATIONINSIGHTS_CONNECTION_STRING=\"InstrumentationKey=k;IngestionEndpoint={secure_url}\""
        ),
    ];
    std::fs::write(dir.join(".env"), settings.join("\r\n")).unwrap();
    cloud
}

/// The exporter for Application Insights speaks only HTTPS. The certificate is `cert.pem` in `dir`.
async fn behind_tls(dir: &Path, plain: SocketAddr) -> String {
    let arguments = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test \
        -addext subjectAltName=IP:127.0.0.1";
    harness::output(Command::new("openssl").args(arguments.split(' ')).current_dir(dir), "")
        .await
        .unwrap();
    let [cert, key] = ["cert.pem", "key.pem"].map(|name| std::fs::read(dir.join(name)).unwrap());
    let acceptor =
        native_tls::TlsAcceptor::new(native_tls::Identity::from_pkcs8(&cert, &key).unwrap());
    let acceptor = TlsAcceptor::from(acceptor.unwrap());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok(mut outer) = acceptor.accept(listener.accept().await.unwrap().0).await {
            let mut inner = tokio::net::TcpStream::connect(plain).await.unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut outer, &mut inner).await },
            );
        }
    });
    url
}

async fn model() -> ScriptedModel {
    let answer = ScriptedModel::from_fn(|request| {
        match (request.prompt().as_str(), request.tool_results().pop()) {
            (_, Some(result)) => Step::text(result),
            ("hello", _) => Step::call("skill", json!({ "skill": "greeting" })),
            ("order", _) => Step::call(
                *request.tools().iter().find(|it| it.contains("crm")).unwrap(),
                json!({}),
            ),
            ("stall", _) => Step::text("Well").stall(),
            _ => Step::text("Fine."),
        }
    });
    answer.await.unwrap()
}

/// The fixed token keeps it from ever asking Azure for one.
async fn start(dir: &Path, model: &ScriptedModel) -> Server {
    Server::start(
        example("foundry_toolbox", dir, Some(model))
            .env("TOOLBOX_TOKEN", "t")
            .env("SSL_CERT_FILE", dir.join("cert.pem")),
    )
    .await
    .unwrap()
}

/// Asks through OpenAI's Python client, with the text as the call id. Returns the id and the answer.
async fn ask(server: &Server, text: &str, previous: &str) -> (String, String) {
    let python = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../copilot-kit-agents/tests/clients/.venv/bin/python"
    );
    let mut command = Command::new(python);
    command.args(["-c", ASK, &server.url(""), text, previous]).env("NO_PROXY", "127.0.0.1");
    let printed = harness::output(&mut command, "").await.unwrap();
    printed.trim().split_once(' ').map(|(id, text)| (id.into(), text.into())).unwrap()
}

#[tokio::test]
async fn a_skill_and_a_dotted_tool_in_one_conversation_that_survives_a_kill() {
    let (dir, model) = (tempfile::tempdir().unwrap(), model().await);
    let cloud = cloud(dir.path()).await;
    let server = start(dir.path(), &model).await;
    assert!(server.address.ip().is_loopback());
    let (greeted, _) = ask(&server, "hello", "").await;
    let (ordered, answer) = ask(&server, "order", &greeted).await;
    assert_eq!(answer, "Order 7 has shipped");
    assert_eq!(cloud.lock().calls, [(json!("crm.look-up"), "order".into())]);

    drop(server);
    assert_eq!(ask(&start(dir.path(), &model).await, "thanks", &ordered).await.1, "Fine.");
    let request = model.requests().pop().unwrap();
    assert_eq!(request.model(), "chosen");
    let history = format!("{:?}", request.messages());
    assert!(
        ["in their own language", "Order 7 has shipped"].iter().all(|it| history.contains(it)),
        "{history}"
    );
}

#[tokio::test]
async fn it_asks_for_consent_exports_traces_and_drains() {
    let (dir, model) = (tempfile::tempdir().unwrap(), model().await);
    let cloud = cloud(dir.path()).await;
    let mut server = start(dir.path(), &model).await;
    cloud.lock().needs_consent = true;
    let asked = respond(&server, json!({ "input": "order" })).await;
    assert_eq!(
        [&asked["status"], &asked["output"][0]["consent_link"]],
        ["incomplete", "https://example.com/consent"]
    );
    assert!(get(&server, "/readiness").await.contains("healthy"));

    cloud.lock().needs_consent = false;
    let trace = "ab".repeat(16);
    let retry = http()
        .post(server.url("/responses"))
        .header("traceparent", format!("00-{trace}-{}-01", "cd".repeat(8)));
    let retry =
        retry.json(&json!({ "input": "order", "previous_response_id": asked["id"] })).send().await;
    assert!(retry.unwrap().text().await.unwrap().contains("has shipped"));

    let running = respond(&server, json!({ "input": "stall", "background": true })).await;
    assert!(server.terminate().await.unwrap().success());
    let (otlp, insights) = {
        let cloud = cloud.lock();
        (
            cloud.otlp.clone(),
            serde_json::from_str::<Value>(&cloud.insights.replace("][", ",")).unwrap(),
        )
    };
    assert!(otlp.windows(16).any(|id| id == [0xab; 16]));
    let mut spans =
        insights.as_array().unwrap().iter().filter(|span| span["tags"]["ai.operation.id"] == trace);
    assert!(
        spans.any(|span| span["data"]["baseData"]["name"] == "execute_tool crm.look-up"),
        "{insights}"
    );

    let stored = get(
        &start(dir.path(), &model).await,
        &format!("/responses/{}", running["id"].as_str().unwrap()),
    )
    .await;
    assert!(stored.contains(r#""status":"failed""#), "{stored}");
}

#[tokio::test]
async fn the_template_runs_it_on_skills_alone_and_a_bad_line_is_not_quoted() {
    let dir = tempfile::tempdir().unwrap();
    let settings = dir.path().join(".env");
    std::fs::write(&settings, include_str!("../../examples/foundry_toolbox/.env.example")).unwrap();
    let server = Server::start(&mut example("foundry_toolbox", dir.path(), None)).await.unwrap();
    let response = respond(&server, json!({ "input": "Use the greeting skill" })).await;
    assert_eq!([&response["status"], &response["output"][0]["name"]], ["completed", "skill"]);
    assert!(response["output"][1]["output"].as_str().unwrap().contains("loaded"), "{response}");

    std::fs::write(&settings, "GITHUB_TOKEN ghp_secret").unwrap();
    let error = harness::output(&mut example("foundry_toolbox", dir.path(), None), "")
        .await
        .unwrap_err()
        .to_string();
    assert!(error.contains(".env") && !error.contains("ghp_secret"), "{error}");
}
