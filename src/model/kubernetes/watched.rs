//! The objects of one watch, and how far they can be trusted.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::error::KubeError;
use super::service::{Namespace, Service};

pub enum Change<T> {
    /// Every object. `Watching` or `Failed` follows.
    Listed(Vec<T>),
    /// Changes are arriving.
    Watching,
    Applied(T),
    Deleted(T),
    Failed(KubeError),
}

pub trait Named {
    fn name(&self) -> &str;
}

impl Named for Service {
    fn name(&self) -> &str {
        &self.name
    }
}

impl Named for Namespace {
    fn name(&self) -> &str {
        &self.name
    }
}

/// The objects of one watch.
#[derive(Debug)]
pub struct Watched<T> {
    /// `None` until a full list has been read.
    pub by_name: Option<Arc<BTreeMap<String, T>>>,
    pub watching: bool,
    pub error: Option<KubeError>,
}

impl<T> Default for Watched<T> {
    fn default() -> Self {
        Self { by_name: None, watching: false, error: None }
    }
}

impl<T> Clone for Watched<T> {
    fn clone(&self) -> Self {
        Self { by_name: self.by_name.clone(), watching: self.watching, error: self.error.clone() }
    }
}

impl<T: Named + Clone + PartialEq> Watched<T> {
    /// Only while changes are arriving.
    pub fn current(&self) -> Option<&BTreeMap<String, T>> {
        self.by_name.as_deref().filter(|_| self.watching)
    }

    /// Returns whether anything changed.
    pub fn apply(&mut self, change: Change<T>) -> bool {
        match (change, &mut self.by_name) {
            (Change::Listed(all), _) => {
                self.by_name = Some(Arc::new(all.into_iter().map(|one| (one.name().into(), one)).collect()));
                self.watching = false;
            }
            (Change::Watching, _) if !self.watching => (self.watching, self.error) = (true, None),
            (Change::Failed(error), _) => (self.watching, self.error) = (false, Some(error)),
            (Change::Applied(one), Some(all)) if all.get(one.name()) != Some(&one) => {
                Arc::make_mut(all).insert(one.name().into(), one);
            }
            (Change::Deleted(one), Some(all)) => drop(Arc::make_mut(all).remove(one.name())),
            _ => return false,
        }
        true
    }
}
