//! Sends and receives that own a buffer on a GPU.
#![allow(unsafe_code)]

use super::Endpoint;
use crate::{
    Buffer, Filter, Request, Result, To,
    cuda::{self, DeviceBuffer},
    protocol::{Notify, Prospect, Role},
    rail::RailSet,
};

impl<R: RailSet> Endpoint<R> {
    /// Starts sending the first `len` bytes of `buffer`, which comes back as [`Buffer::Device`].
    pub fn start_send_device(
        &mut self,
        to: impl Into<To>,
        buffer: DeviceBuffer,
        len: usize,
    ) -> Result<Request> {
        // SAFETY: the request owns the buffer for as long as the descriptor.
        let memory = unsafe { cuda::describe([buffer.part(0, len)?.into()]) }?;
        self.engine.start_send(to.into(), (memory, Buffer::Device(buffer)), Notify::Queue, false)
    }

    /// Starts a receive into `buffer`, which comes back as [`Buffer::Device`]. The envelope has the
    /// message's length.
    pub fn start_recv_device(
        &mut self,
        filter: impl Into<Filter>,
        buffer: DeviceBuffer,
    ) -> Result<Request> {
        // SAFETY: as above.
        let memory = unsafe { cuda::describe([buffer.segment().into()]) }?;
        self.post_bufferless((filter.into(), Prospect::Nothing), Notify::Queue, |entry| {
            entry.describe(memory);
            entry.own(Buffer::Device(buffer));
            Role::Plain
        })
    }
}
