//! The four bytes that begin every frame, and the headers of messages.
//!
//! A message's tag and data are left out when they equal those of the message before, so both
//! ends keep a [`Cache`] of them.

use super::{
    Control, Direct, Malformed, Notice, OneSided, Piece, Remote, Sink, Source, VERSION,
    field::Field, packets::FIRST_NOTICE,
};

/// The size of the shortest header: kind and version, flags, and the grant.
pub const SHORT_HEADER: usize = 4;
/// The size of the longest header that a message's bytes follow.
pub const MAX_HEADER: usize = SHORT_HEADER + 20;

const KIND_BITS: u8 = 6;
const EAGER: u8 = 1;
const START: u8 = 2;
const ANNOUNCE: u8 = 3;

const HAS_DATA: u8 = 1;
const UNTAGGED: u8 = 2;
const WANTS_ACK: u8 = 4;
const NEW_TAG: u8 = 8;
const NEW_DATA: u8 = 16;
const STARVED: u8 = 32;
const EXPOSED: u8 = 64;
const REVOCABLE: u8 = 128;
const LABEL_FLAGS: u8 = HAS_DATA | UNTAGGED | WANTS_ACK | REVOCABLE;

/// What every frame says about the credits of the channel that it travels on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CreditHeader {
    /// All the credits ever granted, wrapping.
    pub grant: u16,
    /// This frame took the sender's last credit for its kind: data, or control.
    pub starved: bool,
}

/// What a message carries besides its bytes.
#[derive(Clone, Copy, Debug, Default, Eq)]
pub struct MatchHeader {
    /// The bits that receives select by.
    pub tag: u64,
    /// It means nothing without its flag.
    data: u64,
    flags: u8,
}

impl PartialEq for MatchHeader {
    fn eq(&self, other: &Self) -> bool {
        (self.tag, self.data(), self.flags) == (other.tag, other.data(), other.flags)
    }
}

impl MatchHeader {
    /// The label of a tagged message, or with `None` of an untagged one.
    #[inline]
    pub fn new(tag: Option<u64>) -> Self {
        Self { tag: tag.unwrap_or(0), data: 0, flags: if tag.is_some() { 0 } else { UNTAGGED } }
    }

    /// The same, with immediate data.
    #[inline]
    pub fn with_data(self, data: u64) -> Self {
        Self { data, flags: self.flags | HAS_DATA, ..self }
    }

    /// The same, asking the receiver to acknowledge the arrival, or not.
    #[inline]
    pub fn with_ack(self, wanted: bool) -> Self {
        Self { flags: self.flags & !WANTS_ACK | (u8::from(wanted) * WANTS_ACK), ..self }
    }

    /// The same, for a message that its sender may withdraw until its last byte has gone, or not.
    #[inline]
    pub fn with_revocable(self, revocable: bool) -> Self {
        Self { flags: self.flags & !REVOCABLE | (u8::from(revocable) * REVOCABLE), ..self }
    }

    /// Whether the sender may still withdraw it.
    #[inline]
    pub fn is_revocable(self) -> bool {
        self.flags & REVOCABLE != 0
    }

    /// The immediate data.
    #[inline]
    pub fn data(self) -> Option<u64> {
        (self.flags & HAS_DATA != 0).then_some(self.data)
    }

    /// Whether only untagged receives match it.
    #[inline]
    pub fn untagged(self) -> bool {
        self.flags & UNTAGGED != 0
    }

    /// Whether the sender waits to hear that it arrived.
    #[inline]
    pub fn wants_ack(self) -> bool {
        self.flags & WANTS_ACK != 0
    }
}

impl Field for MatchHeader {
    const SIZE: usize = 17;

    fn read(frame: &impl Source, at: &mut usize) -> Result<Self, Malformed> {
        let (tag, data) = (Field::read(frame, at)?, Field::read(frame, at)?);
        Ok(Self { tag, data, flags: u8::read(frame, at)? & LABEL_FLAGS })
    }

    fn write(self, out: &mut impl Sink) {
        self.tag.write(out);
        self.data().unwrap_or(0).write(out);
        self.flags.write(out);
    }
}

/// A message whose bytes stay with the sender until they are wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    /// The sender's name for the send.
    pub send: u64,
    /// The length of the message.
    pub len: u64,
    /// It is short enough to have gone eagerly, so it may be fetched before it matches.
    pub deferred: bool,
    /// The sender is willing to write into the receiver's buffer.
    pub writes: bool,
    /// Where the receiver may read it, over the link that this frame came on.
    pub remote: Option<Remote>,
}

