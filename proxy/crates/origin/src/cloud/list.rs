//! Listings.

use std::collections::HashSet;

use awning_core::origin::Listed;
use awning_core::{Error, Result};
use object_store::list::PaginatedListOptions;

use super::read::modified;
use super::store::{Cloud, quoted};
use crate::listing::{Found, Listing};
use crate::{Request, Response, xml};

pub(super) async fn check_bucket(cloud: &Cloud) -> Result<()> {
    let options =
        PaginatedListOptions { max_keys: Some(1), delimiter: Some("/".into()), ..Default::default() };
    cloud.call(cloud.store.list_paginated(None, options)).await.map(drop)
}

pub(super) async fn list(cloud: &Cloud, request: &Request) -> Result<Response> {
    let listing = Listing::of(request)?;
    if !matches!(listing.delimiter, "" | "/") {
        return Err(cloud.lacks("a delimiter other than '/'"));
    }
    let mut found = Found { store_token: listing.store_token.map(str::to_owned), ..Found::default() };
    if listing.most == 0 {
        return Ok(listing.reply(&Found::default()));
    }
    // A page may hold nothing to show, and a client that goes on by the last key needs one.
    loop {
        found = page(cloud, &listing, found.store_token).await?;
        if !found.is_truncated || !found.objects.is_empty() || !found.common_prefixes.is_empty() {
            break;
        }
    }
    Ok(listing.reply(&found))
}

async fn page(cloud: &Cloud, listing: &Listing<'_>, page_token: Option<String>) -> Result<Found> {
    let Listing { prefix, delimiter, most, ref after, .. } = *listing;
    let options = PaginatedListOptions {
        offset: Some(after.clone()).filter(|it| !it.is_empty() && page_token.is_none()),
        delimiter: (!delimiter.is_empty()).then_some("/".into()),
        max_keys: Some(most),
        page_token,
        ..Default::default()
    };
    let listed = cloud.store.list_paginated(Some(prefix).filter(|it| !it.is_empty()), options);
    let (page, document) = cloud.call_for_listing(listed).await?;
    let mut stored: HashSet<_> = xml::texts(&document, &["Key", "Name"])?.into_iter().collect();
    let mut objects = Vec::new();
    for meta in page.result.objects {
        let key = meta.location.to_string();
        // The library has dropped a slash from any other. If it is empty, it only marks a folder.
        if stored.remove(&key) {
            let (etag, modified) = (quoted(meta.e_tag.as_deref()), Some(modified(&meta)));
            objects.push(Listed { key, size: meta.size, etag, modified });
        } else if meta.size > 0 {
            let advice =
                format!("A key like {key:?} begins or ends with '/', and Awning cannot name it. Rename it.");
            return Err(Error::new(400, "InvalidArgument", advice));
        }
    }
    // Not every server takes the offset.
    objects.retain(|object| object.key > *after);
    let folders = page.result.common_prefixes.iter().map(|folder| format!("{folder}/"));
    let common_prefixes = folders.filter(|folder| folder > after).collect();
    let store_token = page.page_token.filter(|token| !token.is_empty());
    Ok(Found { objects, common_prefixes, is_truncated: store_token.is_some(), store_token })
}
