//! What a seed decides before the run: the network, each endpoint's settings, and the traffic's mix.
//!
//! Most features are left out of any one scenario, so that those which remain meet often.

use std::time::Duration;

use fastrand::Rng;
use prepost::{
    SingleCopy,
    internals::{
        Settings,
        rail::{
            Abilities,
            sim::{Fabric, Mishaps},
        },
        wire::{FRAME, MAX_EAGER, MAX_WINDOW},
    },
};

/// The longest message.
pub const LONGEST: usize = 300_000;

/// One thing that a step can do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Poll,
    PollAll,
    Wait,
    Send,
    SendBurst,
    Receive,
    ReceiveBurst,
    ReceiveMany,
    Probe,
    Claim,
    Cancel,
    BlockingSend,
    BlockingReceive,
    Access,
    AccessBurst,
    ShiftRegion,
    Query,
    DropLoans,
    Sleep,
    LongWait,
    StallHost,
    StallLink,
    Cut,
    Mend,
    Kill,
    Close,
    Misbehave,
}

/// Each action, its greatest weight, and the chance in 100 that a scenario has it at all.
const MENU: &[(Action, u32, u8)] = &[
    (Action::Poll, 400, 100),
    (Action::PollAll, 300, 100),
    (Action::Wait, 300, 100),
    (Action::Send, 300, 100),
    (Action::SendBurst, 30, 60),
    (Action::Receive, 300, 90),
    (Action::ReceiveBurst, 30, 60),
    (Action::ReceiveMany, 15, 30),
    (Action::Probe, 40, 40),
    (Action::Claim, 40, 40),
    (Action::Cancel, 60, 40),
    (Action::BlockingSend, 40, 40),
    (Action::BlockingReceive, 40, 40),
    (Action::Access, 200, 30),
    (Action::AccessBurst, 15, 20),
    (Action::ShiftRegion, 30, 60),
    (Action::Query, 8, 15),
    (Action::DropLoans, 20, 70),
    (Action::Sleep, 40, 40),
    (Action::LongWait, 30, 70),
    (Action::StallHost, 10, 50),
    (Action::StallLink, 10, 40),
    (Action::Cut, 6, 35),
    (Action::Mend, 12, 70),
    (Action::Kill, 2, 20),
    (Action::Close, 3, 30),
    (Action::Misbehave, 12, 20),
];

#[derive(Debug)]
pub struct Scenario {
    pub seed: u64,
    pub steps: u64,
    pub fabrics: Vec<Fabric>,
    pub mishaps: Mishaps,
    /// One for each endpoint.
    pub settings: Vec<Settings>,
    pub actions: Vec<(Action, u32)>,
    /// The lengths that most messages have.
    pub lengths: Vec<usize>,
    pub tags: Vec<u64>,
    /// The chance in 256 that a message or a receive is out of the ordinary, in each respect.
    pub variety: u8,
    /// The chance in 256 that a message goes to the first endpoint.
    pub fan_in: u8,
    /// How many sends the run begins with, which are more than the budgets hold.
    pub flood: usize,
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Scenario {
    pub fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let mut chance = || pick(rng, &[0, 0, 0, 10, 100]);
        let mishaps =
            Mishaps { busy: chance(), late: chance(), refused: chance(), exhausted: chance() / 2 };
        let mut actions = Vec::new();
        for &(action, most, share) in MENU {
            if rng.u8(..100) < share {
                actions.push((action, rng.u32(most.div_ceil(8)..=most)));
            }
        }
        let flood = pick(rng, &[0, 0, 90, 120, 160, 250]);
        Self {
            seed,
            flood,
            steps: pick(rng, &[30, 200, 600, 600, 1500]),
            fabrics: (0..pick(rng, &[1, 1, 2, 3])).map(|_| fabric(rng)).collect(),
            mishaps,
            settings: (0..pick(rng, &[2, 2, 2, 3, 3, 4, 6]))
                .map(|_| settings(rng, flood > 0))
                .collect(),
            actions,
            lengths: (0..rng.usize(1..5)).map(|_| length(rng)).collect(),
            tags: (0..rng.u64(1..6)).map(|tag| tag | pick(rng, &[0, 0, 1 << 63, !7])).collect(),
            variety: pick(rng, &[2, 20, 60, 128]),
            fan_in: pick(rng, &[0, 0, 128, 250]),
        }
    }

    /// Whether a host may come to break the protocol.
    pub fn has_rogues(&self) -> bool {
        self.actions.iter().any(|action| action.0 == Action::Misbehave)
    }

    pub fn action(&self, rng: &mut Rng) -> Action {
        let mut left = rng.u32(..self.actions.iter().map(|action| action.1).sum::<u32>());
        for &(action, weight) in &self.actions {
            match left.checked_sub(weight) {
                Some(rest) => left = rest,
                None => return action,
            }
        }
        unreachable!("the draw is less than the sum of the weights")
    }
}

/// A length, often close to one at which the engine changes its ways.
pub fn length(rng: &mut Rng) -> usize {
    match rng.u8(..64) {
        0..6 => 0,
        6..28 => rng.usize(1..=64),
        28..40 => (1 << rng.u8(6..=13)) + 1 - rng.usize(..3),
        40..48 => FRAME - rng.usize(..64),
        48..56 => rng.usize(..FRAME),
        56..62 => rng.usize(..20_000),
        62 => pick(rng, &[16_384, 32_768, MAX_EAGER]) + 1 - rng.usize(..3),
        _ => rng.usize(..LONGEST),
    }
}

fn fabric(rng: &mut Rng) -> Fabric {
    let ring_frame = pick(rng, &[0, 0, FRAME, FRAME, 8192]);
    let abilities = Abilities {
        read: rng.bool(),
        write: rng.bool(),
        cpu_copies: rng.bool(),
        batches: rng.bool(),
        ring_frame,
        ring_bytes: ring_frame * pick(rng, &[2, 4, 16]),
        ..Abilities::default()
    };
    Fabric {
        latency: Duration::from_nanos(pick(rng, &[0, 100, 1000, 1000, 10_000])),
        jitter: Duration::from_nanos(pick(rng, &[0, 500, 10_000])),
        bandwidth: pick(rng, &[1 << 30, 10 << 30, 100 << 30]),
        abilities,
        arenas: rng.bool(),
    }
}

fn settings(rng: &mut Rng, tight: bool) -> Settings {
    use SingleCopy::{Auto, Off, Read, Write};
    let budgets = [0, 1000, 5000, 20_000, 100_000, 1 << 20, 32 << 20];
    Settings {
        budget: pick(rng, if tight { &budgets[..3] } else { &budgets }),
        pool_limit: pick(rng, &[0, 20_000, 200_000, 16 << 20, 16 << 20]),
        window_limit: pick(rng, &[4, 4, 5, 6, 7, 8, 16, 64, MAX_WINDOW]),
        rings: pick(rng, &[0, 1, 1, 16]),
        eager_limit: pick(rng, &[None, None, Some(0), Some(100), Some(4096), Some(16 << 10)]),
        single_copy: pick(rng, &[Auto, Auto, Auto, Read, Write, Off]),
        headroom: pick(rng, &[0, 0, 24, 4096]),
        overdraft: pick(rng, &[0, 0, 0, 4 << 20]),
        idle: Duration::from_millis(pick(rng, &[1, 20, 200])),
        return_percent: pick(rng, &[50, 50, 1, 25, 100]),
        ..Settings::default()
    }
}
