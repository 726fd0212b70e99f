//! Revoking a peer's access to our memory.

use loom::thread;

use prepost_loom_tests::{
    gate::{self, Gate},
    sync::{Ordering::Relaxed, Shared},
};

fn gate() -> (Gate, Gate, Shared) {
    let memory = Shared::zeroed(gate::SIZE);
    (Gate::new(memory.clone()), Gate::new(memory), Shared::zeroed(4))
}

#[test]
fn no_write_reaches_a_buffer_once_the_gate_is_shut() {
    loom::model(|| {
        let (owner, peer, buffer) = gate();
        let exposed = buffer.clone();
        thread::spawn(move || peer.write(0, || exposed.span_mut(0, 4).fill(1)));
        if owner.shut() || owner.shut() {
            buffer.span_mut(0, 4).fill(2);
        }
    });
}

#[test]
fn no_write_reaches_a_buffer_once_its_pass_is_recalled() {
    loom::model(|| {
        let (owner, peer, buffer) = gate();
        let (exposed, pass) = (buffer.clone(), owner.pass());
        thread::spawn(move || peer.write(pass, || exposed.span_mut(0, 4).fill(1)));
        if owner.recall() || owner.recall() {
            buffer.span_mut(0, 4).fill(2);
        }
    });
}

#[test]
fn a_read_that_saw_a_reused_buffer_is_not_believed() {
    loom::model(|| {
        let (owner, peer, buffer) = gate();
        let exposed = buffer.clone();
        thread::spawn(move || {
            assert!(owner.shut());
            buffer.word(0).store(2, Relaxed);
        });
        assert_ne!(peer.read(|| exposed.word(0).load(Relaxed)), Some(2));
    });
}
