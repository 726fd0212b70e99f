//! The handshake against real rails, on TCP over loopback and on shm, calling and being called.
//!
//! No fuzzer guesses a tag, so this end first plays some turns by the rules. The first bytes of the
//! input choose the rail and the role, how many turns, and a byte to spoil in the last of them.
//! The rest is sent after that.
#![no_main]

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use libfuzzer_sys::fuzz_target;
use prepost::{
    Address,
    internals::{
        numbered_address,
        rail::{
            Rail,
            contact::message::{HEADER, Join, Message, Offer},
            proof::{Callee, Caller, Place},
        },
        wire::VERSION,
    },
};

use self::line::{Line, Victim};

#[path = "handshake/line.rs"]
mod line;

const TIMEOUT: Duration = Duration::from_secs(30);

struct Script<'a> {
    turns: u8,
    spoil_at: usize,
    spoil: u8,
    rest: &'a [u8],
}

fuzz_target!(|input: &[u8]| {
    let &[role, turns, spoil_at, spoil, ref rest @ ..] = input else { return };
    if let Ok(message) = Message::parse(rest) {
        assert_eq!(Message::parse(&message.emit()), Ok(message));
    }
    let (turns, rest) = (turns % 4, &rest[..rest.len().min(8192)]);
    let script = Script { turns, spoil_at: spoil_at.into(), spoil, rest };
    [call_tcp, answer_tcp, call_shm, answer_shm][usize::from(role % 4)](&script);
});

impl Script<'_> {
    /// `message` as it is sent in `turn`, counting from 1, if that is played.
    fn turn(&self, turn: u8, mut message: Vec<u8>) -> Option<Vec<u8>> {
        let at = self.spoil_at % message.len();
        message[at] ^= if turn == self.turns { self.spoil } else { 0 };
        (turn <= self.turns).then_some(message)
    }

    fn is_clean(&self, turn: u8) -> bool {
        turn < self.turns || (turn == self.turns && self.spoil == 0)
    }

    /// Whether the `len` signed bytes at `start` went intact, in a message of `whole` bytes.
    fn has_signed(&self, turn: u8, start: usize, len: usize, whole: usize) -> bool {
        let missed = !(start..start + len).contains(&(self.spoil_at % whole));
        self.is_clean(turn) || (turn == self.turns && missed)
    }
}

/// Our own address. Its name on shm is one that no other fuzzer on the host has.
fn ours() -> Address {
    numbered_address(u64::from(std::process::id()) << 32 | 0xf022)
}

fn call_tcp(script: &Script<'_>) {
    let mut victim = Victim::open("tcp:127.0.0.1,tcp:127.0.0.1");
    let bytes = *victim.address().as_bytes();
    let place = SocketAddr::from((Ipv4Addr::LOCALHOST, u16::from_le_bytes([bytes[21], bytes[22]])));
    let mut line = Line::to_port(place);
    let mut play = || {
        let (caller, hello) = Caller::begin(&victim.address(), Place::Network(place)).unwrap();
        line.say(&script.turn(1, Message::Hello(hello).emit())?, &[]);
        script.is_clean(1).then_some(())?;
        let Ok(Message::Challenge(challenge)) = Message::parse(&line.hear(&mut victim)) else {
            panic!("a good hello got no challenge");
        };
        let proof = caller.prove(&challenge, &ours()).expect("the challenge is good");
        line.say(&script.turn(2, Message::Proof(proof, TIMEOUT).emit())?, &[]);
        line.say(&script.turn(3, Message::Join(Join::default()).emit())?, &[]);
        Some(())
    };
    play();
    line.say(script.rest, &[]);
    line.finish(&mut victim, &ours());
    assert!(
        !victim.opened || script.has_signed(2, HEADER, 80, HEADER + 84),
        "a link needs the key"
    );
    assert!(victim.opened || !script.is_clean(3), "a link needs nothing more");
}

