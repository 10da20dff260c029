//! Documents, search and answers.

use reqwest::Method;

use crate::support::*;

async fn add(api: &Api, title: &str, content: &str) -> Value {
    api.post("/api/rag/documents", json!({ "title": title, "content": content })).await.ok()
}

async fn search(api: &Api, query: &str) -> Value {
    api.post("/api/rag/search", json!({ "query": query, "topK": 50 })).await.ok()["retrievedChunks"]
        .take()
}

async fn upload(api: &Api, field: &str, name: &str, bytes: &[u8]) -> Answer {
    let head = format!(
        "--part\r\nContent-Disposition: form-data; name=\"{field}\"; filename=\"{name}\"\r\n\r\n"
    );
    let request = api
        .request(Method::POST, "/api/rag/files")
        .header("content-type", "multipart/form-data; boundary=part");
    api.send(request.body([head.as_bytes(), bytes, b"\r\n--part--\r\n"].concat())).await
}

#[tokio::test]
async fn the_default_index_finds_by_meaning_and_outlasts_a_restart() {
    let setup = Setup::new().await.env("RETRIEVER", "");
    let api = setup.start("rag_api").await;
    let samples = api.get("/api/rag/documents").await.ok();
    assert_eq!(
        each(&samples, "title"),
        json!(["GitHub Copilot SDK for .NET", ".NET Aspire Overview", ".NET 10 Key Features"])
    );
    assert_eq!(each(&samples, "chunkCount"), json!([1, 1, 1]));
    let body =
        json!({ "title": "Pets", "content": "Our puppy barks at the postman.", "source": "diary" });
    let pets = api.post("/api/rag/documents", body).await;
    assert!(!pets.headers.contains_key("location"));
    let sample = format!("/api/rag/documents/{}", text(&samples[0]["documentId"]));
    api.delete(&sample).await.is(204);
    api.delete(&sample).await.fails(404, "document");
    assert_eq!(
        api.post("/api/rag/sessions", json!({ "sessionId": "s", "topk": "1" }))
            .await
            .created("/api/rag/s")["topK"],
        1
    );
    drop(api);

    let api = setup.start("rag_api").await;
    assert_eq!(
        each(&api.get("/api/rag/documents").await.ok(), "source"),
        json!(["diary", null, null])
    );
    let found = search(&api, "noisy dog").await;
    assert_eq!(found[0]["documentId"], pets.ok()["documentId"]);
    assert_eq!(search(&api, "medieval tapestry weaving").await, json!([]));
    assert!(setup.model.requests().is_empty());
    for _ in 0..2 {
        let answer = api.post("/api/rag/s/query", json!({ "query": "noisy dog" })).await.ok();
        assert_eq!(
            each(&answer["retrievedChunks"], "content"),
            json!(["Our puppy barks at the postman."])
        );
        assert_eq!(answer["answer"], "echo noisy dog");
    }
    assert!(setup.last_request().body.to_string().contains("Pets"), "the model is told the title");
    api.delete("/api/rag/s").await.is(204);
    api.post("/api/rag/s/query", json!({ "query": "dog" })).await.fails(404, "`s`");
}

