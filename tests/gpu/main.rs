//! What goes wrong with device memory in other message layers, and the right result here.
//!
//! `scripts/test cuda` runs it on the stand-in, and `scripts/test gpu` runs all but `stand_in` on a GPU.
#![allow(unsafe_code)]

#[path = "../common/mod.rs"]
mod common;
mod stand_in;

use common::{
    cuda::{Allocation, Cuda, ask, call, in_context},
    messages::*,
    *,
};
use prepost::{
    Descriptor, Endpoint, PeerId, Request, Segment,
    cuda::{self, DeviceBuffer, Memory},
};

const SHM: &str = "rails=shm";
const LONG: usize = 1 << 20;

fn describe(memory: &Allocation) -> Descriptor {
    // SAFETY: each test keeps its allocations until their requests have completed.
    unsafe { cuda::describe([memory.1.into()]) }.unwrap()
}

fn start_from(endpoint: &mut Endpoint, peer: PeerId, memory: &Allocation) -> Request {
    endpoint.send_described((peer, 0), describe(memory)).unwrap().unwrap()
}

fn send_new(
    endpoint: &mut Endpoint,
    peer: PeerId,
    kind: Cuda,
    seed: u64,
    len: usize,
) -> Allocation {
    let memory = Allocation::holding(kind, &pattern(seed, len));
    let request = start_from(endpoint, peer, &memory);
    succeed(endpoint, [request]);
    memory
}

fn expect_on_device(endpoint: &mut Endpoint, peer: PeerId, seed: u64, len: usize) {
    let memory = Allocation::holding(Cuda::Device, &vec![0; len]);
    let request = endpoint.recv_described((peer, 0), describe(&memory)).unwrap();
    succeed(endpoint, [request]);
    assert_pattern(seed, &memory.bytes());
}

fn is_driver_loaded() -> bool {
    std::fs::read_to_string("/proc/self/maps").unwrap().contains("libcuda")
}

#[test]
fn a_program_that_names_no_device_memory_never_loads_the_driver() {
    isolated((), |()| {
        let mut endpoint = open(SHM);
        let (sender, peer) = spawn_peer(&mut endpoint, SHM, (), |mut side, ()| {
            [8, LONG].into_iter().for_each(|len| send(&mut side.endpoint, (side.peer, 0), 1, len));
            assert!(!is_driver_loaded());
        });
        [8, LONG].into_iter().for_each(|len| expect(&mut endpoint, (peer, 0), 1, len));
        assert_eq!(cuda::classify(&0), Memory::Host);
        finish(&mut endpoint, sender);
        assert!(!is_driver_loaded());
    });
}

#[test]
#[ignore = "needs a CUDA driver"]
fn memory_is_classified_and_what_is_not_cudas_is_refused() {
    isolated((), |()| {
        let kinds = [Cuda::Device, Cuda::Pool, Cuda::Managed, Cuda::Pinned];
        let all = kinds.map(|kind| Allocation::holding(kind, &[0; 100]));
        let found = all.each_ref().map(|it| cuda::classify(it.1.ptr));
        assert_eq!(found, [Memory::Device, Memory::Device, Memory::Managed, Memory::Pinned]);
        assert_eq!(cuda::classify(&0), Memory::Host);
        // SAFETY: no request gets these.
        let refusal = |it: Segment| unsafe { cuda::describe([it.into()]) }.unwrap_err().to_string();
        assert!(refusal([0; 8][..].into()).contains("not CUDA's memory"));
        assert!(refusal(Segment { len: 1 << 30, ..all[0].1 }).contains("past the end"));
        assert!(DeviceBuffer::new(99, 1).unwrap_err().to_string().contains("no GPU with that"));
        let (mut buffer, mut bytes) = (DeviceBuffer::new(0, 4).unwrap(), [7; 4]);
        assert!(buffer.write(1, &bytes).is_err() && buffer.read(0, &mut bytes).is_ok());
        assert_eq!(bytes, [0; 4]);
    });
}

