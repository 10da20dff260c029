//! The layer in front of every server.

use copilot_kit_core::Guard;

async fn status(guard: &Guard, path: &str, headers: &[(&str, &str)], body: reqwest::Body) -> u16 {
    let listener = guard.bind(([127, 0, 0, 1], 0)).await.unwrap();
    let address = listener.address().to_string();
    let app = axum::Router::new().fallback(async |_: String| "ok");
    tokio::spawn(listener.serve(app));
    let request = reqwest::Client::builder()
        .no_proxy()
        .build()
        .unwrap()
        .post(format!("http://{address}{path}"));
    let request = headers.iter().fold(request, |request, (name, value)| {
        request.header(*name, value.replace("SELF", &address))
    });
    request.body(body).send().await.unwrap().status().as_u16()
}

#[tokio::test]
async fn pages_of_other_sites_and_rebound_names_are_refused() {
    let guard = Guard::new().host("api.test").origin("https://app.test/");
    let cases: [(&[_], _); 11] = [
        (&[], 200),
        (&[("host", "LOCALHOST:1")], 200),
        (&[("host", "[::1]:1")], 200),
        (&[("host", "api.test")], 200),
        (&[("host", "localhost.evil.test")], 403),
        (&[("host", "evil.test"), ("origin", "http://evil.test")], 403),
        (&[("origin", "http://SELF"), ("sec-fetch-site", "same-origin")], 200),
        (&[("origin", "https://app.test"), ("sec-fetch-site", "cross-site")], 200),
        (&[("origin", "http://localhost:1")], 403),
        (&[("origin", "null")], 403),
        (&[("sec-fetch-site", "cross-site")], 403),
    ];
    for (headers, expected) in cases {
        assert_eq!(status(&guard, "/", headers, "".into()).await, expected, "{headers:?}");
    }
}

#[tokio::test]
async fn a_key_is_required_but_for_public_paths() {
    let guard = Guard::new().key("k3y").public("/health");
    for (path, value, expected) in
        [("/", "bearer k3y", 200), ("/", "Bearer k3", 401), ("/", "k3y", 401), ("/health", "", 200)]
    {
        assert_eq!(
            status(&guard, path, &[("authorization", value), ("host", "any.test")], "".into())
                .await,
            expected
        );
    }
    assert_eq!(
        status(&Guard::new().key(""), "/", &[("authorization", "Bearer ")], "".into()).await,
        401
    );
    assert!(
        Guard::new().bind(([0, 0, 0, 0], 0)).await.unwrap_err().to_string().contains("set a key")
    );
}

#[tokio::test]
async fn a_body_is_limited_whether_or_not_it_declares_its_length() {
    let chunked =
        reqwest::Body::wrap_stream(futures::stream::iter([std::io::Result::Ok("123456")]));
    for (body, expected) in [("12345".into(), 200), ("123456".into(), 413), (chunked, 413)] {
        assert_eq!(status(&Guard::new().max_body(5), "/", &[], body).await, expected);
    }
    assert_eq!(status(&Guard::new(), "/", &[], "x".repeat(3 << 20).into()).await, 200);
}

#[tokio::test]
async fn an_error_is_a_response_with_its_status_and_message() {
    use axum::response::IntoResponse;
    use copilot_kit_core::{Error, ErrorKind};

    let down = Error::unavailable("Redis", "refused");
    let log = tempfile::NamedTempFile::new().unwrap();
    let logger = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
    let _logging = tracing::subscriber::set_default(logger);
    let cases: [(Error, u16); 6] = [
        (ErrorKind::Incompatible("the graph has changed".into()).into(), 409),
        (Error::invalid("no prompt"), 400),
        (ErrorKind::AlreadyExists("it".into()).into(), 409),
        (ErrorKind::ContentFiltered.into(), 502),
        (ErrorKind::Component { name: "the index".into(), source: down }.into(), 503),
        (ErrorKind::Silent(std::time::Duration::ZERO).into(), 504),
    ];
    for (error, status) in cases {
        let expected = serde_json::json!({ "error": error.public_message() }).to_string();
        assert!(!expected.contains("refused"), "what Redis said stays in the log");
        let response = error.into_response();
        assert_eq!(response.status(), status);
        assert_eq!(axum::body::to_bytes(response.into_body(), 1024).await.unwrap(), expected);
    }
    let log = std::fs::read_to_string(log).unwrap();
    assert!(log.contains("refused") && log.contains("the graph has changed"), "{log}");
}

#[tokio::test]
async fn a_request_under_way_is_answered_after_the_stop() {
    let listener = Guard::new().bind(([127, 0, 0, 1], 0)).await.unwrap();
    let (address, stop) = (listener.address(), copilot_kit_core::CancellationToken::new());
    let stopped = stop.clone().cancelled_owned();
    let app = axum::Router::new().fallback(async move || {
        stop.cancel();
        while tokio::net::TcpStream::connect(address).await.is_ok() {
            tokio::task::yield_now().await;
        }
        "the port is closed"
    });
    let serving = tokio::spawn(listener.serve_until(app, stopped));
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let response = client.get(format!("http://{address}")).send().await.unwrap();
    assert_eq!(response.text().await.unwrap(), "the port is closed");
    serving.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_link_from_another_site_opens_only_the_front_page() {
    let listener = Guard::new().bind(([127, 0, 0, 1], 0)).await.unwrap();
    let address = listener.address();
    tokio::spawn(listener.serve(axum::Router::new().fallback(async || "ok")));
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    for (method, path, destination, expected) in [
        ("GET", "/", "document", 200),
        ("GET", "/?ask=hi", "document", 403),
        ("GET", "/stream/7", "document", 403),
        ("GET", "/", "iframe", 403),
        ("GET", "/", "script", 403),
        ("POST", "/", "document", 403),
    ] {
        let request = client
            .request(method.parse().unwrap(), format!("http://{address}{path}"))
            .header("sec-fetch-site", "cross-site")
            .header("sec-fetch-dest", destination);
        assert_eq!(request.send().await.unwrap().status(), expected, "{path} {destination}");
    }
}
