//! What an endpoint tells `prepost why` and `prepost top` about itself.
//!
//! It keeps a [`Report`] and a count of polls in a [`Page`], which the same user reads without
//! the endpoint's help, so that a process that has stopped polling can still be diagnosed.

mod file;
mod log;
mod origin;
mod page;
mod profile;
mod stack;

#[cfg(feature = "internals")]
pub use file::Heading;
pub(crate) use file::{Extras, StatsFile};
pub(crate) use log::stderr_log;
pub use origin::Origin;
pub use page::{Page, Reading, read_pages};
pub use profile::{Profile, Sent, Traffic};
use serde::{Deserialize, Serialize};
pub use stack::Frame;
pub(crate) use stack::frames;

/// The most entries that a report lists of one kind.
pub const LISTED: usize = 64;

/// An endpoint's state at one moment. Endpoints are named by their identities.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// The process, as it sees itself.
    pub pid: u32,
    /// The endpoint's [`Stats`](crate::Stats).
    pub counters: serde_json::Value,
    /// The bytes that unexpected messages may take.
    pub budget: u64,
    /// The bytes that they take now.
    pub budget_used: u64,
    /// Receives that have not matched.
    pub receives: Listing<Receive>,
    /// Messages that no receive has matched.
    pub held: Listing<Unexpected>,
    /// Sends and one-sided operations that are still open.
    pub sends: Listing<OpenSend>,
    /// Channels, those with a backlog first.
    pub channels: Listing<ChannelState>,
    /// Only under an MPI, and once no message has moved for a while.
    pub stall: Option<Stall>,
}

/// Where a stalled endpoint's program is, and what shows whether the stall can end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stall {
    /// The count of polls, which tells one report from the next.
    pub polls: u64,
    /// For how long no message has moved.
    pub quiet_ms: u64,
    /// Messages that have left. Over a whole job, fewer have arrived only while some are under way.
    pub sent: u64,
    /// Messages that were received or are held.
    pub arrived: u64,
    /// Whether a receive has matched, and waits for its bytes.
    pub is_receiving: bool,
    /// The last probe, if it found nothing.
    pub probe: Option<Receive>,
    /// The calls of the thread that polls, innermost first.
    pub stack: Vec<Frame>,
    /// What the port has to add.
    pub note: Option<serde_json::Value>,
}

/// The first [`LISTED`] of something, and how many there are.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listing<T> {
    /// How many there are in all.
    pub total: usize,
    /// Some of them.
    pub listed: Vec<T>,
}

impl<T> Listing<T> {
    /// Lists the first of `items`, of which there are `total`.
    pub fn new(total: usize, items: impl IntoIterator<Item = T>) -> Self {
        Self { total, listed: items.into_iter().take(LISTED.min(total)).collect() }
    }
}

impl<T> Default for Listing<T> {
    fn default() -> Self {
        Self::new(0, [])
    }
}

/// A posted receive.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receive {
    /// The only endpoint that it accepts, if it names one.
    pub source: Option<String>,
    /// `None` if it takes untagged messages.
    pub tag: Option<u64>,
    /// The bits of the tag that need not match.
    pub ignore: u64,
    /// Whether it takes message after message, and so stays posted without anyone waiting for it.
    pub standing: bool,
    /// Whether the port says that the program is blocked on it.
    pub awaited: bool,
}

/// An unexpected message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unexpected {
    /// Its sender.
    pub source: String,
    /// `None` if it is untagged.
    pub tag: Option<u64>,
    /// Its length in bytes.
    pub len: u64,
}

/// A send, or the oldest open one-sided operation on a peer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenSend {
    /// Where it goes.
    pub target: String,
    /// `None` if it is untagged or one-sided.
    pub tag: Option<u64>,
    /// Its length in bytes.
    pub len: u64,
    /// What keeps it open.
    pub waits_for: Obstacle,
    /// Whether the port says that the program is blocked on it.
    pub awaited: bool,
}

/// What a send waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    /// The peer has not accepted the connection yet.
    Connection,
    /// The peer has no buffer posted for it.
    Credit,
    /// It would have gone at once, but the peer's budget is spent, so it waits for a receive.
    Budget,
    /// It is long, so it waits for a receive.
    Match,
    /// It asked to wait for a receive.
    SynchronousMatch,
    /// It is on its way, and the peer has to take or confirm it.
    Delivery,
    /// It is one-sided, and the peer has to serve it.
    Service,
}

/// Our state for one peer on one rail.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChannelState {
    /// The peer.
    pub peer: String,
    /// The rail's name.
    pub rail: String,
    /// Frames that we may still send.
    pub credits: u64,
    /// Buffers posted for the peer's frames.
    pub preposts: u64,
    /// Sends that wait for credit.
    pub backlog: u64,
    /// How long the backlog has not moved.
    pub stall_ms: u64,
    /// Whether we send through the peer's ring, which takes no credits.
    pub fast_path: bool,
}
