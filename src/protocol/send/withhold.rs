//! The messages that a sender keeps, envelope and all, while its peer has no memory for them.
//!
//! They are the far end of the peer's unexpected queue. Each is *shown* once, as if it arrived, and
//! the peer *seeks* among them for each new receive. Neither end keeps what it hears from the other.
//! A message that has been *mentioned* in either way may be taken until the peer says that it has
//! seen the mention. After that it is ours again, to cancel, or to release when credit comes.

use std::collections::VecDeque;

use super::{Counters, Outbound, Sent, Stage, backlog};
use crate::{
    Error,
    credit::Priority,
    error::Fault,
    matching::{EAGER_CREDIT_FLOOR, ENVELOPE, Key, Pattern, Unexpected, charge},
    protocol::{Connection, Request, Requests, Shared},
    rail::RailSet,
    wire::{Control, MAX_SEEKS},
};

#[derive(Debug)]
struct Kept {
    id: u32,
    /// Its place among all that have been shown.
    number: u64,
    /// It has answered a probe, which may lead the peer to take it at any time until it is retracted.
    sighted: bool,
    cancelling: bool,
}

#[derive(Clone, Copy, Debug)]
struct Seek {
    pattern: Pattern,
    takes: bool,
}

/// A sender's state from `Withhold` to `CaughtUp`.
#[derive(Debug, Default)]
pub(super) struct Withholding {
    /// In place of a source, their keys say whether they are untagged.
    kept: Unexpected<Kept>,
    shown: u64,
    /// The number that the peer takes the next released message to have.
    passed: u64,
    mentions: u64,
    seen: u64,
    seeks: VecDeque<Seek>,
    /// The numbers that have answered receives in this round.
    offered: Vec<u64>,
    /// The cancelled sends that the peer has yet to be told of, and those that it has.
    retracting: VecDeque<Request>,
    retracted: VecDeque<Request>,
    /// A revocable send that was mentioned last. Nothing may follow while it might be accepted.
    proposal: Option<Request>,
}

/// The place and the last mention of a send that is withheld.
fn standing(requests: &mut Requests, request: Request) -> Option<(u32, u64)> {
    let Stage::Withheld { index, mention } = requests.working(request)?.as_send()?.0.stage else {
        return None;
    };
    Some((index, mention))
}

fn set_stage(requests: &mut Requests, id: u32, stage: Stage) {
    requests[id].as_send().into_iter().for_each(|(send, _)| send.stage = stage);
}

impl Withholding {
    pub fn len(&self) -> usize {
        self.kept.len()
    }

    /// All sends that are withheld, and perhaps some that have gone on.
    pub fn requests(self: Box<Self>, requests: &Requests) -> Vec<Request> {
        let kept = self.kept.iter().map(|(_, kept)| requests.name(kept.id));
        kept.chain(self.retracting).chain(self.retracted).collect()
    }

    /// What to send next, or `None` if that is nothing or has just been put back in `outbound`.
    fn plan(&mut self, requests: &mut Requests, outbound: &mut Outbound) -> Option<Step> {
        while let Some(&request) = self.retracting.front() {
            match standing(requests, request) {
                _ if self.proposal.is_some_and(|it| it != request) => return None,
                Some((index, _)) => return Some(Step::Retract(index)),
                None => self.retracting.pop_front(),
            };
        }
        if self.proposal.is_some() {
            return None;
        }
        if outbound.eager_credit >= ENVELOPE {
            if self.len() == 0 {
                return Some(Step::End);
            }
            let passed = self.passed;
            match self.oldest_free(requests) {
                Some((index, Kept { sighted: true, .. })) => return Some(Step::Retract(index)),
                Some((_, &Kept { number, .. })) if number != passed => {
                    return Some(Step::Pass(number));
                }
                Some(_) => {
                    self.release(requests, outbound);
                    return None;
                }
                None => {}
            }
        }
        let Some(&Seek { pattern, takes }) = self.seeks.front() else {
            return outbound.backlog.front().copied().map(Step::Show);
        };
        let is_free = |kept: &Kept| !(takes && self.offered.contains(&kept.number));
        Some(Step::Answer(self.kept.find_where(pattern, is_free)))
    }

    /// The oldest message, unless the peer has yet to see its last mention.
    fn oldest_free(&mut self, requests: &mut Requests) -> Option<(u32, &Kept)> {
        let (_, kept) = self.kept.get_mut(self.kept.first()?)?;
        let (index, mention) = standing(requests, requests.name(kept.id))?;
        (mention <= self.seen).then_some((index, kept))
    }

