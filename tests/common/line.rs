//! The line between a test and a process that it started. It does not go through prepost.

use std::{
    io::{BufRead, BufReader},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::UnixStream,
    },
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    io::retry_on_intr,
    net::{SendFlags, send},
};
use serde::{Serialize, de::DeserializeOwned};

use super::LIMIT;

/// One end of a line that carries values in order.
pub struct Line(BufReader<UnixStream>);

impl Line {
    pub(super) fn new(socket: UnixStream) -> Self {
        // Small, because it counts when a benchmark measures the memory of a peer.
        Self(BufReader::with_capacity(64, socket))
    }

    /// Sends `value` to the other end.
    #[track_caller]
    pub fn say(&mut self, value: impl Serialize) {
        let text = serde_json::to_string(&value).unwrap() + "\n";
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            let sent = retry_on_intr(|| send(self.0.get_ref(), rest, SendFlags::NOSIGNAL));
            rest = &rest[sent.expect("the other process has ended")..];
        }
    }

    /// Waits for the next value, and polls no endpoint meanwhile.
    #[track_caller]
    pub fn hear<T: DeserializeOwned>(&mut self) -> T {
        assert!(self.ready(LIMIT), "the other process said nothing for {LIMIT:?}");
        let mut text = String::new();
        let len = self.0.read_line(&mut text).unwrap_or(0);
        assert!(len > 0, "the other process has ended");
        serde_json::from_str(&text).unwrap()
    }

    /// Waits for at most `limit` until there is a value, or the other end is gone.
    pub fn ready(&self, limit: Duration) -> bool {
        self.ready_or(None, limit)
    }

    /// As `ready`, but gives up early if `other` becomes readable.
    pub(super) fn ready_or(&self, other: Option<BorrowedFd<'_>>, limit: Duration) -> bool {
        if !self.0.buffer().is_empty() {
            return true;
        }
        let own = self.0.get_ref().as_fd();
        let mut watched =
            [own, other.unwrap_or(own)].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let limit = limit.try_into().unwrap();
        retry_on_intr(|| poll(&mut watched, Some(&limit))).unwrap();
        !watched[0].revents().is_empty()
    }
}
