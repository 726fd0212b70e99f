//! The messages of the handshake and the side channel, to and from bytes.

use std::{net::IpAddr, time::Duration};

use bytes::{Buf, BufMut};
use ipnet::IpNet;

use crate::{Address, wire::VERSION};

const MAGIC: [u8; 4] = *b"prep";
/// The magic, the version, the kind and the length of the body.
pub const HEADER: usize = 8;
/// The length of a `Hello`, which is all that a stranger may send.
pub const HELLO: usize = HEADER + 2 * Address::LEN + 4;
/// No message is longer.
pub const LONGEST: usize = 12 << 10;
/// The most network rails of one endpoint.
pub const MAX_RAILS: usize = 30;
/// The most addresses of one rail.
pub const MAX_HOSTS: usize = 16;

/// One network rail, as an endpoint describes it to its peers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Offer {
    /// A TCP rail.
    Tcp {
        /// Where it listens.
        hosts: Vec<IpNet>,
        /// Whether it is only for peers that no verbs rail reaches.
        last_resort: bool,
    },
    /// A verbs rail.
    Fabric,
}

/// A caller's request for a link.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Join {
    /// The place in the `Welcome` of the rail that is wanted.
    pub rail: u8,
    /// Whether the two endpoints are to have other links too.
    pub siblings: bool,
    /// What the other half of a verbs link needs to know.
    pub card: Vec<u8>,
}

/// A connection goes `Hello`, `Welcome`, `Join`, `Accept`, with the caller first. A TCP rail then
/// takes it over. For a verbs rail, `Confirm` follows, and `Started` from each end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// The address that was called, key included, then the caller's own and its timeout.
    Hello(Address, Address, Duration),
    /// The rails of the endpoint that was called, and its timeout.
    Welcome(Vec<Offer>, Duration),
    /// Asks for a link.
    Join(Join),
    /// The other card.
    Accept(Vec<u8>),
    /// The caller has reached the other half of the link.
    Confirm,
    /// The first vbufs are posted.
    Started,
    /// The rail has a link to the caller, or is about to.
    Taken,
    /// The caller gets no link. Holds whether that is for lack of resources, and the reason.
    Refuse(bool, String),
}

/// Why bytes are not a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Garbled {
    /// They are from another version.
    #[error("it runs an incompatible version of prepost")]
    Version,
    /// They are anything else.
    #[error("what answers there is not a prepost endpoint")]
    Rubbish,
}

impl Message {
    /// The message as it is sent.
    pub fn emit(&self) -> Vec<u8> {
        let mut body = Vec::new();
        let kind = match self {
            Self::Hello(called, caller, timeout) => {
                body.extend(called.as_bytes().iter().chain(caller.as_bytes()));
                body.put_u32_le(timeout.as_millis() as u32);
                0
            }
            Self::Welcome(offers, timeout) => {
                body.put_u32_le(timeout.as_millis() as u32);
                offers.iter().for_each(|offer| offer.emit(&mut body));
                1
            }
            Self::Join(Join { rail, siblings, card }) => {
                body.extend([*rail, u8::from(*siblings)].iter().chain(card));
                2
            }
            Self::Accept(card) => {
                body.extend(card);
                3
            }
            Self::Confirm => 4,
            Self::Started => 5,
            Self::Taken => 6,
            Self::Refuse(exhausted, reason) => {
                body.extend([u8::from(*exhausted)].into_iter().chain(reason.bytes()));
                7
            }
        };
        [&MAGIC[..], &[VERSION, kind], &(body.len() as u16).to_le_bytes(), &body].concat()
    }

    /// How long the message that begins with `bytes` is, as far as they tell.
    pub fn length(bytes: &[u8]) -> Result<usize, Garbled> {
        if !MAGIC.starts_with(&bytes[..bytes.len().min(MAGIC.len())]) {
            return Err(Garbled::Rubbish);
        }
        match bytes.first_chunk::<HEADER>() {
            Some(&[.., VERSION, _, low, high]) => {
                Ok(HEADER + usize::from(u16::from_le_bytes([low, high])))
            }
            Some(_) => Err(Garbled::Version),
            None => Ok(HEADER),
        }
    }

    /// Reads exactly one message.
    pub fn parse(bytes: &[u8]) -> Result<Self, Garbled> {
        let whole = Self::length(bytes)? == bytes.len();
        let message = whole.then(|| Self::parse_body(bytes[5], &bytes[HEADER..]));
        message.flatten().ok_or(Garbled::Rubbish)
    }

