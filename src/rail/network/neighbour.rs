//! Whose process is at the other end of a TCP connection that stays on this host.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    net::{IpAddr, SocketAddr},
    os::fd::AsFd,
};

use ipnet::IpNet;
use rustix::{net, process::geteuid};

/// A connection to one of this host's own addresses.
#[derive(Clone, Copy, Debug)]
pub struct Neighbour {
    ours: SocketAddr,
    theirs: SocketAddr,
}

impl Neighbour {
    /// `None` unless `socket` leads to loopback, to its own address or to one of `hosts`.
    pub fn of(socket: impl AsFd, hosts: &[IpNet]) -> Option<Self> {
        let ours: SocketAddr = net::getsockname(&socket).ok()?.try_into().ok()?;
        let theirs: SocketAddr = net::getpeername(&socket).ok()??.try_into().ok()?;
        let is_here = |ip: IpAddr| ip == ours.ip() || hosts.iter().any(|host| host.addr() == ip);
        (theirs.ip().is_loopback() || is_here(theirs.ip())).then_some(Self { ours, theirs })
    }

    /// Reads the kernel's table of connections, which takes milliseconds.
    pub fn is_same_user(&self) -> bool {
        let table = if self.ours.is_ipv4() { "/proc/net/tcp" } else { "/proc/net/tcp6" };
        let Ok(table) = File::open(table) else { return false };
        self.owner(BufReader::new(table).lines().map_while(Result::ok)) == Some(geteuid().as_raw())
    }

    fn owner(&self, mut rows: impl Iterator<Item = String>) -> Option<u32> {
        // A connection that is closing is listed as root's, whoever had it.
        const ESTABLISHED: &str = "01";
        let wanted = [&*spell(self.theirs), &*spell(self.ours), ESTABLISHED];
        rows.find_map(|row| {
            let columns: Vec<_> = row.split_whitespace().collect();
            (*columns.get(1..4)? == wanted).then(|| columns.get(7)?.parse().ok())?
        })
    }
}

/// A socket's address as the table has it.
fn spell(place: SocketAddr) -> String {
    let octets = match place.ip() {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let words =
        octets.as_chunks().0.iter().map(|&word| format!("{:08X}", u32::from_ne_bytes(word)));
    format!("{}:{:04X}", words.collect::<String>(), place.port())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_owner_is_that_of_the_other_end_while_it_is_open() {
        let [ours, theirs] = ["127.0.0.1:7", "127.0.0.1:8"].map(|place| place.parse().unwrap());
        let row = |from, to, state, user| {
            format!("  0: {} {} {state} 0:0 00:0 0 {user} 0 99", spell(from), spell(to))
        };
        let owner = |other| {
            Neighbour { ours, theirs }.owner([row(ours, theirs, "01", 5), other].into_iter())
        };
        assert_eq!(owner(row(theirs, ours, "01", 6)), Some(6));
        assert_eq!(owner(row(theirs, ours, "05", 0)), None);
    }
}
