//! A list that may be too long to hold at once.

use kube::core::params::ListParams;
use serde_json::value::RawValue;

use crate::api::Page;
use crate::{Api, Error};

pub struct Pages<'a> {
    api: &'a Api,
    path: String,
    /// `None` after the last page.
    params: Option<ListParams>,
    is_metadata_enough: bool,
}

impl Api {
    /// Nothing is asked for until [`Pages::next`].
    pub fn pages(&self, path: &str, params: ListParams) -> Pages<'_> {
        Pages { api: self, path: path.into(), params: Some(params), is_metadata_enough: false }
    }
}

impl Pages<'_> {
    /// The items then have nothing but their `metadata`.
    pub fn of_metadata(self) -> Self {
        Self { is_metadata_enough: true, ..self }
    }

    /// The items of the next page, if there is one.
    pub async fn next(&mut self) -> Result<Option<Vec<Box<RawValue>>>, Error> {
        let Some(params) = &self.params else { return Ok(None) };
        let list = kube::core::Request::new(&self.path);
        let request = if self.is_metadata_enough { list.list_metadata(params) } else { list.list(params) };
        let page: Page = serde_json::from_str(&self.api.exchange(request?).await?.0)?;
        self.params = page.next().map(|token| params.clone().continue_token(&token));
        Ok(Some(page.items))
    }
}
