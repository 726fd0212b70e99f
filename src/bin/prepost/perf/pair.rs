//! The two sides: how they meet, agree on a test, and time it.

use std::{
    env,
    io::{self, BufRead, BufReader, IsTerminal},
    mem,
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use prepost::{Address, Endpoint, Filter, PeerId, SharedBuffer};
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    cores::Cores,
    device,
    report::Figure,
    test::Test,
    traffic::{Counters, Traffic},
};

/// The size of each buffer. Only the pages that a test touches take memory.
pub const LARGEST: usize = 256 << 20;
const ROUNDS: usize = 9;
/// On a slow link, a figure makes do with the rounds that fit in this time.
const SLOW: Duration = Duration::from_millis(1500);

// Above every tag that a test uses.
const CONTROL: u64 = 1 << 32;
const BARRIER: u64 = CONTROL + 1;
const LONGEST_CONTROL: usize = 4096;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
pub enum Memory {
    /// The heap
    Host,
    /// The first GPU that each side sees
    Cuda,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Order {
    pub test: Test,
    pub size: usize,
    pub round: Duration,
    pub shared: bool,
    pub memory: Memory,
}

/// One side of the pair.
pub struct Pair {
    // First, so that after an error it is killed before it can report our leaving as another.
    follower: Option<Follower>,
    pub endpoint: Endpoint,
    pub peer: PeerId,
    pub leads: bool,
    // Never freed, so that a test may give up with requests still open.
    pub outgoing: &'static mut [u8],
    pub incoming: &'static mut [u8],
    sends_shared: bool,
    round: Duration,
    traffic: Traffic,
}

struct Follower(Child);

impl Follower {
    #[allow(unsafe_code)]
    fn start(cores: Cores, rails: &str) -> Result<(Self, Address)> {
        let mut command = Command::new(env::current_exe()?);
        command.args(["perf", "--listen", "--cpus", &cores.to_string()]).stdout(Stdio::piped());
        command.env("PREPOST_RAILS", rails);
        // SAFETY: the closure makes one system call, which is safe between fork and exec.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let mut follower = Self(command.spawn().context("cannot start the second process")?);
        let line = follower.0.stdout.take().and_then(|out| BufReader::new(out).lines().next());
        let address = line.context("the second process failed")??.parse()?;
        Ok((follower, address))
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Ordinary heap memory that begins on a page.
fn buffer() -> &'static mut [u8] {
    let page = rustix::param::page_size();
    let bytes = vec![0; LARGEST + page].leak();
    let start = bytes.as_ptr().align_offset(page);
    &mut bytes[start..][..LARGEST]
}

impl Pair {
    fn new(endpoint: Endpoint, peer: PeerId, leads: bool, follower: Option<Follower>) -> Self {
        let (outgoing, incoming) = (buffer(), buffer());
        let (sends_shared, round, traffic) = Default::default();
        Self { follower, endpoint, peer, leads, outgoing, incoming, sends_shared, round, traffic }
    }

    pub fn lead(listener: Option<Address>, cores: Cores) -> Result<Self> {
        let (mut endpoint, follower, address) = match listener {
            Some(address) => (Endpoint::new()?, None, address),
            None => {
                // Two processes on one host have no need to listen on the network.
                let chosen = Endpoint::builder().settings()?.rails.join(",");
                let rails = if chosen.is_empty() { "shm" } else { &chosen };
                let endpoint = Endpoint::builder().rails(rails).open()?;
                let (follower, address) = Follower::start(cores, rails)?;
                (endpoint, Some(follower), address)
            }
        };
        let peer = endpoint.insert(&address)?;
        let mut pair = Self::new(endpoint, peer, true, follower);
        pair.barrier().context("cannot reach the listening side")?;
        Ok(pair)
    }

