//! `mcp.json`, as VS Code, Claude and the Copilot CLI write it.

use std::collections::HashSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use copilot_kit_core::{Error, Result};
use regex::{Captures, Regex};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::McpTools;
use super::settings::Target;

/// Claude keeps its history in the same file as its servers, so the limit is generous.
const MAX_FILE_BYTES: usize = 64 << 20;

type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;
/// The error says what is wrong with one server's entry, and quotes no value.
type Checked<T> = Result<T, String>;

pub(super) fn read(path: &Path, variables: Variables) -> Result<Vec<McpTools>> {
    let wrong = |why: String| Error::invalid(format!("cannot read {}: {why}", path.display()));
    let text = read_text(path).map_err(wrong)?;
    let root: Value = jsonc_parser::parse_to_serde_value(&text, &Default::default())
        .map_err(|fault| wrong(fault.to_string()))?;
    let is_entry = |it: &Value| ["command", "url"].iter().any(|key| it[key].is_string());
    let is_bare = root.as_object().is_some_and(|it| !it.is_empty() && it.values().all(is_entry));
    let workspace = workspace(path)?;
    // Claude's own file keeps a project's servers under its path, and those come first.
    let project = &root["projects"][&*workspace.to_string_lossy()]["mcpServers"];
    let lists = [project, &root["servers"], &root["mcpServers"], &root["mcp"]["servers"]];
    let lists = if is_bare { vec![&root] } else { lists.to_vec() };
    let lists = Vec::from_iter(lists.into_iter().filter_map(Value::as_object));
    if lists.is_empty() {
        return Err(wrong("it has no object `servers` or `mcpServers`".into()));
    }
    let inputs = root.get("inputs").unwrap_or(&root["mcp"]["inputs"]);
    let file = File { workspace, inputs, variables };
    let is_on = |entry: &Value| entry["disabled"] != true && entry["enabled"] != false;
    let mut names = HashSet::new();
    let entries = lists.into_iter().flatten().filter(|(name, it)| names.insert(*name) && is_on(it));
    let unusable = |why| McpTools::new(Target::Unusable(format!("in {}, {why}", path.display())));
    Ok(entries
        .map(|(name, entry)| file.server(entry).unwrap_or_else(unusable).named(name))
        .collect())
}

fn read_text(path: &Path) -> Checked<String> {
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path).map(|file| file.take(MAX_FILE_BYTES as u64 + 1));
    file.and_then(|mut file| file.read_to_end(&mut bytes)).map_err(|cause| cause.to_string())?;
    match encoding_rs::UTF_8.decode(&bytes) {
        _ if bytes.len() > MAX_FILE_BYTES => Err(format!("it is over {MAX_FILE_BYTES} bytes")),
        (_, _, true) => Err("it is not Unicode text; save it as UTF-8".into()),
        (text, ..) => Ok(text.into()),
    }
}

/// The project that the file belongs to. A file of the user's own belongs to the current one.
fn workspace(path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    Ok(match folder.parent() {
        Some(project) if folder.ends_with(".vscode") => project.into(),
        _ if path.ends_with(".mcp.json") => folder.into(),
        _ => std::env::current_dir()?,
    })
}

struct File<'a> {
    workspace: PathBuf,
    /// The values that VS Code would ask its user for.
    inputs: &'a Value,
    variables: Variables<'a>,
}

