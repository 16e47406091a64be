//! Requests to one repository by the OCI distribution API, with their authentication.

use std::path::Path;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{HeaderValue, Method, StatusCode};
use http_auth::ChallengeParser;
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE,
    OciDescriptor,
};
use reqwest::{Request, Response, Url};
use serde_json::Value;
use tokio::io::{AsyncWriteExt, BufWriter};

use crate::access::{Credential, Keys};
use crate::error::{Failure, Kind};
use crate::image::{DOCKER_HUB, Image};
use crate::memory::Memory;
use crate::transport::{Transport, answer, broken, host_of, read_body, retrying};
use crate::{blocking, digest, json};

const MANIFEST_TYPES: [&str; 4] =
    [OCI_IMAGE_INDEX_MEDIA_TYPE, IMAGE_MANIFEST_LIST_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE];
const MAX_DOCUMENT_BYTES: usize = 4 << 20;
const BLOB_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// The longest `Retry-After` that is heeded. Docker Hub counts pulls over six hours.
const MAX_PAUSE: Duration = Duration::from_secs(6 * 60 * 60);

/// What registries have said, by [`Keys::scope`]. One tenant's rate limit thus holds up no other.
#[derive(Default)]
pub(crate) struct Sessions {
    /// The `Authorization` header that last worked. Expiry is not tracked: a token is replaced when it is refused.
    tokens: Memory<HeaderValue>,
    /// Until when the registry wants no request, and the answer in which it said so.
    pauses: Memory<(Instant, Failure)>,
}

pub(crate) struct Repository<'a> {
    pub transport: &'a Transport,
    pub sessions: &'a Sessions,
    pub image: Image,
    pub keys: Keys,
}

