//! Rails that are set up and watched over a TCP side channel, which today means verbs.

use std::os::fd::AsFd;

#[cfg(feature = "verbs")]
pub use super::verbs::{open, survey};
use super::{Abilities, Events, Rail};
#[cfg(not(feature = "verbs"))]
use crate::{Error, Result, ids::RailId, settings::Settings};
use crate::{error::Fault, ids::LinkId};

/// A rail that cannot find its peers by itself, so [`Rail::connect`] is never called on it.
pub trait Fabric: Rail + Send {
    /// Makes our half of a link, and the card of at most 1024 bytes that describes it to the
    /// other half. A link that never opens is closed like any other.
    fn prepare(&mut self) -> Result<(LinkId, Vec<u8>), Fault>;

    /// Completes the link with the other half's card. The caller reports it as opened.
    fn join(&mut self, link: LinkId, card: &[u8]) -> Result<Abilities, Fault>;

    /// Finds out whether the two ports reach each other, once both halves have joined. Called
    /// again after each tick until it answers, which takes a few seconds at most.
    fn probe(&mut self, link: LinkId) -> Option<Result<(), Fault>>;

    /// The other end has called [`Rail::start`]. Reports `Started`, unless that has been done.
    fn peer_started(&mut self, link: LinkId, events: &mut Events);

    /// The side channel has ended. Reports what has landed and then `Broken`, unless that has
    /// been done.
    fn peer_lost(&mut self, link: LinkId, fault: Fault, events: &mut Events);

    /// Takes the side channel of a link that has just been closed, and keeps it open until the
    /// link's frames have arrived or the peer has closed it.
    fn linger(&mut self, link: LinkId, side_channel: Box<dyn AsFd + Send>);
}

/// The ports of `device`, or of every device, with ids from `first` up.
#[cfg(not(feature = "verbs"))]
pub fn open(device: Option<&str>, _first: RailId, _: &Settings) -> Result<Vec<Box<dyn Fabric>>> {
    match device {
        Some(device) => Err(Error::Setting(format!("rail verbs:{device}: {NOT_BUILT}").into())),
        None => Ok(Vec::new()),
    }
}

/// Each port's rail name, with a description or the reason why it cannot be used.
#[cfg(not(feature = "verbs"))]
pub fn survey(_: &Settings) -> Vec<(String, Result<String, String>)> {
    vec![("verbs".into(), Err(NOT_BUILT.into()))]
}

#[cfg(not(feature = "verbs"))]
const NOT_BUILT: &str = "this build lacks the cargo feature `verbs`";
