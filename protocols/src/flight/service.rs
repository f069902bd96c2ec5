//! Flight's calls, for one client.

use std::{future::ready, sync::Arc, time::Duration};

use arrow::datatypes::{Schema, SchemaRef};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo, HandshakeRequest,
    HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
    flight_service_server::FlightService,
    sql::{Any, Command, DoPutPreparedStatementResult, DoPutUpdateResult},
};
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use hearth_frontend::{Done, Outcome};
use hearth_types::{Code, Error, Result, excerpt};
use parking_lot::Mutex;
use prost::Message;
use tokio::time::timeout;
use tonic::{Request, Response, Status, Streaming};

use super::{
    actions,
    client::{Client, Statement},
    ingest::{self, Messages},
    metadata, params, results, status,
};

/// For the rest of an upload that has failed.
const LINGER: Duration = Duration::from_secs(2);

type Replies<T> = BoxStream<'static, Result<T, Status>>;
type Answer<T> = Result<Response<T>, Status>;

pub struct Service(pub Arc<Client>);

pub fn decode<M: Message + Default>(bytes: &[u8]) -> Result<M> {
    M::decode(bytes).map_err(|error| Error::invalid(format_args!("The message is not Flight SQL's: {error}")))
}

pub fn command(bytes: &[u8]) -> Result<Command> {
    let command = Command::try_from(decode::<Any>(bytes)?).map_err(Error::invalid)?;
    let transaction = match &command {
        Command::CommandStatementQuery(command) => &command.transaction_id,
        Command::CommandStatementUpdate(command) => &command.transaction_id,
        Command::CommandStatementIngest(command) => &command.transaction_id,
        Command::ActionCreatePreparedStatementRequest(command) => &command.transaction_id,
        _ => &None,
    };
    if transaction.as_ref().is_some_and(|id| !id.is_empty()) { Err(actions::no_transactions()) } else { Ok(command) }
}

pub fn unsupported(command: &Command) -> Error {
    Error::unsupported(excerpt(command.type_url().rsplit('.').next().unwrap_or_default(), 80))
}

fn answer<T>(result: Result<T>) -> Answer<T> {
    result.map(Response::new).map_err(status)
}

fn one<T: Send + 'static>(item: T) -> Replies<T> {
    stream::iter([Ok(item)]).boxed()
}

fn affected(outcome: Outcome) -> Result<u64> {
    match outcome {
        Outcome::Done(done) => Ok(done.affected_rows),
        // INTO OUTFILE has done its work by now, and a query has none to do.
        Outcome::Rows { .. } => Ok(0),
    }
}

impl Service {
    async fn run_prepared(&self, Statement { prepared, params }: Statement) -> Result<Outcome> {
        let mut session = self.0.session.lock().await;
        let Some(file) = params else { return session.execute_prepared(&prepared, &[]).await };
        let mut rows = params::rows(file).boxed();
        let first: Vec<_> = (&mut rows).take(2).try_collect().await?;
        if let [only] = &first[..] {
            return session.execute_prepared(&prepared, only).await;
        }
        let affected_rows = session.execute_many(&prepared, stream::iter(first).map(Ok).chain(rows)).await?;
        Ok(Outcome::Done(Done { affected_rows, ..Done::default() }))
    }

    async fn info(&self, descriptor: FlightDescriptor) -> Result<FlightInfo> {
        let outcome = match command(&descriptor.cmd)? {
            Command::CommandStatementQuery(command) => self.0.session.lock().await.execute(&command.query).await?,
            Command::CommandPreparedStatementQuery(command) => {
                self.run_prepared(self.0.statement(&command.prepared_statement_handle)?).await?
            }
            other => {
                let batch = metadata::answer(&self.0, other).await?;
                return self.announce(descriptor, batch.schema(), -1, stream::iter([Ok(batch)]).boxed());
            }
        };
        match outcome {
            Outcome::Rows { columns, batches } => self.announce(descriptor, results::schema(&columns), -1, batches),
            // With no endpoint there is nothing to fetch. ADBC reports the total as the row count.
            Outcome::Done(done) => Ok(FlightInfo {
                schema: results::schema_bytes(&Schema::empty())?,
                total_records: done.affected_rows as i64,
                ..FlightInfo::new().with_descriptor(descriptor)
            }),
        }
    }

    fn announce(
        &self,
        descriptor: FlightDescriptor,
        schema: SchemaRef,
        total_records: i64,
        batches: results::Batches,
    ) -> Result<FlightInfo> {
        let info =
            FlightInfo { schema: results::schema_bytes(&schema)?, total_records, ordered: true, ..FlightInfo::new() };
        // Without a location, the client fetches over the connection that it has.
        Ok(info
            .with_descriptor(descriptor)
            .with_endpoint(FlightEndpoint::new().with_ticket(Ticket::new(self.0.hold(schema, batches)))))
    }

