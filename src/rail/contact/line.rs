//! A connection that carries handshake messages.

use std::io::{self, ErrorKind};

use super::message::{Garbled, LONGEST, Message};
use crate::rail::socket::{Socket, Stream};

#[derive(Debug)]
pub struct Line {
    pub socket: Socket,
    /// The part of the next message that has come.
    inbox: Vec<u8>,
}

impl Line {
    pub fn new(socket: Socket) -> Self {
        Self { socket, inbox: Vec::new() }
    }

    /// Sends `message`, unless the socket is still connecting. The two ends take turns, so it
    /// always finds the socket's buffer empty.
    pub fn try_say(&self, message: &Message) -> io::Result<bool> {
        let bytes = message.emit();
        match self.socket.write(&bytes)? {
            0 => Ok(false),
            len if len == bytes.len() => Ok(true),
            _ => Err(io::Error::from_raw_os_error(libc::ENOBUFS)),
        }
    }

    /// Sends `message` on a socket that has connected.
    pub fn say(&self, message: &Message) -> io::Result<()> {
        self.try_say(message)?.then_some(()).ok_or(io::Error::from_raw_os_error(libc::ENOBUFS))
    }

    /// The next message, if all of it has come. What follows it stays in the socket.
    pub fn hear(&mut self) -> io::Result<Option<Message>> {
        self.hear_at_most(LONGEST)
    }

    pub fn hear_at_most(&mut self, limit: usize) -> io::Result<Option<Message>> {
        loop {
            let (have, need) = (self.inbox.len(), Message::length(&self.inbox)?);
            if need > limit {
                return Err(Garbled::Rubbish.into());
            }
            if have == need {
                return Ok(Some(Message::parse(&std::mem::take(&mut self.inbox))?));
            }
            self.inbox.resize(need, 0);
            let read = self.socket.read(&mut self.inbox[have..]);
            self.inbox.truncate(have + read.as_ref().map_or(0, |&len| len));
            if read? == 0 {
                return Ok(None);
            }
        }
    }
}

impl From<Garbled> for io::Error {
    fn from(garbled: Garbled) -> Self {
        Self::new(ErrorKind::InvalidData, garbled)
    }
}
