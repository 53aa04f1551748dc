//! An error as a JSON reply.

use awning_core::{Error, json};
use axum::Json;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};

pub(crate) struct Failure(pub(crate) Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (
            self.0.status(),
            self.0.headers().clone(),
            [(CONTENT_TYPE, "application/json")],
            json::error(&self.0),
        )
            .into_response()
    }
}

pub(crate) type Answer<T> = Result<Json<T>, Failure>;