    fn parse_body(kind: u8, mut body: &[u8]) -> Option<Self> {
        let body = &mut body;
        let address = |body: &mut &[u8]| Address::from_bytes(body.split_off(..Address::LEN)?).ok();
        let timeout =
            |body: &mut &[u8]| Some(Duration::from_millis(body.try_get_u32_le().ok()?.into()));
        let rest = |body: &mut &[u8]| std::mem::take(body).to_vec();
        let message = match kind {
            0 => Self::Hello(address(body)?, address(body)?, timeout(body)?),
            1 => {
                let (timeout, mut offers) = (timeout(body)?, Vec::new());
                while !body.is_empty() && offers.len() < MAX_RAILS {
                    offers.push(Offer::parse(body)?);
                }
                Self::Welcome(offers, timeout)
            }
            2 => {
                let (rail, siblings) = (body.try_get_u8().ok()?, body.try_get_u8().ok()? != 0);
                Self::Join(Join { rail, siblings, card: rest(body) })
            }
            3 => Self::Accept(rest(body)),
            4 => Self::Confirm,
            5 => Self::Started,
            6 => Self::Taken,
            7 => {
                let exhausted = body.try_get_u8().ok()? != 0;
                // The reason ends up in an error, and so on a terminal.
                let reason = String::from_utf8(rest(body)).ok()?.replace(char::is_control, " ");
                Self::Refuse(exhausted, reason)
            }
            _ => return None,
        };
        body.is_empty().then_some(message)
    }
}

impl Offer {
    /// The addresses of a TCP rail.
    pub fn hosts(&self) -> &[IpNet] {
        match self {
            Self::Tcp { hosts, .. } => hosts,
            Self::Fabric => &[],
        }
    }

    fn emit(&self, out: &mut Vec<u8>) {
        let Self::Tcp { hosts, last_resort } = self else { return out.push(2) };
        out.extend([u8::from(*last_resort), hosts.len() as u8]);
        for host in hosts {
            out.put_u128(match host.addr() {
                IpAddr::V4(host) => host.to_ipv6_mapped().to_bits(),
                IpAddr::V6(host) => host.to_bits(),
            });
            out.push(host.prefix_len());
        }
    }

    fn parse(bytes: &mut &[u8]) -> Option<Self> {
        let last_resort = match bytes.try_get_u8().ok()? {
            kind @ (0 | 1) => kind == 1,
            2 => return Some(Self::Fabric),
            _ => return None,
        };
        let count = bytes.try_get_u8().ok().filter(|&count| usize::from(count) <= MAX_HOSTS)?;
        let hosts = (0..count).map(|_| {
            let host = std::net::Ipv6Addr::from_bits(bytes.try_get_u128().ok()?).to_canonical();
            IpNet::new(host, bytes.try_get_u8().ok()?).ok()
        });
        Some(Self::Tcp { hosts: hosts.collect::<Option<_>>()?, last_resort })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples() -> Vec<Message> {
        let (address, timeout) = (|| Address::random().unwrap(), Duration::from_millis(2500));
        let hosts = ["10.1.2.3/8", "fd00::1/64"].map(|host| host.parse().unwrap()).to_vec();
        vec![
            Message::Hello(address(), address(), timeout),
            Message::Welcome(vec![Offer::Fabric, Offer::Tcp { hosts, last_resort: true }], timeout),
            Message::Join(Join { rail: 3, siblings: true, card: vec![1, 2] }),
            Message::Accept(vec![]),
            Message::Confirm,
            Message::Started,
            Message::Taken,
            Message::Refuse(true, "no room".into()),
        ]
    }

    #[test]
    fn every_message_is_read_back_whole_and_no_part_of_it_is() {
        for message in samples() {
            let bytes = message.emit();
            assert_eq!(Message::parse(&bytes), Ok(message));
            assert!((0..bytes.len()).all(|len| Message::parse(&bytes[..len]).is_err()));
        }
    }

    #[test]
    fn the_stated_lengths_hold() {
        assert_eq!(samples()[0].emit().len(), HELLO);
        let hosts = vec!["fd00::1/64".parse().unwrap(); MAX_HOSTS];
        let offers = vec![Offer::Tcp { hosts, last_resort: false }; MAX_RAILS];
        assert!(Message::Welcome(offers, Duration::ZERO).emit().len() <= LONGEST);
    }

    #[test]
    fn a_reason_cannot_steer_a_terminal() {
        let bytes = Message::Refuse(false, "a\x1b[2J\nb".into()).emit();
        assert_eq!(Message::parse(&bytes), Ok(Message::Refuse(false, "a [2J b".into())));
    }
}
