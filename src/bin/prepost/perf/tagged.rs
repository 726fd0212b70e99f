//! The tests of tagged messages. Each does the same work as its namesake in `benches/compare/mpi_pt2pt.c`,
//! with the calls that an MPI would make.
#![allow(unsafe_code)]

use std::{
    fs,
    ops::Range,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use super::pair::{LARGEST, Pair};
use crate::pattern::{self, BLANK};

const WINDOW: usize = 64;
pub const DATA: u64 = 1;
pub const ACKNOWLEDGEMENT: u64 = 2;

/// How many messages are in flight. Above 4 MiB it is fewer, to keep a step short.
pub fn window_for(size: usize) -> usize {
    WINDOW.min(LARGEST / size.max(1))
}

impl Pair {
    /// Returns the number of requests that it opened.
    #[inline]
    fn post_send(&mut self, range: Range<usize>) -> Result<usize> {
        let payload = [(&self.outgoing[range]).into()];
        // SAFETY: the buffer is never freed, and no test writes it while a send is open.
        Ok(unsafe { self.endpoint.send_raw((self.peer, DATA), &payload) }?.is_some().into())
    }

    #[inline]
    fn post_recv(&mut self, tag: u64, range: Range<usize>) -> Result<()> {
        let buffer = [(&mut self.incoming[range]).into()];
        // SAFETY: the buffer is never freed, and no test reads it while a receive is open.
        unsafe { self.endpoint.recv_raw((self.peer, tag), &buffer) }?;
        Ok(())
    }

    /// The leader sends those parts of its buffer at once, and the follower acknowledges them.
    #[inline]
    fn window(&mut self, messages: impl Iterator<Item = Range<usize>>) -> Result<()> {
        let mut open = 0;
        if self.leads {
            for range in messages {
                open += self.post_send(range)?;
            }
            self.complete(open)?;
            self.endpoint.recv((self.peer, ACKNOWLEDGEMENT), &mut [], None)?;
        } else {
            for range in messages {
                self.post_recv(DATA, range)?;
                open += 1;
            }
            self.complete(open)?;
            self.endpoint.send((self.peer, ACKNOWLEDGEMENT), &[], None)?;
        }
        Ok(())
    }

    /// Times a step that sends the first `len` bytes, then checks them wherever they arrived.
    fn seconds_checked(
        &mut self,
        len: usize,
        both_ways: bool,
        step: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<f64> {
        let receives = both_ways || !self.leads;
        if both_ways || self.leads {
            pattern::fill(&mut self.outgoing[..len]);
        }
        if receives {
            self.incoming[..len].fill(BLANK);
        }
        let seconds = self.seconds_per_step(step)?;
        if receives {
            pattern::check(&self.incoming[..len])?;
        }
        Ok(seconds)
    }
}

/// Seconds one way.
pub fn latency(pair: &mut Pair, size: usize) -> Result<f64> {
    let round_trip = pair.seconds_checked(size, true, |pair| {
        let Pair { endpoint, peer, leads, outgoing, incoming, .. } = pair;
        if *leads {
            endpoint.send((*peer, DATA), &outgoing[..size], None)?;
        }
        endpoint.recv((*peer, DATA), &mut incoming[..size], None)?;
        if !*leads {
            endpoint.send((*peer, DATA), &outgoing[..size], None)?;
        }
        Ok(())
    })?;
    Ok(round_trip / 2.0)
}

/// Seconds one way, the writing and the reading included.
pub fn touch(pair: &mut Pair, size: usize) -> Result<f64> {
    let mut turn = 0_u8;
    let round_trip = pair.seconds_per_step(|pair| {
        for sends in [pair.leads, !pair.leads] {
            turn = turn.wrapping_add(1);
            if sends {
                pair.outgoing[..size].fill(turn);
                pair.endpoint.send((pair.peer, DATA), &pair.outgoing[..size], None)?;
            } else {
                let bytes = &mut pair.incoming[..size];
                pair.endpoint.recv((pair.peer, DATA), bytes, None)?;
                let fresh = bytes[0] == turn && bytes[1..] == bytes[..size - 1];
                ensure!(fresh, "wrong result: a message held stale bytes");
            }
        }
        Ok(())
    })?;
    Ok(round_trip / 2.0)
}

/// Messages a second. Like the usual suites, it reuses one buffer.
pub fn rate(pair: &mut Pair, size: usize) -> Result<f64> {
    let count = window_for(size);
    let step = |pair: &mut Pair| pair.window((0..count).map(|_| 0..size));
    Ok(count as f64 / pair.seconds_checked(size, false, step)?)
}

/// Messages a second. A step goes once through the whole buffer.
pub fn cold(pair: &mut Pair, size: usize) -> Result<f64> {
    let count = LARGEST / size;
    let seconds = pair.seconds_checked(count * size, false, |pair| {
        (0..count).step_by(WINDOW).try_for_each(|first| {
            pair.window((first..count.min(first + WINDOW)).map(|i| i * size..(i + 1) * size))
        })
    })?;
    Ok(count as f64 / seconds)
}

/// Messages a second, in the two directions together.
pub fn duplex(pair: &mut Pair, size: usize) -> Result<f64> {
    let count = window_for(size);
    let seconds = pair.seconds_checked(size, true, |pair| {
        (0..count).try_for_each(|_| pair.post_recv(DATA, 0..size))?;
        let sends: usize = (0..count).map(|_| pair.post_send(0..size)).sum::<Result<_>>()?;
        pair.complete(count + sends)
    })?;
    Ok(2.0 * count as f64 / seconds)
}

/// Bytes a second. The messages lie end to end, and are `largest` halved 0 to 16 times.
pub fn mixed(pair: &mut Pair, largest: usize) -> Result<f64> {
    let mut end = 0;
    let messages: [_; WINDOW] = std::array::from_fn(|i| {
        let start = end;
        end += largest >> (i * 7 % 17);
        start..end
    });
    Ok(end as f64
        / pair.seconds_checked(end, false, |pair| pair.window(messages.iter().cloned()))?)
}

/// Seconds a message, for `depth` receives with distinct tags, matched last to first.
pub fn reversed(pair: &mut Pair, depth: usize) -> Result<f64> {
    pair.incoming[..4 * depth].fill(BLANK);
    let seconds = pair.seconds_per_step(|pair| {
        if pair.leads {
            pair.barrier()?;
            for tag in (0..depth as u32).rev() {
                pair.endpoint.send((pair.peer, u64::from(tag)), &tag.to_le_bytes(), None)?;
            }
            return Ok(());
        }
        (0..depth).try_for_each(|tag| pair.post_recv(tag as u64, 4 * tag..4 * tag + 4))?;
        pair.barrier()?;
        pair.complete(depth)?;
        let mut values = pair.incoming[..4 * depth].as_chunks().0.iter().zip(0..);
        let right = values.all(|(&value, tag)| u32::from_le_bytes(value) == tag);
        ensure!(right, "wrong result: a tag matched the wrong receive");
        Ok(())
    })?;
    Ok(seconds / depth as f64)
}

/// The KiB by which both sides grow, while the receiver begins by waiting for something else.
pub fn flood(pair: &mut Pair, size: usize) -> Result<f64> {
    const MESSAGES: u32 = 1_000_000;
    const BUSY: Duration = Duration::from_secs(3);

    fs::write("/proc/self/clear_refs", "5").context("cannot reset the peak of memory use")?;
    let before = peak_kib()?;
    pattern::fill(&mut pair.outgoing[..size]);
    pair.barrier()?;
    pair.observe(|pair| {
        if !pair.leads {
            pair.post_recv(ACKNOWLEDGEMENT, 0..0)?;
            let start = Instant::now();
            while start.elapsed() < BUSY {
                pair.endpoint.park(Some(BUSY.saturating_sub(start.elapsed())));
            }
        }
        let (message, received) = (&mut pair.outgoing[..size], &mut pair.incoming[..size]);
        for number in 0..MESSAGES {
            message[..4].copy_from_slice(&number.to_le_bytes());
            if pair.leads {
                pair.endpoint.send((pair.peer, DATA), message, None)?;
            } else {
                pair.endpoint.recv((pair.peer, DATA), received, None)?;
                ensure!(
                    received == message,
                    "wrong result: message {number} changed or was overtaken"
                );
            }
        }
        Ok(())
    })?;
    if pair.leads {
        pair.endpoint.send((pair.peer, ACKNOWLEDGEMENT), &[], None)?;
        Ok(pair.hear::<f64>()? + peak_kib()? - before)
    } else {
        pair.complete(1)?;
        let growth = peak_kib()? - before;
        pair.say(growth).map(|()| growth)
    }
}

/// Not from `getrusage`, whose peak includes that of the program that started us, such as cargo.
fn peak_kib() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(peak.context("the kernel reports no peak of memory use")?.trim().parse()?)
}
