//! Answering queries of our registers, and collecting the answers to our own.
//!
//! Both are control packets, so they pass when data has no credit.

use tracing::Dispatch;

use crate::{
    Error, PeerId, Refusal, Register, Result,
    channel::Channel,
    limits,
    protocol::{Connection, Engine, Shared},
    rail::RailSet,
    status,
    wire::{self, Control},
};

/// A read of a register, or a write followed by one.
#[derive(Clone, Copy, Debug)]
pub struct Query {
    pub serial: u32,
    pub register: Register,
    pub write: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Registers {
    /// Queries that arrived in this poll. They are answered when the whole engine is at hand.
    arrived: Vec<(PeerId, Query)>,
    /// The number of our latest call.
    serial: u32,
    /// Its targets, with their answers so far.
    answers: Vec<(PeerId, Option<Result<u64, Refusal>>)>,
    log_level: u64,
    /// Where the engine logs while `log_level` is set.
    pub log: Option<Dispatch>,
    last_reset: u64,
    scratch: u64,
}

impl Registers {
    /// An answer to an earlier call has come after its deadline, and is dropped.
    pub fn answered(&mut self, peer: PeerId, serial: u32, answer: Result<u64, Refusal>) {
        if serial == self.serial
            && let Some((_, slot)) = self.answers.iter_mut().find(|(target, _)| *target == peer)
        {
            *slot = Some(answer);
        }
    }
}

pub fn queried<R>(shared: &mut Shared<R>, connection: &mut Connection, query: Query) {
    shared.registers.arrived.push((connection.peer, query));
    connection.schedule(&mut shared.agenda);
}

impl<R: RailSet> Engine<R> {
    /// Forgets the last call, and asks each of `targets` once. Gives where each answer will be.
    pub fn query(
        &mut self,
        targets: &[PeerId],
        Register(register): Register,
        write: Option<u64>,
    ) -> Vec<Result<usize>> {
        let Self { shared, peers, .. } = self;
        shared.registers.answers.clear();
        shared.registers.serial = shared.registers.serial.wrapping_add(1);
        let (serial, write, value) = (shared.registers.serial, write.is_some(), write.unwrap_or(0));
        let ask = |&peer: &PeerId| {
            if let Some(slot) = shared.registers.answers.iter().position(|slot| slot.0 == peer) {
                return Ok(slot);
            }
            peers
                .reach(shared, peer)?
                .post(&mut shared.agenda, Control::Query { serial, register, write, value });
            shared.registers.answers.push((peer, None));
            Ok(shared.registers.answers.len() - 1)
        };
        targets.iter().map(ask).collect()
    }

    /// Whether each target of the query has answered or is lost.
    pub fn is_answered(&self) -> bool {
        let mut answers = self.shared.registers.answers.iter();
        answers.all(|(peer, answer)| answer.is_some() || self.peers.connection(*peer).is_none())
    }

    /// What became of one target's query. One that has not gone yet never does.
    pub fn outcome(&mut self, slot: usize) -> Result<u64> {
        let (peer, answer) = self.shared.registers.answers[slot];
        if let Some(answer) = answer {
            return answer.map_err(|reason| Error::Refused { peer, reason });
        }
        if let Some(connection) = self.peers.connection_mut(peer) {
            connection.control.retain(|control| !matches!(control, Control::Query { .. }));
            return Err(Error::TimedOut);
        }
        // Only such a failure leaves a peer unused, for a later call to try again.
        let text =
            format!("descriptors or memory ran out in connecting to {peer}; see `ulimit -n`");
        Err(self.peers.failure(peer).map_or(Error::System(text.into()), Error::Peer))
    }

    #[inline]
    pub fn answer_queries(&mut self) {
        if !self.shared.registers.arrived.is_empty() {
            for (peer, query) in std::mem::take(&mut self.shared.registers.arrived) {
                self.answer(peer, query);
            }
        }
    }

    #[cold]
    fn answer(&mut self, peer: PeerId, Query { serial, register, write }: Query) {
        let written = match write {
            Some(value) if self.may_write(peer) => self.write_register(register, value),
            Some(_) => Err(Refusal::OtherUser),
            None => Ok(()),
        };
        let value = written.and_then(|()| self.register(register).ok_or(Refusal::UnknownRegister));
        let Some(connection) = self.peers.connection_mut(peer) else { return };
        // A peer waits only for its latest query, so it is never owed more than one answer.
        connection
            .control
            .retain(|c| !matches!(c, Control::Answer { .. } | Control::Declined { .. }));
        let answer = match value {
            Ok(value) => Control::Answer { serial, value },
            Err(reason) => Control::Declined { serial, reason },
        };
        connection.post(&mut self.shared.agenda, answer);
    }

