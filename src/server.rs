//! Puts the parts together: a project and a store in, a listening service out.

#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use axum::Router;
use axum::serve::ListenerExt;
use tokio::net::{TcpListener, TcpSocket};

use crate::api::Shared;
use crate::project::{Fingerprint, Project};
use crate::runtime::{Hooks, Runtime, TaskFailure};
use crate::service::Service;
use crate::store::Store;
use crate::telemetry::Telemetry;
use crate::webhooks::{self, Webhooks};
use crate::{adapters, api, console, reload, schedules};

/// All that runs, with or without a listener.
pub struct Parts {
    pub service: Service,
    pub runtime: Arc<Runtime>,
    telemetry: Arc<Telemetry>,
    project: Arc<Project>,
}

impl Parts {
    pub async fn start(mut project: Project, database_url: &str) -> anyhow::Result<Self> {
        let store = Store::open(database_url).await?;
        webhooks::assign_names(&mut project.settings.webhooks, &store).await?;
        let project = Arc::new(project);
        let (webhooks, telemetry) =
            (Arc::new(Webhooks::new(&project.settings)), Arc::new(Telemetry::new(project.clone())?));
        let hooks = Hooks { outbox: Some(webhooks.clone()), observer: Some(telemetry.clone()) };
        let runtime = Runtime::start(project.clone(), store, hooks).await?;
        let rest = async {
            let service = Service::new(runtime.clone()).await?;
            schedules::start(&runtime, &service).await.map(|()| service)
        };
        match rest.await {
            Ok(service) => {
                webhooks.start(&runtime);
                Ok(Self { service, runtime, telemetry, project })
            }
            // It has a lease already, and nobody else could stop it.
            Err(error) => {
                runtime.drain(project.settings.server.drain.0).await;
                Err(error.into())
            }
        }
    }

    /// The API, the adapters and the metrics, with `pages` beside them.
    pub fn router(&self, pages: Router<Shared>) -> Router {
        let pages = pages.merge(self.telemetry.routes(&self.runtime));
        self.telemetry.measure(api::router(self.service.clone(), &self.project.settings, adapters::routes(), pages))
    }

    pub async fn drain(&self) {
        self.runtime.drain(self.project.settings.server.drain.0).await;
        self.telemetry.clone().flush().await;
    }
}

pub struct Server {
    pub address: SocketAddr,
    listener: TcpListener,
    parts: Parts,
}

impl Server {
    pub async fn start(project: Project, listen: &str, database_url: &str) -> anyhow::Result<Self> {
        let address = resolve(listen).await?;
        if project.settings.auth.is_none() && !address.ip().is_loopback() {
            bail!(
                "with no `auth` set, Heddle listens on loopback only; to listen on {listen}, add `auth` keys to heddle.yaml or set HEDDLE_API_KEY"
            );
        }
        // First, so that a server that cannot listen takes over nobody's runs.
        let listener = bind(address)?;
        Ok(Self { address: listener.local_addr()?, listener, parts: Parts::start(project, database_url).await? })
    }

    /// `loaded` is the folder's fingerprint from just before the project was read.
    pub fn reload_from(&self, folder: PathBuf, loaded: Fingerprint) {
        let Parts { runtime, project, .. } = &self.parts;
        runtime.spawn_supervised("reloading knowledge", reload::watch_knowledge(folder.clone(), runtime.clone()));
        runtime
            .spawn_supervised("reloading workflows", reload::watch(folder, loaded, project.clone(), runtime.clone()));
    }

    /// Serves until `stop` or the failure of a background task, then drains.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<(), TaskFailure> {
        let runtime = &self.parts.runtime;
        // Events are small and their latency matters.
        let listener = self.listener.tap_io(|connection| drop(connection.set_nodelay(true)));
        // Given the router itself, axum would build every route again for each connection.
        let serve = axum::serve(listener, self.parts.router(console::routes()).into_make_service())
            .with_graceful_shutdown(runtime.draining.clone().cancelled_owned());
        let http = tokio::spawn(runtime.supervisor.supervise_task("serving HTTP", serve.into_future()));
        tokio::select! {
            () = stop => {}
            _ = runtime.supervisor.wait_for_failure() => {}
        }
        tracing::info!("shutting down");
        self.parts.drain().await;
        let _ = tokio::time::timeout(Duration::from_secs(1), http).await;
        runtime.supervisor.get_failure().map_or(Ok(()), Err)
    }
}

pub async fn resolve(listen: &str) -> anyhow::Result<SocketAddr> {
    let addresses = tokio::net::lookup_host(listen).await.ok();
    let address = addresses.and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    address
        .with_context(|| format!("`{listen}` is not an address to listen on; write HOST:PORT, such as 127.0.0.1:7420"))
}

pub fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(cfg!(unix))?;
        // Connections inherit it. One whose client has read nothing for this long is dropped.
        #[cfg(target_os = "linux")]
        rustix::net::sockopt::set_tcp_user_timeout(&socket, 120_000)?;
        socket.bind(address)?;
        socket.listen(4096)
    };
    listen().with_context(|| format!("cannot listen on {address} (choose another address with --listen)"))
}
