//! Seeded mutations of valid inputs, for each parser of our own. A parser may refuse, but it may
//! not panic or hang.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use copilot_kit_agents::Declarative;
use copilot_kit_core::Output;
use copilot_kit_core::prelude::*;
use copilot_kit_core::store::MemoryStore;
use copilot_kit_mcp::McpServers;
use copilot_kit_memory::Episodic;
use copilot_kit_rag::{Document, Index};
use fastrand::Rng;
use serde_json::Value;

use crate::{ensure, samples};

const SEEDS: [(&str, &str); 13] = [
    (
        "a.md",
        "---\ntitle: T\n---\n# One\n\nText, é漢🙂. More.\n\n```\ncode\n```\nTwo\n===\n| a | b |\n",
    ),
    (
        "a.html",
        "<title>T</title><h1>One</h1><p>a &amp; b<br><table><tr><td>c</table><script>x</script><pre>\nd</pre>",
    ),
    ("a.csv", "Title;;\n\nname;price;note\nlemon;\"1,5\";\"a\nb\"\n"),
    ("a.jsonl", "{\"a\": [1, {\"b\": null}]}\n\n\"text\"\n"),
    (
        "a.docx",
        r#"<w:document><w:body><w:p><w:pPr><w:pStyle w:val="Heading1"/></w:pPr><w:r><w:t>One &amp;</w:t><w:tab/></w:r></w:p><w:tbl><w:tr><w:tc><w:p><w:r><w:t>c</w:t></w:r></w:p></w:tc></w:tr></w:tbl></w:body></w:document>"#,
    ),
    (
        "a.pdf",
        "%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 99 99]/Contents 4 0 R/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>>endobj\n4 0 obj<</Length 40>>stream\nBT /F 9 Tf 9 50 Td [(One)-400(two)]TJ ET\nendstream endobj\ntrailer<</Root 1 0 R>>",
    ),
    ("reply", "As in [1]: ```json\n{\"value\": [\"é\", \"{a}\"]}\n``` {"),
    (
        "query",
        "What did Mara say in May 2023, on 2023-05-07, last week or 3 days ago? 仓库 camelCase",
    ),
    (
        "yaml",
        "kind: Workflow\nmembers:\n  - {name: a, instructions: x, outputSchema: {properties: {n: {kind: integer}}}}\n  - {name: b, kind: Human}\nedges:\n  - {from: START, to: a}\n  - {from: [a], to: b, contains: x}\n",
    ),
    (
        "mcp.json",
        r#"{/* c */"servers":{"a":{"command":"${userHome}/x","args":["${A:-b}"],"env":{"K":"$HOME${input:k}"}},"b":{"url":"http://localhost/${env:X}","timeout":5,}}}"#,
    ),
    (
        "/responses",
        r#"{"input":[{"role":"user","content":[{"type":"input_text","text":"hi"},{"type":"input_image","image_url":"data:image/png;base64,AAAA"}]}],"conversation":"c","stream":true,"tools":[{"type":"function","name":"f"}]}"#,
    ),
    (
        "/ag-ui",
        r#"{"threadId":"t","runId":"r","messages":[{"id":"1","role":"assistant","toolCalls":[{"id":"c","type":"function","function":{"name":"f","arguments":"{}"}}]},{"id":"2","role":"tool","toolCallId":"c","content":"x"},{"id":"3","role":"user","content":"hi"}],"state":{}}"#,
    ),
    (
        "/a2a",
        r#"{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{"message":{"messageId":"m","role":"ROLE_USER","contextId":"c","parts":[{"text":"hi"},{"data":{"a":1}}]},"configuration":{"historyLength":2}}}"#,
    ),
];
const ODD: [&str; 14] = [
    "\0",
    "\r",
    "\u{feff}",
    "🙂",
    "é",
    "İ",
    "-1",
    "99999999999999999999",
    "null",
    "[",
    "{",
    "\"",
    "${",
    "<",
];

/// Also set by a panic that a library catches, or that ends only a task.
static HAS_PANICKED: AtomicBool = AtomicBool::new(false);

