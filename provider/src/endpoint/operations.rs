//! What libfabric needs to remember about each of the engine's open requests.

use std::ptr;

use prepost::Request;

use crate::sys::Opaque;

#[derive(Clone, Copy)]
pub struct Operation {
    pub context: Opaque,
    /// The flags of its entry, and `FI_COMPLETION` if the application asked for one.
    pub flags: u64,
    /// Where a receive's buffer begins.
    pub buffer: Opaque,
}

impl Operation {
    #[inline]
    pub const fn new(context: Opaque, flags: u64) -> Self {
        Self { context, flags, buffer: ptr::null_mut() }
    }
}

/// A table by the requests' own indices.
#[derive(Default)]
pub struct Operations {
    slots: Vec<Option<(Request, Operation)>>,
    last_found: usize,
}

impl Operations {
    #[inline(always)]
    pub fn insert(&mut self, request: Request, operation: Operation) {
        while request.index() >= self.slots.len() {
            self.grow(request.index());
        }
        self.slots[request.index()] = Some((request, operation));
    }

    #[cold]
    fn grow(&mut self, index: usize) {
        self.slots.resize(index + 1, None);
    }

    #[inline]
    pub fn get(&self, request: Request) -> Option<Operation> {
        Some(self.slots.get(request.index())?.as_ref()?.1)
    }

    #[inline]
    pub fn remove(&mut self, request: Request) -> Option<Operation> {
        Some(self.slots.get_mut(request.index())?.take()?.1)
    }

    /// The request with `context`. An index would cost every message, so this searches outwards
    /// from its last find, which is quick when many are cancelled in order or in reverse.
    pub fn find(&mut self, context: Opaque) -> Option<Request> {
        let around =
            |distance| [self.last_found + distance, self.last_found.wrapping_sub(distance)];
        let slots = (0..self.slots.len()).flat_map(around).filter_map(|i| *self.slots.get(i)?);
        let (request, _) = { slots }.find(|(_, operation)| operation.context == context)?;
        self.last_found = request.index();
        Some(request)
    }
}
