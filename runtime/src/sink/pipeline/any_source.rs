//! A source without its types, which one follower after another can read.

use std::marker::PhantomData;
use std::mem::take;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::Mutex;

use crate::sink::fold::folder::Folder;
use crate::sink::follower::source::{Page, Source};

type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone)]
pub(in crate::sink) struct AnySource {
    source: Arc<Mutex<dyn Untyped>>,
    folder: Option<Arc<Folder>>,
    must_forget: bool,
}

pub(in crate::sink) struct Failure {
    cause: Cause,
    is_permanent: bool,
}

trait Untyped: Send {
    fn read<'a>(&'a mut self, after: Option<&'a str>, forgets: bool) -> BoxFuture<'a, Result<Page<()>, Failure>>;
}

struct Typed<S, T>(S, PhantomData<fn() -> T>);

impl<S: Source<T>, T> Untyped for Typed<S, T> {
    fn read<'a>(&'a mut self, after: Option<&'a str>, forgets: bool) -> BoxFuture<'a, Result<Page<()>, Failure>> {
        let source = &mut self.0;
        if forgets {
            source.forget();
        }
        let read = async move {
            let outcome = source.read(after).await;
            outcome
                .map(Page::cast)
                .map_err(|error| Failure { is_permanent: source.is_permanent(&error), cause: error.into() })
        };
        read.boxed()
    }
}

impl AnySource {
    pub(super) fn new<T: 'static>(source: impl Source<T>) -> Self {
        let folder = source.__folder().map(Arc::new);
        Self { source: Arc::new(Mutex::new(Typed(source, PhantomData))), folder, must_forget: false }
    }

    pub(in crate::sink) fn is_fold(&self) -> bool {
        self.folder.is_some()
    }
}

impl Source<()> for AnySource {
    type Error = Failure;

    async fn read(&mut self, after: Option<&str>) -> Result<Page<()>, Failure> {
        self.source.lock().await.read(after, take(&mut self.must_forget)).await
    }

    fn is_permanent(&self, failure: &Failure) -> bool {
        failure.is_permanent
    }

    fn forget(&mut self) {
        self.must_forget = true;
    }

    fn __folder(&self) -> Option<Folder> {
        self.folder.as_deref().map(Folder::fork)
    }
}

impl From<Failure> for Cause {
    fn from(failure: Failure) -> Self {
        failure.cause
    }
}
