//! The rail interface, on one port.

use std::{
    os::fd::{AsFd, BorrowedFd},
    time::Duration,
};

use super::{
    adapter::Adapter,
    fast_path::FastPath,
    link::{Link, Stage},
};
use crate::{
    Address,
    error::{Cause, Fault},
    ids::{LinkId, RailId},
    memory::{Segment, Span, SpanMut},
    rail::{Access, AdapterWork, Event, Events, Rail, Transfer},
    vbuf::{Arena, Vbuf},
    wire::Remote,
};

impl Adapter {
    #[inline]
    fn link(&mut self, link: LinkId) -> &mut Link {
        &mut self.links[link.index as usize]
    }

    #[inline]
    fn fast_path(&mut self, link: LinkId) -> Option<&mut FastPath> {
        self.link(link).fast_path.as_mut()
    }
}

impl Rail for Adapter {
    fn name(&self, _: RailId) -> &str {
        &self.name
    }

    fn work(&self, _: RailId) -> Option<AdapterWork> {
        Some(self.resources.work)
    }

    fn connect(&mut self, peer: &Address, events: &mut Events) {
        let fault = Fault::new(Cause::Unreachable, "verbs finds peers only over the side channel");
        events.push_back(Event::Unreachable(peer.identity(), fault));
    }

    fn start(&mut self, link: LinkId) {
        self.link(link).stage = Stage::Waiting;
        self.resources.unstarted -= 1;
        self.changed.push(link.index as usize);
        self.push(link.index as usize);
    }

    /// An access to withdrawn memory fails the connection, so frames on their way go first.
    fn revoke(&mut self, id: LinkId) -> bool {
        let link = self.link(id);
        if link.fault.is_none() && link.transfers.exposes_anything() {
            let requests = link.before_revoking.unwrap_or_else(|| link.settle());
            link.before_revoking = Some(requests);
            if !link.sends.have_ended(requests) {
                self.push(id.index as usize);
                return false;
            }
        }
        // A registration that is cached outlasts this, but a queue pair that has stopped serves nobody.
        link.transfers.unexpose_all();
        link.pair.halt();
        true
    }

    fn close(&mut self, link: LinkId) {
        self.begin_closing(link.index as usize);
    }

    #[inline]
    fn poll(&mut self, events: &mut Events) {
        self.harvest(events);
    }

    fn tick(&mut self, now: Duration, events: &mut Events) {
        self.heed();
        self.resources.completions.take_events();
        if self.sleeping {
            self.arm();
        }
        self.harvest(events);
        self.continue_closing(events);
        self.resources.cache.refresh();
        self.tidy(now);
    }

    fn arena(&mut self, _: LinkId) -> Option<&mut dyn Arena> {
        Some(&mut self.resources)
    }

    #[inline]
    fn post_recv(&mut self, link: LinkId, vbuf: Vbuf) -> Result<(), (Vbuf, Fault)> {
        self.links[link.index as usize].receives.post(vbuf, &mut self.resources);
        Ok(())
    }

    #[inline]
    fn recv(&mut self, link: LinkId) -> Result<Option<(Vbuf, usize)>, Fault> {
        Ok(self.link(link).receives.landed.pop_front())
    }

