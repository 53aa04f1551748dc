//! The leases of direct reads. Each holds its records, so their extents are not used again until it ends.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use awning_cache::Shared;
use awning_core::{Error, Result};
use awning_disk::Record;
use parking_lot::Mutex;

const MAX_LEASES: usize = 1024;

struct Lease {
    until: Instant,
    _records: Vec<Shared<Record>>,
}

#[derive(Default)]
pub(crate) struct Leases(Mutex<HashMap<u64, Lease>>);

impl Leases {
    pub(crate) fn lend(&self, records: Vec<Shared<Record>>, time: Duration) -> Result<u64> {
        let (id, mut leases) = (fastrand::u64(..), self.0.lock());
        if leases.len() >= MAX_LEASES {
            return Err(Error::slow_down(format!("{MAX_LEASES} leases are held already; release some")));
        }
        leases.insert(id, Lease { until: Instant::now() + time, _records: records });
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