/// Swaps one value for another, so that the input gets past the JSON parser to ours.
fn mutate_json(value: &mut Value, random: &mut Rng) {
    let parts: Vec<&mut Value> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    };
    match random.choice(parts).filter(|_| random.u8(0..6) > 0) {
        Some(part) => mutate_json(part, random),
        None => {
            let text = String::from_utf8_lossy(&mutate(value.as_str().unwrap_or("-"), random))
                .into_owned();
            let others = [
                json!(null),
                json!(-1),
                json!(1e300),
                json!(""),
                json!([]),
                json!({}),
                json!([value, value]),
                json!(text),
                json!(text),
            ];
            *value = random.choice(others).unwrap_or_default();
        }
    }
}

fn mutate(seed: &str, random: &mut Rng) -> Vec<u8> {
    if let (Ok(mut value @ Value::Object(_)), 1..) = (serde_json::from_str(seed), random.u8(0..4)) {
        mutate_json(&mut value, random);
        return value.to_string().into();
    }
    let mut bytes = seed.as_bytes().to_vec();
    for _ in 0..random.usize(1..4) {
        let start = random.usize(0..=bytes.len());
        let range = start..bytes.len().min(start + random.usize(0..12));
        let replacement = match random.u8(0..5) {
            0 => vec![],
            1 => vec![random.u8(..)],
            2 => bytes[range.clone()].repeat(random.usize(2..200)),
            _ => ODD[random.usize(0..ODD.len())].into(),
        };
        bytes.splice(range, replacement);
    }
    bytes
}

pub(crate) async fn run(seconds: usize) -> Result<()> {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        HAS_PANICKED.store(true, Ordering::SeqCst);
        report(panic);
    }));
    let (url, client, dir) =
        (samples::serve().await?, reqwest::Client::new(), tempfile::tempdir()?);
    let (index, output) = (Index::tfidf(), Output::of::<Vec<String>>()?);
    let (yaml, file) =
        (Declarative::new(&samples::without_runtime()?), dir.path().join("mcp.json"));
    let memories = Episodic::new(MemoryStore::new()).keywords_only().shared();
    memories.add("Mara: hello").await?;
    let accepts = async |name: &str, bytes: &[u8]| -> Result<bool> {
        let text = String::from_utf8_lossy(bytes);
        Ok(match name {
            "reply" => output.parse(&text).is_ok(),
            "query" => index.search(&text).await.is_ok() && memories.search(&*text).await.is_ok(),
            "yaml" => yaml.parse("a.yaml", &text).is_ok(),
            "mcp.json" => std::fs::write(&file, bytes).map(|()| McpServers::read(&file).is_ok())?,
            path if path.starts_with('/') => {
                let request = client
                    .post(format!("{url}{path}"))
                    .header("content-type", "application/json")
                    .header("a2a-version", "1.0");
                let response = request.body(bytes.to_vec()).send().await.map_err(Error::other)?;
                ensure(!response.status().is_server_error(), || {
                    format!("{path} answered {}", response.status())
                })?;
                response.status().is_success()
                    && !response.text().await.map_err(Error::other)?.contains("\"error\":{")
            }
            _ => match Document::from_bytes(
                name,
                if name == "a.docx" { samples::docx(bytes)? } else { bytes.to_vec() },
            ) {
                Ok(document) => index.add(document).await.is_ok(),
                Err(_) => false,
            },
        })
    };

    for (name, seed) in SEEDS {
        ensure(accepts(name, seed.as_bytes()).await?, || format!("the seed of {name} is refused"))?;
        let (mut random, start, mut tried, mut accepted) =
            (Rng::with_seed(1), Instant::now(), 0, 0);
        while start.elapsed().as_secs_f64() < seconds as f64 / SEEDS.len() as f64 {
            let input = mutate(seed, &mut random);
            let outcome =
                tokio::time::timeout(Duration::from_secs(60), accepts(name, &input)).await;
            let is_sound = matches!(outcome, Ok(Ok(_))) && !HAS_PANICKED.load(Ordering::SeqCst);
            ensure(is_sound, || {
                format!("{name} gave {outcome:?} for {:?}", String::from_utf8_lossy(&input))
            })?;
            (tried, accepted) =
                (tried + 1, accepted + usize::from(matches!(outcome, Ok(Ok(true)))));
        }
        println!("| {name} | {tried} inputs | {accepted} accepted |");
    }
    Ok(())
}
