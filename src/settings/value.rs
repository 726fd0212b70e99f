//! Values as people type them. Each reader is given trimmed text, and yields `None` for a bad one.

use std::{ops::RangeInclusive, time::Duration};

/// Reads a number of bytes such as `4096`, `64K`, `64 kB` or `1.5MiB`. Units are powers of 1024.
pub fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    // Without the final "b", `parse_size` leaves the base to us.
    let text = text.strip_suffix('b').unwrap_or(&text);
    parse_size::Config::new().with_binary().parse_size(text).ok()
}

/// Writes a number of bytes in the largest unit that holds it exactly.
pub fn show_size(bytes: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.iter().find(|(shift, _)| bytes != 0 && bytes.trailing_zeros() >= *shift) {
        Some((shift, unit)) => format!("{}{unit}", bytes >> shift),
        None => bytes.to_string(),
    }
}

pub fn size(text: &str, range: RangeInclusive<usize>) -> Option<usize> {
    parse_size(text)?.try_into().ok().filter(|bytes| range.contains(bytes))
}

pub fn count(text: &str, range: RangeInclusive<usize>) -> Option<usize> {
    text.parse().ok().filter(|count| range.contains(count))
}

/// A bare number is seconds.
pub fn duration(text: &str) -> Option<Duration> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok()?,
        Err(_) => humantime::parse_duration(&text.to_ascii_lowercase()).ok()?,
    };
    (Duration::from_millis(1)..=Duration::from_secs(24 * 3600))
        .contains(&duration)
        .then_some(duration)
}

pub fn word<T: Copy>(text: &str, words: &[(&str, T)]) -> Option<T> {
    words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|&(_, value)| value)
}

pub fn switch(text: &str) -> Option<bool> {
    let pairs = [("on", "off"), ("yes", "no"), ("true", "false"), ("1", "0")];
    pairs.iter().find_map(|&(on, off)| word(text, &[(on, true), (off, false)]))
}

/// `auto` is `Some(None)`.
pub fn auto_or<T>(text: &str, read: impl FnOnce(&str) -> Option<T>) -> Option<Option<T>> {
    if text.eq_ignore_ascii_case("auto") { Some(None) } else { read(text).map(Some) }
}

pub fn ports(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = text.split_once(['-', ':']).unwrap_or((text, text));
    let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
    (0 < first && first <= last).then_some(first..=last)
}

/// Whether a named device exists is for its rail to say.
pub fn rails(text: &str) -> Option<Vec<String>> {
    let rail = |item: &str| {
        let (kind, device) = item.split_once(':').unwrap_or((item, ""));
        match (kind.trim().to_ascii_lowercase().as_str(), device.trim()) {
            (kind @ ("shm" | "tcp" | "verbs"), "") => Some(kind.to_owned()),
            (kind @ ("tcp" | "verbs"), device) => Some(format!("{kind}:{device}")),
            _ => None,
        }
    };
    let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
    items.map(rail).collect::<Option<Vec<_>>>().filter(|rails| !rails.is_empty())
}

/// A partition key. Without its `0x`, `8001` could be meant either way.
pub fn partition(text: &str) -> Option<u16> {
    let key = u16::from_str_radix(text.to_ascii_lowercase().strip_prefix("0x")?, 16).ok();
    key.filter(|key| key & 0x7fff != 0)
}
