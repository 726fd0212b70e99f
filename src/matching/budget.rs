//! The receiver's account of the memory that unexpected messages may take.
//!
//! A sender pays for each message or envelope out of eager credit that we granted. What peers hold and
//! what they have been allowed, each beyond its floor, never add up to more than the limit.

use std::time::Duration;

use crate::{PeerId, hints::cold_path, limits};

/// The eager credit that a peer has without a grant, and that it can always get back.
pub const EAGER_CREDIT_FLOOR: u64 = 8 << 10;
/// The longest payload that is kept within a message's entry, with no vbuf.
pub const INLINE: usize = 24;
/// What a message costs beyond its vbuf: its entry, and its place in the indexes.
const OVERHEAD: u64 = 128;
/// What the envelope of a rendezvous costs: as much again for the ways to find it by its send.
pub const ENVELOPE: u64 = 2 * OVERHEAD;
/// The first eager credit that is granted. It doubles with each grant.
const FIRST_TARGET: u64 = 128 << 10;
/// A smaller grant is not worth a frame.
const LEAST_GRANT: u64 = EAGER_CREDIT_FLOOR / 4;
/// How long a peer must be out of budget, with nothing matched, before the overdraft begins.
const PATIENCE: Duration = Duration::from_millis(200);

/// What an eager message of `len` bytes costs. Both ends work it out alike.
#[inline(always)]
pub fn charge(len: usize) -> u64 {
    if len <= INLINE {
        return OVERHEAD;
    }
    cold_path();
    OVERHEAD + len.next_power_of_two().max(64) as u64
}

/// What tables with `entries` take beyond the charges of the `messages` in them. A table keeps its
/// size after a flood of short messages, and longer ones must not have that memory a second time. An
/// entry is smaller than its charge, so some of the budget is always left.
pub fn slack(entries: usize, messages: usize) -> u64 {
    const TOLERATED: u64 = 1 << 20;
    (entries as u64 * (OVERHEAD - OVERHEAD / 8))
        .saturating_sub(messages as u64 * OVERHEAD + TOLERATED)
}

#[derive(Clone, Debug, Default)]
struct Account {
    /// The eager credit that the peer has not spent, as far as we have seen.
    open: u64,
    /// Below this, `open` is topped up.
    low: u64,
    /// What `open` is topped up to. Zero for a peer that makes no claim on the budget.
    target: u64,
    /// The charges of its unexpected messages.
    held: u64,
    /// Its parts of the two totals, when it was last settled.
    held_over: u64,
    open_over: u64,
    overdraft: u64,
    stuck: Duration,
    /// It is in the `due` list.
    due: bool,
    /// It is in the `hungry` list.
    hungry: bool,
    /// It is in the `unsettled` list.
    unsettled: bool,
    /// It is so, and a further refund needs nothing but counting.
    calm: bool,
}

impl Account {
    /// The peer has room for now. If that came from the overdraft, it need not wait again.
    fn note_relief(&mut self) {
        if self.overdraft == 0 {
            self.stuck = Duration::ZERO;
        }
    }
}

/// Every peer's account.
#[derive(Debug, Default)]
pub struct Budget {
    accounts: Vec<Account>,
    /// The `budget` setting.
    pub limit: u64,
    /// What no account shows: the lent buffers that are out, and the [`slack`] of the tables.
    pub elsewhere: u64,
    /// Whether a peer has ever got less eager credit than it would have with a higher limit.
    pub ran_short: bool,
    overdrawn: u64,
    held_over: u64,
    open_over: u64,
    claimants: u64,
    /// Bytes refunded since the hungry were last served.
    freed: u64,
    due: Vec<PeerId>,
    hungry: Vec<PeerId>,
    /// The peers that have had refunds which the totals do not show yet.
    unsettled: Vec<PeerId>,
}

impl Budget {
    /// A budget of `limit` bytes.
    pub fn new(limit: u64) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Gives a peer its floor.
    pub fn open(&mut self, peer: PeerId) {
        if self.accounts.len() <= peer.index() {
            self.accounts.resize(peer.index() + 1, Account::default());
        }
        let account = &mut self.accounts[peer.index()];
        (account.open, account.low) = (EAGER_CREDIT_FLOOR, EAGER_CREDIT_FLOOR / 2);
    }

    /// Takes back the eager credit of a peer that is gone. What it sent stays charged.
    pub fn close(&mut self, peer: PeerId) {
        let account = &mut self.accounts[peer.index()];
        // It stays among the hungry until the next round, and must not overdraw meanwhile.
        (account.open, account.stuck) = (0, Duration::ZERO);
        self.rest(peer, 0);
    }

    /// The charges of all unexpected messages.
    pub fn held(&self) -> u64 {
        self.accounts.iter().map(|account| account.held).sum()
    }

    /// The charges of a peer's unexpected messages, and its unspent eager credit.
    pub fn standing(&self, peer: PeerId) -> (u64, u64) {
        self.accounts.get(peer.index()).map_or((0, 0), |account| (account.held, account.open))
    }

