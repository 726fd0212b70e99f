//! What libfabric needs to remember about a request. It travels as the request's context.

use std::ptr;

use prepost::Context;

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

impl From<Operation> for Context {
    #[inline(always)]
    fn from(Operation { context, flags, buffer }: Operation) -> Self {
        [context.expose_provenance(), flags as usize, buffer.expose_provenance()]
    }
}

impl From<Context> for Operation {
    #[inline(always)]
    fn from([context, flags, buffer]: Context) -> Self {
        let [context, buffer] = [context, buffer].map(ptr::with_exposed_provenance_mut);
        Self { context, flags: flags as u64, buffer }
    }
}
