//! Puts and gets that the target's adapter serves.

use prepost::{Buffer, BytesMut, Error, Key, Refusal, Rights};

use crate::common::*;

const KEY: Key = Key(7);
const LEN: usize = 300_000;

#[test]
#[ignore = "needs an RDMA device"]
fn once_the_keys_are_known_the_target_need_not_poll_and_a_withdrawal_ends_access() {
    let mut endpoint = open(&on_device("idle=1h"));
    let (mut target, peer) = spawn_peer(&mut endpoint, &on_device("idle=1h"), (), |side, ()| {
        let Side { mut endpoint, mut line, .. } = side;
        let region = endpoint.regions().register(vec![0; LEN], Rights::ReadWrite, Some(KEY));
        line.say(());
        line.hear_polling::<()>(&mut endpoint);
        line.say(());
        line.hear::<()>();
        assert_pattern(2, &endpoint.deregister(region.unwrap(), PATIENCE).unwrap());
        line.say(());
        line.hear_polling::<()>(&mut endpoint);
    });
    let put_and_get = |endpoint: &mut prepost::Endpoint, seed| {
        let put = endpoint.start_put((peer, KEY, 0), pattern(seed, LEN).into()).unwrap();
        endpoint.wait(put, PATIENCE).unwrap().result?;
        let get = endpoint.start_get((peer, KEY, 0), LEN, BytesMut::new()).unwrap();
        let completion = endpoint.wait(get, PATIENCE).unwrap();
        assert!(matches!(completion.buffer, Buffer::Filled(bytes) if bytes == pattern(seed, LEN)));
        completion.result
    };
    target.line.hear::<()>();
    put_and_get(&mut endpoint, 1).unwrap();
    target.line.barrier(&mut endpoint);
    put_and_get(&mut endpoint, 2).unwrap();
    assert_eq!(endpoint.stats().one_sided.single_copy, 4);
    target.line.barrier(&mut endpoint);
    let refused = put_and_get(&mut endpoint, 3);
    assert!(matches!(refused, Err(Error::Refused { reason: Refusal::UnknownKey, .. })));
    target.line.say(());
    target.join();
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_put_after_a_key_was_registered_again_lands_in_the_new_region() {
    let mut endpoint = open(&on_device("idle=1h"));
    let (mut target, peer) = spawn_peer(&mut endpoint, &on_device("idle=1h"), (), |side, ()| {
        let Side { mut endpoint, mut line, .. } = side;
        let regions = endpoint.regions().clone();
        let register = || regions.register(vec![0; LEN], Rights::Write, Some(KEY)).unwrap();
        let old = register();
        line.say(());
        line.hear_polling::<()>(&mut endpoint);
        old.withdraw();
        let new = register();
        line.say(());
        line.hear::<()>();
        line.hear_polling::<()>(&mut endpoint);
        assert_pattern(1, &endpoint.deregister(old, PATIENCE).unwrap());
        assert_pattern(2, &endpoint.deregister(new, PATIENCE).unwrap());
        line.say(());
    });
    target.line.hear::<()>();
    endpoint.put((peer, KEY, 0), &pattern(1, LEN), None).unwrap();
    assert_eq!(endpoint.stats().one_sided.single_copy, 1);
    target.line.barrier(&mut endpoint);
    // No recall can have come: the target has not polled since the withdrawal.
    let put = endpoint.start_put((peer, KEY, 0), pattern(2, LEN).into()).unwrap();
    poll_for(&mut endpoint, std::time::Duration::from_millis(200));
    target.line.say(());
    endpoint.wait(put, PATIENCE).unwrap().result.unwrap();
    target.line.barrier(&mut endpoint);
    target.join();
}
