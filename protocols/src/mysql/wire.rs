//! A connection's socket: whole packets in, the outbox out. Memory grows with the bytes that have arrived, never with
//! a length that the client declares.

use std::{future::pending, io::Cursor, mem, time::Duration};

use bytes::{Buf, BytesMut};
use hearth_rpc::tls::Tls;
use hearth_types::{Code, Error};
use tokio::{
    io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use super::{
    Stop,
    outbox::{FRAME_BYTES_MAX, HEADER_BYTES, Outbox},
};

/// Room for a search with a long vector literal in one read.
const READ_BYTES: usize = 48 << 10;
const FLUSH_BYTES: usize = 64 << 10;
/// How far to read ahead of a running statement. Past it, a disconnect is noticed only when the reply is written.
const READ_AHEAD_BYTES_MAX: usize = 1 << 20;
/// A client that stops reading would hold its query's memory and snapshot for ever.
const WRITE_STALL_MAX: Duration = Duration::from_secs(600);

trait Socket: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + Sync> Socket for S {}

pub struct Wire {
    socket: Box<dyn Socket>,
    inbox: BytesMut,
    pub outbox: Outbox,
}

impl Wire {
    pub fn new(socket: TcpStream) -> Self {
        Self { socket: Box::new(socket), inbox: BytesMut::new(), outbox: Outbox::default() }
    }

    /// What has been read ahead is the start of TLS's handshake, and must never be taken for a packet.
    pub async fn start_tls(&mut self, tls: &Tls) -> Result<(), Stop> {
        let (reader, writer) = io::split(mem::replace(&mut self.socket, Box::new(io::empty())));
        let socket = io::join(AsyncReadExt::chain(Cursor::new(mem::take(&mut self.inbox)), reader), writer);
        self.socket = Box::new(tls.handshake(socket).await.map_err(|_| Stop::Disconnected)?);
        Ok(())
    }

    /// The next packet. One over `bytes_max` is read and thrown away, so that its sender gets to see the error.
    pub async fn read(&mut self, bytes_max: usize) -> Result<BytesMut, Stop> {
        let mut packet = BytesMut::new();
        let mut packet_bytes = 0_usize;
        loop {
            self.fill(HEADER_BYTES).await?;
            let length = self.inbox.get_uint_le(3) as usize;
            self.outbox.sequence = self.inbox.get_u8().wrapping_add(1);
            packet_bytes = packet_bytes.saturating_add(length);
            if packet_bytes > bytes_max {
                self.skip(length).await?;
            } else {
                self.fill(length).await?;
                packet.unsplit(self.inbox.split_to(length));
            }
            if length < FRAME_BYTES_MAX {
                break;
            }
        }
        if packet_bytes > bytes_max {
            let message = format!("Got a packet bigger than 'max_allowed_packet' bytes: the limit is {bytes_max}");
            return Err(Stop::Fatal(Error::coded(Code::PACKET_TOO_LARGE, message)));
        }
        if packet_bytes > READ_AHEAD_BYTES_MAX {
            // Otherwise an idle connection keeps the large allocation.
            self.inbox = BytesMut::from(&self.inbox[..]);
        }
        Ok(packet)
    }

    async fn fill(&mut self, bytes: usize) -> Result<(), Stop> {
        while self.inbox.len() < bytes {
            self.inbox.reserve(READ_BYTES);
            self.receive().await?;
        }
        Ok(())
    }

    async fn skip(&mut self, mut bytes: usize) -> Result<(), Stop> {
        while bytes > 0 {
            self.fill(1).await?;
            let skipped = bytes.min(self.inbox.len());
            self.inbox.advance(skipped);
            bytes -= skipped;
        }
        Ok(())
    }

    async fn receive(&mut self) -> Result<(), Stop> {
        match self.socket.read_buf(&mut self.inbox).await {
            Ok(0) | Err(_) => Err(Stop::Disconnected),
            Ok(_) => Ok(()),
        }
    }

    /// Runs `work`, and drops it if the client goes away first. Work that is ready at once never touches the socket.
    pub async fn while_connected<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Stop> {
        let disconnect = async {
            while self.inbox.len() < READ_AHEAD_BYTES_MAX {
                if let Err(stop) = self.receive().await {
                    return stop;
                }
            }
            pending().await
        };
        tokio::select! {
            biased;
            output = work => Ok(output),
            stop = disconnect => Err(stop),
        }
    }

    pub fn is_full(&self) -> bool {
        self.outbox.bytes().len() >= FLUSH_BYTES
    }

    pub async fn flush(&mut self) -> Result<(), Stop> {
        let mut unsent = self.outbox.bytes();
        while !unsent.is_empty() {
            match timeout(WRITE_STALL_MAX, self.socket.write(unsent)).await {
                Ok(Ok(sent @ 1..)) => unsent = &unsent[sent..],
                _ => return Err(Stop::Disconnected),
            }
        }
        self.outbox.clear();
        timeout(WRITE_STALL_MAX, self.socket.flush()).await.ok().and_then(Result::ok).ok_or(Stop::Disconnected)
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_disconnect_ends_the_work_and_keeps_what_was_pipelined() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let mut wire = Wire::new(listener.accept().await.unwrap().0);
        client.write_all(&[1, 0, 0, 0, 14]).await.unwrap();
        drop(client);
        assert!(matches!(wire.while_connected(pending::<()>()).await, Err(Stop::Disconnected)));
        assert_eq!(wire.read(1).await.unwrap()[..], [14]);
    }
}
