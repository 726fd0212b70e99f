//! Views of memory that Rust references cannot describe, because someone else may write it.

mod mapping;
mod scatter;
mod segment;
mod shared;
mod span;
mod stream;

pub use mapping::Mapping;
pub use scatter::{Payload, Scatter};
pub use segment::Segment;
pub use shared::{Block, SharedBuffer};
pub use span::{Span, SpanMut};
pub use stream::memory_latency;
