//! The wire format: frames to checked packets and back. No `unsafe` and no I/O.

mod field;
mod header;
mod one_sided;
mod packets;
mod refusal;
#[cfg(test)]
mod tests;

pub use header::{
    Cache, CreditHeader, Header, MAX_HEADER, MatchHeader, Offer, Packet, SHORT_HEADER, batch_item,
    begin_batch_item, parse_header, parse_plain, parse_stamp, restamp,
};
pub use one_sided::{Direct, Extent, OneSided};
pub use packets::{Control, Notice, Piece};
pub use refusal::Refusal;

/// The version of the wire format, which addresses, handshakes and every header carry.
pub const VERSION: u8 = 2;
/// The size of a posted vbuf, and so of the longest frame on a channel.
pub const FRAME: usize = 2048;
/// The longest message that is ever sent without a rendezvous.
pub const MAX_EAGER: usize = 65536;
/// The most vbufs that one channel has posted.
pub const MAX_WINDOW: usize = 256;
/// The most filters that a receiver sends before it has all their answers.
pub const MAX_SEEKS: usize = 64;

/// Memory that a rail has opened to the peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Remote {
    /// Where it begins, in the rail's terms.
    pub address: u64,
    /// What the rail needs in order to admit an access.
    pub key: u32,
}

/// Bytes that may change while we look, so each field is copied out once and then checked.
pub trait Source {
    /// A copy of the `N` bytes at `at`, if there are that many.
    fn get<const N: usize>(&self, at: usize) -> Option<[u8; N]>;
}

/// Room for a frame, filled from the front.
pub trait Sink {
    /// Appends `bytes`.
    fn put<const N: usize>(&mut self, bytes: [u8; N]);
}

/// Why bytes are not a frame. It reads well after "it broke the protocol with".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    /// The frame ends within its header.
    #[error("a frame that is cut short")]
    Short,
    /// The frame has another version of the format.
    #[error("a frame of another version")]
    Version,
    /// No packet has the frame's kind.
    #[error("a frame of an unknown kind")]
    Kind,
}
