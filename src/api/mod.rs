//! The HTTP API. A handler extracts, makes one call to the service, and answers.

mod answer;
mod caller;
mod capacity;
pub mod extract;
pub mod inbox;
mod inputs;
mod knowledge;
mod memories;
mod openapi;
mod probes;
mod problem;
mod routes;
pub mod spending;
pub mod sse;
pub mod threads;
mod tokens;
mod upload;
pub mod webhooks;
mod workflows;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderName, HeaderValue, Method, StatusCode, Uri, header};
use axum::response::Response;
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use crate::service::Service;
use crate::settings::Settings;
pub use caller::Monitor;
use capacity::Capacity;
pub use problem::Problem;

pub struct Api {
    pub service: Service,
    pub heartbeat: Duration,
    cors_origins: Vec<String>,
    max_request_bytes: usize,
    pub capacity: Arc<Capacity>,
}

pub type Shared = Arc<Api>;

/// `pages` are served beside the API, and are closed to other sites whatever `cors_origins` says.
pub fn router(service: Service, settings: &Settings, adapters: Router<Shared>, pages: Router<Shared>) -> Router {
    let api = Api {
        service,
        heartbeat: settings.server.heartbeat.0,
        cors_origins: settings.cors_origins.clone(),
        max_request_bytes: settings.limits.max_request_bytes.get() as usize,
        capacity: Arc::new(Capacity::new(&settings.limits)),
    };
    let routes = routes().merge(adapters).method_not_allowed_fallback(async || {
        Problem::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", "this route takes another method")
    });
    let admit = axum::middleware::from_fn_with_state(api.capacity.clone(), capacity::admit);
    let routes = routes.layer(admit.clone());
    let routes = if api.cors_origins.is_empty() { routes } else { routes.layer(cors(&api.cors_origins)) };
    routes
        .merge(pages.layer(admit))
        .layer(tower::ServiceBuilder::new().map_response(keep_as_data))
        .with_state(Arc::new(api))
}

fn routes() -> Router<Shared> {
    let add = |router: Router<Shared>, route: openapi::Route| router.route(route.path, route.handler);
    routes::all().into_iter().fold(openapi::page::router(), add).fallback(no_such_route)
}

async fn no_such_route(uri: Uri) -> Problem {
    let is_too_deep = uri.path().strip_prefix("/v1/threads/").is_some_and(|rest| rest.matches('/').count() > 1);
    let hint = if is_too_deep { "; a `/` in a thread id is written %2F" } else { "" };
    Problem::new(StatusCode::NOT_FOUND, "no_such_route", format!("there is no such route{hint}"))
}

/// Cookies are not allowed across sites: the API takes none.
fn cors(origins: &[String]) -> CorsLayer {
    let listed = || AllowOrigin::list(origins.iter().filter_map(|origin| origin.parse().ok()));
    CorsLayer::new()
        .allow_origin(if origins.iter().any(|origin| origin == "*") { AllowOrigin::any() } else { listed() })
        .allow_methods([Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([
            header::RETRY_AFTER,
            header::LOCATION,
            header::CONTENT_LOCATION,
            HeaderName::from_static("x-pagination-next"),
        ])
        .max_age(Duration::from_secs(3600))
}

/// Answers hold users' and models' text, which no browser should take for a page or keep in a cache.
fn keep_as_data(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}
