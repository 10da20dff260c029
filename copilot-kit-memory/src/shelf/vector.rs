//! Vectors in one byte for each number.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};

/// Where an item's vector is.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Vector {
    #[default]
    None,
    Pgvector,
    Here {
        scale: f32,
        #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
        numbers: Vec<u8>,
    },
}

/// A query's vector, in numbers whose products with a [`Vector`]'s add up within an `i32`.
pub(super) struct QueryVector {
    scale: f32,
    numbers: Vec<i16>,
}

fn whole_numbers(vector: &[f32], max: f32) -> (f32, impl Iterator<Item = i16>) {
    let scale = vector.iter().map(|x| x.abs()).fold(0.0, f32::max) / max;
    (scale, vector.iter().map(move |x| (x / scale).round() as i16))
}

impl QueryVector {
    pub(super) fn new(vector: &[f32]) -> Self {
        let (scale, numbers) = whole_numbers(vector, 511.0);
        Self { scale, numbers: numbers.collect() }
    }
}

impl Vector {
    pub(super) fn here(vector: &[f32]) -> Self {
        let (scale, numbers) = whole_numbers(vector, i8::MAX.into());
        Self::Here { scale, numbers: numbers.map(|number| number as u8).collect() }
    }

    pub(super) fn cosine(&self, query: &QueryVector) -> Option<f32> {
        let Self::Here { scale, numbers } = self else { return None };
        let pairs = numbers.iter().zip(&query.numbers);
        let products = pairs.map(|(x, y)| i32::from(x.cast_signed()) * i32::from(*y));
        Some(products.fold(0, i32::wrapping_add) as f32 * scale * query.scale)
    }
}

fn to_base64<S: serde::Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&BASE64_STANDARD.encode(bytes))
}

fn from_base64<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(<&str>::deserialize(from)?).map_err(serde::de::Error::custom)
}