/// A checked header. What follows it in the frame is the payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packet {
    /// A whole message.
    Eager(MatchHeader),
    /// The beginning of a packetized message of this length.
    Start(MatchHeader, u32),
    /// The envelope of a message that goes by rendezvous.
    Announce(MatchHeader, Offer),
    /// Bytes with no label.
    Piece(Piece),
    /// A short packet for the peer.
    Control(Control),
    /// A packet about the link.
    Notice(Notice),
    /// A one-sided operation, or the answer to one.
    OneSided(OneSided),
    /// A notice about a one-sided operation.
    Direct(Direct),
}

/// What [`parse_header`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The credits.
    pub stamp: CreditHeader,
    /// The packet.
    pub packet: Packet,
    /// Where the payload begins.
    pub size: usize,
}

/// The last tag and data that went one way between two peers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cache {
    tag: u64,
    data: u64,
}

impl Cache {
    #[inline(always)]
    fn changes(&self, label: MatchHeader) -> (bool, bool) {
        (label.tag != self.tag, label.data().is_some_and(|data| data != self.data))
    }

    /// The size of the next header, if it is [`Packet::Eager`].
    #[inline(always)]
    pub fn eager_size(&self, label: MatchHeader) -> usize {
        let (tag, data) = self.changes(label);
        SHORT_HEADER + 8 * usize::from(tag) + 8 * usize::from(data)
    }

    /// The size of the next header, if it is [`Packet::Start`].
    pub fn start_size(&self, label: MatchHeader) -> usize {
        self.eager_size(label) + u32::SIZE
    }

    /// The size of the next header, if it is [`Packet::Announce`].
    pub fn announce_size(&self, label: MatchHeader) -> usize {
        self.eager_size(label) + 2 * u64::SIZE + 2 * bool::SIZE + Remote::SIZE
    }

    /// Moves on as if a header with `label` had been written.
    pub fn skip(&mut self, label: MatchHeader) {
        *self = Self { tag: label.tag, data: label.data().unwrap_or(self.data) };
    }

    /// Writes [`Packet::Eager`].
    #[inline(always)]
    pub fn emit_eager(&mut self, label: MatchHeader, stamp: CreditHeader, out: &mut impl Sink) {
        self.emit(EAGER, label, stamp, out);
    }

    /// Writes [`Packet::Start`].
    pub fn emit_start(
        &mut self,
        label: MatchHeader,
        len: u32,
        stamp: CreditHeader,
        out: &mut impl Sink,
    ) {
        self.emit(START, label, stamp, out);
        len.write(out);
    }

    /// Writes [`Packet::Announce`].
    pub fn emit_announce(
        &mut self,
        label: MatchHeader,
        offer: Offer,
        stamp: CreditHeader,
        out: &mut impl Sink,
    ) {
        let flags = label.flags | (u8::from(offer.remote.is_some()) * EXPOSED);
        self.emit(ANNOUNCE, MatchHeader { flags, ..label }, stamp, out);
        offer.send.write(out);
        offer.len.write(out);
        offer.deferred.write(out);
        offer.writes.write(out);
        offer.remote.unwrap_or_default().write(out);
    }

    #[inline(always)]
    fn emit(&mut self, kind: u8, label: MatchHeader, stamp: CreditHeader, out: &mut impl Sink) {
        let (new_tag, new_data) = self.changes(label);
        let flags = label.flags | (u8::from(new_tag) * NEW_TAG) | (u8::from(new_data) * NEW_DATA);
        write_front(kind, flags, stamp, out);
        if new_tag {
            self.tag = label.tag;
            label.tag.write(out);
        }
        if new_data {
            self.data = label.data;
            label.data.write(out);
        }
    }

    #[inline(always)]
    fn read(
        &mut self,
        flags: u8,
        frame: &impl Source,
        at: &mut usize,
    ) -> Result<MatchHeader, Malformed> {
        if flags & (NEW_TAG | NEW_DATA) != 0 {
            if flags & NEW_TAG != 0 {
                self.tag = Field::read(frame, at)?;
            }
            if flags & NEW_DATA != 0 {
                self.data = Field::read(frame, at)?;
            }
        }
        Ok(MatchHeader { tag: self.tag, data: self.data, flags: flags & LABEL_FLAGS })
    }
}

#[inline(always)]
fn front(kind: u8, flags: u8, stamp: CreditHeader) -> u32 {
    let flags = flags | (u8::from(stamp.starved) * STARVED);
    u32::from(kind | VERSION << KIND_BITS) | u32::from(flags) << 8 | u32::from(stamp.grant) << 16
}

#[inline(always)]
pub(super) fn write_front(kind: u8, flags: u8, stamp: CreditHeader, out: &mut impl Sink) {
    front(kind, flags, stamp).write(out);
}