    /// Puts the oldest messages back at the head of the backlog. The peer can take back all eager
    /// credit but the floor, so only the first of them may count on more.
    fn release(&mut self, requests: &mut Requests, outbound: &mut Outbound) {
        let (mut credit, mut count) = (outbound.eager_credit.min(EAGER_CREDIT_FLOOR), 0);
        while credit >= ENVELOPE
            && let passed = self.passed
            && let Some((index, &Kept { id, sighted: false, number, .. })) =
                self.oldest_free(requests)
            && number == passed
            && let Some((send, memory)) = requests[id].as_send()
        {
            (send.stage, send.released) = (Stage::Queued, true);
            credit = credit.saturating_sub(charge(memory.len()).max(ENVELOPE));
            self.kept.forget(index);
            outbound.backlog.insert(count, requests.name(id));
            (self.passed, count) = (passed + 1, count + 1);
        }
    }

    /// The packet that says `step`.
    fn packet(&mut self, requests: &mut Requests, step: Step) -> Option<Control> {
        let (id, number, answers) = match step {
            Step::End => return Some(Control::CaughtUp),
            Step::Pass(number) => return Some(Control::Passed { number }),
            Step::Retract(index) => {
                return Some(Control::Retract { number: self.kept.get_mut(index)?.1.number });
            }
            Step::Answer(None) => return Some(Control::Absent),
            Step::Answer(Some(index)) => {
                self.kept.get_mut(index).map(|(_, kept)| (kept.id, kept.number, true))?
            }
            Step::Show(request) => (request.id(), self.shown, false),
        };
        let name = requests.name(id).to_bits();
        let (send, memory) = requests[id].as_send()?;
        let label = send.label.with_revocable(send.revocable);
        Some(Control::Show { label, len: memory.len() as u64, send: name, number, answers })
    }

    /// Notes that `step` has been said.
    fn advance(&mut self, requests: &mut Requests, step: Step) -> Option<()> {
        let index = match step {
            Step::End => return None,
            Step::Pass(number) => {
                self.passed = number;
                return None;
            }
            Step::Retract(index) => {
                let (_, kept) = self.kept.get_mut(index)?;
                (kept.sighted, self.proposal) = (false, None);
                self.retracted.extend(self.retracting.pop_front());
                index
            }
            Step::Answer(index) => {
                let takes = self.seeks.pop_front()?.takes;
                let (_, kept) = self.kept.get_mut(index?)?;
                self.offered.extend(takes.then_some(kept.number));
                kept.sighted |= !takes;
                index?
            }
            Step::Show(request) => {
                let label = requests[request.id()].as_send()?.0.label;
                let (id, number) = (request.id(), self.shown);
                self.shown += 1;
                let key = Key { tag: label.tag, source: label.untagged().into() };
                self.kept.push(key, Kept { id, number, sighted: false, cancelling: false })
            }
        };
        self.mentions += 1;
        let request = requests.name(self.kept.get_mut(index)?.1.id);
        let (send, _) = requests[request.id()].as_send()?;
        send.stage = Stage::Withheld { index, mention: self.mentions };
        self.proposal = (send.revocable && !matches!(step, Step::Retract(_))).then_some(request);
        Some(())
    }
}

#[derive(Clone, Copy)]
enum Step {
    Show(Request),
    Answer(Option<u32>),
    Retract(u32),
    Pass(u64),
    End,
}

/// Whether the head of the backlog is past being withheld.
fn is_under_way(requests: &mut Requests, outbound: &mut Outbound) -> bool {
    let head = backlog::head(requests, outbound).and_then(|it| requests[it.id()].as_send());
    head.is_some_and(|(send, _)| send.released || send.stage != Stage::Queued)
}

/// Sends one frame about the withheld messages, and says whether it did. `None` leaves the turn to
/// the head of the backlog.
#[cold]
pub(super) fn send_next<R: RailSet>(
    Shared { requests, transport, counters, .. }: &mut Shared<R>,
    connection: &mut Connection,
) -> Option<bool> {
    if is_under_way(requests, &mut connection.outbound) {
        return None;
    }
    let mut state = connection.outbound.withholding.take()?;
    let said = state.plan(requests, &mut connection.outbound).filter(|&step| {
        state.packet(requests, step).is_some_and(|packet| {
            connection.emit(transport, Priority::Data, packet.size(), |_, stamp, mut out| {
                packet.emit(stamp, &mut out);
            })
        })
    });
    said.and_then(|step| state.advance(requests, step));
    let outbound = &mut connection.outbound;
    match said {
        Some(Step::End) => outbound.set_inline_limit(),
        _ => outbound.withholding = Some(state),
    }
    if let Some(Step::Show(_)) = said {
        counters.protocols.withheld += 1;
        outbound.backlog.pop_front();
        if outbound.backlog.len() < outbound.backlog.capacity() / 4 {
            outbound.backlog.shrink_to(2 * outbound.backlog.len().max(MAX_SEEKS));
        }
    }
    (said.is_some() || !is_under_way(requests, outbound)).then_some(said.is_some())
}

