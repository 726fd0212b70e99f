//! Whatever is written over the shared memory of a link, its ends get frames of a possible length
//! or a protocol fault, and touch nothing outside it.
//!
//! Both ends are in this process. The input says what they do, and what is overwritten meanwhile.
#![no_main]

use std::{fs, time::Duration};

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use prepost::{
    Cause,
    internals::{
        Fault, LinkId, Settings,
        rail::{Event, Events, Rail, RailSet, Rails},
        wire::{FRAME, MAX_WINDOW},
    },
};

const PAGE: usize = 4096;

struct End {
    rails: Rails,
    link: LinkId,
    ring_frame: usize,
    posted: usize,
}

/// Two ends, with a ring each way.
fn pair() -> [End; 2] {
    let settings = Settings { rails: vec!["shm".into()], ..Settings::default() };
    let [mut a, mut b] = [(); 2].map(|()| (Rails::open(&settings).unwrap(), None));
    let mut events = Events::new();
    a.0.connect(b.0.address(), &mut events);
    for _ in 0..6 {
        for (rails, opened) in [&mut a, &mut b] {
            rails.tick(Duration::ZERO, &mut events);
            for event in events.drain(..) {
                if let Event::Opened { link, abilities, .. } = event {
                    *opened = Some((link, abilities.ring_frame));
                    rails.start(link);
                }
            }
        }
    }
    [a, b].map(|(mut rails, opened)| {
        let (link, ring_frame) = opened.unwrap();
        let ring = rails.ring_open(link, true).unwrap();
        assert!(rails.ring_attach(link, ring));
        End { rails, link, ring_frame, posted: 0 }
    })
}

/// The addresses and lengths of the segment and the doorbells.
fn shared_mappings() -> Vec<(usize, usize)> {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let ours = |line: &&str| line.contains("prepost-link") || line.contains("prepost-doorbell");
    let ranges = maps.lines().filter(ours).map(|line| {
        let mut bounds = line.split(['-', ' ']).map(|hex| usize::from_str_radix(hex, 16));
        let (start, end) = (bounds.next().unwrap().unwrap(), bounds.next().unwrap().unwrap());
        (start, end - start)
    });
    let mut ranges: Vec<_> = ranges.collect();
    ranges.sort_by_key(|&(start, len)| (len, start));
    ranges
}

/// Overwrites a run of words in one of the pages that are in use.
fn scribble(mappings: &[(usize, usize)], input: &mut Unstructured<'_>) -> Result<()> {
    let &(start, len) = input.choose(mappings)?;
    let mut used = vec![0; len / PAGE];
    // SAFETY: `used` has a byte for each page of the mapping.
    assert_eq!(unsafe { libc::mincore(start as *mut _, len, used.as_mut_ptr()) }, 0);
    let pages: Vec<_> = (0..used.len()).filter(|&page| used[page] & 1 == 1).collect();
    let page = (start + PAGE * input.choose(&pages)?) as *mut u32;
    let first = input.choose_index(PAGE / 4)?;
    let (last, value) = (input.int_in_range(first..=PAGE / 4 - 1)?, input.arbitrary()?);
    // SAFETY: the words lie in a live mapping, which its users expect to change under them.
    (first..=last).for_each(|word| unsafe { page.add(word).write_volatile(value) });
    Ok(())
}

impl End {
    fn act(&mut self, action: u8, len: usize) -> Result<(), Fault> {
        let Self { rails, link, ring_frame, posted } = self;
        let filling = |len| vec![action; len];
        match action % 7 {
            0 if *posted < MAX_WINDOW => {
                // SAFETY: it is used only with this link, while that is open.
                let vbuf = unsafe { rails.arena(*link).unwrap().carve() }.unwrap();
                rails.post_recv(*link, vbuf).unwrap();
                *posted += 1;
            }
            1 => {
                let frame = filling(1 + len % FRAME);
                rails.reserve(*link, frame.len())?.unwrap().copy_from(frame[..].into());
                rails.commit(*link, frame.len());
            }
            2 => {
                if let Some((vbuf, len)) = rails.recv(*link)? {
                    assert_eq!(vbuf.span().first(len).to_vec().len(), len);
                    rails.arena(*link).unwrap().restore(vbuf);
                    *posted -= 1;
                }
            }
            3 => {
                let frame = filling(1 + len % *ring_frame);
                if let Some(mut room) = rails.ring_reserve(*link, frame.len(), action > 127) {
                    assert_eq!(room.copy_from(frame[..].into()), frame.len());
                    rails.ring_commit(*link, frame.len());
                }
            }
            4 => {
                if let Some(frame) = rails.ring_peek(*link)?.map(|frame| frame.to_vec()) {
                    assert!((1..=*ring_frame).contains(&frame.len()));
                    rails.ring_release(*link, frame.len());
                }
            }
            5 => {
                let mut events = Events::new();
                rails.poll(&mut events);
                rails.tick(Duration::ZERO, &mut events);
                assert!(
                    events.iter().all(|event| matches!(event, Event::Landed(on) if on == link))
                );
            }
            _ => rails.set_sleeping(len.is_multiple_of(2)),
        }
        Ok(())
    }
}

fn play(mut input: Unstructured<'_>) -> Result<()> {
    let (mut ends, mappings) = (pair(), shared_mappings());
    while !input.is_empty() {
        let Some(end) = ends.get_mut(input.choose_index(3)?) else {
            scribble(&mappings, &mut input)?;
            continue;
        };
        let (action, len, times): (u8, u16, u8) = input.arbitrary()?;
        if let Err(fault) = (0..=times % 32).try_for_each(|_| end.act(action, len.into())) {
            assert_eq!(fault.cause(), Cause::Protocol);
        }
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // An error only means that the input ended.
    let _ = play(Unstructured::new(bytes));
});
