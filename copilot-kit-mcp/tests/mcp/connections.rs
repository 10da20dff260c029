//! HTTP: credentials, sessions, and servers that go away.

use std::borrow::Cow;
use std::collections::HashSet;

use axum::body::Body;
use axum::response::{IntoResponse, Redirect, Response};
use copilot_kit_core::{Advice, CancellationToken, ToolCall};
use copilot_kit_mcp::rmcp;
use futures::future::try_join_all;

use crate::support::*;

#[tokio::test]
async fn a_server_that_is_down_is_named_and_used_once_it_is_up() {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://me:secret@{}/mcp?key=secret", socket.local_addr().unwrap());
    let mcp = McpTools::http(url).named("crm").key("secret");
    let (model, agent) = caller().await;
    let agent = agent.tools(mcp.clone());

    let error = agent.run("hi").await.unwrap_err();
    assert_has(&error, "the MCP server `crm` is unavailable: cannot connect");
    assert!(matches!(error.advice(), Advice::Retry(_)) && model.requests().is_empty());
    assert!(!format!("{error:#?} {mcp:?}").contains("secret"));
    assert!(mcp.await.is_err());

    host_on(socket.listen(16).unwrap(), routes(McpServer::new("s").tool(says("hi", "up"))));
    assert_eq!(agent.run("hi").await.unwrap().text, "up");
}

#[tokio::test]
async fn bad_settings_are_named_without_their_values() {
    let echo = |seen: &Seen| (StatusCode::NOT_FOUND, format!("Cannot POST {}", seen.uri));
    let mock = Mock::bent(json!([]), move |seen| Some(echo(seen).into_response())).await;
    let missing = failure(&McpTools::http(format!("{}/secret", mock.url))).await;
    assert!(missing.contains("HTTP 404") && !missing.contains("secret"), "{missing}");
    assert_has(failure(&McpTools::http("localhost:5300/mcp")).await, "http://host/path");
    let forged = failure(&mock.client().header("x-key", "secret\r\nx-admin: 1")).await;
    assert_eq!(forged, "the header `x-key` holds a character that HTTP forbids");
    let locked = mock.client().token(|| async { Err(Error::other("the vault is locked")) });
    assert_has(failure(&locked).await, "there is no token: the vault is locked");
    assert_eq!(mock.seen("").len(), 1);
}

#[tokio::test]
async fn a_host_that_never_answers_does_not_take_the_whole_timeout() {
    let mute = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mcp = McpTools::http(format!("https://{}/mcp", mute.local_addr().unwrap()));
    assert_has(failure(&mcp).await, "cannot connect");
}

/// As servers on version 1 of the Python SDK give it.
#[tokio::test]
async fn a_refusal_under_another_id_ends_its_request() {
    for method in ["initialize", "tools/call"] {
        let mock = Mock::bent(json!(["a"]), move |seen| {
            let error = json!({ "code": -32600, "message": "Bad Request" });
            let body =
                axum::Json(json!({ "jsonrpc": "2.0", "id": "server-error", "error": error }));
            (seen.method() == method).then(|| (StatusCode::BAD_REQUEST, body).into_response())
        });
        assert_has(call(&mock.await.client(), "a").await.unwrap_err(), "-32600: Bad Request");
    }
}

#[derive(Clone)]
struct Ticket(usize);

#[tokio::test]
async fn one_connection_carries_a_fresh_token_and_each_turns_own_headers() {
    let echo =
        |seen: &Seen| seen.tool().map(|_| text(seen, seen.header("x-ticket").unwrap_or("none")));
    let (mock, asked) = (Mock::bent(json!(["who"]), echo).await, AtomicUsize::new(0));
    let mcp = mock
        .client()
        .header("x-app", "desk")
        .token(move || std::future::ready(Ok(asked.fetch_add(1, SeqCst).to_string())))
        .turn_headers(|cx| cx.value::<Ticket>().map(|it| ("x-ticket", it.0.to_string())));
    let agent = caller().await.1.tools(mcp);

    let turn = |n: usize| agent.conversation("c").user(n.to_string()).run("who").value(Ticket(n));
    let replies = try_join_all((0..8).map(|n| turn(n).into_future())).await.unwrap();
    assert_eq!(String::from_iter(replies.into_iter().map(|reply| reply.text)), "01234567");
    assert!(mock.seen("").iter().all(|seen| seen.header("x-ticket").is_some()));
    assert_eq!(agent.run("who").await.unwrap().text, "none");

    let seen = mock.seen("");
    assert_eq!(mock.seen("initialize").len(), 1);
    assert!(seen.iter().all(|seen| seen.header("x-app") == Some("desk")));
    let tokens = HashSet::<_>::from_iter(seen.iter().map(|it| it.header("authorization").unwrap()));
    assert!(tokens.len() == seen.len() && tokens.contains("Bearer 0"));
}

