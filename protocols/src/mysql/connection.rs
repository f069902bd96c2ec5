//! The command loop. A failed or panicking command gets an error packet, and the connection goes on.

use std::sync::Arc;

use arrow::datatypes::DataType;
use bytes::BufMut;
use futures::StreamExt;
use hearth_frontend::{Frontend, Outcome, ResultColumn, Session, split_statements, with_hex_literals};
use hearth_types::{Code, Error, limits::PACKET_BYTES_MAX};
use tokio::net::TcpStream;

use super::{
    Stop, capability,
    column::write_definition,
    field::{Fields, PutFields, malformed, utf8},
    handshake::Client,
    outbox::{STATUS_AUTOCOMMIT, STATUS_IN_TRANSACTION, STATUS_MORE_RESULTS, Status},
    row::{RowFormat, RowWriter},
    statements::Statements,
    wire::Wire,
};
use crate::{accept::Peer, unwind};

const COM_QUIT: u8 = 0x01;
const COM_INIT_DB: u8 = 0x02;
const COM_QUERY: u8 = 0x03;
const COM_FIELD_LIST: u8 = 0x04;
const COM_STATISTICS: u8 = 0x09;
const COM_PING: u8 = 0x0E;
const COM_CHANGE_USER: u8 = 0x11;
const COM_STMT_PREPARE: u8 = 0x16;
const COM_STMT_EXECUTE: u8 = 0x17;
const COM_STMT_SEND_LONG_DATA: u8 = 0x18;
const COM_STMT_CLOSE: u8 = 0x19;
const COM_STMT_RESET: u8 = 0x1A;
const COM_SET_OPTION: u8 = 0x1B;
const COM_STMT_FETCH: u8 = 0x1C;
const COM_RESET_CONNECTION: u8 = 0x1F;

pub async fn serve(socket: TcpStream, peer: Peer, frontend: Arc<Frontend>) {
    let mut wire = Wire::new(socket);
    let stop = match Client::connect(&mut wire, peer, frontend).await {
        Ok((client, session)) => {
            Connection { wire: &mut wire, client, session, statements: Statements::default() }.run().await
        }
        Err(stop) => stop,
    };
    if let Stop::Failed(error) | Stop::Fatal(error) = stop {
        wire.outbox.error(&error);
        // The connection closes whether or not this arrives.
        let _ = wire.flush().await;
    }
}

struct Connection<'a> {
    wire: &'a mut Wire,
    client: Client,
    session: Session,
    statements: Statements,
}

