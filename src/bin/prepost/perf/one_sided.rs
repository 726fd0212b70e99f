//! The tests of put and get. The follower serves them while it waits for the end of a round.
#![allow(unsafe_code)]

use anyhow::Result;
use prepost::{Error, Key, Place, Region, Rights, limits};

use super::{pair::Pair, tagged::window_for};
use crate::pattern::{self, BLANK};

const KEY: Key = Key(1);

/// Runs `test` while both sides have `memory` registered, and returns ours as the test left it.
fn with_regions(
    pair: &mut Pair,
    memory: Vec<u8>,
    test: impl FnOnce(&mut Pair, &Region, Place) -> Result<f64>,
) -> Result<(f64, Vec<u8>)> {
    let region = pair.endpoint.regions().register(memory, Rights::ReadWrite, Some(KEY))?;
    pair.barrier()?;
    let seconds = test(pair, &region, Place::new(pair.peer, KEY, 0))?;
    pair.endpoint.flush(pair.peer, None)?;
    pair.barrier()?;
    Ok((seconds, pair.endpoint.deregister(region, None)?))
}

/// Seconds one way. The last byte counts the turns.
pub fn put_latency(pair: &mut Pair, size: usize) -> Result<f64> {
    pattern::fill(&mut pair.outgoing[..size]);
    let (round_trip, memory) = with_regions(pair, vec![BLANK; size], |pair, region, theirs| {
        // Nothing matches it, but it fails when the peer is lost, which watching memory cannot tell.
        let watch = pair.endpoint.start_recv_lent((pair.peer, u64::MAX))?;
        let idle = |pair: &mut Pair| {
            if !pair.endpoint.progress() {
                pair.endpoint.pause();
            }
            pair.endpoint.next_completion().map_or(Ok(()), |watch| watch.result)
        };
        let mut turn = BLANK;
        let seconds = pair.seconds_per_step(|pair| {
            turn = turn.wrapping_add(1);
            pair.outgoing[size - 1] = turn;
            for puts in [pair.leads, !pair.leads] {
                if !puts {
                    let mut seen = [0];
                    while region.read(size - 1, &mut seen).map(|()| seen != [turn])? {
                        idle(pair)?;
                    }
                } else if size > limits::TRY_SEND {
                    pair.endpoint.put(theirs, &pair.outgoing[..size], None)?;
                } else {
                    while let Err(error) = pair.endpoint.try_put(theirs, &pair.outgoing[..size]) {
                        if matches!(error, Error::WouldBlock) { idle(pair) } else { Err(error) }?;
                    }
                }
            }
            Ok(())
        })?;
        pair.endpoint.cancel(watch)?;
        pair.endpoint.wait(watch, None)?;
        Ok(seconds)
    })?;
    pattern::check(&memory[..size - 1])?;
    Ok(round_trip / 2.0)
}

/// Puts a second.
pub fn put_rate(pair: &mut Pair, size: usize) -> Result<f64> {
    let count = window_for(size);
    pattern::fill(&mut pair.outgoing[..size]);
    let (seconds, memory) = with_regions(pair, vec![BLANK; size], |pair, _, theirs| {
        let count = if pair.leads { count } else { 0 };
        pair.seconds_per_step(|pair| {
            for _ in 0..count {
                // SAFETY: the buffer is never freed, and is not written while a put is open.
                unsafe { pair.endpoint.put_raw(theirs, &[(&pair.outgoing[..size]).into()]) }?;
            }
            pair.complete(count)
        })
    })?;
    if !pair.leads {
        pattern::check(&memory)?;
    }
    Ok(count as f64 / seconds)
}

/// Seconds for one get.
pub fn get_latency(pair: &mut Pair, size: usize) -> Result<f64> {
    seconds_getting(pair, size, |pair, theirs| {
        Ok(pair.endpoint.get(theirs, &mut pair.incoming[..size], None)?)
    })
}

/// Gets a second.
pub fn get_rate(pair: &mut Pair, size: usize) -> Result<f64> {
    let count = window_for(size);
    let seconds = seconds_getting(pair, size, |pair, theirs| {
        for _ in 0..count {
            // SAFETY: the buffer is never freed, and is not read while a get is open.
            unsafe { pair.endpoint.get_raw(theirs, &[(&mut pair.incoming[..size]).into()]) }?;
        }
        pair.complete(count)
    })?;
    Ok(count as f64 / seconds)
}

/// Times the leader's `step`, then checks what it got.
fn seconds_getting(
    pair: &mut Pair,
    size: usize,
    step: impl Fn(&mut Pair, Place) -> Result<()>,
) -> Result<f64> {
    let mut memory = vec![0; size];
    pattern::fill(&mut memory);
    pair.incoming[..size].fill(BLANK);
    let (seconds, _) = with_regions(pair, memory, |pair, _, theirs| {
        pair.seconds_per_step(|pair| if pair.leads { step(pair, theirs) } else { Ok(()) })
    })?;
    if pair.leads {
        pattern::check(&pair.incoming[..size])?;
    }
    Ok(seconds)
}
