//! The reads that wait for a drive's readers.
//!
//! A channel's idle receivers spin and yield before they sleep, which cost more than the reads themselves.

use std::collections::VecDeque;

use awning_cache::Shared;
use bytes::Bytes;
use futures::channel::oneshot;
use parking_lot::{Condvar, Mutex};

use crate::Record;

type Read = (Shared<Record>, oneshot::Sender<Bytes>);

#[derive(Default)]
pub(crate) struct Reads {
    waiting: Mutex<VecDeque<Read>>,
    added: Condvar,
}

impl Reads {
    pub(crate) fn add(&self, read: Read) {
        self.waiting.lock().push_back(read);
        self.added.notify_one();
    }

    pub(crate) fn next(&self) -> Read {
        let mut waiting = self.waiting.lock();
        loop {
            match waiting.pop_front() {
                Some(read) => return read,
                None => self.added.wait(&mut waiting),
            }
        }
    }
}