impl Connection<'_> {
    async fn run(mut self) -> Stop {
        self.ok();
        loop {
            let killed = self.session.killed();
            let served = tokio::select! {
                biased;
                () = killed => Err(Stop::Disconnected),
                served = self.next_command() => served,
            };
            if let Err(stop) = served {
                return stop;
            }
        }
    }

    async fn next_command(&mut self) -> Result<(), Stop> {
        self.wire.flush().await?;
        let packet = self.wire.read(PACKET_BYTES_MAX).await?;
        match unwind::contain(self.command(Fields(&packet))).await {
            Err(error) | Ok(Err(Stop::Failed(error))) => self.wire.outbox.error(&error),
            Ok(outcome) => outcome?,
        }
        Ok(())
    }

    async fn command(&mut self, mut fields: Fields<'_>) -> Result<(), Stop> {
        match fields.u8()? {
            COM_QUERY => match utf8(fields.0) {
                Ok(sql) => self.query(sql).await?,
                Err(invalid) => self.query(&with_hex_literals(fields.0).ok_or(invalid)?).await?,
            },
            COM_STMT_PREPARE => self.prepare(utf8(fields.0)?).await?,
            COM_STMT_EXECUTE => {
                let (prepared, params) = self.statements.bind(fields)?;
                let outcome = self.wire.while_connected(self.session.execute_prepared(prepared, &params)).await??;
                self.reply(outcome, RowFormat::Binary, 0).await?;
            }
            COM_STMT_SEND_LONG_DATA => self.statements.add_long_data(fields),
            // The client reads no reply to this, so there is none even when it is malformed.
            COM_STMT_CLOSE => fields.u32().into_iter().for_each(|id| self.statements.close(id)),
            COM_STMT_RESET => {
                self.statements.reset(fields.u32()?)?;
                self.ok();
            }
            COM_STMT_FETCH => return Err(Error::coded(Code(1421), "The statement has no open cursor").into()),
            COM_QUIT => return Err(Stop::Disconnected),
            COM_PING => self.ok(),
            COM_INIT_DB => {
                self.session.use_database(utf8(fields.0)?).await?;
                self.ok();
            }
            COM_FIELD_LIST => self.list_fields(fields.terminated()?).await?,
            COM_STATISTICS => {
                let statistics = format!("Uptime: {}  Server: Hearth", self.client.frontend.uptime().as_secs());
                self.wire.outbox.packet(|out| out.put_slice(statistics.as_bytes()));
            }
            COM_SET_OPTION => {
                match fields.u16()? {
                    0 => self.client.capabilities |= capability::MULTI_STATEMENTS,
                    1 => self.client.capabilities &= !capability::MULTI_STATEMENTS,
                    _ => return Err(malformed("there is no such option").into()),
                }
                self.wire.outbox.end_of_rows(self.status(0));
            }
            COM_RESET_CONNECTION => {
                self.session.reset();
                self.statements.close_all();
                self.ok();
            }
            COM_CHANGE_USER => {
                // A failed change must not leave the old user's session open.
                self.session = self.client.change_user(self.wire, fields).await.map_err(|stop| match stop {
                    Stop::Failed(error) => Stop::Fatal(error),
                    stop => stop,
                })?;
                self.statements.close_all();
                self.ok();
            }
            other => return Err(Error::coded(Code::UNKNOWN_COMMAND, format_args!("Unknown command {other}")).into()),
        }
        Ok(())
    }

    fn status(&self, flags: u16) -> Status {
        Status {
            flags: flags
                | if self.session.autocommit() { STATUS_AUTOCOMMIT } else { 0 }
                | if self.session.in_transaction() { STATUS_IN_TRANSACTION } else { 0 },
            warnings: self.session.warning_count().try_into().unwrap_or(u16::MAX),
        }
    }

    /// Answers a command that is no statement, and so has no warnings.
    fn ok(&mut self) {
        self.wire.outbox.ok(0, 0, Status { warnings: 0, ..self.status(0) });
    }

    async fn query(&mut self, sql: &str) -> Result<(), Stop> {
        let several = self.client.capabilities & capability::MULTI_STATEMENTS != 0 && sql.contains(';');
        let mut earlier = if several { split_statements(sql) } else { Vec::new() };
        let last = earlier.pop().unwrap_or(sql);
        for (sql, flags) in earlier.into_iter().map(|sql| (sql, STATUS_MORE_RESULTS)).chain([(last, 0)]) {
            if self.wire.is_full() {
                self.wire.flush().await?;
            }
            let outcome = self.wire.while_connected(self.session.execute(sql)).await??;
            self.reply(outcome, RowFormat::Text, flags).await?;
        }
        Ok(())
    }

    async fn reply(&mut self, outcome: Outcome, format: RowFormat, flags: u16) -> Result<(), Stop> {
        let (columns, mut batches) = match outcome {
            Outcome::Rows { columns, batches } => (columns, batches),
            Outcome::Done(done) => {
                let wants_found = self.client.capabilities & capability::FOUND_ROWS != 0;
                self.wire.outbox.ok(
                    if wants_found { done.matched_rows } else { done.affected_rows },
                    done.last_insert_id,
                    self.status(flags),
                );
                return Ok(());
            }
        };
        // A count of zero would read as an OK packet.
        if columns.is_empty() {
            return Err(Error::unsupported("a result with no columns").into());
        }
        // Most failures come before the first batch, and clients report those best with no header before them.
        let mut next = self.wire.while_connected(batches.next()).await?.transpose()?;
        self.wire.outbox.packet(|out| out.put_lenenc(columns.len() as u64));
        let status = self.status(flags);
        define(self.wire, columns.iter(), status);
        let mut rows = RowWriter::new(format, &columns);
        while let Some(batch) = next {
            for row in 0..batch.num_rows() {
                self.wire.outbox.try_packet(|out| rows.write(batch.columns(), row, out))?;
                if self.wire.is_full() {
                    self.wire.flush().await?;
                }
            }
            next = self.wire.while_connected(batches.next()).await?.transpose()?;
        }
        self.wire.outbox.end_of_rows(self.status(flags));
        Ok(())
    }

    async fn prepare(&mut self, sql: &str) -> Result<(), Stop> {
        let prepared = self.wire.while_connected(self.session.prepare(sql)).await??;
        let status = self.status(0);
        let (id, prepared) = self.statements.open(prepared, sql.len())?;
        self.wire.outbox.packet(|out| {
            out.put_u8(0);
            out.put_u32_le(id);
            out.put_u16_le(prepared.columns.len() as u16);
            out.put_u16_le(prepared.param_count as u16);
            out.put_u8(0);
            out.put_u16_le(status.warnings);
        });
        let placeholder = ResultColumn { label: "?".into(), data_type: DataType::Utf8, nullable: true, declared: None };
        define(self.wire, std::iter::repeat_n(&placeholder, prepared.param_count), status);
        define(self.wire, prepared.columns.iter(), status);
        Ok(())
    }

    async fn list_fields(&mut self, table: &str) -> Result<(), Stop> {
        for column in self.session.table_columns(table).await? {
            self.wire.outbox.packet(|out| {
                write_definition(&column, out);
                out.put_lenenc(0); // The default value, which only this command sends.
            });
        }
        self.wire.outbox.end_of_rows(self.status(0));
        Ok(())
    }
}

/// Sends a list of definitions. An empty list has no terminator.
fn define<'a>(wire: &mut Wire, columns: impl ExactSizeIterator<Item = &'a ResultColumn>, status: Status) {
    if columns.len() > 0 {
        columns.for_each(|column| wire.outbox.packet(|out| write_definition(column, out)));
        wire.outbox.end_of_definitions(status);
    }
}
