//! The real local model, and the HTTP clients against a service on loopback.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use axum::{Json, Router};
use copilot_kit_core::{ErrorKind, Result, async_trait, cache_dir};
use copilot_kit_rag::{
    Chunking, Document, Embedder, HttpReranker, Index, LocalEmbedder, Mode, OpenAiEmbedder,
    RagError, parts::embed_passages,
};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::support::{add, cause, found};

async fn serve(app: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, Router::new().nest("/v1", app)).await });
    url
}

fn strings(texts: &Value) -> Vec<String> {
    serde_json::from_value(texts.clone()).unwrap()
}

/// Embeds the number n as [n, 1], and lists the vectors backwards.
fn numbers(texts: &[String]) -> Json<Value> {
    let vector = |text: &String| [text.parse().unwrap_or(0.0), 1.0];
    let data = texts
        .iter()
        .enumerate()
        .rev()
        .map(|(n, text)| json!({ "index": n, "embedding": vector(text) }));
    Json(json!({ "data": data.collect::<Vec<_>>() }))
}

#[tokio::test]
async fn vectors_belong_to_their_texts_when_the_first_batch_ends_last() {
    let later = Arc::new(Semaphore::new(0));
    let embed = async move |Json(body): Json<Value>| {
        let texts = strings(&body["input"]);
        assert!(texts.len() <= 3 && body["model"] == "m");
        match &*texts[0] {
            "0" => later.acquire_many(2).await.unwrap().forget(),
            "3" | "6" => later.add_permits(1),
            _ => {}
        }
        numbers(&texts)
    };
    let url = serve(Router::new().route("/embeddings", post(embed))).await;
    let embedder = OpenAiEmbedder::builder(&url, "m").batch(3).connect().await.unwrap();
    let builder = Index::builder().embedder(embedder).chunking(Chunking::words(1));
    let index = builder.in_memory().await.unwrap().mode(Mode::Vectors);
    add(&index, &[("a", "0 1"), ("b", "2 3 4 5"), ("c", "6")]).await;
    for n in 0..7 {
        let hits = index.limit(7).search(&format!("{n}.0")).await.unwrap();
        assert_eq!(hits[0].text, n.to_string());
    }
}

#[tokio::test]
async fn a_batch_with_the_wrong_number_of_vectors_is_an_error() {
    let embed = async |Json(body): Json<Value>| numbers(&strings(&body["input"])[..1]);
    let url = serve(Router::new().route("/embeddings", post(embed))).await;
    let embedder = OpenAiEmbedder::builder(&format!("{url}/embeddings/"), "m");
    let index =
        Index::builder().embedder(embedder.connect().await.unwrap()).in_memory().await.unwrap();
    let added = index.add_all([Document::new("a", "1"), Document::new("b", "2")]).await;
    assert!(matches!(cause(added), RagError::BadModelOutput { .. }));
    assert_eq!(index.documents().await.unwrap(), []);
}

struct Fixed(Vec<Vec<f32>>);

#[async_trait]
impl Embedder for Fixed {
    fn name(&self) -> &str {
        "fixed"
    }

    fn dimensions(&self) -> usize {
        2
    }

    async fn embed(&self, _: &[String]) -> Result<Vec<Vec<f32>>> {
        Ok(self.0.clone())
    }
}

#[tokio::test]
async fn a_users_embedder_is_checked() {
    let texts = ["text".to_owned()];
    assert_eq!(embed_passages(&Fixed(vec![vec![3.0, 4.0]]), &texts).await.unwrap(), [[0.6, 0.8]]);
    for vectors in [vec![], vec![vec![1.0]], vec![vec![f32::NAN, 1.0]]] {
        let refusal = cause(embed_passages(&Fixed(vectors), &texts).await);
        assert!(matches!(refusal, RagError::BadModelOutput { .. }));
    }
}

#[tokio::test]
async fn rate_limits_are_waited_out_and_keys_stay_secret() {
    let calls = Arc::new(AtomicUsize::new(0));
    let embed = async move |headers: HeaderMap| {
        let key = headers["authorization"].to_str().unwrap().to_owned();
        let status = match &*key {
            "Bearer sk-right" if calls.fetch_add(1, Ordering::SeqCst) > 1 => {
                return Ok(numbers(&["1".into()]));
            }
            "Bearer sk-right" => StatusCode::TOO_MANY_REQUESTS,
            "Bearer sk-down" => StatusCode::BAD_GATEWAY,
            _ => StatusCode::UNAUTHORIZED,
        };
        Err((status, [("retry-after", "0")], format!("no luck with {key}")))
    };
    let url = serve(Router::new().route("/embeddings", post(embed))).await + "?token=sk-query";
    let connect = |key| OpenAiEmbedder::builder(&url, "m").key(key).connect();

    let embedder = connect("sk-right\n").await.unwrap();
    let (refused, down) =
        (connect("sk-wrong").await.unwrap_err(), connect("sk-down").await.unwrap_err());
    assert_eq!(embedder.dimensions(), 2);
    assert!(refused.to_string().contains("401"), "{refused}");
    assert!(matches!(refused.kind(), ErrorKind::CredentialRefused { .. }), "{refused}");
    assert!(matches!(down.kind(), ErrorKind::Unavailable { .. }), "{down}");
    assert!(!format!("{embedder:?} {refused:#?} {down:#?}").contains("sk-"));
}

