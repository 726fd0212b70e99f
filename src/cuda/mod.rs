//! GPU memory as the buffer of a send, a receive, a put or a get, or as a region.
//!
//! The caller says which buffers are on a device: with a [`DeviceBuffer`], or with [`describe`] for
//! memory of its own. Only then is the driver loaded. Finish the kernels that use a buffer before
//! passing it. Once its request has completed, the bytes are there for any stream.
//!
//! ```no_run
//! # fn main() -> prepost::Result<()> {
//! use prepost::{Buffer, Endpoint, cuda::DeviceBuffer};
//! let mut endpoint = Endpoint::new()?;
//! let myself = endpoint.insert(&endpoint.address())?;
//! let mut outgoing = DeviceBuffer::new(0, 1 << 20)?;
//! outgoing.write(0, b"hello")?;
//! endpoint.start_send_device((myself, 7), outgoing, 1 << 20)?;
//! let receive = endpoint.start_recv_device((myself, 7), DeviceBuffer::new(0, 1 << 20)?)?;
//! let done = endpoint.wait(receive, None)?;
//! done.result?;
//! let Buffer::Device(incoming) = done.buffer else { unreachable!() };
//! let mut greeting = [0; 5];
//! incoming.read(0, &mut greeting)?;
//! # Ok(()) }
//! ```
#![allow(unsafe_code)]

mod buffer;
mod device;
mod driver;
mod ipc;
mod layout;
mod pinned;
mod transfer;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::{
    buffer::{DeviceBuffer, read},
    device::{Gpu, Memory, classify, gpus},
    layout::Rows,
    transfer::describe,
};
pub(crate) use self::{
    device::Device,
    ipc::{Detour, Handle, Imports, process},
    layout::Layout,
    transfer::Transfer,
};

fn lock<T>(table: &Mutex<T>) -> MutexGuard<'_, T> {
    table.lock().unwrap_or_else(PoisonError::into_inner)
}
