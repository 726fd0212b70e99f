//! A non-blocking TCP socket, and what the kernel knows about its connection.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::{Errno, retry_on_intr},
    net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt},
};

use super::unforked::Unforked;
use crate::{Cause, error::Fault, memory::Segment};

const FLAGS: SocketFlags = SocketFlags::NONBLOCK.union(SocketFlags::CLOEXEC);
/// Where `tcpi_rcv_ssthresh`, `tcpi_segs_out`, `tcpi_segs_in` and `tcpi_snd_wnd` lie in
/// `struct tcp_info`, in 32-bit words. The last came with Linux 5.4.
const RECEIVE_THRESHOLD: usize = 16;
const SEGMENTS_OUT: usize = 34;
const SEGMENTS_IN: usize = 35;
const SEND_WINDOW: usize = 57;

/// How long a host may be silent. Its kernel answers our probes, so its process need not run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Patience(Duration);

impl Patience {
    /// Probes go out in whole seconds, so anything shorter than two would accuse a live host.
    pub fn new(timeout: Duration) -> Self {
        Self(timeout.clamp(Duration::from_secs(2), Duration::from_secs(86_400)))
    }

    pub fn get(self) -> Duration {
        self.0
    }

    /// How far apart the probes of an idle connection are.
    pub fn interval(self) -> Duration {
        Duration::from_secs((self.0.as_secs() / 8).max(1))
    }

    /// The shorter of ours and a peer's `timeout`. Each end listens for the other's probes.
    pub fn shared_with(self, timeout: Duration) -> Self {
        self.min(Self::new(timeout))
    }

    /// The fault of a host that has been silent for this long.
    pub fn fault(self) -> Fault {
        let detail = format!("its host has not answered within the timeout of {:?}", self.0);
        Fault::new(Cause::Silent, detail)
    }

    /// The fault of a connection that ended with `error`.
    pub fn explain(self, error: io::Error) -> Fault {
        use io::ErrorKind::*;
        match error.kind() {
            UnexpectedEof | ConnectionReset | ConnectionAborted | BrokenPipe => {
                Fault::new(Cause::Died, "its process ended, or its connection was cut")
            }
            // The kernel reports the last routing error, if there was one, in place of a timeout.
            TimedOut | HostUnreachable | NetworkUnreachable => self.fault(),
            _ => Fault::system("use the connection", error),
        }
    }
}

/// A byte stream that never blocks. Moving no bytes means "not now", and its end is an error.
pub trait Stream {
    /// Reads what has arrived.
    fn read(&self, into: &mut [u8]) -> io::Result<usize>;

    /// Writes what there is room for.
    fn write(&self, from: &[u8]) -> io::Result<usize>;

    /// # Safety
    /// The segments must be writable.
    unsafe fn scatter(&self, into: &[Segment]) -> io::Result<usize>;

    /// # Safety
    /// The segments must be readable.
    unsafe fn gather(&self, from: &[Segment]) -> io::Result<usize>;

    /// How many bytes are sure to be taken, and to reach the other host even if nobody reads there.
    /// Where our kernel does not tell that host's window, it is taken to hold `assured` more.
    fn room(&self, assured: usize) -> io::Result<usize>;
}

/// One end of a connection, or a listener. It is closed with its last clone.
#[derive(Clone, Debug)]
pub struct Socket(Arc<Unforked<OwnedFd>>);

impl Socket {
    /// A socket for addresses of the same family as `like`.
    pub fn new(like: IpAddr) -> io::Result<Self> {
        let family = if like.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        Ok(Self(
            Unforked::new(|| net::socket_with(family, SocketType::STREAM, FLAGS, None))?.into(),
        ))
    }

    pub fn listen(at: SocketAddr) -> io::Result<Self> {
        let socket = Self::new(at.ip())?;
        sockopt::set_socket_reuseaddr(&socket, true)?;
        net::bind(&socket, &at)?;
        // The kernel lowers this to net.core.somaxconn.
        net::listen(&socket, i32::MAX)?;
        Ok(socket)
    }

