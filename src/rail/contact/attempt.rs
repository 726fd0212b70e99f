//! Calling: from one pair of rails to one link.

use std::{mem, net::IpAddr, task::Poll, time::Duration};

use super::{
    Context,
    dialling::Attempts,
    explain,
    line::Line,
    message::{Join, Message},
    pairing::Pair,
    unexpected,
};
use crate::{
    Address, Cause,
    error::Fault,
    rail::{
        Abilities,
        network::{Carriers, Half, Hold},
        poller::Owner,
    },
};

/// The first pause before calling again. Each later one is as long as all before it.
const FIRST_REST: Duration = Duration::from_millis(20);

#[derive(Debug)]
enum Stage {
    /// Waiting until then. Also while the peer's own call for this rail goes through.
    Resting(Duration),
    Calling(Attempts),
    Welcomed(Line),
    Asked(Line, Half),
    Probing(Line, Half, Abilities),
}

#[derive(Debug)]
pub struct Attempt {
    pair: Pair,
    /// Whether other pairs are tried beside it.
    siblings: bool,
    /// Where the peer's rail listens.
    hosts: Vec<IpAddr>,
    stage: Stage,
    rested: Duration,
}

/// The next stage, or the end of the attempt.
type Step = Result<Option<Stage>, Fault>;

impl Attempt {
    /// `line` is a connection that suits the pair, if there is one already.
    pub fn new(pair: Pair, siblings: bool, hosts: Vec<IpAddr>, line: Option<Line>) -> Self {
        let stage = line.map_or(Stage::Resting(Duration::ZERO), Stage::Welcomed);
        Self { pair, siblings, hosts, stage, rested: Duration::ZERO }
    }

    pub fn rail(&self) -> usize {
        self.pair.ours
    }

    /// Whether there is something to do that no socket will announce.
    pub fn is_due(&self, now: Duration) -> bool {
        match &self.stage {
            Stage::Resting(until) => now >= *until,
            Stage::Calling(attempts) => attempts.is_due(now),
            Stage::Asked(..) => false,
            Stage::Welcomed(_) | Stage::Probing(..) => true,
        }
    }

    /// Ends well when the rail has a link to the peer, whichever end has made it.
    pub fn advance(
        &mut self,
        peer: &Address,
        owner: Owner,
        context: &mut Context<'_>,
    ) -> Poll<Result<(), Fault>> {
        loop {
            let hold = context.carriers.hold(peer.identity(), self.rail());
            if hold == Some(Hold::Linked) {
                self.cancel(context.carriers);
                return Poll::Ready(Ok(()));
            }
            if hold == Some(Hold::Promised) {
                self.cancel(context.carriers);
                return Poll::Pending;
            }
            let before = mem::discriminant(&self.stage);
            match self.step(peer, owner, context) {
                Ok(Some(stage)) => self.stage = stage,
                ended => return Poll::Ready(ended.map(drop)),
            }
            if mem::discriminant(&self.stage) == before {
                return Poll::Pending;
            }
        }
    }

    pub fn cancel(&mut self, carriers: &mut Carriers) {
        if let Stage::Asked(_, half) | Stage::Probing(_, half, _) = self.take_stage() {
            carriers.abandon(half);
        }
    }

    fn take_stage(&mut self) -> Stage {
        mem::replace(&mut self.stage, Stage::Resting(Duration::ZERO))
    }

    fn step(&mut self, peer: &Address, owner: Owner, context: &mut Context<'_>) -> Step {
        Ok(Some(match self.take_stage() {
            Stage::Resting(until) if context.now < until => Stage::Resting(until),
            Stage::Resting(_) => {
                Stage::Calling(context.attempts(self.hosts.iter().copied(), Some(self.rail())))
            }
            Stage::Calling(mut attempts) => match attempts.advance(peer, owner, context)? {
                Poll::Ready(welcomed) => Stage::Welcomed(welcomed.line),
                Poll::Pending => Stage::Calling(attempts),
            },
            Stage::Welcomed(line) => {
                let (half, card) = context.carriers.ask(*peer, self.rail())?;
                let join = Join { rail: self.pair.theirs as u8, siblings: self.siblings, card };
                if let Err(error) = line.say(&Message::Join(join)) {
                    return give_up(half, explain(error), context);
                }
                Stage::Asked(line, half)
            }
            Stage::Asked(line, half) => return self.hear_answer(line, half, context),
            Stage::Probing(line, half, abilities) => return probe(line, half, abilities, context),
        }))
    }

    fn hear_answer(&mut self, mut line: Line, mut half: Half, context: &mut Context<'_>) -> Step {
        match line.hear() {
            Ok(None) => Ok(Some(Stage::Asked(line, half))),
            Ok(Some(Message::Accept(card))) => match context.carriers.join(&mut half, &card) {
                Ok(abilities) => {
                    let abilities = Abilities { siblings: self.siblings, ..abilities };
                    Ok(Some(Stage::Probing(line, half, abilities)))
                }
                Err(fault) => give_up(half, fault, context),
            },
            // Its own call is on the way, or it has yet to notice that an earlier link is broken.
            Ok(Some(Message::Taken)) if self.rested < context.patience.get() => {
                context.carriers.abandon(half);
                let rest = self.rested.max(FIRST_REST);
                self.rested += rest;
                Ok(Some(Stage::Resting(context.now + rest)))
            }
            Ok(Some(Message::Taken)) => {
                let fault = Fault::new(Cause::Unreachable, "it still holds an earlier connection");
                give_up(half, fault, context)
            }
            Ok(Some(other)) => give_up(half, unexpected(other), context),
            Err(error) => give_up(half, explain(error), context),
        }
    }
}

fn probe(line: Line, half: Half, abilities: Abilities, context: &mut Context<'_>) -> Step {
    let Some(mut reached) = context.carriers.probe(&half) else {
        return Ok(Some(Stage::Probing(line, half, abilities)));
    };
    if half.is_fabric() {
        reached = reached.and_then(|()| line.say(&Message::Confirm).map_err(explain));
    }
    match reached {
        Ok(()) => context.carriers.open(half, abilities, line, context.events).map(|()| None),
        Err(fault) => give_up(half, fault, context),
    }
}

fn give_up(half: Half, fault: Fault, context: &mut Context<'_>) -> Step {
    context.carriers.abandon(half);
    Err(fault)
}
