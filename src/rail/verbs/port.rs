//! Which of a port's addresses we use, and the card by which two ends agree on a route.

use std::{fmt, net::Ipv6Addr};

use super::ffi::{Gid, GidKind, PortState, Route};
use crate::{
    error::{Cause, Fault},
    settings::Settings,
    wire::Remote,
};

/// Queue pair numbers and packet sequence numbers have 24 bits.
pub const NUMBERS: u32 = 1 << 24;
pub const LARGEST_MTU: u32 = 4096;
/// Set in the partition key of a full member. Two limited members cannot talk.
const FULL_MEMBER: u16 = 0x8000;
/// DSCP 26 with congestion notification, which is what fabrics are usually set up to make lossless.
const ROCE_V2_CLASS: u8 = 106;
const KINDS: [GidKind; 3] = [GidKind::InfiniBand, GidKind::RoceV1, GidKind::RoceV2];

/// A port that is up, with the address and the packet size chosen for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Station {
    pub gid: Gid,
    pub lid: u16,
    pub mtu: u32,
    pub always_global: bool,
    /// Its partition key, and where that is in the port's table.
    pub partition: (u16, u16),
}

impl Station {
    /// Fails with the reason why the port cannot be used.
    pub fn choose(port: &PortState, settings: &Settings) -> Result<Self, String> {
        if !port.active {
            return Err("the port is down".into());
        }
        let gid = match settings.verbs_gid {
            Some(index) => port.gids.iter().find(|gid| gid.index == index).ok_or_else(|| {
                let known: Vec<_> = port.gids.iter().map(|gid| gid.index).collect();
                format!("PREPOST_VERBS_GID is {index}, but the port's GIDs are {known:?}")
            })?,
            None => port.gids.iter().min_by_key(|gid| rank(gid)).ok_or("the port has no GID")?,
        };
        let mtu = settings.verbs_mtu.unwrap_or(port.mtu);
        if mtu > port.mtu {
            return Err(format!("PREPOST_VERBS_MTU is {mtu}, but the port's MTU is {}", port.mtu));
        }
        let partition = choose_partition(&port.partitions, settings.verbs_partition)?;
        Ok(Self { gid: *gid, lid: port.lid, mtu, always_global: port.always_global, partition })
    }

    /// What two stations must have in common to talk.
    fn protocol(&self) -> &'static str {
        match (self.gid.kind, self.gid.address.to_ipv4_mapped()) {
            (GidKind::InfiniBand, _) => "InfiniBand",
            (GidKind::RoceV1, _) => "RoCE v1",
            (GidKind::RoceV2, Some(_)) => "RoCE v2 over IPv4",
            (GidKind::RoceV2, None) => "RoCE v2 over IPv6",
        }
    }
}

/// The first key that is `wanted`, or of all, as a full member if the table has such a key.
fn choose_partition(table: &[u16], wanted: Option<u16>) -> Result<(u16, u16), String> {
    let keys = || table.iter().copied().zip(0..).filter(|(key, _)| key & !FULL_MEMBER != 0);
    let fitting = keys().filter(|(key, _)| wanted.is_none_or(|it| (it ^ key) & !FULL_MEMBER == 0));
    fitting.min_by_key(|(key, _)| key & FULL_MEMBER == 0).ok_or_else(|| {
        let known: Vec<_> = keys().map(|(key, _)| format!("{key:#06x}")).collect();
        wanted.map_or("the port is in no partition".into(), |key| {
            format!("PREPOST_VERBS_PARTITION is {key:#06x}, but the port has {}", known.join(", "))
        })
    })
}

/// Lower is better: what can be routed, and what most fabrics are set up for.
fn rank(gid: &Gid) -> impl Ord + use<> {
    let ipv4 = gid.address.to_ipv4_mapped();
    let local = ipv4.map_or(gid.address.is_unicast_link_local(), |ip| ip.is_link_local());
    let roce = gid.kind != GidKind::InfiniBand;
    (gid.kind == GidKind::RoceV1, roce && local, roce && ipv4.is_none())
}

impl fmt::Display for Station {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}, GID {} ({})",
            self.protocol(),
            self.gid.index,
            self.gid.address.to_canonical()
        )?;
        if self.gid.kind == GidKind::InfiniBand {
            write!(f, ", LID {}, partition {:#06x}", self.lid, self.partition.0)?;
        }
        write!(f, ", MTU {}", self.mtu)
    }
}

/// One end of a link, as told to the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Card {
    pub station: Station,
    /// Of its queue pair.
    pub number: u32,
    /// Of its first packet.
    pub sequence: u32,
    /// How many RDMA reads it can have open, and serve, at once.
    pub reads: u8,
    /// The longest RDMA read or write that its port takes.
    pub longest_message: u32,
    /// Its control block.
    pub control: Remote,
    /// Its port's memory for probes.
    pub scratch: Remote,
}