    pub fn accept(&self) -> io::Result<Self> {
        Ok(Self(Unforked::new(|| net::accept_with(self, FLAGS))?.into()))
    }

    /// Begins to connect. Until that has ended, the socket takes no bytes.
    pub fn dial(from: Option<IpAddr>, to: SocketAddr, patience: Patience) -> io::Result<Self> {
        let socket = Self::new(to.ip())?;
        socket.watch(patience)?;
        if let Some(from) = from {
            // A port chosen now could not be shared with connections to other peers.
            socket.set(libc::IPPROTO_IP, libc::IP_BIND_ADDRESS_NO_PORT, 1)?;
            net::bind(&socket, &SocketAddr::new(from, 0))?;
        }
        match net::connect(&socket, &to) {
            Ok(()) | Err(Errno::INPROGRESS | Errno::INTR) => Ok(socket),
            Err(error) => Err(error.into()),
        }
    }

    /// Has the kernel probe the other host, and end the connection if that stays silent.
    pub fn watch(&self, patience: Patience) -> io::Result<()> {
        let interval = patience.interval();
        sockopt::set_tcp_nodelay(self, true)?;
        sockopt::set_tcp_keepidle(self, interval)?;
        sockopt::set_tcp_keepintvl(self, interval)?;
        sockopt::set_tcp_keepcnt(self, 32)?;
        sockopt::set_socket_keepalive(self, true)?;
        Ok(sockopt::set_tcp_user_timeout(self, patience.0.as_millis() as u32)?)
    }

    /// Lets a watched connection that stays idle survive an outage of all of `patience`. That may
    /// begin just before a probe and end just after one, and the kernel needs one more turn.
    pub fn stay_idle(&self, patience: Patience) -> io::Result<()> {
        let limit = patience.0 + 3 * patience.interval();
        Ok(sockopt::set_tcp_user_timeout(self, limit.as_millis() as u32)?)
    }

    /// Prepares a watched connection for payloads. Silence is then the caller's to notice, by
    /// [`segments`](Self::segments): the kernel's own deadline would also end a connection
    /// whose reader is alive and has let its window fill.
    pub fn carry_payloads(&self) -> io::Result<()> {
        sockopt::set_tcp_user_timeout(self, 0)?;
        // Within one host there is no congestion, and a default that paces, such as BBR, only delays.
        let peer = net::getpeername(self).ok().flatten().and_then(|it| it.try_into().ok());
        let local = self.local()?.ip();
        if peer.is_some_and(|peer: SocketAddr| peer.ip() == local || peer.ip().is_loopback()) {
            let _ = sockopt::set_tcp_congestion(self, "reno");
        }
        // A lower limit from the sysctl would refuse bytes that `room` has promised.
        self.set(libc::IPPROTO_TCP, libc::TCP_NOTSENT_LOWAT, i32::MAX)
    }