#[tokio::test]
async fn a_cancellation_carries_the_headers_of_its_turn() {
    let mock = Mock::bent(json!(["hang"]), |seen| {
        let never = Body::from_stream(futures::stream::pending::<Result<String>>());
        seen.tool().map(|_| ([("content-type", "text/event-stream")], never).into_response())
    });
    let mock = mock.await;
    let mcp = mock.client().turn_headers(|_| [("x-ticket", "7")]);
    let arrived = async |method| eventually(async || !mock.seen(method).is_empty()).await;
    tokio::select! {
        ended = call(&mcp, "hang") => panic!("{ended:?}"),
        () = arrived("tools/call") => {}
    }
    arrived("notifications/cancelled").await;
    let notice = &mock.seen("notifications/cancelled")[0];
    assert_eq!(notice.body["params"]["requestId"], mock.seen("tools/call")[0].body["id"]);
    assert_eq!(notice.header("x-ticket"), Some("7"));
}

/// A server with sessions. It answers those below `first_known` with `status`.
async fn with_sessions(first_known: Arc<AtomicUsize>, status: StatusCode) -> Mock {
    let made = AtomicUsize::new(0);
    let bend = move |seen: &Seen| -> Option<Response> {
        let Some(session) = seen.header("mcp-session-id") else {
            let id = [("mcp-session-id", made.fetch_add(1, SeqCst).to_string())];
            return Some((id, Mock::plain(seen, &json!([]))).into_response());
        };
        let is_known = session.parse::<usize>().unwrap() >= first_known.load(SeqCst);
        if !is_known && seen.method().starts_with("tools/") {
            return Some(status.into_response());
        }
        seen.tool().map(|_| text(seen, session))
    };
    Mock::bent(json!(["session"]), bend).await
}

#[tokio::test]
async fn an_expired_session_is_replaced_once() {
    let (first_known, cx) = (Arc::<AtomicUsize>::default(), Context::default());
    let mock = with_sessions(first_known.clone(), StatusCode::NOT_FOUND).await;
    let tool = mock.client().tools(&cx).await.unwrap().remove(0);
    let run = || tool.call(ToolCall::new("1", "session", json!({})), &cx);
    assert_eq!(run().await.unwrap().text, "0");

    first_known.store(1, SeqCst);
    assert_eq!(run().await.unwrap().text, "1");
    let calls = mock.seen("tools/call");
    assert_eq!(String::from_iter(calls.iter().filter_map(|it| it.header("mcp-session-id"))), "001");
    assert!(mock.seen("initialize").iter().all(|seen| seen.header("mcp-session-id").is_none()));

    first_known.store(usize::MAX, SeqCst);
    assert!(matches!(run().await.unwrap_err().downcast_ref(), Some(McpError::SessionExpired)));
    assert_eq!(mock.seen("tools/call").len(), 5);
}

#[tokio::test]
async fn a_session_that_is_refused_with_400_is_replaced_by_the_next_turn() {
    let first_known = Arc::<AtomicUsize>::default();
    let mcp = with_sessions(first_known.clone(), StatusCode::BAD_REQUEST).await.client();
    assert_eq!(call(&mcp, "session").await.unwrap().text, "0");
    first_known.store(1, SeqCst);
    assert_eq!(call(&mcp, "session").await.unwrap().text, "1");

    let cached = mcp.cache(Duration::MAX);
    assert_eq!(call(&cached, "session").await.unwrap().text, "1");
    first_known.store(2, SeqCst);
    assert_has(call(&cached, "session").await.unwrap_err(), "HTTP 400");
    assert_eq!(call(&cached, "session").await.unwrap().text, "2");
}

