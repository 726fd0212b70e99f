//! An endpoint's address: who it is, the key that admits a peer, and where to make first contact.

use std::{fmt, net::IpAddr, str::FromStr};

use crate::{Error, Result, wire};

const PREFIX: &str = "prepost:";
const IDENTITY: usize = 1;
const KEY: usize = IDENTITY + 8;
const PORT: usize = KEY + 12;
/// The number of IPv4 hosts in the low four bits, and of IPv6 hosts in the high four.
const HOST_COUNTS: usize = PORT + 2;
const HOSTS: usize = HOST_COUNTS + 1;

/// What tells one endpoint from every other, a restarted one included. It is a hash of the
/// endpoint's key, so it is no secret, and nobody can claim it without the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Identity(pub u64);

impl Identity {
    fn of(key: &[u8]) -> Self {
        let hash = blake2b_simd::Params::new().key(key).personal(b"identity").hash(&[]);
        Self(u64::from_le_bytes(std::array::from_fn(|at| hash.as_bytes()[at])))
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// All that a peer needs to reach an endpoint.
///
/// It holds a secret key: whoever has the address can send to the endpoint, and call others in its
/// name. Pass it on as [bytes](Self::as_bytes) or as text (`to_string` and `parse`).
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Address([u8; Address::LEN]);

impl Address {
    /// The length of an address in bytes.
    pub const LEN: usize = 64;

    /// The address in binary form.
    pub fn as_bytes(&self) -> &[u8; Self::LEN] {
        &self.0
    }

    /// Reads what [`as_bytes`](Self::as_bytes) gave.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let bytes = bytes.try_into();
        let address = Self(bytes.map_err(|_| Error::Invalid("an address is 64 bytes long"))?);
        if address.0[0] != wire::VERSION {
            return Err(Error::Version(address.0[0]));
        }
        let unused = address.0.get(address.used()..);
        if unused.is_none_or(|rest| rest.iter().any(|&byte| byte != 0))
            || address.identity() != Identity::of(address.key())
        {
            return Err(Error::Invalid("the address is damaged"));
        }
        Ok(address)
    }

    fn new(key: [u8; PORT - KEY]) -> Self {
        let mut bytes = [0; Self::LEN];
        bytes[0] = wire::VERSION;
        bytes[IDENTITY..KEY].copy_from_slice(&Identity::of(&key).0.to_le_bytes());
        bytes[KEY..PORT].copy_from_slice(&key);
        Self(bytes)
    }

    pub(crate) fn random() -> Result<Self> {
        let mut key = [0; PORT - KEY];
        getrandom::fill(&mut key)
            .map_err(|error| Error::System(format!("cannot draw a random key: {error}").into()))?;
        Ok(Self::new(key))
    }

    /// The same identity with another key, which takes a search of 2⁶⁴ hashes to come by.
    #[cfg(test)]
    pub(crate) fn forged(mut self) -> Self {
        self.0[KEY] ^= 1;
        self
    }

    /// Adds the TCP port of first contact, and as many of `hosts` as fit, earlier ones first.
    pub(crate) fn with_contact(self, port: u16, hosts: &[IpAddr]) -> Self {
        let (mut v4, mut v6) = (Vec::new(), Vec::new());
        for host in hosts {
            let room = Self::LEN - HOSTS - v4.len() - v6.len();
            match host {
                IpAddr::V4(host) if room >= 4 => v4.extend(host.octets()),
                IpAddr::V6(host) if room >= 16 => v6.extend(host.octets()),
                _ => {}
            }
        }
        let mut bytes = self.0;
        bytes[PORT..HOST_COUNTS].copy_from_slice(&port.to_le_bytes());
        bytes[HOST_COUNTS] = ((v4.len() / 4) | ((v6.len() / 16) << 4)) as u8;
        v4.extend(v6);
        v4.resize(Self::LEN - HOSTS, 0);
        bytes[HOSTS..].copy_from_slice(&v4);
        Self(bytes)
    }

    pub(crate) fn identity(&self) -> Identity {
        Identity(u64::from_le_bytes(std::array::from_fn(|i| self.0[IDENTITY + i])))
    }

    pub(crate) fn key(&self) -> &[u8] {
        &self.0[KEY..PORT]
    }

    /// Whether `claimed` has our identity and key. Takes the same time wherever they differ.
    pub(crate) fn admits(&self, claimed: &Self) -> bool {
        let differences = self.0[..PORT].iter().zip(&claimed.0).map(|(a, b)| a ^ b);
        differences.fold(0, |all, bits| std::hint::black_box(all | bits)) == 0
    }

    /// The TCP port of first contact.
    pub(crate) fn port(&self) -> u16 {
        u16::from_le_bytes([self.0[PORT], self.0[PORT + 1]])
    }

    /// The hosts of first contact: none if the endpoint can be reached only from its own host.
    pub(crate) fn hosts(&self) -> impl Iterator<Item = IpAddr> {
        let (v4, v6) = self.0[HOSTS..self.used()].split_at(self.v4_bytes());
        let v4 = v4.as_chunks::<4>().0.iter().map(|&host| host.into());
        v4.chain(v6.as_chunks::<16>().0.iter().map(|&host| host.into()))
    }

    fn v4_bytes(&self) -> usize {
        4 * usize::from(self.0[HOST_COUNTS] & 15)
    }

    fn used(&self) -> usize {
        HOSTS + self.v4_bytes() + 16 * usize::from(self.0[HOST_COUNTS] >> 4)
    }
}

/// What names the endpoint at `address`, and admits nobody.
pub fn identity_of(address: &Address) -> Identity {
    address.identity()
}

/// Where the endpoint at `address` listens.
pub fn hosts_of(address: &Address) -> impl Iterator<Item = IpAddr> {
    address.hosts()
}

/// An address whose key is `number`, and so no secret: for endpoints that are only simulated.
pub fn numbered_address(number: u64) -> Address {
    let mut key = [0; PORT - KEY];
    key[..8].copy_from_slice(&number.to_le_bytes());
    Address::new(key)
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}", hex::encode(&self.0[..self.used()]))
    }
}

