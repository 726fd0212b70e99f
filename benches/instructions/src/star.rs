//! One receiver and its senders, of which one side is counted.

use std::time::Duration;

use prepost::{Bytes, BytesMut, Endpoint, PeerId, Result};

use crate::{BURST, DATA, PAYLOAD, counted};

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Sender,
    Receiver,
}

impl Side {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sender => "sender",
            Self::Receiver => "receiver",
        }
    }
}

pub struct Star {
    pub receiver: Endpoint,
    /// The receiver's name for each sender.
    pub sources: Vec<PeerId>,
    /// Each sender, and its name for the receiver.
    pub senders: Vec<(Endpoint, PeerId)>,
    pub counted: Option<Side>,
}

impl Star {
    /// Connects the endpoints, and keeps them busy until they have their rings and wide windows.
    pub fn open(rail: &str, senders: usize) -> Result<Self> {
        // A pause, as on a loaded machine, must not cost a peer its ring.
        let open = || Endpoint::builder().set("rails", rail).set("idle", "1h").open();
        let mut star = Self { receiver: open()?, sources: vec![], senders: vec![], counted: None };
        for _ in 0..senders {
            let mut sender = open()?;
            let to = sender.insert(&star.receiver.address())?;
            let from = star.receiver.insert(&sender.address())?;
            for _ in 0..8 {
                flood((&mut sender, to), (&mut star.receiver, from))?;
                flood((&mut star.receiver, from), (&mut sender, to))?;
            }
            star.sources.push(from);
            star.senders.push((sender, to));
        }
        assert_eq!(star.receiver.stats().rings, if rail == "shm" { senders as u64 } else { 0 });
        Ok(star)
    }

    /// Has each sender do `work`.
    pub fn send(
        &mut self,
        mut work: impl FnMut(&mut Endpoint, PeerId) -> Result<()>,
    ) -> Result<()> {
        let counts = self.counted == Some(Side::Sender);
        self.senders.iter_mut().try_for_each(|(sender, to)| run(counts, || work(sender, *to)))
    }

    /// Has the receiver do `work`.
    pub fn receive(&mut self, mut work: impl FnMut(&mut Endpoint) -> Result<()>) -> Result<()> {
        run(self.counted == Some(Side::Receiver), || work(&mut self.receiver))
    }

    /// How many messages have reached the receiver before their receive.
    pub fn unexpected(&self) -> usize {
        self.receiver.stats().messages_unexpected as usize
    }

    pub fn close(self) -> Result<()> {
        // A close may wait for its peer, so each gets a thread.
        let endpoints = self.senders.into_iter().map(|(sender, _)| sender).chain([self.receiver]);
        let close = |it: Endpoint| std::thread::spawn(|| it.close(Some(Duration::from_secs(60))));
        let threads: Vec<_> = endpoints.map(close).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a close panicked"))
    }
}

fn run(counts: bool, mut work: impl FnMut() -> Result<()>) -> Result<()> {
    let mut failure = None;
    let work: &mut dyn FnMut() = &mut || {
        if let Err(error) = work() {
            failure = Some(error);
        }
    };
    if counts {
        counted(work)
    } else {
        std::hint::black_box(work)()
    }
    failure.map_or(Ok(()), Err)
}

fn flood(
    (sender, to): (&mut Endpoint, PeerId),
    (receiver, from): (&mut Endpoint, PeerId),
) -> Result<()> {
    let mut open = 0;
    for _ in 0..4 * BURST {
        receiver.start_recv((from, DATA), BytesMut::with_capacity(PAYLOAD.len()))?;
        sender.start_send((to, DATA), Bytes::from_static(&PAYLOAD))?;
        open += 2;
    }
    while open > 0 {
        for endpoint in [&mut *sender, &mut *receiver] {
            endpoint.progress();
            while let Some(done) = endpoint.next_completion() {
                done.result?;
                open -= 1;
            }
        }
    }
    Ok(())
}
