//! Any bytes are refused, or are a header that lies within them and survives being written again.
#![no_main]

use prepost::internals::{
    memory::{Span, SpanMut},
    wire::{Cache, Header, Packet, batch_item, parse_header, parse_stamp},
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // Headers follow one another, so that later ones meet what earlier ones left in the cache.
    let (mut cache, mut rest) = (Cache::default(), Span::from(bytes));
    let (mut writer, mut reader) = (Cache::default(), Cache::default());
    while let Ok(header) = parse_header(&rest, &mut cache) {
        assert!((4..=rest.len()).contains(&header.size));
        let notice = matches!(header.packet, Packet::Notice(_) | Packet::Direct(_));
        assert_eq!(parse_stamp(&rest), Ok((header.stamp, notice)));

        let written = emit(header, &mut writer);
        let again = parse_header(&Span::from(&written[..]), &mut reader);
        assert_eq!(again, Ok(Header { size: written.len(), ..header }));
        rest = rest.skip(header.size);
    }
    if let Ok((start, len)) = batch_item(&rest) {
        assert!(start + len <= rest.len());
    }
});

fn emit(Header { stamp, packet, .. }: Header, cache: &mut Cache) -> Vec<u8> {
    let mut bytes = vec![0; 256];
    let out = &mut SpanMut::from(&mut bytes[..]);
    match packet {
        Packet::Eager(label) => cache.emit_eager(label, stamp, out),
        Packet::Start(label, len) => cache.emit_start(label, len, stamp, out),
        Packet::Announce(label, offer) => cache.emit_announce(label, offer, stamp, out),
        Packet::Piece(piece) => piece.emit(stamp, out),
        Packet::Control(control) => control.emit(stamp, out),
        Packet::OneSided(packet) => packet.emit(stamp, out),
        Packet::Direct(direct) => direct.emit(stamp, out),
        Packet::Notice(notice) => notice.emit(stamp, out),
    }
    let unused = out.len();
    bytes.truncate(bytes.len() - unused);
    bytes
}
