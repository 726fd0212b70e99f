//! Answering queries of our registers, and collecting the answers to our own.
//!
//! Both are control packets, so they pass when data has no credit.

use tracing::Dispatch;

use super::{Core, Engine, connection::Connection};
use crate::{
    PeerId, Refusal, Register,
    channel::Channel,
    limits,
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
    pub answers: Vec<(PeerId, Option<Result<u64, Refusal>>)>,
    log_level: u64,
    /// Where the engine logs while `log_level` is set.
    pub log: Option<Dispatch>,
    last_reset: u64,
    scratch: u64,
}

impl Registers {
    /// Forgets the last call, and returns the number of the next.
    pub fn begin_call(&mut self) -> u32 {
        self.answers.clear();
        self.serial = self.serial.wrapping_add(1);
        self.serial
    }

    /// An answer to an earlier call has come after its deadline, and is dropped.
    pub(super) fn answered(&mut self, peer: PeerId, serial: u32, answer: Result<u64, Refusal>) {
        if serial == self.serial
            && let Some((_, slot)) = self.answers.iter_mut().find(|(target, _)| *target == peer)
        {
            *slot = Some(answer);
        }
    }
}

/// Sends `query` to the peer.
pub fn ask<R>(core: &mut Core<R>, connection: &mut Connection, query: Query) {
    let Query { serial, register: Register(register), write } = query;
    core.registers.answers.push((connection.peer, None));
    let (write, value) = (write.is_some(), write.unwrap_or(0));
    connection.post(core, Control::Query { serial, register, write, value });
}

/// Drops a query that has not gone by its deadline.
pub fn withdraw(connection: &mut Connection) {
    connection.control.retain(|control| !matches!(control, Control::Query { .. }));
}

pub(super) fn queried<R>(core: &mut Core<R>, connection: &mut Connection, query: Query) {
    core.registers.arrived.push((connection.peer, query));
    connection.schedule(core);
}

impl<R: RailSet> Engine<R> {
    #[inline]
    pub(super) fn answer_queries(&mut self) {
        if !self.core.registers.arrived.is_empty() {
            for (peer, query) in std::mem::take(&mut self.core.registers.arrived) {
                self.answer(peer, query);
            }
        }
    }

    #[cold]
    fn answer(&mut self, peer: PeerId, Query { serial, register, write }: Query) {
        let written = write.map_or(Ok(()), |value| self.write_register(register, value));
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
        connection.post(&mut self.core, answer);
    }

    /// Every channel, in the order that numbers them.
    pub(super) fn channels(&self) -> impl Iterator<Item = (&Connection, &Channel)> {
        self.peers.connections().flat_map(|c| c.channels.iter().map(move |channel| (c, channel)))
    }

    fn register(&self, register: Register) -> Option<u64> {
        let (core, own) = (&self.core, &self.core.registers);
        if let Some((number, register)) = register.split() {
            let (connection, channel) = self.channels().nth(number as usize)?;
            let state = self.channel_state(connection, channel);
            return Some(match register {
                Register::CHANNEL_PEER => self.peers.get(connection.peer)?.address.identity().0,
                Register::CHANNEL_RAIL => channel.link.rail.0.into(),
                Register::CHANNEL_CREDITS => state.credits,
                Register::CHANNEL_PREPOSTS => state.preposts,
                Register::CHANNEL_BACKLOG => state.backlog,
                Register::CHANNEL_STALL_MS => state.stall_ms,
                _ => return None,
            });
        }
        Some(match register {
            Register::IDENTITY => core.fabric.rails.address().identity().0,
            Register::VERSION => {
                let parts = env!("CARGO_PKG_VERSION").split(['.', '-']).take(3);
                parts.fold(0, |version, part| version * 1000 + part.parse().unwrap_or(0))
            }
            Register::WIRE_VERSION => wire::VERSION.into(),
            Register::TARGET_LIMIT => limits::REGISTER_TARGETS as u64,
            Register::PEERS => self.peers.ids().count() as u64,
            Register::CHANNELS => self.channels().count() as u64,
            Register::POLLS => core.counters.polls,
            Register::MESSAGES_SENT => core.counters.messages_sent(),
            Register::MESSAGES_RECEIVED => core.counters.messages_received,
            Register::BYTES_SENT => self.stats().rails.values().map(|rail| rail.bytes_sent).sum(),
            Register::OPERATIONS_SERVED => core.counters.one_sided.served,
            Register::POSTED_RECEIVES => self.posted_receives().count() as u64,
            Register::UNEXPECTED_MESSAGES => self.stats().messages_held,
            Register::BUDGET_USED => core.budget.held(),
            Register::BUDGET => core.budget.limit,
            Register::WINDOW_LIMIT => core.fabric.settings.window_limit as u64,
            Register::LOG_LEVEL => own.log_level,
            Register::RESET_COUNTERS => own.last_reset,
            Register::SCRATCH => own.scratch,
            _ => return None,
        })
    }

    fn write_register(&mut self, register: Register, value: u64) -> Result<(), Refusal> {
        let Self { core, peers, .. } = self;
        let mut set = |name| {
            core.fabric.settings.set(name, &value.to_string()).map_err(|_| Refusal::BadValue)
        };
        match register {
            Register::BUDGET => {
                set("budget")?;
                core.budget.limit = value;
            }
            Register::WINDOW_LIMIT => {
                set("window_limit")?;
                for peer in peers.ids() {
                    let Some(connection) = peers.connection_mut(peer) else { continue };
                    connection.channels.iter_mut().for_each(|c| c.keep_to_limit(&mut core.fabric));
                    connection.schedule(core);
                }
            }
            Register::LOG_LEVEL => {
                core.registers.log = match value {
                    0 => None,
                    _ => Some(status::stderr_log(value).ok_or(Refusal::BadValue)?),
                };
                core.registers.log_level = value;
            }
            Register::RESET_COUNTERS => {
                (core.counters, core.registers.last_reset) = (Default::default(), value);
                for peer in peers.ids() {
                    let channels =
                        peers.connection_mut(peer).into_iter().flat_map(|c| &mut c.channels);
                    channels.for_each(|channel| channel.bytes_sent = 0);
                }
            }
            Register::SCRATCH => core.registers.scratch = value,
            _ if self.register(register).is_some() => return Err(Refusal::ReadOnly),
            _ => return Err(Refusal::UnknownRegister),
        }
        Ok(())
    }
}
