//! Who gets a link, and what everyone else gets.

use std::{
    fs::File,
    io::{ErrorKind, Read, Write},
    net::{TcpListener, TcpStream},
    time::Duration,
};

use prepost::{
    Address, Cause,
    internals::rail::{
        Rail,
        contact::message::Message,
        proof::{Caller, Place},
    },
};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::{
    bare::{Bare, LO, assert_carries, fail_to_link, link, together},
    common::{Process, Usage, isolated, pattern},
};

fn call(bare: &Bare, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(bare.socket_address()).unwrap();
    stream.write_all(bytes).unwrap();
    stream.set_nonblocking(true).unwrap();
    stream
}

/// Fails if the stranger was told anything.
fn is_dropped(mut stream: &TcpStream) -> bool {
    match stream.read(&mut [0]) {
        Err(error) => error.kind() != ErrorKind::WouldBlock,
        Ok(len) => {
            assert_eq!(len, 0);
            true
        }
    }
}

fn hello(called: &Bare) -> Vec<u8> {
    let place = Place::Network(called.socket_address());
    Message::Hello(Caller::begin(&called.address(), place).unwrap().1).emit()
}

/// Polls `bare` until it has answered on `stream`.
fn answer(bare: &mut Bare, mut stream: &TcpStream) -> Message {
    let (mut answer, mut len) = ([0; 1000], 0);
    bare.until(|_| stream.read(&mut answer).map(|read| len = read).is_ok());
    Message::parse(&answer[..len]).unwrap()
}

#[test]
fn crossed_connects_give_one_link_on_each_rail_however_they_interleave() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut ends = [(); 2].map(|()| Bare::open("rails=tcp:lo,tcp:lo"));
        let addresses = ends.each_ref().map(Bare::address);
        let calls_at = [0, random.usize(..9)];
        for step in 0..18 {
            for end in (0..2).filter(|&end| calls_at[end] == step) {
                ends[end].connect(addresses[1 - end]);
            }
            ends[random.usize(..2)].poll();
        }
        let [a, b] = &mut ends;
        together(&mut [a, b], |all| all.iter().all(|end| end.links.len() >= 2));
        assert_carries(a, b);
        assert_carries(b, a);
        assert!(ends.iter().all(|end| end.opened == 2 && end.faults.is_empty()), "seed {seed}");
    }
}

#[test]
fn a_wrong_key_is_refused() {
    let (mut a, mut b) = (Bare::open(LO), Bare::open(LO));
    let mut wrong = *b.address().as_bytes();
    wrong[..21].copy_from_slice(&prepost::internals::numbered_address(1).as_bytes()[..21]);
    let fault = fail_to_link(&mut a, &mut b, Address::from_bytes(&wrong).unwrap());
    assert!(fault.cause() == Cause::Unreachable && fault.to_string().contains("key"), "{fault}");
}

#[test]
fn strangers_are_dropped_and_the_job_does_not_notice() {
    let (mut a, mut b) = (Bare::open(LO), Bare::open("rails=tcp:lo timeout=2s"));
    link(&mut a, &mut b, 1);
    let good = hello(&b);
    let too_long = [&good[..6], &[0xff, 0xff]].concat();
    let no_hello = Message::Join(Default::default()).emit();
    let rubbish = pattern(1, 5000);
    let all = [&b""[..], b"GET / HTTP/1.1\r\n\r\n", &rubbish, &good[..30], &too_long, &no_hello];
    let strangers = all.map(|bytes| call(&b, bytes));
    b.until(|_| strangers.iter().all(is_dropped));
    assert_carries(&mut a, &mut b);
    assert!(b.opened == 1 && b.faults.is_empty());
}

#[test]
fn a_crowd_of_strangers_holds_few_descriptors_and_keeps_no_peer_out() {
    isolated((), |()| {
        let (mut a, mut b) = (Bare::open(LO), Bare::open(LO));
        let mut strangers = Vec::new();
        let before = Usage::now().descriptors;
        for _ in 0..400 {
            strangers.push(call(&b, b""));
            b.poll();
        }
        link(&mut a, &mut b, 1);
        assert!(Usage::now().descriptors <= before + strangers.len() + 128 + 4);
    });
}

#[test]
fn a_hello_may_arrive_a_byte_at_a_time() {
    let mut b = Bare::open(LO);
    let mut stream = call(&b, b"");
    stream.set_nodelay(true).unwrap();
    for byte in hello(&b) {
        stream.write_all(&[byte]).unwrap();
        b.poll();
    }
    assert!(matches!(answer(&mut b, &stream), Message::Challenge(_)));
}

