//! The calls of `fi_msg(3)` and `fi_tagged(3)`: eighteen ways to say send, inject and receive.

use super::{Endpoint, receive::Wanted, send::Label};
use crate::{
    c::{one, segments},
    object::calls,
    sys::*,
};

pub static UNTAGGED: fi_ops_msg = fi_ops_msg {
    size: size_of::<fi_ops_msg>(),
    recv: Some(recv),
    recvv: Some(recvv),
    recvmsg: Some(recvmsg),
    send: Some(send),
    sendv: Some(sendv),
    sendmsg: Some(sendmsg),
    inject: Some(inject),
    senddata: Some(senddata),
    injectdata: Some(injectdata),
};

calls! {
    Endpoint, fid_ep;

    fn recv(ep, buf: Opaque, len: usize, _: Opaque, from: fi_addr_t, context: Opaque) -> isize {
        ep.state().receive(Wanted { from, tag: None }, &one(buf, len), context, None)
    }

    fn recvv(
        ep, iov: *const iovec, _: *mut Opaque, count: usize, from: fi_addr_t, context: Opaque,
    ) -> isize {
        ep.state().receive(Wanted { from, tag: None }, segments(iov, count), context, None)
    }

    fn recvmsg(ep, message: *const fi_msg, flags: u64) -> isize {
        let fi_msg { msg_iov, iov_count, addr: from, context, .. } = *message;
        let buffer = segments(msg_iov, iov_count);
        ep.state().receive(Wanted { from, tag: None }, buffer, context, Some(flags))
    }

    fn send(ep, buf: Input, len: usize, _: Opaque, to: fi_addr_t, context: Opaque) -> isize {
        ep.send(Label { to, tag: None, data: None }, &one(buf, len), context, None)
    }

    fn senddata(
        ep, buf: Input, len: usize, _: Opaque, data: u64, to: fi_addr_t, context: Opaque,
    ) -> isize {
        ep.send(Label { to, tag: None, data: Some(data) }, &one(buf, len), context, None)
    }

    fn sendv(
        ep, iov: *const iovec, _: *mut Opaque, count: usize, to: fi_addr_t, context: Opaque,
    ) -> isize {
        ep.send(Label { to, tag: None, data: None }, segments(iov, count), context, None)
    }

    fn sendmsg(ep, message: *const fi_msg, flags: u64) -> isize {
        let fi_msg { msg_iov, iov_count, addr: to, context, data, .. } = *message;
        let label = Label { to, tag: None, data: (flags & FI_REMOTE_CQ_DATA != 0).then_some(data) };
        ep.send(label, segments(msg_iov, iov_count), context, Some(flags))
    }

    fn inject(ep, buf: Input, len: usize, to: fi_addr_t) -> isize {
        ep.state().inject(Label { to, tag: None, data: None }, one(buf, len))
    }

    fn injectdata(ep, buf: Input, len: usize, data: u64, to: fi_addr_t) -> isize {
        ep.state().inject(Label { to, tag: None, data: Some(data) }, one(buf, len))
    }
}

pub static TAGGED: fi_ops_tagged = fi_ops_tagged {
    size: size_of::<fi_ops_tagged>(),
    recv: Some(trecv),
    recvv: Some(trecvv),
    recvmsg: Some(trecvmsg),
    send: Some(tsend),
    sendv: Some(tsendv),
    sendmsg: Some(tsendmsg),
    inject: Some(tinject),
    senddata: Some(tsenddata),
    injectdata: Some(tinjectdata),
};

calls! {
    Endpoint, fid_ep;

    fn trecv(
        ep, buf: Opaque, len: usize, _: Opaque, from: fi_addr_t, tag: u64, ignore: u64,
        context: Opaque,
    ) -> isize {
        ep.state().receive(Wanted { from, tag: Some((tag, ignore)) }, &one(buf, len), context, None)
    }

    fn trecvv(
        ep, iov: *const iovec, _: *mut Opaque, count: usize, from: fi_addr_t, tag: u64, ignore: u64,
        context: Opaque,
    ) -> isize {
        let wanted = Wanted { from, tag: Some((tag, ignore)) };
        ep.state().receive(wanted, segments(iov, count), context, None)
    }

    fn trecvmsg(ep, message: *const fi_msg_tagged, flags: u64) -> isize {
        let fi_msg_tagged { msg_iov, iov_count, addr: from, tag, ignore, context, .. } = *message;
        let wanted = Wanted { from, tag: Some((tag, ignore)) };
        let buffer = if flags & (FI_PEEK | FI_DISCARD) == 0 { iov_count } else { 0 };
        ep.state().receive(wanted, segments(msg_iov, buffer), context, Some(flags))
    }

    fn tsend(
        ep, buf: Input, len: usize, _: Opaque, to: fi_addr_t, tag: u64, context: Opaque,
    ) -> isize {
        ep.send(Label { to, tag: Some(tag), data: None }, &one(buf, len), context, None)
    }

    fn tsenddata(
        ep, buf: Input, len: usize, _: Opaque, data: u64, to: fi_addr_t, tag: u64, context: Opaque,
    ) -> isize {
        let label = Label { to, tag: Some(tag), data: Some(data) };
        ep.send(label, &one(buf, len), context, None)
    }

    fn tsendv(
        ep, iov: *const iovec, _: *mut Opaque, count: usize, to: fi_addr_t, tag: u64,
        context: Opaque,
    ) -> isize {
        let label = Label { to, tag: Some(tag), data: None };
        ep.send(label, segments(iov, count), context, None)
    }

    fn tsendmsg(ep, message: *const fi_msg_tagged, flags: u64) -> isize {
        let fi_msg_tagged { msg_iov, iov_count, addr: to, tag, context, data, .. } = *message;
        let data = (flags & FI_REMOTE_CQ_DATA != 0).then_some(data);
        let label = Label { to, tag: Some(tag), data };
        ep.send(label, segments(msg_iov, iov_count), context, Some(flags))
    }

    fn tinject(ep, buf: Input, len: usize, to: fi_addr_t, tag: u64) -> isize {
        ep.state().inject(Label { to, tag: Some(tag), data: None }, one(buf, len))
    }

    fn tinjectdata(ep, buf: Input, len: usize, data: u64, to: fi_addr_t, tag: u64) -> isize {
        ep.state().inject(Label { to, tag: Some(tag), data: Some(data) }, one(buf, len))
    }
}
