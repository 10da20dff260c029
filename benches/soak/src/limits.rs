//! One input past each limit. The script runs this under a cap on memory.

use std::io::Read;
use std::time::Instant;

use copilot_kit_agents::Declarative;
use copilot_kit_core::prelude::*;
use copilot_kit_core::{Attachment, Output};
use copilot_kit_rag::Document;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{ensure, samples};

/// Prints how long the refusal took, and fails unless it gives `cause`.
async fn refused<T>(
    what: &str,
    cause: &str,
    attempt: impl IntoFuture<Output = Result<T>>,
) -> Result<()> {
    let start = Instant::now();
    let error = attempt.await.err().map(|error| error.to_string()).unwrap_or_default();
    println!("| {what} | {:.1} ms | {error:.110} |", start.elapsed().as_secs_f64() * 1e3);
    ensure(error.contains(cause), || format!("{what} was not refused as `{cause}`"))
}

pub(crate) async fn run() -> Result<()> {
    let (copilot, dir, url) =
        (samples::without_runtime()?, tempfile::tempdir()?, samples::serve().await?);
    let (agent, huge) = (copilot.agent(""), dir.path().join("huge.txt"));
    std::fs::File::create(&huge)?.set_len(10 << 30)?;
    let nested = |open: &str, close: &str, depth| open.repeat(depth) + "1" + &close.repeat(depth);
    let tools = Vec::from_iter((0..5000).map(|n| Tool::external(format!("t{n}"), "", json!({}))));
    let bomb = samples::docx(std::io::repeat(b' ').take(160 << 20))?;
    let aliases = (1..12).fold("metadata:\n  a0: &a0 [x]\n".to_owned(), |yaml, n| {
        yaml + &format!("  a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(","))
    });
    let schema = serde_json::from_str(&nested("{\"items\":", "}", 100))?;
    let post = async |body: String| {
        let request = reqwest::Client::new()
            .post(format!("{url}/responses"))
            .header("content-type", "application/json");
        let response = request.body(body).send().await.map_err(Error::other)?;
        if response.status().is_success() {
            Ok(())
        } else {
            Err(Error::other(response.text().await.map_err(Error::other)?))
        }
    };
    let announce_huge_body = async {
        let mut socket = tokio::net::TcpStream::connect(url.trim_start_matches("http://")).await?;
        socket.write_all(b"POST /responses HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: 10000000000\r\n\r\n").await?;
        let mut response = String::new();
        socket.read_to_string(&mut response).await?;
        Err::<(), _>(Error::other(response.lines().next().unwrap_or("")))
    };

    refused("A prompt of 64 MiB", "limit is 4194304", agent.run("x".repeat(64 << 20))).await?;
    refused("An attachment of 10 GiB", "too large", Attachment::read(&huge)).await?;
    refused("A file of 10 GiB to index", "128 MiB", Document::read(&huge)).await?;
    refused("A Word file that unpacks to 160 MiB", "128 MiB", async {
        Document::from_bytes("a.docx", bomb)
    })
    .await?;
    refused("A request body of 10 GB", "413", announce_huge_body).await?;
    refused(
        "JSON nested 1,000,000 deep",
        "limit",
        post(format!("{{\"input\":{}}}", nested("[", "]", 1_000_000))),
    )
    .await?;
    refused("A schema nested 100 deep", "limit is 64", async { Output::schema(schema) }).await?;
    refused("5,000 tools", "limit is 1024", agent.clone().tools(tools).run("hi")).await?;
    refused("YAML whose aliases make 9^11 nodes", "a.yaml", async {
        Declarative::new(&copilot).parse("a.yaml", &aliases)
    })
    .await
}