    /// Prints our address, and obeys whoever comes with it.
    pub fn follow() -> Result<()> {
        let mut endpoint = Endpoint::new()?;
        if io::stdout().is_terminal() {
            println!("On the other host, run `prepost perf --connect -`, and paste this line:");
        }
        println!("{}", endpoint.address());
        let peer = endpoint.recv(Filter::tag(BARRIER), &mut [], None)?.peer;
        endpoint.send((peer, BARRIER), &[], None)?;
        let mut pair = Self::new(endpoint, peer, false, None);
        while let Some(order) = pair.hear()? {
            let (_, traffic) = pair.carry_out(order)?;
            pair.say(traffic)?;
        }
        Ok(pair.endpoint.close(None)?)
    }

    /// Returns when both sides have run the test and checked what they received.
    pub fn order(&mut self, order: Order) -> Result<Figure> {
        let Order { test, size, .. } = order;
        let mut figure = || -> Result<_> {
            self.say(Some(order))?;
            let (value, traffic) = self.carry_out(order)?;
            let traffic = traffic.join(self.hear()?, test);
            Ok(Figure { test, size, value, unit: test.unit(), traffic })
        };
        figure().with_context(|| format!("{test} at size {size}"))
    }

    fn carry_out(&mut self, order: Order) -> Result<(f64, Traffic)> {
        self.round = order.round;
        if order.shared && !mem::replace(&mut self.sends_shared, true) {
            self.outgoing = Box::leak(Box::new(SharedBuffer::new(LARGEST)?)).as_mut();
        }
        let value = match order.memory {
            Memory::Host => order.test.run(self, order.size)?,
            Memory::Cuda => device::run(order.test, self, order.size)?,
        };
        Ok((value, mem::take(&mut self.traffic)))
    }

    pub fn finish(mut self) -> Result<()> {
        self.say(None::<Order>)?;
        self.endpoint.close(None)?;
        if let Some(Follower(child)) = &mut self.follower {
            ensure!(child.wait()?.success(), "the second process failed");
        }
        Ok(())
    }

    pub fn say(&mut self, value: impl Serialize) -> Result<()> {
        Ok(self.endpoint.send((self.peer, CONTROL), &serde_json::to_vec(&value)?, None)?)
    }

    pub fn hear<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut text = [0; LONGEST_CONTROL];
        let len = self.endpoint.recv((self.peer, CONTROL), &mut text, None)?.len;
        serde_json::from_slice(&text[..len as usize]).context("the two sides differ in version")
    }

    pub fn barrier(&mut self) -> Result<()> {
        self.endpoint.send((self.peer, BARRIER), &[], None)?;
        self.endpoint.recv((self.peer, BARRIER), &mut [], None)?;
        Ok(())
    }

    /// Waits for `count` requests.
    #[inline]
    pub fn complete(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            // As the ports do.
            if self.endpoint.next_received(|_| true).is_none() {
                self.endpoint.wait_any(None)?.result?;
            }
        }
        Ok(())
    }

    /// Does `work`, and notes the rails and protocols that it uses.
    pub fn observe<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let before = Counters::of(&self.endpoint)?;
        let outcome = work(self)?;
        self.traffic = Counters::of(&self.endpoint)?.since(&before);
        Ok(outcome)
    }

    /// The median over the rounds, each of enough steps to fill a round's time.
    pub fn seconds_per_step(
        &mut self,
        mut step: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<f64> {
        step(self)?;
        let mut steps = 1;
        while self.timed(steps, &mut step)? < self.round {
            steps *= 2;
        }
        let enough = SLOW.max(self.round * 4 * ROUNDS as u32);
        let mut rounds = Vec::new();
        while rounds.len() < ROUNDS && rounds.iter().sum::<Duration>() < enough {
            rounds.push(self.observe(|pair| pair.timed(steps, &mut step))?);
        }
        rounds.sort();
        Ok(rounds[rounds.len() / 2].as_secs_f64() / steps as f64)
    }

    /// Both sides get the leader's time, and so make the same decisions.
    fn timed(
        &mut self,
        steps: u64,
        step: &mut impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<Duration> {
        self.barrier()?;
        let start = Instant::now();
        for _ in 0..steps {
            step(self)?;
        }
        let elapsed = start.elapsed();
        if self.leads { self.say(elapsed).map(|()| elapsed) } else { self.hear() }
    }
}
