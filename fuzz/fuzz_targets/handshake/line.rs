//! The rails under test, and the fuzzer's end of a connection to them.

use std::{
    io::{IoSlice, IoSliceMut},
    mem::MaybeUninit,
    net::{SocketAddr, TcpListener, TcpStream},
    os::fd::{AsFd, OwnedFd},
    time::Duration,
};

use prepost::{
    Address,
    internals::{
        Settings, identity_of,
        rail::{Access, Event, Events, Rail, RailSet, Rails, contact::message::Message},
        vbuf::{Class, Pool},
    },
};
use rustix::{fs, io::Errno, net::*};

pub struct Victim {
    /// Before `memory`, which it may write until it is dropped.
    pub rails: Rails,
    pub events: Events,
    pub opened: bool,
    /// Exposed on each link. The sanitizer guards its ends.
    memory: Vec<u8>,
}

impl Victim {
    pub fn open(rails: &str) -> Self {
        let mut settings = Settings::default();
        settings.set("rails", rails).unwrap();
        // A card names an address to read in this process, which the sanitizer would object to.
        settings.set("single_copy", "off").unwrap();
        let rails = Rails::open(&settings).unwrap();
        Self { rails, events: Events::new(), opened: false, memory: vec![0; 48] }
    }

    pub fn address(&self) -> Address {
        *self.rails.address()
    }

    /// Plays the engine.
    fn serve(&mut self) {
        let Self { rails, events, opened, memory } = self;
        rails.tick(rails.now(), events);
        rails.poll(events);
        for event in events.drain(..) {
            match event {
                Event::Opened { link, .. } => {
                    for _ in 0..if rails.arena(link).is_none() { 4 } else { 0 } {
                        rails.post_recv(link, Pool::new(0).take(Class::EAGER).unwrap()).unwrap();
                    }
                    // SAFETY: the memory outlives the rails.
                    unsafe { rails.expose(link, (&mut memory[16..32]).into(), Access::Write) };
                    rails.start(link);
                    *opened = true;
                }
                Event::Broken(link, _) => rails.close(link),
                _ => {}
            }
        }
        assert_eq!([&memory[..16], &memory[32..]], [[0; 16]; 2]);
    }
}

pub struct Line {
    socket: OwnedFd,
    is_stream: bool,
    heard: Vec<u8>,
    /// How many descriptors have come.
    pub files: usize,
}

fn name(address: &Address) -> SocketAddrUnix {
    let name = format!("prepost/shm/{}", identity_of(address));
    SocketAddrUnix::new_abstract_name(name.as_bytes()).unwrap()
}

fn local_socket() -> OwnedFd {
    socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap()
}

pub fn listen_on_port() -> (OwnedFd, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let place = listener.local_addr().unwrap();
    (listener.into(), place)
}

pub fn listen_as(address: &Address) -> OwnedFd {
    let listener = local_socket();
    bind(&listener, &name(address)).and_then(|()| listen(&listener, 8)).unwrap();
    listener
}

fn sealed_file(pages: u16) -> OwnedFd {
    let file = fs::memfd_create("fuzz", fs::MemfdFlags::ALLOW_SEALING).unwrap();
    fs::ftruncate(&file, u64::from(pages) << 12).unwrap();
    fs::fcntl_add_seals(&file, fs::SealFlags::SHRINK).unwrap();
    file
}

impl Line {
    fn new(socket: OwnedFd) -> Self {
        let is_stream = sockopt::set_tcp_nodelay(&socket, true).is_ok();
        // So that a long run does not leave every port in TIME_WAIT.
        sockopt::set_socket_linger(&socket, Some(Duration::ZERO)).unwrap();
        Self { socket, is_stream, heard: Vec::new(), files: 0 }
    }

    pub fn to_port(place: SocketAddr) -> Self {
        Self::new(TcpStream::connect(place).unwrap().into())
    }

    pub fn to_name(address: &Address) -> Self {
        let socket = local_socket();
        connect(&socket, &name(address)).unwrap();
        Self::new(socket)
    }

    pub fn accept(listener: &OwnedFd) -> Self {
        Self::new(accept(listener).unwrap())
    }

    /// Sends `bytes`, with a file for each number of pages. The victim may have hung up.
    pub fn say(&self, bytes: &[u8], files: &[u16]) {
        let files: Vec<_> = files.iter().copied().map(sealed_file).collect();
        let files: Vec<_> = files.iter().map(AsFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !files.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(&files));
        }
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        let _ = sendmsg(&self.socket, &[IoSlice::new(bytes)], &mut control, flags);
    }

    /// Serves the victim until it sends something. Nothing means that it has hung up.
    fn receive(&mut self, victim: &mut Victim, most: usize) -> Vec<u8> {
        let mut bytes = vec![0; most];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let len = loop {
            let into = &mut [IoSliceMut::new(&mut bytes)];
            match recvmsg(&self.socket, into, &mut control, RecvFlags::DONTWAIT) {
                Err(Errno::AGAIN) => victim.serve(),
                // It comes once, ahead of what the victim sent before it hung up.
                Err(Errno::CONNRESET) => {}
                outcome => break outcome.map_or(0, |message| message.bytes),
            }
        };
        self.files += control.drain().count();
        bytes.truncate(len);
        self.heard.extend(&bytes);
        bytes
    }

    /// The victim's next message.
    pub fn hear(&mut self, victim: &mut Victim) -> Vec<u8> {
        if !self.is_stream {
            return self.receive(victim, 512);
        }
        let mut message = Vec::new();
        while let missing @ 1.. = Message::length(&message).unwrap() - message.len() {
            let part = self.receive(victim, missing);
            assert!(!part.is_empty(), "it hung up in place of an answer");
            message.extend(part);
        }
        message
    }

    /// Says no more, and gives how many bytes came before the victim hung up, as it must.
    pub fn finish(&mut self, victim: &mut Victim, ours: &Address) -> usize {
        let _ = shutdown(&self.socket, Shutdown::Write);
        let before = self.heard.len();
        while !self.receive(victim, 512).is_empty() {}
        for address in [*ours, victim.address()] {
            let key = &address.as_bytes()[9..21];
            assert!(self.heard.windows(key.len()).all(|part| part != key), "a key was sent");
        }
        self.heard.len() - before
    }
}
