//! Reading a request as ASP.NET does: names in any case, and numbers in quotes or not.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use copilot_kit_core::{Error, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// The fields of a body or a query. Null counts as absent, and each error names its field.
pub(crate) struct Fields(HashMap<String, Value>);

impl Fields {
    fn new(fields: Map<String, Value>) -> Self {
        let given = fields.into_iter().filter(|(_, value)| !value.is_null());
        Self(given.map(|(name, value)| (name.to_lowercase(), value)).collect())
    }

    pub(crate) fn optional<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let value = self.0.get(&name.to_lowercase()).map(T::deserialize).transpose();
        value.map_err(|cause| Error::invalid(format!("`{name}` is invalid: {cause}")))
    }

    /// A text, unless it is blank.
    pub(crate) fn text(&self, name: &str) -> Result<Option<String>> {
        Ok(self.optional::<String>(name)?.filter(|text| !text.trim().is_empty()))
    }

    pub(crate) fn required(&self, name: &str) -> Result<String> {
        self.text(name)?.ok_or_else(|| Error::invalid(format!("`{name}` is missing or blank")))
    }

    pub(crate) fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.optional(name)?.unwrap_or(false))
    }

    pub(crate) fn number(
        &self,
        name: &str,
        range: RangeInclusive<usize>,
        default: usize,
    ) -> Result<usize> {
        let number = match self.optional(name)? {
            None => Some(default),
            Some(Value::String(quoted)) => quoted.trim().parse().ok(),
            Some(value) => usize::deserialize(value).ok(),
        };
        let (least, most) = (range.start(), range.end());
        let number = number.filter(|number| range.contains(number));
        number.ok_or_else(|| {
            Error::invalid(format!("`{name}` must be a whole number from {least} to {most}"))
        })
    }
}

/// A JSON object in the body.
pub(crate) struct Body(pub(crate) Fields);

impl<S: Sync + Send> FromRequest<S> for Body {
    type Rejection = Response;

    async fn from_request(request: Request, state: &S) -> Result<Self, Response> {
        let (head, body) = request.into_parts();
        let bytes = Bytes::from_request(Request::from_parts(head.clone(), body), state).await;
        let bytes = bytes.map_err(IntoResponse::into_response)?;
        if bytes.is_empty() {
            return Err(Error::invalid("the body is empty: send a JSON object, `{}` at least")
                .into_response());
        }
        // Windows tools put a byte order mark before a file's JSON.
        let json = bytes.slice_ref(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes));
        match Json::from_request(Request::from_parts(head, json.into()), state).await {
            Ok(Json(Value::Object(fields))) => Ok(Self(Fields::new(fields))),
            Ok(_) => Err(Error::invalid("the body must be a JSON object").into_response()),
            Err(refusal) => Err(refusal.into_response()),
        }
    }
}

/// The query string.
pub(crate) struct Query(pub(crate) Fields);

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = Error;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self> {
        let query = axum::extract::Query::try_from_uri(&head.uri);
        Ok(Self(Fields::new(query.map_err(|refusal| Error::invalid(refusal.body_text()))?.0)))
    }
}
