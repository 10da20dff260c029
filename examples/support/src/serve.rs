//! Running an example server: its port, its health route and its clean exit.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use copilot_kit_core::{CancellationToken, Copilot, Error, Guard, Listener, Result, stop_signal};
use tokio::task::JoinSet;

const DRAIN: Duration = Duration::from_secs(10);

/// Loopback, on `PORT` or else `default_port`.
pub fn address(default_port: u16) -> Result<SocketAddr> {
    let port = std::env::var("PORT").map_or(Ok(default_port), |port| port.trim().parse());
    Ok((Ipv4Addr::LOCALHOST, port.map_err(|_| Error::invalid("PORT must be a port number"))?)
        .into())
}

/// Serves `app` behind the guard, with `GET /health`, until SIGTERM or Ctrl-C. Then it drains.
pub async fn serve(app: Router, default_port: u16, copilot: Option<&Copilot>) -> Result<()> {
    let stop = stop_signal()?;
    let listener = Guard::new().bind(address(default_port)?).await?;
    eprintln!("Listening on http://{}", listener.address());
    serve_all([(listener, app.route("/health", get(async || "Healthy")))], stop, copilot).await;
    Ok(())
}

/// Serves each app as it is, behind its listener's guard, until `stop` ends. Then it drains them all.
pub async fn serve_all(
    apps: impl IntoIterator<Item = (Listener, Router)>,
    stop: impl Future<Output = ()>,
    copilot: Option<&Copilot>,
) {
    let (closing, mut servers) = (CancellationToken::new(), JoinSet::new());
    for (listener, app) in apps {
        servers.spawn(listener.serve_until(app, closing.clone().cancelled_owned()));
    }
    stop.await;
    // A turn under way may still need a sibling, such as an MCP server, so turns end first.
    if let Some(copilot) = copilot {
        copilot.shutdown(DRAIN).await;
    }
    closing.cancel();
    servers.join_all().await;
}
