//! Why a call to Consul failed, sorted into the few kinds that decisions tell apart.

use std::fmt;

use crate::model::condition::{Condition, Reason};
use crate::util::text::excerpt;

pub type Result<T, E = ConsulError> = std::result::Result<T, E>;

/// What Consul says in an error's text, since it answers most errors with 500 and has no codes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phrase {
    NoLeader,
    NoServers,
    UnknownToken,
    AclsAreOff,
    /// To register a proxy, the agent asks a server for its central configuration.
    NoServiceDefaults,
    /// The agent has passed the call on, and no server has answered.
    RpcFailed,
    GossipShutDown,
    JoinFailed,
    StaleIndex,
    /// Only an agent that decodes a path twice says this, of a lone `%`.
    BadEscape,
}

impl Phrase {
    /// In lower case, since Consul 1.16 writes "Failed to join" and 2.0 "failed to join". All were read in the
    /// source of 1.16.4, but for `BadEscape`, which is from 1.12.0.
    fn texts(self) -> &'static [&'static str] {
        match self {
            Self::NoLeader => &[
                "no cluster leader",
                "leadership lost",
                "is not the leader",
                "raft leader not found",
                "not ready to serve consistent reads",
            ],
            Self::NoServers => &["no known consul servers"],
            Self::UnknownToken => &["acl not found"],
            Self::AclsAreOff => &["acl support disabled"],
            Self::NoServiceDefaults => &["could not retrieve initial service_defaults"],
            Self::RpcFailed => &["rpc error getting client"],
            Self::GossipShutDown => &["after leave or shutdown"],
            Self::JoinFailed => &["failed to join"],
            Self::StaleIndex => &["index is stale"],
            Self::BadEscape => &["unescaping"],
        }
    }

    pub fn is_in(self, text: &str) -> bool {
        let text = text.to_ascii_lowercase();
        self.texts().iter().any(|phrase| text.contains(phrase))
    }
}

/// Why a connection failed, where a decision depends on that.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ConnectionFault {
    /// Nothing listens, so asking again soon burdens nobody.
    ClosedPort,
    /// The peer's certificate is from no CA that we trust.
    UnknownIssuer,
    /// One side refuses the other's certificate for another cause.
    Certificate,
    /// The handshake failed otherwise, as when the peer speaks plain HTTP.
    Handshake,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorKind {
    /// No connection, or it broke during a read.
    Unreachable,
    /// The connection broke during a write. A live agent does that by panicking: see `Action::SyncAgent`.
    Dropped,
    /// This one write needs something that is not there yet, and others may still work.
    Deferred,
    TimedOut,
    Forbidden,
    NotFound,
    NoLeader,
    NoServers,
    /// Consul asks for less traffic.
    Overloaded,
    /// Consul objects to the request itself.
    Refused,
    /// A compare-and-swap found the entry changed.
    Conflict,
    Failed,
}

impl ErrorKind {
    /// Consul gives most errors as 500, so the text decides.
    pub fn of_reply(status: u16, body: &str) -> Self {
        match status {
            401 | 403 => Self::Forbidden,
            // The operating system's own "permission denied" is in lower case, and is no fault of our token.
            409 | 500 if body.contains("Permission denied") || Phrase::UnknownToken.is_in(body) => {
                Self::Forbidden
            }
            404 => Self::NotFound,
            409 => Self::Conflict,
            _ if Phrase::NoServiceDefaults.is_in(body) => Self::Deferred,
            _ if Phrase::NoLeader.is_in(body) => Self::NoLeader,
            _ if Phrase::NoServers.is_in(body) => Self::NoServers,
            429 | 503 => Self::Overloaded,
            400..=499 => Self::Refused,
            _ => Self::Failed,
        }
    }

    /// Whether the next call would fail too, whatever it is about.
    pub fn is_general(self) -> bool {
        matches!(
            self,
            Self::Unreachable | Self::TimedOut | Self::NoLeader | Self::NoServers | Self::Overloaded
        )
    }

    /// Whether the same call should work later, so that failing often is no refusal.
    pub fn is_temporary(self) -> bool {
        self.is_general() || matches!(self, Self::Dropped | Self::Deferred)
    }
}

/// What a call is for, and the ACL rule that it needs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Purpose {
    pub what: &'static str,
    pub needs: &'static str,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ConsulError {
    pub kind: ErrorKind,
    pub purpose: Purpose,
    pub fault: Option<ConnectionFault>,
    pub detail: String,
}

impl ConsulError {
    pub fn new(kind: ErrorKind, purpose: Purpose, detail: &str) -> Self {
        Self { kind, purpose, fault: None, detail: excerpt(detail, 300) }
    }

    pub fn says(&self, phrase: Phrase) -> bool {
        phrase.is_in(&self.detail)
    }

