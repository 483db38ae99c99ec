//! Parsers that take settings as people type them.

use std::ffi::OsStr;
use std::marker::PhantomData;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use clap::builder::{EnumValueParser, PossibleValue, TypedValueParser};

use super::text::{items, quoted, some_of};

pub fn boolean(text: &str) -> Result<bool, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Ok(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Ok(false),
        _ => Err("expected true or false".into()),
    }
}

/// `10s`, `1m30s`, `500ms`, or a bare number of seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    duration_within(text, 1)
}

/// For a wait that may take as long as a rollout.
pub fn long_duration(text: &str) -> Result<Duration, String> {
    duration_within(text, 24)
}

fn duration_within(text: &str, hours: u64) -> Result<Duration, String> {
    let text = text.trim().to_ascii_lowercase();
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text.parse::<jiff::SignedDuration>().ok().and_then(|signed| signed.try_into().ok()),
    };
    let parsed = parsed.filter(|duration| *duration <= Duration::from_hours(hours));
    parsed.ok_or_else(|| format!("expected a duration of 0 to {hours}h, such as 10s"))
}

pub fn ip(text: &str) -> Result<IpAddr, String> {
    text.trim().trim_matches(['[', ']']).parse().map_err(|_| "expected an IP address".into())
}

pub fn port(text: &str) -> Result<u16, String> {
    text.trim().parse().ok().filter(|port| *port > 0).ok_or_else(|| "expected a port from 1 to 65535".into())
}

pub fn path(text: &str) -> Result<PathBuf, String> {
    match text.trim() {
        "" => Err("expected a path".into()),
        text => std::path::absolute(text).map_err(|error| error.to_string()),
    }
}

/// `-` stands for standard input.
pub fn path_or_stdin(text: &str) -> Result<PathBuf, String> {
    if text.trim() == "-" { Ok("-".into()) } else { path(text) }
}

/// A name in Consul, where case matters.
pub fn word(text: &str) -> Result<String, String> {
    let word = text.trim();
    let usable = (1..=256).contains(&word.len())
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if usable { Ok(word.into()) } else { Err("expected letters, digits, '-', '_' and '.'".into()) }
}

/// A Kubernetes object's name. It goes into selectors and URLs, so nothing else may pass.
pub fn name(text: &str) -> Result<String, String> {
    let name = text.trim().to_ascii_lowercase();
    let usable = name.len() <= 253
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
    if usable { Ok(name) } else { Err("expected a Kubernetes name: letters, digits, '-' and '.'".into()) }
}

pub fn namespace_or_all(item: &str) -> Result<String, String> {
    match item {
        "*" => Ok(item.into()),
        _ => name(item).map_err(|_| format!("{} is neither a namespace's name nor *", quoted(item))),
    }
}

/// As in consul-k8s, `*` means all only in the list of those allowed.
pub fn lists_cover(allowed: &[List<String>], denied: &[List<String>], namespace: &str) -> bool {
    !all(denied).any(|listed| listed == namespace)
        && all(allowed).any(|listed| listed == namespace || listed == "*")
}

/// `8590`, `:8590`, `127.0.0.1:8590`, `[::1]:8590`, `http://localhost:8590/`.
pub fn listen(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim().to_ascii_lowercase();
    let text = text.trim_start_matches("http://").trim_end_matches('/');
    let (host, number) = text.rsplit_once(':').unwrap_or(("", text));
    let host = match host {
        "" | "*" => Ok(Ipv6Addr::UNSPECIFIED.into()),
        "localhost" => Ok(Ipv4Addr::LOCALHOST.into()),
        host => ip(host),
    };
    let address = host.ok().zip(number.parse::<u16>().ok());
    address.map(SocketAddr::from).ok_or_else(|| "expected PORT or IP:PORT".into())
}

/// The items of one value of a flag. Flags that take lists can be repeated too: see [`all`].
#[derive(Clone, Debug)]
pub struct List<T>(pub Vec<T>);

