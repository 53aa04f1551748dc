//! The allow-list: every S3 operation that Awning serves or passes on.
//!
//! Only the query parameters listed for an operation reach the origin. So the origin, which sees the
//! proxy's credentials, cannot take a request for another operation than the one that was authorised.

/// What an operation changes, which decides the rights it needs and what it invalidates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Reads,
    /// Writes, but changes no object yet.
    Stages,
    ChangesObject,
    /// Changes the objects that its body lists.
    ChangesListed,
    ChangesBucket,
}

macro_rules! ops {
    ($($name:ident $method:ident $effect:ident $params:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Op { $($name,)* }

        impl Op {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$name => stringify!($name),)* }
            }

            pub fn method(self) -> http::Method {
                match self { $(Self::$name => http::Method::$method,)* }
            }

            pub fn effect(self) -> Effect {
                match self { $(Self::$name => Effect::$effect,)* }
            }

            pub fn takes_param(self, name: &str) -> bool {
                match self { $(Self::$name => $params,)* }.split_whitespace().any(|param| param == name)
            }
        }
    };
}

ops! {
    GetObject GET Reads "versionId partNumber",
    HeadObject HEAD Reads "versionId partNumber",
    GetObjectAcl GET Reads "acl versionId",
    GetObjectAttributes GET Reads "attributes versionId",
    GetObjectLegalHold GET Reads "legal-hold versionId",
    GetObjectRetention GET Reads "retention versionId",
    GetObjectTagging GET Reads "tagging versionId",
    PutObject PUT ChangesObject "",
    CopyObject PUT ChangesObject "",
    DeleteObject DELETE ChangesObject "versionId",
    DeleteObjects POST ChangesListed "delete",
    PutObjectTagging PUT ChangesObject "tagging versionId",
    DeleteObjectTagging DELETE ChangesObject "tagging versionId",
    RestoreObject POST ChangesObject "restore versionId",
    CreateMultipartUpload POST Stages "uploads",
    UploadPart PUT Stages "uploadId partNumber",
    UploadPartCopy PUT Stages "uploadId partNumber",
    CompleteMultipartUpload POST ChangesObject "uploadId",
    AbortMultipartUpload DELETE Stages "uploadId",
    ListParts GET Reads "uploadId max-parts part-number-marker encoding-type",
    ListMultipartUploads GET Reads "uploads prefix delimiter encoding-type key-marker upload-id-marker max-uploads",
    ListObjects GET Reads "prefix delimiter encoding-type max-keys marker",
    ListObjectsV2 GET Reads "list-type prefix delimiter encoding-type max-keys start-after continuation-token fetch-owner",
    ListObjectVersions GET Reads "versions prefix delimiter encoding-type max-keys key-marker version-id-marker",
    ListBuckets GET Reads "prefix max-buckets continuation-token bucket-region",
    HeadBucket HEAD Reads "",
    CreateBucket PUT ChangesBucket "",
    DeleteBucket DELETE ChangesBucket "",
    GetBucketAcl GET Reads "acl",
    GetBucketCors GET Reads "cors",
    GetBucketEncryption GET Reads "encryption",
    GetBucketLifecycleConfiguration GET Reads "lifecycle",
    GetBucketLocation GET Reads "location",
    GetBucketRequestPayment GET Reads "requestPayment",
    GetBucketTagging GET Reads "tagging",
    GetBucketVersioning GET Reads "versioning",
    GetObjectLockConfiguration GET Reads "object-lock",
}

impl Op {
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|op| op.name() == name)
    }
}
