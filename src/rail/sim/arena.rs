//! A link's own memory for vbufs, which can run out.

use std::ptr::NonNull;

use super::{Network, world::EndId};
use crate::{
    credit::FLOOR,
    vbuf::{Arena, Class, Pool, Vbuf},
};

pub struct LinkArena {
    network: Network,
    end: EndId,
    /// The memory behind each place, and whether it is given out.
    blocks: Vec<(Vbuf, bool)>,
    free: Vec<u32>,
}

impl LinkArena {
    pub fn new(network: Network, end: EndId) -> Self {
        Self { network, end, blocks: Vec::new(), free: Vec::new() }
    }

    /// Whether `vbuf` is one that this arena has given out.
    pub fn gave(&self, vbuf: &Vbuf) -> bool {
        let block = self.blocks.get(vbuf.place() as usize);
        block.is_some_and(|(block, out)| *out && block.segment().ptr == vbuf.segment().ptr)
    }
}

impl Arena for LinkArena {
    unsafe fn carve(&mut self) -> Option<Vbuf> {
        let mut world = self.network.world();
        if self.free.is_empty() {
            let exhausted = world.mishaps.exhausted;
            if world.happens(exhausted) {
                if self.blocks.len() < usize::from(FLOOR) {
                    let (a, b) =
                        (world.ends[self.end].host, world.ends[world.ends[self.end].far].host);
                    world.ran_out.extend([(a, b), (b, a)]);
                }
                return None;
            }
            self.blocks.push((Pool::new(0).take(Class::EAGER)?, false));
            self.free.push(self.blocks.len() as u32 - 1);
        }
        let place = self.free.pop()?;
        let (block, out) = &mut self.blocks[place as usize];
        *out = true;
        world.ends[self.end].carved += 1;
        let memory = block.segment();
        // SAFETY: the block lives until the link is closed, and its place was free.
        Some(unsafe { Vbuf::in_arena(NonNull::new(memory.ptr)?, memory.len as u32, place) })
    }

    fn restore(&mut self, vbuf: Vbuf) {
        assert!(self.gave(&vbuf), "the engine gave a vbuf back to the wrong arena");
        self.blocks[vbuf.place() as usize].1 = false;
        self.free.push(vbuf.place());
        self.network.world().ends[self.end].carved -= 1;
    }
}
