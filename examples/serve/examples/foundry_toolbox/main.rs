//! A Foundry hosted agent: the skills beside it and the tools of a toolbox, over Responses.
//!
//!     curl localhost:8088/responses --json '{"input": "Use the greeting skill"}'
//!
//! `.env.example` lists its settings, and docs/foundry.md says how to deploy it.
//! `--install-runtime` only installs the runtime, for building an image.

use std::path::{Path, PathBuf};

use axum::extract::Request;
use axum::middleware::{from_fn, map_request};
use copilot_kit_agents::serve::{Foundry, Server};
use copilot_kit_core::prelude::*;
use copilot_kit_mcp::{CallId, Toolbox};
use examples_telemetry::{KeyValue, Telemetry};

fn main() -> Result<()> {
    // Before any thread starts, since it changes the environment.
    match dotenvy::from_path(".env") {
        Err(dotenvy::Error::Io(cause)) if cause.kind() == std::io::ErrorKind::NotFound => {}
        Err(dotenvy::Error::Io(cause)) => {
            return Err(Error::invalid(format!("cannot read .env: {cause}")));
        }
        // The error quotes the line, which can hold a token.
        Err(_) => {
            return Err(Error::invalid(
                "a line of .env is not NAME=value; quote values with spaces",
            ));
        }
        Ok(()) => {}
    }
    run()
}

#[tokio::main]
async fn run() -> Result<()> {
    if std::env::args().any(|argument| argument == "--install-runtime") {
        println!("{}", copilot_kit_core::install_runtime().await?.display());
        return Ok(());
    }
    let (foundry, telemetry) = (Foundry::from_env()?, telemetry()?);
    let server = Server::new(agent(&foundry).await?);
    let app = foundry
        .router(&server)
        .layer(map_request(pass_call_id))
        .layer(from_fn(examples_telemetry::trace));
    let app = app.route("/health", axum::routing::get(async || "Healthy"));

    let listener = foundry.bind(&server).await?;
    eprintln!("Listening on http://{}", listener.address());
    server.serve(listener, app).await?;
    telemetry.shutdown().await;
    Ok(())
}

async fn agent(foundry: &Foundry) -> Result<Agent> {
    let settings = variable("GITHUB_COPILOT_MODEL")
        .into_iter()
        .fold(Copilot::builder(), |it, model| it.model(model));
    // A deployed agent with no model must fail, and not answer with the offline stand-in.
    let copilot = match foundry.is_hosted() {
        true => settings.start().await?,
        false => examples_support::start(settings).await?,
    };
    copilot.check().await?;

    let name = variable("FOUNDRY_AGENT_NAME").unwrap_or("toolbox-agent".into());
    let agent =
        copilot.agent("Help the user. Use your skills and tools where they apply.").named(name);
    let agent = skill_folder().into_iter().fold(agent, Agent::skills);
    match Toolbox::from_env()? {
        Some(toolbox) => {
            eprintln!("The toolbox's tokens come from {}.", toolbox.credential_name());
            Ok(agent.tools(toolbox))
        }
        None => {
            eprintln!("No toolbox is configured, so the agent runs on its skills alone.");
            Ok(agent)
        }
    }
}

/// The program's own folder if skills are there, as in the image, or else that of this file.
fn skill_folder() -> Option<PathBuf> {
    let beside_program =
        std::env::current_exe().ok().and_then(|path| Some(path.parent()?.to_owned()));
    let beside_source = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/foundry_toolbox");
    beside_program.into_iter().chain([beside_source]).find(|folder| {
        folder
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .any(|it| it.path().join("SKILL.md").is_file())
    })
}

/// The toolbox applies the rights of the user whose call id it is given.
async fn pass_call_id(mut request: Request) -> Request {
    if let Some(id) = CallId::from_headers(request.headers()) {
        request.extensions_mut().insert(id);
    }
    request
}

fn telemetry() -> Result<Telemetry> {
    let attributes = [
        ("service.version", "FOUNDRY_AGENT_VERSION"),
        ("microsoft.foundry.project.id", "FOUNDRY_PROJECT_ARM_ID"),
        ("microsoft.session.id", "FOUNDRY_AGENT_SESSION_ID"),
    ];
    let attributes =
        attributes.into_iter().filter_map(|(key, name)| Some(KeyValue::new(key, variable(name)?)));
    Telemetry::start(
        &variable("FOUNDRY_AGENT_NAME").unwrap_or("foundry_toolbox".into()),
        attributes,
    )
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
