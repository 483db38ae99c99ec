//! Which namespaces may have which service names registered.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

use wildmatch::WildMatch;

use crate::util::parse;
use crate::util::text::{items, quoted};

/// The rules of one `--allow` value.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules(Vec<(WildMatch, WildMatch)>);

impl Rules {
    /// `NAMESPACE=SERVICE`, or a comma list of those.
    pub fn parse(text: &str) -> Result<Self, String> {
        let glob = |text: &str| {
            let text = text.trim();
            let usable =
                !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.*?".contains(c));
            usable.then(|| WildMatch::new(&text.to_ascii_lowercase()))
        };
        let rule = |item: &str| {
            item.split_once('=')
                .and_then(|(namespace, service)| glob(namespace).zip(glob(service)))
                .ok_or_else(|| format!("{} is not NAMESPACE=SERVICE, such as shop=web-*", quoted(item)))
        };
        let rules: Vec<_> = items(text).map(rule).collect::<Result<_, _>>()?;
        // An empty list would silently allow everything.
        if rules.is_empty() { Err("expected NAMESPACE=SERVICE".into()) } else { Ok(Self(rules)) }
    }

    /// The same, on any number of lines. A `#` begins a comment.
    pub fn of_file(text: &str) -> Result<Self, String> {
        let lines = text.trim_start_matches('\u{feff}').lines().filter_map(|line| line.split('#').next());
        Self::parse(&Vec::from_iter(lines).join(","))
    }
}

impl fmt::Display for Rules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &Vec::from_iter(self.0.iter().map(|(namespace, name)| format!("{namespace}={name}"))).join(","),
        )
    }
}

// Not a doc comment, which clap would show as help.
#[derive(Debug, clap::Args)]
pub struct AllowFlags {
    /// Let these namespaces register these names; repeatable, with * and ? [default: all]
    #[arg(long, env = "TENDER_ALLOW", value_name = "NAMESPACE=SERVICE", value_parser = Rules::parse)]
    allow: Vec<Rules>,

    /// More such rules, one to a line. The sidecar reads them again when they change
    #[arg(long, env = "TENDER_ALLOW_FILE", value_name = "FILE", value_parser = parse::path)]
    pub allow_file: Option<PathBuf>,
}

impl AllowFlags {
    /// A file that has never been read allows nothing.
    pub fn with(&self, of_file: Option<&Rules>) -> Allow {
        let unread = self.allow_file.as_ref().map(|_| Rules::default());
        Allow::new(self.allow.iter().chain(of_file.or(unread.as_ref())))
    }
}

/// Why a namespace may not register a name.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Denial {
    #[error("the name \"consul\" belongs to the Consul servers")]
    ServersName,
    /// Both names are quoted for display.
    #[error("--allow does not let namespace {namespace} register {service}")]
    NoRule { namespace: String, service: String },
}

impl Denial {
    /// The operator's next step, if a rule would help.
    pub fn hint(&self) -> Option<&'static str> {
        let hint = "Add an --allow rule for that namespace and name (tender.allow in the chart), or use a name that a rule permits.";
        matches!(self, Self::NoRule { .. }).then_some(hint)
    }
}

/// With no list of rules, everything but the servers' own name is allowed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Allow {
    lists: Vec<Rules>,
    /// Namespaces, each with a name, that pass whatever the rules say.
    pub spared: BTreeSet<(String, String)>,
}

impl Allow {
    pub fn new<'a>(lists: impl IntoIterator<Item = &'a Rules>) -> Self {
        Self { lists: lists.into_iter().cloned().collect(), spared: BTreeSet::new() }
    }

    /// Ignores case, as Consul's DNS and catalog do.
    pub fn check(&self, namespace: &str, service: &str) -> Result<(), Denial> {
        let (name, mut rules) = (service.to_ascii_lowercase(), self.lists.iter().flat_map(|list| &list.0));
        if name == "consul" {
            Err(Denial::ServersName)
        } else if self.lists.is_empty()
            || rules.any(|(n, s)| n.matches(namespace) && s.matches(&name))
            || self.spared.contains(&(namespace.into(), service.into()))
        {
            Ok(())
        } else {
            Err(Denial::NoRule { namespace: quoted(namespace), service: quoted(service) })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_match_namespace_and_name_together() {
        let allow = Allow::new(&[Rules::parse(" shop = Web-* ,\nteam-?=db,").unwrap()]);
        assert!(allow.check("shop", "WEB-1").is_ok());
        assert!(allow.check("team-a", "db").is_ok());
        assert!(allow.check("shop", "db").is_err());
        assert!(allow.check("team-ab", "db").is_err());
    }

    #[test]
    fn consul_is_never_allowed() {
        assert!(Allow::default().check("any", "web").is_ok());
        assert!(Allow::default().check("any", "Consul").is_err());
        assert!(Allow::new(&[Rules::parse("*=*").unwrap()]).check("any", "consul").is_err());
    }

    #[test]
    fn a_file_is_read_as_people_save_it() {
        let saved = "\u{feff}# The shop, and its db\r\nshop = Web-*  # theirs\r\n\r\nteam-?=db,";
        assert_eq!(Rules::of_file(saved).unwrap().to_string(), "shop=web-*,team-?=db");
        assert!(Rules::of_file("# all are gone\n").is_err());
    }

    #[test]
    fn half_a_rule_is_refused() {
        for text in ["shop", "shop=", "=web", ",", "a=b c=d"] {
            assert!(Rules::parse(text).is_err(), "{text}");
        }
    }
}
