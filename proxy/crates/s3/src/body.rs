//! A request's body as it arrives, with a limit on the client's silence.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use awning_core::Error;
use awning_origin::ByteStream;
use futures::{StreamExt, stream};
use http_body::Body;
use http_body_util::{BodyDataStream, BodyExt};
use hyper::body::Incoming;

use crate::Activity;

const SILENCE: Duration = Duration::from_secs(60);

pub(crate) fn incomplete() -> Error {
    Error::new(400, "IncompleteBody", "The body does not have the number of bytes that its headers give.")
}

pub(crate) struct RequestBody {
    incoming: Incoming,
    activity: Arc<Activity>,
}

impl RequestBody {
    pub(crate) fn new(incoming: Incoming, activity: Arc<Activity>) -> Self {
        Self { incoming, activity }
    }

    pub(crate) fn length(&self) -> Option<u64> {
        self.incoming.size_hint().exact()
    }

    pub(crate) fn into_stream(self) -> ByteStream {
        let next = |(mut body, activity): (BodyDataStream<Incoming>, Arc<Activity>)| async move {
            let noted = std::future::poll_fn(|context| {
                let next = body.poll_next_unpin(context);
                activity.note_read(match &next {
                    Poll::Ready(next) => next.iter().flatten().map(|it| it.len()).sum::<usize>().into(),
                    Poll::Pending => Poll::Pending,
                });
                next
            });
            let silent =
                |_| Error::new(400, "RequestTimeout", format!("No more of the body came for {SILENCE:?}."));
            let bytes = tokio::time::timeout(SILENCE, noted).await.map_err(silent)?;
            Ok(bytes.transpose().map_err(|_| incomplete())?.map(|bytes| (bytes, (body, activity))))
        };
        stream::try_unfold((self.incoming.into_data_stream(), self.activity), next).fuse().boxed()
    }
}
