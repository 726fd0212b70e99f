//! The link under study, and how users write its figures.

use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Link {
    /// One way.
    pub latency: Duration,
    /// In bytes a second.
    pub bandwidth: u64,
}

/// Round figures for common links. They are not measurements.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Preset {
    /// 200 ns, 80 Gbit/s
    Shm,
    /// 1 µs, 200 Gbit/s
    Infiniband,
    /// 3 µs, 100 Gbit/s
    Roce,
    /// 25 µs, 10 Gbit/s
    Ethernet,
    /// 5 ms, 1 Gbit/s
    Wan,
}

impl Preset {
    pub fn link(self) -> Link {
        let (nanoseconds, gigabits) = match self {
            Self::Shm => (200, 80),
            Self::Infiniband => (1_000, 200),
            Self::Roce => (3_000, 100),
            Self::Ethernet => (25_000, 10),
            Self::Wan => (5_000_000, 1),
        };
        Link { latency: Duration::from_nanos(nanoseconds), bandwidth: gigabits * 125_000_000 }
    }
}

pub fn time(text: &str) -> Result<Duration, &'static str> {
    let time = humantime::parse_duration(&text.trim().to_lowercase().replace(['µ', 'μ'], "u"));
    let time = time.ok().filter(|time| *time <= Duration::from_secs(1));
    time.ok_or("a time has a unit and is at most 1s, such as 800ns, 1.5us or 2ms")
}

/// Reads a rate in bytes a second. As on data sheets, `b` and `bit` are bits, and `B` is bytes.
pub fn bandwidth(text: &str) -> Result<u64, &'static str> {
    let text = text.trim();
    let text =
        ["/s", "/S", "ps", "PS"].iter().find_map(|per| text.strip_suffix(per)).unwrap_or(text);
    let lower = text.to_ascii_lowercase();
    let amount = match lower.strip_suffix("bit").or(text.strip_suffix('b')) {
        Some(bits) => parse_size::parse_size(bits).ok().map(|bits| bits / 8),
        None => text.strip_suffix('B').and_then(|bytes| parse_size::parse_size(bytes).ok()),
    };
    let amount = amount.filter(|bytes| (125_000..=1_250_000_000_000).contains(bytes));
    amount
        .ok_or("a rate says bits or bytes and is from 1Mbit to 10Tbit, such as 100Gbit or 12.5GB/s")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_in_bits_or_bytes_as_written_and_never_guessed() {
        for text in ["100Gbit", " 100 GBIT/s", "100Gb/s", "100gbps", "12.5GB/s", "12500 MB"] {
            assert_eq!(bandwidth(text), Ok(12_500_000_000), "{text}");
        }
        for text in ["100G", "100", "", "0Gbit", "fast"] {
            assert!(bandwidth(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_time_needs_a_unit() {
        for text in ["1.5us", "1500 ns", " 1.5µs", "1.5US"] {
            assert_eq!(time(text), Ok(Duration::from_nanos(1500)), "{text}");
        }
        assert!(time("15").is_err());
    }
}
