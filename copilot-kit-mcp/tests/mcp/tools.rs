//! A server's tools, as the model sees and calls them.

use std::collections::HashSet;

use crate::support::*;

#[tokio::test]
async fn the_same_name_on_two_servers_and_the_agent_reaches_each_owner() {
    let crm = served(McpServer::new("a").tool(says("lookup", "crm"))).await;
    let wiki = served(McpServer::new("a").tool(says("lookup", "wiki"))).await;
    let (model, agent) = caller().await;
    let agent = agent.tool(says("lookup", "local"));

    let both = McpServers::from_iter([crm.clone().named("crm"), wiki.clone().named("wiki")]);
    assert_eq!(agent.clone().tools(both).run("*").await.unwrap().text, "local|crm|wiki");
    assert_eq!(model.requests()[0].tools(), ["lookup", "crm_lookup", "wiki_lookup"]);
    assert_eq!(agent.tools(crm).tools(wiki).run("*").await.unwrap().text, "local|crm|wiki");
}

#[tokio::test]
async fn long_and_illegal_names_are_legal_stable_and_called_as_declared() {
    let declared =
        ["x".repeat(69) + "a", "x".repeat(69) + "b", "files.read".into(), "files_read".into()];
    let (mock, (model, agent)) = (Mock::new(json!(declared)).await, caller().await);
    for _ in 0..2 {
        let reply = agent.clone().tools(mock.client().named("my server")).run("*").await.unwrap();
        assert_eq!(reply.text, declared.join("|"));
    }
    let requests = model.requests();
    let legal = regex::Regex::new("^[A-Za-z0-9_-]{1,64}$").unwrap();
    assert!(requests[0].tools().iter().all(|name| legal.is_match(name)));
    assert_eq!(HashSet::<_>::from_iter(requests[0].tools()).len(), 4);
    assert_eq!(requests[0].tools(), requests[2].tools());
}

#[tokio::test]
async fn schemas_keep_their_meaning_and_arguments_their_types() {
    let nested = json!({
        "type": "object",
        "properties": { "address": { "$ref": "#/$defs/Address" }, "tree": { "$ref": "#/$defs/Tree" } },
        "$defs": {
            "Address": { "type": "object", "properties": { "zip": { "type": "integer" } }, "required": ["zip"] },
            "Tree": { "type": "object", "properties": { "child": { "$ref": "#/$defs/Tree" } } },
        },
    });
    let choices = json!([{ "type": "array", "items": { "type": "string" } }, { "type": "string" }, { "type": "null" }]);
    let union = json!({ "type": "object", "properties": { "tags": { "anyOf": choices } } });
    let tools = json!(["bare", { "name": "nested", "inputSchema": nested }, { "name": "union", "inputSchema": union }]);
    let calls = [
        ("bare", json!({})),
        ("nested", json!({ "address": { "zip": 1010 } })),
        ("union", json!({ "tags": ["x", "y"] })),
        ("union", json!({ "tags": "x" })),
        ("union", json!({ "tags": null })),
    ];
    let steps = calls.iter().map(|(name, arguments)| Step::call(*name, arguments));
    let (mock, (model, agent)) =
        (Mock::new(tools).await, scripted(steps.chain([Step::text("ok")])).await);
    agent.tools(mock.client()).run("go").await.unwrap();

    let offered = |name| model.requests()[0].tool(name).unwrap()["parameters"].clone();
    assert_eq!(offered("bare"), json!({ "type": "object", "properties": {} }));
    assert_eq!((offered("nested"), offered("union")), (nested, union));
    let received =
        mock.seen("tools/call").into_iter().map(|seen| seen.body["params"]["arguments"].clone());
    assert_eq!(Vec::from_iter(received), calls.map(|(_, arguments)| arguments));
}

fn page(seen: &Seen, names: &[&str], next: Option<&str>) -> Option<axum::response::Response> {
    let tools = Vec::from_iter(names.iter().map(|name| json!({ "name": name, "inputSchema": {} })));
    (seen.method() == "tools/list")
        .then(|| result(seen, json!({ "tools": tools, "nextCursor": next })))
}

#[tokio::test]
async fn every_page_is_offered_and_an_endless_list_is_refused() {
    let paged = Mock::bent(json!([]), |seen| match seen.body["params"]["cursor"].as_str() {
        None => page(seen, &["a", "b"], Some("2")),
        Some("2") => page(seen, &["b", "c", "d"], Some("3")),
        _ => page(seen, &["e"], None),
    });
    let (model, agent) = caller().await;
    assert_eq!(agent.tools(paged.await.client()).run("e").await.unwrap().text, "e");
    assert_eq!(model.requests()[0].tools(), ["a", "b", "c", "d", "e"]);

    let endless = Mock::bent(json!([]), |seen| page(seen, &["a"], Some("again"))).await;
    assert_has(failure(&endless.client()).await, "its list does not end");
}

#[tokio::test]
async fn a_malformed_tool_is_named() {
    let mock = Mock::new(json!(["good", { "name": "bad" }])).await;
    assert_has(failure(&mock.client()).await, "`bad` in its list is malformed: missing field");
}

#[tokio::test]
async fn each_turn_sees_the_list_as_it_is_now() {
    let lists = AtomicUsize::new(0);
    let changing = Mock::bent(json!([]), move |seen| {
        let is_later = seen.method() == "tools/list" && lists.fetch_add(1, SeqCst) > 0;
        page(seen, if is_later { &["old", "new"] } else { &["old"] }, None)
    });
    let chat = caller().await.1.tools(changing.await.client()).conversation("c");
    assert_eq!(chat.run("*").await.unwrap().text, "old");
    assert_eq!(chat.run("*").await.unwrap().text, "old|new");
}