impl Repository<'_> {
    /// Asks for a tag's current digest with a HEAD request. `None` means that the caller has to GET the manifest
    /// instead.
    pub async fn digest_of(&self, tag: &str) -> Result<Option<String>, Failure> {
        let path = format!("manifests/{tag}");
        match retrying(|| self.request(Method::HEAD, &path)).await {
            Ok(response) => Ok(stated_digest(&response)),
            // A HEAD response has no body. Let the caller's GET fail instead, with the registry's error message.
            Err(failure) if failure.kind == Kind::Lasting => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    /// A manifest by its tag or digest, and its verified digest.
    pub async fn manifest(&self, version: &str) -> Result<(Vec<u8>, String), Failure> {
        let (body, stated) = self.document(&format!("manifests/{version}"), "manifest").await?;
        let expected = digest::is_valid(version).then(|| version.to_owned()).or(stated);
        blocking(move || {
            let digest = match expected {
                Some(expected) => digest::verify(&body[..], &expected).map(|()| expected)?,
                None => digest::of(&body),
            };
            Ok((body, digest))
        })
        .await
    }

    pub async fn configuration(&self, blob: &OciDescriptor) -> Result<Value, Failure> {
        let (body, _) = self.document(&format!("blobs/{}", blob.digest), "configuration").await?;
        let expected = blob.digest.clone();
        // An artifact's configuration need not be JSON, and then has no labels.
        blocking(move || digest::verify(&body[..], &expected).map(|()| json(&body).unwrap_or_default())).await
    }

    /// Downloads a blob to a file. The caller must verify its digest.
    pub async fn download(&self, blob: &OciDescriptor, path: &Path) -> Result<(), Failure> {
        retrying(|| async {
            let mut response = self.request(Method::GET, &format!("blobs/{}", blob.digest)).await?;
            let (host, mut left) = (host_of(response.url()), blob.size);
            let file = tokio::fs::File::create(path).await?;
            let mut file = BufWriter::with_capacity(256 << 10, file);
            while let Some(chunk) = response.chunk().await.map_err(|error| broken(&host, error))? {
                left = left.saturating_sub_unsigned(chunk.len() as u64);
                if left < 0 {
                    let cause = format!("the layer {} is longer than its stated {} bytes", blob.digest, blob.size);
                    return Err(Failure::lasting(cause, "push the image again"));
                }
                file.write_all(&chunk).await?;
            }
            Ok(file.flush().await?)
        })
        .await
    }

    async fn document(&self, path: &str, what: &str) -> Result<(Vec<u8>, Option<String>), Failure> {
        retrying(|| async {
            let response = self.request(Method::GET, path).await?;
            let stated = stated_digest(&response);
            Ok((read_body(response, MAX_DOCUMENT_BYTES, what).await?, stated))
        })
        .await
    }

    /// Makes a request, unless the registry has asked for a pause that is not over.
    async fn request(&self, method: Method, path: &str) -> Result<Response, Failure> {
        let (pauses, scope) = (&self.sessions.pauses, &self.keys.scope);
        if let Some((_, failure)) = pauses.get(scope).filter(|(until, _)| Instant::now() < *until) {
            return Err(failure);
        }
        self.authorized(method, path).await.inspect_err(|failure| {
            if let Kind::Retryable(seconds @ 1..) = failure.kind {
                pauses.keep(scope, (Instant::now() + Duration::from_secs(seconds).min(MAX_PAUSE), failure.clone()));
            }
        })
    }

    /// Sends a request with the cached `Authorization`. If that is refused, it tries each credential and then anonymous
    /// access.
    async fn authorized(&self, method: Method, path: &str) -> Result<Response, Failure> {
        let host = if self.image.host == DOCKER_HUB { "registry-1.docker.io" } else { &self.image.host };
        let url = self.transport.url(host, &format!("/v2/{}/{path}", self.image.repository))?;
        let send = |authorization: Option<HeaderValue>| {
            let mut request = Request::new(method.clone(), url.clone());
            request.headers_mut().extend(authorization.map(|value| (AUTHORIZATION, value)));
            if path.starts_with("blobs/") {
                *request.timeout_mut() = Some(BLOB_TIMEOUT);
            } else {
                request.headers_mut().extend(MANIFEST_TYPES.join(", ").parse().ok().map(|types| (ACCEPT, types)));
            }
            self.transport.send(request)
        };
        let remembered = self.sessions.tokens.get(&self.keys.scope);
        let mut response = send(remembered.clone()).await?;
        if remembered.is_some() && response.status() == StatusCode::FORBIDDEN {
            // A 403 has no `WWW-Authenticate` challenge. Ask again without the cached header to get a 401, which has
            // one.
            response = send(None).await?;
        }
        // Answer only the registry's own challenge. A host that it redirects to, such as blob storage, must not get the
        // credentials.
        if response.status() == StatusCode::UNAUTHORIZED && response.url().origin() == url.origin() {
            let realm = self.token_realm(&response);
            for credential in self.keys.credentials.iter().map(Some).chain([None]) {
                let authorization = match &realm {
                    Some(realm) => self.token(realm, credential).await?,
                    None => credential.and_then(basic),
                };
                let Some(authorization) = authorization else { continue };
                let attempt = send(Some(authorization.clone())).await?;
                if attempt.status().is_success() {
                    self.sessions.tokens.keep(&self.keys.scope, authorization);
                    return Ok(attempt);
                }
                // Some registries answer 404 to credentials that lack access, so keep the response but still try the
                // next credential.
                if !is_refusal(attempt.status()) {
                    response = attempt;
                }
            }
        }
        match response.status() {
            status if status.is_success() => Ok(response),
            status if is_refusal(status) => Err(self.keys.refusal.clone()),
            _ => Err(Failure::lasting(answer(response).await, "check the name, and that the image has been pushed")),
        }
    }

    /// The token server's URL from a Bearer challenge, with the service and the scope as query parameters.
    fn token_realm(&self, response: &Response) -> Option<Url> {
        let headers = response.headers().get_all(WWW_AUTHENTICATE).iter().filter_map(|header| header.to_str().ok());
        let mut challenges = headers.flat_map(|header| ChallengeParser::new(header).map_while(Result::ok));
        let challenge = challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))?;
        let parameter = |name: &str| {
            let found = challenge.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped())
        };
        let mut realm = response.url().join(&parameter("realm")?).ok()?;
        let scope = parameter("scope").unwrap_or_else(|| format!("repository:{}:pull", self.image.repository));
        let service = parameter("service").map(|service| ("service", service));
        realm.query_pairs_mut().extend_pairs(service).append_pair("scope", &scope);
        Some(realm)
    }

    /// Fetches a bearer token. Returns `None` if the token server refuses.
    async fn token(&self, realm: &Url, credential: Option<&Credential>) -> Result<Option<HeaderValue>, Failure> {
        let mut request = Request::new(Method::GET, realm.clone());
        request.headers_mut().extend(credential.and_then(basic).map(|value| (AUTHORIZATION, value)));
        if let Some(Credential::IdentityToken(token)) = credential {
            let mut form = realm.clone();
            let grant = [("grant_type", "refresh_token"), ("refresh_token", token), ("client_id", "marline")];
            form.query_pairs_mut().extend_pairs(grant);
            *request.method_mut() = Method::POST;
            request.url_mut().set_query(None);
            request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
            *request.body_mut() = form.query().map(|form| form.to_owned().into());
        }
        let response = self.transport.send(request).await?;
        if !response.status().is_success() {
            return Ok(None);
        }
        let body = read_body(response, MAX_DOCUMENT_BYTES, "token").await?;
        let body: Value = json(&body).unwrap_or_default();
        let token = ["token", "access_token"].iter().find_map(|key| body[key].as_str().filter(|text| !text.is_empty()));
        let missing = || Failure::lasting(format!("{} sent no token", host_of(realm)), "check the registry's realm");
        token.and_then(|token| sensitive(&format!("Bearer {token}"))).map(Some).ok_or_else(missing)
    }
}

fn is_refusal(status: StatusCode) -> bool {
    matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

fn stated_digest(response: &Response) -> Option<String> {
    let stated = response.headers().get("docker-content-digest")?.to_str().ok()?;
    digest::is_valid(stated).then(|| stated.to_owned())
}

fn basic(credential: &Credential) -> Option<HeaderValue> {
    let Credential::Password { user, password } = credential else { return None };
    sensitive(&format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
}

fn sensitive(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}
