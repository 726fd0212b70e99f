//! Credit-based tagged messaging over shared memory, TCP and RDMA, with bounded memory.

mod address;
mod channel;
mod credit;
mod endpoint;
mod error;
mod handle;
mod ids;
mod job;
pub mod limits;
mod matching;
mod memory;
mod protocol;
mod rail;
mod region;
mod register;
mod settings;
mod status;
mod sync;
mod vbuf;
mod wire;

pub use address::Address;
pub use bytes::{Bytes, BytesMut};
pub use endpoint::{Claim, Completion, Endpoint, Filter, To};
pub use error::{Cause, Error, PeerFailure, Refusal, Result};
pub use handle::{Driver, Handle, Message};
pub use ids::{PeerId, Tag};
pub use job::{Job, LaunchError};
pub use memory::{Segment, SharedBuffer};
pub use protocol::{
    counters::Protocols,
    one_sided::OneSidedStats,
    outgoing::Level,
    receive::Envelope,
    request::{Buffer, Request},
    stats::{RailStats, Stats},
};
pub use rail::AdapterWork;
pub use region::{Element, Key, Operation, Place, Region, Regions, Rights, Scalar};
pub use register::Register;
pub use settings::{Builder, SingleCopy};
pub use vbuf::Lent;

/// What the project's own tests, benchmarks and tools need. It may change in any release.
#[doc(hidden)]
pub mod internals {
    pub use crate::{
        address::Identity,
        credit::FLOOR,
        endpoint::{Audit, ChannelAudit},
        error::Fault,
        ids::{LinkId, RailId},
        settings::{SETTINGS, Settings, parse_size, show_size},
    };
    pub mod matching {
        pub use crate::matching::*;
    }
    pub mod memory {
        pub use crate::memory::*;
    }
    pub mod rail {
        pub use crate::rail::*;
    }
    pub mod status {
        pub use crate::status::*;
    }
    pub mod vbuf {
        pub use crate::vbuf::*;
    }
    pub mod wire {
        pub use crate::wire::*;
    }
}

/// Makes `cargo test` run the code in the manual.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/async.md")]
#[doc = include_str!("../docs/launching.md")]
#[doc = include_str!("../docs/porting.md")]
#[doc = include_str!("../docs/settings.md")]
struct Manual;
