//! Posting vbufs, filling them, and their return to the sender's use.

use loom::thread;

use prepost_loom_tests::{
    queue::{self, Receiver, Sender},
    sync::Shared,
};

/// The receiving end of a queue whose vbufs hold one word.
pub struct Inbound<const DEPTH: usize> {
    pub queue: Receiver<DEPTH>,
    vbufs: Shared,
    posted: u32,
    taken: usize,
}

pub struct Outbound<const DEPTH: usize> {
    pub queue: Sender<DEPTH>,
    vbufs: Shared,
}

pub fn channel<const DEPTH: usize>() -> (Outbound<DEPTH>, Inbound<DEPTH>) {
    let (memory, vbufs) = (Shared::zeroed(queue::size(DEPTH)), Shared::zeroed(4 * DEPTH));
    let outbound = Outbound { queue: Sender::new(memory.clone()), vbufs: vbufs.clone() };
    (outbound, Inbound { queue: Receiver::new(memory), vbufs, posted: 0, taken: 0 })
}

impl<const DEPTH: usize> Outbound<DEPTH> {
    /// False if no vbuf is posted.
    pub fn send(&mut self, word: u32) -> bool {
        let Some(place) = self.queue.posted() else { return false };
        self.vbufs.span_mut(4 * place, 4).fill(word);
        self.queue.fill(4);
        true
    }
}

impl<const DEPTH: usize> Inbound<DEPTH> {
    pub fn post(&mut self) {
        self.queue.post(self.posted % DEPTH as u32);
        self.posted += 1;
    }

    pub fn recv(&mut self) -> Option<u32> {
        let len = self.queue.landed()?;
        self.queue.advance();
        self.taken += 1;
        Some(self.vbufs.span(4 * ((self.taken - 1) % DEPTH), len).read()[0])
    }
}

#[test]
fn a_vbuf_is_filled_again_only_after_it_was_read_and_returned() {
    loom::model(|| {
        let (mut outbound, mut inbound) = channel::<2>();
        (0..2).for_each(|_| inbound.post());
        let sending =
            thread::spawn(move || (1..=4).take_while(|&word| outbound.send(word)).count());
        let mut recv_and_return = || inbound.recv().inspect(|_| inbound.post());
        let mut words: Vec<_> = (0..3).map_while(|_| recv_and_return()).collect();
        let sent = sending.join().unwrap();
        words.extend(std::iter::from_fn(recv_and_return));
        assert_eq!(words, [1, 2, 3, 4][..sent]);
    });
}

#[test]
fn the_first_credits_are_backed_as_soon_as_the_link_is_started() {
    loom::model(|| {
        let (mut outbound, mut inbound) = channel::<2>();
        thread::spawn(move || {
            (0..2).for_each(|_| inbound.post());
            inbound.queue.start();
        });
        if outbound.queue.started() {
            assert!(outbound.send(1) && outbound.send(2));
        }
    });
}
