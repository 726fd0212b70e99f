//! The messages that make a link, to and from a socket.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, Result};

use super::{process::Cookie, socket};
use crate::{
    rail::proof::{Challenge, Hello, Proof},
    wire::VERSION,
};

/// The version, the kind, and the longest body.
const LONGEST: usize = 2 + size_of::<Proof>() + 3 * 8;

/// What the other end needs in order to use a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Card {
    /// The speaker's index for the link, which chooses its bell.
    pub index: usize,
    pub cookie: Cookie,
}

/// The two ends send these in turn, the connector first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Greeting {
    Hello(Hello),
    Challenge(Challenge),
    /// Comes with the connector's doorbell.
    Proof(Proof, Card),
    /// Comes with the acceptor's doorbell, and the segment.
    Welcome(Card),
    /// The acceptor's reason for making no link. `AGAIN` asks for another try later.
    Refusal(Errno),
}

/// What a socket held.
pub enum Heard {
    /// Nothing so far.
    Nothing,
    Greeting(Greeting, Vec<OwnedFd>),
    /// A message of another version of the wire format.
    Version(u8),
    /// The other end has closed, or does not speak our language.
    Rubbish,
}

impl Card {
    fn emit(self) -> Vec<u8> {
        [self.index as u64, self.cookie.address, self.cookie.value].map(u64::to_le_bytes).concat()
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let (&[index, address, value], []) = bytes.as_chunks() else { return None };
        let [index, address, value] = [index, address, value].map(u64::from_le_bytes);
        Some(Self { index: index as usize, cookie: Cookie { address, value } })
    }
}

impl Greeting {
    pub fn send(self, socket: impl AsFd, files: &[BorrowedFd<'_>]) -> Result<()> {
        let (kind, body) = match self {
            Self::Hello(hello) => (0, hello.to_vec()),
            Self::Challenge(challenge) => (1, challenge.to_vec()),
            Self::Proof(proof, card) => (2, [&proof[..], &card.emit()].concat()),
            Self::Welcome(card) => (3, card.emit()),
            Self::Refusal(reason) => (4, vec![reason.raw_os_error() as u8]),
        };
        socket::send(socket, &[&[VERSION, kind], &body[..]].concat(), files)
    }

    fn parse(kind: u8, body: &[u8]) -> Option<Self> {
        Some(match (kind, body) {
            (0, _) => Self::Hello(body.try_into().ok()?),
            (1, _) => Self::Challenge(body.try_into().ok()?),
            (2, _) => {
                let (proof, card) = body.split_first_chunk()?;
                Self::Proof(*proof, Card::parse(card)?)
            }
            (3, _) => Self::Welcome(Card::parse(body)?),
            (4, &[reason @ 1..=u8::MAX]) => Self::Refusal(Errno::from_raw_os_error(reason.into())),
            _ => return None,
        })
    }
}

/// Tells the connector why it gets no link.
pub fn refuse(socket: impl AsFd, reason: Errno) {
    let _ = Greeting::Refusal(reason).send(socket, &[]);
}

/// Reads the other end's next message.
pub fn listen(socket: impl AsFd) -> Result<Heard> {
    let mut bytes = [0; LONGEST + 1];
    let (len, files) = match socket::receive(socket, &mut bytes) {
        Err(Errno::AGAIN) => return Ok(Heard::Nothing),
        received => received?,
    };
    Ok(match bytes[..len] {
        [VERSION, kind, ref body @ ..] => {
            Greeting::parse(kind, body).map_or(Heard::Rubbish, |it| Heard::Greeting(it, files))
        }
        [version, _, ..] => Heard::Version(version),
        _ => Heard::Rubbish,
    })
}
