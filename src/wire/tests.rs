use super::*;
use crate::memory::{Span, SpanMut};

const STAMP: CreditHeader = CreditHeader { grant: 0xfffe, starved: true };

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
        let mut label =
            MatchHeader::new(random.bool().then(|| random.u64(..3))).with_ack(random.bool());
        if random.bool() {
            label = label.with_data(random.u64(..3));
        }
        let remote = random.bool().then_some(Remote { address: u64::MAX, key: 9 });
        let offer = Offer { send: 1, len: 1 << 40, deferred: random.bool(), writes: true, remote };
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
    let (mut cache, label) = (Cache::default(), MatchHeader::new(Some(5)).with_data(6));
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
    assert_eq!(parse(0x41), Err(Malformed::Version));
    assert_eq!(parse(0x80), Err(Malformed::Kind));
}

#[test]
fn a_label_says_what_it_was_given() {
    for (tag, data, ack) in (0..8).map(|bits| (bits & 1 > 0, bits & 2 > 0, bits & 4 > 0)) {
        let label = MatchHeader::new(tag.then_some(5)).with_ack(!ack).with_ack(ack).with_ack(ack);
        let label = if data { label.with_data(8).with_data(9) } else { label };
        assert_eq!(
            (label.tag, label.untagged(), label.data(), label.wants_ack()),
            (if tag { 5 } else { 0 }, !tag, data.then_some(9), ack)
        );
        let revocable = label.with_revocable(true).with_revocable(true);
        assert!(revocable.is_revocable() && !label.is_revocable());
        assert_eq!(revocable.with_revocable(false), label);
    }
}

#[test]
fn the_quick_parser_takes_only_a_plain_message_and_agrees_with_the_full_one() {
    let mut taken = 0;
    for (first, flags) in (0..=255).flat_map(|first| (0..=255).map(move |flags| (first, flags))) {
        let mut bytes = [3; MAX_HEADER];
        bytes[..4].copy_from_slice(&[first, flags, 7, 1]);
        let frame = Span::from(&bytes[..]);
        let Some((label, size)) = parse_plain(&frame, 0x107, &mut Cache::default()) else {
            continue;
        };
        let stamp = CreditHeader { grant: 0x107, starved: false };
        let header = Header { stamp, packet: Packet::Eager(label), size };
        assert_eq!(parse_header(&frame, &mut Cache::default()), Ok(header));
        assert!(!label.untagged() && !label.wants_ack());
        assert_eq!(parse_plain(&frame, 0x106, &mut Cache::default()), None, "a grant is lost");
        taken += 1;
    }
    assert_eq!(taken, 8, "with and without data, a new tag and new data");
}

#[test]
fn a_frame_for_another_link_gets_its_stamp_and_exposes_nothing() {
    let (label, remote) =
        (MatchHeader::new(Some(5)).with_data(6), Some(Remote { address: 1, key: 2 }));
    let offer = Offer { send: 1, len: 2, deferred: false, writes: false, remote };
    let mut cache = Cache::default();
    let sent =
        written(cache.announce_size(label), |out| cache.emit_announce(label, offer, STAMP, out));
    assert_eq!(parse_stamp(&Span::from(&sent[..])), Ok((STAMP, false)));

    let (mut again, stamp) = (sent.clone(), CreditHeader { grant: 3, starved: false });
    restamp(&Span::from(&sent[..]), stamp, &mut SpanMut::from(&mut again[..]));
    let packet = Packet::Announce(label, Offer { remote: None, ..offer });
    let header = parse_header(&Span::from(&again[..]), &mut Cache::default());
    assert_eq!(header, Ok(Header { stamp, packet, size: sent.len() }));

    let credit = written(SHORT_HEADER, |out| Notice::Credit.emit(stamp, out));
    assert_eq!(parse_stamp(&Span::from(&credit[..])), Ok((stamp, true)));
}

#[test]
fn an_item_of_a_batch_must_lie_within_it() {
    let mut bytes = written(2, |out| begin_batch_item(300, out));
    bytes.resize(302, 0);
    assert_eq!(batch_item(&Span::from(&bytes[..])), Ok((2, 300)));
    assert_eq!(batch_item(&Span::from(&bytes[..301])), Err(Malformed::Short));
}

#[test]
fn one_sided_packets_come_back_as_they_went() {
    let extent = Extent { key: 1, offset: 2, len: 3 };
    for packet in [
        OneSided::Atomic { op: 4, extent, at: 5, code: [6, 7, 8] },
        OneSided::Refused { op: 9, reason: crate::Refusal::Forbidden },
    ] {
        let bytes = written(packet.size(), |out| packet.emit(STAMP, out));
        assert_parses(&bytes, &mut Cache::default(), Packet::OneSided(packet));
    }
}

#[test]
fn an_extent_fits_up_to_the_last_byte_and_cannot_wrap() {
    let fits = |(offset, len)| Extent { key: 0, offset, len }.fits(10);
    assert_eq!([(4, 6), (4, 7), (10, 0), (u64::MAX, 2)].map(fits), [true, false, true, false]);
}
