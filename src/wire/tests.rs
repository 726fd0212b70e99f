use super::*;
use crate::memory::{Span, SpanMut};

const STAMP: Stamp = Stamp { grant: 0xfffe, starved: true };

fn written(size: usize, emit: impl FnOnce(&mut SpanMut<'_>)) -> Vec<u8> {
    let mut bytes = vec![0; size + 1];
    let mut out = SpanMut::from(&mut bytes[..]);
    emit(&mut out);
    assert_eq!(out.len(), 1, "the header is not as long as promised");
    bytes.truncate(size);
    bytes
}

fn assert_parses(bytes: &[u8], cache: &mut Cache, packet: Packet) {
    for cut in 0..bytes.len() {
        let short = parse_header(&Span::from(&bytes[..cut]), &mut cache.clone());
        assert_eq!(short, Err(Malformed::Short));
    }
    let header = Header { stamp: STAMP, packet, size: bytes.len() };
    assert_eq!(parse_header(&Span::from(bytes), cache), Ok(header));
}

#[test]
fn labels_survive_the_cache_in_any_order() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut sent, mut received) = (Cache::default(), Cache::default());
    for _ in 0..2000 {
        let mut label = Label::new(random.bool().then(|| random.u64(..3))).with_ack(random.bool());
        if random.bool() {
            label = label.with_data(random.u64(..3));
        }
        let remote = random.bool().then_some(Remote { address: u64::MAX, key: 9 });
        let offer = Offer { send: 1, len: 1 << 40, parked: random.bool(), writes: true, remote };
        let (bytes, packet) = match random.u8(..3) {
            0 => (
                written(sent.eager_size(label), |out| sent.emit_eager(label, STAMP, out)),
                Packet::Eager(label),
            ),
            1 => (
                written(sent.start_size(label), |out| sent.emit_start(label, 7, STAMP, out)),
                Packet::Start(label, 7),
            ),
            _ => (
                written(sent.announce_size(label), |out| {
                    sent.emit_announce(label, offer, STAMP, out)
                }),
                Packet::Announce(label, offer),
            ),
        };
        assert_parses(&bytes, &mut received, packet);
    }
}

#[test]
fn a_repeated_label_takes_four_bytes() {
    let (mut cache, label) = (Cache::default(), Label::new(Some(5)).with_data(6));
    assert_eq!(cache.start_size(label), MAX_HEADER);
    cache.skip(label);
    assert_eq!(cache.eager_size(label), 4);
}

#[test]
fn a_fixed_packet_comes_back_as_it_went() {
    let target = Remote { address: 5, key: 6 };
    let notice = Notice::AskWrite { send: 1, part: 2, offset: 3, len: 4, target };
    let bytes = written(notice.size(), |out| notice.emit(STAMP, out));
    assert_parses(&bytes, &mut Cache::default(), Packet::Notice(notice));
}

#[test]
fn another_version_or_an_unknown_kind_is_refused() {
    let parse = |first| parse_header(&Span::from(&[first, 0, 0, 0][..]), &mut Cache::default());
    assert_eq!(parse(0x81), Err(Malformed::Version));
    assert_eq!(parse(0x40), Err(Malformed::Kind));
}
