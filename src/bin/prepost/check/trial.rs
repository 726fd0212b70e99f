//! Two ranks bounce short and long messages. The one that leads times and checks them.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use prepost::{Address, Buffer, Bytes, BytesMut, Filter, PeerId, Stats};
use serde::{Deserialize, Serialize};

use super::Rank;
use crate::pattern;

const SHORT: usize = 8;
const LONG: usize = 4 << 20;
/// How long each size is bounced for, and the fewest times.
const SPELL: Duration = Duration::from_millis(50);
const BOUNCES: usize = 5;
/// TCP carries the first messages. By this time a verbs link has come up, or said why not.
const VERBS_SETTLES: Duration = Duration::from_secs(7);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Figures {
    /// Those that carried the long messages.
    pub rails: Vec<String>,
    /// Half of the median round trip of 8 bytes.
    pub latency_us: f64,
    /// From the quickest round trip of 4 MiB.
    pub bandwidth_gb_s: f64,
}

/// The one that follows has no figures.
pub type Outcome = Result<Figures, String>;

struct Trial<'a> {
    us: &'a mut Rank,
    partner: PeerId,
    tag: u64,
    room: BytesMut,
}

pub(super) fn run(us: &mut Rank, partner: &Address, tag: u64, leads: bool) -> Outcome {
    let partner = us.endpoint.insert(partner).map_err(|error| error.to_string())?;
    let mut trial = Trial { us, partner, tag, room: BytesMut::zeroed(LONG) };
    let outcome = if leads { trial.lead() } else { trial.follow().map(|()| Figures::default()) };
    outcome.map_err(|error| format!("{error:#}").replace(&partner.to_string(), "the other"))
}

/// The rails that have carried a real share of what was sent since `before`.
fn rails_since(before: &Stats, now: Stats) -> Vec<String> {
    let earlier = |name: &String| before.rails.get(name).map_or(0, |rail| rail.bytes_sent);
    let sent: Vec<_> =
        now.rails.into_iter().map(|(name, it)| (it.bytes_sent - earlier(&name), name)).collect();
    let total: u64 = sent.iter().map(|it| it.0).sum();
    sent.into_iter().filter(|it| it.0 > total / 50).map(|it| it.1).collect()
}

impl Trial<'_> {
    /// Calls with a deadline would go in frames, unlike a program's usual ones.
    fn finish(&mut self, request: prepost::Request) -> Result<Buffer> {
        let completion = self.us.endpoint.wait(request, Some(self.us.patience))?;
        Ok(completion.result.map(|()| completion.buffer)?)
    }

    fn send(&mut self, bytes: Bytes) -> Result<Buffer> {
        let request = self.us.endpoint.start_send((self.partner, self.tag), bytes)?;
        self.finish(request)
    }

    fn receive(&mut self) -> Result<()> {
        let filter = Filter::tag(self.tag).source(self.partner);
        let request = self.us.endpoint.start_recv(filter, std::mem::take(&mut self.room))?;
        let Buffer::Filled(bytes) = self.finish(request)? else {
            bail!("a receive lost its buffer")
        };
        self.room = bytes;
        Ok(())
    }

    /// Sends each message back, until an empty one.
    fn follow(&mut self) -> Result<()> {
        while self.receive().map(|()| !self.room.is_empty())? {
            let echo = std::mem::take(&mut self.room).freeze();
            let Buffer::Sent(bytes) = self.send(echo)? else { bail!("a send lost its buffer") };
            self.room = bytes.into();
        }
        Ok(())
    }

    fn lead(&mut self) -> Result<Figures> {
        let figures = self.measure();
        let ended = self.send(Bytes::new());
        figures.and_then(|figures| ended.map(|_| figures))
    }

    fn measure(&mut self) -> Result<Figures> {
        let has_verbs = self.us.endpoint.rail_names().any(|rail| rail.starts_with("verbs"));
        let start = Instant::now();
        let short = loop {
            let (times, rails) = self.bounce(SHORT)?;
            let is_on_tcp = rails.iter().any(|rail| rail.starts_with("tcp"));
            if !(has_verbs && is_on_tcp) || start.elapsed() > VERBS_SETTLES {
                break times;
            }
        };
        let (long, rails) = self.bounce(LONG)?;
        let latency_us = short[short.len() / 2].as_secs_f64() / 2.0 * 1e6;
        Ok(Figures {
            rails,
            latency_us,
            bandwidth_gb_s: 2.0 * LONG as f64 / long[0].as_secs_f64() / 1e9,
        })
    }

    /// The times of round trips of `len` bytes, sorted, and the rails that they took.
    fn bounce(&mut self, len: usize) -> Result<(Vec<Duration>, Vec<String>)> {
        // Each trip begins elsewhere in the pattern, so what the last one left does not pass.
        let mut bytes = vec![0; len + 1];
        pattern::fill(&mut bytes);
        let (bytes, mut times) = (Bytes::from(bytes), Vec::new());
        let (before, began) = (self.us.endpoint.stats(), Instant::now());
        while times.len() < BOUNCES || began.elapsed() < SPELL {
            let (sent, start) = (bytes.slice(times.len() % 2..).slice(..len), Instant::now());
            self.send(sent.clone())?;
            self.receive()?;
            times.push(start.elapsed());
            ensure!(self.room == sent, "a message of {len} bytes came back changed");
        }
        times.sort();
        Ok((times, rails_since(&before, self.us.endpoint.stats())))
    }
}
