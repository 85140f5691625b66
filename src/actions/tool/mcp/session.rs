//! Sessions with MCP servers. A server is connected to when it is first needed, and again whenever its
//! session has ended, so an outage disables nothing.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rmcp::model::{ProtocolVersion, SubscriptionFilter};
use rmcp::service::{ClientCacheConfig, ClientLifecycleMode, ClientServiceExt, NotificationContext, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientHandler, Peer, RoleClient};
use secrecy::ExposeSecret;
use tokio::sync::Mutex;

use super::catalog::Catalog;
use super::error::{get_connect_error_response, may_be_stale_session};
use super::http_client::HttpClient;
use super::process::spawn_server;
use crate::actions::Actions;
use crate::actions::tool::response::ErrorResponse;
use crate::journal::{CallError, Fate};
use crate::settings::{McpServer, Settings};
use crate::transport;
use crate::value::{Name, Period};

const CONNECT_TIMEOUT: Period = Period::seconds(30);
/// A busy server must not delay calls that the previous tool list can serve.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(5);
/// Above the SDK's default of 16, a call would wait unsent, and be in doubt if it timed out there.
const MAX_CONCURRENT_REQUESTS: usize = 4096;

pub struct Sessions(HashMap<Name, Mutex<ServerState>>);

#[derive(Default)]
struct ServerState {
    session: Option<Session>,
    /// Outlives its session, so that agents can be told of the tools while the server is down.
    last_catalog: Option<Arc<Catalog>>,
}

#[derive(Clone)]
pub struct Session {
    pub client: Arc<RunningService<RoleClient, Handler>>,
    pub catalog: Arc<Catalog>,
    /// When `tools/list` was last requested, even if that failed.
    listed_at: Instant,
}

/// Receives the server's notifications.
#[derive(Clone, Default)]
pub struct Handler {
    is_catalog_outdated: Arc<AtomicBool>,
}

impl Handler {
    pub fn invalidate_catalog(&self) {
        self.is_catalog_outdated.store(true, Ordering::Relaxed);
    }

    /// From protocol version 2026-07-28 on, a server sends notifications only to a subscription.
    async fn subscribe_to_changes(self, server: Peer<RoleClient>) {
        let filter = SubscriptionFilter::builder().tools_list_changed().build();
        let Ok(mut subscription) = server.listen(filter).await else { return };
        while let Ok(Some(_)) = subscription.next().await {
            self.invalidate_catalog();
        }
    }
}

impl ClientHandler for Handler {
    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.invalidate_catalog();
    }
}

impl Sessions {
    pub fn new(settings: &Settings) -> Self {
        Self(settings.mcp_servers.keys().map(|name| (name.clone(), Mutex::default())).collect())
    }

    /// Makes the next call open a new session, unless another call has already replaced `stale`.
    pub(super) async fn discard_session(&self, server: &Name, stale: &Session) {
        self.0[server].lock().await.session.take_if(|session| Arc::ptr_eq(&session.client, &stale.client));
    }

    pub(super) async fn get_last_catalog(&self, server: &Name) -> Option<Arc<Catalog>> {
        self.0[server].lock().await.last_catalog.clone()
    }
}

impl Session {
    async fn open(server: &McpServer) -> anyhow::Result<Self> {
        let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
        // Older servers answer `server/discover` with an HTTP error, ignore it, or exit. A process that is slow to
        // start cannot be told from one that ignores it, so a process is sent `initialize` first.
        let (first_handshake, second_handshake) = if server.command.is_some() {
            (ClientLifecycleMode::Initialize, ClientLifecycleMode::Discover { preferred_versions })
        } else {
            let legacy_version = Some(ProtocolVersion::LATEST_WITH_INITIALIZE);
            (ClientLifecycleMode::Auto { preferred_versions, legacy_version }, ClientLifecycleMode::Initialize)
        };
        let client = match connect_client(server, first_handshake).await {
            Ok(client) => client,
            Err(error) if get_connect_error_response(&error).is_some_and(ErrorResponse::is_independent_of_request) => {
                return Err(error);
            }
            Err(_) => connect_client(server, second_handshake).await?,
        };
        // The SDK's cache would answer a refresh with the outdated list.
        client.set_response_cache_config(ClientCacheConfig::disabled()).await;
        let needs_subscription = client.peer_info().is_some_and(|info| {
            let tools = info.capabilities.tools.as_ref();
            !info.protocol_version.has_initialize() && tools.is_some_and(|tools| tools.list_changed == Some(true))
        });
        if needs_subscription {
            tokio::spawn(client.service().clone().subscribe_to_changes(client.peer().clone()));
        }
        let catalog = Catalog::fetch(client.peer()).await?;
        Ok(Self { client: Arc::new(client), listed_at: catalog.requested_at, catalog: Arc::new(catalog) })
    }

