//! Conditions on metadata.
//!
//! Each value of a document's metadata is stored as a *facet*: bytes that sort by field, type and
//! value. A filter is ranges of facets, so it means the same to every kind of index.

use std::ops::{Not, Range};

use copilot_kit_core::{Error, Result};
use serde_json::{Map, Value};

/// A longer facet is cut here, and ends with its hash: it can still be compared for equality.
const MAX_FACET_BYTES: usize = 512;
const MAX_DEPTH: usize = 64;
const MAX_CONDITIONS: usize = 10_000;

/// A condition on a document's metadata, applied before ranking.
///
/// Numbers compare as numbers and text as text, so ISO dates compare as dates. A value never
/// matches one of another type. An array matches if one of its items does, and `a.b` names the
/// field `b` of the object `a`.
///
/// ```
/// use copilot_kit_rag::Filter;
///
/// let current = Filter::eq("team", "legal").and(Filter::gte("year", 2024)).and(!Filter::eq("draft", true));
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Filter(pub(crate) Condition);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Condition {
    /// The document has a facet in this range.
    Has(Range<Vec<u8>>),
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Not(Box<Condition>),
    /// An array or an object was given for this field.
    Invalid(String),
}

impl Filter {
    /// The field equals `value`.
    pub fn eq(field: &str, value: impl Into<Value>) -> Self {
        Self::range(field, value, |_, at| at.clone()..after(at))
    }

    /// The field equals one of `values`.
    pub fn one_of(field: &str, values: impl IntoIterator<Item: Into<Value>>) -> Self {
        Self(Condition::Any(values.into_iter().map(|value| Self::eq(field, value).0).collect()))
    }

    /// The field is greater than `value`.
    pub fn gt(field: &str, value: impl Into<Value>) -> Self {
        Self::range(field, value, |all, at| after(at)..all.end)
    }

    /// The field is at least `value`.
    pub fn gte(field: &str, value: impl Into<Value>) -> Self {
        Self::range(field, value, |all, at| at..all.end)
    }

    /// The field is less than `value`.
    pub fn lt(field: &str, value: impl Into<Value>) -> Self {
        Self::range(field, value, |all, at| all.start..at)
    }

    /// The field is at most `value`.
    pub fn lte(field: &str, value: impl Into<Value>) -> Self {
        Self::range(field, value, |all, at| all.start..after(at))
    }

    /// The field is text that starts with `prefix`, such as a `path` within a folder.
    pub fn starts_with(field: &str, prefix: &str) -> Self {
        Self::range(field, prefix, |_, at| at.clone()..[&at[..], &[0xff]].concat())
    }

    /// Both hold.
    pub fn and(self, other: Self) -> Self {
        let mut all = match self.0 {
            Condition::All(all) => all,
            one => vec![one],
        };
        all.push(other.0);
        Self(Condition::All(all))
    }

    /// Either holds.
    pub fn or(self, other: Self) -> Self {
        let mut any = match self.0 {
            Condition::Any(any) => any,
            one => vec![one],
        };
        any.push(other.0);
        Self(Condition::Any(any))
    }

    /// `range` is given all facets of the value's field and type, and the value's own.
    fn range(
        field: &str,
        value: impl Into<Value>,
        range: impl FnOnce(Range<Vec<u8>>, Vec<u8>) -> Range<Vec<u8>>,
    ) -> Self {
        let Some((kind, value)) = encode(&value.into()) else {
            return Self(Condition::Invalid(field.into()));
        };
        let all = facet(field, kind, &[])..facet(field, kind + 1, &[]);
        Self(Condition::Has(range(all, facet(field, kind, &value))))
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let (mut open, mut count) = (vec![(&self.0, 1)], 0);
        while let Some((condition, depth)) = open.pop() {
            count += 1;
            if depth > MAX_DEPTH {
                return Err(Error::too_large("a filter", depth, MAX_DEPTH, "nested levels"));
            }
            match condition {
                Condition::Has(_) => {}
                Condition::Not(inner) => open.push((inner, depth + 1)),
                Condition::All(inner) | Condition::Any(inner) => {
                    open.extend(inner.iter().map(|inner| (inner, depth + 1)));
                }
                Condition::Invalid(field) => {
                    return Err(Error::invalid(format!(
                        "the filter on {field:?} has an array or an object: use `Filter::one_of`"
                    )));
                }
            }
        }
        if count > MAX_CONDITIONS {
            return Err(Error::too_large("a filter", count, MAX_CONDITIONS, "conditions"));
        }
        Ok(())
    }
}

impl Not for Filter {
    type Output = Self;

    /// The filter does not hold. That includes documents without the field.
    fn not(self) -> Self {
        Self(Condition::Not(Box::new(self.0)))
    }
}

impl Condition {
    pub(crate) fn holds(&self, facets: &[Vec<u8>]) -> bool {
        match self {
            Self::Has(range) => facets.iter().any(|facet| range.contains(facet)),
            Self::All(all) => all.iter().all(|inner| inner.holds(facets)),
            Self::Any(any) => any.iter().any(|inner| inner.holds(facets)),
            Self::Not(inner) => !inner.holds(facets),
            Self::Invalid(_) => false,
        }
    }
}

pub(crate) fn facets(metadata: &Map<String, Value>) -> Vec<Vec<u8>> {
    let mut open: Vec<_> = metadata.iter().map(|(field, value)| (field.clone(), value)).collect();
    let mut facets = Vec::new();
    while let Some((field, value)) = open.pop() {
        match value {
            Value::Array(items) => open.extend(items.iter().map(|item| (field.clone(), item))),
            Value::Object(inner) => {
                open.extend(inner.iter().map(|(key, value)| (format!("{field}.{key}"), value)));
            }
            _ => facets.extend(encode(value).map(|(kind, value)| facet(&field, kind, &value))),
        }
    }
    facets
}

/// A value's type, and bytes that sort as the values of that type do.
fn encode(value: &Value) -> Option<(u8, Vec<u8>)> {
    Some(match value {
        Value::Null => (0, Vec::new()),
        Value::Bool(value) => (1, vec![u8::from(*value)]),
        Value::Number(number) => {
            // Large ids round to the same float, so what the rounding lost follows it.
            let float = number.as_f64()? + 0.0;
            let lost = number.as_i128().map_or(0, |exact| (exact - float as i128) as i64);
            let parts = [tantivy::f64_to_u64(float), tantivy::i64_to_u64(lost)];
            (2, parts.map(u64::to_be_bytes).concat())
        }
        Value::String(text) => (3, text.as_bytes().into()),
        Value::Array(_) | Value::Object(_) => return None,
    })
}

fn facet(field: &str, kind: u8, value: &[u8]) -> Vec<u8> {
    // No UTF-8 text holds the byte 0xff.
    let mut facet = [field.as_bytes(), &[0xff, kind], value].concat();
    if facet.len() > MAX_FACET_BYTES {
        let hash = crate::sha256(&facet);
        facet.splice(MAX_FACET_BYTES.., hash.bytes());
    }
    facet
}

/// The least bytes that are greater than `bytes`.
fn after(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.push(0);
    bytes
}