#[test]
#[ignore = "needs a CUDA driver"]
fn a_new_allocation_at_an_old_address_moves_its_own_bytes_in_one_copy() {
    isolated((), |()| {
        let mut endpoint = open(SHM);
        let (sender, peer) = spawn_peer(&mut endpoint, SHM, (), |mut side, ()| {
            let send =
                |seed| send_new(&mut side.endpoint, side.peer, Cuda::Device, seed, LONG).1.ptr;
            let addresses: std::collections::BTreeSet<_> = (0..20).map(send).collect();
            assert!(addresses.len() < 20, "no address was used again");
        });
        (0..20).for_each(|seed| expect_on_device(&mut endpoint, peer, seed, LONG));
        assert_eq!(endpoint.stats().device.single_copy, 20);
        finish(&mut endpoint, sender);
    });
}

#[test]
#[ignore = "needs a CUDA driver"]
fn memory_that_cannot_be_exported_is_staged_and_the_counters_say_so() {
    isolated((), |()| {
        let mut endpoint = open(SHM);
        let (sender, peer) = spawn_peer(&mut endpoint, SHM, (), |mut side, ()| {
            for kind in [Cuda::Pool, Cuda::Managed] {
                send_new(&mut side.endpoint, side.peer, kind, 1, LONG);
            }
            assert_eq!(side.endpoint.stats().device.staged_unexportable, 2);
        });
        (0..2).for_each(|_| expect_on_device(&mut endpoint, peer, 1, LONG));
        assert_eq!(endpoint.stats().device.single_copy, 0);
        finish(&mut endpoint, sender);
    });
}

#[test]
#[ignore = "needs a CUDA driver"]
fn within_a_process_any_memory_moves_in_one_copy() {
    isolated((), |()| {
        let mut endpoint = open(SHM);
        let myself = endpoint.insert(&endpoint.address()).unwrap();
        let memory = Allocation::holding(Cuda::Pool, &pattern(1, LONG));
        start_from(&mut endpoint, myself, &memory);
        expect_on_device(&mut endpoint, myself, 1, LONG);
        assert_eq!(endpoint.stats().device.single_copy, 1);
        endpoint.close(PATIENCE).unwrap();
    });
}

#[test]
#[ignore = "needs a CUDA driver"]
fn a_thread_with_no_context_or_another_is_left_as_it_was() {
    isolated((), |()| {
        let mut endpoint = open(SHM);
        let (sender, peer) = spawn_peer(&mut endpoint, SHM, (), |mut side, ()| {
            // Memory of a context that is neither the primary one nor the thread's.
            in_context(|| ());
            ask("cuCtxCreate_v2", [0, 0]);
            let (address, bytes) = (ask("cuMemAlloc_v2", [LONG, 0]), pattern(2, LONG));
            call("cuMemcpy", [address, bytes.as_ptr().expose_provenance(), LONG]);
            call("cuCtxSynchronize", [0; 3]);
            ask("cuCtxPopCurrent_v2", [0, 0]);
            let memory = Allocation(Cuda::Device, Segment { ptr: address as _, len: LONG });
            let request = start_from(&mut side.endpoint, side.peer, &memory);
            succeed(&mut side.endpoint, [request]);
            assert_eq!(ask("cuCtxGetCurrent", [0, 0]), 0);
            for len in [8, LONG, 8, LONG] {
                send_new(&mut side.endpoint, side.peer, Cuda::Device, 1, len);
            }
        });
        expect_on_device(&mut endpoint, peer, 2, LONG);
        for has_own in [false, true] {
            let own = if has_own { ask("cuCtxCreate_v2", [0, 0]) } else { 0 };
            for len in [8, LONG] {
                expect_on_device(&mut endpoint, peer, 1, len);
                assert_eq!(ask("cuCtxGetCurrent", [0, 0]), own);
            }
        }
        assert_eq!(endpoint.stats().device.single_copy, 3);
        finish(&mut endpoint, sender);
    });
}
