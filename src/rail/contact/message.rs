//! The messages of the handshake and the side channel, to and from bytes.

use std::{net::IpAddr, time::Duration};

use bytes::{Buf, BufMut};
use ipnet::IpNet;

use crate::{
    Error,
    rail::proof::{Challenge, Hello, Proof},
    wire::VERSION,
};

const MAGIC: [u8; 4] = *b"prep";
/// The magic, the version, the kind and the length of the body.
pub const HEADER: usize = 8;
/// The length of a `Hello`, which is all that a stranger may send.
pub const HELLO: usize = HEADER + size_of::<Hello>();
/// No message is longer.
pub const LONGEST: usize = 12 << 10;
/// The most network rails of one endpoint.
pub const MAX_RAILS: usize = 30;
/// The most addresses of one rail.
pub const MAX_HOSTS: usize = 16;

/// One network rail, as an endpoint describes it to its peers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Offer {
    /// A TCP rail, and where it listens.
    Tcp(Vec<IpNet>),
    /// A verbs rail.
    RdmaRail,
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

/// A connection goes `Hello`, `Challenge`, `Proof`, `Welcome`, `Join`, `Accept`, with the caller
/// first. A TCP rail then takes it over. For a verbs rail, `Confirm` follows, and `Started` from
/// each end. Only `Spare` and `Closed` can come after that.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// Shows that a holder of the key has called this place, now or earlier.
    Hello(Hello),
    /// Shows that the callee has the key.
    Challenge(Challenge),
    /// Shows that the caller has the key. With it comes the caller's timeout.
    Proof(Proof, Duration),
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
    /// Another connection is the side channel from now on, so this one may be closed.
    Spare,
    /// The verbs link of this name has been closed.
    Closed(u64),
    /// The rail has a link to the caller, or is about to.
    Taken,
    /// The caller gets no link. Holds whether that is for lack of resources, and the reason.
    Refuse(bool, String),
}

/// Why bytes are not a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Garbled {
    /// They are from that other version.
    #[error("{}", Error::Version(*.0))]
    Version(u8),
    /// They are anything else.
    #[error("what answers there is not a prepost endpoint")]
    Rubbish,
}

impl Message {
    /// The message as it is sent.
    pub fn emit(&self) -> Vec<u8> {
        let mut body = Vec::new();
        let kind = match self {
            Self::Hello(hello) => {
                body.extend(hello);
                0
            }
            Self::Challenge(challenge) => {
                body.extend(challenge);
                8
            }
            Self::Proof(proof, timeout) => {
                body.extend(proof);
                body.put_u32_le(timeout.as_millis() as u32);
                9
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
            Self::Spare => 10,
            Self::Closed(name) => {
                body.put_u64_le(*name);
                11
            }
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
            Some(&[.., version, _, _, _]) => Err(Garbled::Version(version)),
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
        let timeout =
            |body: &mut &[u8]| Some(Duration::from_millis(body.try_get_u32_le().ok()?.into()));
        let rest = |body: &mut &[u8]| std::mem::take(body).to_vec();
        let message = match kind {
            0 => Self::Hello(array(body)?),
            8 => Self::Challenge(array(body)?),
            9 => Self::Proof(array(body)?, timeout(body)?),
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
            10 => Self::Spare,
            11 => Self::Closed(body.try_get_u64_le().ok()?),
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

fn array<const N: usize>(body: &mut &[u8]) -> Option<[u8; N]> {
    body.split_off(..N)?.try_into().ok()
}

impl Offer {
    /// The addresses of a TCP rail.
    pub fn hosts(&self) -> &[IpNet] {
        match self {
            Self::Tcp(hosts) => hosts,
            Self::RdmaRail => &[],
        }
    }

    fn emit(&self, out: &mut Vec<u8>) {
        let Self::Tcp(hosts) = self else { return out.push(2) };
        out.extend([0, hosts.len() as u8]);
        for host in hosts {
            out.put_u128(match host.addr() {
                IpAddr::V4(host) => host.to_ipv6_mapped().to_bits(),
                IpAddr::V6(host) => host.to_bits(),
            });
            out.push(host.prefix_len());
        }
    }

    fn parse(bytes: &mut &[u8]) -> Option<Self> {
        match bytes.try_get_u8().ok()? {
            0 => {}
            2 => return Some(Self::RdmaRail),
            _ => return None,
        }
        let count = bytes.try_get_u8().ok().filter(|&count| usize::from(count) <= MAX_HOSTS)?;
        let hosts = (0..count).map(|_| {
            let host = std::net::Ipv6Addr::from_bits(bytes.try_get_u128().ok()?).to_canonical();
            IpNet::new(host, bytes.try_get_u8().ok()?).ok()
        });
        Some(Self::Tcp(hosts.collect::<Option<_>>()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples() -> Vec<Message> {
        let timeout = Duration::from_millis(2500);
        let hosts = ["10.1.2.3/8", "fd00::1/64"].map(|host| host.parse().unwrap()).to_vec();
        vec![
            Message::Hello([1; 32]),
            Message::Challenge([2; 32]),
            Message::Proof([3; 80], timeout),
            Message::Welcome(vec![Offer::RdmaRail, Offer::Tcp(hosts)], timeout),
            Message::Join(Join { rail: 3, siblings: true, card: vec![1, 2] }),
            Message::Accept(vec![]),
            Message::Confirm,
            Message::Started,
            Message::Spare,
            Message::Closed(1 << 40),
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
        let offers = vec![Offer::Tcp(hosts); MAX_RAILS];
        assert!(Message::Welcome(offers, Duration::ZERO).emit().len() <= LONGEST);
    }

    #[test]
    fn a_reason_cannot_steer_a_terminal() {
        let bytes = Message::Refuse(false, "a\x1b[2J\nb".into()).emit();
        assert_eq!(Message::parse(&bytes), Ok(Message::Refuse(false, "a [2J b".into())));
    }
}
