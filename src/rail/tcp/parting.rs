//! Closed links whose last frames are still on their way.
//!
//! Closing a socket that has unread bytes resets the connection, and throws away what is not yet
//! acknowledged. Frames lie within the peer's window, so the wait needs only its kernel.

use std::{
    thread,
    time::{Duration, Instant},
};

use rustix::net::{Shutdown, shutdown};

use crate::rail::socket::{Patience, Socket, Stream};

#[derive(Debug)]
struct Leaving {
    socket: Socket,
    /// How many bytes at the end of the stream need not arrive.
    unpromised: u64,
    deadline: Instant,
}

impl Leaving {
    fn is_done(&self) -> bool {
        let delivered = |left| left as u64 <= self.unpromised;
        self.socket.unacknowledged().ok().is_none_or(delivered)
            || self.socket.read(&mut [0; 4096]).is_err()
            || Instant::now() >= self.deadline
    }
}

/// Dropping it waits for all of them.
#[derive(Debug, Default)]
pub struct Parting(Vec<Leaving>);

impl Parting {
    pub fn add(&mut self, socket: Socket, unpromised: u64, patience: Patience) {
        if shutdown(&socket, Shutdown::Write).is_ok() {
            // The end of the stream counts as a byte.
            let (unpromised, deadline) = (unpromised + 1, Instant::now() + patience.get());
            self.0
                .extend(Some(Leaving { socket, unpromised, deadline }).filter(|it| !it.is_done()));
        }
    }

    pub fn tick(&mut self) {
        self.0.retain(|leaving| !leaving.is_done());
    }
}

impl Drop for Parting {
    fn drop(&mut self) {
        while !self.0.is_empty() {
            thread::sleep(Duration::from_millis(1));
            self.tick();
        }
    }
}