    /// Lists the tools again if they are outdated. Returns false if the session has ended.
    async fn refresh_catalog(&mut self, server: &Name) -> bool {
        let is_outdated = self.client.service().is_catalog_outdated.swap(false, Ordering::Relaxed);
        if is_outdated || self.listed_at.elapsed() >= self.catalog.ttl {
            let fetched = tokio::time::timeout(REFRESH_TIMEOUT, Catalog::fetch(self.client.peer())).await;
            self.listed_at = Instant::now();
            match fetched {
                Ok(Ok(catalog)) => self.catalog = Arc::new(catalog),
                Ok(Err(error)) if may_be_stale_session(&error) => return false,
                _ => tracing::warn!(server = &**server, "an MCP server's tool list could not be refreshed"),
            }
        }
        !self.client.is_transport_closed()
    }
}

async fn connect_client(
    server: &McpServer,
    lifecycle: ClientLifecycleMode,
) -> anyhow::Result<RunningService<RoleClient, Handler>> {
    let handler = Handler::default();
    if let Some([program, arguments @ ..]) = server.command.as_deref() {
        return Ok(handler.serve_with_lifecycle(spawn_server(program, arguments, &server.env)?, lifecycle).await?);
    }
    let url = server.url.as_deref().unwrap_or_default();
    let mut config = StreamableHttpClientTransportConfig::with_uri(url);
    config.max_concurrent_requests = MAX_CONCURRENT_REQUESTS;
    for (name, value) in &server.headers {
        config.custom_headers.insert(name.parse()?, value.expose_secret().parse()?);
    }
    let transport = StreamableHttpClientTransport::with_client(HttpClient::new(url)?, config);
    Ok(handler.serve_with_lifecycle(transport, lifecycle).await?)
}

impl Actions {
    /// Returns a live session with a current tool list.
    pub(super) async fn get_session(&self, server: &Name) -> Result<Session, CallError> {
        let attempt = async {
            let mut state = self.sessions.0[server].lock().await;
            if let Some(session) = &mut state.session
                && !session.refresh_catalog(server).await
            {
                state.session = None;
            }
            let session = match state.session.take() {
                Some(session) => session,
                None => Box::pin(Session::open(&self.project.settings.mcp_servers[server])).await?,
            };
            state.last_catalog = Some(session.catalog.clone());
            anyhow::Ok(state.session.insert(session).clone())
        };
        let session = tokio::time::timeout(CONNECT_TIMEOUT.0, attempt)
            .await
            .unwrap_or_else(|_| Err(anyhow::anyhow!("it did not answer in {CONNECT_TIMEOUT}")));
        session.map_err(|error| self.classify_connect_error(server, &error))
    }

    fn classify_connect_error(&self, server: &Name, error: &anyhow::Error) -> CallError {
        let cause = self.secrets.quote(&format!("{error:#}"));
        tracing::warn!(server = &**server, cause, "an MCP server cannot be reached");
        let Some(response) = get_connect_error_response(error) else {
            let message = format!("the MCP server `{server}` cannot be reached; see the log");
            return CallError::new(Fate::NotTaken, "unreachable", message);
        };
        // No call has been sent, so its outcome is known whatever the status is.
        let (fate, code) = match transport::fate(response.status) {
            Fate::Refused | Fate::Done => (Fate::Refused, "tool_error"),
            _ => (Fate::NotTaken, "unreachable"),
        };
        let message = format!("the MCP server `{server}` answered {} when Heddle connected", response.status);
        CallError { retry_after: response.retry_after, ..CallError::new(fate, code, message) }
    }
}
