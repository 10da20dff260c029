//! Clients that cost next to nothing, so that the server is what is measured.

use copilot_kit_core::{Error, Result};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

/// The version of MCP that the clients speak.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wire {
    Handshake,
    Modern,
}

/// Clients, each with its connection and the request that it repeats.
pub(crate) struct Load(Vec<(Client, Value)>);

impl Load {
    /// They call `tool`, or else list the tools.
    pub(crate) async fn connect(
        port: u16,
        wire: Wire,
        tool: Option<&str>,
        clients: usize,
    ) -> Result<Self> {
        let connecting = (0..clients).map(|_| Client::connect(port, wire, tool));
        try_join_all(connecting).await.map(Self)
    }

    /// Has each client ask `times`, and checks every answer.
    pub(crate) async fn run(&mut self, times: usize, expected: &str) -> Result<()> {
        let asking = self.0.iter_mut().map(|(client, request)| async move {
            for id in 1..=times {
                request["id"] = id.into();
                let answer = client.post(request).await?;
                if !answer.contains(expected) {
                    return Err(Error::other(format!("a wrong answer: {answer:.300}")));
                }
            }
            Ok(())
        });
        try_join_all(asking).await.map(drop)
    }
}

struct Client {
    stream: BufReader<TcpStream>,
    head: String,
}

impl Client {
    async fn connect(port: u16, wire: Wire, tool: Option<&str>) -> Result<(Self, Value)> {
        let stream = TcpStream::connect(("127.0.0.1", port)).await?;
        stream.set_nodelay(true)?;
        let version = if wire == Wire::Modern { "2026-07-28" } else { "2025-11-25" };
        let head = format!(
            "POST /mcp HTTP/1.1\r\nhost: 127.0.0.1:{port}\r\ncontent-type: application/json\r\n\
             accept: application/json, text/event-stream\r\nmcp-protocol-version: {version}\r\n"
        );
        let mut client = Self { stream: BufReader::new(stream), head };
        let (method, mut params) = match tool {
            Some(name) => ("tools/call", json!({ "name": name, "arguments": { "a": 2, "b": 3 } })),
            None => ("tools/list", json!({})),
        };
        let us = json!({ "name": "bench", "version": "1" });
        if wire == Wire::Modern {
            client.head += &format!("mcp-method: {method}\r\nmcp-name: {}\r\n", tool.unwrap_or(""));
            params["_meta"] = json!({
                "io.modelcontextprotocol/protocolVersion": version,
                "io.modelcontextprotocol/clientInfo": us,
                "io.modelcontextprotocol/clientCapabilities": {},
            });
        } else {
            let hello = json!({ "protocolVersion": version, "capabilities": {}, "clientInfo": us });
            client
                .post(
                    &json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello }),
                )
                .await?;
            client
                .post(&json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }))
                .await?;
        }
        Ok((client, json!({ "jsonrpc": "2.0", "method": method, "params": params })))
    }

    async fn post(&mut self, message: &Value) -> Result<String> {
        let body = message.to_string();
        let request = format!("{}content-length: {}\r\n\r\n{body}", self.head, body.len());
        self.stream.write_all(request.as_bytes()).await?;
        let (mut line, mut length) = (String::new(), 0);
        while self.stream.read_line(&mut line).await? > "\r\n".len() {
            match line.split_once(':') {
                Some(("content-length", size)) => {
                    length = size.trim().parse().map_err(Error::other)?
                }
                Some(("mcp-session-id", _)) if !self.head.contains(&line) => self.head += &line,
                _ => {}
            }
            line.clear();
        }
        let mut answer = vec![0; length];
        self.stream.read_exact(&mut answer).await?;
        String::from_utf8(answer).map_err(Error::other)
    }
}
