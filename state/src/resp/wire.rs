//! A client's socket, with what has been received and what is yet to be sent.

use std::{future::pending, io, sync::Arc};

use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};

use super::{Socket, encode::encode};
use crate::{Reply, limits::INPUT_BYTES_MAX, store::Inbox};

const READ_BYTES_MIN: usize = 2 << 10;
/// A larger buffer is freed once it is empty, so that idle connections are small.
const KEPT_BYTES_MAX: usize = 64 << 10;

pub struct Wire<S> {
    pub input: Input<S>,
    writer: WriteHalf<S>,
    output: Vec<u8>,
    pub is_resp3: bool,
    pub inbox: Arc<Inbox>,
}

pub struct Input<S> {
    reader: ReadHalf<S>,
    pub bytes: BytesMut,
    /// The client has stopped sending. What it sent is still served.
    has_ended: bool,
}

impl<S: Socket> Input<S> {
    /// Fails at the end of the stream. It can be cancelled.
    pub async fn receive(&mut self) -> io::Result<()> {
        if self.bytes.len() > INPUT_BYTES_MAX {
            return Err(io::Error::other("the client sends more than it lets us serve"));
        }
        self.bytes.reserve(READ_BYTES_MIN);
        self.has_ended = self.has_ended || self.reader.read_buf(&mut self.bytes).await? == 0;
        if self.has_ended { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }

    /// Keeps what arrives for later, and resolves when the client has gone.
    pub async fn hung_up(&mut self) -> io::Error {
        loop {
            if let Err(error) = self.receive().await {
                return error;
            }
        }
    }
}

impl<S: Socket> Wire<S> {
    pub fn new(socket: S) -> Self {
        let (reader, writer) = tokio::io::split(socket);
        let input = Input { reader, bytes: BytesMut::new(), has_ended: false };
        Self { input, writer, output: Vec::new(), is_resp3: false, inbox: Arc::default() }
    }

    pub async fn put(&mut self, reply: &Reply) -> io::Result<()> {
        encode(&mut self.output, reply, self.is_resp3);
        if self.output.len() > KEPT_BYTES_MAX / 2 { self.flush().await } else { Ok(()) }
    }

    pub async fn put_messages(&mut self) -> io::Result<()> {
        for message in self.inbox.take() {
            self.put(&message).await?;
        }
        Ok(())
    }

    /// It goes on receiving meanwhile: many clients send a whole pipeline before they read any reply.
    pub async fn flush(&mut self) -> io::Result<()> {
        let overran = async {
            let error = self.input.hung_up().await;
            if self.input.has_ended { pending().await } else { error }
        };
        let sending = async {
            self.writer.write_all(&self.output).await?;
            self.writer.flush().await
        };
        tokio::select! {
            biased;
            sent = sending => sent?,
            () = self.inbox.lost.notified() => return Err(lost()),
            error = overran => return Err(error),
        }
        self.output.clear();
        self.output.shrink_to(KEPT_BYTES_MAX);
        Ok(())
    }

    /// Sends what there is, and waits for more bytes or for a message.
    pub async fn idle(&mut self) -> io::Result<()> {
        self.flush().await?;
        if self.input.bytes.is_empty() && self.input.bytes.try_reclaim(KEPT_BYTES_MAX) {
            self.input.bytes = BytesMut::new();
        }
        tokio::select! {
            biased;
            received = self.input.receive() => received,
            () = self.inbox.lost.notified() => Err(lost()),
            () = self.inbox.arrived.notified() => Ok(()),
        }
    }
}

fn lost() -> io::Error {
    io::Error::other("the subscriber has missed messages")
}
