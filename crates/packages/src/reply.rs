//! Responses.

use std::io;

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use serde_json::{Value, json};

use crate::identity::{GROUP, PLURAL};

pub const JSON: &str = "application/json";

pub type Body = UnsyncBoxBody<Bytes, io::Error>;
pub type Reply = Response<Body>;

pub fn whole(content: impl Into<Bytes>) -> Body {
    Full::new(content.into()).map_err(|never| match never {}).boxed_unsync()
}

pub fn typed(media_type: &str, body: Body) -> Reply {
    let mut reply = Response::new(body);
    reply.headers_mut().extend(HeaderValue::from_str(media_type).ok().map(|value| (CONTENT_TYPE, value)));
    reply
}

pub fn document(value: &Value) -> Reply {
    typed(JSON, whole(value.to_string()))
}

/// A failure, which is sent as a Status.
#[derive(Debug)]
pub struct Refusal {
    pub code: StatusCode,
    pub message: String,
    /// The PackageManifest that it is about.
    name: Option<String>,
}

impl Refusal {
    pub fn new(code: StatusCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), name: None }
    }

    pub fn not_found(name: &str) -> Self {
        Self {
            name: Some(name.into()),
            ..Self::new(StatusCode::NOT_FOUND, format!("{PLURAL}.{GROUP} {name:?} not found"))
        }
    }

    pub fn into_reply(self) -> Reply {
        let reason = match self.code {
            StatusCode::INTERNAL_SERVER_ERROR => "InternalError".to_owned(),
            code => code.canonical_reason().unwrap_or_default().replace(' ', ""),
        };
        let details = self.name.map_or(json!({}), |name| json!({ "name": name, "group": GROUP, "kind": PLURAL }));
        let mut reply = document(&json!({
            "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
            "code": self.code.as_u16(), "reason": reason, "message": self.message, "details": details,
        }));
        *reply.status_mut() = self.code;
        if self.code == StatusCode::SERVICE_UNAVAILABLE {
            reply.headers_mut().insert(RETRY_AFTER, 1.into());
        }
        reply
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, format!("cannot read a catalog's temporary file: {error}"))
    }
}
