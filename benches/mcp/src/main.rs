//! Times our MCP server beside the official Python one, and turns with MCP tools beside local ones.
//! Every server is a process of its own.

mod load;

use std::process::Stdio;
use std::time::Duration;

use axum::serve::ListenerExt;
use bench_support::{instant_model, millis, row};
use copilot_kit_core::prelude::*;
use copilot_kit_mcp::{McpServer, McpTools};
use load::{Load, Wire};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

const PEER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peer.py");
const ROUNDS: usize = 15;
const TURNS: usize = 150;

#[derive(Deserialize, JsonSchema)]
struct Sum {
    #[serde(default)]
    a: i64,
    #[serde(default)]
    b: i64,
}

fn tools(count: usize) -> Vec<Tool> {
    let add = |n| tool(format!("add_{n}"), "Add two numbers", async |Sum { a, b }| a + b);
    (0..count).map(add).collect()
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        [transport @ ("http" | "stdio"), count] => {
            serve(transport, count.parse().map_err(Error::other)?).await
        }
        ["server"] => servers().await,
        ["turns"] => turns().await,
        _ => servers().await.and(turns().await),
    }
}

async fn serve(transport: &str, count: usize) -> Result<()> {
    let server = McpServer::new("bench").tools(tools(count));
    if transport == "stdio" {
        return server.stdio().await;
    }
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?.port());
    let app = axum::Router::new().route_service("/mcp", server.http());
    Ok(axum::serve(listener.tap_io(|stream| _ = stream.set_nodelay(true)), app).await?)
}

/// Starts a server that prints its port. It ends when the child is dropped.
async fn start(command: &mut Command) -> Result<(Child, u16)> {
    let mut child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut port = String::new();
    BufReader::new(child.stdout.take().ok_or(Error::other("no stdout"))?)
        .read_line(&mut port)
        .await?;
    Ok((child, port.trim().parse().map_err(Error::other)?))
}

async fn start_ours(count: usize) -> Result<(Child, u16)> {
    start(Command::new(std::env::current_exe()?).args(["http", &count.to_string()])).await
}

async fn servers() -> Result<()> {
    for (count, wire, mode) in [
        (3, Wire::Handshake, "stateless"),
        (3, Wire::Handshake, "sessions"),
        (3, Wire::Modern, "2026-07-28"),
        (500, Wire::Handshake, "stateless"),
    ] {
        let ours = start_ours(count).await?;
        let theirs = start(Command::new("python").args([PEER, &count.to_string(), mode])).await?;
        let last = format!("add_{}", count - 1);
        let (call, list) = (("MCP call", Some(&*last)), ("MCP tool list", None));
        let cases = if count > 3 {
            [(call, 32, 10), (list, 1, 10)]
        } else {
            [(call, 1, 300), (call, 32, 10)]
        };
        for ((what, tool), clients, each) in cases {
            let expected = if tool.is_some() { r#""text":"5""# } else { &last };
            let mut ours = Load::connect(ours.1, wire, tool, clients).await?;
            let mut theirs = Load::connect(theirs.1, wire, tool, clients).await?;
            let mut samples = [Vec::new(), Vec::new()];
            for round in 0..=ROUNDS {
                for (load, samples) in [&mut ours, &mut theirs].into_iter().zip(&mut samples) {
                    let time = millis(load.run(each, expected)).await?;
                    samples.extend((round > 0).then_some(1e3 * time / (clients * each) as f64));
                }
            }
            let what = format!("{what}, {count} tools, {clients} at once");
            let target = if tool.is_some() { "5x" } else { "2x" };
            row(&what, "µs", &samples[0], &format!("Python `mcp`, {mode}"), &samples[1], target);
        }
    }
    Ok(())
}

async fn turns() -> Result<()> {
    let model = instant_model().await?;
    let agent = model.copilot().await?.agent("Use your tools.");
    for (count, turns) in [(3, TURNS), (500, TURNS / 3)] {
        let (_server, port) = start_ours(count).await?;
        let http = McpTools::http(format!("http://127.0.0.1:{port}/mcp"));
        let stdio = McpTools::stdio(std::env::current_exe()?, ["stdio", &count.to_string()]);
        let sides = [
            ("local", agent.clone().tools(tools(count))),
            ("HTTP", agent.clone().tools(http.clone())),
            ("stdio", agent.clone().tools(stdio)),
            ("HTTP, list cached", agent.clone().tools(http.cache(Duration::MAX))),
        ];
        let mut samples = vec![Vec::new(); sides.len()];
        for turn in 0..turns {
            // Each side comes first equally often. The first turn of each conversation is not timed.
            for side in (0..sides.len()).map(|side| (side + turn) % sides.len()) {
                let chat = sides[side].1.conversation(format!("{count} {side} {}", turn / 10));
                let started = std::time::Instant::now();
                let reply = chat.run("call add_2").await?;
                samples[side]
                    .extend((turn % 10 > 0).then(|| started.elapsed().as_secs_f64() * 1e3));
                if !reply.messages.iter().any(|said| said.call_id.is_some() && said.text == "0") {
                    return Err(Error::other("the tool did not run"));
                }
            }
        }
        for ((name, _), ours) in sides.iter().zip(&samples).skip(1) {
            let what = format!("Turn with an MCP tool, {count} tools, {name}");
            row(&what, "ms", ours, "local tools", &samples[0], "0.83x");
        }
    }
    Ok(())
}