#[tokio::test]
async fn with_no_embedding_model_the_same_data_is_searched_by_keywords() {
    let (cache, hub) = (tempfile::tempdir().unwrap(), Setup::new().await);
    let online = Setup::new().await.env("RETRIEVER", "");
    // The runtime is in the usual cache, and the scripted model has no files to give.
    let offline = Setup::new()
        .await
        .env("RETRIEVER", "")
        .env("COPILOT_KIT_DATA_DIR", online.data().display())
        .env("COPILOT_CLI_PATH", copilot_kit_core::install_runtime().await.unwrap().display())
        .env("COPILOT_KIT_CACHE_DIR", cache.path().display())
        .env("HF_ENDPOINT", hub.model.url());
    let steps = [
        (&offline, "Marmalade is bitter.", "marmalade", 0),
        (&online, "Our puppy barks at the postman.", "noisy dog", 1),
        (&offline, "Quinces are hard.", "postman", 0),
    ];
    for (setup, text, query, by_meaning) in steps {
        let playground = setup.start("playground").await;
        let notices = playground.get("/playground/status").await.ok()["notices"].take();
        assert_eq!(items(&notices).len(), 1 - by_meaning);
        let (rag, chat) =
            (playground.service("rag_api").await, playground.service("chat_api").await);
        add(&rag, "Note", text).await;
        chat.post("/memory/u", json!({ "text": text })).await.is(201);
        for (query, least) in [(query, 1), ("marmalade", 1), ("noisy dog", by_meaning)] {
            let memories = chat.get(&format!("/memory/u?query={query}")).await.ok();
            let found = [search(&rag, query).await, memories].map(|it| items(&it).len().min(1));
            assert_eq!(found, [least; 2], "{query}, after {text}");
        }
    }
    let mut insisting = offline.env("RETRIEVER", "hybrid").env("PORT", 0).command("rag_api");
    let error = examples_support::harness::output(&mut insisting, "").await.unwrap_err();
    assert!(error.to_string().contains("embedding model"), "{error}");
}

#[tokio::test]
async fn faults_20_21_22_chunks_carry_their_neighbours_end_and_keep_every_word() {
    let setup = Setup::new().await.env("RETRIEVER", "tfidf");
    let api = setup.start("rag_api").await;
    let sentences =
        Vec::from_iter((0..150).map(|n| format!("Quince number{n} grows on the old tree.")));
    assert_eq!(add(&api, "Orchard", &sentences.join(" ")).await["chunkCount"], 3);
    let mut chunks = items(&search(&api, "quince").await).to_vec();
    chunks.sort_by_key(|chunk| chunk["chunkIndex"].as_u64());
    for pair in chunks.windows(2) {
        let (earlier, later) = (text(&pair[0]["content"]), text(&pair[1]["content"]));
        let start = earlier.find(later.split_inclusive('.').next().unwrap()).unwrap();
        assert!(later.starts_with(&earlier[start..]) && later.len() > earlier.len() - start);
    }

    let words = Vec::from_iter((0..600).map(|n| format!("walnut w{n}"))).join(" ");
    add(&api, "Run-on", &words).await;
    let chunks = each(&search(&api, "walnut").await, "content");
    let chunks = Vec::from_iter(items(&chunks).iter().map(text));
    assert!(
        chunks.len() == 3
            && chunks.iter().all(|chunk| chunk.split(' ').count() <= 512 && words.contains(chunk))
    );
    assert!(
        words
            .split(' ')
            .all(|word| chunks.iter().any(|chunk| chunk.split(' ').any(|it| it == word)))
    );

    add(&api, "Mixed", "saffron\tcardamom\nПривет çiğdem").await;
    for query in ["cardamom", "привет", "çiğdem"] {
        assert_eq!(each(&search(&api, query).await, "documentTitle"), json!(["Mixed"]), "{query}");
    }
}

