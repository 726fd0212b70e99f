//! The side channels of verbs links. They carry each end's start, and report a peer's death, which
//! an adapter does not.

use std::{io, sync::Arc};

use hashbrown::HashMap;
use slab::Slab;

use crate::{
    error::Fault,
    ids::LinkId,
    rail::{
        contact::{Line, message::Message},
        poller::{Interest, Owner, Poller},
        socket::Patience,
    },
};

#[derive(Debug)]
pub struct SideChannels {
    lines: Slab<(LinkId, Line)>,
    places: HashMap<LinkId, usize>,
    poller: Arc<Poller>,
    patience: Patience,
}

impl SideChannels {
    pub fn new(poller: Arc<Poller>, patience: Patience) -> Self {
        Self { lines: Slab::new(), places: HashMap::new(), poller, patience }
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// Takes over a line that is in the poller.
    pub fn add(&mut self, link: LinkId, line: Line) -> io::Result<()> {
        let owner = Owner::SideChannel(self.lines.vacant_key() as u32);
        self.poller.change(&line.socket, owner, Interest::IN)?;
        self.places.insert(link, self.lines.insert((link, line)));
        Ok(())
    }

    pub fn remove(&mut self, link: LinkId) -> Option<Line> {
        let (_, line) = self.lines.remove(self.places.remove(&link)?);
        self.poller.remove(&line.socket);
        Some(line)
    }

    /// Does nothing for a link that has no side channel.
    pub fn say_started(&mut self, link: LinkId) {
        let Some(&index) = self.places.get(&link) else { return };
        let (_, line) = &self.lines[index];
        if line.say(&Message::Started).is_err() {
            line.socket.end_input();
        }
    }

    /// Whether a link's peer has started or is lost, if either has happened.
    pub fn hear(&mut self, index: u32) -> Option<(LinkId, Result<(), Fault>)> {
        let (link, line) = self.lines.get_mut(index as usize)?;
        let fault = match line.hear().transpose()? {
            Ok(Message::Started) => return Some((*link, Ok(()))),
            Err(error) if error.kind() != io::ErrorKind::InvalidData => {
                self.patience.explain(error)
            }
            _ => Fault::protocol("rubbish on the side channel"),
        };
        self.poller.remove(&line.socket);
        Some((*link, Err(fault)))
    }
}
