//! The rail by which an endpoint reaches itself, so that sends to self take the common path.

use std::{collections::VecDeque, ptr};

use super::{Abilities, Access, Event, Events, Rail, Transfer};
use crate::{
    Address,
    error::Fault,
    ids::{LinkId, RailId},
    memory::{Segment, SpanMut},
    vbuf::Vbuf,
    wire::Remote,
};

/// One link whose two ends are the same.
#[derive(Debug)]
pub struct Loopback {
    link: LinkId,
    posted: VecDeque<Vbuf>,
    landed: VecDeque<(Vbuf, usize)>,
    started: bool,
}

impl Loopback {
    pub fn new(rail: RailId) -> Self {
        let link = LinkId { rail, index: 0 };
        Self { link, posted: VecDeque::new(), landed: VecDeque::new(), started: false }
    }
}

impl Rail for Loopback {
    fn name(&self, _: RailId) -> &str {
        "self"
    }

    fn connect(&mut self, peer: &Address, events: &mut Events) {
        let abilities =
            Abilities { read: true, write: true, to_self: true, ..Abilities::default() };
        events.push_back(Event::Opened { link: self.link, peer: Box::new(*peer), abilities });
        events.push_back(Event::Started(self.link));
    }

    fn start(&mut self, _: LinkId) {
        self.started = true;
    }

    fn close(&mut self, _: LinkId) {
        *self = Self::new(self.link.rail);
    }

    #[inline]
    fn poll(&mut self, events: &mut Events) {
        if !self.landed.is_empty() && self.started {
            events.push_back(Event::Landed(self.link));
        }
    }

    fn tick(&mut self, _: std::time::Duration, _: &mut Events) {}

    fn post_recv(&mut self, _: LinkId, vbuf: Vbuf) -> Result<(), (Vbuf, Fault)> {
        self.posted.push_back(vbuf);
        Ok(())
    }

    fn recv(&mut self, _: LinkId) -> Result<Option<(Vbuf, usize)>, Fault> {
        Ok(self.landed.pop_front())
    }

    fn reserve(&mut self, _: LinkId, len: usize) -> Result<Option<SpanMut<'_>>, Fault> {
        let vbuf = self.posted.front_mut().ok_or_else(|| Fault::protocol("an unbacked credit"))?;
        Ok(Some(vbuf.span_mut().first(len)))
    }

    fn commit(&mut self, _: LinkId, len: usize) {
        self.landed.extend(self.posted.pop_front().map(|vbuf| (vbuf, len)));
    }

    unsafe fn expose(&mut self, _: LinkId, memory: Segment, _: Access) -> Option<Remote> {
        Some(Remote { address: memory.ptr.expose_provenance() as u64, key: 0 })
    }

    unsafe fn transfer(
        &mut self,
        _: LinkId,
        access: Access,
        local: &[Segment],
        remote: Remote,
        _: u32,
    ) -> Transfer {
        let mut exposed = ptr::with_exposed_provenance_mut::<u8>(remote.address as usize);
        for piece in local {
            // SAFETY: the caller vouches for `local`. `remote` came from our own `expose`, in a
            // frame that never left this process's private memory.
            unsafe {
                match access {
                    Access::Read => ptr::copy(exposed, piece.ptr, piece.len),
                    Access::Write => ptr::copy(piece.ptr, exposed, piece.len),
                }
                exposed = exposed.add(piece.len);
            }
        }
        Transfer::Done
    }
}
