//! The API server's time, by which it stamps objects and judges certificates.

use k8s_openapi::jiff::Timestamp;
use k8s_openapi::jiff::fmt::rfc2822::DateTimeParser;

use crate::Api;

impl Api {
    /// To the second. If the server does not say, it is this machine's.
    pub async fn now(&self) -> Timestamp {
        let ask = async {
            let request = http::Request::get("/version").body(Vec::new().into()).ok()?;
            date(self.client().send(request).await.ok()?.headers())
        };
        tokio::time::timeout(self.timeout, ask).await.ok().flatten().unwrap_or_else(Timestamp::now)
    }
}

fn date(headers: &http::HeaderMap) -> Option<Timestamp> {
    DateTimeParser::new().parse_timestamp(headers.get(http::header::DATE)?.as_bytes()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_is_that_of_the_date_header() {
        let read = |text: &str| date(&[(http::header::DATE, text.parse().unwrap())].into_iter().collect());
        assert_eq!(read("Sun, 06 Nov 1994 08:49:37 GMT"), Some("1994-11-06T08:49:37Z".parse().unwrap()));
        assert_eq!((read("today"), date(&http::HeaderMap::new())), (None, None));
    }
}
