//! The three ways to run the two parts of a scenario.

use std::{
    cell::RefCell,
    pin::Pin,
    process,
    rc::Rc,
    task::{Context, Waker},
    time::Duration,
};

use prepost::{
    Endpoint, PeerId,
    internals::{
        Settings,
        rail::{
            Abilities, RailSet,
            sim::{Fabric, Network},
        },
    },
};
use serde::{Deserialize, Serialize};

use crate::{
    common::{self, LIMIT, Line, PATIENCE, isolated, open, spawn_peer},
    play,
    side::Side,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rig {
    /// Two processes.
    Processes,
    /// Two processes on an emulated machine, with fewer and shorter messages.
    SlowProcesses,
    /// One endpoint that sends to itself.
    Loopback,
    /// Two endpoints in one thread, joined by this many simulated rails.
    Simulated(usize),
}

impl Rig {
    /// Whether one part goes on while the other is in a blocking call.
    pub fn is_parallel(self) -> bool {
        matches!(self, Self::Processes | Self::SlowProcesses)
    }

    pub fn run(self, settings: &str, scenario: &str) {
        let case = Case { rig: self, settings: settings.into(), scenario: scenario.into() };
        isolated(case, |case| match case.rig {
            Self::Processes | Self::SlowProcesses => case.in_two_processes(),
            Self::Loopback => case.on_one_endpoint(),
            Self::Simulated(rails) => case.simulated(rails),
        });
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Case {
    rig: Rig,
    settings: String,
    scenario: String,
}

/// What the two processes tell each other.
#[derive(Serialize, Deserialize)]
enum Word {
    Arrivals(u32),
    Ended,
    Dying,
}

impl Case {
    fn settings(&self) -> Settings {
        common::builder(&self.settings).settings().unwrap()
    }

    fn in_two_processes(self) {
        let mut endpoint = open(&self.settings);
        let (mut other, peer) =
            spawn_peer(&mut endpoint, &self.settings, self.clone(), |mut side, case| {
                case.play_part(side.endpoint, side.peer, false, &mut side.line);
            });
        self.play_part(endpoint, peer, true, &mut other.line);
        other.join();
    }

    fn play_part(&self, endpoint: Endpoint, peer: PeerId, sends: bool, line: &mut Line) {
        let (endpoint, settings) = (RefCell::new(endpoint), self.settings());
        let side = Side::new(&endpoint, peer, sends, self.rig, &settings);
        let (mut told, mut heard) = (0, Word::Arrivals(0));
        let mut part = Box::pin(play(&self.scenario, &side));
        while !step(part.as_mut()) {
            if side.arrivals.get() > told {
                told = side.arrivals.get();
                line.say(Word::Arrivals(told));
            } else if !matches!(heard, Word::Arrivals(_)) {
                side.endpoint().park(PATIENCE);
            } else if line.ready_or_progress(&mut side.endpoint()) {
                heard = line.hear();
                if let Word::Arrivals(arrivals) = heard {
                    side.other_arrivals.set(arrivals);
                }
            }
        }
        drop(part);
        if side.dies.get() {
            line.say(Word::Dying);
            process::exit(0);
        }
        if !sends {
            line.say(Word::Ended);
        }
        // The first process says when to close, so that neither closes while the other needs it.
        while matches!(heard, Word::Arrivals(_)) {
            heard = line.hear_polling(&mut side.endpoint());
        }
        if sends && matches!(heard, Word::Ended) {
            line.say(Word::Ended);
        }
        endpoint.into_inner().close(PATIENCE).unwrap();
    }

    fn on_one_endpoint(self) {
        let (mut endpoint, settings) = (open(&self.settings), self.settings());
        let peer = endpoint.insert(&endpoint.address()).unwrap();
        let endpoint = RefCell::new(endpoint);
        let sides =
            [true, false].map(|sends| Side::new(&endpoint, peer, sends, self.rig, &settings));
        self.take_turns(&sides, || {
            endpoint.borrow_mut().progress();
        });
    }

    fn simulated(self, rails: usize) {
        let abilities = Abilities {
            read: true,
            write: true,
            ring_frame: 4096,
            ring_bytes: 32768,
            ..Abilities::default()
        };
        let fabric = Fabric { abilities, jitter: Duration::from_micros(3), ..Fabric::default() };
        let network = Network::new(1, &vec![fabric; rails]);
        let settings = self.settings();
        let endpoints = [(); 2].map(|()| Endpoint::with_rails(network.join(), settings.clone()));
        let endpoints = Rc::new(endpoints.map(RefCell::new));
        let sides = [0, 1].map(|n| {
            let peer = endpoints[n].borrow_mut().insert(&endpoints[1 - n].borrow().address());
            Side::new(&endpoints[n], peer.unwrap(), n == 0, self.rig, &settings)
        });
        let others = endpoints.clone();
        network.while_sleeping(move || {
            for mut endpoint in others.iter().filter_map(|other| other.try_borrow_mut().ok()) {
                endpoint.progress();
            }
        });
        self.take_turns(&sides, || {
            let mut moved = false;
            for side in &sides {
                if side.dies.get() {
                    network.kill(side.endpoint().rails().host());
                } else {
                    moved |= side.endpoint().progress();
                }
            }
            if !moved {
                network.step(Duration::from_millis(1));
                assert!(network.now() < LIMIT, "stuck");
            }
        });
    }

    fn take_turns<R: RailSet>(&self, sides: &[Side<'_, R>; 2], mut progress: impl FnMut()) {
        let mut parts = sides.each_ref().map(|side| Some(Box::pin(play(&self.scenario, side))));
        while parts.iter().any(Option::is_some) {
            for n in 0..2 {
                parts[n].take_if(|part| step(part.as_mut()));
                sides[1 - n].other_arrivals.set(sides[n].arrivals.get());
            }
            progress();
        }
    }
}

/// Runs a part as far as it can go now. True when it has ended.
fn step(part: Pin<&mut impl Future>) -> bool {
    part.poll(&mut Context::from_waker(Waker::noop())).is_ready()
}
