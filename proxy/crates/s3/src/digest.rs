//! The checksums that a request's headers or trailer can promise.

use awning_core::{Error, Result};
use http::{HeaderName, HeaderValue};
use s3s::crypto::{Checksum, Crc32, Crc32c, Crc64Nvme, Md5, Sha1, Sha256};

pub(crate) trait Hasher: Send {
    fn update(&mut self, data: &[u8]);
    fn finish(self: Box<Self>) -> Vec<u8>;
}

impl<C: Checksum + Send> Hasher for C {
    fn update(&mut self, data: &[u8]) {
        Checksum::update(self, data);
    }

    fn finish(self: Box<Self>) -> Vec<u8> {
        self.finalize().as_ref().to_vec()
    }
}

/// The hasher for a header that carries a digest in base64, and that digest's length.
pub(crate) fn hasher(name: &HeaderName) -> Option<(Box<dyn Hasher>, usize)> {
    Some(match name.as_str() {
        "content-md5" => (Box::new(Md5::new()), 16),
        "x-amz-checksum-crc32" => (Box::new(Crc32::new()), 4),
        "x-amz-checksum-crc32c" => (Box::new(Crc32c::new()), 4),
        "x-amz-checksum-crc64nvme" => (Box::new(Crc64Nvme::new()), 8),
        "x-amz-checksum-sha1" => (Box::new(Sha1::new()), 20),
        "x-amz-checksum-sha256" => (Box::new(Sha256::new()), 32),
        _ => return None,
    })
}

pub(crate) fn decode_digest(name: &HeaderName, value: &HeaderValue, length: usize) -> Result<Vec<u8>> {
    let code = if name == "content-md5" { "InvalidDigest" } else { "InvalidRequest" };
    let digest =
        base64_simd::STANDARD.decode_to_vec(value.as_bytes()).ok().filter(|digest| digest.len() == length);
    digest.ok_or_else(|| Error::new(400, code, format!("The value of {name} is not a digest in base64.")))
}
