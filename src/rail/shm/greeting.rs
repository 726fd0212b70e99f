//! The one message that each end sends to make a link, and the refusal that may come instead.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, Result};

use super::{process::Cookie, socket};
use crate::Address;

const LEN: usize = 2 * Address::LEN + 3 * 8;

/// Who speaks to whom. With it come descriptors: the speaker's doorbell and, from the
/// acceptor, the segment.
#[derive(Debug, PartialEq, Eq)]
pub struct Greeting {
    /// Holds the key, which is what admits the speaker.
    pub to: Address,
    pub from: Address,
    /// The speaker's index for the link, which chooses its bell.
    pub index: usize,
    pub cookie: Cookie,
}

/// What a socket held.
pub enum Heard {
    /// Nothing so far.
    Nothing,
    Greeting(Box<Greeting>, Vec<OwnedFd>),
    /// The acceptor's reason for making no link.
    Refusal(Errno),
    /// The other end has closed, or does not speak our language.
    Rubbish,
}

impl Greeting {
    pub fn send(&self, socket: impl AsFd, files: &[BorrowedFd<'_>]) -> Result<()> {
        let words = [self.index as u64, self.cookie.address, self.cookie.value];
        let words = words.map(u64::to_le_bytes);
        let bytes = [self.to.as_bytes(), self.from.as_bytes(), words.as_flattened()].concat();
        socket::send(socket, &bytes, files)
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let (to, rest) = bytes.split_at_checked(Address::LEN)?;
        let (from, rest) = rest.split_at_checked(Address::LEN)?;
        let (&[index, address, value], []) = rest.as_chunks() else { return None };
        let [index, address, value] = [index, address, value].map(u64::from_le_bytes);
        let (to, from) = (Address::from_bytes(to).ok()?, Address::from_bytes(from).ok()?);
        Some(Self { to, from, index: index as usize, cookie: Cookie { address, value } })
    }
}

/// Tells the connector why it gets no link. `AGAIN` asks it to try later.
pub fn refuse(socket: impl AsFd, reason: Errno) {
    let _ = socket::send(socket, &[reason.raw_os_error() as u8], &[]);
}

/// Reads the other end's first message.
pub fn listen(socket: impl AsFd) -> Result<Heard> {
    let mut bytes = [0; LEN + 1];
    Ok(match socket::receive(socket, &mut bytes) {
        Err(Errno::AGAIN) => Heard::Nothing,
        Err(error) => return Err(error),
        Ok((1, _)) if bytes[0] != 0 => Heard::Refusal(Errno::from_raw_os_error(bytes[0].into())),
        Ok((len, files)) => match Greeting::parse(&bytes[..len]) {
            Some(greeting) => Heard::Greeting(Box::new(greeting), files),
            None => Heard::Rubbish,
        },
    })
}
