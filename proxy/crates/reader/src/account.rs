//! What one job's reads have cost the origin.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A fill that several jobs share is charged to the one that began it. Retries are not counted.
#[derive(Default)]
pub struct Account {
    requests: AtomicU64,
    bytes: AtomicU64,
}

impl Account {
    pub fn requests(&self) -> u64 {
        self.requests.load(Relaxed)
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }
}

/// Whom a fill is charged to. A plain GET has nobody.
#[derive(Clone, Default)]
pub(crate) struct Payer(pub(crate) Option<Arc<Account>>);

impl Payer {
    pub(crate) fn charge(&self, requests: u64, bytes: u64) {
        if let Some(account) = &self.0 {
            account.requests.fetch_add(requests, Relaxed);
            account.bytes.fetch_add(bytes, Relaxed);
        }
    }
}
