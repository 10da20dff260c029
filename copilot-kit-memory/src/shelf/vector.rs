//! Vectors in one byte for each number.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use copilot_kit_rag::parts::{QuantizedQuery, quantize};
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

impl Vector {
    pub(super) fn here(vector: &[f32]) -> Self {
        let (scale, numbers) = quantize(vector);
        Self::Here { scale, numbers }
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
        let query = QuantizedQuery::new(query);
        self.rows.iter().map(move |(scale, row)| query.cosine(*scale, &self.numbers[row.clone()]))
    }
}

fn to_base64<S: serde::Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&BASE64_STANDARD.encode(bytes))
}

fn from_base64<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(<&str>::deserialize(from)?).map_err(serde::de::Error::custom)
}
