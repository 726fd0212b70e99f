//! Making links, at the end that is called.

use std::{
    os::fd::{AsFd, OwnedFd},
    time::Duration,
};

use rustix::io::Errno;

use super::{
    Shm, Slot,
    greeting::{self, Card, Greeting, Heard},
    layout::{self, End},
    link::{Link, Told},
    socket::{self, Socket, Watched, errno},
};
use crate::{
    Address, Error,
    error::Fault,
    memory::Mapping,
    rail::proof::{Callee, Hello, Place},
};

/// How many connections may be waiting to greet us. One more pushes out the oldest.
pub const STRANGERS: usize = 16;
/// How long each may take. An honest peer that is pushed out or too slow just calls again.
pub const PATIENCE: Duration = Duration::from_secs(2);
/// How many connections one tick accepts. Each answers our challenge with a descriptor, which
/// stays in transit if this tick is our last for a while.
pub const ACCEPTS: usize = 16;

/// A connection that we have accepted.
#[derive(Debug)]
pub struct Visitor {
    socket: Watched,
    /// Set once its hello has shown the key. It has no deadline then: its process may be busy.
    challenged: Option<Callee>,
}

/// What a visitor's message leads to.
#[expect(clippy::large_enum_variant, reason = "it is moved into a slot at once")]
enum Step {
    Challenged(Callee),
    Linked(Link),
}

impl Shm {
    /// Takes the connections that wait at the listener.
    pub(super) fn accept(&mut self, now: Duration) {
        for _ in 0..ACCEPTS {
            match socket::accept(&self.listener) {
                Ok(socket) => self.admit_stranger(socket, now),
                // Left in the backlog, the caller would wait and never learn why.
                Err(reason @ (Errno::MFILE | Errno::NFILE)) => {
                    self.spare = None;
                    let refused = socket::accept(&self.listener)
                        .map(|socket| greeting::refuse(socket, reason));
                    self.spare = socket::unconnected().ok();
                    if refused.is_err() {
                        return;
                    }
                    crate::log!(warn, "{}", Fault::system("accept a peer on shm", reason));
                }
                Err(_) => return,
            }
        }
    }

    fn admit_stranger(&mut self, socket: Socket, now: Duration) {
        if socket::same_user(&socket).is_err() {
            return;
        }
        let index = self.slots.vacant_key();
        let Ok(socket) = self.watch_socket(socket, index) else { return };
        self.slots.insert(Slot::Visitor(Some(Visitor { socket, challenged: None })));
        self.strangers.push_back((index, now + PATIENCE));
        self.hear_visitor(index);
        self.dismiss_strangers(now);
    }

    /// Drops the strangers that are too many or too slow.
    pub(super) fn dismiss_strangers(&mut self, now: Duration) {
        while let Some(&(index, deadline)) = self.strangers.front()
            && (now >= deadline || self.strangers.len() > STRANGERS)
        {
            self.strangers.pop_front();
            self.slots.remove(index);
        }
    }

    /// Reads the next message of the visitor at `index`, if it has come, and answers it.
    pub(super) fn hear_visitor(&mut self, index: usize) {
        let Some(Slot::Visitor(waiting)) = self.slots.get_mut(index) else { return };
        let Some(Visitor { socket, challenged }) = waiting.take() else { return };
        let step = match (greeting::listen(&socket), challenged) {
            (Ok(Heard::Nothing), _) => return *waiting = Some(Visitor { socket, challenged }),
            (Ok(Heard::Greeting(Greeting::Hello(hello), _)), None) => {
                self.challenge(&socket, &hello).map(Step::Challenged)
            }
            (Ok(Heard::Greeting(Greeting::Proof(proof, card), files)), Some(callee)) => {
                let peer = callee.check(&proof).ok_or(Errno::ACCESS);
                peer.and_then(|it| self.welcome(index, &socket, it, card, &files)).map(Step::Linked)
            }
            (Ok(Heard::Version(theirs)), _) => {
                crate::log!(debug, "a caller on shm: {}", Error::Version(theirs));
                Err(Errno::PROTONOSUPPORT)
            }
            (Ok(_), _) => Err(Errno::PROTO),
            (Err(error), _) => Err(error),
        };
        self.strangers.retain(|&(stranger, _)| stranger != index);
        match step {
            Ok(Step::Challenged(callee)) => {
                let visitor = Visitor { socket, challenged: Some(callee) };
                self.slots[index] = Slot::Visitor(Some(visitor));
                self.expect_answer(index);
            }
            Ok(Step::Linked(mut link)) => {
                if let Some(call) = self.by_peer.insert(link.peer.identity(), index) {
                    self.slots.remove(call);
                    link.told = Told::Nothing { wanted: true };
                }
                link.plug_in(socket);
                self.slots[index] = Slot::Link(link);
            }
            Err(reason) => {
                crate::log!(debug, %reason, "refused a connection on shm");
                if reason != Errno::PROTO {
                    greeting::refuse(&socket, reason);
                }
                self.slots.remove(index);
            }
        }
    }

    fn challenge(&self, socket: &Watched, hello: &Hello) -> Result<Callee, Errno> {
        let answer = Callee::answer(&self.address, Place::Local, hello).map_err(|e| errno(&e))?;
        let (callee, challenge) = answer.ok_or(Errno::ACCESS)?;
        Greeting::Challenge(challenge).send(socket, &[]).map(|()| callee)
    }

    fn welcome(
        &self,
        index: usize,
        socket: &Watched,
        peer: Address,
        card: Card,
        files: &[OwnedFd],
    ) -> Result<Link, Errno> {
        let [doorbell] = files else { return Err(Errno::PROTO) };
        let (us, them) = (self.address.identity(), peer.identity());
        match self.by_peer.get(&them).map(|&known| &self.slots[known]) {
            _ if us == them => return Err(Errno::ACCESS),
            // Of two calls that cross, the lower identity's goes through.
            Some(Slot::Call(call)) if them < us && call.peer.admits(&peer) => {}
            Some(_) => return Err(Errno::AGAIN),
            None => {}
        }
        let (segment, file) =
            Mapping::create("prepost-link", layout::SIZE).map_err(|e| errno(&e))?;
        let link = self.assemble(socket, segment, End::Acceptor, peer, card, doorbell);
        let link = link.map_err(|error| errno(&error))?;
        let files = [self.doorbell_file.as_fd(), file.as_fd()];
        Greeting::Welcome(self.card(index)).send(socket, &files).map(|()| link)
    }
}
