//! Pages of listings, kept as the origin sent them until the TTL passes or a write could change them.

use awning_core::{Result, Time, key_hash};
use awning_origin::{PassThrough, Request, Response};
use awning_reader::Reader;
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use quick_cache::unsync::Cache;

const CAPACITY: u64 = 16 << 20;
/// Each write looks at every page, so even tiny pages may not be many.
const LEAST_WEIGHT: u64 = 16 << 10;
const STRIPES: usize = 64;

#[derive(PartialEq, Eq, Hash)]
struct Query {
    bucket: String,
    prefix: String,
    params: Vec<(String, String)>,
}

struct Page {
    headers: HeaderMap,
    document: Bytes,
    checked: Time,
}

struct PageWeight;

impl quick_cache::Weighter<Query, Page> for PageWeight {
    fn weight(&self, _: &Query, page: &Page) -> u64 {
        LEAST_WEIGHT.max(page.document.len() as u64)
    }
}

struct Pages {
    pages: Cache<Query, Page, PageWeight>,
    /// Counts writes by a hash of their bucket, so that a page that a write overtook is not kept.
    writes: [u64; STRIPES],
}

pub(crate) struct Listings(Mutex<Pages>);

fn stripe(bucket: &str) -> usize {
    key_hash(bucket.as_bytes()) as usize % STRIPES
}

impl Listings {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(Pages { pages: Cache::with_weighter(CAPACITY, PageWeight), writes: [0; STRIPES] }))
    }

    pub(crate) fn forget(&self, bucket: &str, is_affected: impl Fn(&str) -> bool) {
        let mut state = self.0.lock();
        state.writes[stripe(bucket)] += 1;
        state.pages.retain(|query, _| query.bucket != bucket || !is_affected(&query.prefix));
    }

    pub(crate) async fn list(
        &self,
        origin: &dyn PassThrough,
        reader: &Reader,
        request: Request,
    ) -> Result<Response> {
        if request.headers.keys().any(|name| name.as_str().starts_with("x-amz-")) {
            return origin.send(request).await;
        }
        let (bucket, prefix) =
            (request.bucket.clone(), request.param("prefix").unwrap_or_default().to_owned());
        let query = Query { bucket, prefix, params: request.query.clone() };
        let (since, began) = (reader.freshness().since(&query.bucket), reader.freshness().now());
        let writes = {
            let state = self.0.lock();
            if let Some(page) = state.pages.get(&query).filter(|page| page.checked >= since) {
                return Ok(Response::new(StatusCode::OK, page.headers.clone(), page.document.clone()));
            }
            state.writes[stripe(&query.bucket)]
        };
        reader.declare(&query.bucket, &query.prefix).await;
        let mut response = origin.send(request).await?;
        let document = response.bytes().await?;
        let mut state = self.0.lock();
        if response.status == StatusCode::OK && state.writes[stripe(&query.bucket)] == writes {
            // Copies, since the originals would keep the connection's buffer and spare room alive.
            let own = |(name, value): (&http::HeaderName, &http::HeaderValue)| {
                Some((name.clone(), http::HeaderValue::from_bytes(value.as_bytes()).ok()?))
            };
            let headers = response.headers.iter().filter_map(own).collect();
            state
                .pages
                .insert(query, Page { headers, document: Bytes::copy_from_slice(&document), checked: began });
        }
        Ok(Response::new(response.status, response.headers, document))
    }
}