/// A parser of a comma list. Unlike clap's own, it takes spaces, line breaks and a trailing comma.
pub fn list<T>(item: fn(&str) -> Result<T, String>) -> impl Fn(&str) -> Result<List<T>, String> + Clone {
    move |text| items(text).map(item).collect::<Result<_, _>>().map(List)
}

pub fn all<T>(lists: &[List<T>]) -> impl Iterator<Item = &T> {
    lists.iter().flat_map(|list| &list.0)
}

/// Spaces separate them too.
pub fn hosts(text: &str) -> Result<List<String>, String> {
    let host = |item: &str| {
        let bare = item.split_once("://").map_or(item, |(_, rest)| rest).trim_end_matches('/');
        match ip(bare) {
            Ok(IpAddr::V6(ip)) => Ok(format!("[{ip}]")),
            _ if bare.contains(':') => Err(format!(
                "{} has a port; give the host alone, and the port with --consul-servers-gossip-port",
                quoted(item)
            )),
            _ => name(bare).map_err(|_| format!("{} is not a host name", quoted(item))),
        }
    };
    list(host)(&text.replace(char::is_whitespace, ","))
}

/// An item of a list, from a fixed set.
pub fn keyword<E: ValueEnum>(item: &str) -> Result<E, String> {
    E::from_str(item, true).map_err(|_| {
        let known = E::value_variants().iter().filter_map(E::to_possible_value);
        format!("{} is not one of {}", quoted(item), some_of(known.map(|value| value.get_name().to_owned())))
    })
}

/// The starts of service names. A trailing `*`, as `--allow` would have it, means the same.
pub fn prefixes(text: &str) -> Result<List<String>, String> {
    let prefixes = list(|item| word(item.trim_end_matches('*')))(text)?;
    if prefixes.0.is_empty() { Err("expected the start of a service name".into()) } else { Ok(prefixes) }
}

/// One word from a fixed set, in any case and with spaces around it.
#[derive(Clone)]
pub struct Choice<E>(PhantomData<E>);

pub fn choice<E>() -> Choice<E> {
    Choice(PhantomData)
}

impl<E: ValueEnum + Send + Sync + 'static> TypedValueParser for Choice<E> {
    type Value = E;

    fn parse_ref(
        &self,
        command: &clap::Command,
        arg: Option<&clap::Arg>,
        text: &OsStr,
    ) -> Result<E, clap::Error> {
        let word = text.to_string_lossy().trim().to_ascii_lowercase();
        EnumValueParser::new().parse_ref(command, arg, word.as_ref())
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(E::value_variants().iter().filter_map(E::to_possible_value)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations() {
        for text in ["10", "10s", " 10 s\n", "10S", "10.0", "10000ms", "10 seconds"] {
            assert_eq!(duration(text), Ok(Duration::from_secs(10)), "{text}");
        }
        assert_eq!(duration("1m30s"), Ok(Duration::from_secs(90)));
        for text in ["", "-1", "-1s", "nan", "inf", "2h", "soon", "1e99"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn listen_addresses() {
        for (text, clean) in [
            ("8590", "[::]:8590"),
            (" :8590\n", "[::]:8590"),
            ("http://localhost:1/", "127.0.0.1:1"),
            ("[::1]:2", "[::1]:2"),
            ("0.0.0.0:3", "0.0.0.0:3"),
        ] {
            assert_eq!(listen(text).unwrap().to_string(), clean);
        }
        assert!(listen("127.0.0.1").is_err());
        assert!(listen("70000").is_err());
    }

    #[test]
    fn server_hosts() {
        assert_eq!(
            hosts("https://A.example/, 192.0.2.1 ::1,\n").unwrap().0,
            ["a.example", "192.0.2.1", "[::1]"]
        );
        assert!(hosts("a.example:8301").unwrap_err().contains("--consul-servers-gossip-port"));
    }

    #[test]
    fn a_name_cannot_extend_a_selector() {
        assert_eq!(name(" Node-1\n").unwrap(), "node-1");
        for text in ["", "a,spec.nodeName=b", "a/b", "..", "$(NODE)"] {
            assert!(name(text).is_err(), "{text}");
        }
    }
}
