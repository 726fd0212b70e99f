//! The packets whose headers are a fixed list of fields. The numbers are their kinds on the wire.

use super::{
    Malformed, Remote, Sink, Source,
    field::Field,
    header::{CreditHeader, MatchHeader, SHORT_HEADER, write_front},
};
use crate::Refusal;

/// Declares packets once, and derives their size, parser and emitter from that.
macro_rules! packets {
    ($(#[$doc:meta])* $name:ident {
        $($(#[$variant_doc:meta])* $kind:literal $variant:ident $({ $($field:ident: $ty:ty),* })?,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs, reason = "each packet's description covers its fields")]
        pub enum $name {
            $($(#[$variant_doc])* $variant $({ $($field: $ty),* })?,)*
        }

        impl $name {
            /// The size of the header.
            #[inline]
            pub fn size(&self) -> usize {
                match self {
                    $(Self::$variant { .. } => SHORT_HEADER $($(+ <$ty>::SIZE)*)?,)*
                }
            }

            /// Writes the header.
            #[inline]
            pub fn emit(self, stamp: CreditHeader, out: &mut impl Sink) {
                match self {
                    $(Self::$variant $({ $($field),* })? => {
                        write_front($kind, 0, stamp, out);
                        $($($field.write(out);)*)?
                    })*
                }
            }

            /// The packet of that kind, if it is one of these.
            pub(super) fn parse(
                kind: u8,
                frame: &impl Source,
                at: &mut usize,
            ) -> Result<Option<Self>, Malformed> {
                Ok(Some(match kind {
                    $($kind => Self::$variant $({ $($field: Field::read(frame, at)?),* })?,)*
                    _ => return Ok(None),
                }))
            }
        }
    };
}
pub(super) use packets;

packets! {
    /// Packets that a payload follows, and that have no label of their own.
    Piece {
        /// Several eager frames, each after its length.
        4 Batch,
        /// More of the packetized message that is under way.
        5 More { offset: u32 },
        /// Bytes of a part that was asked for. With no bytes: the rest is not needed and will not come.
        6 Data { part: u32, offset: u64 },
        /// In place of a part's bytes, what lets the receiver copy them from the sender's GPU.
        31 Handle { part: u32 },
    }
}

packets! {
    /// Short packets for the peer, which may use the control reserve and overtake the backlog.
    Control {
        /// There is no eager credit to give: keep the envelopes, and show them.
        7 Withhold,
        /// The envelope of a withheld message: a new one, or one that `answers` the oldest `Seek`.
        8 Show { label: MatchHeader, len: u64, send: u64, number: u64, answers: bool },
        /// Asks for the first withheld message that a filter accepts. One that `takes` passes over
        /// the answers to the others that do, since the `first` of its round.
        9 Seek { tag: u64, ignore: u64, untagged: bool, takes: bool, first: bool },
        /// No withheld message answers the oldest `Seek`.
        10 Absent,
        /// A withheld message has matched, and now counts as announced.
        11 Take { send: u64 },
        /// So many `Show` and `Retract` packets have been acted on since `Withhold`.
        12 Seen { count: u64 },
        /// What was shown of this message no longer holds.
        13 Retract { number: u64 },
        /// No message with a lower number is withheld or has yet to be sent.
        14 Passed { number: u64 },
        /// Nothing is withheld any more.
        15 CaughtUp,
        /// Asks for a part of an announced message, in `Data` packets.
        16 Ask { send: u64, part: u32, offset: u64, len: u64 },
        /// Asks for the first `len` bytes of a revocable message, in `More` packets.
        17 Accept { send: u64, len: u64 },
        /// The receiver has finished with an announced message. It read `pulled` bytes itself.
        18 Done { send: u64, pulled: u64, cancelled: bool },
        /// Asks for an announced message to be dropped, unless it has matched.
        19 Cancel { send: u64 },
        /// So many messages that asked for an acknowledgement have arrived, in all.
        20 Delivered { count: u32 },
        /// Adds to the peer's share of our budget.
        21 Allow { bytes: u64 },
        /// Asks for the eager credit back, down to the floor.
        22 Reclaim,
        /// The answer to `Reclaim`.
        23 GiveBack { bytes: u64 },
        /// The endpoint is closing, perhaps because its owner has `panicked`, and nothing follows.
        24 Bye { panicked: bool },
        /// The endpoint waits for its sends and will then close, so it matches nothing more.
        25 Closing,
        /// Reads a register, after giving it `value` if `write` is set.
        26 Query { serial: u32, register: u32, write: bool, value: u64 },
        /// What the register holds.
        27 Answer { serial: u32, value: u64 },
        /// The query is refused.
        28 Declined { serial: u32, reason: Refusal },
        /// The revocable message that was begun last counts as never sent.
        29 Withdraw,
        /// As `Ask`, for the first `len` bytes. A `Handle` that is good in `process` will do too.
        30 AskHandle { send: u64, part: u32, len: u64, process: u64 },
    }
}

/// The kinds from here on are notices.
pub(super) const FIRST_NOTICE: u8 = 46;

packets! {
    /// Packets about the link that they travel on. They are lost with it, and never sent again.
    Notice {
        /// Nothing but the grant that every header has.
        48 Credit,
        /// The window is back at its floor: spend the credits above that.
        49 Shrink,
        /// Offers a ring.
        50 RecvAddr { ring: Remote },
        /// Answers the offer. If it accepts, all later frames are in the ring.
        51 RecvAddrReply { accepted: bool },
        /// Asks for the ring back.
        52 RingRecall,
        /// The last frame in the ring.
        53 RingEnd,
        /// Asks for a part of an announced message to be written to `target`.
        54 AskWrite { send: u64, part: u32, offset: u64, len: u64, target: Remote },
        /// The part has been written, or will not be.
        55 Written { part: u32, moved: bool },
        /// The frames that follow on this link are numbered from `first` on.
        56 Resume { first: u64 },
        /// All frames numbered below `next` have arrived, on whichever link.
        57 Ack { next: u64 },
    }
}
