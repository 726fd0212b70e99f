//! What a link's byte stream is made of. Each record begins with 16 bits: a frame's length, or a
//! code above any length.

use crate::{
    error::Fault,
    wire::{FRAME, Remote},
};

const STARTED: u16 = 0xff00;
const ASK: u16 = 0xff01;
const ANSWER: u16 = 0xff02;
const CHUNK: u16 = 0xff03;

/// The length of a frame's header.
pub const FRAME_HEADER: usize = 2;
/// The length of the longest header.
pub const LONGEST_HEADER: usize = 18;

/// The header of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record {
    /// A frame of this length follows, for the next posted vbuf.
    Frame(usize),
    /// So many bytes follow, for exposed memory.
    Chunk(Remote, usize),
    /// The first vbufs are posted, and the sender's kernel takes this many bytes unread.
    Started(u32),
    /// The sender is out of room, and wants to be woken when all before this has been read.
    Ask,
    /// All before the last `Ask` has been read, and the sender's kernel takes this many more.
    Answer(u32),
}

impl Record {
    #[inline]
    pub fn emit(self, out: &mut Vec<u8>) {
        let code = match self {
            Self::Frame(len) => len as u16,
            Self::Chunk(..) => CHUNK,
            Self::Started(_) => STARTED,
            Self::Ask => ASK,
            Self::Answer(_) => ANSWER,
        };
        out.extend_from_slice(&code.to_le_bytes());
        if let Self::Chunk(to, len) = self {
            out.extend(to.address.to_le_bytes());
            out.extend(to.key.to_le_bytes());
            out.extend((len as u32).to_le_bytes());
        } else if let Self::Started(intake) | Self::Answer(intake) = self {
            out.extend(intake.to_le_bytes());
        }
    }

    /// The header at the front of `bytes` and its length, or `None` if it is not all there.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Result<Option<(Self, usize)>, Fault> {
        let Some((&code, rest)) = bytes.split_first_chunk() else { return Ok(None) };
        let with_intake = |record: fn(u32) -> Self| {
            Ok(rest.first_chunk().map(|&it| (record(u32::from_le_bytes(it)), FRAME_HEADER + 4)))
        };
        let record = match u16::from_le_bytes(code) {
            len if usize::from(len) <= FRAME => Self::Frame(len.into()),
            STARTED => return with_intake(Self::Started),
            ASK => Self::Ask,
            ANSWER => return with_intake(Self::Answer),
            CHUNK => return Ok(Self::parse_chunk(rest).map(|chunk| (chunk, LONGEST_HEADER))),
            _ => return Err(Fault::protocol("an unknown record")),
        };
        Ok(Some((record, FRAME_HEADER)))
    }

    fn parse_chunk(bytes: &[u8]) -> Option<Self> {
        let (&address, bytes) = bytes.split_first_chunk()?;
        let (&key, bytes) = bytes.split_first_chunk()?;
        let to = Remote { address: u64::from_le_bytes(address), key: u32::from_le_bytes(key) };
        Some(Self::Chunk(to, u32::from_le_bytes(*bytes.first_chunk()?) as usize))
    }
}
