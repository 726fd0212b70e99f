//! Long puts and gets on an endpoint's own regions.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use prepost::{Key, Rights};

use crate::common::open;

const KEY: Key = Key(1);
const LEN: usize = 256 << 10;

#[test]
fn a_key_that_is_registered_again_names_the_new_region() {
    let mut endpoint = open("rails=shm");
    let place = (endpoint.insert(&endpoint.address()).unwrap(), KEY, 0);
    for byte in 1..=3 {
        let region = endpoint.regions().register(vec![0; LEN], Rights::Write, Some(KEY)).unwrap();
        endpoint.put(place, &vec![byte; LEN], None).unwrap();
        assert!(region.into_vec().unwrap() == vec![byte; LEN]);
    }
    assert_eq!(endpoint.stats().one_sided.single_copy, 3);
}

#[test]
fn a_get_takes_turns_with_the_owners_writes() {
    let mut endpoint = open("rails=shm");
    let place = (endpoint.insert(&endpoint.address()).unwrap(), KEY, 0);
    let region = endpoint.regions().register(vec![0; LEN], Rights::Read, Some(KEY)).unwrap();
    let (done, mut got) = (AtomicBool::new(false), vec![0; LEN]);
    let mut torn = 0;
    thread::scope(|threads| {
        threads.spawn(|| {
            for byte in (0..=u8::MAX).cycle().take(4000) {
                region.write(0, &vec![byte; LEN]).unwrap();
            }
            done.store(true, Relaxed);
        });
        while !done.load(Relaxed) {
            endpoint.get(place, &mut got, None).unwrap();
            torn += usize::from(got[1..] != got[..LEN - 1]);
        }
    });
    assert_eq!(torn, 0);
}
