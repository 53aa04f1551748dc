//! Datasets that were indexed lately, so that runs on the same data share one index and one listing.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use awning_core::{Result, Time};
use parking_lot::Mutex;

use crate::dataset::Dataset;

struct Listing {
    bucket: String,
    /// A write to a key that starts so may change the dataset.
    prefix: String,
    began: Time,
    /// Locked while it is indexed. It lasts as long as a job has it.
    dataset: tokio::sync::Mutex<Weak<Dataset>>,
}

impl Listing {
    fn has_ended(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) == 1 && self.dataset.try_lock().is_ok_and(|it| it.strong_count() == 0)
    }
}

/// Which samples a request asks for.
pub(crate) struct Wanted {
    /// Of all the fields that decide that.
    pub(crate) hash: u128,
    pub(crate) bucket: String,
    pub(crate) prefix: String,
}

#[derive(Default)]
pub(crate) struct Listed(Mutex<HashMap<u128, Arc<Listing>>>);

impl Listed {
    /// The dataset, if it was listed at `since` or later. Otherwise `index` makes it.
    pub(crate) async fn get_or_index(
        &self,
        Wanted { hash, bucket, prefix }: Wanted,
        (since, now): (Time, Time),
        index: impl Future<Output = Result<Dataset>>,
    ) -> Result<Arc<Dataset>> {
        let listing = {
            let mut listings = self.0.lock();
            listings.retain(|_, listing| listing.began >= since && !listing.has_ended());
            let new = || Arc::new(Listing { bucket, prefix, began: now, dataset: Default::default() });
            listings.entry(hash).or_insert_with(new).clone()
        };
        let mut known = listing.dataset.lock().await;
        if let Some(dataset) = known.upgrade() {
            return Ok(dataset);
        }
        let dataset = Arc::new(index.await?);
        *known = Arc::downgrade(&dataset);
        Ok(dataset)
    }

    pub(crate) fn forget(&self, bucket: &str, is_affected: impl Fn(&str) -> bool) {
        self.0.lock().retain(|_, listing| listing.bucket != bucket || !is_affected(&listing.prefix));
    }
}
