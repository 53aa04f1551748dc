//! An origin in memory, whose answers a test can hold back, reorder and break.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use async_trait::async_trait;
use awning_core::origin::{ByteStream, Listed, Opened, Origin, Page, PageStart};
use awning_core::{Error, Meta, ObjectName, Result, Version};
use bytes::Bytes;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::oneshot;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Call {
    Stat,
    Open,
    Get(Range<u64>),
    List,
}

#[derive(Clone)]
struct Stored {
    etag: String,
    bytes: Bytes,
}

impl Stored {
    fn meta(&self) -> Vec<u8> {
        let etag = "etag".parse().ok().zip(self.etag.parse().ok());
        Meta::pack(self.bytes.len() as u64, &etag.into_iter().collect())
    }
}

#[derive(Default)]
struct State {
    /// By key. Every bucket holds the same.
    objects: BTreeMap<String, Stored>,
    versions: u64,
    calls: Vec<Call>,
    failures: VecDeque<Error>,
    is_holding: bool,
    held: Vec<oneshot::Sender<()>>,
    panics: bool,
}

/// A call sees the object as it is when the call is made, however late it is answered.
#[derive(Default)]
pub struct ScriptedOrigin(Mutex<State>);

impl ScriptedOrigin {
    pub fn put(&self, key: &str, bytes: impl Into<Bytes>) {
        let mut state = self.0.lock();
        state.versions += 1;
        let etag = format!("\"{}\"", state.versions);
        state.objects.insert(key.to_owned(), Stored { etag, bytes: bytes.into() });
    }

    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.0.lock().calls)
    }

    pub fn fail_next_call(&self, error: Error) {
        self.0.lock().failures.push_back(error);
    }

    pub fn panic_in_next_call(&self) {
        self.0.lock().panics = true;
    }

    /// From now on each answer waits for `release`.
    pub fn hold(&self) {
        self.0.lock().is_holding = true;
    }

    /// Lets one of the held answers go, whichever `choice` picks. Says whether there was one.
    pub fn release(&self, choice: usize) -> bool {
        let held = &mut self.0.lock().held;
        if held.is_empty() {
            return false;
        }
        let _ = held.remove(choice % held.len()).send(());
        true
    }

    async fn answer<T>(&self, call: Call, look: impl FnOnce(&State) -> Result<T>) -> Result<T> {
        let (release, released) = oneshot::channel();
        let answer = {
            let mut state = self.0.lock();
            assert!(!std::mem::take(&mut state.panics), "the origin was told to panic");
            state.calls.push(call);
            if state.is_holding {
                state.held.push(release);
            } else {
                drop(release);
            }
            state.failures.pop_front().map_or_else(|| look(&state), Err)
        };
        let _ = released.await;
        answer
    }

    async fn find(&self, call: Call, name: &ObjectName) -> Result<Stored> {
        let key = name.key();
        self.answer(call, |state| state.objects.get(key).cloned().ok_or_else(|| Error::no_such_key(key)))
            .await
    }
}

fn body(bytes: Bytes) -> ByteStream {
    stream::iter([Ok(bytes)]).boxed()
}

#[async_trait]
impl Origin for ScriptedOrigin {
    async fn stat(&self, name: &ObjectName) -> Result<Option<Vec<u8>>> {
        Ok(Some(self.find(Call::Stat, name).await?.meta()))
    }

    async fn open(&self, name: &ObjectName, known: Option<Meta<'_>>) -> Result<Opened> {
        let found = self.find(Call::Open, name).await?;
        if known.is_some_and(|known| known.etag == found.etag.as_bytes()) {
            return Ok(Opened::Unchanged);
        }
        Ok(Opened::Sized { meta: found.meta(), body: body(found.bytes) })
    }

    async fn get(&self, version: &Version, range: Range<u64>) -> Result<ByteStream> {
        let found = self.find(Call::Get(range.clone()), &version.name).await?;
        if found.etag.as_bytes() != version.etag {
            return Err(Error::precondition("If-Match"));
        }
        Ok(body(found.bytes.slice(range.start as usize..range.end as usize)))
    }

    async fn list(&self, _: &str, prefix: &str, start: PageStart<'_>) -> Result<Page> {
        let (PageStart::After(after) | PageStart::Token(after)) = start;
        let list = |state: &State| {
            let found =
                state.objects.iter().filter(|(key, _)| key.starts_with(prefix) && key.as_str() > after);
            let describe = |(key, stored): (&String, &Stored)| Listed {
                key: key.clone(),
                size: stored.bytes.len() as u64,
                etag: stored.etag.clone(),
                modified: None,
            };
            Ok(Page { objects: found.map(describe).collect(), next_token: None })
        };
        self.answer(Call::List, list).await
    }
}
