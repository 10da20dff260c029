//! A service's OpenAPI document, which also says how its paths are spelled.

use axum::extract::Request;
use copilot_kit_core::{Error, Result};
use examples_telemetry::Route;
use serde_json::Value;

/// What every service has, and the YAML anchors that their own documents use.
const COMMON: &str = include_str!("../../openapi/common.yaml");

pub(super) struct Document {
    pub(super) json: Value,
    /// Each operation's method and path, those with fewer parameters first.
    operations: Vec<(String, String)>,
}

impl Document {
    /// `yaml` continues the `paths` with which the common part ends.
    pub(super) fn parse(yaml: &str) -> Result<Self> {
        let mut json: Value =
            serde_saphyr::from_str(&[COMMON, yaml].concat()).map_err(Error::other)?;
        json.as_object_mut().map(|root| root.remove("x-anchors"));
        let mut operations = Vec::new();
        for (path, item) in json["paths"].as_object().into_iter().flatten() {
            let methods = item.as_object().into_iter().flat_map(|item| item.keys());
            operations.extend(methods.map(|method| (method.to_uppercase(), path.clone())));
        }
        operations.sort_by_key(|(_, path)| path.matches('{').count());
        Ok(Self { json, operations })
    }

    /// Gives a path the case that its route has, and takes a trailing slash off. Ids stay as they are.
    pub(super) fn respell(&self, mut request: Request) -> Request {
        let path = request.uri().path();
        let given = Vec::from_iter(path.strip_suffix('/').unwrap_or(path).split('/'));
        let fitting = self
            .operations
            .iter()
            .filter_map(|(method, route)| Some((method, route, fit(route, &given)?)));
        let best = fitting.min_by_key(|(method, ..)| request.method() != method.as_str());
        if let Some((_, route, path)) = best {
            let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
            if let Ok(uri) = (path + &query).parse() {
                *request.uri_mut() = uri;
            }
            request.extensions_mut().insert(Route(route.clone()));
        }
        request
    }
}

fn fit(route: &str, given: &[&str]) -> Option<String> {
    let segments = route.split('/').zip(given).map(|(fixed, given)| match fixed.starts_with('{') {
        true => (!given.is_empty()).then_some(*given),
        false => fixed.eq_ignore_ascii_case(given).then_some(fixed),
    });
    let segments = Option::<Vec<_>>::from_iter(segments)?;
    (route.split('/').count() == given.len()).then(|| segments.join("/"))
}
