//! Moving a message's bytes into memory of our own, while the message waits for a receive.
#![allow(unsafe_code)]

use super::{
    Envelope, Matcher, Recv, Role, assembly,
    matcher::{Body, Pace, Place},
};
use crate::{
    Cause, Descriptor, Error, Lent, PeerId, Result, Segment,
    error::Fault,
    limits,
    matching::{ENVELOPE, INLINE, charge},
    memory::Span,
    protocol::{Connection, Notify, Request, Requests, Shared, bulk},
    rail::RailSet,
    vbuf::{Class, Vbuf},
};

/// The most parts on their way from a peer that a fetch joins. The budget counts only their bytes.
const FETCHES: usize = 64;

/// Our own memory for the bytes of one message.
#[derive(Debug)]
pub(super) enum Store {
    /// It is charged to the message's sender.
    Vbuf(Vbuf),
    /// It may hold only the beginning, if that is all that a receive had asked for.
    Lent(Box<Lent>),
    /// There are no bytes, for this reason.
    Lost(Box<Error>),
}

impl From<Result<Lent>> for Store {
    fn from(lent: Result<Lent>) -> Self {
        lent.map_or_else(|error| Self::Lost(error.into()), |lent| Self::Lent(lent.into()))
    }
}

/// The role of a request that fills a store.
#[derive(Debug)]
pub struct Fetch {
    store: Store,
    pub(super) place: Place,
    /// The receive that has matched the message meanwhile.
    pub(super) heir: Option<Request>,
}

impl Fetch {
    /// Makes a fetch of the receive `id`.
    pub(super) fn cast(requests: &mut Requests, id: u32, mut store: Store, place: Place) {
        // SAFETY: the entry owns the store, whose bytes do not move, while it has the descriptor.
        *requests[id].memory_mut() = unsafe {
            match &mut store {
                Store::Vbuf(vbuf) => Descriptor::whole(vbuf.segment()),
                Store::Lent(lent) => Descriptor::whole(lent[..].as_mut().into()),
                Store::Lost(_) => Descriptor::default(),
            }
        };
        requests.cast(id, Role::Fetch(Box::new(Self { store, place, heir: None })));
        requests.redirect(id, Notify::Matcher);
    }

    pub(super) fn of(requests: &mut Requests, id: u32) -> Option<&mut Self> {
        if let Role::Fetch(fetch) = requests[id].as_recv()?.role_mut()? {
            Some(fetch)
        } else {
            None
        }
    }
}

impl Matcher {
    /// A vbuf for a message of `len` bytes. The caller charges the budget.
    pub(super) fn vbuf(&mut self, len: usize) -> Result<Vbuf, Fault> {
        let vbuf = Class::holding(len).and_then(|class| self.pool.take(class));
        vbuf.ok_or_else(|| Fault::new(Cause::Exhausted, "no memory to hold its message"))
    }

    /// A copy of an eager message, for which its sender has paid.
    pub(super) fn copy(&mut self, peer: PeerId, payload: Span<'_>) -> Body {
        let body = match (payload.len() > INLINE).then(|| self.vbuf(payload.len())) {
            None => Body::inline(payload),
            Some(Ok(mut vbuf)) => {
                vbuf.span_mut().copy_from(payload);
                Body::Stored(Store::Vbuf(vbuf))
            }
            Some(Err(_)) => return Body::Stored(Err(Error::no_memory(payload.len())).into()),
        };
        self.budget.keep(peer, charge(payload.len()));
        body
    }

    pub(super) fn lend(&mut self, len: usize) -> Result<Lent> {
        self.loans.lend(&mut self.pool, len).ok_or_else(|| Error::no_memory(len))
    }

    /// A loan for a message whose length nothing but its sender has chosen.
    pub(super) fn lend_within_limit(&mut self, len: usize) -> Result<Lent> {
        self.check_loan(len)?;
        self.lend(len)
    }

    pub(super) fn check_loan(&self, len: usize) -> Result<()> {
        let what = "bytes in a message that comes with no buffer for it; see PREPOST_LEND_LIMIT";
        limits::check(len, self.lend_limit, what)
    }

    pub(super) fn refund_envelope(&mut self, peer: PeerId, source: Option<bulk::Source>) {
        if source.is_some_and(|source| source.paid) {
            self.budget.refund(peer, ENVELOPE);
        }
    }

    pub(super) fn free(&mut self, store: Store, envelope: Envelope) {
        if let Store::Vbuf(vbuf) = store {
            self.pool.give(vbuf);
            self.budget.refund(envelope.peer, charge(envelope.len as usize));
        }
    }

    /// The body of a message that is whole in `store`. One that is charged for no vbuf keeps none.
    pub(super) fn stow(&mut self, store: Store, envelope: Envelope) -> Body {
        match store {
            Store::Vbuf(vbuf) if envelope.len <= INLINE as u64 => {
                let body = Body::inline(vbuf.span());
                self.pool.give(vbuf);
                body
            }
            store => Body::Stored(store),
        }
    }

