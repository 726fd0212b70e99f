//! All that the endpoints' callers did and saw, with the step at which they did.

use std::{collections::BTreeSet, sync::LazyLock};

use prepost::{
    Level,
    internals::rail::sim::{Host, Network},
};

use super::scenario::LONGEST;

/// Every payload is a piece of this, and begins at a place of its own.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; LONGEST + (1 << 16)];
    fastrand::Rng::with_seed(0).fill(&mut noise);
    noise
});

/// `len` bytes that go with the number `id`.
pub fn payload(id: usize, len: usize) -> &'static [u8] {
    &NOISE[id % (1 << 16)..][..len]
}

/// What a receiver can tell of a message without its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Label {
    pub from: usize,
    /// `None` for an untagged message.
    pub tag: Option<u64>,
    pub data: Option<u64>,
    pub len: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// The sender has not heard, or has heard only that its peer or the link was lost.
    Unknown,
    /// The sender was told that the peer closed first. A claim may have had it, but no receive.
    Refused,
    /// The send completed at this step.
    Sent(u64),
    /// The sender was told that nobody will receive it.
    Withdrawn,
}

#[derive(Debug)]
pub struct Message {
    pub label: Label,
    pub to: usize,
    pub level: Level,
    pub fate: Fate,
}

/// Which messages a receive takes.
#[derive(Clone, Copy, Debug)]
pub struct Wish {
    pub from: Option<usize>,
    /// The tag and the bits to ignore, or `None` for untagged messages.
    pub tag: Option<(u64, u64)>,
}

impl Wish {
    pub fn accepts(&self, label: &Label) -> bool {
        let tag_fits = match (self.tag, label.tag) {
            (Some((wanted, ignored)), Some(tag)) => (wanted ^ tag) & !ignored == 0,
            (wanted, tag) => wanted.is_none() && tag.is_none(),
        };
        tag_fits && self.from.is_none_or(|from| from == label.from)
    }
}

/// A message, as a receive saw it.
#[derive(Debug)]
pub struct Catch {
    pub label: Label,
    /// As much of the payload as was delivered.
    pub bytes: Vec<u8>,
    /// The receive had all that it wanted of the message, and did not fail.
    pub received: bool,
    /// It was claimed and then dropped.
    pub discarded: bool,
    pub step: u64,
    /// Where it lies in a buffer that takes many.
    pub offset: usize,
}

/// A receive, a claim or a probe.
#[derive(Debug)]
pub struct Receive {
    pub host: usize,
    pub wish: Wish,
    pub posted: u64,
    /// False for a probe.
    pub takes: bool,
    pub catches: Vec<Catch>,
    /// The last step at which it was known to want a message still.
    pub wanting: Option<u64>,
    /// It may have taken messages without saying which, because its host went.
    pub blind: bool,
    /// It may have begun on a message, and left that for a later receive.
    pub gave_up: bool,
    /// It is from any source, and may have waited for a message that was then withdrawn, while
    /// later receives took others.
    pub interrupted: bool,
}

#[derive(Default)]
pub struct History {
    pub verbose: bool,
    /// Goes up with every call.
    pub step: u64,
    pub messages: Vec<Message>,
    pub receives: Vec<Receive>,
    /// The hosts that were killed or closed.
    pub gone: BTreeSet<usize>,
    /// The pairs, in both orders, that may have lost their last link while both lived.
    pub parted: BTreeSet<(usize, usize)>,
    /// The pairs, in both orders, between which frames may have been forged.
    pub tainted: BTreeSet<(usize, usize)>,
    /// Those of them that closed, and were told that all went well.
    pub closed: BTreeSet<usize>,
    /// The hosts that have withheld a message.
    pub withholders: BTreeSet<usize>,
    /// The messages of blocking sends that did not succeed.
    pub expired: Vec<usize>,
    /// Those of the others. To a receiver that loses the sender halfway, they are withdrawn too.
    pub timely: Vec<usize>,
    /// The step by which the calm had let every message arrive.
    pub quiet: u64,
}

impl History {
    /// Catches up with the harm that the network has done by itself.
    pub fn note_damage(&mut self, network: &Network, hosts: usize) {
        let pairs = || (0..hosts).flat_map(|a| (0..hosts).map(move |b| (a, b)));
        self.tainted.extend(pairs().filter(|&(a, b)| network.is_tainted(Host(a), Host(b))));
        self.parted.extend(pairs().filter(|&(a, b)| network.ran_out(Host(a), Host(b))));
    }

    /// Whether `receive` accepts a message that its sender began and did not finish.
    pub fn may_have_met_expired(&self, receive: &Receive) -> bool {
        let message = |&id: &usize| &self.messages[id];
        let cut = self.timely.iter().map(message).filter(|it| self.may_lose(it.to, it.label.from));
        let mut expired = self.expired.iter().map(message).chain(cut);
        expired.any(|message| message.to == receive.host && receive.wish.accepts(&message.label))
    }

    /// Leaves the mark of an interruption only on the receives that may have had one.
    pub fn note_interruptions(&mut self) {
        for id in 0..self.receives.len() {
            self.receives[id].interrupted &= self.may_have_met_expired(&self.receives[id]);
        }
    }

    /// Whether `host` has a reason to give up on `peer`.
    pub fn may_lose(&self, host: usize, peer: usize) -> bool {
        self.gone.contains(&peer) || !self.is_sound(host, peer)
    }

    /// Whether nothing has come between the two.
    pub fn is_sound(&self, a: usize, b: usize) -> bool {
        !self.parted.contains(&(a, b)) && !self.tainted.contains(&(a, b))
    }
}
