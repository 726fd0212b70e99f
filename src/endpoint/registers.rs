//! Reading and writing the registers of other endpoints.

use std::time::Duration;

use super::Endpoint;
use crate::{PeerId, Register, Result, limits, rail::RailSet};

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
    ///
    /// A peer refuses other users and other hosts, unless it has
    /// [`open_registers`](crate::Builder::open_registers).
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
        let slots = self.engine.query(targets, register, write);
        self.block_until(timeout, |engine| engine.is_answered());
        Ok(slots.into_iter().map(|slot| self.engine.outcome(slot?)).collect())
    }
}