    /// Whether nothing is left of a closed peer's account, so that another peer may have it.
    pub fn is_clear(&self, peer: PeerId) -> bool {
        self.accounts.get(peer.index()).is_none_or(|it| it.held == 0 && !it.due && !it.hungry)
    }

    /// By how much the overdraft has raised the limit.
    pub fn overdrawn(&self) -> u64 {
        self.overdrawn
    }

    /// Pays for an eager message. Returns false if the peer had no eager credit for it.
    #[inline(always)]
    pub fn spend(&mut self, peer: PeerId, charge: u64) -> bool {
        let account = &mut self.accounts[peer.index()];
        let Some(open) = account.open.checked_sub(charge) else { return false };
        account.open = open;
        if open < account.low {
            cold_path();
            self.mark_due(peer);
        }
        true
    }

    /// Notes that a peer wants more than it has.
    #[inline(never)]
    pub fn mark_due(&mut self, peer: PeerId) {
        let account = &mut self.accounts[peer.index()];
        if account.target == 0 {
            (account.target, account.low) = (FIRST_TARGET, FIRST_TARGET / 2);
            self.claimants += 1;
        }
        if !std::mem::replace(&mut account.due, true) {
            self.due.push(peer);
        }
    }

    /// Has a peer that is short served again without waiting for its round.
    pub fn remind(&mut self, peer: PeerId) {
        if self.accounts.get(peer.index()).is_some_and(|it| it.hungry && it.target != 0) {
            self.mark_due(peer);
        }
    }

    /// Charges for a message that is kept, after [`spend`](Self::spend). The totals may lag: they
    /// still count it as allowed, which leaves others no more room than they have.
    #[inline(always)]
    pub fn keep(&mut self, peer: PeerId, charge: u64) {
        self.accounts[peer.index()].held += charge;
    }

    /// Charges for a message that is kept within [`room`](Self::room).
    pub fn hold(&mut self, peer: PeerId, charge: u64) {
        self.keep(peer, charge);
        self.settle(peer);
    }

    /// Undoes [`keep`](Self::keep) or [`hold`](Self::hold).
    #[inline(always)]
    pub fn refund(&mut self, peer: PeerId, charge: u64) {
        let account = &mut self.accounts[peer.index()];
        account.held -= charge;
        self.freed += charge;
        if !account.calm {
            cold_path();
            self.note_refund(peer, charge);
        }
    }

    #[inline(never)]
    fn note_refund(&mut self, peer: PeerId, charge: u64) {
        let account = &mut self.accounts[peer.index()];
        account.calm = !account.hungry && account.overdraft == 0;
        if !std::mem::replace(&mut account.unsettled, true) {
            self.unsettled.push(peer);
        }
        account.stuck = Duration::ZERO;
        if account.hungry && account.held < EAGER_CREDIT_FLOOR {
            self.mark_due(peer);
        }
        self.repay(peer, charge);
    }

    /// Brings the totals up to date, before `peer` is given anything.
    fn settle_all(&mut self, peer: PeerId) {
        while let Some(other) = self.unsettled.pop() {
            let account = &mut self.accounts[other.index()];
            (account.unsettled, account.calm) = (false, false);
            self.settle(other);
        }
        self.settle(peer);
    }

    /// Lowers a peer's overdraft by `bytes`, and by what it has no use for.
    #[inline]
    fn repay(&mut self, peer: PeerId, bytes: u64) {
        let account = &mut self.accounts[peer.index()];
        let used = (account.held + account.open).saturating_sub(EAGER_CREDIT_FLOOR);
        let left = account.overdraft.saturating_sub(bytes).min(used);
        self.overdrawn -= std::mem::replace(&mut account.overdraft, left) - left;
    }

    /// The peer gave back eager credit. Returns false if it had not that much.
    pub fn take_back(&mut self, peer: PeerId, bytes: u64) -> bool {
        let account = &mut self.accounts[peer.index()];
        let Some(open) = account.open.checked_sub(bytes) else { return false };
        account.open = open;
        self.rest(peer, EAGER_CREDIT_FLOOR / 2);
        true
    }

    /// Drops a peer's claim to a share.
    fn rest(&mut self, peer: PeerId, low: u64) {
        let account = &mut self.accounts[peer.index()];
        self.claimants -= u64::from(account.target != 0);
        (account.target, account.low) = (0, low);
        if account.open < low {
            self.mark_due(peer);
        }
        self.repay(peer, 0);
        self.settle(peer);
    }

    #[inline]
    fn settle(&mut self, peer: PeerId) {
        let account = &mut self.accounts[peer.index()];
        let held_over = account.held.saturating_sub(EAGER_CREDIT_FLOOR);
        let open_over =
            (account.held + account.open).saturating_sub(EAGER_CREDIT_FLOOR) - held_over;
        self.held_over = self.held_over - account.held_over + held_over;
        self.open_over = self.open_over - account.open_over + open_over;
        (account.held_over, account.open_over) = (held_over, open_over);
    }

