//! The names and numbers of an endpoint's registers.

use std::{fmt, str::FromStr};

use crate::{Error, Result};

/// The number of the first register of channel 0.
const CHANNEL_BASE: u32 = 256;
/// The numbers set aside for each channel.
const CHANNEL_STRIDE: u32 = 16;

/// One of the 64-bit values through which an endpoint can be watched by anyone who has its
/// address, and steered by its own user: see [`Endpoint::read_register`](crate::Endpoint::read_register).
///
/// It is shown as its name, such as `budget` or `channel.0.credits`, and parsed from its name or
/// its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Register(pub u32);

/// A register's number, its name in capitals, and its meaning.
type Row = (u32, &'static str, &'static str);

macro_rules! registers {
    ($table:ident, $base:expr; $($number:literal $name:ident $meaning:literal)*) => {
        impl Register {
            $(#[doc = $meaning] pub const $name: Self = Self($base + $number);)*
        }
        const $table: &[Row] = &[$(($number, stringify!($name), $meaning)),*];
    };
}

registers! { OF_ENDPOINT, 0;
    0 IDENTITY "What tells the endpoint from every other."
    1 VERSION "The version of prepost: major * 1,000,000 + minor * 1,000 + patch."
    2 WIRE_VERSION "The version of the wire format."
    3 TARGET_LIMIT "The most targets that one read or write of a register takes."
    4 PEERS "Peers known."
    5 CHANNELS "Channels, which are numbered from 0 in the order of their peers."
    16 POLLS "Polls so far."
    17 MESSAGES_SENT "Messages sent."
    18 MESSAGES_RECEIVED "Messages received."
    19 BYTES_SENT "Bytes sent, on all rails."
    20 OPERATIONS_SERVED "One-sided operations served for peers."
    32 POSTED_RECEIVES "Receives that have not matched."
    33 UNEXPECTED_MESSAGES "Messages that no receive has matched."
    34 BUDGET_USED "Bytes that unexpected messages take."
    64 BUDGET "Bytes that unexpected messages may take. Writable."
    65 WINDOW_LIMIT "The most buffers posted for one channel. Writable: 4 to 256."
    66 LOG_LEVEL "Writable: 1 (errors) to 5 (trace) sends the log to stderr, and 0 ends that."
    67 RESET_COUNTERS "Writable: any value zeroes the counters."
    68 SCRATCH "Writable: any value, with no effect."
}

registers! { OF_CHANNEL, CHANNEL_BASE;
    0 CHANNEL_PEER "The identity of the channel's peer."
    1 CHANNEL_RAIL "The position of its rail among the endpoint's rails."
    2 CHANNEL_CREDITS "Frames that may still be sent."
    3 CHANNEL_PREPOSTS "Buffers posted for the peer's frames."
    4 CHANNEL_BACKLOG "Sends that wait for credit."
    5 CHANNEL_STALL_MS "Milliseconds for which the backlog has not moved."
}

impl Register {
    /// The registers of an endpoint, followed by those of its first `channels` channels.
    pub fn all(channels: u32) -> impl Iterator<Item = Self> {
        let of_channel = |channel| {
            OF_CHANNEL.iter().filter_map(move |row| Self(CHANNEL_BASE + row.0).of_channel(channel))
        };
        OF_ENDPOINT.iter().map(|row| Self(row.0)).chain((0..channels).flat_map(of_channel))
    }

    /// The same register of another channel. The `CHANNEL_` constants name those of channel 0.
    /// `None` if this is not a channel's register, or there can be no such channel.
    pub fn of_channel(self, channel: u32) -> Option<Self> {
        let (_, first) = self.split()?;
        Some(Self(channel.checked_mul(CHANNEL_STRIDE)?.checked_add(first.0)?))
    }

    /// One sentence on what it holds, if this version knows it.
    pub fn meaning(self) -> Option<&'static str> {
        Some(self.row()?.2)
    }

    /// Its channel, and the same register of channel 0.
    pub(crate) fn split(self) -> Option<(u32, Self)> {
        let offset = self.0.checked_sub(CHANNEL_BASE)?;
        Some((offset / CHANNEL_STRIDE, Self(CHANNEL_BASE + offset % CHANNEL_STRIDE)))
    }

    fn row(self) -> Option<&'static Row> {
        match self.split() {
            Some((_, first)) => OF_CHANNEL.iter().find(|row| CHANNEL_BASE + row.0 == first.0),
            None => OF_ENDPOINT.iter().find(|row| row.0 == self.0),
        }
    }
}

impl fmt::Display for Register {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.row().map_or(self.0.to_string(), |row| row.1.to_ascii_lowercase());
        match self.split() {
            Some((channel, _)) => f.pad(&name.replace("channel_", &format!("channel.{channel}."))),
            None => f.pad(&name),
        }
    }
}

impl FromStr for Register {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().to_ascii_uppercase().replace('-', "_");
        let find = |table: &[Row], name: &str| Some(table.iter().find(|row| row.1 == name)?.0);
        let of_channel = || {
            let (channel, field) = text.strip_prefix("CHANNEL.")?.split_once('.')?;
            let first = Self(CHANNEL_BASE + find(OF_CHANNEL, &format!("CHANNEL_{field}"))?);
            first.of_channel(channel.parse().ok()?)
        };
        let number = text.parse().ok().or_else(|| find(OF_ENDPOINT, &text));
        let unknown = Error::Invalid("no register has that name; `prepost reg list` shows them");
        number.map(Self).or_else(of_channel).ok_or(unknown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_register_parses_from_its_name_and_its_number() {
        for register in Register::all(3) {
            assert!(register.meaning().is_some());
            assert_eq!(register.to_string().parse::<Register>().unwrap(), register);
            assert_eq!(register.0.to_string().parse::<Register>().unwrap(), register);
        }
        let typed: Register = " Channel.2.Stall-MS\r\n".parse().unwrap();
        assert_eq!(Some(typed), Register::CHANNEL_STALL_MS.of_channel(2));
        for wrong in ["", "credits", "channel.x.credits", "channel.4294967295.peer", "-1"] {
            assert!(wrong.parse::<Register>().is_err(), "{wrong}");
        }
    }
}
