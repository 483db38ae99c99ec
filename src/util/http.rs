//! Reading a reply of bounded size.

use http_body_util::{BodyExt, Limited};

/// `None` if it is longer than `limit`.
pub async fn read_body(response: reqwest::Response, limit: usize) -> reqwest::Result<Option<Vec<u8>>> {
    match Limited::new(reqwest::Body::from(response), limit).collect().await {
        Ok(body) => Ok(Some(body.to_bytes().into())),
        Err(error) => error.downcast().map_or(Ok(None), |error| Err(*error)),
    }
}
