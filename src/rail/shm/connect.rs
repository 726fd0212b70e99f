//! Making links, at the end that calls.
//!
//! A call has no deadline. Its hello waits in the kernel for as long as the peer lives, because a
//! peer that computes for an hour before its first receive is not dead. So the hello carries no
//! descriptor: Linux counts all those that a user has in transit against one `ulimit -n`.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
};

use rustix::io::Errno;

use super::{
    Shm, Slot,
    doorbell::{self, Button},
    greeting::{self, Card, Greeting, Heard},
    layout::{self, End},
    link::Link,
    process::{Cookie, Process},
    socket::{self, Socket, Watched, errno},
};
use crate::{
    Address, Cause, Error,
    error::Fault,
    memory::Mapping,
    rail::{
        Event, Events,
        poller::Owner,
        proof::{Caller, Place},
    },
    sync::Shared,
};

/// How many times a peer that is running may put us off.
const REBUFFS: u32 = 2000;

/// Our attempt to reach a peer.
#[derive(Debug)]
pub struct Call {
    pub peer: Address,
    /// `None` between attempts.
    line: Option<(Watched, Stage)>,
    rebuffs: u32,
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    Greeted(Caller),
    Proved,
}

impl Slot {
    pub(super) fn call(peer: Address) -> Self {
        Self::Call(Call { peer, line: None, rebuffs: 0 })
    }
}

fn unreachable(detail: impl Into<String>) -> Fault {
    Fault::new(Cause::Unreachable, detail)
}

impl Shm {
    /// Makes one attempt for the call at `index`.
    pub(super) fn dial(&mut self, index: usize, events: &mut Events) {
        if let Some(Slot::Call(Call { peer, line: None, .. })) = self.slots.get(index) {
            let line = self.greet(index, peer);
            self.await_answer(index, line, events);
        }
    }

    fn greet(&self, index: usize, peer: &Address) -> Result<(Watched, Stage), Errno> {
        let socket = self.watch_socket(socket::connect(peer.identity())?, index)?;
        socket::same_user(&socket)?;
        let (caller, hello) = Caller::begin(peer, Place::Local).map_err(|error| errno(&error))?;
        Greeting::Hello(hello).send(&socket, &[])?;
        Ok((socket, Stage::Greeted(caller)))
    }

    /// Takes the outcome of saying something on the call at `index`.
    fn await_answer(
        &mut self,
        index: usize,
        line: Result<(Watched, Stage), Errno>,
        events: &mut Events,
    ) {
        let fault = match line {
            Ok(line) => {
                if let Slot::Call(call) = &mut self.slots[index] {
                    call.line = Some(line);
                }
                return self.expect_answer(index);
            }
            // Its backlog is full, it has pushed us out, or too many descriptors are in transit.
            Err(Errno::AGAIN | Errno::PIPE | Errno::CONNRESET | Errno::TOOMANYREFS) => {
                return self.redial.push(index);
            }
            Err(Errno::CONNREFUSED) if self.missed.is_none() => unreachable(
                "it has ended, has no shm rail, or is not on this host and so needs a network rail, \
                 which we lack (see PREPOST_RAILS)",
            ),
            Err(Errno::CONNREFUSED) => {
                unreachable("it is not on this host, has no shm rail, or has ended")
            }
            Err(Errno::ACCESS) => unreachable("it belongs to another user"),
            Err(error) => Fault::system("connect", error),
        };
        self.give_up(index, fault, events);
    }

    pub(super) fn watch_socket(&self, socket: Socket, index: usize) -> Result<Watched, Errno> {
        Watched::new(socket, &self.poller, Owner::Link(index as u32))
    }

    pub(super) fn card(&self, index: usize) -> Card {
        let address = (&raw const *self.cookie).expose_provenance() as u64;
        Card { index, cookie: Cookie { address, value: *self.cookie } }
    }

