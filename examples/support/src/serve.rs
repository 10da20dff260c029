//! Running an example server: its port, its health route and its clean exit.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use axum::serve::ListenerExt;
use copilot_kit_core::{Copilot, Error, Guard, Result};

const DRAIN: Duration = Duration::from_secs(10);

/// Loopback, on `PORT` or else `default_port`.
pub fn address(default_port: u16) -> Result<SocketAddr> {
    let port = std::env::var("PORT").map_or(Ok(default_port), |port| port.trim().parse());
    Ok((Ipv4Addr::LOCALHOST, port.map_err(|_| Error::invalid("PORT must be a port number"))?)
        .into())
}

/// Serves `app` behind the guard, with `GET /health`, until SIGTERM or Ctrl-C. Then it drains.
pub async fn serve(app: Router, default_port: u16, copilot: Option<&Copilot>) -> Result<()> {
    let (guard, stop) = (Guard::new(), stop_signal()?);
    let listener = guard.bind(address(default_port)?).await?;
    eprintln!("Listening on http://{}", listener.local_addr()?);
    let app = app.route("/health", get(async || "Healthy")).layer(guard);
    let (close, closed) = tokio::sync::oneshot::channel::<()>();
    let server = axum::serve(listener.tap_io(|stream| _ = stream.set_nodelay(true)), app);
    let server =
        tokio::spawn(server.with_graceful_shutdown(async { _ = closed.await }).into_future());
    stop.await;
    drop(close);
    if let Some(copilot) = copilot {
        copilot.shutdown(DRAIN).await;
    }
    _ = tokio::time::timeout(DRAIN, server).await;
    Ok(())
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
