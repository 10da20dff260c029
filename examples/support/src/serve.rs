//! Running an example server: its port, its health route and its clean exit.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use axum::serve::ListenerExt;
use copilot_kit_core::{CancellationToken, Copilot, Error, Guard, Result};
use tokio::net::TcpListener;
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
    eprintln!("Listening on http://{}", listener.local_addr()?);
    serve_all([(listener, app.route("/health", get(async || "Healthy")))], stop, copilot).await;
    Ok(())
}

/// Serves each app as it is, behind the guard, until `stop` ends. Then it drains them all.
pub async fn serve_all(
    apps: impl IntoIterator<Item = (TcpListener, Router)>,
    stop: impl Future<Output = ()>,
    copilot: Option<&Copilot>,
) {
    let (closing, mut servers) = (CancellationToken::new(), JoinSet::new());
    for (listener, app) in apps {
        let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
        let server = axum::serve(listener, app.layer(Guard::new()));
        servers
            .spawn(server.with_graceful_shutdown(closing.clone().cancelled_owned()).into_future());
    }
    stop.await;
    // A turn under way may still need a sibling, such as an MCP server, so turns end first.
    if let Some(copilot) = copilot {
        copilot.shutdown(DRAIN).await;
    }
    closing.cancel();
    _ = tokio::time::timeout(DRAIN, servers.join_all()).await;
}

/// Listens for SIGTERM and Ctrl-C from now on, and ends with the first.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut terminate = tokio::signal::windows::ctrl_close()?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
    })
}
