//! prepost's lock-free code, compiled over loom for the models in `tests/`.
//!
//! The modules named by path are the files that ship. They reach shared memory only through
//! `crate::sync`, which here is a facade of the same shape.

#[path = "../../src/credit/mod.rs"]
pub mod credit;
#[path = "../../src/rail/shm/doorbell.rs"]
pub mod doorbell;
#[path = "../../src/rail/shm/gate.rs"]
pub mod gate;
#[path = "../../src/hints.rs"]
pub mod hints;
#[path = "../../src/rail/shm/queue.rs"]
pub mod queue;
#[path = "../../src/rail/shm/ring.rs"]
pub mod ring;
#[path = "../../src/handle/signal.rs"]
pub mod signal;
#[path = "../../src/vbuf/mod.rs"]
pub mod vbuf;

pub mod sync;

use prepost::internals::{memory, wire};
