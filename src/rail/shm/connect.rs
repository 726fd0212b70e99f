//! Making links: the connector greets, and the acceptor answers with a segment or a refusal.
//!
//! The connector has no deadline. Its greeting waits in the kernel for as long as the peer lives,
//! because a peer that computes for an hour before its first receive is not dead.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::Duration,
};

use rustix::io::Errno;

use super::{
    Shm, Slot,
    doorbell::{self, Button},
    greeting::{self, Greeting, Heard},
    layout::{self, End},
    link::{Link, Told},
    process::{Cookie, Process},
    socket::{self, Socket, Watched, errno},
};
use crate::{
    Address, Cause,
    error::Fault,
    memory::Mapping,
    rail::{Event, Events, poller::Owner},
    sync::Shared,
};

/// How many connections may be waiting to greet us. One more pushes out the oldest.
pub const STRANGERS: usize = 16;
/// How long each may take. An honest peer that is pushed out or too slow just calls again.
pub const PATIENCE: Duration = Duration::from_secs(2);
/// How many connections one tick accepts, so that a flood of them cannot hold up the endpoint.
const ACCEPTS: usize = 256;
/// How many times a peer that is running may put us off.
const REBUFFS: u32 = 2000;

/// Our attempt to reach a peer.
#[derive(Debug)]
pub struct Call {
    peer: Address,
    /// `None` between attempts.
    socket: Option<Watched>,
    rebuffs: u32,
}

impl Slot {
    pub(super) fn call(peer: Address) -> Self {
        Self::Call(Call { peer, socket: None, rebuffs: 0 })
    }
}

fn unreachable(detail: &str) -> Fault {
    Fault::new(Cause::Unreachable, detail)
}

impl Shm {
    /// Makes one attempt for the call at `index`.
    pub(super) fn dial(&mut self, index: usize, events: &mut Events) {
        let Some(Slot::Call(Call { peer, socket: None, .. })) = self.slots.get(index) else {
            return;
        };
        let fault = match self.greet(index, *peer) {
            Ok(socket) => {
                if let Slot::Call(call) = &mut self.slots[index] {
                    call.socket = Some(socket);
                }
                return;
            }
            // Its backlog is full, it has pushed us out, or too many descriptors are in transit.
            Err(Errno::AGAIN | Errno::PIPE | Errno::CONNRESET | Errno::TOOMANYREFS) => {
                return self.redial.push(index);
            }
            Err(Errno::CONNREFUSED) => {
                unreachable("it is not on this host, has no shm rail, or has ended")
            }
            Err(Errno::ACCESS) => unreachable("it belongs to another user"),
            Err(error) => Fault::system("connect", error),
        };
        self.give_up(index, fault, events);
    }

    fn greet(&self, index: usize, peer: Address) -> Result<Watched, Errno> {
        let socket = self.watch_socket(socket::connect(peer.identity())?, index)?;
        // Before the key is given away: any user can listen under the name of an endpoint that ended.
        socket::same_user(&socket)?;
        self.send_greeting(&socket, index, peer, None)?;
        Ok(socket)
    }

    fn watch_socket(&self, socket: Socket, index: usize) -> Result<Watched, Errno> {
        Watched::new(socket, &self.poller, Owner::Link(index as u32))
    }

    fn send_greeting(
        &self,
        socket: &Watched,
        index: usize,
        to: Address,
        segment: Option<BorrowedFd<'_>>,
    ) -> Result<(), Errno> {
        let address = (&raw const *self.cookie).expose_provenance() as u64;
        let cookie = Cookie { address, value: *self.cookie };
        let files: Vec<_> = [self.doorbell_file.as_fd()].into_iter().chain(segment).collect();
        Greeting { to, from: self.address, index, cookie }.send(socket, &files)
    }

    fn give_up(&mut self, index: usize, fault: Fault, events: &mut Events) {
        if let Some(Slot::Call(call)) = self.slots.try_remove(index) {
            self.by_peer.remove(&call.peer.identity());
            events.push_back(Event::Unreachable(call.peer.identity(), fault));
        }
    }