    /// Ends the bound receive `id` with the bytes in `store`.
    pub(super) fn hand_over(
        &mut self,
        requests: &mut Requests,
        id: u32,
        envelope: Envelope,
        store: Store,
    ) {
        let entry = &mut requests[id];
        match store {
            Store::Lost(error) => entry.fail(*error),
            Store::Lent(lent) if entry.lends() => entry.take_loan(*lent),
            Store::Lent(lent) => {
                entry.memory_mut().truncate(lent.len());
                entry.fill_request(0, lent[..].into());
            }
            Store::Vbuf(ref vbuf) => {
                self.fill(requests, id, vbuf.span().first(envelope.len as usize));
                return self.free(store, envelope);
            }
        }
        self.finish(requests, id);
    }

    /// Frees the request `id`, a fetch. Its store goes to its heir, or else back to its message.
    pub fn fetched(&mut self, requests: &mut Requests, id: u32) {
        let error = requests[id].error().cloned();
        let Some((Fetch { mut store, place, heir }, envelope)) = self.end_fetch(requests, id)
        else {
            return;
        };
        self.budget.remind(envelope.peer);
        if let Some(error) = error {
            self.free(std::mem::replace(&mut store, Store::Lost(error.into())), envelope);
        }
        if let Some(heir) = heir {
            return self.hand_over(requests, heir.id(), envelope, store);
        }
        let stowed = self.stow(store, envelope);
        self.get(place).into_iter().zip([stowed]).for_each(|((_, body), stowed)| *body = stowed);
    }

    /// Frees the request `id`, a fetch whose message was withdrawn. Gives its message and its heir.
    pub(super) fn drop_fetch(
        &mut self,
        requests: &mut Requests,
        id: u32,
    ) -> Option<(Place, Option<Request>)> {
        let (Fetch { store, place, heir }, envelope) = self.end_fetch(requests, id)?;
        self.free(store, envelope);
        Some((place, heir))
    }

    fn end_fetch(&mut self, requests: &mut Requests, id: u32) -> Option<(Fetch, Envelope)> {
        let (envelope, role) =
            (requests[id].envelope, std::mem::take(requests[id].as_recv()?.role_mut()?));
        requests.free(id);
        if let Role::Fetch(fetch) = role { Some((*fetch, envelope?)) } else { None }
    }
}

/// Starts moving the bytes of an unexpected message, which are with the peer, into `store`.
pub(super) fn begin<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    place: Place,
    store: Store,
) {
    let Some((envelope, body)) = shared.matcher.get(place) else { return };
    // SAFETY: there is no memory yet.
    let (request, entry) = unsafe { shared.requests.open_recv(Notify::Matcher, Segment::EMPTY) };
    let fetch = request.id();
    entry.envelope = Some(envelope);
    entry.as_recv().into_iter().for_each(|recv| *recv = Recv::default());
    let source = if let Body::Announced(source) = *body { Some(source) } else { None };
    *body = Body::Fetching { fetch, pace: source.map_or(Pace::Revocable, |_| Pace::Usual) };
    shared.matcher.refund_envelope(envelope.peer, source);
    Fetch::cast(&mut shared.requests, fetch, store, place);
    ask_for(shared, connection, fetch, source);
}

/// Asks for the bytes of an envelope that is no longer unexpected, for the request `id`. Without a
/// `source`, it is the peer's proposal.
pub(super) fn ask_for<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    id: u32,
    source: Option<bulk::Source>,
) {
    match source {
        Some(source) => {
            connection.inbound.envelopes.remove(&(source.send as u32));
            bulk::begin(shared, connection, id, source);
        }
        None => assembly::accept(shared, connection, id),
    }
}

/// Fetches the peer's deferred payloads, oldest first, while the budget has room. That lets their
/// sends complete without a match, as they would have if they had gone eagerly.
pub(super) fn fetch_deferred<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    fair: bool,
) {
    while let Some(&place) = connection.inbound.deferred.front() {
        if let Some((Envelope { peer, len, .. }, body @ (Body::Announced(_) | Body::Proposed))) =
            shared.matcher.get(place)
        {
            let refund = if matches!(body, Body::Proposed) { 0 } else { ENVELOPE };
            let (matcher, cost) = (&mut shared.matcher, charge(len as usize));
            let fits = connection.bulk.incoming() < FETCHES
                && matcher.budget.room(peer, fair) + refund >= cost;
            let vbuf = fits.then(|| matcher.vbuf(len as usize));
            let Some(Ok(vbuf)) = vbuf else { return };
            matcher.budget.hold(peer, cost);
            begin(shared, connection, place, Store::Vbuf(vbuf));
        }
        connection.inbound.deferred.pop_front();
    }
}