#[tokio::test]
async fn a_session_outlives_a_busy_server_and_a_method_that_it_lacks() {
    let lists = AtomicUsize::new(0);
    let mock = Mock::bent(json!([]), move |seen| match seen.method() {
        "initialize" => {
            Some(([("mcp-session-id", "s")], Mock::plain(seen, &json!([]))).into_response())
        }
        "tools/list" if lists.fetch_add(1, SeqCst) == 0 => {
            Some(StatusCode::TOO_MANY_REQUESTS.into_response())
        }
        "tools/list" => Some(error(seen, -32601, "Method not found")),
        _ => None,
    });
    let mock = mock.await;
    let mcp = mock.client();
    assert_has(failure(&mcp).await, "HTTP 429");
    assert_has(failure(&mcp).await, "Method not found");
    assert_eq!(mock.seen("initialize").len(), 1);
}

fn as_user(mcp: McpTools) -> McpTools {
    mcp.turn_headers(|cx| cx.owner().user.clone().map(|it| ("x-user", it)))
}

#[tokio::test]
async fn a_cached_list_never_goes_to_another_user() {
    let own = |seen: &Seen| Some(Mock::plain(seen, &json!([seen.header("x-user")])));
    let mock = Mock::bent(json!([]), own).await;
    let mcp = as_user(mock.client()).cache(Duration::MAX);
    for user in ["ann", "ann", "bo"] {
        assert_eq!(mcp.tools(&Context::new(Owner::user(user))).await.unwrap()[0].name(), user);
    }
    assert_eq!(mock.seen("tools/list").len(), 2);
}

#[tokio::test]
async fn one_users_stalled_handshake_holds_up_no_other() {
    let mock = Mock::bent(json!(["a"]), |seen| {
        let never = Body::from_stream(futures::stream::pending::<Result<String>>());
        Some(match (seen.method(), seen.header("x-user")?) {
            ("initialize", "slow") => {
                ([("content-type", "text/event-stream")], never).into_response()
            }
            (_, user) => {
                ([("mcp-session-id", user)], Mock::plain(seen, &json!(["a"]))).into_response()
            }
        })
    });
    let mock = mock.await;
    let mcp = as_user(mock.client());
    let list = async |user: &str| mcp.tools(&Context::new(Owner::user(user))).await;
    list("ann").await.unwrap();
    let other = async {
        eventually(async || mock.seen("initialize").len() == 2).await;
        list("bo").await.unwrap();
    };
    tokio::select! {
        ended = list("slow") => panic!("{ended:?}"),
        () = other => {}
    }
}

#[tokio::test]
async fn users_with_their_own_headers_never_share_a_session() {
    let mock = with_sessions(Arc::default(), StatusCode::NOT_FOUND).await;
    for (mcp, expected) in [(as_user(mock.client()), "0101"), (mock.client(), "2222")] {
        let mut sessions = String::new();
        for cx in ["ann", "bo", "ann", "bo"].map(|user| Context::new(Owner::user(user))) {
            sessions += &mcp.call("session", json!({}), &cx).await.unwrap().text;
        }
        assert_eq!(sessions, expected);
    }
}

#[tokio::test]
async fn a_call_that_may_have_run_is_never_repeated() {
    let mock = Mock::bent(json!(["cut", "ended", "failed", "refused", "fine"]), |seen| {
        let broken = futures::stream::iter([Err::<&str, _>(std::io::Error::other("cut"))]);
        Some(match seen.tool()? {
            "cut" => {
                ([("content-type", "application/json")], Body::from_stream(broken)).into_response()
            }
            "ended" => ([("content-type", "text/event-stream")], ": bye\n\n").into_response(),
            "failed" => StatusCode::BAD_GATEWAY.into_response(),
            "refused" => error(seen, -32602, "the id is missing"),
            _ => return None,
        })
    });
    let mock = mock.await;
    let reply = caller().await.1.tools(mock.client()).run("*").await.unwrap().text;
    let expected = ["not repeated", "not repeated", "502", "the id is missing", "fine"];
    assert_eq!(reply.split('|').count(), 5);
    reply.split('|').zip(expected).for_each(|(result, part)| assert_has(result, part));
    assert_eq!(mock.seen("tools/call").len(), 5);

    assert!(!reply.contains("unavailable"), "{reply}");
    assert_eq!(call(&mock.client(), "cut").await.unwrap_err().advice(), Advice::Skip);
}

