//! An index in PostgreSQL: vectors in pgvector, and BM25 over a table of postings.

mod search;

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use copilot_kit_core::{Error, Owner, Passage, Result};
use deadpool_postgres::{
    Manager, ManagerConfig, Object, Pool, RecyclingMethod, Runtime, Transaction,
};
use postgres_native_tls::MakeTlsConnector;
use tokio_postgres::IsolationLevel::{ReadCommitted, RepeatableRead};
use tokio_postgres::types::ToSql;

use super::{Backend, Batches, Entry, Manifest, Query, Record, from_json, owner_key, to_json};
use crate::error::chain;
use crate::sha256;

const MAX_CONNECTIONS: usize = 16;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const SEARCH_TIMEOUT: Duration = Duration::from_secs(60);
/// Pgvector has no index for longer vectors. They are scanned.
const MAX_INDEXED_DIMENSIONS: usize = 2000;

const BY_KEY: &str = "owner = $1 AND key = ANY ($2)";

type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

pub(crate) struct Postgres {
    pool: Pool,
    /// What its tables' names start with.
    name: String,
    /// The type of its vectors.
    vector: String,
}

impl Postgres {
    pub(crate) async fn open(url: &str, name: &str, manifest: Manifest) -> Result<Self> {
        let legal = |c| matches!(c, 'a'..='z' | '0'..='9' | '_');
        if !(1..=32).contains(&name.len()) || !name.chars().all(legal) {
            return Err(Error::invalid("an index's name must be 1 to 32 of a-z, 0-9 and _"));
        }
        // The certificate is always checked, so `require` already does what these modes ask for.
        let url = url.replace("=verify-full", "=require").replace("=verify-ca", "=require");
        let config = url.parse::<tokio_postgres::Config>();
        let config = config.map_err(|_| Error::invalid("the PostgreSQL URL is not valid"))?;
        let tls = MakeTlsConnector::new(native_tls::TlsConnector::new().map_err(Error::other)?);
        let checked = ManagerConfig { recycling_method: RecyclingMethod::Verified };
        let pool = Pool::builder(Manager::from_config(config, tls, checked))
            .max_size(MAX_CONNECTIONS)
            .runtime(Runtime::Tokio1)
            .create_timeout(Some(CONNECT_TIMEOUT))
            .recycle_timeout(Some(CONNECT_TIMEOUT))
            .build();
        let vector = match manifest.dimensions {
            0 => "real[]".into(),
            dimensions => format!("vector({dimensions})"),
        };
        let this = Self { pool: pool.map_err(Error::other)?, name: format!("rag_{name}"), vector };
        let mut client = this.client().await?;
        let stored = this.create(&mut client, &manifest.to_json()?, manifest.dimensions).await;
        manifest.check(&stored.map_err(failed)?)?;
        Ok(this)
    }

    /// Creates the tables unless they are there, and returns their manifest.
    async fn create(
        &self,
        client: &mut Object,
        manifest: &str,
        dimensions: usize,
    ) -> Result<String, tokio_postgres::Error> {
        let tx = client.build_transaction().isolation_level(ReadCommitted).start().await?;
        // Machines that start together take turns.
        tx.batch_execute("SELECT pg_advisory_xact_lock(hashtext('copilot-kit migration'))").await?;
        let exists = self.sql("SELECT to_regclass('{name}_manifest') IS NOT NULL");
        if !tx.query_one(&exists, &[]).await?.try_get::<_, bool>(0)? {
            if dimensions > 0 {
                tx.batch_execute("CREATE EXTENSION IF NOT EXISTS vector").await?;
            }
            tx.batch_execute(&self.sql(include_str!("schema.sql"))).await?;
            if (1..=MAX_INDEXED_DIMENSIONS).contains(&dimensions) {
                let index = "CREATE INDEX ON {name}_passages USING hnsw (embedding vector_ip_ops)";
                tx.batch_execute(&self.sql(index)).await?;
            }
            tx.batch_execute(&self.sql("CREATE TABLE {name}_manifest (json text NOT NULL)"))
                .await?;
            tx.execute(&self.sql("INSERT INTO {name}_manifest VALUES ($1)"), &[&manifest]).await?;
        }
        let stored = tx.query_one(&self.sql("SELECT json FROM {name}_manifest"), &[]).await?;
        tx.commit().await?;
        stored.try_get(0)
    }

    fn sql(&self, template: &str) -> String {
        template.replace("{name}", &self.name).replace("{vector}", &self.vector)
    }

    async fn client(&self) -> Result<Object> {
        self.pool.get().await.map_err(|error| match error {
            deadpool_postgres::PoolError::Backend(error) => failed(error),
            other => Error::unavailable("PostgreSQL", other.to_string()),
        })
    }