#[test]
fn a_hello_that_is_repeated_holds_one_connection_and_leads_no_further() {
    let mut b = Bare::open(LO);
    let overheard = hello(&b);
    let mut first = call(&b, &overheard);
    assert!(matches!(answer(&mut b, &first), Message::Challenge(_)));
    let second = call(&b, &overheard);
    assert!(matches!(answer(&mut b, &second), Message::Refuse(..)));
    first.write_all(&Message::Proof([0; 80], Duration::ZERO).emit()).unwrap();
    assert!(matches!(answer(&mut b, &first), Message::Refuse(..)));
    b.until(|_| is_dropped(&first) && is_dropped(&second));
}

#[test]
fn a_caller_of_another_version_is_told_ours() {
    let mut b = Bare::open(LO);
    let mut other = hello(&b);
    other[4] += 1;
    let stream = call(&b, &other[..8]);
    assert!(matches!(answer(&mut b, &stream), Message::Refuse(..)));
}

#[test]
fn a_caller_that_computes_in_the_middle_of_the_handshake_is_waited_for() {
    let mut b = Bare::open("rails=tcp:lo timeout=2s");
    let stream = call(&b, &hello(&b));
    answer(&mut b, &stream);
    b.poll_for(Duration::from_millis(2500));
    assert!(!is_dropped(&stream));
}

#[test]
fn a_call_that_is_dropped_unanswered_is_made_again_and_a_foreign_server_is_named() {
    let (mut a, b) = (Bare::open(LO), Bare::open("rails=tcp:127.0.0.1"));
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let place = server.local_addr().unwrap();
    let mut address = *b.address().as_bytes();
    address[21..23].copy_from_slice(&place.port().to_le_bytes());
    a.connect(Address::from_bytes(&address).unwrap());
    server.set_nonblocking(true).unwrap();
    a.until(|_| server.accept().is_ok());
    let mut second = None;
    a.until(|_| server.accept().map(|(stream, _)| second = Some(stream)).is_ok());
    second.as_ref().unwrap().write_all(b"220 mail ready\r\n").unwrap();
    let fault = a.fault().to_string();
    assert!(
        fault.contains(&place.to_string()) && fault.contains("not a prepost endpoint"),
        "{fault}"
    );
}

#[test]
fn a_peer_that_has_not_polled_yet_is_waited_for() {
    let (mut a, mut b) = (Bare::open("rails=tcp:lo timeout=2s"), Bare::open(LO));
    a.connect(b.address());
    a.poll_for(Duration::from_secs(5));
    link(&mut a, &mut b, 1);
    assert_carries(&mut a, &mut b);
}

#[test]
fn a_broken_rail_is_connected_again_beside_the_one_that_works() {
    let [mut a, mut b] = [(); 2].map(|()| Bare::open("rails=tcp:lo,tcp:lo"));
    link(&mut a, &mut b, 2);
    let broken = a.links.remove(0);
    a.rails.close(broken);
    a.connect(b.address());
    together(&mut [&mut a, &mut b], |all| {
        all.iter().all(|end| end.opened == 3 && end.links.len() == 2)
    });
    assert_carries(&mut a, &mut b);
    assert_eq!((a.faults.len(), b.faults.len()), (0, 1));
}

#[test]
fn running_out_of_descriptors_at_either_end_names_the_limit_and_passes() {
    let mut bare = Bare::open(LO);
    let mut process = Process::spawn((), |mut line, ()| {
        let mut bare = Bare::open(LO);
        let peer = bare.introduce(&mut line);
        setrlimit(Resource::Nofile, Rlimit { current: Some(64), maximum: Some(64) }).unwrap();
        let hoard: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
        bare.connect(peer);
        let fault = bare.fault();
        assert!(
            fault.cause() == Cause::Exhausted && fault.to_string().contains("ulimit -n"),
            "{fault}"
        );
        line.say(());
        bare.until(|_| line.ready(Duration::ZERO));
        drop(hoard);
        line.say(());
        bare.until(|bare| bare.frames == [b"at last"]);
    });
    let peer = bare.introduce(&mut process.line);
    process.line.hear::<()>();
    for _ in 0..2 {
        bare.connect(peer);
        let fault = bare.fault();
        assert!(
            fault.cause() == Cause::Exhausted && fault.to_string().contains("ulimit -n"),
            "{fault}"
        );
    }
    process.line.say(());
    process.line.hear::<()>();
    bare.connect(peer);
    bare.until(|bare| bare.links.len() == 1);
    assert!(bare.try_send(bare.links[0], b"at last"));
    process.join();
}
