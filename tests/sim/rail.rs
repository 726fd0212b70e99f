//! The simulated rail must itself be right, and its checks must be able to fail.
#![allow(unsafe_code)]

use std::time::Duration;

use prepost::{
    Segment,
    internals::{
        LinkId,
        rail::{
            Abilities, Access, Event, Events, Rail, RailSet,
            sim::{Fabric, Network, SimRails},
        },
        vbuf::{Class, Pool},
    },
};

const LATENCY: Duration = Duration::from_micros(10);

struct End {
    rails: SimRails,
    link: LinkId,
}

impl End {
    fn events(&mut self) -> Vec<Event> {
        let mut events = Events::new();
        self.rails.poll(&mut events);
        events.into()
    }

    fn post(&mut self) {
        self.rails.post_recv(self.link, Pool::new(0).take(Class::EAGER).unwrap()).unwrap();
    }

    fn commit(&mut self, len: usize) {
        let mut room = self.rails.reserve(self.link, len).unwrap().unwrap();
        room.copy_from(vec![1; len][..].into());
        self.rails.commit(self.link, len);
    }

    fn send(&mut self, len: usize) {
        self.commit(len);
        self.rails.flush(self.link);
    }
}

/// Two started ends of a link that carries a byte a nanosecond.
fn linked() -> (Network, [End; 2]) {
    let abilities = Abilities { read: true, cpu_copies: true, ..Abilities::default() };
    let fabric =
        Fabric { latency: LATENCY, bandwidth: 1_000_000_000, abilities, ..Fabric::default() };
    let network = Network::new(0, &[fabric]);
    let (mut a, b) = (network.join(), network.join());
    a.connect(b.address(), &mut Events::new());
    network.advance(2 * LATENCY);
    let mut ends = [a, b].map(|mut rails| {
        rails.poll(&mut Events::new());
        let link = network.links(rails.host())[0];
        rails.start(link);
        End { rails, link }
    });
    network.advance(LATENCY);
    assert!(ends.iter_mut().all(|end| matches!(end.events()[..], [Event::Started(_)])));
    (network, ends)
}

#[test]
fn a_frame_takes_the_latency_and_its_turn_on_the_wire() {
    let (network, [mut a, mut b]) = linked();
    let start = network.now();
    for _ in 0..2 {
        b.post();
        a.send(1000);
    }
    for nanoseconds in [1000, 2000] {
        network.step(Duration::MAX);
        assert_eq!(network.now() - start, LATENCY + Duration::from_nanos(nanoseconds));
        assert!(matches!(b.events()[..], [Event::Landed(_)]));
    }
}

#[test]
fn a_death_delivers_what_was_flushed_and_no_more() {
    let (network, [mut a, mut b]) = linked();
    b.post();
    b.post();
    a.send(5);
    a.commit(6);
    network.kill(a.rails.host());
    network.advance(2 * LATENCY);
    assert!(matches!(b.events()[..], [Event::Landed(_), Event::Broken(..)]));
    let lengths = [(); 2].map(|()| b.rails.recv(b.link).unwrap().map(|frame| frame.1));
    assert_eq!(lengths, [Some(5), None]);
}

#[test]
#[should_panic = "a frame that found no posted vbuf"]
fn a_frame_without_a_vbuf_is_caught() {
    let (network, [mut a, _b]) = linked();
    a.send(8);
    network.advance(2 * LATENCY);
}

#[test]
#[should_panic = "a transfer outside exposed memory"]
fn a_read_past_the_exposed_memory_is_caught() {
    let (_network, [mut a, mut b]) = linked();
    let (exposed, mut local) = ([1; 16], [0; 9]);
    // SAFETY: both buffers are in scope for both calls, and the transfer ends at once.
    unsafe {
        let remote = b.rails.expose(b.link, exposed[..8].into(), Access::Read).unwrap();
        a.rails.transfer(a.link, Access::Read, &[Segment::from(&mut local[..])], remote, 0);
    }
}
