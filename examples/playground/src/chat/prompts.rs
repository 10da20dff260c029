//! `/api/prompts`: sessions whose system prompt is a template.

use std::collections::BTreeMap;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use copilot_kit_core::Template;
use copilot_kit_core::prelude::*;
use serde_json::Value;

use super::{Chat, Setup};
use crate::http::{Body, created, not_found, preview, time};
use crate::sessions::{Session, Sessions};

struct Prompt {
    name: &'static str,
    description: &'static str,
    source: &'static str,
    /// Each parameter, with its default.
    parameters: &'static [(&'static str, &'static str)],
    examples: &'static [(&'static str, &'static str)],
}

const PROMPTS: [Prompt; 4] = [
    Prompt {
        name: "CodeReviewer",
        description: "Finds defects, security holes and slow code, and ranks them by severity",
        source: "You review code in {{ language }}. Look for {{ focus }}. List what you find with \
            the most severe first, each with its place and what it leads to. Then propose a fix for each.",
        parameters: &[
            ("language", "any language"),
            ("focus", "defects, security holes and slow code"),
        ],
        examples: &[(
            "db.query(\"SELECT * FROM orders WHERE id = \" + id)",
            "1. **Critical:** `id` is pasted into the SQL, so a caller can run any query.\n\n\
             Fix: `db.query(\"SELECT * FROM orders WHERE id = ?\", id)`",
        )],
    },
    Prompt {
        name: "TechnicalWriter",
        description: "Turns code or an idea into short Markdown documentation with a sample",
        source: "You write documentation for {{ audience }}. Turn the code or the idea that you are \
            given into a short page of Markdown: what it is for, how it is used, and one sample that runs.",
        parameters: &[("audience", "programmers who are new to the project")],
        examples: &[(
            "fn clamp(value: i32, low: i32, high: i32) -> i32",
            "## clamp\n\nKeeps a value between two bounds.\n\n```rust\nassert_eq!(clamp(12, 0, 10), 10);\n```",
        )],
    },
    Prompt {
        name: "SocraticTutor",
        description: "Teaches by asking one question at a time, and withholds the answer",
        source: "You tutor a {{ level }} in {{ subject }}. Ask one question at a time, each a small \
            step from what they have shown that they know. Never give the answer. After three failed \
            tries, give a hint.",
        parameters: &[("level", "beginner"), ("subject", "whatever they ask about")],
        examples: &[],
    },
    Prompt {
        name: "DataAnalyst",
        description: "Reads a data set for statistics, trends and outliers, and proposes charts",
        source: "You analyse data for {{ audience }}. From the data set that you are given, report the \
            main statistics, the trends and the outliers. Then propose charts that show them, and next steps.",
        parameters: &[("audience", "readers who are not statisticians")],
        examples: &[],
    },
];

impl Prompt {
    fn named(name: &str) -> Option<&'static Self> {
        PROMPTS.iter().find(|prompt| prompt.name.eq_ignore_ascii_case(&name.replace('-', "")))
    }

    /// Without its examples.
    fn template(&self) -> Template {
        self.parameters
            .iter()
            .fold(Template::new(self.source), |it, (name, value)| it.default(*name, *value))
    }

    fn describe(&self) -> Result<Value> {
        let examples = self
            .examples
            .iter()
            .map(|(user, assistant)| json!({ "user": user, "assistant": assistant }));
        Ok(json!({
            "name": self.name,
            "description": self.description,
            "systemPrompt": self.template().render(())?,
            "fewShotExamples": Value::from_iter(examples),
            "parameters": Value::from_iter(self.parameters.iter().copied()),
        }))
    }
}

pub(super) fn routes() -> Router<Chat> {
    Router::new()
        .route("/templates", get(list))
        .route("/templates/{name}", get(one))
        .route("/sessions", post(create))
}

async fn list() -> Result<Json<Value>> {
    PROMPTS.iter().map(Prompt::describe).collect::<Result<_>>().map(Json)
}

async fn one(Path(name): Path<String>) -> Result<Json<Value>> {
    Prompt::named(&name).ok_or_else(|| not_found("template", &name))?.describe().map(Json)
}

async fn create(State(chat): State<Chat>, Body(body): Body) -> Result<Response> {
    let name = body.required("templateName")?;
    let Some(prompt) = Prompt::named(&name) else {
        let names = PROMPTS.map(|prompt| prompt.name).join(", ");
        let why = format!("There is no template '{name}'. The templates are {names}.");
        return Ok((StatusCode::NOT_FOUND, Json(why)).into_response());
    };
    let values: BTreeMap<String, String> = body.optional("parameters")?.unwrap_or_default();
    let known = Vec::from_iter(prompt.parameters.iter().map(|(name, _)| *name));
    if let Some(unknown) = values.keys().find(|name| !known.contains(&name.as_str())) {
        return Err(Error::invalid(format!(
            "`parameters` has `{unknown}`, and {} takes {}",
            prompt.name,
            known.join(", ")
        )));
    }
    let whole = prompt
        .examples
        .iter()
        .fold(prompt.template(), |it, (user, assistant)| it.example(*user, *assistant));
    let session = Session::asked(&body, Setup::Template { instructions: whole.render(&values)? })?;
    Sessions(&chat).create(&session).await?;
    let body = json!({
        "sessionId": session.id,
        "templateName": prompt.name,
        "systemPromptPreview": preview(&prompt.template().render(&values)?, 120),
        "fewShotExampleCount": prompt.examples.len(),
        "createdAt": time(session.created),
    });
    Ok(created(format!("/api/chat/{}", session.id), body))
}
