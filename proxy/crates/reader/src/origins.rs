//! What is kept apart for each origin, so that one that is slow or down holds up no other.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use tokio::sync::Semaphore;

use crate::pacing::Pacing;

/// A value for each bucket that has an origin of its own, and one for all the others.
#[derive(Clone)]
pub struct PerOrigin<T> {
    pub default: T,
    pub buckets: HashMap<String, T>,
}

impl<T> From<T> for PerOrigin<T> {
    fn from(default: T) -> Self {
        Self { default, buckets: HashMap::new() }
    }
}

impl<T> PerOrigin<T> {
    #[inline]
    pub(crate) fn of(&self, bucket: &str) -> &T {
        if self.buckets.is_empty() {
            &self.default
        } else {
            self.buckets.get(bucket).unwrap_or(&self.default)
        }
    }

    pub(crate) fn map<U>(&self, make: impl Fn(&T) -> U) -> PerOrigin<U> {
        let buckets = self.buckets.iter().map(|(name, value)| (name.clone(), make(value))).collect();
        PerOrigin { default: make(&self.default), buckets }
    }
}

#[derive(Clone, Copy)]
pub struct Terms {
    /// `Duration::MAX` never revalidates.
    pub ttl: Duration,
    /// The most requests that the origin takes at once.
    pub connections: usize,
}

pub(crate) struct Traffic {
    pub(crate) pacing: Pacing,
    /// The KiB that batches may have asked for beyond the item that each is sending.
    pub(crate) windows: Arc<Semaphore>,
    /// When a request last failed, or 0.
    pub(crate) failed_at: AtomicU64,
}