    #[inline]
    fn reserve(&mut self, id: LinkId, len: usize) -> Result<Option<SpanMut<'_>>, Fault> {
        let index = id.index as usize;
        if !self.links[index].find_room(&mut self.resources) {
            self.push(index);
            if !self.links[index].find_room(&mut self.resources) {
                if self.links[index].sends.has_room() {
                    self.reclaim_slots();
                }
                return Ok(None);
            }
        }
        Ok(self.links[index].room(len))
    }

    #[inline]
    fn commit(&mut self, link: LinkId, len: usize) {
        self.links[link.index as usize].commit(len, &self.resources);
    }

    #[inline]
    fn flush(&mut self, link: LinkId) {
        self.push(link.index as usize);
    }

    fn has_delivered(&mut self, id: LinkId) -> bool {
        let link = self.link(id);
        let delivered = link.sends.have_ended(link.promised);
        if !delivered {
            link.settle();
            self.push(id.index as usize);
        }
        delivered
    }

    fn ring_open(&mut self, link: LinkId, _wide: bool) -> Option<Remote> {
        let fast_path = self.links[link.index as usize].ready_fast_path(&mut self.resources)?;
        let ring = fast_path.open(&self.resources.device);
        self.note_rings(link.index as usize);
        ring
    }

    fn ring_close(&mut self, link: LinkId) {
        self.fast_path(link).into_iter().for_each(FastPath::close);
        self.note_rings(link.index as usize);
    }

    #[inline]
    fn ring_peek(&mut self, link: LinkId) -> Result<Option<Span<'_>>, Fault> {
        self.fast_path(link).map_or(Ok(None), |fast_path| fast_path.peek())
    }

    #[inline]
    fn ring_release(&mut self, link: LinkId, len: usize) {
        if self.fast_path(link).is_some_and(|fast_path| fast_path.release(len)) {
            self.push(link.index as usize);
        }
    }

    /// A mirror is as large as the ring, so the `rings` setting bounds these too.
    fn ring_attach(&mut self, link: LinkId, ring: Remote) -> bool {
        let fast_paths =
            self.ringed.iter().filter_map(|&index| self.links[index].fast_path.as_ref());
        let attached = fast_paths.filter(|it| it.is_attached()).count() < self.settings.rings
            && (self.links[link.index as usize].ready_fast_path(&mut self.resources))
                .is_some_and(|fast_path| fast_path.attach(&self.resources.device, ring));
        self.note_rings(link.index as usize);
        attached
    }

    fn ring_detach(&mut self, link: LinkId) {
        self.fast_path(link).into_iter().for_each(FastPath::detach);
        self.note_rings(link.index as usize);
        self.push(link.index as usize);
    }

    #[inline]
    fn ring_reserve(&mut self, link: LinkId, len: usize, urgent: bool) -> Option<SpanMut<'_>> {
        if !self.link(link).sends.has_room() {
            self.push(link.index as usize);
            return None;
        }
        self.fast_path(link)?.reserve(len, urgent)
    }

    #[inline]
    fn ring_commit(&mut self, link: LinkId, len: usize) {
        if let Link { fast_path: Some(fast_path), sends, promised, .. } = self.link(link) {
            fast_path.commit(len, sends);
            *promised = sends.count();
        }
    }

    unsafe fn expose(&mut self, link: LinkId, memory: Segment, access: Access) -> Option<Remote> {
        let transfers = &mut self.links[link.index as usize].transfers;
        // SAFETY: the caller vouches for the memory until `unexpose`, `revoke` or `close`.
        unsafe { transfers.expose(memory, access, true, &mut self.resources) }
    }

    unsafe fn expose_alone(
        &mut self,
        link: LinkId,
        memory: Segment,
        access: Access,
    ) -> Option<Remote> {
        let transfers = &mut self.links[link.index as usize].transfers;
        // SAFETY: as in `expose`.
        unsafe { transfers.expose(memory, access, false, &mut self.resources) }
    }

    fn unexpose(&mut self, link: LinkId, exposed: Remote) {
        self.link(link).transfers.unexpose(exposed);
    }

    unsafe fn transfer(
        &mut self,
        link: LinkId,
        access: Access,
        local: &[Segment],
        remote: Remote,
        token: u32,
    ) -> Transfer {
        let Link { transfers, card, .. } = &mut self.links[link.index as usize];
        let longest = card.longest_message as usize;
        // SAFETY: the caller vouches for `local` until `Transferred` or `close`.
        let started = unsafe {
            transfers.start((access, local, remote), token, longest, &mut self.resources)
        };
        self.push(link.index as usize);
        started.map_or(Transfer::Refused, |()| Transfer::Pending)
    }

    fn set_sleeping(&mut self, sleeping: bool) {
        self.sleeping = sleeping;
        if sleeping {
            self.arm();
            for n in 0..self.ringed.len() {
                let index = self.ringed[n];
                self.links[index].fast_path.iter_mut().for_each(FastPath::prepare_to_sleep);
                self.push(index);
            }
        }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.descriptor.as_fd())
    }
}
