use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use offerd_model::Invalid;
use offerd_proto::{convert, v1};
use tonic::Streaming;

use crate::{Error, Gap};

/// A listing that arrives in pages. The cluster moves on between them.
pub struct Listing<T>(BoxStream<'static, Result<Page<T>, Error>>);

struct Page<T> {
    items: Vec<T>,
    gaps: Vec<Gap>,
}

impl<T> Listing<T> {
    pub(crate) fn new<WirePage: 'static, Wire: 'static>(
        pages: Streaming<WirePage>,
        unpack: fn(WirePage) -> Vec<Wire>,
    ) -> Self
    where
        T: TryFrom<Wire, Error = Invalid> + 'static,
    {
        Self::with_gaps(pages, move |page| (unpack(page), Vec::new()))
    }

    pub(crate) fn with_gaps<WirePage: 'static, Wire: 'static>(
        pages: Streaming<WirePage>,
        unpack: impl Fn(WirePage) -> (Vec<Wire>, Vec<v1::Gap>) + Send + 'static,
    ) -> Self
    where
        T: TryFrom<Wire, Error = Invalid> + 'static,
    {
        let decode = move |page: Result<WirePage, _>| {
            let (items, gaps) = unpack(page.map_err(Error::from_status)?);
            let gaps = gaps.into_iter().map(Gap::from).collect();
            Ok(Page { items: convert::each(items).map_err(Error::garbled)?, gaps })
        };
        Self(pages.map(decode).boxed())
    }

    /// Has `report` called with each gap, as the pages are read. Only a listing of events or of ended tasks
    /// has any.
    pub fn on_gap(self, mut report: impl FnMut(Gap) + Send + 'static) -> Self
    where
        T: 'static,
    {
        let report_all = move |page: &Page<T>| {
            for &gap in &page.gaps {
                report(gap);
            }
        };
        Self(self.0.inspect_ok(report_all).boxed())
    }

    /// Leaves out the items that are not `wanted`, as the pages are read.
    #[must_use]
    pub fn only(self, mut wanted: impl FnMut(&T) -> bool + Send + 'static) -> Self
    where
        T: 'static,
    {
        let choose = move |mut page: Page<T>| {
            page.items.retain(&mut wanted);
            page
        };
        Self(self.0.map_ok(choose).boxed())
    }

    /// The next page, or `None` after the last.
    pub async fn next_page(&mut self) -> Result<Option<Vec<T>>, Error> {
        while let Some(Page { items, gaps }) = self.0.try_next().await? {
            if !items.is_empty() || gaps.is_empty() {
                return Ok(Some(items));
            }
        }
        Ok(None)
    }

    /// All the rest.
    pub async fn all(self) -> Result<Vec<T>, Error> {
        self.all_with_gaps().await.map(|(items, _)| items)
    }

    /// All the rest, and what it lacks.
    pub async fn all_with_gaps(self) -> Result<(Vec<T>, Vec<Gap>), Error> {
        let add = |(mut items, mut gaps): (Vec<T>, Vec<Gap>), page: Page<T>| {
            items.extend(page.items);
            gaps.extend(page.gaps);
            std::future::ready(Ok((items, gaps)))
        };
        self.0.try_fold(Default::default(), add).await
    }
}

impl<T> std::fmt::Debug for Listing<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Listing").finish_non_exhaustive()
    }
}
