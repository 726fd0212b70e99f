//! Views of memory that Rust references cannot describe, because someone else may write it.

mod mapping;
mod segment;
mod span;

pub use mapping::Mapping;
pub use segment::Segment;
pub use span::{Span, SpanMut};
