//! The dashboard's files. They hold no data, so they need no token; the page asks for it.

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::routing::get;

macro_rules! files {
    ($($name:literal),*) => {
        [$((concat!("/", $name), include_str!(concat!("../dashboard/", $name)))),*]
    };
}

pub(crate) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let files = files!(
        "index.html",
        "dashboard.css",
        "dashboard.js",
        "api.js",
        "chart.js",
        "dom.js",
        "format.js",
        "history.js",
        "jobs.js",
        "metrics.js",
        "policy.js",
        "storage.js",
        "traffic.js",
        "trouble.js",
        "welcome.js"
    );
    files.into_iter().fold(Router::new(), |router, (path, text)| {
        let (path, kind) = match path.rsplit('.').next() {
            Some("html") => ("/", "text/html; charset=utf-8"),
            Some("css") => (path, "text/css; charset=utf-8"),
            _ => (path, "text/javascript; charset=utf-8"),
        };
        let headers = [
            (CONTENT_TYPE, kind),
            (CONTENT_SECURITY_POLICY, "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get(async move || (headers, text)))
    })
}
