//! Answering: from an accepted connection to a link, or to nothing for a stranger.

use std::{io, time::Duration};

use slab::Slab;

use super::{
    Context,
    line::Line,
    listener::Listener,
    message::{Garbled, HELLO, Join, Message},
    refusal,
};
use crate::{
    Address, Cause,
    error::Fault,
    rail::{
        Abilities,
        network::{Half, Hold},
        poller::{Interest, Owner},
        proof::{Callee, Hello, Place},
        socket::Socket,
    },
};

/// The most connections that have not shown the key. The oldest makes way for the next.
const STRANGERS: usize = 128;
/// How long a connection may go without showing the key, unless the timeout is shorter.
const GRACE: Duration = Duration::from_secs(10);
/// The most connections accepted in one go, so that a flood does not hold up the job.
const ACCEPTS: usize = 64;

#[derive(Debug)]
enum Stage {
    Stranger,
    /// Its hello was made with the key. From here on it has no deadline: its process may be busy.
    Challenged(Hello, Callee),
    /// It has the key.
    Known(Address),
    /// It has our card for a verbs link, and is trying whether that reaches us.
    Promised(Half, Abilities),
}

#[derive(Debug)]
pub struct Callers {
    listener: Listener,
    lines: Slab<(Line, Stage)>,
    /// Their places in `lines` and their deadlines, oldest first.
    strangers: Vec<(usize, Duration)>,
}

impl Callers {
    pub fn new(listener: Listener) -> Self {
        Self { listener, lines: Slab::new(), strangers: Vec::new() }
    }

    pub fn any_known(&self) -> bool {
        self.lines.len() > self.strangers.len()
    }

    pub fn tick(&mut self, context: &mut Context<'_>) {
        while self.strangers.first().is_some_and(|&(_, deadline)| deadline <= context.now) {
            self.dismiss_stranger(context);
        }
        if self.listener.backlog {
            self.accept(context);
        }
    }

    pub fn accept(&mut self, context: &mut Context<'_>) {
        self.listener.backlog = true;
        for _ in 0..ACCEPTS {
            match self.listener.accept() {
                Ok(None) => return,
                Ok(Some(socket)) => self.admit(socket, context),
                Err(error) => {
                    let fault = Fault::system("accept a connection", error);
                    if fault.cause() == Cause::Exhausted && !self.dismiss_stranger(context) {
                        self.listener.turn_away(&fault);
                    }
                }
            }
        }
    }

    fn admit(&mut self, socket: Socket, context: &mut Context<'_>) {
        let (line, index) = (Line::new(socket), self.lines.vacant_key());
        let owner = Owner::Caller(index as u32);
        if let Err(error) = context.poller.add(&line.socket, owner, Interest::IN) {
            let _ = line.say(&refusal(&Fault::system("watch a connection", error)));
            return;
        }
        self.lines.insert((line, Stage::Stranger));
        self.strangers.push((index, context.now + GRACE.min(context.patience.get())));
        self.serve(index, context);
        if self.strangers.len() > STRANGERS {
            self.dismiss_stranger(context);
        }
    }

    /// Gives the oldest stranger a last hearing. A peer that is dropped here calls again.
    fn dismiss_stranger(&mut self, context: &mut Context<'_>) -> bool {
        let Some(&(index, _)) = self.strangers.first() else { return false };
        self.serve(index, context);
        if matches!(self.lines.get(index), Some((_, Stage::Stranger))) {
            crate::log!(debug, "dropped a connection that did not show the key");
            self.hang_up(index, context);
        }
        true
    }

    /// Acts on the next message from a caller, if it has come.
    pub fn serve(&mut self, index: usize, context: &mut Context<'_>) {
        if self.lines.contains(index)
            && let Err(error) = self.converse(index, context)
        {
            crate::log!(debug, %error, "dropped a caller");
            // The header of any message tells another version which one we are.
            if let Some(Garbled::Version(_)) = error.get_ref().and_then(|it| it.downcast_ref()) {
                let _ = self.lines[index].0.say(&Message::Refuse(false, String::new()));
            }
            self.hang_up(index, context);
        }
    }

