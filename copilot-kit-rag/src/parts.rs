//! The search that every index does, for those who keep texts in a store of their own.
//!
//! Rank the texts by a [`KeywordIndex`] and by the cosines of their vectors, and [`fuse`] the
//! best [`DEPTH`] of each.
//!
//! ```
//! use copilot_kit_rag::parts::{KeywordIndex, QuantizedQuery, fuse, quantize};
//!
//! let mut index = KeywordIndex::default();
//! index.push("Die Häuser sind alt.");
//! index.push("The flats are new.");
//! let scores = index.scores("Haus");
//! assert!(scores[0] > 0.0 && scores[1] == 0.0);
//!
//! let (scale, numbers) = quantize(&[0.6, 0.8]);
//! let cosine = QuantizedQuery::new(&[1.0, 0.0]).cosine(scale, &numbers);
//! assert!((cosine - 0.6).abs() < 0.01);
//!
//! assert_eq!(fuse(&[(0, scores[0])], &[(1, cosine)], |_| true)[0].0, 0);
//! ```

pub use crate::analysis::KeywordIndex;
pub use crate::embed::{embed_passages, embed_query};
pub use crate::quantized::{QuantizedQuery, quantize};
pub use crate::score::{DEPTH, fuse};