    fn may_write(&self, peer: PeerId) -> bool {
        let transport = &self.shared.transport;
        let channel =
            self.peers.connection(peer).and_then(|connection| connection.channels.first());
        transport.settings.open_registers
            || channel.is_some_and(|it| transport.rails.is_same_user(it.link))
    }

    /// Every channel, in the order that numbers them.
    pub(super) fn channels(&self) -> impl Iterator<Item = (&Connection, &Channel)> {
        self.peers.connections().flat_map(|c| c.channels.iter().map(move |channel| (c, channel)))
    }

    fn register(&self, register: Register) -> Option<u64> {
        let (shared, own) = (&self.shared, &self.shared.registers);
        if let Some((number, register)) = register.split() {
            let (connection, channel) = self.channels().nth(number as usize)?;
            let state = self.channel_state(connection, channel);
            return Some(match register {
                Register::CHANNEL_PEER => self.peers.address(connection.peer)?.identity().0,
                Register::CHANNEL_RAIL => channel.link.rail.0.into(),
                Register::CHANNEL_CREDITS => state.credits,
                Register::CHANNEL_PREPOSTS => state.preposts,
                Register::CHANNEL_BACKLOG => state.backlog,
                Register::CHANNEL_STALL_MS => state.stall_ms,
                _ => return None,
            });
        }
        Some(match register {
            Register::IDENTITY => shared.transport.rails.address().identity().0,
            Register::VERSION => {
                let parts = env!("CARGO_PKG_VERSION").split(['.', '-']).take(3);
                parts.fold(0, |version, part| version * 1000 + part.parse().unwrap_or(0))
            }
            Register::WIRE_VERSION => wire::VERSION.into(),
            Register::TARGET_LIMIT => limits::REGISTER_TARGETS as u64,
            Register::PEERS => self.peers.len() as u64,
            Register::CHANNELS => self.channels().count() as u64,
            Register::POLLS => shared.counters.polls,
            Register::MESSAGES_SENT => shared.counters.messages_sent(),
            Register::MESSAGES_RECEIVED => shared.matcher.counts().0,
            Register::BYTES_SENT => self.stats().rails.values().map(|rail| rail.bytes_sent).sum(),
            Register::OPERATIONS_SERVED => shared.counters.one_sided.served,
            Register::POSTED_RECEIVES => shared.matcher.receives().count() as u64,
            Register::UNEXPECTED_MESSAGES => self.stats().messages_held,
            Register::BUDGET_USED => shared.matcher.budget().held(),
            Register::BUDGET => shared.matcher.budget().limit,
            Register::WINDOW_LIMIT => shared.transport.settings.window_limit as u64,
            Register::LOG_LEVEL => own.log_level,
            Register::RESET_COUNTERS => own.last_reset,
            Register::SCRATCH => own.scratch,
            _ => return None,
        })
    }

    fn write_register(&mut self, register: Register, value: u64) -> Result<(), Refusal> {
        let Self { shared, peers, .. } = self;
        let mut set = |name| {
            shared.transport.settings.set(name, &value.to_string()).map_err(|_| Refusal::BadValue)
        };
        match register {
            Register::BUDGET => {
                set("budget")?;
                shared.matcher.set_budget(value);
            }
            Register::WINDOW_LIMIT => {
                set("window_limit")?;
                for peer in peers.in_use() {
                    let Some(connection) = peers.connection_mut(peer) else { continue };
                    connection
                        .channels
                        .iter_mut()
                        .for_each(|c| c.keep_to_limit(&mut shared.transport));
                    connection.schedule(&mut shared.agenda);
                }
            }
            Register::LOG_LEVEL => {
                shared.registers.log = match value {
                    0 => None,
                    _ => Some(status::stderr_log(value).ok_or(Refusal::BadValue)?),
                };
                shared.registers.log_level = value;
            }
            Register::RESET_COUNTERS => {
                (shared.counters, shared.registers.last_reset) = (Default::default(), value);
                shared.matcher.reset_counts();
                shared.profile.iter_mut().for_each(|it| **it = Default::default());
                for peer in peers.in_use() {
                    let Some(connection) = peers.connection_mut(peer) else { continue };
                    connection.outbound.sent = Default::default();
                    connection.channels.iter_mut().for_each(|channel| channel.bytes_sent = 0);
                }
            }
            Register::SCRATCH => shared.registers.scratch = value,
            _ if self.register(register).is_some() => return Err(Refusal::ReadOnly),
            _ => return Err(Refusal::UnknownRegister),
        }
        Ok(())
    }
}
