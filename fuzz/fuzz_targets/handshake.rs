//! Bytes sent to a listening TCP rail, over loopback: by a stranger, by a caller that has shown the
//! key, and on an open link. The first byte chooses which.
#![no_main]

use std::{
    cell::RefCell,
    io::{ErrorKind, Read, Write},
    net::{Ipv4Addr, Shutdown, TcpStream},
    time::Duration,
};

use libfuzzer_sys::fuzz_target;
use prepost::{
    Address,
    internals::{
        Settings,
        rail::{Access, Event, Events, Rail, RailSet, Rails, contact::message::Message},
        vbuf::Pool,
    },
};

thread_local! {
    static RAILS: RefCell<Rails> = {
        let settings = Settings { rails: vec!["tcp:127.0.0.1".into()], ..Settings::default() };
        RefCell::new(Rails::open(&settings).unwrap())
    };
}

fuzz_target!(|input: &[u8]| {
    let Some((stage, bytes)) = input.split_first() else { return };
    if let Ok(message) = Message::parse(bytes) {
        assert_eq!(Message::parse(&message.emit()), Ok(message));
    }
    RAILS.with_borrow_mut(|rails| call(rails, usize::from(stage % 3), bytes));
});

fn call(rails: &mut Rails, stage: usize, bytes: &[u8]) {
    let ours = *rails.address().as_bytes();
    let mut theirs = ours;
    theirs[1] ^= 1;
    let [called, caller] = [ours, theirs].map(|bytes| Address::from_bytes(&bytes).unwrap());
    let opening =
        [Message::Hello(called, caller, Duration::ZERO), Message::Join(Default::default())];
    let mut all: Vec<u8> = opening[..stage].iter().flat_map(Message::emit).collect();
    all.extend(bytes.iter().take(8192));

    let port = u16::from_le_bytes([ours[21], ours[22]]);
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    stream.write_all(&all).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    stream.set_nonblocking(true).unwrap();

    // Whatever was said, the rail hangs up in the end.
    let (mut memory, mut opened) = ([0; 48], false);
    while stream.read(&mut [0; 512]).map_or_else(|e| e.kind() == ErrorKind::WouldBlock, |n| n > 0) {
        opened |= serve(rails, &mut memory[16..32]);
    }
    assert!(stage == 1 || opened == (stage == 2), "a link needs the key, and nothing more");
    assert_eq!([&memory[..16], &memory[32..]], [[0; 16]; 2]);
}

/// Plays the engine, and says whether a link has opened.
fn serve(rails: &mut Rails, exposed: &mut [u8]) -> bool {
    let (mut events, mut opened) = (Events::new(), false);
    rails.tick(rails.now(), &mut events);
    rails.poll(&mut events);
    for event in events {
        match event {
            Event::Opened { link, .. } => {
                for _ in 0..4 {
                    rails.post_recv(link, Pool::new(0).take_for_rail(None).unwrap()).unwrap();
                }
                // SAFETY: the link is closed before `call` returns.
                unsafe { rails.expose(link, (&mut *exposed).into(), Access::Write) };
                rails.start(link);
                opened = true;
            }
            Event::Broken(link, _) => rails.close(link),
            _ => {}
        }
    }
    opened
}
