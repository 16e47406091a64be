//! Why a request failed.

use std::time::Duration;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{message}")]
    Refused { code: u16, message: String },
    #[error("the API server did not answer within {}s", .0.as_secs())]
    Timeout(Duration),
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    #[error("the API server's answer cannot be read: {0}")]
    Answer(#[from] serde_json::Error),
    #[error(transparent)]
    Request(#[from] http::Error),
    #[error(transparent)]
    Parameters(#[from] kube::core::request::Error),
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Whether it says nothing about the request, so that the same one may well succeed in a moment.
    pub fn is_transient(&self) -> bool {
        self.code().is_none_or(|code| code == 429 || code >= 500)
    }

    /// An admission webhook or policy may quote the object that it refuses. For a Secret, that holds a private key.
    pub(crate) fn redacted(self) -> Self {
        const SHORTEST_KEY_LINE: usize = 40;
        let Self::Refused { code, message } = self else { return self };
        let is_base64 = |c: char| c.is_ascii_alphanumeric() || "+/=".contains(c);
        let words = message.split_inclusive(|c| !is_base64(c));
        Self::Refused {
            code,
            message: words.map(|word| if word.len() > SHORTEST_KEY_LINE { "[redacted] " } else { word }).collect(),
        }
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(status) = error else {
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
            return Self::Unreachable(causes.last().map(ToString::to_string).unwrap_or_default());
        };
        Self::Refused { code: status.code, message: status.message }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_key_is_left_out_of_a_refusal() {
        let message = format!("denied: data is {{\"tls.key\":\"{}==\"}} here", "QUJD+/9z".repeat(20));
        assert_eq!(
            Error::Refused { code: 400, message }.redacted().to_string(),
            "denied: data is {\"tls.key\":\"[redacted] } here"
        );
    }
}