    /// Whether a certificate was refused. The agent is there, since it took part in the handshake.
    pub fn is_tls(&self) -> bool {
        self.kind == ErrorKind::Unreachable
            && matches!(self.fault, Some(ConnectionFault::UnknownIssuer | ConnectionFault::Certificate))
    }

    /// Whether a join failed because this very ID is in use. Two other members' conflict fails it too.
    pub fn is_conflict_over(&self, id: &str) -> bool {
        self.detail.contains(&format!("conflicting node ID '{id}'"))
    }

    pub fn is_unknown_token(&self) -> bool {
        self.kind == ErrorKind::Forbidden && self.says(Phrase::UnknownToken)
    }

    fn is_about_rpc(&self) -> bool {
        self.says(Phrase::RpcFailed) || self.kind == ErrorKind::TimedOut && self.purpose == READ_CATALOG
    }

    pub fn condition(&self) -> Condition {
        match self.kind {
            _ if self.is_unknown_token() => Condition::new(
                Reason::Forbidden,
                "Consul does not know our token: it is wrong, revoked or expired",
            )
            .about("token")
            .next("Put a token that exists into the sidecar's token file or Secret. One from an auth method is replaced by itself."),
            ErrorKind::Forbidden => forbidden(self.purpose, &self.detail),
            ErrorKind::NoLeader => Condition::new(Reason::NoLeader, "the Consul servers have no leader"),
            ErrorKind::NoServers => Condition::new(Reason::NoServers, "the agent knows no live server"),
            ErrorKind::Dropped => {
                let cause = "unless the agent is exiting, it hangs up on an ID that it has yet to delete from the \
                             catalog, for which it needs a leader, its node's name and a working token of its own";
                Condition::new(Reason::ConsulError, format!("{self}; {cause}")).about(self.purpose.what)
            }
            _ if self.is_about_rpc() => Condition::new(Reason::ConsulError, self.to_string())
                .about(self.purpose.what)
                .next("Check that this node reaches the servers' RPC port, which is 8300 by default."),
            _ => Condition::new(Reason::ConsulError, self.to_string()).about(self.purpose.what),
        }
    }
}

pub fn forbidden(Purpose { what, needs }: Purpose, evidence: &str) -> Condition {
    // From 1.12 Consul names what is missing, and a later version may ask for more than we know of: 2.0 wants
    // `mesh:write` for a proxy with an `envoy_*_json` key.
    let named = evidence.split_once("lacks permission '").and_then(|(_, rest)| rest.split_once('\''));
    let needs = named.map(|(named, _)| named).filter(|named| !needs.contains(named)).unwrap_or(needs);
    Condition::new(
        Reason::Forbidden,
        format!("Consul does not let us {what}: the token needs {needs} ({evidence})"),
    )
    .about(needs)
}

impl fmt::Display for ConsulError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {}: {}", self.purpose.what, self.detail)
    }
}

pub const LOG_IN: Purpose = Purpose { what: "log in", needs: "a binding rule" };
pub const READ_SERVICES: Purpose = Purpose { what: "read the agent's services", needs: "service:read" };
pub const READ_MEMBERS: Purpose = Purpose { what: "read the gossip members", needs: "node:read" };

pub const READ_CATALOG: Purpose = Purpose { what: "read this node's catalog entry", needs: "node:read" };

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conflict_between_two_other_members_is_not_ours() {
        let text = "Failed to join 127.0.0.1: Member 'b' has conflicting node ID 'x' with member 'a'";
        let error = ConsulError::new(ErrorKind::Failed, READ_MEMBERS, text);
        assert!(error.is_conflict_over("x") && !error.is_conflict_over("y"));
    }

    #[test]
    fn a_permission_that_we_do_not_know_of_is_named() {
        let purpose = Purpose { what: "register a service", needs: "service:write" };
        let message = |text| ConsulError::new(ErrorKind::Forbidden, purpose, text).condition().message;
        let denied = "Permission denied: token with AccessorID 'a' lacks permission 'mesh:write'";
        assert!(message(denied).contains("the token needs mesh:write ("));
        assert!(message("Permission denied").contains("the token needs service:write ("));
    }

    #[test]
    fn the_text_decides_where_the_status_does_not() {
        assert_eq!(ErrorKind::of_reply(500, "rpc error making call: No cluster leader"), ErrorKind::NoLeader);
        assert_eq!(
            ErrorKind::of_reply(409, r#"{"Errors":[{"What":"Permission denied"}]}"#),
            ErrorKind::Forbidden
        );
        assert_eq!(
            ErrorKind::of_reply(409, r#"{"Errors":[{"What":"index is stale"}]}"#),
            ErrorKind::Conflict
        );
        assert_eq!(ErrorKind::of_reply(503, "rate limit exceeded"), ErrorKind::Overloaded);
        assert_eq!(ErrorKind::of_reply(400, "Invalid Service Meta"), ErrorKind::Refused);
    }
}
