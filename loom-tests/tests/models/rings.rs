//! Publication of a frame with its payload, and reuse of its space.

use loom::thread;

use prepost_loom_tests::{
    ring::{Reader, Ring, Writer},
    sync::Shared,
};

/// Small enough that a few frames make a lap.
const BYTES: usize = 256;

pub struct Ends {
    pub writer: Writer<BYTES>,
    pub reader: Reader<BYTES>,
}

pub fn ring() -> Ends {
    let memory = Shared::zeroed(Ring::<BYTES>::SIZE);
    Ends { writer: Writer::new(memory.clone()), reader: Reader::new(memory) }
}

/// Every word of a frame holds its length, so stale payload would pass for a record.
pub fn write(writer: &mut Writer<BYTES>, len: usize) -> bool {
    let Some(room) = writer.reserve(len, false) else { return false };
    room.fill(len as u32);
    writer.commit(len);
    true
}

/// The length of the frame, and whether the writer was given room.
pub fn read(reader: &mut Reader<BYTES>) -> Option<(usize, bool)> {
    let words = reader.peek().unwrap()?.read();
    let len = 4 * words.len();
    assert_eq!(words, vec![len as u32; words.len()]);
    Some((len, reader.release()))
}

/// Writes `before` alone, then `during` while the reader runs, and checks that all come out.
fn stream(before: &'static [usize], during: &'static [usize]) {
    loom::model(move || {
        let Ends { mut writer, mut reader } = ring();
        assert!(before.iter().all(|&len| write(&mut writer, len)));
        let writing = thread::spawn(move || {
            during.iter().take_while(|&&len| write(&mut writer, len)).count()
        });
        let tries = 0..before.len() + during.len();
        let mut lens: Vec<_> = tries.map_while(|_| read(&mut reader)).collect();
        let written = writing.join().unwrap();
        lens.extend(std::iter::from_fn(|| read(&mut reader)));
        let lens: Vec<_> = lens.into_iter().map(|(len, _)| len).collect();
        assert_eq!(lens, [before, &during[..written]].concat());
    });
}

#[test]
fn frames_that_share_a_line_are_seen_whole_and_in_order() {
    stream(&[], &[12, 4, 28]);
}

#[test]
fn space_is_written_again_only_after_it_was_read_and_old_payload_is_never_a_length() {
    stream(&[80, 60], &[80, 12, 20]);
}
