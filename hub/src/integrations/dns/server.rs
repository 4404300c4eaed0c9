//! `--dns-listen`: an authoritative server that never recurses.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::StreamExt;
use hickory_server::{
    Server,
    net::{
        runtime::{Time, TokioTime, iocompat::AsyncIoTokioAsStd},
        tcp,
        xfer::Protocol,
    },
    proto::{
        op::{Edns, Header, Metadata, OpCode, ResponseCode},
        rr::DNSClass,
    },
    server::{Request, RequestHandler, ResponseHandle, ResponseHandler, ResponseInfo, TimeoutStream},
    zone_handler::MessageResponseBuilder,
};
use parking_lot::RwLock;
use tokio::{
    net::{TcpListener, TcpStream, UdpSocket},
    task::JoinSet,
    time::sleep,
};

use super::{
    DOCUMENT_NAME, Serial, Zones,
    answer::{Answer, Authority},
};
use crate::store::{self, Store};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The time for a whole query to arrive over TCP.
const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CONNECTIONS: usize = 256;
/// Fits any network path without IP fragmentation.
const MAX_DATAGRAM_BYTES: u16 = 1232;

/// The records being served. `None` until the store has had some.
type SharedAuthority = Arc<RwLock<Option<(Serial, Authority)>>>;

/// Binds `address`. The returned future answers until it is dropped, from the last records that it read from `store`.
pub async fn start(address: SocketAddr, store: Store) -> io::Result<impl Future + Send + use<>> {
    let loader = ZoneLoader { store, authority: SharedAuthority::default() };
    _ = loader.reload_zones().await;
    let server = serve(loader.authority.clone(), UdpSocket::bind(address).await?, TcpListener::bind(address).await?);
    Ok(async move { tokio::join!(loader.poll_store(), server) })
}

/// Accepts TCP connections itself: Hickory's listener has no limit, and could exhaust the hub's file descriptors.
pub(crate) async fn serve(authority: SharedAuthority, udp: UdpSocket, tcp: TcpListener) {
    let responder = Responder { authority, rotation: Arc::default() };
    let mut udp_server = Server::new(responder.clone());
    let mut connections = JoinSet::new();
    udp_server.register_socket(udp);
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = tcp.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, client)) => _ = connections.spawn(responder.clone().serve_connection(stream, client)),
                // Out of file descriptors, most likely.
                Err(_) => sleep(POLL_INTERVAL).await,
            },
        }
    }
}

/// Reloads the records whenever their serial changes.
struct ZoneLoader {
    store: Store,
    authority: SharedAuthority,
}

impl ZoneLoader {
    async fn poll_store(&self) {
        let mut was_failing = false;
        loop {
            sleep(POLL_INTERVAL).await;
            let result = self.reload_zones().await;
            if !was_failing && let Err(error) = &result {
                tracing::warn!(%error, "cannot reload the DNS records; answering from the last ones");
            }
            was_failing = result.is_err();
        }
    }

    async fn reload_zones(&self) -> Result<(), store::Error> {
        let loaded_serial = self.authority.read().as_ref().map(|(serial, _)| *serial);
        if let Some(serial) =
            self.store.get::<Serial>(DOCUMENT_NAME).await?.filter(|serial| Some(*serial) != loaded_serial)
            && let Some(zones) = self.store.get::<Zones>(DOCUMENT_NAME).await?
        {
            let authority = Authority::new(&zones, serial);
            *self.authority.write() = Some((serial, authority));
        }
        Ok(())
    }
}

#[derive(Clone)]
struct Responder {
    authority: SharedAuthority,
    rotation: Arc<AtomicUsize>,
}

impl Responder {
    async fn serve_connection(self, stream: TcpStream, client: SocketAddr) {
        let (queries, responses) = tcp::TcpStream::from_stream(AsyncIoTokioAsStd(stream), client);
        let mut queries = TimeoutStream::new(queries, QUERY_TIMEOUT);
        while let Some(Ok(query)) = queries.next().await
            && let Ok(request) = Request::from_bytes(query.into_parts().0, client, Protocol::Tcp)
        {
            let reply = ResponseHandle::new(client, responses.clone(), Protocol::Tcp);
            self.handle_request::<_, TokioTime>(&request, reply).await;
        }
    }

    fn answer_request(&self, request: &Request) -> Answer {
        let code = match (request.queries.queries(), &*self.authority.read()) {
            _ if request.metadata.op_code != OpCode::Query => ResponseCode::NotImp,
            _ if request.edns.as_ref().is_some_and(|edns| edns.version() > 0) => ResponseCode::BADVERS,
            ([query], _) if query.query_class() != DNSClass::IN => ResponseCode::Refused,
            ([query], Some((_, authority))) => {
                let rotation = self.rotation.fetch_add(1, Ordering::Relaxed);
                return authority.answer_query(query.original().name(), query.query_type(), rotation);
            }
            // Without records, NXDOMAIN would wrongly claim that the name does not exist.
            ([_], None) => ResponseCode::ServFail,
            _ => ResponseCode::FormErr,
        };
        code.into()
    }
}

#[async_trait::async_trait]
impl RequestHandler for Responder {
    async fn handle_request<R: ResponseHandler, T: Time>(&self, request: &Request, mut reply: R) -> ResponseInfo {
        let Answer { code, records, soa } = self.answer_request(request);
        let mut metadata = Metadata::response_from_request(&request.metadata);
        metadata.response_code = code;
        metadata.authoritative = matches!(code, ResponseCode::NoError | ResponseCode::NXDomain);
        // Options such as the client's subnet are not echoed, which marks the answer as valid for every client.
        let edns = request.edns.as_ref().map(|requested| {
            let mut edns = Edns::new();
            edns.set_max_payload(requested.max_payload().min(MAX_DATAGRAM_BYTES)).set_rcode_high(code.high());
            edns
        });
        let response = MessageResponseBuilder::new(&request.queries, edns.as_ref());
        let sent = reply.send_response(response.build(metadata, &records, [], &soa, [])).await;
        sent.unwrap_or_else(|_the_client_retries| Header { metadata, counts: Default::default() }.into())
    }
}
