//! The side channels of verbs links. They tell of each end's start, of a link that the peer has
//! closed, and of the peer's death, none of which an adapter does.
//!
//! Each link comes with the connection that it was set up over. Once two have started, the end that
//! leads keeps the first and calls the other *spare*, and the other end hangs up on that.

use std::{io, sync::Arc};

use hashbrown::HashMap;
use slab::Slab;

use crate::{
    Cause,
    address::Identity,
    error::Fault,
    ids::LinkId,
    rail::{
        contact::{Line, message::Message},
        exit::{Linger, Receipt},
        poller::{Interest, Owner, Poller},
        socket::Patience,
    },
};

/// What has become of the other end of a link.
#[derive(Clone, Debug)]
pub enum News {
    Started,
    Lost(Fault),
}

#[derive(Debug)]
struct Side {
    line: Line,
    peer: Identity,
    /// The link that it was set up for, until that is closed.
    link: Option<LinkId>,
    /// Whether we have said `Started`, and heard it.
    started: [bool; 2],
    spare: bool,
}

/// What we have with one peer.
#[derive(Debug, Default)]
struct Group {
    links: Vec<(LinkId, u64, Linger)>,
    sides: Vec<usize>,
    /// The one that stays, if we lead.
    kept: Option<usize>,
}

#[derive(Debug)]
pub struct SideChannels {
    us: Identity,
    sides: Slab<Side>,
    groups: HashMap<Identity, Group>,
    poller: Arc<Poller>,
    patience: Patience,
}

impl SideChannels {
    pub fn new(us: Identity, poller: Arc<Poller>, patience: Patience) -> Self {
        Self { us, sides: Slab::new(), groups: HashMap::new(), poller, patience }
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// Takes over a line that is in the poller, for the link that both ends know by `name`.
    pub fn add(
        &mut self,
        peer: Identity,
        (link, name): (LinkId, u64),
        line: Line,
        receipt: Receipt,
    ) -> io::Result<()> {
        line.socket.stay_idle(self.patience)?;
        let owner = Owner::SideChannel(self.sides.vacant_key() as u32);
        self.poller.change(&line.socket, owner, Interest::IN)?;
        let group = self.groups.entry(peer).or_default();
        group.links.push((link, name, Linger::new(&line.socket, self.patience, receipt)));
        let side = Side { line, peer, link: Some(link), started: [false; 2], spare: false };
        group.sides.push(self.sides.insert(side));
        Ok(())
    }

    /// Tells the peer that `link` is closed, if it is a verbs link.
    pub fn remove(&mut self, peer: Identity, link: LinkId) {
        let Some(group) = self.groups.get_mut(&peer) else { return };
        let Some((_, name, _)) = group.links.extract_if(.., |it| it.0 == link).next() else {
            return;
        };
        for &index in &group.sides {
            let side = &mut self.sides[index];
            side.link.take_if(|it| *it == link);
            if group.links.is_empty() {
                self.poller.remove(&self.sides.remove(index).line.socket);
            } else if !side.spare {
                say(side, &Message::Closed(name));
            }
        }
        if group.links.is_empty() {
            self.groups.remove(&peer);
        }
    }

    /// Does nothing for a link that has no side channel.
    pub fn say_started(&mut self, peer: Identity, link: LinkId) {
        let sides = self.groups.get(&peer).map_or(&[][..], |group| &group.sides);
        if let Some(&index) = sides.iter().find(|&&index| self.sides[index].link == Some(link)) {
            say(&self.sides[index], &Message::Started);
            self.note_start(index, 0);
        }
    }

    fn note_start(&mut self, index: usize, whose: usize) {
        let side = &mut self.sides[index];
        let is_new = !std::mem::replace(&mut side.started[whose], true);
        if let Some(group) = self.groups.get_mut(&side.peer)
            && is_new
            && side.started == [true; 2]
            && self.us < side.peer
            && *group.kept.get_or_insert(index) != index
        {
            say(side, &Message::Spare);
            side.spare = true;
        }
    }

    /// What the next message on a side channel, or its end, means for the links.
    pub fn hear(&mut self, index: u32) -> Vec<(LinkId, News)> {
        let index = index as usize;
        let Some(side) = self.sides.get_mut(index) else { return Vec::new() };
        let Some(group) = self.groups.get_mut(&side.peer) else { return Vec::new() };
        let links = group.links.iter();
        let fault = match side.line.hear() {
            Ok(None) => return Vec::new(),
            Ok(Some(Message::Started)) => {
                let news = side.link.map(|link| (link, News::Started));
                self.note_start(index, 1);
                return Vec::from_iter(news);
            }
            Ok(Some(Message::Closed(name))) => {
                let news = News::Lost(Fault::new(Cause::Died, "it closed the link"));
                return links.filter(|it| it.1 == name).map(|it| (it.0, news.clone())).collect();
            }
            Ok(Some(Message::Spare)) if group.sides.len() > 1 => return self.drop_side(index),
            Err(_) if side.spare => return self.drop_side(index),
            Err(error) if error.kind() != io::ErrorKind::InvalidData => {
                self.patience.explain(error)
            }
            _ => Fault::protocol("rubbish on the side channel"),
        };
        self.poller.remove(&side.line.socket);
        links.map(|it| (it.0, News::Lost(fault.clone()))).collect()
    }

    /// Closes a spare one, which is no news.
    fn drop_side(&mut self, index: usize) -> Vec<(LinkId, News)> {
        let Side { line, peer, .. } = self.sides.remove(index);
        self.poller.remove(&line.socket);
        if let Some(group) = self.groups.get_mut(&peer) {
            group.sides.retain(|&other| other != index);
            if let Some(&stays) = group.kept.as_ref().or(group.sides.first()) {
                group.links.iter().for_each(|it| it.2.watch(&self.sides[stays].line.socket));
            }
        }
        Vec::new()
    }
}

/// A failure shows when the side channel is next heard.
fn say(side: &Side, message: &Message) {
    if side.line.say(message).is_err() {
        side.line.socket.end_input();
    }
}
