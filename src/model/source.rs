//! Where the sidecar learns of services, and how much of each source it has been able to read.

use std::collections::BTreeMap;

/// In the order in which a starting pod names them as what it waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// Services that applications have registered by themselves, from the agent's files or the journal.
    SelfRegistered,
    KubernetesService,
    Mesh,
    Annotation,
}

impl Source {
    /// As `/status` shows it.
    pub fn name(self) -> &'static str {
        match self {
            Self::SelfRegistered => "journal",
            Self::KubernetesService => "service",
            Self::Mesh => "mesh",
            Self::Annotation => "annotation",
        }
    }

    /// What must be read to know this source's services.
    pub fn needs(self) -> &'static str {
        match self {
            Self::SelfRegistered => "this node's pods and journal",
            Self::KubernetesService | Self::Mesh => "this node's pods and their Services",
            Self::Annotation => "the list of this node's pods",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum View {
    #[default]
    Complete,
    /// Read in full, but a permission is missing, such as the one to save the journal.
    Restricted,
    /// Not read in full, or no longer kept current.
    Unread,
    /// Unread, and a permission is missing.
    Forbidden,
}

impl View {
    pub fn of(is_complete: bool, lacks_permission: bool) -> Self {
        match (is_complete, lacks_permission) {
            (true, false) => Self::Complete,
            (true, true) => Self::Restricted,
            (false, false) => Self::Unread,
            (false, true) => Self::Forbidden,
        }
    }

    fn is_complete(self) -> bool {
        matches!(self, Self::Complete | Self::Restricted)
    }

    fn lacks_permission(self) -> bool {
        matches!(self, Self::Restricted | Self::Forbidden)
    }
}

/// The view of each source that is on.
#[derive(Clone, Debug, Default)]
pub struct Views(BTreeMap<Source, View>);

impl Views {
    /// A source keeps the worst of all that is noted for it.
    pub fn note(&mut self, source: Source, view: View) {
        let known = self.0.entry(source).or_default();
        let lacks_permission = known.lacks_permission() || view.lacks_permission();
        *known = View::of(known.is_complete() && view.is_complete(), lacks_permission);
    }

    /// The first source that may want services which we do not know of. Before any plan, that is the pods.
    pub fn first_unread(&self) -> Option<Source> {
        let unread = self.0.iter().find(|(_, view)| !view.is_complete()).map(|(source, _)| *source);
        unread.or(self.0.is_empty().then_some(Source::Annotation))
    }

    pub fn lacks_permission(&self) -> bool {
        self.0.values().any(|view| view.lacks_permission())
    }
}
