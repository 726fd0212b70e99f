//! The peers that the next poll or tick must attend to. All others cost it nothing.

use std::time::Duration;

use crate::{PeerId, ids::LinkId};

#[derive(Debug, Default)]
pub struct Agenda {
    /// The links whose rings we read.
    pub rings: Vec<(LinkId, PeerId)>,
    /// The peers that have something to be sent at the end of this poll.
    pub scheduled: Vec<PeerId>,
    /// The peers that were asked to move bytes which we could read ourselves.
    pub helpers: Vec<PeerId>,
    /// The parts that a GPU is copying from a peer's, by their tokens.
    pub importing: Vec<(PeerId, u32)>,
    /// When the helpers were last looked at.
    pub last_look: Duration,
    /// The source of the newest receive, whose ring is worth watching for a moment.
    pub awaited: Option<PeerId>,
    /// The time, as closely as anything but the tick knows it.
    pub last_tick: Duration,
    /// A send waits for its buffer's callbacks, which wake nobody.
    pub hurried: bool,
    /// Something has happened outside a poll, which the next one reports as its own doing.
    pub stirred: bool,
}
