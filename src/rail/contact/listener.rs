//! Listening sockets: one for each of the endpoint's addresses, all on one port.

use std::{
    io::{self, ErrorKind},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    ops::RangeInclusive,
};

use super::{line::Line, refusal};
use crate::{
    Error, Result,
    error::Fault,
    rail::{
        network::interfaces::is_forbidden,
        poller::{Interest, Owner, Poller},
        socket::Socket,
    },
};

/// How often the kernel may choose a port that turns out to be taken on another address.
const DRAWS: usize = 64;

#[derive(Debug)]
pub struct Listener {
    sockets: Vec<(IpAddr, Socket)>,
    port: u16,
    /// Given up when descriptors run out, so that a caller can be told and does not wait for ever.
    spare: Option<Socket>,
    /// Whether callers may be waiting. The poller reports only new ones.
    pub backlog: bool,
}

impl Listener {
    /// Listens on those of `hosts` that are usable. `start` spreads endpoints over `ports`. The
    /// inner error is that of a sandbox which forbids them all.
    pub fn open(
        hosts: &[IpAddr],
        ports: Option<RangeInclusive<u16>>,
        start: usize,
        poller: &Poller,
    ) -> Result<Result<Self>> {
        let mut candidates = ports.clone().map_or(vec![0; DRAWS], Vec::from_iter);
        let start = start % candidates.len().max(1);
        candidates.rotate_left(start);
        let failed = |error| Error::system("listen on TCP", error);
        for port in candidates {
            match Self::on_port(hosts, port, poller) {
                Err(error) if error.kind() == ErrorKind::AddrInUse => {}
                // A port below 1024 is forbidden too, and that is the user's to mend.
                Err(error) if is_forbidden(&error) && port == 0 => return Ok(Err(failed(error))),
                outcome => return outcome.map(Ok).map_err(failed),
            }
        }
        let ports = ports.map_or("that was tried".into(), |ports| {
            format!("from {} to {}", ports.start(), ports.end())
        });
        let advice = "each endpoint of a host needs one, so widen PREPOST_TCP_PORTS";
        Err(Error::System(format!("every TCP port {ports} is in use; {advice}").into()))
    }

    fn on_port(hosts: &[IpAddr], mut port: u16, poller: &Poller) -> io::Result<Self> {
        let (mut sockets, mut ban) = (Vec::new(), None);
        for &host in hosts {
            let socket = match Socket::listen(SocketAddr::new(host, port)) {
                // An IPv6 address is listed before it is ready for use.
                Err(error) if error.kind() == ErrorKind::AddrNotAvailable => continue,
                Err(error) if is_forbidden(&error) => {
                    ban = Some(error);
                    continue;
                }
                socket => socket?,
            };
            port = socket.local()?.port();
            poller.add(&socket, Owner::Listener, Interest::IN | Interest::ET)?;
            sockets.push((host, socket));
        }
        match ban {
            Some(ban) if sockets.is_empty() => Err(ban),
            _ => Ok(Self { sockets, port, spare: Some(spare()?), backlog: false }),
        }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn listens_on(&self, host: IpAddr) -> bool {
        self.sockets.iter().any(|(bound, _)| *bound == host)
    }

    /// The next caller. An error means that one is waiting and cannot be taken.
    pub fn accept(&mut self) -> io::Result<Option<Socket>> {
        // So that a crowd on one address does not starve the others.
        let turn = self.sockets.len().min(1);
        self.sockets.rotate_left(turn);
        for (_, listener) in &self.sockets {
            match listener.accept() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                // Running out of descriptors is reported even if nobody is calling.
                Err(_) if !listener.is_readable() => {}
                outcome => return outcome.map(Some),
            }
        }
        self.backlog = false;
        Ok(None)
    }

    /// Tells the next caller of `fault`, for which it cannot be taken.
    pub fn turn_away(&mut self, fault: &Fault) {
        self.spare = None;
        if let Ok(Some(socket)) = self.accept() {
            let _ = Line::new(socket).say(&refusal(fault));
        }
        self.spare = spare().ok();
    }
}

fn spare() -> io::Result<Socket> {
    Socket::new(Ipv4Addr::LOCALHOST.into()).or_else(|_| Socket::new(Ipv6Addr::LOCALHOST.into()))
}
