//! The form of every record that this crate writes: JSON, under a format number.

use copilot_kit_core::store::{Change, Owners, Record, Store};
use copilot_kit_core::{Error, Owner, Result};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;
pub(crate) const PAGE: usize = 500;

/// What is known of a user from earlier conversations.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct UserSummary {
    /// A few bullet points.
    pub text: String,
    /// When it was last written.
    pub updated: Timestamp,
}

impl UserSummary {
    /// The kind of its records, which Redis lays out in a way of their own.
    pub(crate) const KIND: &str = "summary";
}

#[derive(Serialize, Deserialize)]
struct Stamped<T> {
    format: u32,
    data: T,
}

pub(crate) fn encode(data: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(&Stamped { format: FORMAT, data })?)
}

pub(crate) fn decode<T: DeserializeOwned>(json: &str) -> Result<T> {
    let cause = match serde_json::from_str(json) {
        Ok(Stamped { format: FORMAT, data }) => return Ok(data),
        other => other.err(),
    };
    Err(match (serde_json::from_str(json), cause) {
        (Ok(Stamped { format, data: serde::de::IgnoredAny }), _) if format != FORMAT => {
            wrong_format("a stored memory", format, FORMAT)
        }
        (_, cause) => {
            let cause = cause.map(|cause| cause.to_string()).unwrap_or_default();
            Error::other(format!("a stored memory cannot be read: {cause}"))
        }
    })
}

pub(crate) fn wrong_format(what: &str, found: u32, known: u32) -> Error {
    Error::invalid(format!("{what} has format {found}, and this version reads {known}"))
}

/// Every record of one kind, in the order of their keys.
pub(crate) async fn list_all(
    store: &dyn Store,
    owners: &Owners,
    kind: &str,
) -> Result<Vec<Record>> {
    let mut records = Vec::<Record>::new();
    loop {
        let page = store.list(owners, kind, records.last().map(|last| &last.key), PAGE).await?;
        let is_last = page.len() < PAGE;
        records.extend(page);
        if is_last {
            return Ok(records);
        }
    }
}

/// A page at a time, since PostgreSQL can lock only some thousand owners in one change.
pub(crate) async fn delete_all(store: &dyn Store, records: &[Record]) -> Result<()> {
    for page in records.chunks(PAGE) {
        let keys = page.iter().map(|record| record.key.clone());
        store.apply(keys.fold(Change::new(), Change::delete)).await?;
    }
    Ok(())
}

/// Has a store drop its traces of deleted records, such as those in SQLite's write-ahead log.
/// It does so when it forgets an owner, and nothing is kept under this one.
pub(crate) async fn scrub(store: &dyn Store) -> Result<()> {
    store.forget(&Owner::tenant(uuid::Uuid::new_v4())).await
}
