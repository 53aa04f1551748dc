//! What a failure of the file system means to a client.

use std::io::{self, ErrorKind};

use awning_core::Error;

pub(super) fn failed(error: impl Into<io::Error>) -> Error {
    let error: io::Error = error.into();
    match error.kind() {
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
            Error::denied(format!("The origin's directory says: {error}"))
        }
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            Error::new(507, "InsufficientStorage", error.to_string())
        }
        ErrorKind::NotADirectory
        | ErrorKind::IsADirectory
        | ErrorKind::DirectoryNotEmpty
        | ErrorKind::CrossesDevices => {
            cannot_hold("a file and a folder would share a name, or a link leads out of the origin")
        }
        _ => Error::internal(format!("The origin's directory says: {error}")),
    }
}

pub(super) fn cannot_hold(why: &str) -> Error {
    Error::new(400, "InvalidArgument", format!("A directory origin cannot hold this key: {why}."))
}
