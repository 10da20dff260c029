//! Connections to PostgreSQL, and the creation of tables.

use std::error::Error as _;
use std::time::Duration;

use copilot_kit_core::{Error, Result};
use deadpool_postgres::{Hook, HookError, Manager, Object, PoolError, Runtime};
use postgres_native_tls::MakeTlsConnector;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

const MAX_CONNECTIONS: usize = 16;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct Pool(deadpool_postgres::Pool);

impl Pool {
    pub(super) fn new(url: &str) -> Result<Self> {
        // The certificate is always checked, so these modes ask for nothing more than `require`.
        let url = url.replace("sslmode=verify-full", "sslmode=require");
        let config = url.replace("sslmode=verify-ca", "sslmode=require").parse();
        let config = config.map_err(|_| Error::invalid("the PostgreSQL URL is not valid"))?;
        let tls = MakeTlsConnector::new(native_tls::TlsConnector::new().map_err(Error::other)?);
        // A change must see what was written while it waited for its locks.
        let read_committed = Hook::async_fn(|client, _| {
            Box::pin(async move {
                let sql = "SET default_transaction_isolation = 'read committed'";
                client.batch_execute(sql).await.map_err(HookError::Backend)
            })
        });
        let pool = deadpool_postgres::Pool::builder(Manager::new(config, tls))
            .max_size(MAX_CONNECTIONS)
            .runtime(Runtime::Tokio1)
            .create_timeout(Some(CONNECT_TIMEOUT))
            .post_create(read_committed);
        pool.build().map(Self).map_err(Error::other)
    }

    /// Runs `schema` unless `table` exists. Processes that start together take turns.
    pub(super) async fn create(&self, table: &str, schema: &str) -> Result<()> {
        let sql = format!(
            "SELECT pg_advisory_xact_lock(hashtext('copilot-kit migration'));
             DO $create$ BEGIN
                 IF NOT EXISTS (SELECT FROM pg_tables
                     WHERE tablename = '{table}' AND schemaname = ANY (current_schemas(false)))
                 THEN {schema} END IF;
             END $create$"
        );
        self.with(async |client| client.batch_execute(&sql).await).await
    }

    pub(super) async fn query(
        &self,
        sql: &str,
        values: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<Row>> {
        self.with(async |client| client.query(&client.prepare_cached(sql).await?, values).await)
            .await
    }

    async fn with<T>(
        &self,
        work: impl AsyncFnOnce(&Object) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T> {
        let client = self.0.get().await.map_err(|error| match error {
            PoolError::Backend(error) => failed(error),
            other => Error::unavailable("PostgreSQL", other.to_string()),
        })?;
        let outcome = match tokio::time::timeout(REPLY_TIMEOUT, work(&client)).await {
            Ok(outcome) => outcome.map_err(failed),
            Err(_) => Err(Error::unavailable("PostgreSQL", "it did not answer in time")),
        };
        if outcome.is_err() {
            // The idle connections are likely to be as dead as this one.
            drop(Object::take(client));
            self.0.retain(|_, _| false);
        }
        outcome
    }
}

pub(super) fn failed(error: tokio_postgres::Error) -> Error {
    let cause = match error.as_db_error() {
        // Its other fields can quote stored values.
        Some(error) => error.message().into(),
        None => error.source().map_or(error.to_string(), |source| format!("{error}: {source}")),
    };
    match error.code().and_then(|code| code.code().get(..2)) {
        // Lost connections, conflicts, lack of resources and shutdowns.
        None | Some("08" | "40" | "53" | "57") => Error::unavailable("PostgreSQL", cause),
        Some(_) => Error::invalid(format!("PostgreSQL refused: {cause}")),
    }
}
