//! One run: senders with an endless backlog, one receiver, and a window that is held to a limit.
#![allow(unsafe_code)]

use std::{ops::RangeInclusive, time::Duration};

use anyhow::{Result, ensure};
use bytes::Bytes;
use prepost::{
    Endpoint, Filter, PeerId, Segment,
    internals::{
        FLOOR, Settings,
        rail::sim::{Fabric, Host, Network, SimRails},
        wire::{FRAME, SHORT_HEADER},
    },
};

use super::link::Link;

const RECEIVER: Host = Host(0);
/// The credits that data may not use.
const RESERVE: usize = 2;
/// About how many messages are sent, within so many windows' worth. The first third is not
/// measured: the window and the eager credit are still growing.
const MESSAGES: usize = 100_000;
const ROUNDS: RangeInclusive<usize> = 9..=60;
/// For how many windows' worth of changes the credits are traced.
const TRACED: usize = 10;

/// The vbufs that are posted for a sender, and the three places that their credits can be in.
pub const PLACES: [&str; 4] = ["preposts", "spent on frames", "local_credit", "granted"];

#[derive(Clone, Copy)]
pub struct Trial {
    pub link: Link,
    pub senders: usize,
    pub receiver_time: Duration,
    pub size: usize,
    pub window: usize,
    /// In percent of the window.
    pub threshold: usize,
}

pub struct Outcome {
    pub trial: Trial,
    /// Payload bytes a second, from all senders.
    pub throughput: f64,
    /// The bytes that the receiver has posted.
    pub memory: usize,
    /// One sender's credits from the start, in the order of [`PLACES`].
    pub credits: Vec<(Duration, [usize; 4])>,
}

struct Sender {
    endpoint: Endpoint<SimRails>,
    host: Host,
    receiver: PeerId,
    open: usize,
}

impl Trial {
    /// The payload that one full frame carries, and the size of that frame.
    fn frame(&self) -> (f64, f64) {
        let item = self.size + SHORT_HEADER + 2;
        let (payload, wire) = match (FRAME - SHORT_HEADER) / item {
            0 => {
                let frames = self.size.div_ceil(FRAME - 2 * SHORT_HEADER);
                let payload = self.size as f64 / frames as f64;
                return (payload, payload + 2.0 * SHORT_HEADER as f64);
            }
            count => (count * self.size, count * item + SHORT_HEADER),
        };
        (payload as f64, wire as f64)
    }

    /// The most payload a second that the link and the receiver allow, whatever the window.
    pub fn ceiling(&self) -> f64 {
        let (payload, wire) = self.frame();
        let receiver = self.size as f64 / self.receiver_time.as_secs_f64();
        (self.link.bandwidth as f64 * payload / wire).min(receiver)
    }

    /// The lesser of the ceiling and the window over the round trip.
    pub fn closed_form(&self) -> f64 {
        let (payload, wire) = self.frame();
        let round_trip = 2.0 * self.link.latency.as_secs_f64() + wire / self.link.bandwidth as f64;
        let in_flight = (self.senders * (self.window - RESERVE)) as f64 * payload;
        self.ceiling().min(in_flight / round_trip)
    }