/// Leaves out the key, so that an address in a log admits nobody.
impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Address({})", self.identity())
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().to_ascii_lowercase();
        let digits = text.strip_prefix(PREFIX);
        let digits = digits.ok_or(Error::Invalid("an address begins with \"prepost:\""))?;
        let damaged = Error::Invalid("the address is damaged or was not copied whole");
        let mut bytes = [0; Self::LEN];
        let given = bytes.get_mut(..digits.len() / 2).filter(|given| !given.is_empty());
        let given = given.ok_or(damaged.clone())?;
        hex::decode_to_slice(digits, given).map_err(|_| damaged.clone())?;
        let address = Self::from_bytes(&bytes)?;
        if digits.len() != 2 * address.used() {
            return Err(damaged);
        }
        Ok(address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Address {
        let hosts = ["10.1.2.3", "fd00::1", "fd00::2", "fd00::3", "10.0.0.9"];
        Address::new([9; 12]).with_contact(4242, &hosts.map(|h| h.parse().unwrap()))
    }

    #[test]
    fn hosts_that_do_not_fit_are_left_out() {
        let hosts: Vec<_> = sample().hosts().map(|host| host.to_string()).collect();
        assert_eq!(hosts, ["10.1.2.3", "10.0.0.9", "fd00::1", "fd00::2"]);
        assert_eq!(sample().port(), 4242);
    }

    #[test]
    fn text_survives_spaces_line_ends_and_capitals() {
        let typed = format!("  {}\r\n", sample().to_string().to_uppercase());
        assert_eq!(typed.parse::<Address>().unwrap(), sample());
    }

    #[test]
    fn text_that_was_cut_short_is_refused() {
        let text = sample().to_string();
        for end in 0..text.len() {
            assert!(text[..end].parse::<Address>().is_err(), "{end}");
        }
    }

    #[test]
    fn an_identity_goes_only_with_its_own_key() {
        for at in IDENTITY..PORT {
            let mut bytes = *sample().as_bytes();
            bytes[at] ^= 1;
            assert!(Address::from_bytes(&bytes).is_err(), "{at}");
        }
    }

    #[test]
    fn a_known_peer_is_not_taken_for_one_with_its_identity_and_another_key() {
        let mut endpoint = crate::Endpoint::builder().rails("shm").open().unwrap();
        let peer = endpoint.insert(&sample()).unwrap();
        assert!(endpoint.insert(&sample().forged()).is_err());
        assert_eq!(endpoint.insert(&Address::new([9; 12])).unwrap(), peer);
    }

    #[test]
    fn an_address_of_another_version_is_refused_and_both_are_named() {
        let error = format!("prepost:01{}", "00".repeat(23)).parse::<Address>().unwrap_err();
        let expected = "it has version 1 of prepost's wire format, and we have version 2";
        assert_eq!(error.to_string(), expected);
    }
}
