//! The calls of `fi_rma(3)`. Each completes when the target has applied it, whatever was asked.

use std::ptr;

use prepost::{Key, Place, Segment};

use super::{Endpoint, State, completion::SILENT, operation::Operation, send::length};
use crate::{
    c::{array, one, segments, unsupported},
    errno::{Errno, Result},
    info::{INJECT_SIZE, TX_FLAGS},
    object::calls,
    sys::*,
};

// The engine copies a put of this size before it returns, which makes it an inject.
const _: () = assert!(INJECT_SIZE <= prepost::limits::TRY_SEND);

/// A place in a peer's memory, in libfabric's terms.
#[derive(Clone, Copy)]
pub struct Target {
    pub peer: fi_addr_t,
    pub offset: u64,
    pub key: u64,
}

/// How a one-sided operation was asked for.
#[derive(Clone, Copy)]
pub enum Call {
    /// With a context, and the endpoint's flags.
    Plain(Opaque),
    /// With a context and flags.
    Flagged(Opaque, u64),
    Inject,
}

impl State {
    /// Checks a one-sided operation that sends `outgoing` bytes. Its entry will have `kind`.
    pub(super) fn prepare(
        &self,
        target: Target,
        call: Call,
        kind: u64,
        outgoing: usize,
    ) -> Result<(Place, Operation)> {
        let (context, flags, silent) = match call {
            Call::Plain(context) => (context, self.tx_flags, 0),
            Call::Flagged(context, flags) => (context, flags, 0),
            Call::Inject => (ptr::null_mut(), FI_INJECT, SILENT),
        };
        Errno::BAD_FLAGS.unless(flags & !(TX_FLAGS | FI_MORE) == 0)?;
        Errno::TOO_LONG.unless(flags & FI_INJECT == 0 || outgoing <= INJECT_SIZE)?;
        let place = Place::new(self.peer(target.peer)?, Key(target.key), target.offset);
        Ok((place, Operation::new(context, kind | silent | (flags & FI_COMPLETION))))
    }

    /// # Safety
    /// The buffer stays valid, and is left alone, until the operation completes.
    unsafe fn get(&mut self, target: Target, buffer: &[Segment], call: Call) -> Result<()> {
        let (place, operation) = self.prepare(target, call, FI_RMA | FI_READ, 0)?;
        // SAFETY: the caller's promise.
        let started =
            unsafe { self.describe(buffer) }.and_then(|it| self.engine.get_described(place, it));
        self.track(started, operation)
    }

    /// # Safety
    /// The bytes stay valid and unchanged until the operation completes, unless it is an inject.
    unsafe fn put(&mut self, target: Target, bytes: &[Segment], call: Call) -> Result<()> {
        let (place, operation) = self.prepare(target, call, FI_RMA | FI_WRITE, length(bytes))?;
        // SAFETY: the caller's promise.
        let started = unsafe {
            if length(bytes) <= INJECT_SIZE && self.is_on_device(bytes) {
                self.engine.start_put(place, self.gather(bytes)?.into())
            } else {
                self.describe(bytes).and_then(|it| self.engine.put_described(place, it))
            }
        };
        self.track(started, operation)
    }
}

/// # Safety
/// The message's arrays are valid.
unsafe fn unpack<'a>(message: &fi_msg_rma) -> Result<(Target, &'a [Segment])> {
    // SAFETY: the caller's promise.
    let (local, remote) = unsafe {
        (
            segments(message.msg_iov, message.iov_count),
            array(message.rma_iov, message.rma_iov_count),
        )
    };
    match *remote {
        [fi_rma_iov { addr: offset, len, key }] if len == length(local) => {
            Ok((Target { peer: message.addr, offset, key }, local))
        }
        _ => Err(Errno::INVALID),
    }
}

pub static CALLS: fi_ops_rma = fi_ops_rma {
    size: size_of::<fi_ops_rma>(),
    read: Some(read),
    readv: Some(readv),
    readmsg: Some(readmsg),
    write: Some(write),
    writev: Some(writev),
    writemsg: Some(writemsg),
    inject: Some(inject),
    writedata: unsupported(),
    injectdata: unsupported(),
};

calls! {
    Endpoint, fid_ep;

    fn read(
        ep, buf: Opaque, len: usize, _: Opaque, peer: fi_addr_t, offset: u64, key: u64,
        context: Opaque,
    ) -> isize {
        ep.state().get(Target { peer, offset, key }, &one(buf, len), Call::Plain(context))
    }

    fn readv(
        ep, iov: *const iovec, _: *mut Opaque, count: usize, peer: fi_addr_t, offset: u64, key: u64,
        context: Opaque,
    ) -> isize {
        ep.state().get(Target { peer, offset, key }, segments(iov, count), Call::Plain(context))
    }

    fn readmsg(ep, message: *const fi_msg_rma, flags: u64) -> isize {
        let (target, buffer) = unpack(&*message)?;
        ep.state().get(target, buffer, Call::Flagged((*message).context, flags))
    }

    fn write(
        ep, buf: Input, len: usize, _: Opaque, peer: fi_addr_t, offset: u64, key: u64,
        context: Opaque,
    ) -> isize {
        ep.state().put(Target { peer, offset, key }, &one(buf, len), Call::Plain(context))
    }

    fn writev(
        ep, iov: *const iovec, _: *mut Opaque, count: usize, peer: fi_addr_t, offset: u64, key: u64,
        context: Opaque,
    ) -> isize {
        ep.state().put(Target { peer, offset, key }, segments(iov, count), Call::Plain(context))
    }

    fn writemsg(ep, message: *const fi_msg_rma, flags: u64) -> isize {
        let (target, bytes) = unpack(&*message)?;
        ep.state().put(target, bytes, Call::Flagged((*message).context, flags))
    }

    fn inject(ep, buf: Input, len: usize, peer: fi_addr_t, offset: u64, key: u64) -> isize {
        ep.state().put(Target { peer, offset, key }, &one(buf, len), Call::Inject)
    }
}
