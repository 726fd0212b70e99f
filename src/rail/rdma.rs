//! Rails that are set up and watched over a TCP side channel, which today means verbs.

pub use super::exit::Receipt;
#[cfg(feature = "verbs")]
pub use super::verbs::{open, survey};
use super::{Abilities, Events, Rail};
#[cfg(not(feature = "verbs"))]
use crate::{Error, Result, ids::RailId};
use crate::{error::Fault, ids::LinkId, settings::Settings};

/// Which ports to open.
#[derive(Clone, Copy, Debug)]
pub enum Wanted<'a> {
    /// The fastest and nearest few.
    Best,
    /// Every one.
    All,
    /// Those of a device, or one of them.
    Named(&'a str),
}

/// A rail that cannot find its peers by itself, so [`Rail::connect`] is never called on it.
pub trait RdmaRail: Rail + Send {
    /// Makes our half of a link, and the card of at most 1024 bytes that describes it to the
    /// other half. A link that never opens is closed like any other.
    fn prepare(&mut self) -> Result<(LinkId, Vec<u8>), Fault>;

    /// Completes the link with the other half's card. The caller reports it as opened.
    fn join(&mut self, link: LinkId, card: &[u8]) -> Result<Abilities, Fault>;

    /// Finds out whether the two ports reach each other, once both halves have joined. Called
    /// again after each tick until it answers, which takes a few seconds at most.
    fn probe(&mut self, link: LinkId) -> Option<Result<(), Fault>>;

    /// For an exit to learn whether the frames of a link that has joined have arrived.
    fn receipt(&mut self, link: LinkId) -> Receipt;

    /// The other end has called [`Rail::start`]. Reports `Started`, unless that has been done.
    fn peer_started(&mut self, link: LinkId, events: &mut Events);

    /// The other end has closed the link, or is lost. Reports what has landed and then `Broken`, unless that has
    /// been done.
    fn peer_lost(&mut self, link: LinkId, fault: Fault, events: &mut Events);
}

/// The usable ports among those that are `wanted`, with ids from `first` up.
#[cfg(not(feature = "verbs"))]
pub fn open(wanted: Wanted<'_>, _first: RailId, _: &Settings) -> Result<Vec<Box<dyn RdmaRail>>> {
    let Wanted::Named(device) = wanted else { return Ok(Vec::new()) };
    Err(Error::Setting(format!("rail verbs:{device}: {NOT_BUILT}").into()))
}

/// Why this host's ports cannot be used, if it has any.
pub fn obstacles(settings: &Settings) -> Option<String> {
    let ports = survey(settings).into_iter().filter(|(name, _)| name != "verbs");
    let reasons: Vec<_> =
        ports.filter_map(|(name, it)| Some(format!("{name}: {}", it.err()?))).collect();
    (!reasons.is_empty()).then(|| reasons.join("; "))
}

/// Each port's rail name, with a description or the reason why it cannot be used.
#[cfg(not(feature = "verbs"))]
pub fn survey(_: &Settings) -> Vec<(String, Result<String, String>)> {
    vec![("verbs".into(), Err(NOT_BUILT.into()))]
}

#[cfg(not(feature = "verbs"))]
const NOT_BUILT: &str = "this build lacks the cargo feature `verbs`";
