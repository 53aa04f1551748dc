//! The heads of HTTP/1.1 requests and replies, without allocation.

use std::cell::Cell;
use std::mem::MaybeUninit;

use http::StatusCode;

const MAX_HEADERS: usize = 48;

/// A request that can be told from the next one on its connection by its length alone.
pub(crate) struct Head<'a> {
    pub(crate) method: &'a str,
    pub(crate) path: &'a str,
    pub(crate) query: &'a str,
    /// Of the head, and of the body.
    pub(crate) length: usize,
    pub(crate) body_length: u64,
    headers: &'a [httparse::Header<'a>],
}

impl Head<'_> {
    /// Calls `judge` with the head at the start of `buffer`, or with `None` if only hyper can make sense of
    /// it. Returns `None` while the head is incomplete.
    pub(crate) fn parse<T>(buffer: &mut [u8], judge: impl FnOnce(Option<&Head<'_>>) -> T) -> Option<T> {
        // Empty lines before a request would end `lower_names` too soon.
        if !buffer.first()?.is_ascii_uppercase() {
            return Some(judge(None));
        }
        lower_names(buffer);
        let (mut headers, mut request) =
            ([const { MaybeUninit::uninit() }; MAX_HEADERS], httparse::Request::new(&mut []));
        match request.parse_with_uninit_headers(buffer, &mut headers) {
            Ok(httparse::Status::Partial) => None,
            Ok(httparse::Status::Complete(length)) => Some(judge(Head::of(&request, length).as_ref())),
            Err(_) => Some(judge(None)),
        }
    }
}

/// Lowers the names of the first head's headers, in place. HTTP gives their case no meaning.
fn lower_names(buffer: &mut [u8]) {
    let mut at = 0;
    while let Some(end) = memchr::memchr(b'\n', &buffer[at..]) {
        at += end + 1;
        let name = buffer[at..].iter_mut().take_while(|byte| !matches!(**byte, b':' | b'\r' | b'\n'));
        if name.map(u8::make_ascii_lowercase).count() == 0 {
            break;
        }
    }
}

impl<'a> Head<'a> {
    fn of(request: &'a httparse::Request<'a, 'a>, length: usize) -> Option<Self> {
        let target = request
            .path
            .filter(|target| request.version == Some(1) && target.is_ascii() && !target.contains('#'))?;
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let mut head =
            Self { method: request.method?, path, query, length, body_length: 0, headers: request.headers };
        for (name, value) in head.headers() {
            match name {
                "transfer-encoding" | "upgrade" => return None,
                "connection" if !value.eq_ignore_ascii_case(b"keep-alive") => return None,
                "content-length" => {
                    head.body_length = head.only(name).filter(|it| !it.starts_with('+'))?.parse().ok()?
                }
                _ => {}
            }
        }
        Some(head)
    }

    /// Names are in lower case.
    pub(crate) fn headers(&self) -> impl Iterator<Item = (&'a str, &'a [u8])> + use<'a> {
        self.headers.iter().map(|header| (header.name, header.value))
    }

    /// The value of a header that comes exactly once.
    pub(crate) fn only_bytes(&self, wanted: &str) -> Option<&'a [u8]> {
        let mut values = self.headers().filter(|(name, _)| *name == wanted);
        values.next().filter(|_| values.next().is_none()).map(|(_, value)| value)
    }

    pub(crate) fn only(&self, wanted: &str) -> Option<&'a str> {
        str::from_utf8(self.only_bytes(wanted)?).ok()
    }
}

/// Starts a reply's head, in place of whatever `head` held.
pub(crate) fn begin(head: &mut Vec<u8>, status: StatusCode) {
    thread_local! {
    static DATE: Cell<(u64, [u8; 29])> = const { Cell::new((0, [0; 29])) };
    }
    head.clear();
    for part in ["HTTP/1.1 ", status.as_str(), " ", status.canonical_reason().unwrap_or_default(), "\r\n"] {
        head.extend_from_slice(part.as_bytes());
    }
    let now = awning_numa::coarse_seconds();
    if DATE.get().0 != now {
        DATE.set((now, crate::reply::http_date(now)));
    }
    add(head, "date", &DATE.get().1);
}

/// Every value has been a `HeaderValue`, so none holds a line break.
#[inline]
pub(crate) fn add(head: &mut Vec<u8>, name: &str, value: &[u8]) {
    for part in [name.as_bytes(), b": ", value, b"\r\n"] {
        head.extend_from_slice(part);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lengths(request: &str) -> Option<Option<(usize, u64)>> {
        Head::parse(&mut request.as_bytes().to_vec(), |head| head.map(|head| (head.length, head.body_length)))
    }

    #[test]
    fn names_are_lowered_but_values_and_the_body_are_not() {
        let mut request = b"PUT /B HTTP/1.1\r\nX-A: V\r\nContent-Length: 6\r\n\r\nA\nBC:D".to_vec();
        assert_eq!(Head::parse(&mut request, |head| head.unwrap().body_length), Some(6));
        assert_eq!(request, b"PUT /B HTTP/1.1\r\nx-a: V\r\ncontent-length: 6\r\n\r\nA\nBC:D");
    }

    #[test]
    fn any_doubt_about_where_a_request_ends_leaves_it_to_hyper() {
        assert_eq!(lengths("GET / HTTP/1.1\r\nHost: a\r\n"), None);
        assert_eq!(lengths("GET / HTTP/1.1\r\n\r\nGET"), Some(Some((18, 0))));
        for header in [
            "Transfer-Encoding: chunked",
            "Content-Length: 1\r\nContent-Length: 1",
            "Content-Length: +1",
            "Connection: close",
        ] {
            assert_eq!(lengths(&format!("GET / HTTP/1.1\r\n{header}\r\n\r\n")), Some(None), "{header}");
        }
        for request in [
            "GET / HTTP/1.0\r\n\r\n",
            "PRI * HTTP/2.0\r\n\r\nSM",
            "\r\nGET / HTTP/1.1\r\nContent-Length: 1\r\n\r\n",
        ] {
            assert_eq!(lengths(request), Some(None), "{request}");
        }
    }
}
