//! A list that may be too long to hold at once.

use kube::core::params::ListParams;
use serde_json::value::RawValue;

use crate::{Api, Error};

pub struct Pages<'a> {
    api: &'a Api,
    path: String,
    /// `None` after the last page.
    params: Option<ListParams>,
}

impl Api {
    /// Nothing is asked for until [`Pages::next`].
    pub fn pages(&self, path: &str, params: ListParams) -> Pages<'_> {
        Pages { api: self, path: path.into(), params: Some(params) }
    }
}

impl Pages<'_> {
    /// The items of the next page, if there is one.
    pub async fn next(&mut self) -> Result<Option<Vec<Box<RawValue>>>, Error> {
        let Some(params) = &self.params else { return Ok(None) };
        let page = self.api.page(&self.path, params).await?;
        self.params = page.next().map(|token| params.clone().continue_token(&token));
        Ok(Some(page.items))
    }
}
