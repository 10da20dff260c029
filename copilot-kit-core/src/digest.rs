//! Content hashes, which tell whether a session holds a given transcript and settings.

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// 128 bits of a SHA-256 hash, in hex. The default is the digest of nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Digest(pub(crate) String);

impl Digest {
    pub(crate) fn of(value: &impl Serialize) -> Self {
        Self::default().then(value)
    }

    /// The digest of what this one covers, followed by `value`.
    pub(crate) fn then(&self, value: &impl Serialize) -> Self {
        // Only plain data with string keys is hashed, and that always serialises.
        let json = serde_json::to_vec(value).unwrap_or_default();
        let hash = Sha256::new().chain_update(&self.0).chain_update(json).finalize();
        let bits = hash.iter().take(16).fold(0u128, |bits, &byte| bits << 8 | u128::from(byte));
        Self(format!("{bits:032x}"))
    }
}