fn answer_tcp(script: &Script<'_>) {
    let mut victim = Victim::open("tcp:127.0.0.1,tcp:127.0.0.1");
    let (listener, place) = line::listen_on_port();
    let mut bytes = *ours().as_bytes();
    bytes[21..23].copy_from_slice(&place.port().to_le_bytes());
    bytes[23..28].copy_from_slice(&[1, 127, 0, 0, 1]);
    victim.rails.connect(&Address::from_bytes(&bytes).unwrap(), &mut victim.events);
    let mut line = Line::accept(&listener);
    let Ok(Message::Hello(hello)) = Message::parse(&line.hear(&mut victim)) else { panic!() };
    let (callee, challenge) =
        Callee::answer(&ours(), Place::Network(place), &hello).unwrap().unwrap();
    let offer = Offer::Tcp(vec!["127.0.0.1/8".parse().unwrap()]);
    let turns = [
        Message::Challenge(challenge),
        Message::Welcome(vec![offer], TIMEOUT),
        Message::Accept(vec![]),
    ];
    let said = (1..).zip(turns).filter_map(|(turn, message)| script.turn(turn, message.emit()));
    line.say(&kept_on_loopback(&[said.flatten().collect(), script.rest.to_vec()].concat()), &[]);
    if script.is_clean(1) {
        let Ok(Message::Proof(proof, _)) = Message::parse(&line.hear(&mut victim)) else {
            panic!()
        };
        assert_eq!(callee.check(&proof), Some(victim.address()));
    }
    let more = line.finish(&mut victim, &ours());
    let proved = script.has_signed(1, HEADER, 32, HEADER + 32);
    assert!(proved || (more == 0 && !victim.opened), "an impostor is told nothing more");
    assert!(victim.opened || !script.is_clean(3), "a link needs nothing more");
}

/// The victim calls the hosts that a `Welcome` names, so they must all be our own.
fn kept_on_loopback(mut bytes: &[u8]) -> Vec<u8> {
    let mut kept = Vec::new();
    while let Some(whole) = Message::length(bytes).ok().and_then(|len| bytes.get(..len))
        && let Ok(mut message) = Message::parse(whole)
    {
        if let Message::Welcome(offers, _) = &mut message {
            for offer in offers {
                let Offer::Tcp(hosts) = offer else { continue };
                for host in hosts {
                    *host = format!("127.0.0.1/{}", host.prefix_len() % 33).parse().unwrap();
                }
            }
        }
        kept.extend(message.emit());
        bytes = &bytes[whole.len()..];
    }
    [&kept, bytes].concat()
}

/// What `rest` gives on shm: a card, the sizes of two files in pages, and further messages.
fn local_parts(rest: &[u8]) -> ([u8; 24], [u16; 2], &[u8]) {
    let (card, rest) = rest.split_first_chunk().unwrap_or((&[0; 24], &[]));
    let (&[a, b, c, d], rest) = rest.split_first_chunk().unwrap_or((&[0; 4], &[]));
    (*card, [[a, b], [c, d]].map(u16::from_le_bytes), rest)
}

/// Sends messages that each come after a length, a count of files and their size.
fn say_all(line: &mut Line, mut bytes: &[u8]) {
    while let &[len, files, pages, ref rest @ ..] = bytes {
        let message;
        (message, bytes) = rest.split_at(rest.len().min(len.into()));
        line.say(message, &[pages.into(); 3][..usize::from(files % 4)]);
    }
}

fn call_shm(script: &Script<'_>) {
    let (mut victim, (card, pages, rest)) = (Victim::open("shm"), local_parts(script.rest));
    let mut line = Line::to_name(&victim.address());
    let mut play = || {
        let (caller, hello) = Caller::begin(&victim.address(), Place::Local).unwrap();
        line.say(&script.turn(1, [&[VERSION, 0], &hello[..]].concat())?, &[]);
        script.is_clean(1).then_some(())?;
        let challenge = line.hear(&mut victim)[2..].try_into().unwrap();
        let proof = caller.prove(&challenge, &ours()).expect("the challenge is good");
        line.say(&script.turn(2, [&[VERSION, 2], &proof[..], &card].concat())?, &pages[..1]);
        Some(())
    };
    play();
    say_all(&mut line, rest);
    line.finish(&mut victim, &ours());
    assert!(line.files == 0 || script.has_signed(2, 2, 80, 106), "a descriptor needs the key");
}

fn answer_shm(script: &Script<'_>) {
    let (mut victim, (card, pages, rest)) = (Victim::open("shm"), local_parts(script.rest));
    let listener = line::listen_as(&ours());
    victim.rails.connect(&ours(), &mut victim.events);
    let mut line = Line::accept(&listener);
    let hello = line.hear(&mut victim)[2..].try_into().unwrap();
    let (_, challenge) = Callee::answer(&ours(), Place::Local, &hello).unwrap().unwrap();
    let turns = [([&[VERSION, 1], &challenge[..]], &[][..]), ([&[VERSION, 3], &card[..]], &pages)];
    for (turn, (parts, files)) in (1..).zip(turns) {
        script.turn(turn, parts.concat()).inspect(|message| line.say(message, files));
    }
    say_all(&mut line, rest);
    let more = line.finish(&mut victim, &ours());
    let is_silent = more == 0 && line.files == 0 && !victim.opened;
    assert!(is_silent != script.is_clean(1), "only the holder of the key is told more");
}
