//! How the two ends of a new connection show that they have the called endpoint's key.
//!
//! The caller sends a [`Hello`], the callee a [`Challenge`], and the caller a [`Proof`]. Each
//! carries a keyed BLAKE2b hash of all before it, so none reveals the key or serves twice. The
//! proof also holds the caller's own address, enciphered, for the callee's replies.
//!
//! Every hash covers the place that was called. So whoever answers at a wrong place gains nothing
//! by passing the messages on to the right one.

use std::{array, fmt, io, net::SocketAddr};

use blake2b_simd::{Hash, Params};

use crate::Address;

const NONCE: usize = 16;
const TAG: usize = 16;

/// The caller's nonce, and a tag.
pub type Hello = [u8; NONCE + TAG];
/// The callee's nonce, and a tag.
pub type Challenge = [u8; NONCE + TAG];
/// The caller's enciphered address, and a tag.
pub type Proof = [u8; Address::LEN + TAG];

/// Where a call goes.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    /// The Unix socket that is named after the callee.
    Local,
    /// A TCP port.
    Network(SocketAddr),
}

/// A caller that has said hello.
#[derive(Clone, Copy, Debug)]
pub struct Caller(Secret);

/// A callee that has answered a hello.
#[derive(Clone, Copy, Debug)]
pub struct Callee(Secret);

impl Caller {
    /// Begins a call to `callee` at `place`.
    pub fn begin(callee: &Address, place: Place) -> io::Result<(Self, Hello)> {
        let nonce = nonce()?;
        let secret = Secret::of(callee, place).with(&nonce);
        Ok((Self(secret), secret.sign("hello", &nonce)))
    }

    /// The proof for the caller at `address`, if the maker of `challenge` has the key.
    pub fn prove(self, challenge: &Challenge, address: &Address) -> Option<Proof> {
        let secret = self.0.with(&challenge[..NONCE]);
        let proof = || secret.sign("proof", &secret.cipher(address.as_bytes()));
        secret.has_signed("challenge", challenge).then(proof)
    }
}

impl Callee {
    /// Answers `hello`, if it was made with the key of `address` for `place`.
    pub fn answer(
        address: &Address,
        place: Place,
        hello: &Hello,
    ) -> io::Result<Option<(Self, Challenge)>> {
        let secret = Secret::of(address, place).with(&hello[..NONCE]);
        if !secret.has_signed("hello", hello) {
            return Ok(None);
        }
        let nonce = nonce()?;
        let secret = secret.with(&nonce);
        Ok(Some((Self(secret), secret.sign("challenge", &nonce))))
    }

    /// The caller's address, if `proof` answers our challenge.
    pub fn check(self, proof: &Proof) -> Option<Address> {
        let address = self.0.has_signed("proof", proof).then(|| self.0.cipher(proof))?;
        Address::from_bytes(&address).ok()
    }
}

/// A hash of the key, the place and the nonces so far.
#[derive(Clone, Copy)]
struct Secret([u8; 32]);

impl Secret {
    fn of(callee: &Address, place: Place) -> Self {
        let place = match place {
            Place::Local => String::new(),
            Place::Network(at) => format!("{} {}", at.ip().to_canonical(), at.port()),
        };
        Self::derive(callee.key(), "place", place.as_bytes())
    }

    fn with(self, nonce: &[u8]) -> Self {
        Self::derive(&self.0, "nonce", nonce)
    }

    fn derive(key: &[u8], purpose: &str, data: &[u8]) -> Self {
        let hash = hash(key, purpose, data, size_of::<Self>());
        Self(array::from_fn(|at| hash.as_bytes()[at]))
    }

    /// `data`, followed by its tag.
    fn sign<const N: usize>(&self, purpose: &str, data: &[u8]) -> [u8; N] {
        let mut signed = [0; N];
        signed[..N - TAG].copy_from_slice(data);
        signed[N - TAG..].copy_from_slice(hash(&self.0, purpose, data, TAG).as_bytes());
        signed
    }

    fn has_signed(&self, purpose: &str, signed: &[u8]) -> bool {
        let (data, tag) = signed.split_at(signed.len() - TAG);
        // A `Hash` is compared in constant time.
        hash(&self.0, purpose, data, TAG) == *tag
    }

    /// Its own inverse. The nonces make each secret, and so each pad, serve one address.
    fn cipher(&self, text: &[u8]) -> [u8; Address::LEN] {
        let pad = hash(&self.0, "cipher", &[], Address::LEN);
        array::from_fn(|at| text[at] ^ pad.as_bytes()[at])
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

fn hash(key: &[u8], purpose: &str, data: &[u8], len: usize) -> Hash {
    Params::new().key(key).personal(purpose.as_bytes()).hash_length(len).hash(data)
}

fn nonce() -> io::Result<[u8; NONCE]> {
    let mut nonce = [0; NONCE];
    getrandom::fill(&mut nonce).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(nonce)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses() -> [Address; 2] {
        [(); 2].map(|()| Address::random().unwrap())
    }

    fn with_each_bit_flipped<const N: usize>(bytes: [u8; N]) -> impl Iterator<Item = [u8; N]> {
        (0..8 * N)
            .map(move |bit| array::from_fn(|at| bytes[at] ^ u8::from(at == bit / 8) << (bit % 8)))
    }

    #[test]
    fn the_callee_learns_the_callers_address_and_any_changed_bit_is_refused() {
        let [ours, theirs] = addresses();
        let answer = |hello| Callee::answer(&theirs, Place::Local, &hello).unwrap();
        let (caller, hello) = Caller::begin(&theirs, Place::Local).unwrap();
        let (callee, challenge) = answer(hello).unwrap();
        let proof = caller.prove(&challenge, &ours).unwrap();
        assert_eq!(callee.check(&proof), Some(ours));
        assert!(proof.windows(12).all(|part| part != ours.key()));
        assert!(with_each_bit_flipped(hello).all(|it| answer(it).is_none()));
        assert!(with_each_bit_flipped(challenge).all(|it| caller.prove(&it, &ours).is_none()));
        assert!(with_each_bit_flipped(proof).all(|it| callee.check(&it).is_none()));
    }

    #[test]
    fn no_message_serves_in_another_exchange_or_for_the_other_end() {
        let [ours, theirs] = addresses();
        let answer = |hello| Callee::answer(&theirs, Place::Local, &hello).unwrap();
        let [(caller, hello), (later_caller, _)] =
            [(); 2].map(|()| Caller::begin(&theirs, Place::Local).unwrap());
        let [(_, challenge), (later_callee, _)] = [hello; 2].map(|it| answer(it).unwrap());
        assert!(later_caller.prove(&challenge, &ours).is_none());
        assert!(later_callee.check(&caller.prove(&challenge, &ours).unwrap()).is_none());
        assert!(caller.prove(&hello, &ours).is_none() && answer(challenge).is_none());
    }

    #[test]
    fn a_hello_is_good_only_for_its_callee_and_its_place() {
        let [other, callee] = addresses();
        let at = |text: &str| Place::Network(text.parse().unwrap());
        let (_, hello) = Caller::begin(&callee, at("10.0.0.1:7")).unwrap();
        let is_good = |address, place| Callee::answer(&address, place, &hello).unwrap().is_some();
        assert!(is_good(callee, at("10.0.0.1:7")) && !is_good(other, at("10.0.0.1:7")));
        for place in [at("10.0.0.2:7"), at("10.0.0.1:8"), Place::Local] {
            assert!(!is_good(callee, place));
        }
    }
}