async fn giving(content: Value) -> Mock {
    Mock::bent(json!(["get"]), move |seen| seen.tool().map(|_| result(seen, content.clone()))).await
}

#[tokio::test]
async fn a_picture_reaches_the_model_as_one_or_as_a_note() {
    let image = json!({ "type": "image", "mimeType": "image/png", "data": PNG });
    let mock = giving(json!({ "content": [{ "type": "text", "text": "A dot." }, image] })).await;
    let (model, agent) = caller().await;
    let agent = agent.tools(mock.client());

    assert_has(agent.run("get").await.unwrap(), "A dot.");
    let request = model.requests().pop().unwrap();
    assert_has(&request.body, "data:image/png;base64,");
    assert!(request.messages().iter().all(|(_, text)| !text.contains(PNG)));

    let reply = agent.run("get").provider(model.provider().text_only()).await.unwrap();
    assert_has(reply, "omitted");
    assert!(!model.requests().pop().unwrap().body.to_string().contains(PNG));
}

#[tokio::test]
async fn a_picture_in_lines_is_read_and_a_broken_one_costs_only_itself() {
    let image = |data: &str| json!({ "type": "image", "mimeType": "image/png", "data": data });
    let wrapped = format!("{}\n{}\n", &PNG[..76], &PNG[76..]);
    let content = json!([{ "type": "text", "text": "Saved." }, image(&wrapped), image("?")]);
    let output = call(&giving(json!({ "content": content })).await.client(), "get").await.unwrap();
    assert_eq!(output.text, "Saved.\n[Left out: image, which is not valid base64.]");
    assert_eq!(output.images, [Attachment::base64("image", "image/png", PNG)]);
}

#[tokio::test]
async fn every_kind_of_content_reaches_the_model() {
    let embedded = |resource| json!({ "type": "resource", "resource": resource });
    let content = json!([
        { "type": "text", "text": "Half done." },
        embedded(json!({ "uri": "notes://1", "text": "Buy milk." })),
        embedded(json!({ "uri": "notes://2", "mimeType": "text/plain; charset=utf-8", "blob": "Q2FsbCBCby4=" })),
        embedded(json!({ "uri": "notes://3", "mimeType": "application/zip", "blob": "UEsDBA==" })),
        { "type": "audio", "mimeType": "audio/wav", "data": "UklGRg==" },
        { "type": "resource_link", "uri": "notes://4", "name": "Plan", "description": "For May" },
    ]);
    let mock =
        giving(json!({ "content": content, "structuredContent": { "left": 2 }, "isError": true }))
            .await;
    let events: Vec<_> =
        caller().await.1.tools(mock.client()).stream("get").try_collect().await.unwrap();
    let given = events.iter().find_map(|event| match &event.kind {
        EventKind::ToolResult { text, failed, .. } => Some((text.as_str(), *failed)),
        _ => None,
    });
    let expected = "Half done.\nResource notes://1:\nBuy milk.\nResource notes://2:\nCall Bo.\n\
        Resource notes://3:\n[Plan](notes://4): For May\n{\"left\":2}\n\
        [Left out: notes://3, of type application/zip.]\n[Left out: audio, of type audio/wav.]";
    assert_eq!(given, Some((expected, true)));
    assert_has(String::from_iter(events.iter().filter_map(Event::text)), expected);
}

#[tokio::test]
async fn structured_content_is_given_once_and_no_content_is_said() {
    let with = |text, value| json!({ "content": [{ "type": "text", "text": text }], "structuredContent": value });
    for (given, expected) in [
        (with("{ \"n\": 1 }", json!({ "n": 1 })), "{ \"n\": 1 }"),
        (with("hi", json!({ "result": "hi" })), "hi"),
        (json!({ "structuredContent": { "n": 1 } }), "{\"n\":1}"),
        (json!({}), "The tool gave no content."),
        (
            json!({ "content": [{ "type": "video" }, { "type": "text", "text": "hi" }] }),
            "[Left out: content of an unknown kind.]\nhi",
        ),
    ] {
        assert_eq!(call(&giving(given).await.client(), "get").await.unwrap().text, expected);
    }
}

#[tokio::test]
async fn lists_choose_the_tools_over_one_connection() {
    let mock = Mock::new(json!(["read_a", "read_b", "write_a", "drop"])).await;
    let all = mock.client().await.unwrap();
    assert_eq!(
        names(&all.clone().allow(["read_*", "drop"]).deny(["*_b"])).await,
        ["read_a", "drop"]
    );
    assert_eq!(names(&all.clone().allow(["read_*"]).allow(["*_a"])).await, ["read_a"]);
    assert_has(call(&all.deny(["drop"]), "drop").await.unwrap_err(), "was not found");
    assert_eq!((mock.seen("initialize").len(), mock.seen("tools/call").len()), (1, 0));
}

#[tokio::test]
async fn a_tool_that_needs_approval_runs_only_after_it() {
    let mock = Mock::new(json!(["read", "write"])).await;
    let mcp = mock.client().approval(["wr*"]);
    assert!(call(&mcp, "write").await.unwrap_err().is_paused());
    let chat = caller().await.1.tools(mcp).conversation("c");

    let paused = chat.run("read write").await.unwrap();
    assert_eq!(Vec::from_iter(mock.seen("tools/call").iter().map(Seen::tool)), [Some("read")]);
    assert_eq!(chat.answer(&paused.pending[0].id, true).await.unwrap().text, "read|write");
    let paused = chat.run("write").await.unwrap();
    assert_has(chat.answer(&paused.pending[0].id, false).await.unwrap(), "refused");
    assert_eq!(mock.seen("tools/call").len(), 2);
}