    fn converse(&mut self, index: usize, context: &mut Context<'_>) -> io::Result<()> {
        let (line, stage) = &mut self.lines[index];
        let heard =
            if let Stage::Stranger = stage { line.hear_at_most(HELLO) } else { line.hear() };
        let Some(message) = heard? else { return Ok(()) };
        match (&*stage, message) {
            (Stage::Stranger, Message::Hello(hello)) => self.challenge(index, hello, context),
            (Stage::Challenged(_, callee), Message::Proof(proof, timeout)) => {
                let is_other = |it: &Address| it.identity() != context.address.identity();
                let Some(caller) = callee.check(&proof).filter(is_other) else {
                    return refuse_key(line);
                };
                line.socket.watch(context.patience.shared_with(timeout))?;
                *stage = Stage::Known(caller);
                line.say(&Message::Welcome(context.carriers.offers(), context.patience.get()))
            }
            (&Stage::Known(peer), Message::Join(join)) => self.join(index, peer, join, context),
            (Stage::Promised(..), Message::Confirm) => {
                self.open(index, context);
                Ok(())
            }
            _ => Err(Garbled::Rubbish.into()),
        }
    }

    fn challenge(&mut self, index: usize, hello: Hello, context: &Context<'_>) -> io::Result<()> {
        let line = &self.lines[index].0;
        let answer = Callee::answer(context.address, Place::Network(line.socket.local()?), &hello)?;
        // Or else one hello that was overheard could hold any number of connections open.
        let repeats = |stage: &Stage| matches!(stage, Stage::Challenged(it, _) if *it == hello);
        let answer = answer.filter(|_| !self.lines.iter().any(|(_, (_, stage))| repeats(stage)));
        let Some((callee, challenge)) = answer else { return refuse_key(line) };
        line.socket.watch(context.patience)?;
        line.say(&Message::Challenge(challenge))?;
        self.lines[index].1 = Stage::Challenged(hello, callee);
        self.strangers.retain(|&(stranger, _)| stranger != index);
        Ok(())
    }

    fn join(
        &mut self,
        index: usize,
        peer: Address,
        Join { rail, siblings, card }: Join,
        context: &mut Context<'_>,
    ) -> io::Result<()> {
        let (line, stage) = &mut self.lines[index];
        let rail = usize::from(rail);
        if rail >= context.carriers.list().len() {
            return Err(Garbled::Rubbish.into());
        }
        // When both ends have asked, the call of the one that leads goes through.
        let hold = context.carriers.hold(peer.identity(), rail);
        if hold.is_some_and(|hold| hold != Hold::Asked || context.leads(&peer)) {
            return line.say(&Message::Taken);
        }
        match context.carriers.answer(peer, rail, &card) {
            Ok((half, abilities, card)) => {
                let confirms = half.is_fabric();
                *stage = Stage::Promised(half, Abilities { siblings, ..abilities });
                line.say(&Message::Accept(card))?;
                if !confirms {
                    self.open(index, context);
                }
                Ok(())
            }
            Err(fault) => line.say(&refusal(&fault)),
        }
    }

    fn open(&mut self, index: usize, context: &mut Context<'_>) {
        if let (line, Stage::Promised(half, abilities)) = self.lines.remove(index)
            && let Err(fault) = context.carriers.open(half, abilities, line, context.events)
        {
            crate::log!(debug, %fault, "dropped a caller");
        }
    }

    fn hang_up(&mut self, index: usize, context: &mut Context<'_>) {
        self.strangers.retain(|&(stranger, _)| stranger != index);
        if let (_, Stage::Promised(half, _)) = self.lines.remove(index) {
            context.carriers.abandon(half);
        }
    }
}

fn refuse_key(line: &Line) -> io::Result<()> {
    line.say(&Message::Refuse(false, "it refused our key".into()))?;
    Err(io::Error::other("it has the wrong key"))
}
