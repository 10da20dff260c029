//! Vectors in one byte for each number.

/// A query's largest number. A sum of products fits an `i32` up to 16,000 dimensions.
const QUERY_MAX: f32 = 1023.0;

/// A vector as it is stored: a scale, and for each number the signed byte to multiply by it.
pub fn quantize(vector: &[f32]) -> (f32, Vec<u8>) {
    let (scale, numbers) = whole_numbers(vector, i8::MAX.into());
    (scale, numbers.map(|number| number as u8).collect())
}

/// A query's vector, to compare with those that [`quantize`] made.
#[derive(Debug)]
pub struct QuantizedQuery {
    scale: f32,
    numbers: Vec<i16>,
}

impl QuantizedQuery {
    /// From a vector of length 1.
    pub fn new(vector: &[f32]) -> Self {
        let (scale, numbers) = whole_numbers(vector, QUERY_MAX);
        Self { scale, numbers: numbers.collect() }
    }

    /// Its cosine with a stored vector of length 1. With no `numbers` it is 0.
    #[inline]
    pub fn cosine(&self, scale: f32, numbers: &[u8]) -> f32 {
        dot(numbers, &self.numbers) as f32 * scale * self.scale
    }
}

/// The factor that turns whole numbers up to `max` back into `vector`, and those numbers.
fn whole_numbers(vector: &[f32], max: f32) -> (f32, impl Iterator<Item = i16>) {
    let scale = vector.iter().fold(0.0, |largest: f32, x| largest.max(x.abs())) / max;
    (scale, vector.iter().map(move |x| (x / scale).round() as i16))
}

/// In runs of exactly 32, the compiler uses multiply-add instructions, and is three times as fast.
#[inline(never)]
fn dot(row: &[u8], query: &[i16]) -> i32 {
    fn sum(row: &[u8], query: &[i16]) -> i32 {
        let products = row.iter().zip(query).map(|(x, y)| i32::from(*x as i8) * i32::from(*y));
        products.fold(0, i32::wrapping_add)
    }
    let ((rows, row_end), (queries, query_end)) = (row.as_chunks::<32>(), query.as_chunks::<32>());
    let runs = rows.iter().zip(queries).map(|(row, query)| sum(row, query));
    runs.fold(sum(row_end, query_end), i32::wrapping_add)
}