    /// Starts a write. Those of one tenant take turns, so that two never add the same id.
    async fn begin<'a>(&self, client: &'a mut Object, owner: &Owner) -> Result<Transaction<'a>> {
        let tx = client.build_transaction().isolation_level(ReadCommitted);
        let tx = tx.start().await.map_err(failed)?;
        let lock = "SELECT pg_advisory_xact_lock(hashtext($1), hashtext($2))";
        let tenant = owner.tenant.as_deref().unwrap_or_default();
        tx.execute(lock, &[&self.name, &tenant]).await.map_err(failed)?;
        Ok(tx)
    }

    async fn remove(
        &self,
        tx: &Transaction<'_>,
        condition: &str,
        values: Parameters<'_>,
    ) -> Result<usize> {
        let sql = "WITH gone AS (DELETE FROM {name}_documents WHERE {condition} RETURNING serial),
            postings AS (DELETE FROM {name}_postings WHERE document = ANY (ARRAY (SELECT serial FROM gone)))
            SELECT serial FROM gone";
        let sql = self.sql(&sql.replace("{condition}", condition));
        Ok(tx.query(&sql, values).await.map_err(failed)?.len())
    }

    async fn insert(&self, tx: &Transaction<'_>, owner: &str, entry: &Entry) -> Result<()> {
        let (mut passages, mut vectors, mut total) = (Vec::new(), Vec::new(), 0_i64);
        let (mut terms, mut chunks, mut counts, mut lengths) = (vec![], vec![], vec![], vec![]);
        for (chunk, number) in entry.chunks.iter().zip(0_i32..) {
            passages.push(to_json(&chunk.passage)?);
            vectors.push(chunk.vector.as_deref().map(array_literal));
            let mut counted = BTreeMap::new();
            chunk
                .terms
                .split_ascii_whitespace()
                .for_each(|term| *counted.entry(term).or_insert(0) += 1);
            let length: i32 = counted.values().sum();
            total += i64::from(length);
            for (term, count) in counted {
                terms.push(term);
                chunks.push(number);
                counts.push(count);
                lengths.push(length);
            }
        }
        let sql = self.sql(
            "WITH document AS (
                INSERT INTO {name}_documents (owner, key, record, facets, passages, length)
                VALUES ($1, $2, $3, $4, cardinality($6::text[]), $5) RETURNING serial
            ), passages AS (
                INSERT INTO {name}_passages
                SELECT serial, n - 1, $1, passage, embedding::real[]::{vector}
                FROM document, unnest($6, $7::text[]) WITH ORDINALITY AS p (passage, embedding, n)
            )
            INSERT INTO {name}_postings SELECT $1, term, serial, chunk, count, length
            FROM document, unnest($8::text[], $9::int[], $10::int[], $11::int[]) AS p (term, chunk, count, length)",
        );
        let (key, record) = (sha256(entry.record.info.id.as_bytes()), to_json(&entry.record)?);
        let values: Parameters = &[
            &owner,
            &key,
            &record,
            &entry.facets,
            &total,
            &passages,
            &vectors,
            &terms,
            &chunks,
            &counts,
            &lengths,
        ];
        let statement = tx.prepare_cached(&sql).await.map_err(failed)?;
        tx.execute(&statement, values).await.map(drop).map_err(failed)
    }
}

fn array_literal(vector: &[f32]) -> String {
    format!("{{{}}}", vector.iter().map(f32::to_string).collect::<Vec<_>>().join(","))
}

fn failed(error: tokio_postgres::Error) -> Error {
    // These classes are lost connections, conflicts, lack of resources and shutdowns.
    let passing = |code: &str| ["08", "40", "53", "57"].iter().any(|class| code.starts_with(class));
    // A server's error has other fields, which can quote stored text.
    let cause = error.as_db_error().map_or_else(|| chain(&error), |error| error.message().into());
    match error.code() {
        Some(code) if !passing(code.code()) => Error::other(format!("PostgreSQL: {cause}")),
        _ => Error::unavailable("PostgreSQL", cause),
    }
}

#[async_trait]
impl Backend for Postgres {
    async fn put(&self, owner: &Owner, mut batches: Batches) -> Result<()> {
        let mut client = self.client().await?;
        let tx = self.begin(&mut client, owner).await?;
        let owner = owner_key(owner);
        while let Some(batch) = batches.recv().await {
            let keys: Vec<_> =
                batch.iter().map(|new| sha256(new.record.info.id.as_bytes())).collect();
            self.remove(&tx, BY_KEY, &[&owner, &keys]).await?;
            for entry in &batch {
                self.insert(&tx, &owner, entry).await?;
            }
        }
        tx.commit().await.map_err(failed)
    }

    async fn delete(&self, owner: &Owner, ids: Vec<String>) -> Result<usize> {
        let mut client = self.client().await?;
        let tx = self.begin(&mut client, owner).await?;
        let keys: Vec<_> = ids.iter().map(|id| sha256(id.as_bytes())).collect();
        let deleted = self.remove(&tx, BY_KEY, &[&owner_key(owner), &keys]).await?;
        tx.commit().await.map_err(failed)?;
        Ok(deleted)
    }

    async fn delete_owner(&self, owner: &Owner) -> Result<()> {
        let mut client = self.client().await?;
        let tx = self.begin(&mut client, owner).await?;
        let condition = if owner.user.is_none() { "starts_with(owner, $1)" } else { "owner = $1" };
        self.remove(&tx, condition, &[&owner_key(owner)]).await?;
        tx.commit().await.map_err(failed)
    }

    async fn records(&self, owner: &Owner, id: Option<&str>) -> Result<Vec<Record>> {
        let sql = self.sql(
            "SELECT record FROM {name}_documents
            WHERE owner = $1 AND ($2::text IS NULL OR key = $2) ORDER BY serial",
        );
        let key = id.map(|id| sha256(id.as_bytes()));
        let rows = self.client().await?.query(&sql, &[&owner_key(owner), &key]).await;
        rows.map_err(failed)?.iter().map(|row| from_json(row.try_get(0).map_err(failed)?)).collect()
    }

    async fn search(&self, query: Query) -> Result<Vec<Passage>> {
        let mut client = self.client().await?;
        // One snapshot for all steps, so that a document is seen whole or not at all.
        let tx = client.build_transaction().isolation_level(RepeatableRead);
        let tx = tx.read_only(true).start().await.map_err(failed)?;
        let found = tokio::time::timeout(SEARCH_TIMEOUT, self.rank(&tx, &query)).await;
        let found =
            found.map_err(|late| Error::unavailable("PostgreSQL", late))?.map_err(failed)?;
        tx.commit().await.map_err(failed)?;
        found.iter().map(|(json, score)| Ok(from_json::<Passage>(json)?.score(*score))).collect()
    }
}
