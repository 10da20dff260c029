//! What the searchable layers need of a [`Database`] beyond a store: pgvector, where there is one.

#![cfg_attr(not(feature = "postgres"), allow(unused_variables))]

use std::collections::HashMap;

use copilot_kit_core::Result;
use copilot_kit_core::store::{Change, Key, Store};

use super::Database;

impl Database {
    /// The part of it that the searchable layers live in.
    pub(crate) fn for_search(self) -> Self {
        Self { store: self.searchable.unwrap_or(self.store), searchable: None }
    }

    #[cfg(feature = "postgres")]
    fn postgres(&self) -> Option<&super::PostgresStore> {
        self.store.as_any()?.downcast_ref()
    }

    pub(crate) fn has_pgvector(&self) -> bool {
        #[cfg(feature = "postgres")]
        return self.postgres().is_some();
        #[cfg(not(feature = "postgres"))]
        false
    }

    /// Applies `change`, with the vectors that pgvector is to keep for its records.
    pub(crate) async fn apply_with(
        &self,
        change: Change,
        vectors: &HashMap<Key, &[f32]>,
    ) -> Result<bool> {
        #[cfg(feature = "postgres")]
        if let Some(postgres) = self.postgres().filter(|_| !vectors.is_empty()) {
            postgres.create_vectors().await?;
            return postgres.apply_with(&change, vectors).await;
        }
        self.apply(change).await
    }

    /// The ids and cosines of the records of `key`'s owner and kind that pgvector finds nearest.
    pub(crate) async fn nearest(
        &self,
        key: &Key,
        vector: &[f32],
        except: &[&str],
        limit: usize,
    ) -> Result<Vec<(String, f32)>> {
        #[cfg(feature = "postgres")]
        if let Some(postgres) = self.postgres() {
            postgres.create_vectors().await?;
            return postgres.nearest(&key.owner, &key.kind, vector, except, limit).await;
        }
        Ok(Vec::new())
    }
}
