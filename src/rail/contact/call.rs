//! One call to one of a peer's addresses, until both ends have shown the key.
//!
//! A kernel whose listener has a full backlog ignores callers, as a dead host does. So a call that
//! stays unheard knocks at port 0 of the same host. Nothing can listen there, and a live kernel
//! says so.

use std::{
    io::{self, ErrorKind},
    net::{IpAddr, SocketAddr},
    task::Poll,
    time::Duration,
};

use super::{
    Context, explain,
    line::Line,
    message::{Message, Offer},
    unexpected, was_dropped,
};
use crate::{
    Address,
    error::Fault,
    rail::{
        poller::{Interest, Owner},
        proof::{Caller, Place},
        socket::{Socket, Stream},
    },
};

/// A call that has not connected by now is made once more. A kernel drops one that meets its
/// listener as that closes, and ours would take a second to repeat it and so learn of the death.
const SECOND_TRY: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub struct Call {
    pub line: Line,
    pub place: SocketAddr,
    source: Option<IpAddr>,
    stage: Stage,
    second_try: Option<Duration>,
    knock: Knock,
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    Connecting,
    Greeted(Caller),
    Proved,
}

#[derive(Debug)]
enum Knock {
    Due(Duration),
    Made(Socket),
    /// The call has been heard, so silence from now on is the host's.
    None,
}

/// Why a call was not welcomed.
pub enum Ended {
    /// The other end hung up, which is worth another call.
    Dropped(Fault),
    Failed(Fault),
}

impl From<io::Error> for Ended {
    fn from(error: io::Error) -> Self {
        if was_dropped(&error) {
            Self::Dropped(explain(error))
        } else {
            Self::Failed(explain(error))
        }
    }
}

impl Call {
    pub fn dial(
        source: Option<IpAddr>,
        place: SocketAddr,
        owner: Owner,
        context: &Context<'_>,
    ) -> io::Result<Self> {
        let line = Line::new(Socket::dial(source, place, context.patience)?);
        context.poller.add(&line.socket, owner, Interest::OUT)?;
        let knock = Knock::Due(context.now + context.patience.get() / 2);
        let second_try = Some(context.now + SECOND_TRY);
        Ok(Self { line, place, source, stage: Stage::Connecting, second_try, knock })
    }

    /// Whether there is something to do that no socket will announce.
    pub fn is_due(&self, now: Duration) -> bool {
        self.must_try_again(now) || self.must_knock(now)
    }

    fn must_try_again(&self, now: Duration) -> bool {
        matches!((self.stage, self.second_try), (Stage::Connecting, Some(time)) if now >= time)
    }

    fn must_knock(&self, now: Duration) -> bool {
        matches!(self.knock, Knock::Due(time) if now >= time)
    }

    /// Ends with the rails that the peer offers.
    pub fn advance(
        &mut self,
        peer: &Address,
        owner: Owner,
        context: &Context<'_>,
    ) -> Poll<Result<Vec<Offer>, Ended>> {
        match self.converse(peer, owner, context) {
            Ok(None) => {}
            Ok(Some(Message::Welcome(offers, timeout))) if matches!(self.stage, Stage::Proved) => {
                self.line.socket.watch(context.patience.shared_with(timeout))?;
                return Poll::Ready(Ok(offers));
            }
            Ok(Some(other)) => return Poll::Ready(Err(Ended::Failed(unexpected(other)))),
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                self.redial(error, owner, context)?
            }
            Err(error) => return Poll::Ready(Err(error.into())),
        }
        if self.must_try_again(context.now) {
            self.line = Self::dial(self.source, self.place, owner, context)?.line;
            self.second_try = None;
        }
        if self.must_knock(context.now) {
            let unheard = matches!(self.stage, Stage::Connecting)
                || self.line.socket.unacknowledged().is_ok_and(|bytes| bytes > 0);
            let door = SocketAddr::new(self.place.ip(), 0);
            let knock = unheard.then(|| Socket::dial(self.source, door, context.patience).ok());
            self.knock = knock.flatten().map_or(Knock::None, Knock::Made);
        }
        Poll::Pending
    }

    /// Calls again after `timeout`, unless the host has had its chance to show that it lives.
    fn redial(
        &mut self,
        timeout: io::Error,
        owner: Owner,
        context: &Context<'_>,
    ) -> io::Result<()> {
        let refused = |error: io::Error| error.kind() == ErrorKind::ConnectionRefused;
        let answered = match &self.knock {
            Knock::Made(knock) if knock.read(&mut [0]).is_err_and(refused) => true,
            // We were not polling when it was time to knock.
            Knock::Due(_) => false,
            Knock::Made(_) | Knock::None => return Err(timeout),
        };
        *self = Self::dial(self.source, self.place, owner, context)?;
        if answered {
            crate::log!(
                warn,
                "{} takes no call, though its host is up; calling again. Its process is not polling \
                 and has more callers than net.core.somaxconn, or a firewall drops the port",
                self.place
            );
        } else {
            self.knock = Knock::Due(context.now);
        }
        Ok(())
    }

    /// Greets and proves, and gives the first message that is no step towards that.
    fn converse(
        &mut self,
        peer: &Address,
        owner: Owner,
        context: &Context<'_>,
    ) -> io::Result<Option<Message>> {
        if let Stage::Connecting = self.stage {
            let (caller, hello) = Caller::begin(peer, Place::Network(self.place))?;
            if self.line.try_say(&Message::Hello(hello))? {
                context.poller.change(&self.line.socket, owner, Interest::IN)?;
                self.stage = Stage::Greeted(caller);
            }
            return Ok(None);
        }
        match (self.line.hear()?, self.stage) {
            (Some(Message::Challenge(challenge)), Stage::Greeted(caller)) => {
                let impostor = || io::Error::other("what answers there does not have its key");
                let proof = caller.prove(&challenge, context.address).ok_or_else(impostor)?;
                self.line.say(&Message::Proof(proof, context.patience.get()))?;
                (self.stage, self.knock) = (Stage::Proved, Knock::None);
                Ok(None)
            }
            (heard, _) => Ok(heard),
        }
    }
}
