//! The one-sided component, which Open MPI calls an OSC.
//!
//! When the `component` makes a `window` (`making`), each of its ranks gets a route to every other. A neighbour
//! on the `host` is reached without its help, and any other rank through the engine (`far`).
//!
//! An operation comes in at `module`, passes `access`, and is carried out by `direct`,
//! `copies` or `accumulates`. `epochs` and `locks` synchronise, by words on each rank's `board`.

mod access;
mod accumulates;
mod attachments;
mod batch;
mod board;
mod component;
mod copies;
mod desk;
mod direct;
mod epochs;
mod far;
mod host;
mod locks;
mod making;
mod module;
mod mutex;
mod pieces;
mod request;
mod update;
mod wait;
mod watch;
mod window;

pub use self::{desk::progress, module::of, wait::Purpose, window::Window};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Put,
    Get,
}

impl Direction {
    /// The source, and then the destination.
    #[inline(always)]
    fn order<T>(self, local: T, remote: T) -> (T, T) {
        if self == Self::Put { (local, remote) } else { (remote, local) }
    }
}