    /// Reads the answer to the call at `index`, if it has come.
    pub(super) fn hear_answer(&mut self, index: usize, events: &mut Events) {
        let Some(Slot::Call(call)) = self.slots.get_mut(index) else { return };
        let Some(socket) = call.socket.take() else { return };
        let fault = match greeting::listen(&socket) {
            Ok(Heard::Nothing) => return call.socket = Some(socket),
            Ok(Heard::Rubbish | Heard::Refusal(Errno::AGAIN | Errno::TOOMANYREFS)) => {
                call.rebuffs += 1;
                if call.rebuffs < REBUFFS {
                    return self.redial.push(index);
                }
                unreachable("it keeps putting off our connection")
            }
            Ok(Heard::Refusal(Errno::ACCESS)) => unreachable("it refused our key"),
            Ok(Heard::Refusal(reason)) => Fault::system("be accepted by its process", reason),
            Ok(Heard::Greeting(answer, _)) if !call.peer.admits(&answer.from) => {
                Fault::protocol("an answer in another endpoint's name")
            }
            Ok(Heard::Greeting(answer, files)) => match self.take_up(&socket, &answer, &files) {
                Ok(mut link) => {
                    link.plug_in(socket);
                    link.announce(self.id(index), events);
                    link.report(self.id(index), events);
                    return self.slots[index] = Slot::Link(link);
                }
                Err(error) => Fault::system("map its shared memory", error),
            },
            Err(error) => Fault::system("receive its shared memory", error),
        };
        self.give_up(index, fault, events);
    }

    fn take_up(&self, socket: &Watched, answer: &Greeting, files: &[OwnedFd]) -> io::Result<Link> {
        let [doorbell, segment] = files else { return Err(Errno::PROTO.into()) };
        let segment = Mapping::open(segment, layout::SIZE)?;
        self.assemble(socket, segment, End::Connector, answer, doorbell)
    }

    fn assemble(
        &self,
        socket: &Watched,
        segment: Mapping,
        end: End,
        theirs: &Greeting,
        doorbell: &OwnedFd,
    ) -> io::Result<Link> {
        let button =
            Button::new(Shared::new(Mapping::open(doorbell, doorbell::SIZE)?), theirs.index);
        let pid = socket::same_user(socket)?.filter(|_| self.single_copy);
        let process = pid.and_then(|pid| {
            let peer = theirs.from.identity();
            let note = |error: &io::Error| tracing::info!(%peer, %error, "no single copy");
            Process::probe(pid, theirs.cookie).inspect_err(note).ok()
        });
        Ok(Link::new(&Shared::new(segment), end, theirs.from, button, process))
    }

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
                    tracing::warn!("{}", Fault::system("accept a peer on shm", reason));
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
        self.slots.insert(Slot::Stranger(Some(socket)));
        self.strangers.push_back((index, now + PATIENCE));
        self.hear_stranger(index);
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

    /// Reads the greeting of the stranger at `index`, if it has come, and answers it.
    pub(super) fn hear_stranger(&mut self, index: usize) {
        let Some(Slot::Stranger(waiting)) = self.slots.get_mut(index) else { return };
        let Some(socket) = waiting.take() else { return };
        let welcomed = match greeting::listen(&socket) {
            Ok(Heard::Nothing) => return *waiting = Some(socket),
            Ok(Heard::Greeting(theirs, files)) => self.welcome(index, &socket, &theirs, &files),
            Ok(Heard::Refusal(_) | Heard::Rubbish) => Err(Errno::PROTO),
            Err(error) => Err(error),
        };
        self.strangers.retain(|&(stranger, _)| stranger != index);
        match welcomed {
            Ok(mut link) => {
                if let Some(call) = self.by_peer.insert(link.peer.identity(), index) {
                    self.slots.remove(call);
                    link.told = Told::Nothing { wanted: true };
                }
                link.plug_in(socket);
                self.slots[index] = Slot::Link(link);
            }
            Err(reason) => {
                tracing::debug!(%reason, "refused a connection on shm");
                if reason != Errno::PROTO {
                    greeting::refuse(&socket, reason);
                }
                self.slots.remove(index);
            }
        }
    }

    fn welcome(
        &self,
        index: usize,
        socket: &Watched,
        theirs: &Greeting,
        files: &[OwnedFd],
    ) -> Result<Link, Errno> {
        let [doorbell] = files else { return Err(Errno::PROTO) };
        let (us, them) = (self.address.identity(), theirs.from.identity());
        if !self.address.admits(&theirs.to) || us == them {
            return Err(Errno::ACCESS);
        }
        match self.by_peer.get(&them).map(|&known| &self.slots[known]) {
            // Of two calls that cross, the lower identity's goes through.
            Some(Slot::Call(call)) if them < us && call.peer.admits(&theirs.from) => {}
            Some(_) => return Err(Errno::AGAIN),
            None => {}
        }
        let (segment, file) =
            Mapping::create("prepost-link", layout::SIZE).map_err(|e| errno(&e))?;
        let link = self.assemble(socket, segment, End::Acceptor, theirs, doorbell);
        let link = link.map_err(|error| errno(&error))?;
        self.send_greeting(socket, index, theirs.from, Some(file.as_fd()))?;
        Ok(link)
    }
}
