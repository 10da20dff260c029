//! What the services of one process share, and how it is configured.

use std::num::NonZero;
use std::time::Duration;

use axum::Router;
use copilot_kit_core::store::{Key, Store};
use copilot_kit_core::{Copilot, Error, Guard, Owner, Result, Run, stop_signal};
use copilot_kit_memory::Database;
use examples_support::{address, serve_all};
use examples_telemetry::Telemetry;

use crate::search::Search;

const TURN_TIMEOUT_SECONDS: NonZero<u64> = NonZero::new(600).unwrap();
const MAX_SESSIONS: NonZero<usize> = NonZero::new(200).unwrap();

/// The runtime, the store and the settings.
#[derive(Clone, Debug)]
pub struct Host {
    /// The one runtime of this process.
    pub copilot: Copilot,
    pub(crate) database: Database,
    /// What a response calls the model where its request names none.
    pub(crate) model: String,
    pub(crate) search: Search,
    turn_timeout: Duration,
}

impl Host {
    /// Opens the store and starts the runtime, as the environment says.
    pub async fn start() -> Result<Self> {
        let search = Search::from_env()?;
        let seconds = setting("TURN_TIMEOUT_SECONDS", "1 or more", TURN_TIMEOUT_SECONDS)?.get();
        let sessions = setting("MAX_SESSIONS", "1 or more", MAX_SESSIONS)?.get();
        let database = Database::from_env().await?;
        let settings = Copilot::builder().store(database.clone()).max_sessions(sessions);
        let copilot = examples_support::start(settings).await?;
        examples_telemetry::count_sessions(&copilot);
        let model = copilot.check().await.ok().and_then(|status| status.model);
        let (model, turn_timeout) =
            (model.unwrap_or("default".into()), Duration::from_secs(seconds));
        Ok(Self { copilot, database, model, search, turn_timeout })
    }

    /// Gives a run its deadline, and the model that its request named.
    pub(crate) fn prepare(&self, run: Run, model: Option<String>) -> Run {
        model.into_iter().fold(run.timeout(self.turn_timeout), Run::model)
    }

    /// Fails if the runtime or the store does not answer.
    pub(crate) async fn check(&self) -> Result<()> {
        let probe = Key::new(&Owner::default(), "probe", "probe");
        tokio::try_join!(self.copilot.ping(), self.database.get(&probe)).map(drop)
    }
}

/// Runs one service in a process of its own, until SIGTERM or Ctrl-C.
pub async fn serve(
    name: &str,
    port: u16,
    api: impl AsyncFnOnce(&Host) -> Result<Router>,
) -> Result<()> {
    let listener = Guard::new().bind(address(port)?).await?;
    let telemetry = Telemetry::start(name, [])?;
    let host = Host::start().await?;
    let (app, stop) = (api(&host).await?, stop_signal()?);
    eprintln!("Listening on http://{}", listener.address());
    serve_all([(listener, app)], stop, Some(&host.copilot)).await;
    telemetry.shutdown().await;
    Ok(())
}

/// The value of an environment variable, unless it is blank.
pub(crate) fn variable(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

pub(crate) fn setting<T: std::str::FromStr>(name: &str, expected: &str, default: T) -> Result<T> {
    let value = variable(name).map_or(Ok(default), |value| value.parse());
    value.map_err(|_| Error::invalid(format!("{name} must be {expected}")))
}
