//! The leases of direct reads. Each holds its entries, so their extents are not used again until it ends.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use awning_core::{Error, Result};
use awning_tiers::Data;
use parking_lot::Mutex;

const MAX_LEASES: usize = 1024;

struct Lease {
    until: Instant,
    _entries: Vec<Data>,
}

#[derive(Default)]
pub(crate) struct Leases(Mutex<HashMap<u64, Lease>>);

impl Leases {
    pub(crate) fn lend(&self, entries: Vec<Data>, time: Duration) -> Result<u64> {
        let id = fastrand::u64(..);
        let mut leases = self.0.lock();
        if leases.len() >= MAX_LEASES {
            return Err(Error::slow_down(format!("{MAX_LEASES} leases are held already; release some")));
        }
        leases.insert(id, Lease { until: Instant::now() + time, _entries: entries });
        Ok(id)
    }

    /// Says whether the lease had held until now.
    pub(crate) fn release(&self, id: u64) -> bool {
        let lease = self.0.lock().remove(&id);
        lease.is_some_and(|lease| Instant::now() < lease.until)
    }

    pub(crate) fn end_lapsed(&self) {
        let now = Instant::now();
        self.0.lock().retain(|_, lease| now < lease.until);
    }
}