    pub fn run(self, defaults: &Settings) -> Result<Outcome> {
        let Link { latency, bandwidth } = self.link;
        let network = Network::new(0, &[Fabric { latency, bandwidth, ..Fabric::default() }]);
        let settings = Settings {
            window_limit: self.window,
            return_percent: self.threshold as u8,
            idle: Duration::from_secs(24 * 3600),
            stats: None,
            ..defaults.clone()
        };
        // Every receive goes to this one buffer, which outlives the endpoint and is never read.
        let mut sink = vec![0; self.size];
        let sink = [Segment::from(&mut sink[..])];
        let mut receiver = Endpoint::with_rails(network.join(), settings.clone());
        let mut senders = Vec::new();
        for _ in 0..self.senders {
            let rails = network.join();
            let (host, mut endpoint) =
                (rails.host(), Endpoint::with_rails(rails, settings.clone()));
            let receiver = endpoint.insert(&receiver.address())?;
            senders.push(Sender { endpoint, host, receiver, open: 0 });
        }

        // In messages: what fills one sender's window, and what fills them all.
        let frames =
            self.window.min(settings.pool_limit / FRAME / self.senders + usize::from(FLOOR));
        let own = (frames as f64 * self.frame().0 / self.size as f64).ceil() as usize;
        let (depth, all) = (2 * own + 2, own * self.senders);
        let total = all * (MESSAGES / all).clamp(*ROUNDS.start(), *ROUNDS.end());
        let payload = Bytes::from(vec![0; self.size]);
        let (mut received, mut posted, mut busy_until) = (0, 0, Duration::ZERO);
        let (mut arrivals, mut credits) = (Vec::new(), Vec::new());
        while received < total {
            let now = network.now();
            let mut stirring = false;
            for sender in
                senders.iter_mut().filter(|it| it.open < depth || network.is_woken(it.host))
            {
                stirring |= sender.pump(&payload, depth)?;
            }
            if credits.len() < TRACED * self.window
                && let Some(places) = places(&network, &receiver)
                && credits.last().is_none_or(|&(_, last)| last != places)
            {
                credits.push((now, places));
            }
            if now >= busy_until {
                while posted < received + depth * self.senders {
                    // SAFETY: see `sink`.
                    unsafe { receiver.recv_raw(Filter::any(), &sink)? };
                    posted += 1;
                }
                stirring |= receiver.progress();
                let count = drain(&mut receiver)?;
                busy_until = now + self.receiver_time * count as u32;
                received += count;
                if count > 0 && received >= total / 3 {
                    arrivals.push((now.as_secs_f64(), (received * self.size) as f64));
                }
            }
            let next =
                network.next_arrival().into_iter().chain(Some(busy_until).filter(|&at| at > now));
            match next.min() {
                _ if stirring => {}
                Some(at) => network.advance(at - now),
                None => ensure!(network.is_woken(RECEIVER), "the engine has stalled"),
            }
        }
        let memory = receiver
            .audit()
            .channels
            .iter()
            .map(|it| usize::from(it.ledger.preposts()))
            .sum::<usize>()
            * FRAME;
        // Nobody polls from here on, so a goodbye would only wait.
        receiver.abort();
        senders.iter_mut().for_each(|sender| sender.endpoint.abort());
        Ok(Outcome { trial: self, throughput: slope(&arrivals), memory, credits })
    }
}

impl Sender {
    /// Polls, keeps `depth` sends open, and says whether there may be more to do at once.
    fn pump(&mut self, payload: &Bytes, depth: usize) -> Result<bool> {
        while self.open < depth {
            self.endpoint.start_send((self.receiver, 0), payload.clone())?;
            self.open += 1;
        }
        let happened = self.endpoint.progress();
        self.open -= drain(&mut self.endpoint)?;
        Ok(happened || self.open < depth)
    }
}

fn places(network: &Network, receiver: &Endpoint<SimRails>) -> Option<[usize; 4]> {
    let channel = receiver.audit().channels.into_iter().next()?;
    let link = network.link(RECEIVER, channel.link);
    let [preposts, local] =
        [channel.ledger.preposts(), channel.ledger.local_credit()].map(usize::from);
    let spent = link.coming + link.landed;
    Some([preposts, spent, local, preposts - spent - local])
}

/// Takes the endpoint's completions, and counts them.
fn drain(endpoint: &mut Endpoint<SimRails>) -> Result<usize> {
    std::iter::from_fn(|| endpoint.next_completion())
        .try_fold(0, |count, done| Ok(done.result.map(|()| count + 1)?))
}

/// The least-squares slope. Arrivals come in bursts, so the two ends alone would give a worse one.
fn slope(points: &[(f64, f64)]) -> f64 {
    let mean =
        |of: fn(&(f64, f64)) -> f64| points.iter().map(of).sum::<f64>() / points.len() as f64;
    let (x, y) = (mean(|point| point.0), mean(|point| point.1));
    let covariance: f64 = points.iter().map(|point| (point.0 - x) * (point.1 - y)).sum();
    covariance / points.iter().map(|point| (point.0 - x).powi(2)).sum::<f64>()
}
