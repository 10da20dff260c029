//! The environment variables that the kit reads, and the few that it passes on.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

/// The variables that can hold a GitHub token, strongest first.
const TOKENS: [&str; 4] =
    ["GITHUB_COPILOT_API_TOKEN", "COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN"];

/// What any program needs to find its way, the network and the keychain, and GitHub's addresses.
const PASSED: [&str; 38] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "LANG",
    "TZ",
    "TMPDIR",
    "TEMP",
    "TMP",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "DBUS_SESSION_BUS_ADDRESS",
    "LD_LIBRARY_PATH",
    "XDG_RUNTIME_DIR",
    "XDG_CONFIG_HOME",
    "XDG_CACHE_HOME",
    "XDG_DATA_HOME",
    "SYSTEMROOT",
    "COMSPEC",
    "PATHEXT",
    "USERPROFILE",
    "APPDATA",
    "LOCALAPPDATA",
    "PROGRAMFILES",
    "GH_HOST",
    "GH_CONFIG_DIR",
    "COPILOT_GH_HOST",
    "COPILOT_API_URL",
    "COPILOT_DEBUG_GITHUB_API_URL",
    "COPILOT_OFFLINE",
    "COPILOT_CACHE_HOME",
    "COPILOT_DISABLE_KEYTAR",
];

/// The process's variables, under those that the program set for the kit.
#[derive(Clone, Default)]
pub(crate) struct Environment {
    pub(crate) inherited: BTreeMap<String, OsString>,
    pub(crate) own: BTreeMap<String, OsString>,
}

impl Environment {
    pub(crate) fn current() -> Self {
        let named = |(name, value): (OsString, _)| {
            let name = name.into_string().ok()?;
            Some((if cfg!(windows) { name.to_uppercase() } else { name }, value))
        };
        Self { inherited: std::env::vars_os().filter_map(named).collect(), own: BTreeMap::new() }
    }

    /// A variable as a path. An empty one counts as unset.
    pub(crate) fn path(&self, name: &str) -> Option<PathBuf> {
        self.own.get(name).or(self.inherited.get(name)).filter(|v| !v.is_empty()).map(PathBuf::from)
    }

    /// A variable as trimmed text. A blank one counts as unset.
    pub(crate) fn get(&self, name: &str) -> Option<String> {
        Some(self.path(name)?.to_str()?.trim().to_owned()).filter(|value| !value.is_empty())
    }

    pub(crate) fn is_on(&self, name: &str) -> bool {
        self.get(name).is_some_and(|value| !["0", "false"].contains(&&*value.to_lowercase()))
    }

    /// The variable that holds a classic token, which the runtime passes over in silence.
    pub(crate) fn classic_token(&self) -> Option<&'static str> {
        TOKENS
            .into_iter()
            .find(|name| self.get(name).is_some_and(|token| token.starts_with("ghp_")))
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = (&String, &OsString)> {
        self.inherited.iter().chain(&self.own)
    }

    /// The runtime's environment, which holds none of the application's own secrets.
    pub(super) fn for_runtime(
        &self,
        with_login: bool,
    ) -> impl Iterator<Item = (&String, &OsString)> {
        let is_passed = |name: &str| PASSED.iter().any(|passed| passed.eq_ignore_ascii_case(name));
        let is_token = |name: &str| TOKENS.contains(&name);
        let inherited =
            self.inherited.iter().filter(move |(name, _)| is_passed(name) || is_token(name));
        inherited.chain(&self.own).filter(move |(name, _)| {
            !name.starts_with("COPILOT_PROVIDER_") && (with_login || !is_token(name))
        })
    }
}
