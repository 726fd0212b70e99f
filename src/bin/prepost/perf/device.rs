//! The tests on buffers in a GPU's memory. Each does the work of its namesake on the host's.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;

use anyhow::{Result, ensure};
use prepost::{
    Descriptor, Endpoint, Key, Rights,
    cuda::{self, DeviceBuffer},
};

use super::{
    pair::Pair,
    tagged::{ACKNOWLEDGEMENT, DATA, window_for},
    test::Test,
};
use crate::pattern;

/// Fails unless the test can run, before a second process is started.
pub fn check(test: Test) -> Result<()> {
    use Test::*;
    ensure!(
        !matches!(test, Match | Flood | Touch | Cold | Mixed | PutLatency),
        "{test} has the CPU read or write its buffers, so it cannot run with --memory cuda"
    );
    Ok(cuda::gpus().map(drop)?)
}

/// As [`Test::run`].
pub fn run(test: Test, pair: &mut Pair, size: usize) -> Result<f64> {
    check(test)?;
    test.check_size(size)?;
    // They are not freed after an error, when requests may still be open.
    let mut buffers = ManuallyDrop::new([DeviceBuffer::new(0, size)?, DeviceBuffer::new(0, size)?]);
    let mut bytes = vec![0; size];
    pattern::fill(&mut bytes);
    buffers[0].write(0, &bytes)?;

    let (count, leads) = (window_for(size), pair.leads);
    let (seconds, has_received) = match test {
        Test::Latency => (latency(pair, &buffers)?, true),
        Test::Duplex => (stream(pair, &buffers, count, count)? / 2.0, true),
        Test::GetLatency => (one_sided(pair, &buffers, false, 1)?, leads),
        Test::GetBandwidth => (one_sided(pair, &buffers, false, count)?, leads),
        Test::PutBandwidth => (one_sided(pair, &buffers, true, count)?, !leads),
        _ if leads => (stream(pair, &buffers, count, 0)?, false),
        _ => (stream(pair, &buffers, 0, count)?, true),
    };
    if has_received {
        buffers[1].read(0, &mut bytes)?;
        pattern::check(&bytes)?;
    }
    drop(ManuallyDrop::into_inner(buffers));
    Ok(match test {
        Test::Latency | Test::GetLatency => seconds * 1e9,
        Test::Rate => 1e-6 / seconds,
        _ => size as f64 / seconds / 1e9,
    })
}

/// The outgoing one and the incoming one.
type Buffers = [DeviceBuffer; 2];

fn describe(buffer: &DeviceBuffer) -> prepost::Result<Descriptor> {
    // SAFETY: the buffer outlasts its requests, and nothing else uses it meanwhile.
    unsafe { cuda::describe([buffer.segment().into()]) }
}

fn exchange(pair: &mut Pair, buffers: &Buffers, sends: usize, receives: usize) -> Result<()> {
    let (peer, mut open) = ((pair.peer, DATA), receives);
    for _ in 0..receives {
        pair.endpoint.recv_described(peer, describe(&buffers[1])?)?;
    }
    for _ in 0..sends {
        open += usize::from(pair.endpoint.send_described(peer, describe(&buffers[0])?)?.is_some());
    }
    pair.complete(open)
}

/// Seconds one way.
fn latency(pair: &mut Pair, buffers: &Buffers) -> Result<f64> {
    let first = usize::from(pair.leads);
    let round_trip = pair.seconds_per_step(|pair| {
        exchange(pair, buffers, first, 1 - first)?;
        exchange(pair, buffers, 1 - first, first)
    })?;
    Ok(round_trip / 2.0)
}

/// Seconds for each message in one direction.
fn stream(pair: &mut Pair, buffers: &Buffers, sends: usize, receives: usize) -> Result<f64> {
    let window = pair.seconds_per_step(|pair| {
        exchange(pair, buffers, sends, receives)?;
        if sends == 0 {
            pair.endpoint.send((pair.peer, ACKNOWLEDGEMENT), &[], None)?;
        } else if receives == 0 {
            pair.endpoint.recv((pair.peer, ACKNOWLEDGEMENT), &mut [], None)?;
        }
        Ok(())
    })?;
    Ok(window / sends.max(receives) as f64)
}

/// Seconds for each of the leader's operations. The follower serves them while it waits for the time.
fn one_sided(pair: &mut Pair, buffers: &Buffers, puts: bool, count: usize) -> Result<f64> {
    let (theirs, ours) = (buffers[usize::from(puts)].segment(), &buffers[usize::from(!puts)]);
    // SAFETY: the buffer outlasts the region.
    let region =
        unsafe { pair.endpoint.regions().register_device(theirs, Rights::ReadWrite, None) }?;
    pair.say(region.key().0)?;
    let place = (pair.peer, Key(pair.hear()?), 0);
    let window = pair.seconds_per_step(|pair| {
        let count = if pair.leads { count } else { 0 };
        for _ in 0..count {
            let start = if puts { Endpoint::put_described } else { Endpoint::get_described };
            start(&mut pair.endpoint, place, describe(ours)?)?;
        }
        pair.complete(count)
    })?;
    pair.barrier()?;
    Ok(window / count as f64)
}
