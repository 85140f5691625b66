//! Sends requests, and keeps their connections for the next.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Weak};
use std::task::{Poll, ready};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use hyper::body::{Body, Incoming};
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Response, StatusCode, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;
use tower::BoxError;
use url::{Position, Url};

use super::link::Link;
use super::socket::Crowd;
use super::{CONNECT_WITHIN, LARGEST_ANSWER, MAX_IDLE_TIME, Request, broke, not_called, too_large, unreachable};
use crate::journal::{CallError, Fate};
use crate::value::Period;

/// Some servers put a charset under `Content-Encoding`, which does no harm.
const PACKED: [&str; 4] = ["gzip", "deflate", "br", "zstd"];

/// Only the settings name servers, so there are few.
#[derive(Clone)]
pub struct Client {
    servers: Arc<RwLock<HashMap<Box<str>, Arc<Server>>>>,
    crowd: Crowd,
}

struct Server {
    origin: Uri,
    host: HeaderValue,
    proxy: Option<Intercept>,
    /// Each with the time at which it became idle, the most recent last.
    idle: Mutex<Vec<(Box<Link>, Instant)>>,
}

impl Client {
    /// A proxy that cannot be read would otherwise be passed over, and calls would leave without it.
    pub fn new() -> anyhow::Result<Self> {
        for name in ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"] {
            let is_valid = Matcher::builder().all(std::env::var(name).unwrap_or_default()).build_strict().is_ok();
            anyhow::ensure!(is_valid, "{name} is not the URL of a proxy, such as http://proxy.example:3128");
        }
        Ok(Self { servers: Arc::default(), crowd: Crowd::default() })
    }

    pub async fn send<'a>(&self, who: &'a str, request: Request<'_>) -> Result<Answer<'a>, CallError> {
        let Request { url, mut message, max_idle_time } = request;
        let server = self.server(url).map_err(|error| not_called(who, error))?;
        server.address(&mut message, url).map_err(|error| not_called(who, error))?;
        loop {
            let idle = server.idle.lock().pop().filter(|(_, idle_since)| idle_since.elapsed() < max_idle_time);
            let (mut link, is_reused) = match idle {
                Some((link, _)) => (link, true),
                None => (Box::pin(self.open(who, &server)).await?, false),
            };
            let mut response = pin!(link.sender.try_send_request(message));
            match poll_fn(|caller| link.poll(caller, |context| response.as_mut().poll(context))).await {
                Ok(response) => return Ok(Answer { who, response, loan: Loan { link: Some(link), server } }),
                // Hyper hands back a request of which nothing was written.
                Err(mut error) => match error.take_message() {
                    Some(unsent) if is_reused => message = unsent,
                    Some(_) => return Err(unreachable(who, &error.into_error())),
                    None => return Err(broke(who, &error.into_error())),
                },
            }
        }
    }

    fn server(&self, url: &Url) -> Result<Arc<Server>, hyper::http::Error> {
        let name = &url[..Position::AfterPort];
        if let Some(server) = self.servers.read().get(name) {
            return Ok(server.clone());
        }
        let host = &url[Position::BeforeHost..Position::AfterPort];
        let origin = Uri::builder().scheme(url.scheme()).authority(host).path_and_query("/").build()?;
        let proxy = super::select_proxy(&origin);
        let server = Arc::new(Server { origin, host: host.try_into()?, proxy, idle: Mutex::default() });
        tokio::spawn(close_idle_links(Arc::downgrade(&server)));
        Ok(self.servers.write().entry(name.into()).or_insert(server).clone())
    }

    async fn open(&self, who: &str, server: &Server) -> Result<Box<Link>, CallError> {
        let link = async {
            let wire = super::dial::dial(&server.origin, server.proxy.as_ref(), self.crowd.clone());
            let wire = tokio::time::timeout(CONNECT_WITHIN, wire).await.map_err(|_| "connecting timed out")??;
            Ok::<_, BoxError>(Link::over(wire).await?)
        };
        let way = if server.proxy.is_some() { ", through the proxy," } else { "" };
        link.await.map_err(|error| unreachable(&format!("{who}{way}"), &*error))
    }
}

