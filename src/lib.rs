//! Tagged messages between processes, over shared memory, TCP and RDMA verbs: the layer under an
//! MPI, for any program that passes messages.
//!
//! Nothing is sent until the receiver has set memory aside for it. So a fast sender waits, and a
//! slow receiver does not swell. A peer that is lost gives an [`Error::Peer`] that names it.
//!
//! # A first message
//!
//! Each process or thread opens an [`Endpoint`]. One passes its [`Address`] to another by any
//! means, and [`insert`](Endpoint::insert) makes a [`PeerId`] of it there. The connection is made
//! on first use, over the best way that reaches the peer.
//!
//! ```
//! use prepost::{Endpoint, Filter};
//!
//! # fn main() -> prepost::Result<()> {
//! let mut server = Endpoint::new()?;
//! let address = server.address();
//!
//! let client = std::thread::spawn(move || -> prepost::Result<()> {
//!     let mut client = Endpoint::new()?;
//!     let server = client.insert(&address)?;
//!     client.send((server, 7), b"hello", None)?;
//!     client.close(None)
//! });
//!
//! let mut buffer = [0; 16];
//! let envelope = server.recv(Filter::tag(7), &mut buffer, None)?;
//! assert_eq!(&buffer[..envelope.len as usize], b"hello");
//! server.close(None)?;
//! client.join().unwrap()
//! # }
//! ```
//!
//! # How it behaves
//!
//! - **A receive chooses its message,** by a 64-bit [`Tag`] and perhaps by sender: see [`Filter`].
//!   One peer's messages match in the order of sending.
//! - **Messages move only during an endpoint's calls.** It runs no thread. While requests are open,
//!   [`wait`](Endpoint::wait) for them or call [`progress`](Endpoint::progress), or give the
//!   endpoint to a [`Handle`], which has a thread for that.
//! - **A send may wait for its receive.** A short message that comes early is kept within the
//!   receiver's [`budget`](Builder::budget). Any other stays with its sender. So where two peers
//!   both send first, use [`start_send`](Endpoint::start_send).
//! - **A deadline loses nothing.** A receive that times out has taken no message, and a send that
//!   times out is never received.
//! - **[`close`](Endpoint::close) says whether what was sent has been delivered.**
//!
//! Traffic is not encrypted, and an address holds the key that admits a peer.
//!
//! # Where to look
//!
//! | To | Use |
//! | --- | --- |
//! | send and receive, with or without blocking | [`Endpoint`], [`To`], [`Filter`], [`Completion`] |
//! | start many processes, and learn their ranks | [`Job`] |
//! | share an endpoint among threads or async tasks | [`Handle`], [`Driver`] |
//! | put, get and update a peer's memory | [`Regions`], [`Endpoint::put`], [`Endpoint::fetch`] |
//! | send and receive GPU memory | [`cuda`] |
//! | hear of peers that join or leave | [`PeerEvent`] |
//! | choose rails and bound memory | [`Builder`], [`limits`] |
//! | put an MPI on top | [`Context`], [`Descriptor`], [`Packing`] |
//!
//! The repository's `docs/` has a tutorial, a glossary and the rest of the manual.
//!
//! # Cargo features
//!
//! Both are on by default. `cli` builds the `prepost` command, which a library can leave out. `verbs`
//! adds InfiniBand and RoCE; building it takes cmake, libclang and the headers of libibverbs, and
//! running it takes nothing. The crate needs Linux 4.18 or later.

// Some code has no caller but `internals`. The default build still finds what has none at all.
#![cfg_attr(not(feature = "internals"), allow(dead_code, unused_imports))]

mod address;
mod callbacks;
mod channel;
mod credit;
pub mod cuda;
mod endpoint;
mod error;
mod handle;
mod hints;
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

use callbacks::log;

pub use address::Address;
pub use bytes::{Bytes, BytesMut};
pub use endpoint::Endpoint;
pub use error::{Cause, Error, PeerFailure, Result};
pub use handle::{Driver, Handle, Message};
pub use ids::{Key, PeerId, Tag};
pub use job::{Job, LaunchError};
pub use memory::{Descriptor, Packing, Segment, SharedBuffer, Unmappings};
pub use protocol::{
    Buffer, Claim, Completion, Context, DeviceStats, Envelope, Filter, Level, OneSidedStats,
    PeerEvent, PeerStatus, Protocols, RailStats, Request, Stats, To, Witness,
};
pub use rail::AdapterWork;
pub use region::{Element, Operation, Place, Region, Regions, Rights, Scalar};
pub use register::Register;
pub use settings::{Builder, SingleCopy};
pub use status::Origin;
pub use vbuf::Lent;
pub use wire::Refusal;

/// What the project's own tests, benchmarks and tools need. It may change in any release.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use crate::{
        address::{Identity, hosts_of, identity_of, numbered_address},
        credit::FLOOR,
        error::Fault,
        ids::{LinkId, RailId},
        job::raise_descriptor_limit,
        protocol::{Audit, ChannelAudit},
        settings::{SETTINGS, Settings, parse_size, show_size},
    };
    pub mod matching {
        pub use crate::matching::*;
    }
    pub mod memory {
        pub use crate::memory::{Segment, Span, SpanMut};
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
#[doc = include_str!("../docs/porting.md")]
#[doc = include_str!("../docs/settings.md")]
#[doc = include_str!("../docs/tutorial.md")]
struct Manual;
