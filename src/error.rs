//! What can go wrong, in terms that tell the user what to do about it.

use std::{fmt, io, sync::Arc};

use crate::{Key, PeerId, Refusal, wire};

/// The result of a call to this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call or a request failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
// With a tag of one byte, each move of a result would copy odd pieces.
#[repr(usize)]
pub enum Error {
    /// The peer has no room for the message now. Nothing was sent.
    #[error("the peer has no room for the message now; make progress and try again")]
    WouldBlock,
    /// The deadline passed.
    #[error("the deadline passed")]
    TimedOut,
    /// The request was cancelled before it matched.
    #[error("the request was cancelled")]
    Cancelled,
    /// The message was longer than the buffer, which holds its beginning.
    #[error("a message of {sent} bytes was cut to fit a buffer of {capacity} bytes")]
    Truncated {
        /// The length of the whole message.
        sent: u64,
        /// The length of the buffer.
        capacity: u64,
    },
    /// The peer is gone or cannot be reached.
    #[error(transparent)]
    Peer(Arc<PeerFailure>),
    /// A one-sided operation or a query of a register was refused by its target, which it left untouched.
    #[error("{peer} refused the access: {reason}")]
    Refused {
        /// The target.
        peer: PeerId,
        /// What was wrong with the operation.
        reason: Refusal,
    },
    /// Another region of the table is registered under the key.
    #[error("another region is registered under the key {}", .0.0)]
    KeyInUse(Key),
    /// The endpoint behind a [`Handle`](crate::Handle) has closed.
    #[error("the endpoint has closed")]
    Stopped,
    /// A stated limit was passed. Trying again does not help.
    #[error("past the limit of {limit} {what}")]
    Limit {
        /// What is limited.
        what: &'static str,
        /// The most that is allowed.
        limit: u64,
    },
    /// A setting has a value that it does not accept. The text names both.
    #[error("{0}")]
    Setting(Arc<str>),
    /// An argument makes no sense, such as a damaged address or another endpoint's request.
    #[error("{0}")]
    Invalid(&'static str),
    /// An address is from a build with this other version of the wire format, or is damaged.
    #[error("it has version {0} of prepost's wire format, and we have version {ours}", ours = wire::VERSION)]
    Version(u8),
    /// The operating system refused something that the endpoint needs.
    #[error("{0}")]
    System(Arc<str>),
}

impl Error {
    pub(crate) fn system(action: &str, error: impl Into<io::Error>) -> Self {
        Self::System(Fault::system(action, error).to_string().into())
    }
}

/// Which peer was lost, on which rail, and why.
#[derive(Debug)]
#[non_exhaustive]
pub struct PeerFailure {
    /// The peer.
    pub peer: PeerId,
    /// The name of the rail, if the peer had been reached.
    pub rail: Option<String>,
    /// The kind of failure.
    pub cause: Cause,
    pub(crate) detail: String,
}

impl Error {
    /// For a peer that has closed, or is closing, on no rail in particular.
    pub(crate) fn closed(peer: PeerId, detail: &str) -> Self {
        let (rail, cause, detail) = (None, Cause::Closed, detail.into());
        Self::Peer(Arc::new(PeerFailure { peer, rail, cause, detail }))
    }

    pub(crate) fn no_memory(len: usize) -> Self {
        Self::System(format!("there is no memory for {len} bytes").into())
    }
}

impl fmt::Display for PeerFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.rail {
            Some(rail) => write!(f, "{} on {rail}: {}", self.peer, self.detail),
            None => write!(f, "{}: {}", self.peer, self.detail),
        }
    }
}

impl std::error::Error for PeerFailure {}

/// The ways to lose a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// It closed its endpoint.
    Closed,
    /// Its process ended, or its connection was cut, without a close.
    Died,
    /// No rail reaches it, or it refused our key.
    Unreachable,
    /// Its host did not answer within the `timeout` setting.
    Silent,
    /// It broke the protocol.
    Protocol,
    /// One of the two ends ran out of descriptors or memory. If that happened while connecting,
    /// a later operation tries again.
    Exhausted,
    /// A system call or a device failed.
    System,
}

/// A failure of one link, before the engine puts a peer's name to it.
///
/// Boxed so that a `Result` on the hot path stays in registers.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .0.1)]
pub struct Fault(Box<(Cause, String)>);

impl Fault {
    /// A fault whose `detail` reads well after "peer 3 on shm: ".
    #[cold]
    pub fn new(cause: Cause, detail: impl Into<String>) -> Self {
        Self(Box::new((cause, detail.into())))
    }

    /// The peer sent `what`, which no correct peer sends.
    #[cold]
    pub fn protocol(what: impl fmt::Display) -> Self {
        Self::new(Cause::Protocol, format!("it broke the protocol with {what}"))
    }

    /// We could not do `action`. Names the limit, where one is the reason.
    #[cold]
    pub fn system(action: &str, error: impl Into<io::Error>) -> Self {
        let error = error.into();
        let (cause, advice) = match error.raw_os_error() {
            Some(libc::EMFILE | libc::ETOOMANYREFS) => (Cause::Exhausted, "; raise `ulimit -n`"),
            Some(libc::ENFILE) => (Cause::Exhausted, "; raise the sysctl fs.file-max"),
            Some(libc::ENOMEM | libc::ENOBUFS) => (
                Cause::Exhausted,
                "; check free memory, `ulimit -v` and the sysctl vm.max_map_count",
            ),
            _ => (Cause::System, ""),
        };
        Self::new(cause, format!("cannot {action}: {error}{advice}"))
    }

    /// The kind of failure.
    pub fn cause(&self) -> Cause {
        self.0.0
    }
}
