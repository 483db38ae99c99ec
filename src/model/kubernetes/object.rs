//! What becomes of an object that could be read only in part.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::daemon_set::PodTemplate;
use super::pod::Pod;
use super::service::{Namespace, Service};

/// An object that may be listed or watched.
pub trait Object: DeserializeOwned {
    /// Marks it as lacking a field, such as its labels, so that nobody takes that field for empty.
    /// `None` if it is then of no use, which fails its list.
    fn partial(self) -> Option<Self>;
}

impl<T: Object + Clone> Object for Arc<T> {
    fn partial(self) -> Option<Self> {
        Self::unwrap_or_clone(self).partial().map(Self::new)
    }
}

impl Object for Pod {
    fn partial(self) -> Option<Self> {
        (!self.uid.is_empty() && !self.name.name.is_empty()).then(|| self.stripped())
    }
}

impl Object for PodTemplate {
    fn partial(self) -> Option<Self> {
        None
    }
}

impl Object for Service {
    fn partial(self) -> Option<Self> {
        let (annotations, spec) = Default::default();
        (!self.name.is_empty()).then_some(Self { is_partial: true, annotations, spec, ..self })
    }
}

/// Without its labels its default is neither true nor false, which leaves its pods to the controller.
impl Object for Namespace {
    fn partial(self) -> Option<Self> {
        (!self.name.is_empty()).then_some(self)
    }
}