#[inline(always)]
fn read_front(frame: &impl Source) -> Result<(u8, u8, CreditHeader), Malformed> {
    let front = u32::read(frame, &mut 0)?;
    let (kind, flags) = (front as u8 ^ VERSION << KIND_BITS, (front >> 8) as u8);
    if kind >> KIND_BITS != 0 {
        return Err(Malformed::Version);
    }
    Ok((kind, flags, CreditHeader { grant: (front >> 16) as u16, starved: flags & STARVED != 0 }))
}

/// Reads the header of the next frame from the peer whose labels `cache` follows.
#[inline(always)]
pub fn parse_header(frame: &impl Source, cache: &mut Cache) -> Result<Header, Malformed> {
    let (kind, flags, stamp) = read_front(frame)?;
    if kind == EAGER {
        let mut size = SHORT_HEADER;
        let packet = Packet::Eager(cache.read(flags, frame, &mut size)?);
        return Ok(Header { stamp, packet, size });
    }
    let (packet, size) = parse_longer(kind, flags, frame, cache)?;
    Ok(Header { stamp, packet, size })
}

/// The label and header size of a frame that is a tagged [`Packet::Eager`] and nothing more: it
/// asks for no acknowledgement and no credit, and its grant is `seen` already.
#[inline(always)]
pub fn parse_plain(
    frame: &impl Source,
    seen: u16,
    cache: &mut Cache,
) -> Option<(MatchHeader, usize)> {
    const FREE: u8 = HAS_DATA | NEW_TAG | NEW_DATA;
    let (found, mut size) = (u32::read(frame, &mut 0).ok()?, SHORT_HEADER);
    if found | u32::from(FREE) << 8
        != front(EAGER, FREE, CreditHeader { grant: seen, starved: false })
    {
        return None;
    }
    Some((cache.read((found >> 8) as u8 & FREE, frame, &mut size).ok()?, size))
}

#[inline(never)]
fn parse_longer(
    kind: u8,
    flags: u8,
    frame: &impl Source,
    cache: &mut Cache,
) -> Result<(Packet, usize), Malformed> {
    let at = &mut { SHORT_HEADER };
    let packet = if kind == START {
        Packet::Start(cache.read(flags, frame, at)?, Field::read(frame, at)?)
    } else if kind == ANNOUNCE {
        let label = cache.read(flags, frame, at)?;
        let offer = Offer {
            send: Field::read(frame, at)?,
            len: Field::read(frame, at)?,
            deferred: Field::read(frame, at)?,
            writes: Field::read(frame, at)?,
            remote: (flags & EXPOSED != 0).then_some(Field::read(frame, at)?),
        };
        Packet::Announce(label, offer)
    } else if let Some(piece) = Piece::parse(kind, frame, at)? {
        Packet::Piece(piece)
    } else if let Some(control) = Control::parse(kind, frame, at)? {
        Packet::Control(control)
    } else if let Some(packet) = OneSided::parse(kind, frame, at)? {
        Packet::OneSided(packet)
    } else if let Some(notice) = Direct::parse(kind, frame, at)? {
        Packet::Direct(notice)
    } else {
        Packet::Notice(Notice::parse(kind, frame, at)?.ok_or(Malformed::Kind)?)
    };
    Ok((packet, *at))
}

/// A frame's stamp, and whether it is a [`Notice`]. This is all that is read of a repeated frame.
pub fn parse_stamp(frame: &impl Source) -> Result<(CreditHeader, bool), Malformed> {
    read_front(frame).map(|(kind, _, stamp)| (stamp, kind >= FIRST_NOTICE))
}

/// Writes the first [`SHORT_HEADER`] bytes of `frame` for another link than it was made for, where
/// its old grant and the memory that it exposed mean nothing.
pub fn restamp(frame: &impl Source, stamp: CreditHeader, out: &mut impl Sink) {
    if let Ok((kind, flags, _)) = read_front(frame) {
        write_front(kind, flags & !(STARVED | EXPOSED), stamp, out);
    }
}

/// Writes the two bytes that go before a frame of `len` bytes in a [`Piece::Batch`].
pub fn begin_batch_item(len: usize, out: &mut impl Sink) {
    (len as u16).write(out);
}

/// Where the first frame in the rest of a [`Piece::Batch`] begins, and its length.
pub fn batch_item(rest: &impl Source) -> Result<(usize, usize), Malformed> {
    let len = usize::from(u16::read(rest, &mut 0)?);
    rest.get::<0>(u16::SIZE + len).ok_or(Malformed::Short)?;
    Ok((u16::SIZE, len))
}
