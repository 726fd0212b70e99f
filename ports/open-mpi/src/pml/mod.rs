//! The point-to-point component, which Open MPI calls a PML.
//!
//! `route` says where a message goes and which ones a receive takes. An operation starts in `send`,
//! `receive` or `persistent`, and if it cannot finish at once it waits as a `request`.

mod module;
mod persistent;
mod postponed;
mod probe;
mod receive;
mod request;
mod route;
mod send;
mod wait;

use std::collections::HashSet;

pub use self::{
    request::{completed, engines, received},
    route::context,
};

/// The component's share of the runtime.
#[derive(Default)]
pub struct State {
    pool: request::Pool,
    postponed: Option<postponed::Postponed>,
    /// The contexts of the communicators that have extended ids.
    extended: HashSet<u32>,
    /// How many probes have found nothing.
    misses: u32,
}