    pub fn is_readable(&self) -> bool {
        poll(&mut [PollFd::new(self, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }

    /// Whether the other end has closed the connection, or it has failed.
    pub fn has_ended(&self) -> bool {
        poll(&mut [PollFd::new(self, PollFlags::RDHUP)], Some(&Timespec::default())) == Ok(1)
    }

    /// Makes the socket read as ended once it is empty.
    pub fn end_input(&self) {
        let _ = net::shutdown(self, net::Shutdown::Read);
    }

    pub fn local(&self) -> io::Result<SocketAddr> {
        Ok(net::getsockname(self)?.try_into()?)
    }

    /// Counts of all that our host and the other have sent, probes and their answers included.
    pub fn segments(&self) -> io::Result<[u32; 2]> {
        let info = self.get(libc::IPPROTO_TCP, libc::TCP_INFO, [0; SEGMENTS_IN + 1])?;
        Ok([info[SEGMENTS_OUT], info[SEGMENTS_IN]])
    }

    /// How many bytes our kernel is sure to take beyond those that we have read: half of the
    /// window that it advertises when it holds none.
    pub fn intake(&self) -> io::Result<u32> {
        let info = self.get(libc::IPPROTO_TCP, libc::TCP_INFO, [0; RECEIVE_THRESHOLD + 1])?;
        Ok(info[RECEIVE_THRESHOLD] / 2)
    }

    /// The bytes written that the other host has not acknowledged.
    pub fn unacknowledged(&self) -> io::Result<usize> {
        let mut bytes: libc::c_int = 0;
        // SAFETY: this request writes one int.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::TIOCOUTQ, &mut bytes) } as isize)?;
        Ok(bytes as usize)
    }

    fn set(&self, level: i32, name: i32, value: i32) -> io::Result<()> {
        let value = (&raw const value).cast();
        // SAFETY: the option is read from one int.
        checked(unsafe { libc::setsockopt(self.0.as_raw_fd(), level, name, value, 4) } as isize)?;
        Ok(())
    }

    /// Words that an older kernel does not know keep the value that they have in `words`.
    fn get<const N: usize>(
        &self,
        level: i32,
        name: i32,
        mut words: [u32; N],
    ) -> io::Result<[u32; N]> {
        let (socket, into) = (self.0.as_raw_fd(), words.as_mut_ptr().cast());
        let mut len = size_of_val(&words) as libc::socklen_t;
        // SAFETY: the kernel writes at most `len` bytes.
        checked(unsafe { libc::getsockopt(socket, level, name, into, &mut len) } as isize)?;
        Ok(words)
    }
}

impl Stream for Socket {
    #[inline]
    fn read(&self, into: &mut [u8]) -> io::Result<usize> {
        received(net::recv(self, into, RecvFlags::empty()).map(|(len, _)| len))
    }

    #[inline]
    fn write(&self, from: &[u8]) -> io::Result<usize> {
        sent(retry_on_intr(|| net::send(self, from, SendFlags::NOSIGNAL)))
    }

    unsafe fn scatter(&self, into: &[Segment]) -> io::Result<usize> {
        // SAFETY: the caller vouches for the segments.
        received(checked(unsafe { libc::recvmsg(self.0.as_raw_fd(), &mut message(into), 0) }))
    }

    unsafe fn gather(&self, from: &[Segment]) -> io::Result<usize> {
        // SAFETY: the caller vouches for the segments.
        let send =
            || unsafe { libc::sendmsg(self.0.as_raw_fd(), &message(from), libc::MSG_NOSIGNAL) };
        sent(retry_on_intr(|| checked(send())))
    }

    fn room(&self, assured: usize) -> io::Result<usize> {
        // In this order, an acknowledgement between the two calls can only make the result smaller.
        let queued = self.unacknowledged()?;
        let info = self.get(libc::IPPROTO_TCP, libc::TCP_INFO, [u32::MAX; SEND_WINDOW + 1])?;
        let memory = self.get(libc::SOL_SOCKET, libc::SO_MEMINFO, [0; 6])?;
        let free = memory[libc::SK_MEMINFO_SNDBUF as usize]
            .saturating_sub(memory[libc::SK_MEMINFO_WMEM_QUEUED as usize]);
        let window = match info[SEND_WINDOW] {
            u32::MAX => assured,
            window => (window as usize).saturating_sub(queued),
        };
        // The kernel charges its own records too: with the smallest segments, twice the payload.
        Ok(window.min(free as usize / 3))
    }
}

impl AsFd for Socket {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn message(segments: &[Segment]) -> libc::msghdr {
    // SAFETY: all zeros is a message with no name and no control data.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    message.msg_iov = segments.as_ptr().cast_mut().cast();
    message.msg_iovlen = segments.len() as _;
    message
}

fn checked(result: isize) -> Result<usize, Errno> {
    let last = |_| Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO);
    result.try_into().map_err(last)
}

#[inline]
fn received(result: Result<usize, Errno>) -> io::Result<usize> {
    match result {
        Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
        Err(Errno::AGAIN | Errno::INTR) => Ok(0),
        other => Ok(other?),
    }
}

#[inline]
fn sent(result: Result<usize, Errno>) -> io::Result<usize> {
    if result == Err(Errno::AGAIN) { Ok(0) } else { Ok(result?) }
}
