//! The plain HTTP pages: the console's files, health, readiness and metrics.

use bytes::Bytes;
use http::header::{self, CONTENT_TYPE, HeaderName, WWW_AUTHENTICATE};
use http::{HeaderValue, Response, StatusCode};
use http_body_util::Full;
use rust_embed::Embed;
use tonic::body::Body;
use tonic::{Code, Status};

use crate::metrics::Metrics;
use crate::registry::Registry;

pub const TEXT: &str = "text/plain; charset=utf-8";
const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";
const FILE_TYPES: [(&str, &str); 4] = [
    (".html", "text/html; charset=utf-8"),
    (".css", "text/css; charset=utf-8"),
    (".js", "text/javascript; charset=utf-8"),
    (".svg", "image/svg+xml"),
];

/// With no policy for trusted types allowed, the browser refuses to parse any string as markup or script.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";
const GUARDS: [(HeaderName, &str); 6] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

#[derive(Embed)]
#[folder = "../console/public"]
struct Console;

/// `reader` says whether the caller may see names and figures.
pub fn answer(
    path: &str,
    registry: &Registry,
    metrics: &Metrics,
    reader: impl FnOnce() -> Result<(), Status>,
) -> Response<Body> {
    let name = if path == "/" { Some("index.html") } else { path.strip_prefix("/console/") };
    if let Some(file) = name.and_then(console_file) {
        return file;
    }
    let (status, kind, text) = match path {
        "/healthz" => (StatusCode::OK, TEXT, "ok".into()),
        "/readyz" => match registry.unready() {
            None => (StatusCode::OK, TEXT, "ready".into()),
            Some(why) => (StatusCode::SERVICE_UNAVAILABLE, TEXT, why.into()),
        },
        "/metrics" => match reader().map(|()| tokio::task::block_in_place(|| metrics.render())) {
            Ok(Ok(page)) => (StatusCode::OK, METRICS, page),
            Ok(Err(error)) => (StatusCode::INTERNAL_SERVER_ERROR, TEXT, format!("{error:#}")),
            Err(refusal) if refusal.code() == Code::PermissionDenied => {
                (StatusCode::FORBIDDEN, TEXT, refusal.message().into())
            }
            Err(refusal) => (StatusCode::UNAUTHORIZED, TEXT, refusal.message().into()),
        },
        _ => (StatusCode::NOT_FOUND, TEXT, "The pages are / (the console), /healthz, /readyz and /metrics.".into()),
    };
    let mut response = page(status, kind, format!("{}\n", text.trim_end()));
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

fn console_file(name: &str) -> Option<Response<Body>> {
    let (_, kind) = FILE_TYPES.into_iter().find(|(ending, _)| name.ends_with(ending))?;
    Some(page(StatusCode::OK, kind, Full::new(Bytes::from_owner(Console::get(name)?.data))))
}

pub fn page(
    status: StatusCode,
    kind: &'static str,
    body: impl http_body::Body<Data = Bytes, Error = std::convert::Infallible> + Send + 'static,
) -> Response<Body> {
    let mut response = Response::new(Body::new(body));
    *response.status_mut() = status;
    let headers = GUARDS.into_iter().chain([(CONTENT_TYPE, kind)]);
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
