//! `/openapi.json`, and Swagger UI on it at `/docs`. Nothing here is built until it is first asked for.

use std::io::{Cursor, Read};
use std::sync::LazyLock;

use axum::Router;
use axum::http::{Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use crate::api::extract::PathId;
use crate::api::{Shared, no_such_route, routes};
use crate::value::aside;

/// A key may be typed into this page, so it can reach no other site. Swagger UI's icons are `data:` URLs.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const SCRIPT: &str = "text/javascript; charset=utf-8";

/// Its URLs are relative, so that it also works below a prefix.
const PAGE: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Heddle's HTTP API</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="docs/swagger-ui.css">
<main id="reference"></main>
<script src="docs/swagger-ui-bundle.js"></script>
<script src="docs/start.js"></script>
</html>
"#;
const START: &str =
    r##"SwaggerUIBundle({ url: "openapi.json", dom_id: "#reference", deepLinking: true, validatorUrl: null });"##;

static DOCUMENT: LazyLock<String> = LazyLock::new(|| aside(|| super::document(&routes::all()).to_string()));
static BUNDLE: LazyLock<Vec<u8>> = LazyLock::new(|| aside(|| unpack("swagger-ui-bundle.js")));
static STYLES: LazyLock<Vec<u8>> = LazyLock::new(|| aside(|| unpack("swagger-ui.css")));

pub fn router() -> Router<Shared> {
    Router::new().route("/openapi.json", get(document)).route("/docs", get(page)).route("/docs/{file}", get(file))
}

async fn document() -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/json")], DOCUMENT.as_str())
}

async fn page() -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "text/html; charset=utf-8"), (header::CONTENT_SECURITY_POLICY, POLICY)], PAGE)
}

async fn file(PathId(name): PathId, uri: Uri) -> Response {
    let (media_type, content): (_, &'static [u8]) = match &*name {
        "start.js" => (SCRIPT, START.as_bytes()),
        "swagger-ui-bundle.js" => (SCRIPT, &BUNDLE),
        "swagger-ui.css" => ("text/css; charset=utf-8", &STYLES),
        _ => return no_such_route(uri).await.into_response(),
    };
    ([(header::CONTENT_TYPE, media_type), (header::CACHE_CONTROL, "max-age=3600")], content).into_response()
}

fn unpack(name: &str) -> Vec<u8> {
    let read = || {
        let mut release = zip::ZipArchive::new(Cursor::new(utoipa_swagger_ui_vendored::SWAGGER_UI_VENDORED))?;
        let mut content = Vec::new();
        release.by_name(&format!("swagger-ui-5.32.6/dist/{name}"))?.read_to_end(&mut content)?;
        zip::result::ZipResult::Ok(content)
    };
    read().expect("the pinned release has this file")
}