    async fn schema(&self, descriptor: FlightDescriptor) -> Result<SchemaResult> {
        let schema = match command(&descriptor.cmd)? {
            Command::CommandStatementQuery(command) => {
                results::schema(&self.0.session.lock().await.prepare(&command.query).await?.columns)
            }
            Command::CommandPreparedStatementQuery(command) => {
                results::schema(&self.0.statement(&command.prepared_statement_handle)?.prepared.columns)
            }
            other => metadata::answer(&self.0, other).await?.schema(),
        };
        Ok(SchemaResult { schema: results::schema_bytes(&schema)? })
    }

    async fn bound(&self, handle: &[u8], messages: impl Messages) -> Result<Statement> {
        let prepared = self.0.statement(handle)?.prepared;
        let file = ingest::receive(self.0.frontend.spool(), messages).await?;
        // For a statement without parameters, clients send a batch with no columns, or nothing.
        Ok(Statement { params: (prepared.param_count > 0).then_some(file), prepared })
    }

    async fn put(&self, mut messages: impl Messages) -> Result<Vec<u8>> {
        let first =
            messages.try_next().await.map_err(|status| Error::coded(Code::PACKET_TOO_LARGE, status.message()))?;
        let first = first.filter(|first| first.flight_descriptor.is_some()).ok_or_else(|| {
            Error::invalid("The client named no command, as ADBC fails to for a table without batches: give it a RecordBatch with no rows")
        })?;
        let command = command(&first.flight_descriptor.clone().unwrap_or_default().cmd)?;
        let messages = stream::iter([Ok(first)]).chain(messages);
        let rows = match command {
            Command::CommandStatementUpdate(command) => {
                affected(self.0.session.lock().await.execute(&command.query).await?)?
            }
            Command::CommandStatementIngest(command) => ingest::ingest(&self.0, command, messages).await?,
            Command::CommandPreparedStatementUpdate(command) => {
                affected(self.run_prepared(self.bound(&command.prepared_statement_handle, messages).await?).await?)?
            }
            Command::CommandPreparedStatementQuery(command) => {
                let handle = command.prepared_statement_handle;
                self.0.set_statement(&handle, self.bound(&handle, messages).await?)?;
                return Ok(DoPutPreparedStatementResult { prepared_statement_handle: Some(handle) }.encode_to_vec());
            }
            other => return Err(unsupported(&other)),
        };
        Ok(DoPutUpdateResult { record_count: rows as i64 }.encode_to_vec())
    }
}

#[tonic::async_trait]
impl FlightService for Service {
    type HandshakeStream = Replies<HandshakeResponse>;
    type ListFlightsStream = Replies<FlightInfo>;
    type DoGetStream = Replies<FlightData>;
    type DoPutStream = Replies<PutResult>;
    type DoExchangeStream = Replies<FlightData>;
    type DoActionStream = Replies<arrow_flight::Result>;
    type ListActionsStream = Replies<ActionType>;

    /// The headers have done the work.
    async fn handshake(&self, _: Request<Streaming<HandshakeRequest>>) -> Answer<Self::HandshakeStream> {
        answer(Ok(one(HandshakeResponse::default())))
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Answer<FlightInfo> {
        answer(self.info(request.into_inner()).await)
    }

    /// The first poll is the last.
    async fn poll_flight_info(&self, request: Request<FlightDescriptor>) -> Answer<PollInfo> {
        answer(self.info(request.into_inner()).await.map(|info| PollInfo {
            info: Some(info),
            progress: Some(1.0),
            ..PollInfo::default()
        }))
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Answer<SchemaResult> {
        answer(self.schema(request.into_inner()).await)
    }

    async fn do_get(&self, request: Request<Ticket>) -> Answer<Self::DoGetStream> {
        answer(self.0.fetch(&request.get_ref().ticket).map(|(schema, batches)| results::encode(schema, batches)))
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Answer<Self::DoPutStream> {
        let shared = Arc::new(Mutex::new(request.into_inner().fuse()));
        let messages = || {
            let shared = shared.clone();
            stream::poll_fn(move |context| shared.lock().poll_next_unpin(context))
        };
        let reply = self.put(messages()).await;
        if reply.is_err() {
            // ADBC reports only "EOF" if the answer comes while it is still sending.
            _ = timeout(LINGER, messages().try_for_each(|_| ready(Ok(())))).await;
        }
        answer(reply.map(|reply| one(PutResult { app_metadata: reply.into() })))
    }

    async fn do_action(&self, request: Request<Action>) -> Answer<Self::DoActionStream> {
        let reply = actions::run(&self.0, request.into_inner()).await;
        answer(reply.map(|reply| stream::iter(reply.map(|body| Ok(arrow_flight::Result::new(body)))).boxed()))
    }

    async fn list_actions(&self, _: Request<Empty>) -> Answer<Self::ListActionsStream> {
        answer(Ok(stream::iter(
            actions::NAMES.map(|name| Ok(ActionType { r#type: name.into(), description: String::new() })),
        )
        .boxed()))
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Answer<Self::ListFlightsStream> {
        answer(Err(Error::unsupported("ListFlights")))
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Answer<Self::DoExchangeStream> {
        answer(Err(Error::unsupported("DoExchange")))
    }
}
