//! What is known of the journal's Secret, and whether a write to it is due.

use super::format::Document;
use super::pacing::{Difference, Pacing};
use crate::kubernetes::{Secret, SecretHead, SecretName};
use crate::model::kubernetes::{KubeError, Refusal};
use crate::model::{Condition, Reason};

enum Content {
    Journal(Document),
    /// With words that complete "the journal ...".
    Unreadable(String),
    Foreign,
}

pub struct Stored {
    pub name: SecretName,
    /// `None` if there is no Secret.
    pub head: Option<SecretHead>,
    /// `None` until it has been read.
    content: Option<Content>,
    /// This pod has shown that it may save. One that may not must stop the rollout.
    pub is_proven: bool,
    pub pacing: Pacing,
    pub read_error: Option<KubeError>,
    pub save_error: Option<KubeError>,
    pub owner_error: Option<KubeError>,
}

impl Stored {
    pub fn new(name: SecretName) -> Self {
        let (head, content, is_proven, pacing, read_error, save_error, owner_error) = Default::default();
        Self { name, head, content, is_proven, pacing, read_error, save_error, owner_error }
    }

    /// Returns whether it is news, which the echo of our own save is not.
    pub fn saw(&mut self, secret: Option<Secret>) -> bool {
        if self.head.is_some() && self.head.as_ref() == secret.as_ref().map(|secret| &secret.head) {
            return false;
        }
        self.content = None; // so that there are never two in memory
        self.content = Some(match secret.as_ref().map(|secret| &secret.content) {
            None => Content::Journal(Document::default()),
            Some(Some(json)) => Document::decode(json).map_or_else(Content::Unreadable, Content::Journal),
            Some(None) => Content::Foreign,
        });
        self.head = secret.map(|secret| secret.head);
        true
    }

    pub fn has_saved(&mut self, head: SecretHead, document: Document) {
        (self.head, self.content, self.is_proven) = (Some(head), Some(Content::Journal(document)), true);
    }

    pub fn document(&self) -> Option<&Document> {
        match &self.content {
            Some(Content::Journal(document)) => Some(document),
            _ => None,
        }
    }

    pub fn is_saved(&self, to_save: &Document) -> bool {
        self.head.is_some() && self.is_proven && self.document() == Some(to_save)
    }

    pub fn difference(&self, to_save: &Document) -> Difference {
        let lacks_owner = self.owner_error.is_some() && !self.pacing.departing;
        match self.document() {
            None => Difference::None,
            Some(_) if self.is_saved(to_save) && !lacks_owner => Difference::None,
            Some(stored)
                if stored != to_save
                    && stored.equals_but_for_health(to_save)
                    && self.is_proven
                    && !lacks_owner =>
            {
                Difference::OnlyHealth
            }
            Some(_) => Difference::More,
        }
    }

    pub fn lacks_permission(&self) -> bool {
        self.read_error.iter().chain(&self.save_error).any(KubeError::is_forbidden)
    }

    pub fn conditions(&self) -> impl Iterator<Item = Condition> {
        let unusable = |cause: &str| {
            let message =
                format!("the journal {} {cause}; nothing is restored, and nothing saved", self.name);
            Condition::new(Reason::JournalError, message)
        };
        let content = match &self.content {
            Some(Content::Unreadable(cause)) => Some(unusable(cause)),
            Some(Content::Foreign) => Some(
                unusable("is some other Secret").next("Give --journal-namespace a namespace of its own."),
            ),
            _ => None,
        };
        let troubles = [&self.read_error, &self.save_error, &self.owner_error];
        troubles.into_iter().flatten().map(|error| self.describe(error)).chain(content)
    }

    fn describe(&self, error: &KubeError) -> Condition {
        match error.code {
            // The server was reached, and objects: the namespace or the Node is missing, say.
            Some(400 | 403 | 404 | 409 | 413 | 422) if !error.is_forbidden() => {
                let message = format!("the journal {}: {}", self.name, error.condition().message);
                let hint = "Create the namespace or the Node if the message names one. Otherwise find the admission rule or the writer in the way.";
                let hint = error.refusal.map_or(hint, Refusal::hint);
                Condition::new(Reason::JournalError, message).about(error.access.verb).next(hint)
            }
            _ => error.condition(),
        }
    }
}
