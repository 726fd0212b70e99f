//! Payloads arrive whole: every way to send and to receive, at every length that matters.
#![allow(unsafe_code)]

use std::time::Duration;

use bytes::BytesMut;
use prepost::{
    Buffer, Envelope, Error, Filter, Level, Request, Result, SharedBuffer, To,
    internals::{matching::INLINE, rail::RailSet, wire},
    limits,
};

use crate::{
    common::{Guarded, PATIENCE, assert_pattern, fill_pattern, pattern},
    memory::{Kind, Memory},
    rig::Rig,
    side::Side,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Way {
    /// `try_send`, or a receive into a lent buffer.
    Copied,
    Owned,
    Blocking,
    Raw(Kind),
}

const WAYS: [Way; 6] = [
    Way::Copied,
    Way::Owned,
    Way::Blocking,
    Way::Raw(Kind::Heap),
    Way::Raw(Kind::Mapped),
    Way::Raw(Kind::Scattered),
];

/// The lengths for one of many rounds: each threshold ± 1, and a share of the lengths just below
/// the frame sizes, where the exact threshold depends on the header.
fn lengths(rig: Rig, round: usize) -> Vec<usize> {
    let short = [1, 4, 8, 16, INLINE, 64, 128, limits::TRY_SEND];
    // A grain, the end of a ring's gaps, a direct read of a shared buffer, two halves, a direct read in a stream.
    let long = [4, 8, 12, 24, 32].map(|kib| kib << 10);
    let thresholds = short.into_iter().chain(long).chain([wire::MAX_EAGER]);
    let mut lengths: Vec<_> = thresholds.flat_map(|t| [t - 1, t, t + 1]).collect();
    for frame in [64, 256, wire::FRAME, 8192 + wire::MAX_HEADER, 16384, 16384 + 64] {
        lengths.extend((frame - 63..=frame + 1).skip(round % 13).step_by(13));
    }
    lengths.push((1 << (17 + round % 4)) + round % 3 - 1);
    if rig == Rig::SlowProcesses {
        return lengths.into_iter().skip(round % 7).step_by(7).collect();
    }
    lengths
}

pub async fn every_way_to_send_meets_every_way_to_receive<R: RailSet>(side: &Side<'_, R>) {
    let pairs = WAYS.into_iter().flat_map(|sending| WAYS.map(|receiving| (sending, receiving)));
    let rounds = pairs.flat_map(|ways| [(ways, true), (ways, false)]);
    for (round, ((sending, receiving), posted_first)) in rounds.enumerate() {
        let posted_first = posted_first && (receiving != Way::Blocking || side.rig.is_parallel());
        // In one thread, nobody would post the receive that a blocking send waits for.
        if sending == Way::Blocking && !posted_first && !side.rig.is_parallel() {
            continue;
        }
        let mut lengths = lengths(side.rig, round);
        lengths.retain(|&len| sending != Way::Copied || len <= limits::TRY_SEND);
        let messages = lengths.into_iter().enumerate().map(|(n, len)| Message {
            seed: (round * 1000 + n) as u64,
            // Runs of equal headers, which travel in their short form.
            tag: ((round + n / 4) as u64).wrapping_mul(0x0123_4567_89ab_cdef),
            data: (round + n / 8) % 3 == 0,
            level: [Level::Reusable, Level::Delivered, Level::Matched][(round / 2 + n / 2) % 3],
            len,
            capacity: len + n % 2 * 9,
        });
        exchange(side, sending, receiving, posted_first, &messages.collect::<Vec<_>>()).await;
    }
}

pub async fn a_long_message_fills_a_short_buffer_and_no_more<R: RailSet>(side: &Side<'_, R>) {
    let lengths = side.typical_lengths().into_iter().filter(|&len| len > 0);
    let shapes = lengths.flat_map(|len| [0, len / 2, len - 1, len].map(|capacity| (len, capacity)));
    let level = Level::Reusable;
    let messages: Vec<_> = (shapes.zip(0..))
        .map(|((len, capacity), seed)| Message { seed, tag: 1, data: true, level, len, capacity })
        .collect();
    for receiving in WAYS.into_iter().filter(|&way| way != Way::Copied) {
        if receiving != Way::Blocking || side.rig.is_parallel() {
            exchange(side, Way::Owned, receiving, true, &messages).await;
        }
        exchange(side, Way::Raw(Kind::Scattered), receiving, false, &messages).await;
    }
}

pub async fn one_buffer_takes_message_after_message<R: RailSet>(side: &Side<'_, R>) {
    let lengths = side.typical_lengths().into_iter().chain([1, 13]).zip(0..);
    if side.sends {
        for (len, seed) in lengths.chain([(5, 99)]) {
            side.start(side.to(1), seed, len);
        }
        return side.meet().await;
    }
    let room = |len: usize| len.max(1).next_multiple_of(8);
    let total: usize = lengths.clone().map(|(len, _)| room(len)).sum();
    let mut buffer = vec![0; total + 7];
    // SAFETY: the buffer is left alone until the request has completed.
    let request =
        unsafe { side.endpoint().recv_many_raw(Filter::tag(1), (&mut *buffer).into(), 11) };
    let (request, mut parts) = (request.unwrap(), Vec::new());
    loop {
        let completion = side.until(|endpoint| endpoint.next_completion()).await;
        completion.result.unwrap();
        match completion.part_of {
            Some((whole, offset)) if whole == request => {
                parts.push((offset, completion.envelope.unwrap()));
            }
            _ if completion.request == request => break,
            _ => assert!(matches!(completion.buffer, Buffer::Sent(_)), "an unknown completion"),
        }
    }
    parts.sort_by_key(|(_, envelope)| envelope.data);
    assert_eq!(parts.len(), lengths.clone().count());
    let mut next = 0;
    for ((offset, envelope), (len, seed)) in parts.into_iter().zip(lengths) {
        assert_eq!((offset, envelope.len), (next, len as u64));
        assert_pattern(seed, &buffer[offset..][..len]);
        next += room(len);
    }
    side.expect(side.post(Filter::tag(1)), 99, 5).await;
    side.meet().await;
}

#[derive(Clone, Copy, Debug)]
struct Message {
    seed: u64,
    tag: u64,
    data: bool,
    level: Level,
    len: usize,
    capacity: usize,
}

impl Message {
    /// A blocking call with a deadline exposes less, and so takes another path than one without.
    fn timeout(&self) -> Option<Duration> {
        PATIENCE.filter(|_| (self.seed + self.seed / 4000).is_multiple_of(2))
    }

    /// Whether an owned send is from a shared buffer, as in every other pair of rounds.
    fn is_shared(&self) -> bool {
        self.seed / 2000 % 2 == 1
    }
}

/// A request and the memory that it uses, unless the call has finished its work already.
type Open = Option<(Request, Option<Memory>)>;

async fn exchange<R: RailSet>(
    side: &Side<'_, R>,
    sending: Way,
    receiving: Way,
    posted_first: bool,
    messages: &[Message],
) {
    let mut open = Vec::new();
    if side.sends {
        side.meet().await;
        for message in messages {
            open.push(start_send(side, sending, message).await);
        }
        for (open, message) in open.into_iter().zip(messages) {
            finish_send(side, open, message).await;
        }
    } else {
        let posts_all = posted_first && receiving != Way::Blocking;
        if !posts_all {
            side.meet().await;
        }
        for message in messages {
            if !posted_first {
                let envelope = side.arrival(Filter::tag(message.tag)).await;
                check_outcome(side, message, Some(envelope), None);
            }
            open.push(start_recv(side, receiving, message));
        }
        if posts_all {
            side.meet().await;
        }
        for (open, message) in open.into_iter().zip(messages) {
            finish_recv(side, open, message).await;
        }
    }
}

async fn start_send<R: RailSet>(side: &Side<'_, R>, way: Way, message: &Message) -> Open {
    let &Message { seed, len, .. } = message;
    let to = To::new(side.peer, message.tag);
    let to = if message.data { to.data(!seed) } else { to };
    match way {
        Way::Copied => {
            let payload = pattern(seed, len);
            let sent = side.until(|endpoint| match endpoint.try_send(to, &payload) {
                Err(Error::WouldBlock) => None,
                outcome => Some(outcome),
            });
            sent.await.unwrap();
            None
        }
        Way::Owned => {
            let payload = if side.rig == Rig::Processes && len > 4096 && message.is_shared() {
                let mut buffer = SharedBuffer::new(len).unwrap();
                fill_pattern(seed, &mut buffer);
                buffer.into()
            } else {
                pattern(seed, len).into()
            };
            let request = side.endpoint().start_send(to.until(message.level), payload);
            Some((request.unwrap(), None))
        }
        Way::Blocking => {
            side.endpoint()
                .send(to.until(message.level), &pattern(seed, len), message.timeout())
                .unwrap();
            None
        }
        Way::Raw(kind) => {
            let memory = Memory::patterned(kind, seed, len);
            // SAFETY: the memory stays with the request, if there is one.
            let request =
                unsafe { side.endpoint().send_raw(to.until(message.level), &memory.segments) };
            request.unwrap().map(|request| (request, Some(memory)))
        }
    }
}

async fn finish_send<R: RailSet>(side: &Side<'_, R>, open: Open, message: &Message) {
    let Some((request, memory)) = open else { return };
    let completion = side.completion(request).await;
    completion.result.unwrap();
    match (completion.buffer, memory) {
        (Buffer::Sent(payload), None) => assert_eq!(payload, pattern(message.seed, message.len)),
        (Buffer::None, Some(memory)) => memory.assert_holds(message.seed, message.len),
        (other, _) => panic!("{message:?} gave back {other:?}"),
    }
}

fn start_recv<R: RailSet>(side: &Side<'_, R>, way: Way, message: &Message) -> Open {
    let filter = Filter::tag(message.tag);
    let filter = if message.seed.is_multiple_of(3) { filter.source(side.peer) } else { filter };
    match way {
        Way::Copied => Some((side.post(filter), None)),
        Way::Owned => {
            let buffer = BytesMut::zeroed(message.capacity);
            Some((side.endpoint().start_recv(filter, buffer).unwrap(), None))
        }
        Way::Blocking => {
            let mut buffer = Guarded::new(message.capacity);
            let result = side.endpoint().recv(filter, buffer.bytes(), message.timeout());
            check_outcome(side, message, result.clone().ok(), Some(result.map(drop)));
            buffer.assert_holds(message.seed, message.len.min(message.capacity));
            None
        }
        Way::Raw(kind) => {
            let memory = Memory::new(kind, message.capacity);
            // SAFETY: the memory stays with the request.
            let request = unsafe { side.endpoint().recv_raw(filter, &memory.segments) };
            Some((request.unwrap(), Some(memory)))
        }
    }
}

async fn finish_recv<R: RailSet>(side: &Side<'_, R>, open: Open, message: &Message) {
    let Some((request, memory)) = open else { return };
    let completion = side.completion(request).await;
    assert!(completion.envelope.is_some(), "{message:?}: {:?}", completion.result);
    check_outcome(side, message, completion.envelope, Some(completion.result));
    let len = message.len.min(message.capacity);
    let payload = match (completion.buffer, memory) {
        (Buffer::None, Some(memory)) => return memory.assert_holds(message.seed, len),
        (Buffer::Filled(buffer), None) => buffer.freeze(),
        (Buffer::Lent(mut lent), None) => {
            lent.headroom_mut().fill(7);
            let mut payload = lent.into_bytes_with_headroom();
            assert_eq!(payload.split_to(side.settings.headroom), vec![7; side.settings.headroom]);
            payload
        }
        (other, _) => panic!("{message:?} gave back {other:?}"),
    };
    assert_eq!(payload.len(), len);
    assert_pattern(message.seed, &payload);
}

#[track_caller]
fn check_outcome<R: RailSet>(
    side: &Side<'_, R>,
    message: &Message,
    envelope: Option<Envelope>,
    result: Option<Result<()>>,
) {
    let lengths = (message.len as u64, message.capacity as u64);
    if let Some(Envelope { peer, tag, data, len, .. }) = envelope {
        let sent = (side.peer, message.tag, message.data.then_some(!message.seed), lengths.0);
        assert_eq!((peer, tag.0, data, len), sent);
    }
    let fits = message.len <= message.capacity;
    match result {
        None => {}
        Some(Ok(())) if fits => {}
        Some(Err(Error::Truncated { sent, capacity })) if !fits && (sent, capacity) == lengths => {}
        Some(other) => panic!("{message:?} ended with {other:?}"),
    }
}
