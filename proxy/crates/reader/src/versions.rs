//! Remembers when the origin last vouched for each shard's version, so that a job needs no HEAD for a shard
//! that it has just read from.

use awning_core::{ObjectName, Time, Version};
use parking_lot::Mutex;
use quick_cache::sync::Cache;

const REMEMBERED: usize = 1 << 16;
const STRIPES: usize = 64;

pub(crate) struct Versions {
    vouched: Cache<ObjectName, (Vec<u8>, Time)>,
    /// When an object whose name falls in each stripe was last written. An answer from before then may be
    /// of the old version. The stripe's lock is held while `vouched` changes.
    written: [Mutex<Time>; STRIPES],
}

impl Versions {
    pub(crate) fn new() -> Self {
        Self { vouched: Cache::new(REMEMBERED), written: std::array::from_fn(|_| Mutex::new(0)) }
    }

    fn stripe(&self, name: &ObjectName) -> &Mutex<Time> {
        &self.written[name.hash() as usize % STRIPES]
    }

    /// `asked` is when the request went out.
    pub(crate) fn vouch(&self, version: &Version, asked: Time) {
        let written = self.stripe(&version.name).lock();
        if asked > *written {
            self.vouched.insert(version.name.clone(), (version.etag.clone(), asked));
        }
    }

    pub(crate) fn is_vouched(&self, version: &Version, since: Time) -> bool {
        self.vouched.get(&version.name).is_some_and(|(etag, at)| at >= since && etag == version.etag)
    }

    pub(crate) fn forget(&self, name: &ObjectName, now: Time) {
        let mut written = self.stripe(name).lock();
        *written = now.max(*written);
        self.vouched.remove(name);
    }

    pub(crate) fn forget_prefix(&self, prefix: &[u8], now: Time) {
        for stripe in &self.written {
            let mut written = stripe.lock();
            *written = now.max(*written);
        }
        self.vouched.retain(|name, _| !name.as_bytes().starts_with(prefix));
    }
}
