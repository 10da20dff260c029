//! Whose token a toolbox gets.

use std::sync::Arc;

use azure_core::credentials::{AccessToken, Secret, TokenCredential};
use azure_core::time::{Duration, OffsetDateTime};
use azure_identity::{
    AzureCliCredential, ManagedIdentityCredential, ManagedIdentityCredentialOptions,
    UserAssignedId, WorkloadIdentityCredential,
};
use copilot_kit_core::{Error, Result};
use tokio::sync::Mutex;

use super::Variables;

const SCOPE: &str = "https://ai.azure.com/.default";
/// How long before its end a token is replaced.
const MARGIN: Duration = Duration::minutes(5);

/// The choice of a credential. None is built before a token is needed.
pub(super) enum Identity {
    Fixed(Secret),
    Given(Arc<dyn TokenCredential>),
    Workload,
    Managed { client_id: Option<String> },
    AzureCli,
}

impl Identity {
    /// There is no chain: a developer's machine never asks a metadata service, and a container
    /// never falls back on a login.
    pub(super) fn choose(get: Variables) -> Self {
        match (get("TOOLBOX_TOKEN"), get("FOUNDRY_HOSTING_ENVIRONMENT")) {
            (Some(token), _) => Self::Fixed(token.into()),
            (None, None) => Self::AzureCli,
            _ if get("AZURE_FEDERATED_TOKEN_FILE").is_some() => Self::Workload,
            _ => Self::Managed { client_id: get("AZURE_CLIENT_ID") },
        }
    }

    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Fixed(_) => "TOOLBOX_TOKEN",
            Self::Given(_) => "the given credential",
            Self::Workload => "the workload identity",
            Self::Managed { .. } => "the managed identity",
            Self::AzureCli => "the Azure CLI's login",
        }
    }

    async fn token(&self) -> azure_core::Result<AccessToken> {
        let credential: Arc<dyn TokenCredential> = match self {
            Self::Fixed(token) => {
                return Ok(AccessToken::new(token.clone(), OffsetDateTime::UNIX_EPOCH));
            }
            Self::Given(credential) => credential.clone(),
            Self::Workload => WorkloadIdentityCredential::new(None)?,
            Self::Managed { client_id } => {
                let user_assigned_id = client_id.clone().map(UserAssignedId::ClientId);
                let options =
                    ManagedIdentityCredentialOptions { user_assigned_id, ..Default::default() };
                ManagedIdentityCredential::new(Some(options))?
            }
            Self::AzureCli => AzureCliCredential::new(None)?,
        };
        credential.get_token(&[SCOPE], None).await
    }
}

/// Keeps a token until shortly before its end, since the Azure CLI starts a process for each.
pub(super) struct Tokens {
    identity: Identity,
    last: Mutex<Option<AccessToken>>,
}

impl Tokens {
    pub(super) fn new(identity: Identity) -> Self {
        Self { identity, last: Mutex::default() }
    }

    pub(super) async fn get(self: Arc<Self>) -> Result<String> {
        let mut last = self.last.lock().await;
        let is_fresh = |token: &AccessToken| token.expires_on > OffsetDateTime::now_utc() + MARGIN;
        let token = match last.take().filter(is_fresh) {
            Some(token) => token,
            None => self.identity.token().await.map_err(|cause| {
                Error::other(format!("{} gave none: {cause}", self.identity.name()))
            })?,
        };
        Ok(last.insert(token).token.secret().into())
    }
}
