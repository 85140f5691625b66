//! Opening a connection: directly or through a proxy, with TLS or without.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use hyper::Uri;
use hyper::http::uri::Scheme;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls_platform_verifier::BuilderVerifierExt;
use tower::{BoxError, ServiceExt};

use super::socket::{Crowd, Socket};

pub trait Wire: hyper::rt::Read + hyper::rt::Write + Send + Unpin {}
impl<T: hyper::rt::Read + hyper::rt::Write + Send + Unpin> Wire for T {}

/// Loading the system's certificates takes tens of milliseconds, so it waits until they are needed.
static TLS: LazyLock<Result<Arc<ClientConfig>, rustls::Error>> = LazyLock::new(|| {
    // Named, as a program that embeds Heddle may have built in a second one.
    let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    Ok(builder.with_safe_default_protocol_versions()?.with_platform_verifier()?.with_no_client_auth().into())
});

fn is_secure(place: &Uri) -> bool {
    place.scheme() == Some(&Scheme::HTTPS)
}

pub async fn dial(server: &Uri, proxy: Option<&Intercept>, crowd: Crowd) -> Result<Box<dyn Wire>, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    // A model may think for minutes, which a NAT would take for a dead connection.
    tcp.set_keepalive(Some(Duration::from_secs(15)));
    // Three probes fit into the longest silence, so one lost packet puts no call in doubt.
    tcp.set_keepalive_interval(Some(Duration::from_secs(5)));
    tcp.set_keepalive_retries(Some(3));
    #[cfg(target_os = "linux")]
    tcp.set_tcp_user_timeout(Some(super::LONGEST_SILENCE));
    // Shared among a name's addresses, so that a dead one leaves time for the next.
    tcp.set_connect_timeout(Some(super::CONNECT_WITHIN));
    let tcp = tcp.map_response(|tcp: TokioIo<_>| TokioIo::new(Socket::new(tcp.into_inner(), crowd)));
    let first_hop = proxy.map_or(server, Intercept::uri).clone();
    if !is_secure(server) && first_hop.scheme() == Some(&Scheme::HTTP) {
        return Ok(Box::new(tcp.oneshot(first_hop).await?));
    }
    let tls = TLS.clone()?;
    let either = HttpsConnector::from((tcp, tls.clone()));
    let Some(proxy) = proxy.filter(|_| is_secure(server)) else {
        return Ok(Box::new(either.oneshot(first_hop).await?));
    };
    let tunnel = proxy.basic_auth().cloned().into_iter().fold(Tunnel::new(first_hop, either), Tunnel::with_auth);
    Ok(Box::new(HttpsConnector::from((tunnel, tls)).oneshot(server.clone()).await?))
}
