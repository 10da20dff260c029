//! Vectors in one byte for each number.

use std::ops::Range;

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

/// The vectors of a replica's slots, end to end, so that a scan reads memory in order.
#[derive(Default)]
pub(super) struct Rows {
    numbers: Vec<u8>,
    /// For each slot, its scale and its part of `numbers`.
    rows: Vec<(f32, Range<usize>)>,
}

fn whole_numbers(vector: &[f32], max: f32) -> (f32, impl Iterator<Item = i16>) {
    let scale = vector.iter().map(|x| x.abs()).fold(0.0, f32::max) / max;
    (scale, vector.iter().map(move |x| (x / scale).round() as i16))
}

impl Vector {
    pub(super) fn here(vector: &[f32]) -> Self {
        let (scale, numbers) = whole_numbers(vector, i8::MAX.into());
        Self::Here { scale, numbers: numbers.map(|number| number as u8).collect() }
    }
}

impl Rows {
    /// Adds the next slot, and takes the numbers out of its vector.
    pub(super) fn push(&mut self, vector: &mut Vector) {
        let (start, mut row_scale) = (self.numbers.len(), 0.0);
        if let Vector::Here { scale, numbers } = vector {
            self.numbers.extend(std::mem::take(numbers));
            row_scale = *scale;
        }
        self.rows.push((row_scale, start..self.numbers.len()));
    }

    /// Each slot's cosine with `query`. It is 0 for a slot with no vector here.
    pub(super) fn cosines(&self, query: &[f32]) -> impl Iterator<Item = f32> {
        // Small enough for the products to add up within an `i32`.
        let (query_scale, query) = whole_numbers(query, 511.0);
        let query = Vec::from_iter(query);
        self.rows.iter().map(move |(scale, row)| {
            dot(&self.numbers[row.clone()], &query) as f32 * scale * query_scale
        })
    }
}

fn dot(row: &[u8], query: &[i16]) -> i32 {
    let products = row.iter().zip(query).map(|(x, y)| i32::from(x.cast_signed()) * i32::from(*y));
    products.fold(0, i32::wrapping_add)
}

fn to_base64<S: serde::Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&BASE64_STANDARD.encode(bytes))
}

fn from_base64<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(<&str>::deserialize(from)?).map_err(serde::de::Error::custom)
}
