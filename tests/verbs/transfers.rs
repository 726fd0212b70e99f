//! RDMA reads and writes, and the end of access.

use prepost::{
    Segment,
    internals::{
        LinkId,
        rail::{Access, Event, Transfer},
        wire::Remote,
    },
};

use crate::{
    common::{assert_pattern, pattern},
    ends::Port,
};

/// Runs a transfer. False if it broke the link.
fn transfer(port: &mut Port, link: LinkId, access: Access, local: &[Segment], at: Remote) -> bool {
    // SAFETY: the callers' memory outlives the wait below, and a broken link has stopped.
    assert_eq!(unsafe { port.rail.transfer(link, access, local, at, 7) }, Transfer::Pending);
    port.until(|port| match port.events.pop_front()? {
        Event::Transferred { token: 7, moved, .. } => Some(moved),
        Event::Broken(..) => Some(false),
        _ => None,
    })
}

fn expose(port: &mut Port, link: LinkId, memory: &mut [u8], access: Access) -> Remote {
    // SAFETY: the callers unexpose or revoke the memory before they free it.
    unsafe { port.rail.expose(link, memory.into(), access) }.unwrap()
}

#[test]
#[ignore = "needs an RDMA device"]
fn scattered_memory_is_read_and_written_whether_bounced_registered_or_split() {
    let (mut a, mut b) = (Port::new(true), Port::new(true));
    let (ab, ba) = a.connect(&mut b, 0);
    // Soft-RoCE takes 8 MiB in one request, and a send queue takes fewer than 70 requests.
    let (long, many) = ((8 << 20) + 1, 70 << 14);
    for (len, piece) in [(1, 1), (2048, 100), (2049, 2049), (many, 1 << 14), (long, long)] {
        for access in [Access::Read, Access::Write] {
            let (mut source, mut sink) = (pattern(len as u64, len), vec![0; len]);
            let (ours, theirs) = match access {
                Access::Read => (&mut sink, &mut source),
                Access::Write => (&mut source, &mut sink),
            };
            let exposed = expose(&mut b, ba, theirs, access);
            let local: Vec<Segment> = ours.chunks_mut(piece).map(Segment::from).collect();
            assert!(transfer(&mut a, ab, access, &local, exposed));
            b.rail.unexpose(ba, exposed);
            assert_pattern(len as u64, &sink);
        }
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn memory_is_safe_from_writes_once_concealed_or_revoked_and_where_only_reads_are_allowed() {
    type Withdraw = fn(&mut Port, LinkId, Remote);
    let withdrawals: [(Access, Withdraw); 3] = [
        (Access::Write, |port, link, exposed| port.rail.unexpose(link, exposed)),
        (Access::Write, |port, link, _| port.until(|port| port.rail.revoke(link).then_some(()))),
        (Access::Read, |_, _, _| {}),
    ];
    for (access, withdraw) in withdrawals {
        let mut memory = [1; 64];
        let (mut a, mut b) = (Port::new(true), Port::new(true));
        let (ab, ba) = a.connect(&mut b, 0);
        let exposed = expose(&mut b, ba, &mut memory, access);
        withdraw(&mut b, ba, exposed);
        assert!(!transfer(&mut a, ab, Access::Write, &[[2; 64][..].into()], exposed));
        assert_eq!(memory, [1; 64]);
    }
}
