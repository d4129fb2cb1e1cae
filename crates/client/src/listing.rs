use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use offerd_model::Invalid;
use offerd_proto::convert;
use tonic::Streaming;

use crate::Error;

/// A listing that arrives in pages. The cluster moves on between them.
pub struct Listing<T>(BoxStream<'static, Result<Vec<T>, Error>>);

impl<T> Listing<T> {
    pub(crate) fn new<Page: 'static, Wire: 'static>(
        pages: Streaming<Page>,
        unpack: fn(Page) -> Vec<Wire>,
    ) -> Self
    where
        T: TryFrom<Wire, Error = Invalid> + 'static,
    {
        let decode = move |page: Result<Page, _>| {
            convert::each(unpack(page.map_err(Error::from_status)?)).map_err(Error::garbled)
        };
        Self(pages.map(decode).boxed())
    }

    /// The next page, or `None` after the last.
    pub async fn next_page(&mut self) -> Result<Option<Vec<T>>, Error> {
        self.0.try_next().await
    }

    /// All the rest.
    pub async fn all(self) -> Result<Vec<T>, Error> {
        self.0.try_concat().await
    }
}

impl<T> std::fmt::Debug for Listing<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Listing").finish_non_exhaustive()
    }
}