    fn give_up(&mut self, index: usize, fault: Fault, events: &mut Events) {
        let Some(Slot::Call(Call { peer, .. })) = self.slots.try_remove(index) else { return };
        self.by_peer.remove(&peer.identity());
        match &mut self.missed {
            Some(missed) if fault.cause() == Cause::Unreachable => missed.push((peer, fault)),
            _ => events.push_back(Event::Unreachable(peer.identity(), fault)),
        }
    }

    /// Reads the answer to the call at `index`, if it has come.
    pub(super) fn hear_answer(&mut self, index: usize, events: &mut Events) {
        let Some(Slot::Call(call)) = self.slots.get_mut(index) else { return };
        let (peer, Some((socket, stage))) = (call.peer, call.line.take()) else { return };
        let heard = match greeting::listen(&socket) {
            Ok(heard) => heard,
            Err(error) => {
                let fault = Fault::system("receive its shared memory", error);
                return self.give_up(index, fault, events);
            }
        };
        let fault = match (heard, stage) {
            (Heard::Nothing, _) => return call.line = Some((socket, stage)),
            (Heard::Greeting(Greeting::Challenge(challenge), _), Stage::Greeted(caller)) => {
                if let Some(proof) = caller.prove(&challenge, &self.address) {
                    let proof = Greeting::Proof(proof, self.card(index));
                    let sent = proof.send(&socket, &[self.doorbell_file.as_fd()]);
                    return self.await_answer(
                        index,
                        sent.map(|()| (socket, Stage::Proved)),
                        events,
                    );
                }
                unreachable("what answers in its name does not have its key")
            }
            (Heard::Greeting(Greeting::Welcome(card), files), Stage::Proved) => {
                match self.take_up(&socket, peer, card, &files) {
                    Ok(mut link) => {
                        link.plug_in(socket);
                        link.announce(self.id(index), events);
                        link.report(self.id(index), events);
                        return self.slots[index] = Slot::Link(link);
                    }
                    Err(error) => Fault::system("map its shared memory", error),
                }
            }
            (
                Heard::Rubbish
                | Heard::Greeting(Greeting::Refusal(Errno::AGAIN | Errno::TOOMANYREFS), _),
                _,
            ) => {
                call.rebuffs += 1;
                if call.rebuffs < REBUFFS {
                    return self.redial.push(index);
                }
                unreachable("it keeps putting off our connection")
            }
            (Heard::Greeting(Greeting::Refusal(Errno::ACCESS), _), _) => {
                unreachable("it refused our key")
            }
            (Heard::Greeting(Greeting::Refusal(reason), _), _) => {
                Fault::system("be accepted by its process", reason)
            }
            (Heard::Greeting(..), _) => unreachable("what answers in its name speaks out of turn"),
            (Heard::Version(theirs), _) => unreachable(Error::Version(theirs).to_string()),
        };
        self.give_up(index, fault, events);
    }

    fn take_up(
        &self,
        socket: &Watched,
        peer: Address,
        card: Card,
        files: &[OwnedFd],
    ) -> io::Result<Link> {
        let [doorbell, segment] = files else { return Err(Errno::PROTO.into()) };
        let segment = Mapping::open(segment, layout::SIZE)?;
        self.assemble(socket, segment, End::Connector, peer, card, doorbell)
    }

    pub(super) fn assemble(
        &self,
        socket: &Watched,
        segment: Mapping,
        end: End,
        peer: Address,
        card: Card,
        doorbell: &OwnedFd,
    ) -> io::Result<Link> {
        let button = Button::new(Shared::new(Mapping::open(doorbell, doorbell::SIZE)?), card.index);
        let pid = socket::same_user(socket)?.filter(|_| self.single_copy);
        let process = pid.and_then(|pid| {
            let peer = peer.identity();
            let note = |error: &io::Error| crate::log!(info, %peer, %error, "no single copy");
            Process::probe(pid, card.cookie).inspect_err(note).ok()
        });
        Ok(Link::new(&Shared::new(segment), end, peer, button, process))
    }
}
