//! Floods, deaths and limits, with real processes on shared memory and on TCP.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/heap.rs"]
mod heap;

use common::messages::*;
use heap::{HEAP, heap};
use prepost::{Completion, Endpoint, Filter, PeerId, Request};

/// Makes a test for each rail from a `fn(String)` that takes the `rails` setting. Each runs in a
/// process of its own.
macro_rules! on_each_rail {
    ($($(#[$attribute:meta])* $body:ident),* $(,)?) => {
        mod shm {
            $(#[test] $(#[$attribute])* fn $body() {
                crate::common::isolated("rails=shm".to_owned(), super::$body);
            })*
        }
        mod tcp {
            $(#[test] $(#[$attribute])* fn $body() {
                crate::common::isolated("rails=tcp:lo".to_owned(), super::$body);
            })*
        }
    };
}

mod allocation;
mod closing;
mod deadlines;
mod delivery;
mod floods;
mod kills;
mod limits;
mod liveness;
mod loans;
mod peers;
mod ports;
mod posted;
mod turnover;
mod withheld;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// One length for each protocol.
const LENGTHS: [usize; 5] = [0, 8, 1500, 7000, 600_001];
