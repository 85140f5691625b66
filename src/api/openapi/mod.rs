//! The OpenAPI document. It is made from the table of routes, and from the types in each handler's signature.

mod operation;
pub mod page;
mod route;
mod schemas;

use serde_json::json;

pub use operation::{Input, Operation, Output};
pub use route::Route;
pub(super) use route::routes;

use crate::value::{Json, JsonMap};
use schemas::Schemas;

const ABOUT: &str = "Durable multi-agent LLM workflows.

A *thread* is named by its caller, and holds *runs* of one workflow. A run that needs a person raises an *interrupt*, \
and waits until that is decided. Lists are paged: give a page's `next` as `after`. Money is an exact decimal string of \
US dollars. Errors are RFC 9457 problem documents with a stable `code`.";

fn document(routes: &[Route]) -> Json {
    let (mut schemas, mut paths) = (Schemas::new(), JsonMap::new());
    for route in routes {
        let methods = paths.entry(route.path).or_insert(json!({}));
        methods[route.method] = route.describe(&mut schemas);
    }
    let mut tags: Vec<_> = routes.iter().map(|route| json!({ "name": route.tag })).collect();
    tags.dedup();
    let bearer = json!({
        "type": "http",
        "scheme": "bearer",
        "description": "A key of the project, an end user's token, or an OIDC JWT. With no `auth` set, none is needed.",
    });
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Heddle", "version": env!("CARGO_PKG_VERSION"), "description": ABOUT },
        // Relative to the document, as a host's app or a proxy may serve it all below a prefix.
        "servers": [{ "url": "." }],
        "tags": tags,
        "paths": paths,
        "components": { "schemas": schemas.into_definitions(), "securitySchemes": { operation::BEARER: bearer } },
    })
}
