//! What the limits and the fuzzer start from.

use std::io::{Cursor, Read};

use copilot_kit_agents::serve::Server;
use copilot_kit_core::prelude::*;
use copilot_kit_core::store::MemoryStore;

/// A Word file with this `document.xml`.
pub(crate) fn docx(mut xml: impl Read) -> Result<Vec<u8>> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = zip::write::SimpleFileOptions::default().compression_level(Some(1));
    archive.start_file("word/document.xml", options).map_err(Error::other)?;
    std::io::copy(&mut xml, &mut archive)?;
    Ok(archive.finish().map_err(Error::other)?.into_inner())
}

/// A `Copilot` whose runtime cannot start, so that nothing here can reach a model.
pub(crate) fn without_runtime() -> Result<Copilot> {
    Copilot::builder().store(MemoryStore::new()).runtime("no runtime").build()
}

#[derive(Clone)]
struct Echo;

#[async_trait]
impl AgentPattern for Echo {
    fn name(&self) -> &str {
        "echo"
    }

    async fn respond(&self, input: Input, _: &Context) -> Result<Reply> {
        Ok(Reply::new(input.text))
    }
}

/// Serves a pattern with no model over the three protocols, and returns the base URL.
pub(crate) async fn serve() -> Result<String> {
    let server = Server::new(Echo).copilot(&without_runtime()?);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let listener =
        axum::serve::ListenerExt::tap_io(listener, |stream| _ = stream.set_nodelay(true));
    tokio::spawn(
        axum::serve(listener, server.responses().merge(server.ag_ui()).merge(server.a2a()))
            .into_future(),
    );
    Ok(url)
}