#[tokio::test]
async fn faults_6_23_24_25_only_whole_matching_documents_are_evidence() {
    let setup = Setup::new().await;
    let api = setup.start("rag_api").await;
    let mut ids = Vec::new();
    for _ in 0..4 {
        ids.push(add(&api, "Twin", "Marmalade is bitter.").await["documentId"].take());
    }
    assert_eq!(each(&search(&api, "marmalade").await, "documentId"), json!(ids));
    assert_eq!(api.open("rag", "s").await["topK"], 3);
    let answer = api.post("/api/rag/s/query", json!({ "query": "zeppelins" })).await.ok();
    assert_eq!(answer["retrievedChunks"], json!([]));
    let request = setup.last_request();
    assert!(
        request.passages().is_empty() && request.messages()[1].1.contains("no passage"),
        "{request:?}"
    );

    for top_k in [json!(0), json!(-1), json!(51), json!(1.5), json!("many")] {
        api.post("/api/rag/sessions", json!({ "topK": top_k })).await.fails(400, "`topK`");
        api.post("/api/rag/search", json!({ "query": "a", "topK": top_k }))
            .await
            .fails(400, "`topK`");
    }
    api.post("/api/rag/s/query", json!({ "query": "" })).await.fails(400, "`query`");
    api.post("/api/rag/documents", json!({ "title": " ", "content": "a" }))
        .await
        .fails(400, "`title`");
    api.post("/api/rag/documents", json!({ "title": "a", "content": "\n" }))
        .await
        .fails(400, "`content`");

    let (long, mut seen) = ("Gooseberries ripen late in the summer. ".repeat(1500), Vec::new());
    let watch = until("the document", async || {
        seen.push(items(&search(&api, "gooseberries").await).len());
        seen.last() != Some(&0)
    });
    let (added, ()) = tokio::join!(add(&api, "Long", &long), watch);
    assert!(added["chunkCount"].as_u64() > Some(20) && added["chunkCount"] == seen.pop().unwrap());
    api.post("/api/rag/sessions", json!({ "sessionId": "wide", "topK": 50 })).await.is(201);
    add(
        &api,
        "Varied",
        &String::from_iter((0..3000).map(|n| format!("Damson {n} ripens late in the summer. "))),
    )
    .await;
    assert_eq!(items(&api.post("/api/rag/wide/query", json!({ "query": "damson" })).await.ok()["retrievedChunks"]).len(), 50);
}

#[tokio::test]
async fn a_file_is_read_in_its_format_or_refused_with_the_cause() {
    let setup = Setup::new().await;
    let api = setup.start("rag_api").await;
    let utf16 =
        Vec::from_iter("\u{feff}Rhubarb in UTF-16\r\n".encode_utf16().flat_map(u16::to_le_bytes));
    let files: [(_, &[u8], _); 3] = [
        ("page.HTML", b"<script>x</script><p>Rhubarb in <b>HTML</b>", "Rhubarb in HTML"),
        ("stock.csv", b"item,count\r\nRhubarb,3\r\n", "count: 3"),
        ("notes.txt", &utf16, "Rhubarb in UTF-16"),
    ];
    for (name, bytes, expected) in files {
        let id = upload(&api, "file", name, bytes).await.ok()["documentId"].take();
        let found = search(&api, "rhubarb").await;
        assert!(
            items(&found)
                .iter()
                .any(|it| it["documentId"] == id && text(&it["content"]).contains(expected)),
            "{found}"
        );
    }
    assert_eq!(api.get("/api/rag/documents").await.ok()[0]["source"], "notes.txt");
    upload(&api, "file", "empty.md", b" \n").await.fails(400, "empty.md: it has no text");
    upload(&api, "file", "photo.png", b"\x89PNG\0\0\0\0").await.fails(400, "not text");
    upload(&api, "file", "torn.pdf", b"%PDF-1.7").await.fails(400, "torn.pdf");
    upload(&api, "other", "a.txt", b"a").await.fails(400, "`file`");
    api.post("/api/rag/files", json!({})).await.fails(400, "multipart");
}

#[tokio::test]
async fn with_postgresql_replicas_share_their_documents() {
    let setup = async || Setup::new().await.env("DATABASE_URL", service_url("TEST_DATABASE_URL"));
    let (here, there, word) =
        (setup().await, setup().await, uuid::Uuid::new_v4().simple().to_string());
    let (one, other) = tokio::join!(here.start("rag_api"), there.start("rag_api"));
    let id = add(&one, "Shared", &word).await["documentId"].take();
    assert_eq!(search(&other, &word).await[0]["documentId"], id);
    other.delete(&format!("/api/rag/documents/{}", text(&id))).await.is(204);
    assert_eq!(items(&one.get("/api/rag/documents").await.ok()).len(), 3);
}