#[tokio::test]
async fn a_redirect_is_followed_only_on_the_same_host() {
    let other = Mock::new(json!(["a"])).await;
    let elsewhere = other.url.clone();
    let mock = Mock::bent(json!(["a"]), move |seen| match seen.uri.path() {
        "/mcp" => Some(Redirect::temporary("/mcp/").into_response()),
        "/mcp/away" => Some(Redirect::temporary(&elsewhere).into_response()),
        _ => None,
    });
    let mock = mock.await;
    assert_eq!(names(&mock.client()).await, ["a"]);
    assert_has(failure(&McpTools::http(mock.url + "/away").header("x-key", "k")).await, "307");
    assert!(other.seen("").is_empty());
}

/// Holds a clone of `running` for as long as a call runs, which is for ever.
fn endless(running: &Arc<()>, reports: bool) -> Tool {
    let running = Arc::downgrade(running);
    tool_with_context("wait", "", move |(), cx| {
        let running = running.upgrade();
        async move {
            let _running = running;
            if reports {
                cx.emit(EventKind::Progress { done: 1.0, total: None, note: None });
            }
            std::future::pending::<()>().await
        }
    })
}

#[tokio::test]
async fn a_dropped_turn_or_a_cancelled_context_stops_the_tool_at_the_server() {
    let (running, (_, agent)) = (Arc::new(()), caller().await);
    let count =
        async |count: usize| eventually(async || Arc::strong_count(&running) == count + 1).await;
    for reports in [false, true] {
        let mcp = served(McpServer::new("s").tool(endless(&running, reports))).await;
        let turn = tokio::spawn(agent.clone().tools(mcp.clone()).run("wait").into_future());
        count(1).await;
        turn.abort();
        count(0).await;

        let token = CancellationToken::new();
        let cx = Context::default().with_cancellation(token.clone());
        let (ended, ()) = tokio::join!(mcp.call("wait", json!({}), &cx), async {
            count(1).await;
            token.cancel();
        });
        assert!(matches!(ended.unwrap_err().kind(), ErrorKind::Cancelled));
        count(0).await;
    }
}

#[tokio::test]
async fn silence_times_out_and_progress_does_not() {
    let slow = tool_with_context("slow", "", async |(), cx| {
        for done in 0..60 {
            cx.emit(EventKind::Progress { done: done.into(), total: Some(60.0), note: None });
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    });
    let running = Arc::new(());
    let server = McpServer::new("s").tool(slow).tool(endless(&running, false));
    let (mcp, (cx, progress)) = (served(server).await.timeout(Duration::from_secs(5)), watching());

    let (slow, silent) = tokio::join!(mcp.call("slow", json!({}), &cx), call(&mcp, "wait"));
    assert_eq!(slow.unwrap().text, "Done.");
    assert_eq!(*progress.lock(), Vec::from_iter((0..60).map(f64::from)));
    assert!(matches!(silent.unwrap_err().downcast_ref(), Some(McpError::Silent(_))));
    eventually(async || Arc::strong_count(&running) == 1).await;
}

#[tokio::test]
async fn a_server_with_no_handshake_is_reached() {
    use rmcp::model::*;
    use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
    use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};

    struct Modern;

    impl rmcp::ServerHandler for Modern {
        fn get_info(&self) -> ServerConfig {
            ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
        }

        fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
            vec![ProtocolVersion::V_2026_07_28].into()
        }

        async fn list_tools(
            &self,
            _: Option<PaginatedRequestParams>,
            asked: rmcp::service::RequestContext<rmcp::RoleServer>,
        ) -> Result<ListToolsResult, ErrorData> {
            let version = asked.protocol_version().unwrap().to_string();
            Ok(ListToolsResult::with_all_items(vec![Tool::new(version, "", JsonObject::new())]))
        }
    }

    let config = StreamableHttpServerConfig::default().with_legacy_session_mode(false);
    let service =
        StreamableHttpService::new(|| Ok(Modern), Arc::<NeverSessionManager>::default(), config);
    let url = host(axum::Router::new().route_service("/mcp", service)).await;
    assert_eq!(names(&McpTools::http(url)).await, ["2026-07-28"]);
}