#[tokio::test]
async fn a_url_is_checked_on_connecting_and_keeps_its_last_part() {
    let error = OpenAiEmbedder::builder("localhost:1", "m").connect().await.unwrap_err();
    assert!(error.to_string().contains("http(s)"), "{error}");

    let embed = post(async || numbers(&["1".into()]));
    let url = serve(Router::new().route("/our-embeddings/embeddings", embed)).await;
    let embedder = OpenAiEmbedder::builder(&format!("{url}/our-embeddings"), "m");
    assert_eq!(embedder.connect().await.unwrap().dimensions(), 2);
}

#[tokio::test]
async fn a_reranker_sees_more_than_limit_and_decides() {
    let rerank = async |Json(body): Json<Value>| {
        let texts = strings(&body["documents"]).into_iter().enumerate().rev();
        let results = texts.map(|(n, text)| json!({ "index": n, "relevance_score": text.len() }));
        let results = results.skip(usize::from(body["query"] != "tea"));
        Json(json!({ "results": results.collect::<Vec<_>>() }))
    };
    let url = serve(Router::new().route("/rerank", post(rerank))).await;
    let index = Index::builder().reranker(HttpReranker::new(&url, "m")).tfidf().unwrap().limit(1);
    add(&index, &[("short", "tea"), ("long", "tea with milk"), ("none", "a long text on coffee")])
        .await;
    let hits = index.search("tea").await.unwrap();
    assert_eq!((hits.len(), &*hits[0].source, hits[0].score), (1, "long", 13.0));
    assert!(matches!(cause(index.search("milk").await), RagError::BadModelOutput { .. }));
}

#[tokio::test]
async fn the_default_index_finds_by_meaning_and_by_exact_word() {
    let index = Index::builder().in_memory().await.unwrap();
    let texts = [
        ("car", "My automobile would not start this morning."),
        ("cake", "Bake the sponge for forty minutes."),
        ("code", "Replace the toner when the display shows ZX4711."),
        ("de", "Die Kündigung ist bis zum Ende des Monats möglich."),
        ("de2", "Nach der Kündigung ist das Auto an die Firma zurückzugeben."),
        ("zh", "仓库周一关闭"),
    ];
    add(&index, &texts).await;
    assert_eq!(found(&index.mode(Mode::Keywords), "vehicle engine trouble").await, [""; 0]);
    assert_eq!(found(&index, "vehicle engine trouble").await[0], "car");
    assert_eq!(found(&index, "zx4711").await[0], "code");
    // The model reads only English, so it has no say in other languages.
    for query in ["Auto nach Kündigung", "仓库"] {
        assert_eq!(found(&index, query).await, found(&index.mode(Mode::Keywords), query).await);
    }
}

#[tokio::test]
async fn random_letters_find_nothing_and_a_rare_word_finds_its_meaning() {
    let index = Index::builder().in_memory().await.unwrap();
    let texts = [
        ("blood", "The patient had a low platelet count and bruised easily."),
        ("code", "Replace the toner when the display shows ZX4711."),
        ("cake", "Bake the sponge for forty minutes."),
    ];
    add(&index, &texts).await;
    for query in ["zzzz", "xyzzy plugh", "asdfghjkl"] {
        assert_eq!(index.search(query).await.unwrap(), [], "{query}");
    }
    assert_eq!(found(&index, "thrombocytopenia").await[0], "blood");
    assert_eq!(found(&index, "dessert").await[0], "cake");
}

#[tokio::test]
async fn the_local_model_tells_what_it_can_read() {
    let model = LocalEmbedder::new().await.unwrap();
    for text in [
        "Plays cello",
        "Lives in LA",
        "fn parse_header(input: &str)",
        "name: Ann; city: Oslo",
        "42",
    ] {
        assert!(model.reads(text), "{text}");
    }
    for text in [
        "Rote Häuser",
        "Le chat est dans la maison.",
        "Собака",
        "会议",
        "Watoto wanacheza uwanjani leo",
    ] {
        assert!(!model.reads(text), "{text}");
    }
}

#[tokio::test]
async fn passages_fit_the_models_window_whatever_the_chunking() {
    let model = LocalEmbedder::new().await.unwrap();
    let text = "The patient with thrombocytopenia was seen in the clinic. ".repeat(30);
    for chunking in [Chunking::default(), Chunking::words(5000)] {
        let index = Index::builder().chunking(chunking).in_memory().await.unwrap();
        index.add(Document::new("a", &text).title("Notes of the week")).await.unwrap();
        let hits = index.mode(Mode::Keywords).limit(50).search("clinic").await.unwrap();
        assert_eq!(hits.iter().map(|hit| hit.text.matches("clinic.").count()).sum::<usize>(), 30);
        assert!(hits.iter().all(|hit| model.count_tokens(&hit.text) + 4 <= model.window()));
    }
}

#[tokio::test]
async fn a_model_loads_from_a_folder() {
    let default = LocalEmbedder::new().await.unwrap();
    let folder = cache_dir().unwrap().join("models/all-MiniLM-L6-v2");
    let copy = LocalEmbedder::from_folder(folder).await.unwrap();
    assert_eq!((copy.name(), copy.dimensions()), (default.name(), 384));
    let prefixed = copy.prefixes("query: ", "passage: ");
    assert_ne!(prefixed.name(), default.name());
    assert_eq!(
        prefixed.embed_query("tea").await.unwrap(),
        default.embed_query("query: tea").await.unwrap()
    );

    let empty = tempfile::tempdir().unwrap();
    assert!(
        LocalEmbedder::from_folder(&empty).await.unwrap_err().to_string().contains("model.onnx")
    );
}
