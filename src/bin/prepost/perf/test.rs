//! The tests, with their units and the sizes that they take.

use std::fmt;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use prepost::internals::show_size;
use serde::{Deserialize, Serialize};

use super::{
    one_sided,
    pair::{LARGEST, Pair},
    tagged,
};

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Test {
    /// Half of a round trip of blocking calls
    Latency,
    /// Messages a second, with 64 in flight
    Rate,
    /// Bytes a second, with 64 messages in flight
    Bandwidth,
    /// Time a message, for many receives that are matched in reverse order
    Match,
    /// Memory growth under a million sends to a receiver that is busy for three seconds
    Flood,
    /// Latency when each message is newly written, and read after it arrives
    Touch,
    /// Bandwidth through 256 MiB of buffers, which the cache cannot hold
    Cold,
    /// Bandwidth in both directions at once, added up
    Duplex,
    /// Bandwidth for a mix of sizes, from the given one down to 1/65536 of it
    Mixed,
    /// Half of a round trip of puts, each side watching its own memory
    PutLatency,
    /// One blocking get
    GetLatency,
    /// Bytes a second, with 64 puts in flight
    PutBandwidth,
    /// Bytes a second, with 64 gets in flight
    GetBandwidth,
}

const USUAL_SIZES: [usize; 10] =
    [8, 64, 256, 1 << 10, 4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20];

impl Test {
    pub fn unit(self) -> &'static str {
        match self {
            Self::Latency | Self::Match | Self::Touch | Self::PutLatency | Self::GetLatency => "ns",
            Self::Rate => "Mmsg/s",
            Self::Flood => "MiB",
            Self::Bandwidth | Self::Cold | Self::Duplex | Self::Mixed => "GB/s",
            Self::PutBandwidth | Self::GetBandwidth => "GB/s",
        }
    }

    pub fn usual_sizes(self) -> Vec<usize> {
        match self {
            Self::Match => vec![10, 100, 1000, 10_000],
            Self::Flood => vec![1024],
            _ => USUAL_SIZES.into_iter().filter(|&size| self.check_size(size).is_ok()).collect(),
        }
    }

    pub fn check_size(self, size: usize) -> Result<()> {
        let (least, most) = match self {
            Self::Match => (1, 1 << 20),
            Self::Flood => (4, 64 << 10),
            Self::Cold => (1 << 10, LARGEST),
            Self::Mixed => (0, LARGEST / 8),
            Self::Touch | Self::PutLatency => (1, LARGEST),
            _ => (0, LARGEST),
        };
        let (from, to) = (show_size(least as u64), show_size(most as u64));
        ensure!(
            (least..=most).contains(&size),
            "{self} takes a size from {from} to {to}, not {size}"
        );
        Ok(())
    }

    /// Plays this side's part. The leader's result is the figure, in the test's unit.
    pub fn run(self, pair: &mut Pair, size: usize) -> Result<f64> {
        self.check_size(size)?;
        let gigabytes = size as f64 / 1e9;
        Ok(match self {
            Self::Latency => tagged::latency(pair, size)? * 1e9,
            Self::Rate => tagged::rate(pair, size)? / 1e6,
            Self::Bandwidth => tagged::rate(pair, size)? * gigabytes,
            Self::Match => tagged::reversed(pair, size)? * 1e9,
            Self::Flood => tagged::flood(pair, size)? / 1024.0,
            Self::Touch => tagged::touch(pair, size)? * 1e9,
            Self::Cold => tagged::cold(pair, size)? * gigabytes,
            Self::Duplex => tagged::duplex(pair, size)? * gigabytes,
            Self::Mixed => tagged::mixed(pair, size)? / 1e9,
            Self::PutLatency => one_sided::put_latency(pair, size)? * 1e9,
            Self::GetLatency => one_sided::get_latency(pair, size)? * 1e9,
            Self::PutBandwidth => one_sided::put_rate(pair, size)? * gigabytes,
            Self::GetBandwidth => one_sided::get_rate(pair, size)? * gigabytes,
        })
    }
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