impl Card {
    pub fn emit(&self) -> Vec<u8> {
        let Station { gid, lid, mtu, always_global, partition } = self.station;
        [
            &[gid.index, gid.kind as u8, always_global.into(), self.reads][..],
            &gid.address.octets(),
            &lid.to_le_bytes(),
            &partition.0.to_le_bytes(),
            &partition.1.to_le_bytes(),
            &mtu.to_le_bytes(),
            &self.number.to_le_bytes(),
            &self.sequence.to_le_bytes(),
            &self.longest_message.to_le_bytes(),
            &self.control.address.to_le_bytes(),
            &self.control.key.to_le_bytes(),
            &self.scratch.address.to_le_bytes(),
            &self.scratch.key.to_le_bytes(),
        ]
        .concat()
    }

    pub fn parse(mut bytes: &[u8]) -> Option<Self> {
        fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
            bytes.split_off(..N)?.try_into().ok()
        }
        let rest = &mut bytes;
        let [index, kind, always_global, reads] = take(rest)?;
        let address = Ipv6Addr::from(take::<16>(rest)?);
        let gid = Gid { index, kind: *KINDS.get(usize::from(kind))?, address };
        let mut short = || take(rest).map(u16::from_le_bytes);
        let (lid, partition) = (short()?, (short()?, short()?));
        let mut word = || take(rest).map(u32::from_le_bytes);
        let (mtu, number, sequence, longest_message) = (word()?, word()?, word()?, word()?);
        let mut remote = || {
            let address = u64::from_le_bytes(take(rest)?);
            Some(Remote { address, key: u32::from_le_bytes(take(rest)?) })
        };
        let (control, scratch) = (remote()?, remote()?);
        let sound = rest.is_empty()
            && mtu.is_power_of_two()
            && (256..=LARGEST_MTU).contains(&mtu)
            && number.max(sequence) < NUMBERS
            && longest_message >= 1 << 16
            && reads > 0;
        let station = Station { gid, lid, mtu, always_global: always_global != 0, partition };
        sound.then_some(Self {
            station,
            number,
            sequence,
            reads,
            longest_message,
            control,
            scratch,
        })
    }

    /// The route from this end, on `port`, to `peer`. An adapter that stays silent fails the
    /// link within the `timeout` setting.
    pub fn route(&self, peer: &Self, port: u8, settings: &Settings) -> Result<Route, Fault> {
        let (here, there) = (self.station, peer.station);
        if here.protocol() != there.protocol() {
            let (ours, theirs) = (here.protocol(), there.protocol());
            let detail =
                format!("its port speaks {theirs}, and ours {ours}; see PREPOST_VERBS_GID");
            return Err(Fault::new(Cause::Unreachable, detail));
        }
        let (ours, theirs) = (here.partition.0, there.partition.0);
        if (ours ^ theirs) & !FULL_MEMBER != 0 || (ours | theirs) & FULL_MEMBER == 0 {
            let detail = format!(
                "its partition key {theirs:#06x} does not admit ours, {ours:#06x}; \
                 see PREPOST_VERBS_PARTITION"
            );
            return Err(Fault::new(Cause::Unreachable, detail));
        }
        let usual_class = if here.gid.kind == GidKind::RoceV2 { ROCE_V2_CLASS } else { 0 };
        let subnet = |station: Station| station.gid.address.to_bits() >> 64;
        let global = here.gid.kind != GidKind::InfiniBand
            || here.always_global
            || there.always_global
            || subnet(here) != subnet(there);
        // A packet is sent seven times, and an adapter may wait up to four times as long as it is
        // told. Waiting over a second would make one lost packet costly.
        let timeout =
            (settings.timeout.as_nanos() / (7 * 4 * 4096)).max(1).ilog2().clamp(12, 18) as u8;
        Ok(Route {
            port,
            lid: there.lid,
            global: global.then_some((here.gid.index, there.gid.address)),
            service_level: settings.verbs_service_level,
            traffic_class: settings.verbs_traffic_class.unwrap_or(usual_class),
            mtu: here.mtu.min(there.mtu),
            peer_number: peer.number,
            peer_sequence: peer.sequence,
            sequence: self.sequence,
            reads: self.reads.min(peer.reads),
            timeout,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{GidKind::*, *};

    fn port(gids: &[(GidKind, &str)]) -> PortState {
        let gid = |(&(kind, text), index): (&(_, &str), _)| Gid {
            index,
            kind,
            address: text.parse().unwrap(),
        };
        let gids = gids.iter().zip(0..).map(gid).collect();
        PortState {
            active: true,
            lid: 7,
            mtu: 1024,
            longest_message: 0,
            always_global: false,
            gids,
            partitions: vec![0xffff],
        }
    }

    fn card(kind: GidKind, gid: &str) -> Card {
        let station = Station::choose(&port(&[(kind, gid)]), &Settings::default()).unwrap();
        let [control, scratch] = [9, 11].map(|key| Remote { address: 1 << 40, key });
        Card {
            station,
            number: 17,
            sequence: 5,
            reads: 16,
            longest_message: 1 << 30,
            control,
            scratch,
        }
    }

    #[test]
    fn the_gid_is_chosen_by_type_and_not_by_position() {
        let mut gids = vec![
            (RoceV1, "::ffff:10.0.0.1"),
            (RoceV2, "fe80::1"),
            (RoceV2, "2001:db8::1"),
            (RoceV2, "::ffff:10.0.0.1"),
        ];
        while !gids.is_empty() {
            let station = Station::choose(&port(&gids), &Settings::default()).unwrap();
            gids.pop();
            assert_eq!(usize::from(station.gid.index), gids.len());
        }
    }

    #[test]
    fn settings_override_the_choice_or_say_what_the_port_has() {
        let port = port(&[(RoceV2, "fe80::1"), (RoceV2, "::ffff:10.0.0.1")]);
        let choose = |verbs_gid, verbs_mtu| {
            let settings = Settings { verbs_gid, verbs_mtu, ..Settings::default() };
            Station::choose(&port, &settings).map(|station| (station.gid.index, station.mtu))
        };
        assert_eq!(choose(Some(0), Some(512)), Ok((0, 512)));
        assert!(choose(Some(2), None).unwrap_err().contains("GIDs are [0, 1]"));
        assert!(choose(None, Some(4096)).unwrap_err().contains("MTU is 1024"));
    }

    #[test]
    fn only_infiniband_within_one_subnet_goes_without_a_global_header() {
        let global = |kind, ours, theirs| {
            let route = card(kind, ours).route(&card(kind, theirs), 1, &Settings::default());
            route.unwrap().global.is_some()
        };
        assert!(!global(InfiniBand, "fe80::1", "fe80::2"));
        assert!(global(InfiniBand, "fec0:0:0:1::1", "fec0:0:0:2::1"));
        assert!(global(RoceV1, "fe80::1", "fe80::2"));
    }

    #[test]
    fn the_first_full_membership_is_chosen_unless_a_setting_names_a_partition() {
        let table = [0x8000, 0x7fff, 0, 0x0005, 0x800b, 0x8005];
        assert_eq!(choose_partition(&table, None), Ok((0x800b, 4)));
        assert_eq!(choose_partition(&table[..4], None), Ok((0x7fff, 1)));
        assert_eq!(choose_partition(&table, Some(5)), Ok((0x8005, 5)));
        assert_eq!(choose_partition(&table, Some(0xffff)), Ok((0x7fff, 1)));
        assert!(choose_partition(&table, Some(9)).unwrap_err().contains("has 0x7fff, 0x0005"));
    }

    #[test]
    fn a_route_needs_one_partition_with_a_full_member() {
        let member = |key| {
            let card = card(InfiniBand, "fe80::1");
            Card { station: Station { partition: (key, 0), ..card.station }, ..card }
        };
        let route = |a, b| member(a).route(&member(b), 1, &Settings::default());
        assert!(route(0x8005, 0x0005).is_ok() && route(0x0005, 0x0005).is_err());
        assert!(route(0x8005, 0x8006).unwrap_err().to_string().contains("key 0x8006"));
    }

    #[test]
    fn the_service_level_and_the_traffic_class_follow_the_fabric_or_the_settings() {
        let classes = |kind, verbs_service_level, verbs_traffic_class| {
            let settings =
                Settings { verbs_service_level, verbs_traffic_class, ..Default::default() };
            let route = card(kind, "fe80::1").route(&card(kind, "fe80::2"), 1, &settings).unwrap();
            (route.service_level, route.traffic_class)
        };
        assert_eq!([InfiniBand, RoceV2].map(|kind| classes(kind, 0, None)), [(0, 0), (0, 106)]);
        assert_eq!(classes(RoceV2, 3, Some(0)), (3, 0));
    }

    #[test]
    fn ports_of_different_protocols_have_no_route() {
        let (ours, theirs) = (card(InfiniBand, "fe80::1"), card(RoceV2, "::ffff:10.0.0.1"));
        let fault = ours.route(&theirs, 1, &Settings::default()).unwrap_err();
        assert!(fault.to_string().contains("speaks RoCE v2 over IPv4, and ours InfiniBand"));
    }

    #[test]
    fn a_card_survives_the_wire_and_a_damaged_one_is_refused() {
        let card = card(RoceV2, "::ffff:10.0.0.1");
        let bytes = card.emit();
        assert_eq!(Card::parse(&bytes), Some(card));
        assert!((0..bytes.len()).all(|len| Card::parse(&bytes[..len]).is_none()));
        let odd_mtu = Card { station: Station { mtu: 0, ..card.station }, ..card };
        for bad in [odd_mtu, Card { number: NUMBERS, ..card }, Card { longest_message: 0, ..card }]
        {
            assert_eq!(Card::parse(&bad.emit()), None);
        }
    }
}