    fn unheld(&self) -> u64 {
        self.limit.saturating_add(self.overdrawn).saturating_sub(self.held_over + self.elsewhere)
    }

    fn share(&self) -> u64 {
        self.limit / self.claimants.max(1)
    }

    /// How much more a peer can have: the rest of its floor and `common`, within its share if it
    /// is to be `fair`.
    fn within(&self, peer: PeerId, common: u64, fair: bool) -> u64 {
        let account = &self.accounts[peer.index()];
        let tied = account.held + account.open;
        let most = if fair { self.share().saturating_sub(tied) } else { u64::MAX };
        EAGER_CREDIT_FLOOR.saturating_sub(tied).saturating_add(common.min(most))
    }

    /// How much can be held for a peer that has not paid: for payloads that it deferred.
    pub fn room(&mut self, peer: PeerId, fair: bool) -> u64 {
        self.settle_all(peer);
        self.within(peer, self.unheld().saturating_sub(self.open_over), fair)
    }

    /// Raises a peer's eager credit if it is low, and returns by how much. Eager credit takes at most
    /// half of what is not held, since a peer that stops polling cannot give one back.
    pub fn top_up(&mut self, peer: PeerId, fair: bool) -> u64 {
        self.settle_all(peer);
        let room = self.within(peer, (self.unheld() / 2).saturating_sub(self.open_over), fair);
        let most = (self.limit / 8).min(self.share() / 2).max(EAGER_CREDIT_FLOOR);
        let account = &mut self.accounts[peer.index()];
        if account.open >= account.low || account.target == 0 {
            return 0;
        }
        account.target = account.target.min(most);
        account.low = account.target / 2;
        let wanted = account.target.saturating_sub(account.open);
        self.ran_short |= room < wanted;
        let grant = wanted.min(room);
        if grant < LEAST_GRANT {
            return 0;
        }
        account.open += grant;
        if account.open == account.target {
            account.target = account.target.saturating_mul(2);
        }
        self.settle(peer);
        grant
    }

    /// Whether there is anything for [`next_due`](Self::next_due) or a round of the hungry.
    #[inline(always)]
    pub fn needs_service(&self) -> bool {
        !self.due.is_empty() || (!self.hungry.is_empty() && self.round_is_due())
    }

    /// Whether enough has been refunded to serve the hungry again.
    #[inline(always)]
    pub fn round_is_due(&self) -> bool {
        self.freed > FIRST_TARGET.min(self.limit / 8)
    }

    /// A peer to serve now, and whether others are waiting too.
    pub fn next_due(&mut self) -> Option<(PeerId, bool)> {
        let peer = self.due.pop()?;
        let account = &mut self.accounts[peer.index()];
        account.due = false;
        Some((peer, self.hungry.len() > usize::from(account.hungry)))
    }

    /// Puts a peer that has been served among the hungry, if it still wants more.
    pub fn served(&mut self, peer: PeerId, has_deferred: bool) {
        let account = &mut self.accounts[peer.index()];
        account.calm = false;
        if !has_deferred && account.open >= account.low {
            account.note_relief();
            self.repay(peer, 0);
        } else if !std::mem::replace(&mut account.hungry, true) {
            self.hungry.push(peer);
        }
    }

    /// Moves the hungry into `round`, a different one first each time.
    pub fn begin_round(&mut self, round: &mut Vec<PeerId>) {
        self.freed = 0;
        round.append(&mut self.hungry);
        round.iter().for_each(|peer| self.accounts[peer.index()].hungry = false);
        if !round.is_empty() {
            round.rotate_left(1);
        }
    }

    /// Raises the limit at `rate` bytes a second for peers that are out of budget while none of
    /// their messages is matched. `has_deferred` says whether a peer has payloads waiting.
    pub fn overdraw(
        &mut self,
        rate: u64,
        elapsed: Duration,
        has_deferred: impl Fn(PeerId) -> bool,
    ) {
        let is_out =
            |peer, account: &Account| account.open < charge(limits::TRY_SEND) || has_deferred(peer);
        let mut stuck = 0;
        for &peer in &self.hungry {
            let account = &mut self.accounts[peer.index()];
            if is_out(peer, account) {
                account.stuck += elapsed;
                stuck += u64::from(account.stuck >= PATIENCE);
            } else {
                account.note_relief();
            }
        }
        let each = ((rate as f64 * elapsed.as_secs_f64()) as u64).div_ceil(stuck.max(1));
        for &peer in &self.hungry {
            let account = &mut self.accounts[peer.index()];
            if account.stuck >= PATIENCE && is_out(peer, account) {
                account.overdraft += each;
                self.overdrawn += each;
            }
        }
    }
}

#[cfg(test)]
mod tests;
