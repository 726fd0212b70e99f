//! The Unix sockets over which links are made and sleepers woken.
//!
//! A socket's closing is how the kernel reports a dead peer, so no forked child shares one.

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    sync::Arc,
};

use rustix::{
    io::{Errno, Result},
    net::{
        self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
        SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown, SocketAddrUnix,
        SocketFlags, SocketType,
    },
    process::{Pid, geteuid},
};

use crate::{
    address::Identity,
    rail::{
        poller::{Interest, Owner, Poller},
        unforked::Unforked,
    },
};

pub type Socket = Unforked<OwnedFd>;

/// The most descriptors that one message carries.
const FILES: usize = 2;
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// A socket in the epoll set.
#[derive(Debug)]
pub struct Watched {
    socket: Socket,
    poller: Arc<Poller>,
}

impl Watched {
    pub fn new(socket: Socket, poller: &Arc<Poller>, owner: Owner) -> Result<Self> {
        poller.add(&socket, owner, Interest::IN).map_err(|error| errno(&error))?;
        Ok(Self { socket, poller: poller.clone() })
    }
}

impl AsFd for Watched {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Watched {
    /// Closing is not enough while a child that is about to `exec` has a copy.
    fn drop(&mut self) {
        self.poller.remove(&self.socket);
        let _ = net::shutdown(&self.socket, Shutdown::Both);
    }
}

/// The number by which a peer can be told of `error`.
pub fn errno(error: &io::Error) -> Errno {
    Errno::from_io_error(error).unwrap_or(Errno::PROTO)
}

/// Abstract names leave nothing behind in any directory.
fn name(identity: Identity) -> Result<SocketAddrUnix> {
    SocketAddrUnix::new_abstract_name(format!("prepost/shm/{identity}").as_bytes())
}

pub fn unconnected() -> Result<Socket> {
    Unforked::new(|| net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None))
}

pub fn listen(identity: Identity) -> Result<Socket> {
    let socket = unconnected()?;
    net::bind(&socket, &name(identity)?)?;
    net::listen(&socket, i32::MAX)?;
    Ok(socket)
}

pub fn accept(listener: impl AsFd) -> Result<Socket> {
    Unforked::new(|| net::accept_with(listener, FLAGS))
}

pub fn connect(identity: Identity) -> Result<Socket> {
    let socket = unconnected()?;
    net::connect(&socket, &name(identity)?)?;
    Ok(socket)
}

/// The process at the other end, if our PID namespace shows it. Fails if it is another user's.
pub fn same_user(socket: impl AsFd) -> Result<Option<Pid>> {
    // rustix's form of this call cannot express the process id 0 of a hidden process.
    let mut peer = libc::ucred { pid: 0, uid: libc::uid_t::MAX, gid: 0 };
    let (socket, mut len) = (socket.as_fd().as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    let into = (&raw mut peer).cast();
    // SAFETY: `peer` has room for `len` bytes. A failure leaves a user id that is nobody's.
    unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, into, &mut len) };
    if peer.uid == geteuid().as_raw() { Ok(Pid::from_raw(peer.pid)) } else { Err(Errno::ACCESS) }
}

/// Sends one message, without blocking and without `SIGPIPE`.
pub fn send(socket: impl AsFd, bytes: &[u8], files: &[BorrowedFd<'_>]) -> Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(FILES))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(files));
    }
    net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL).map(drop)
}

/// Receives one message and its descriptors. A length of zero means that the other end is closed.
pub fn receive(socket: impl AsFd, bytes: &mut [u8]) -> Result<(usize, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(FILES))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut once = || {
        net::recvmsg(&socket, &mut [IoSliceMut::new(bytes)], &mut control, RecvFlags::CMSG_CLOEXEC)
    };
    // An end that closes with messages unread causes one error, ahead of what it had sent.
    let message =
        once().or_else(|error| if error == Errno::CONNRESET { once() } else { Err(error) })?;
    let mut files = Vec::new();
    for part in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = part {
            files.extend(rights);
        }
    }
    // This is how the kernel says that it had no number for a descriptor.
    if message.flags.contains(ReturnFlags::CTRUNC) {
        return Err(Errno::MFILE);
    }
    Ok((message.bytes, files))
}
