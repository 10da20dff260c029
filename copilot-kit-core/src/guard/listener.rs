//! A port, and serving on it until told to stop.

use std::future::pending;
use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::{Error, Guard, Result};

const DRAIN: Duration = Duration::from_secs(10);

/// A port that a [`Guard`] has [bound](Guard::bind).
///
/// ```no_run
/// use copilot_kit_core::{Guard, Result, axum, stop_signal};
///
/// async fn serve(app: axum::Router) -> Result<()> {
///     Guard::new().bind(([127, 0, 0, 1], 8080)).await?.serve_until(app, stop_signal()?).await
/// }
/// ```
#[derive(Debug)]
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    guard: Guard,
}

impl Listener {
    pub(super) async fn bind(address: SocketAddr, guard: Guard) -> Result<Self> {
        let socket = TcpListener::bind(address)
            .await
            .map_err(|cause| Error::invalid(format!("cannot listen on {address}: {cause}")))?;
        Ok(Self { address: socket.local_addr()?, socket, guard })
    }

    /// Where it listens. If port 0 was asked for, this has the port that was given.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves `app` behind the guard. Dropping the future closes the port.
    pub async fn serve(self, app: Router) -> Result<()> {
        self.serve_until(app, pending()).await
    }

    /// Serves `app` behind the guard until `stop` ends. Open requests then get 10 seconds to finish.
    pub async fn serve_until(self, app: Router, stop: impl Future<Output = ()>) -> Result<()> {
        let (app, closing) = (app.layer(self.guard), CancellationToken::new());
        // Or else each small event of a stream waits for the one before it to be acknowledged.
        let socket = self.socket.tap_io(|stream| _ = stream.set_nodelay(true));
        let serving =
            axum::serve(socket, app).with_graceful_shutdown(closing.clone().cancelled_owned());
        let closing = closing.drop_guard();
        let deadline = async {
            stop.await;
            drop(closing);
            tokio::time::sleep(DRAIN).await;
        };
        tokio::select! {
            served = serving => Ok(served?),
            () = deadline => Ok(()),
        }
    }
}

/// Takes over SIGTERM and Ctrl-C from now on. The future ends with the first of them.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let (mut terminate, mut interrupt) = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?)
    };
    #[cfg(windows)]
    let (mut terminate, mut interrupt) =
        (tokio::signal::windows::ctrl_close()?, tokio::signal::windows::ctrl_c()?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
