//! Checks each completion against its request, and enters it in the history.

use prepost::{Buffer, Completion, Error, Request};

use super::{
    buffer::Scattered,
    history::{Catch, Fate, History, Label, payload},
    node::{Job, Node, Open},
};

impl Node {
    /// Checks how a receive with `room` ended, and returns how many bytes it was given.
    fn delivered(
        &self,
        history: &mut History,
        result: &prepost::Result<()>,
        label: Label,
        room: usize,
    ) -> Option<usize> {
        match result {
            Ok(()) => assert!(label.len <= room, "a message was cut without a word"),
            Err(Error::Truncated { sent, capacity }) => {
                assert_eq!((*sent as usize, *capacity as usize), (label.len, room));
                assert!(label.len > room, "a message that fits was cut");
            }
            Err(error) => {
                self.explain(history, error, Some(label.from));
                return None;
            }
        }
        Some(label.len.min(room))
    }

    pub fn complete(&mut self, history: &mut History, completion: Completion) {
        history.step += 1;
        let named = completion.part_of.map_or(completion.request, |(whole, _)| whole);
        assert_eq!(completion.context, [named.index(), 1, self.id], "a context has changed");
        if let Some((whole, offset)) = completion.part_of {
            return self.complete_part(history, completion, whole, offset);
        }
        let open = self.open.remove(&completion.request.index());
        let open = open.filter(|open| open.request == completion.request);
        let mut open = open.expect("a request completed that is not open");
        let Completion { result, envelope, .. } = &completion;
        note!(history, "{} completes {:?}: {result:?} {envelope:?}", self.id, open.job);
        if let Some(raw) = &open.raw {
            self.assert_untouchable(raw.extent());
        }
        match open.job {
            Job::Access(id) => self.complete_access(history, id, &mut open, completion),
            Job::Send(id) => self.complete_send(history, id, &mut open, completion),
            Job::Receive(id, room) | Job::Claimed(id, room) if envelope.is_some() => {
                self.complete_receive(history, id, room, &mut open, completion);
            }
            Job::Receive(id, _) | Job::ReceiveMany(id, _) | Job::Claimed(id, _) => {
                let receive = &mut history.receives[id];
                let from = receive.catches.first().filter(|_| matches!(open.job, Job::Claimed(..)));
                let from = from.map(|catch| catch.label.from).or(receive.wish.from);
                match (result, open.job) {
                    (Err(Error::Cancelled), _) => {
                        receive.wanting = Some(open.cancelled.expect("nobody cancelled it"));
                    }
                    (Err(error), _) => self.explain(history, error, from),
                    (Ok(()), Job::ReceiveMany(_, least)) => {
                        let used = receive
                            .catches
                            .last()
                            .map_or(0, |c| c.offset.saturating_add(c.label.len.max(1)));
                        let room = open.raw.as_ref().map_or(0, Scattered::len);
                        let full = used.next_multiple_of(8) + least > room;
                        // A withdrawn message may have left a gap.
                        let excused = open.cancelled.is_some()
                            || history.may_have_met_expired(&history.receives[id]);
                        assert!(full || excused, "a buffer came back with room");
                    }
                    (Ok(()), _) => panic!("a receive completed with no message"),
                }
            }
        }
        // A message that was withdrawn may have left bytes anywhere in a receive's buffer.
        if let (Job::Receive(id, _) | Job::ReceiveMany(id, _), Some(raw)) =
            (open.job, &mut open.raw)
            && history.may_have_met_expired(&history.receives[id])
        {
            raw.take(0..raw.len());
        }
        self.retired.extend(open.raw);
    }

    fn complete_send(&self, history: &mut History, id: usize, open: &mut Open, done: Completion) {
        let len = history.messages[id].label.len;
        let intact = match (&mut open.raw, done.buffer) {
            (Some(raw), _) => raw.take(0..len) == payload(id, len),
            (None, Buffer::Sent(bytes)) => bytes == payload(id, len),
            _ => false,
        };
        assert!(intact, "a send did not give its buffer back as it was");
        match done.result {
            Ok(()) => history.messages[id].fate = Fate::Sent(history.step),
            Err(Error::Cancelled) if open.cancelled.is_some() => {
                history.messages[id].fate = Fate::Withdrawn;
            }
            Err(error) => self.send_failed(history, id, &error),
        }
    }

    pub fn send_failed(&self, history: &mut History, id: usize, error: &Error) {
        let to = history.messages[id].to;
        self.explain(history, error, Some(to));
        if history.closed.contains(&to) {
            history.messages[id].fate = Fate::Refused;
        }
    }

    fn complete_receive(
        &mut self,
        history: &mut History,
        id: usize,
        room: usize,
        open: &mut Open,
        done: Completion,
    ) {
        let (envelope, tagged) = (done.envelope.unwrap(), history.receives[id].wish.tag.is_some());
        let mut catch = self.catch(envelope, tagged, history.step);
        let len = self.delivered(history, &done.result, catch.label, room);
        match (&mut open.raw, done.buffer) {
            (Some(raw), _) if len.is_none() => drop(raw.take(0..room)),
            (Some(raw), _) => catch.bytes = raw.take(0..len.unwrap()),
            (None, Buffer::Filled(bytes)) if len.is_some() => catch.bytes = bytes.to_vec(),
            (None, Buffer::Lent(mut lent)) if len.is_some() => {
                lent.headroom_mut().fill(0);
                catch.bytes = lent.to_vec();
                self.loans.push((lent, catch.bytes.clone()));
            }
            _ => {}
        }
        catch.received = len.is_some();
        assert_eq!(catch.bytes.len(), len.unwrap_or(0), "a receive was given the wrong length");
        let catches = &mut history.receives[id].catches;
        if let Some(claimed) = catches.pop() {
            assert_eq!(claimed.label, catch.label, "a claim gave another message");
            catch.step = claimed.step;
        }
        catches.push(catch);
    }

    fn complete_part(
        &mut self,
        history: &mut History,
        done: Completion,
        whole: Request,
        at: usize,
    ) {
        let mut open = self.open.remove(&whole.index()).expect("a part came after the whole");
        let (Job::ReceiveMany(id, _), Some(raw)) = (open.job, &mut open.raw) else {
            panic!("a part completed of a request that has none");
        };
        let Completion { result, envelope, .. } = &done;
        note!(history, "{} completes {:?} at {at}: {result:?} {envelope:?}", self.id, open.job);
        assert!(at.is_multiple_of(8), "a part is not aligned");
        let (envelope, tagged) = (envelope.unwrap(), history.receives[id].wish.tag.is_some());
        let mut catch = Catch { offset: at, ..self.catch(envelope, tagged, history.step) };
        let room = raw.len() - at;
        let bytes = raw.take(at..at + catch.label.len.min(room));
        if self.delivered(history, result, catch.label, room).is_some() {
            (catch.bytes, catch.received) = (bytes, true);
        }
        let catches = &mut history.receives[id].catches;
        catches.insert(catches.partition_point(|other| other.offset < at), catch);
        self.open.insert(whole.index(), open);
    }
}