/// The peer has no eager credit to give.
pub fn asked_to_withhold(outbound: &mut Outbound) -> Result<(), Fault> {
    if outbound.withholding.is_some() {
        return Err(Fault::protocol("a second request to withhold"));
    }
    outbound.withholding = Some(Box::default());
    outbound.set_inline_limit();
    Ok(())
}

/// The peer looks for a message. That, like [`seen`], may have crossed our `CaughtUp`.
pub fn sought(
    outbound: &mut Outbound,
    (tag, ignore, untagged): (u64, u64, bool),
    takes: bool,
    first: bool,
) -> Result<(), Fault> {
    let Some(state) = &mut outbound.withholding else { return Ok(()) };
    if first {
        state.offered.clear();
    }
    if state.seeks.len() + state.offered.len() >= MAX_SEEKS {
        return Err(Fault::protocol("too many filters in one round"));
    }
    let pattern = Pattern::new(Some(untagged.into()), tag, ignore);
    state.seeks.push_back(Seek { pattern, takes });
    Ok(())
}

/// The peer has acted on `count` mentions, so a cancelled send that it has not taken is over.
pub fn seen(requests: &mut Requests, outbound: &mut Outbound, count: u64) -> Result<(), Fault> {
    let Some(state) = &mut outbound.withholding else { return Ok(()) };
    if !(state.seen..=state.mentions).contains(&count) {
        return Err(Fault::protocol("an acknowledgement of envelopes that were never shown"));
    }
    state.seen = count;
    state.proposal.take_if(|_| count == state.mentions);
    while let Some(&request) = state.retracted.front() {
        match standing(requests, request) {
            Some((_, mention)) if mention > count => break,
            Some((index, _)) => {
                state.kept.forget(index);
                requests.abort(request.id(), &Error::Cancelled);
            }
            None => {}
        }
        state.retracted.pop_front();
    }
    Ok(())
}

/// The peer has matched the withheld message `request`, which goes on as a rendezvous.
pub fn taken<R>(
    Shared { requests, counters, .. }: &mut Shared<R>,
    connection: &mut Connection,
    request: Request,
) -> Result<(), Fault> {
    let send = requests.working(request).and_then(|entry| entry.as_send());
    let is_theirs = send.is_some_and(|(send, _)| send.peer == connection.peer && !send.revocable);
    let (true, Some(state), Some((index, _))) =
        (is_theirs, &mut connection.outbound.withholding, standing(requests, request))
    else {
        return Err(Fault::protocol("the taking of a message that is not withheld"));
    };
    state.kept.forget(index);
    set_stage(requests, request.id(), Stage::Announced);
    connection.bulk.open(request, true);
    count_taken(requests, counters, &mut connection.outbound, request);
    Ok(())
}

/// If `request` is the revocable send that was mentioned last, makes a proposal of it.
pub(super) fn accepted<R>(
    Shared { requests, counters, .. }: &mut Shared<R>,
    outbound: &mut Outbound,
    request: Request,
) {
    if let Some(state) = outbound.withholding.as_mut().filter(|it| it.proposal == Some(request))
        && let Some((index, _)) = standing(requests, request)
        && state.kept.get_mut(index).is_some_and(|(_, kept)| !kept.cancelling)
    {
        state.kept.forget(index);
        state.proposal = None;
        set_stage(requests, request.id(), Stage::Proposed);
        outbound.backlog.push_front(request);
        count_taken(requests, counters, outbound, request);
    }
}

fn count_taken(
    requests: &mut Requests,
    counters: &mut Counters,
    outbound: &mut Outbound,
    request: Request,
) {
    if let Some((send, memory)) = requests[request.id()].as_send() {
        outbound.count(counters, Sent::rendezvous(send.is_parked(memory.len(), outbound)));
    }
}

/// Ends a withheld send at once, unless the peer may be taking it.
pub(super) fn cancel(requests: &mut Requests, outbound: &mut Outbound, request: Request) {
    let (Some(state), Some((index, mention))) =
        (&mut outbound.withholding, standing(requests, request))
    else {
        return;
    };
    let Some((_, kept)) = state.kept.get_mut(index).filter(|it| !it.1.cancelling) else { return };
    if mention <= state.seen && !kept.sighted {
        state.kept.forget(index);
        return requests.abort(request.id(), &Error::Cancelled);
    }
    kept.cancelling = true;
    state.kept.unlink(index);
    if state.proposal == Some(request) {
        state.retracting.push_front(request);
    } else {
        state.retracting.push_back(request);
    }
}