impl Server {
    fn address<B>(&self, message: &mut hyper::Request<B>, url: &Url) -> Result<(), hyper::http::Error> {
        let path = &url[Position::BeforePath..Position::AfterQuery];
        message.headers_mut().entry(HOST).or_insert_with(|| self.host.clone());
        // With TLS, a proxy is only a tunnel. Without, it is who is asked.
        *message.uri_mut() = match self.proxy.as_ref().filter(|_| url.scheme() == "http") {
            None => path.try_into()?,
            Some(proxy) => {
                message.headers_mut().extend(proxy.basic_auth().map(|login| (PROXY_AUTHORIZATION, login.clone())));
                hyper::http::uri::Builder::from(self.origin.clone()).path_and_query(path).build()?
            }
        };
        Ok(())
    }
}

async fn close_idle_links(server: Weak<Server>) {
    let close = |server: Arc<Server>| server.idle.lock().retain(|(_, idle_since)| idle_since.elapsed() < MAX_IDLE_TIME);
    while server.upgrade().map(close).is_some() {
        tokio::time::sleep(MAX_IDLE_TIME).await;
    }
}

pub struct Answer<'a> {
    who: &'a str,
    response: Response<Incoming>,
    /// Dropped after the body, which tells hyper that no more of that is wanted.
    loan: Loan,
}

struct Loan {
    link: Option<Box<Link>>,
    server: Arc<Server>,
}

impl Drop for Loan {
    fn drop(&mut self) {
        let Some(mut link) = self.link.take() else { return };
        if link.is_free() && link.opened_at.elapsed() < super::MAX_CONNECTION_LIFETIME {
            self.server.idle.lock().push((link, Instant::now()));
        } else {
            link.close_when_written();
        }
    }
}

impl Answer<'_> {
    pub fn get_header(&self, name: &str) -> Option<&str> {
        self.response.headers().get(name)?.to_str().ok()
    }

    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    pub fn content_type(&self) -> &str {
        self.response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub fn retry_after(&self) -> Option<Period> {
        super::parse_retry_after(self.response.headers())
    }

    /// The body as it comes, up to a size.
    pub fn chunks(&mut self, mut room: usize) -> impl Stream<Item = Result<Bytes, CallError>> + Unpin {
        let encoding = self.response.headers().get(CONTENT_ENCODING).map(|value| value.as_bytes().to_ascii_lowercase());
        let is_packed =
            encoding.is_some_and(|value| PACKED.iter().any(|name| String::from_utf8_lossy(&value).contains(name)));
        let (who, body) = (self.who, self.response.body_mut());
        let link = self.loan.link.as_mut().expect("it is held until the drop");
        stream::poll_fn(move |caller| {
            let turn = ready!(tokio::task::coop::poll_proceed(caller));
            let frame = ready!(link.poll(caller, |context| Pin::new(&mut *body).poll_frame(context)));
            turn.made_progress();
            Poll::Ready(frame.map(|frame| {
                let chunk = frame.map_err(|error| broke(who, &error))?.into_data().unwrap_or_default();
                if is_packed && !chunk.is_empty() {
                    let message = format!("{who} compressed its answer, although it was asked not to");
                    return Err(CallError::new(Fate::Done, "answer_unreadable", message));
                }
                room = room.checked_sub(chunk.len()).ok_or_else(|| too_large(who))?;
                Ok(chunk)
            }))
        })
    }

    pub async fn body(&mut self) -> Result<Vec<u8>, CallError> {
        let (mut chunks, mut body) = (self.chunks(LARGEST_ANSWER), Vec::new());
        while let Some(chunk) = chunks.next().await {
            body.extend_from_slice(&chunk?);
        }
        Ok(body)
    }
}

#[test]
fn a_task_that_has_used_up_its_turn_still_gets_its_answer() {
    let executor = tokio::runtime::Runtime::new().unwrap();
    executor.block_on(async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(async || "here")).into_future());
        let client = Client::new().unwrap();
        for _ in 0..2 {
            while tokio::task::coop::has_budget_remaining() {
                tokio::task::coop::consume_budget().await;
            }
            let mut answer =
                client.send("it", Request::new(hyper::Method::GET, &url, [], None).unwrap()).await.unwrap();
            assert_eq!(answer.body().await.unwrap(), b"here");
        }
    });
}
