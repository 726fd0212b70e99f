//! What somebody learns, and is trusted with, who answers at a place that an address names.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    time::Duration,
};

use prepost::{
    Address, Cause,
    internals::rail::contact::message::{Message, Offer},
};

use crate::bare::{Bare, together};

const ONE_HOST: &str = "rails=tcp:127.0.0.1";

/// Has `caller` call `callee` at a port of the test's own, and takes the call.
fn intercept(caller: &mut Bare, callee: &Bare) -> TcpStream {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut address = *callee.address().as_bytes();
    address[21..23].copy_from_slice(&server.local_addr().unwrap().port().to_le_bytes());
    caller.connect(Address::from_bytes(&address).unwrap());
    let stream = server.accept().unwrap().0;
    stream.set_nonblocking(true).unwrap();
    stream
}

/// What has arrived on `stream`.
fn arrived(mut stream: &TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = stream.read_to_end(&mut bytes);
    bytes
}

#[test]
fn an_impostor_learns_no_key_and_is_not_believed() {
    let offer = Offer::Tcp(vec!["127.0.0.1/8".parse().unwrap()]);
    let welcome = Message::Welcome(vec![offer], Duration::from_secs(30));
    for (answer, reason) in [
        ([welcome.emit(), Message::Accept(vec![]).emit()].concat(), "not a prepost endpoint"),
        (b"prep\x02\x08\x20\x00".iter().chain(&[7; 32]).copied().collect(), "not have its key"),
        (b"prep\x09\0\0\0".to_vec(), "version 9 of prepost's wire format, and we have version 2"),
    ] {
        let (mut a, b) = (Bare::open(ONE_HOST), Bare::open(ONE_HOST));
        let (mut stream, mut said) = (intercept(&mut a, &b), Vec::new());
        a.until(|_| {
            said.extend(arrived(&stream));
            !said.is_empty()
        });
        stream.write_all(&answer).unwrap();
        a.until(|a| a.opened > 0 || !a.faults.is_empty());
        said.extend(arrived(&stream));
        for address in [a.address(), b.address()] {
            assert!(
                said.windows(12).all(|part| *part != address.as_bytes()[9..21]),
                "a key leaked"
            );
        }
        assert_eq!(a.opened, 0);
        assert!(a.faults[0].to_string().contains(reason), "{}", a.faults[0]);
    }
}

#[test]
fn a_call_that_is_passed_on_from_a_wrong_place_makes_no_link() {
    let (mut a, mut b) = (Bare::open(ONE_HOST), Bare::open(ONE_HOST));
    let near = intercept(&mut a, &b);
    let far = TcpStream::connect(b.socket_address()).unwrap();
    far.set_nonblocking(true).unwrap();
    together(&mut [&mut a, &mut b], |all| {
        for (from, mut to) in [(&near, &far), (&far, &near)] {
            let _ = to.write_all(&arrived(from));
        }
        assert_eq!(all[0].opened + all[1].opened, 0);
        !all[0].faults.is_empty()
    });
    assert_eq!(a.faults[0].cause(), Cause::Unreachable);
}
