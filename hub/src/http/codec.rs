//! JSON request and response bodies, compressed with zstd if the client supports it.

use std::{convert::Infallible, sync::Arc};

use axum::{
    body::Bytes,
    extract::{DefaultBodyLimit, FromRequest, FromRequestParts, Request},
    http::{
        HeaderMap, HeaderValue, StatusCode,
        header::{ACCEPT_ENCODING, AUTHORIZATION, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE},
        request::Parts,
    },
    response::{IntoResponse, Response},
};
use muster_protocol::wire;
use serde::{Serialize, de::DeserializeOwned};

use super::{ApiError, rate_limits::Permit};

/// Returns the header `name`, or an empty string if it is missing or not ASCII.
pub fn get_header(headers: &HeaderMap, name: impl axum::http::header::AsHeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// Returns the bearer token, or an empty string if there is none.
pub fn get_bearer_token(headers: &HeaderMap) -> &str {
    let (scheme, token) = get_header(headers, AUTHORIZATION).split_once(' ').unwrap_or_default();
    if scheme.eq_ignore_ascii_case("bearer") { token } else { "" }
}

/// The size limit of messages that hold only a few names and signatures.
pub const SMALL_MESSAGE_BYTES: usize = 16 << 10;

/// Extracts a JSON body of at most `BYTES`, both before and after decompression.
pub struct JsonBody<T, const BYTES: usize = { wire::MAX_REQUEST_BYTES }>(pub T);

impl<S: Send + Sync, T: DeserializeOwned, const BYTES: usize> FromRequest<S> for JsonBody<T, BYTES> {
    type Rejection = ApiError;

    async fn from_request(mut request: Request, state: &S) -> Result<Self, ApiError> {
        let too_large = || ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, wire::Error::TooLarge(BYTES));
        let is_compressed = get_header(request.headers(), CONTENT_ENCODING) == wire::ZSTD;
        let permit = request.extensions().get::<Arc<Permit>>().cloned();
        DefaultBodyLimit::max(BYTES).apply(&mut request);
        let bytes = Bytes::from_request(request, state).await.map_err(|rejection| match rejection.status() {
            StatusCode::PAYLOAD_TOO_LARGE => too_large(),
            status => ApiError::new(status, rejection.body_text()),
        })?;
        let json = wire::decompress(&bytes, is_compressed, BYTES);
        let footprint = json.as_deref().map_or(BYTES, wire::estimate_footprint);
        if let Some(permit) = permit {
            permit.charge_bytes(footprint);
        }
        let json = json.map_err(|error| match error {
            wire::Error::TooLarge(_) => too_large(),
            other => ApiError::invalid(other),
        })?;
        if footprint > wire::MAX_REQUEST_FOOTPRINT {
            let limit = wire::MAX_REQUEST_FOOTPRINT >> 20;
            let message = format!("the message has more values than fit the limit of {limit} MiB once parsed");
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        serde_json::from_slice(&json).map(Self).map_err(|error| ApiError::invalid(wire::Error::Json(error)))
    }
}

/// Encodes a response according to the request's `Accept-Encoding`.
#[derive(Clone, Copy)]
pub struct ResponseEncoder {
    accepts_zstd: bool,
}

impl<S: Send + Sync> FromRequestParts<S> for ResponseEncoder {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self {
            accepts_zstd: get_header(&parts.headers, ACCEPT_ENCODING)
                .split(',')
                .any(|offer| offer.trim() == wire::ZSTD),
        })
    }
}

/// The result of an API handler.
pub type ApiResult = Result<Response, ApiError>;

impl ResponseEncoder {
    /// Returns a 200 response with `message` as its JSON body.
    pub fn encode(self, message: &impl Serialize) -> ApiResult {
        let plain = || Ok(wire::Body { bytes: serde_json::to_vec(message)?, compressed: false });
        let body = if self.accepts_zstd { wire::encode(message) } else { plain() };
        let body = body.map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
        let mut response =
            ([(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "no-store")], body.bytes).into_response();
        if body.compressed {
            response.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static(wire::ZSTD));
        }
        Ok(response)
    }
}
