//! How the receiver cuts a message into parts.

use smallvec::{SmallVec, smallvec};

use super::Source;
use crate::{
    SingleCopy,
    channel::{Channel, Turn},
    wire,
};

/// From this length on, a message is spread over all the links to its sender.
pub const STRIPED: usize = 128 << 10;
/// From this length on, each end copies half where copying takes a CPU.
const HALVED: usize = 24 << 10;
/// The same for a shared buffer, of which only the half that is written needs a system call.
const HALVED_MAPPED: usize = 1 << 20;
/// Up to this length, frames are faster than a read on a shared core. A longer message would take
/// too many turns of its sender.
const PIPED: usize = 1 << 20;
/// Parts end at multiples of this, so that two of them seldom share a page.
const GRAIN: usize = 4096;
/// No link gets less than this times the share of the fastest, so its speed stays known.
const LEAST_SHARE: f64 = 1.0 / 16.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum How {
    Read,
    Write,
    Frames,
}

/// One part: how it moves, on which of the connection's channels, and which bytes it has.
#[derive(Clone, Copy, Debug)]
pub struct Lane {
    pub how: How,
    pub channel: usize,
    pub offset: usize,
    pub len: usize,
}

/// What the receive allows.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub len: usize,
    pub contiguous: bool,
    pub borrowed: bool,
    /// The sender's core has no time to spare: we are sending to it too, or cores are shared.
    pub unaided: bool,
}

/// The parts, with a read last: the others are asked for first, and move while we read.
pub fn plan(
    channels: &[Channel],
    source: Source,
    target: Target,
    mode: SingleCopy,
) -> SmallVec<[Lane; 2]> {
    let maps = |channel: &Channel| channel.abilities.maps && source.key != 0;
    let reads = |channel: &Channel| {
        matches!(mode, SingleCopy::Auto | SingleCopy::Read)
            && source.via == channel.serial
            && (channel.abilities.read || maps(channel))
            && (channel.abilities.cpu_copies || !target.borrowed)
    };
    let writes = |channel: &Channel| {
        matches!(mode, SingleCopy::Auto | SingleCopy::Write)
            && source.writes
            && channel.abilities.write
            && channel.is_up()
            && target.contiguous
            && !target.borrowed
            && target.len > wire::FRAME
    };
    let whole = |how, channel| Lane { how, channel, offset: 0, len: target.len };
    let reader = channels.iter().position(reads);
    let halved = |at: usize| {
        let least = if maps(&channels[at]) { HALVED_MAPPED } else { HALVED };
        channels[at].abilities.cpu_copies && target.len >= least && !target.unaided
    };
    let writers = (0..channels.len())
        .filter(|&at| at == 0 || !channels[at].abilities.standby)
        .filter(|&at| writes(&channels[at]) && (reader != Some(at) || halved(at)));
    let mut lanes: SmallVec<[Lane; 2]> = writers.map(|at| whole(How::Write, at)).collect();
    lanes.extend(reader.map(|at| whole(How::Read, at)));
    match *lanes {
        [] => smallvec![whole(How::Frames, 0)],
        [_] => lanes,
        [first, .., last] if first.channel != last.channel && target.len < STRIPED => {
            smallvec![if last.how == How::Read { last } else { first }]
        }
        _ => {
            share_out(&mut lanes, channels, target.len);
            lanes
        }
    }
}

/// Lets frames through the ring take the place of a read that would take our CPU, whenever they
/// have been faster. They are if the bytes are in the cache of a distant core. On a shared core the
/// length decides, because a timing would show only who ran in between.
pub fn autotune(
    lanes: &mut SmallVec<[Lane; 2]>,
    channels: &mut [Channel],
    len: usize,
    shares_core: bool,
) -> Option<Turn> {
    let read = lanes.last().filter(|lane| lane.how == How::Read)?;
    let channel = &mut channels[read.channel];
    if !channel.abilities.cpu_copies || !channel.reads_ring() || read.channel != 0 {
        return None;
    }
    let turn = (!shares_core).then(|| channel.speed.autotune.turn(len));
    if turn.map_or(len <= PIPED, |turn| turn.second) {
        *lanes = smallvec![Lane { how: How::Frames, channel: 0, offset: 0, len }];
    }
    turn.filter(|turn| turn.timed)
}

/// Gives each lane a range in proportion to the speed of its channel.
fn share_out(lanes: &mut SmallVec<[Lane; 2]>, channels: &[Channel], len: usize) {
    let speed = |lane: &Lane| channels[lane.channel].speed.bytes_per_second();
    let fastest = lanes.iter().filter_map(speed).fold(f64::MIN_POSITIVE, f64::max);
    let weight = |lane: &Lane| speed(lane).map_or(1.0, |speed| (speed / fastest).max(LEAST_SHARE));
    let total: f64 = lanes.iter().map(weight).sum();
    let (mut offset, mut so_far, last) = (0, 0.0, lanes.len() - 1);
    for (at, lane) in lanes.iter_mut().enumerate() {
        so_far += weight(lane);
        let end = (len as f64 * so_far / total) as usize / GRAIN * GRAIN;
        let end = if at == last { len } else { end.min(len) };
        (lane.offset, lane.len, offset) = (offset, end - offset, end);
    }
    lanes.retain(|lane| lane.len > 0);
}