impl File<'_> {
    fn server(&self, entry: &Value) -> Checked<McpTools> {
        let text =
            |key| field::<String>(entry, key, "text")?.map(|it| self.expand(&it)).transpose();
        let kind = text("type")?.unwrap_or_default().to_lowercase().replace(['-', '_', ' '], "");
        let mut server = match (&*kind, entry.get("command"), entry.get("url")) {
            ("" | "stdio" | "local", Some(_), _) => {
                let arguments = field::<Vec<Value>>(entry, "args", "a list")?.unwrap_or_default();
                let arguments = arguments.iter().map(|it| self.expand(&scalar(it, "args")?));
                let arguments: Vec<_> = arguments.collect::<Checked<_>>()?;
                let child = McpTools::stdio(text("command")?.unwrap_or_default(), arguments)
                    .current_dir(self.workspace.join(text("cwd")?.unwrap_or_default()));
                let saved = text("envFile")?.map(|path| env_file(&self.workspace.join(path)));
                let env = saved.transpose()?.into_iter().flatten().chain(self.pairs(entry, "env")?);
                env.fold(child, |child, (name, value)| child.env(name, value))
            }
            ("" | "http" | "streamablehttp", _, Some(_)) => {
                let remote = McpTools::http(text("url")?.unwrap_or_default());
                let headers = self.pairs(entry, "headers")?.into_iter();
                headers.fold(remote, |remote, (name, value)| remote.header(name, value))
            }
            ("", ..) => return Err("it has neither `command` nor `url`".into()),
            ("stdio" | "local", ..) => return Err("it has no `command`".into()),
            ("http" | "streamablehttp", ..) => return Err("it has no `url`".into()),
            _ => return Err(format!("its type `{kind}` is not supported: use `http` or `stdio`")),
        };
        if !entry["timeout"].is_null() {
            let milliseconds = self.expand(&scalar(&entry["timeout"], "timeout")?)?;
            let milliseconds = milliseconds.trim().parse().ok().filter(|it: &f64| *it >= 1e3);
            let timeout = milliseconds.and_then(|it| Duration::try_from_secs_f64(it / 1e3).ok());
            // Other programs' files give seconds under the same key.
            let wrong = "`timeout` must be a number of milliseconds, 1000 or more";
            server = server.timeout(timeout.ok_or(wrong)?);
        }
        Ok(match &entry["tools"] {
            Value::Null => server,
            Value::String(names) => server.allow(names.split(',').map(str::trim)),
            _ => server.allow(
                field::<Vec<String>>(entry, "tools", "a list of names")?.into_iter().flatten(),
            ),
        })
    }

    /// The variables or headers under `key`.
    fn pairs(&self, entry: &Value, key: &str) -> Checked<Vec<(String, String)>> {
        let pairs = field::<Map<_, _>>(entry, key, "an object")?.into_iter().flatten();
        let pair = |(name, value)| Ok((name, self.substitute(&scalar(&value, key)?, true)?));
        pairs.filter(|(_, value)| !value.is_null()).map(pair).collect()
    }

    fn expand(&self, text: &str) -> Checked<String> {
        self.substitute(text, false)
    }

    /// Fills in each `${..}`. With `bare`, also each `$NAME` that is set: any other stays text.
    fn substitute(&self, text: &str, bare: bool) -> Checked<String> {
        static REFERENCE: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(r"\$\{([^{}]+)\}|\$([A-Z_][A-Z0-9_]*)\b").ok());
        let Some(pattern) = &*REFERENCE else { return Ok(text.into()) };
        let mut fault = None;
        let filled = pattern.replace_all(text, |found: &Captures| match found.get(1) {
            Some(name) => {
                self.value(name.as_str()).map_err(|why| fault = Some(why)).unwrap_or_default()
            }
            None => bare.then(|| (self.variables)(&found[2])).flatten().unwrap_or(found[0].into()),
        });
        fault.map_or(Ok(filled.into()), Err)
    }

    fn value(&self, reference: &str) -> Checked<String> {
        let shown = |path: &Path| Ok(path.to_string_lossy().into());
        let (reference, default) =
            reference.split_once(":-").map_or((reference, None), |(it, or)| (it, Some(or)));
        let (name, default) = match (reference, reference.strip_prefix("input:")) {
            ("workspaceFolder" | "workspaceRoot", _) => return shown(&self.workspace),
            ("workspaceFolderBasename", _) => {
                return shown(self.workspace.file_name().unwrap_or_default().as_ref());
            }
            ("userHome", _) => {
                return shown(&std::env::home_dir().ok_or("there is no home folder")?);
            }
            ("pathSeparator" | "/", _) => return Ok(std::path::MAIN_SEPARATOR.into()),
            (_, Some(id)) => {
                let input = self.inputs.as_array().into_iter().flatten().find(|it| it["id"] == id);
                let name = id.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
                (name, input.and_then(|input| input["default"].as_str()))
            }
            _ => (reference.strip_prefix("env:").unwrap_or(reference).into(), default),
        };
        let value = (self.variables)(&name).filter(|value| !value.is_empty() || default.is_none());
        let unset = || format!("`${{{reference}}}` needs the variable {name}, which is not set");
        value.or(default.map(String::from)).ok_or_else(unset)
    }
}

fn field<T: DeserializeOwned>(entry: &Value, key: &str, shape: &str) -> Checked<Option<T>> {
    serde_json::from_value(entry[key].clone()).map_err(|_| format!("`{key}` must be {shape}"))
}

fn scalar(value: &Value, key: &str) -> Checked<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err(format!("`{key}` must hold text or numbers")),
    }
}

/// As in VS Code, and unlike in a shell or the dotenv crates, `$` and `\` in a value are plain text.
fn env_file(path: &Path) -> Checked<Vec<(String, String)>> {
    let wrong = |why: &str| format!("its `envFile` {} cannot be read: {why}", path.display());
    let text = read_text(path).map_err(|why| wrong(&why))?;
    let lines = text.lines().map(str::trim).zip(1..);
    let lines = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    let malformed = |number: usize| wrong(&format!("line {number} is not NAME=value"));
    lines.map(|(line, number)| assignment(line).ok_or_else(|| malformed(number))).collect()
}

fn assignment(line: &str) -> Option<(String, String)> {
    let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
    let value = match value.trim_start().split_at_checked(1) {
        Some((quote @ ("\"" | "'"), rest)) => {
            let is_end =
                |at: &usize| matches!(rest[at + 1..].trim_start().chars().next(), None | Some('#'));
            let inner = &rest[..rest.match_indices(quote).map(|(at, _)| at).find(is_end)?];
            if quote == "'" { inner.into() } else { inner.replace("\\n", "\n") }
        }
        _ => value.split(" #").next()?.trim().into(),
    };
    Some((name.trim().into(), value))
}
