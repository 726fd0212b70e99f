//! Reading and writing the registers of other endpoints.

use std::time::Duration;

use super::Endpoint;
use crate::{
    Error, PeerId, Register, Result, limits,
    protocol::{
        Engine,
        connection::State,
        registers::{self, Query},
    },
    rail::RailSet,
};

impl<R: RailSet> Endpoint<R> {
    /// Reads one register of up to [`limits::REGISTER_TARGETS`] peers at once.
    ///
    /// The results are in the order of `targets`. A peer that is lost, refuses or does not answer
    /// within `timeout` gets its own error, and the others their values. A peer answers when it
    /// polls, even if it has no credit for data.
    ///
    /// ```
    /// # fn main() -> prepost::Result<()> {
    /// use prepost::{Endpoint, Register};
    /// let mut endpoint = Endpoint::builder().rails("shm").budget(1 << 20).open()?;
    /// let myself = endpoint.insert(&endpoint.address())?;
    /// let budgets = endpoint.read_register(&[myself], Register::BUDGET, None)?;
    /// assert_eq!(budgets[0].clone()?, 1 << 20);
    /// # Ok(()) }
    /// ```
    pub fn read_register(
        &mut self,
        targets: &[PeerId],
        register: Register,
        timeout: Option<Duration>,
    ) -> Result<Vec<Result<u64>>> {
        self.query(targets, register, None, timeout)
    }

    /// As [`read_register`](Self::read_register), after giving each the `value`. A peer that
    /// refuses changes nothing. One that timed out may still take the value.
    pub fn write_register(
        &mut self,
        targets: &[PeerId],
        register: Register,
        value: u64,
        timeout: Option<Duration>,
    ) -> Result<Vec<Result<u64>>> {
        self.query(targets, register, Some(value), timeout)
    }

    fn query(
        &mut self,
        targets: &[PeerId],
        register: Register,
        write: Option<u64>,
        timeout: Option<Duration>,
    ) -> Result<Vec<Result<u64>>> {
        limits::check(targets.len(), limits::REGISTER_TARGETS as u64, "targets for a register")?;
        let Engine { core, peers, .. } = &mut self.engine;
        let query = Query { serial: core.registers.begin_call(), register, write };
        let ask = |&peer: &PeerId| {
            if let Some(slot) = core.registers.answers.iter().position(|slot| slot.0 == peer) {
                return Ok(slot);
            }
            let connection = peers.reach(core, peer)?;
            registers::ask(core, connection, query);
            Ok(core.registers.answers.len() - 1)
        };
        let slots: Vec<Result<usize>> = targets.iter().map(ask).collect();
        self.block_until(timeout, |Engine { core, peers, .. }| {
            let mut answers = core.registers.answers.iter();
            answers.all(|(peer, answer)| answer.is_some() || peers.connection(*peer).is_none())
        });
        Ok(slots.into_iter().map(|slot| self.outcome(slot?)).collect())
    }

    fn outcome(&mut self, slot: usize) -> Result<u64> {
        let (peer, answer) = self.engine.core.registers.answers[slot];
        match (answer, self.engine.peers.get_mut(peer).map(|peer| &mut peer.state)) {
            (Some(answer), _) => answer.map_err(|reason| Error::Refused { peer, reason }),
            (None, Some(State::Failed(failure))) => Err(Error::Peer(failure.clone())),
            (None, Some(State::InUse(connection))) => {
                registers::withdraw(connection);
                Err(Error::TimedOut)
            }
            // Only such a failure leaves a peer unused, for a later call to try again.
            (None, _) => Err(Error::System(
                format!("descriptors or memory ran out in connecting to {peer}; see `ulimit -n`")
                    .into(),
            )),
        }
    }
}
