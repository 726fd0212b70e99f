//! Which buffers are registered once, and that none of those goes stale.

use prepost::{Rights, Segment, SharedBuffer};

use crate::{common::*, machine::remap, work};

const LEN: usize = 72 << 10;

#[test]
#[ignore = "needs an RDMA device"]
fn a_shared_buffer_sent_a_thousand_times_into_a_region_is_registered_once_at_each_end() {
    isolated((), |()| {
        let mut endpoint = open(&on_device(""));
        let (other, peer) = spawn_peer(&mut endpoint, &on_device(""), (), |mut side, ()| {
            for (round, times) in [(1, 1000), (2, 3)] {
                let mut buffer = SharedBuffer::new(LEN).unwrap();
                fill_pattern(round, &mut buffer);
                (0..times).for_each(|_| side.endpoint.send((side.peer, 0), &buffer, None).unwrap());
                assert_eq!(work(&side.endpoint).registrations, round);
            }
        });
        let (mut at, regions) = (std::ptr::null_mut(), endpoint.regions().clone());
        for (round, times) in [(1, 1000), (2, 3)] {
            let memory = Segment::from(&mut remap(at)[..LEN]);
            // SAFETY: the pages stay until the region is dropped, and no peer has a right to them.
            let region = unsafe { regions.register_raw(memory, Rights::None, None) }.unwrap();
            for _ in 0..times {
                // SAFETY: the receive is waited for.
                let request = unsafe { endpoint.recv_raw((peer, 0), &[memory]) }.unwrap();
                endpoint.wait(request, PATIENCE).unwrap().result.unwrap();
            }
            let mut received = vec![0; LEN];
            region.read(0, &mut received).unwrap();
            assert_pattern(round, &received);
            assert_eq!(work(&endpoint).registrations, round);
            at = memory.ptr;
        }
        endpoint.close(PATIENCE).unwrap();
        other.join();
    });
}
