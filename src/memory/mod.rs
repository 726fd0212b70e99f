//! Views of memory that Rust references cannot describe, because someone else may write it.

mod descriptor;
mod mapping;
mod packing;
mod segment;
mod shared;
mod span;
pub mod steady;
mod stream;

pub use descriptor::{Descriptor, Payload};
pub use mapping::Mapping;
pub use packing::Packing;
pub use segment::Segment;
pub use shared::{Block, SharedBuffer};
pub use span::{Span, SpanMut};
pub use steady::Unmappings;
pub use stream::memory_latency;
