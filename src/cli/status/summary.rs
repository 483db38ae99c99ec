//! A node at a glance. Pure.

use jiff::Timestamp;

use crate::cli::layout::{BAD, DOUBTFUL, GOOD, HEADING, PLAIN, Page, Palette, Row, age, row, span, style_of};
use crate::model::{
    ActionStatus, ConditionStatus, Ending, NodeStatus, PublicStatus, Reading, Restart, Restarted,
    ServiceCounts, ServiceStatus, Severity, State, Status,
};

const DIFFERENCES_SHOWN: usize = 20;
const ACTIONS_SHOWN: usize = 5;

pub fn render(status: &Status, now: Timestamp, palette: Palette) -> String {
    let mut page = Page::new(palette);
    let style = match status.state {
        State::Ready => GOOD,
        _ if status.severity == Some(Severity::Critical) => BAD,
        _ => DOUBTFUL,
    };
    let gravest = status.conditions.iter().min_by_key(|condition| condition.severity);
    let cause = if status.state == State::Degraded { gravest } else { status.conditions.first() };
    let cause = cause.map(|first| format!(": {} for {}", first.reason, age(first.since, now)));
    let headline =
        format!("{} is {}{}", status.node.kubernetes_name, status.state.name(), cause.unwrap_or_default());
    page.line(style, &headline);
    gravest.inspect(|gravest| page.line(PLAIN, meaning(gravest.severity)));
    page.gap();
    page.table(facts(status, now));

    let differences: Vec<_> = status.services.iter().filter_map(|s| Some((s, difference(s)?))).collect();
    if !differences.is_empty() {
        page.gap();
        page.line(HEADING, "Differences");
        page.table(differences.iter().take(DIFFERENCES_SHOWN).map(|(s, what)| row(PLAIN, [&s.id, what])));
        if let more @ 1.. = differences.len().saturating_sub(DIFFERENCES_SHOWN) {
            page.line(PLAIN, &format!("and {more} more: --json has them all"));
        }
    }
    show_actions(&mut page, &status.actions.iter().collect::<Vec<_>>(), now);
    show_conditions(&mut page, &status.conditions.iter().collect::<Vec<_>>(), now);
    page.finish()
}

/// What a sidecar shows without a health token. `advice` says how to see the rest.
pub fn render_public(status: &PublicStatus, advice: &str, now: Timestamp, palette: Palette) -> String {
    let mut page = Page::new(palette);
    let style = if status.state == State::Ready { GOOD } else { DOUBTFUL };
    page.line(style, &format!("The node is {}", status.state.name()));
    page.line(PLAIN, advice);
    page.gap();
    page.table([row(HEADING, ["Services", &describe_counts(&status.counts)])]);
    page.gap();
    page.table(
        status
            .conditions
            .iter()
            .map(|c| row(style_of(c.severity), [&c.reason, c.severity.name(), &age(c.since, now), &c.hint])),
    );
    page.finish()
}

fn describe_counts(ServiceCounts { wanted, agent, catalog }: &ServiceCounts) -> String {
    let [agent, catalog] = [agent, catalog].map(|count| count.map_or("unknown".into(), |n| n.to_string()));
    format!("{wanted} wanted, {agent} on the agent, {catalog} in the catalog")
}

pub fn meaning(severity: Severity) -> &'static str {
    match severity {
        Severity::Critical => "Critical: services are missing from Consul, or wrong there.",
        Severity::Warning => "Warning: something needs mending, and no service is known to be lost.",
        Severity::Info => "Nothing is lost: this is untidy or routine.",
    }
}

/// A fact, and how old it is. There is no reading until the sidecar has made its first.
pub fn dated(fact: &str, reading: Option<Reading>) -> String {
    match reading {
        Some(Reading { age_seconds, stale: false }) => format!("{fact} (as of {} ago)", span(age_seconds)),
        Some(Reading { age_seconds, stale: true }) => {
            format!("{fact} (STALE: last read {} ago)", span(age_seconds))
        }
        None => fact.into(),
    }
}

fn describe(restart: &Restart, now: Timestamp) -> String {
    let what = if restart.of == Restarted::Pod { "the last client pod" } else { "the agent" };
    let ended = match restart.ended {
        Ending::Left => format!("{what} left"),
        Ending::Bridged => format!("{what} left a bridge"),
        Ending::Stayed => format!("{what} stopped without a leave"),
        Ending::Crashed => format!("{what} crashed"),
        Ending::Unknown => format!("how {what} ended is unknown"),
    };
    let cost = match (restart.missing_seconds, restart.ended_at) {
        (None, at) => format!("services have been missing for {}", age(at.unwrap_or(restart.at), now)),
        (Some(0.0), _) => "no service was missing".into(),
        (Some(seconds), None) => format!("services were in the catalog {seconds:.1}s after this pod's start"),
        (Some(seconds), _) if restart.is_upper_bound => {
            format!("services were missing for at most {seconds:.1}s")
        }
        (Some(seconds), _) => format!("services were missing for {seconds:.2}s"),
    };
    format!("{} ago: {ended}; {cost}", age(restart.at, now))
}

fn facts(status: &Status, now: Timestamp) -> Vec<Row> {
    let NodeStatus { name, id, address, catalog_id, catalog_address, serf_health, .. } = &status.node;
    let agent = match (name, id, address) {
        (Some(name), Some(id), Some(address)) => format!("ID {id} at {address}, named {name}"),
        _ => "unknown".into(),
    };
    let catalog = match (catalog_id, catalog_address) {
        (Some(its_id), Some(its_address)) => {
            let health = serf_health.map_or("missing".into(), |health| health.to_string());
            let differs = id.is_some() && (catalog_id, catalog_address) != (id, address);
            let remark = if differs { " (not this agent)" } else { "" };
            format!("ID {its_id} at {its_address}{remark}, serfHealth {health}")
        }
        _ => "no entry seen".into(),
    };
    let services = describe_counts(&ServiceCounts::of(&status.services));
    let mode = if status.observe { ", observing: it writes nothing to Consul" } else { "" };
    let read = &status.read;
    let mut rows = vec![
        row(HEADING, ["Agent", &dated(&agent, read.agent)]),
        row(HEADING, ["Catalog", &dated(&catalog, read.catalog)]),
    ];
    let pods = |read: Reading| dated(if read.stale { "not followed" } else { "followed" }, Some(read));
    rows.extend(read.pods.map(|read| row(HEADING, ["Pods", &pods(read)])));
    // The counts are as old as the older of the two sides.
    let older = read.agent.into_iter().chain(read.catalog).max_by_key(|read| (read.stale, read.age_seconds));
    rows.push(row(HEADING, ["Services", &dated(&services, older)]));
    rows.extend(status.restart.iter().map(|restart| row(HEADING, ["Restart", &describe(restart, now)])));
    rows.push(row(HEADING, ["Sidecar", &format!("{}{mode}", status.version)]));
    rows.extend(status.events_error.iter().map(|error| row(HEADING, ["Events", error])));
    rows
}

/// A view that could not be read differs from nothing.
pub fn difference(service: &ServiceStatus) -> Option<&'static str> {
    match (service.wanted, service.on_agent, service.in_catalog) {
        (true, Some(false), Some(true)) => Some("wanted and in the catalog, but not on the agent"),
        (true, Some(false), _) => Some("wanted, but not on the agent"),
        (_, Some(true), Some(false)) => Some("on the agent, but not in the catalog"),
        (false, Some(false), Some(true)) => Some("only in the catalog"),
        _ => None,
    }
}

pub fn show_actions(page: &mut Page, actions: &[&ActionStatus], now: Timestamp) {
    if actions.is_empty() {
        return;
    }
    page.gap();
    page.line(HEADING, "Last actions");
    page.table(actions.iter().skip(actions.len().saturating_sub(ACTIONS_SHOWN)).map(|action| {
        let what = format!("{} {}", action.action, action.target);
        let why = action.error.as_ref().unwrap_or(&action.evidence);
        let when = format!("{} ago", age(action.at, now));
        row(PLAIN, [&when, &action.result, &format!("{}: {why}", what.trim_end())])
    }));
}

/// Last on the page, where the eye lands: what is wrong, and the next step for each reason.
pub fn show_conditions(page: &mut Page, conditions: &[&ConditionStatus], now: Timestamp) {
    for of_one_reason in conditions.chunk_by(|a, b| (&a.reason, &a.hint) == (&b.reason, &b.hint)) {
        page.gap();
        let messages = of_one_reason.iter().map(|c| {
            row(style_of(c.severity), [&c.reason, c.severity.name(), &age(c.since, now), &c.message])
        });
        page.table(messages);
        of_one_reason.first().inspect(|first| page.line(PLAIN, &format!("Next: {}", first.hint)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::status::example;

    #[test]
    fn a_broken_node() {
        let expected = r#"node-17 is unready: NameReserved for 14m
Critical: services are missing from Consul, or wrong there.

Agent     ID new-id at 192.0.2.17, named node-17 (as of 3s ago)
Catalog   ID old-id at 192.0.2.9 (not this agent), serfHealth passing (STALE: last read 4m ago)
Pods      followed (as of 20s ago)
Services  2 wanted, 2 on the agent, 2 in the catalog (STALE: last read 4m ago)
Restart   15m ago: the last client pod left; services have been missing for 16m
Sidecar   1.2.3

Differences
old\u{1b}[2J    only in the catalog
shop_web-0_web  on the agent, but not in the catalog

Last actions
13m ago  ok  deregister shop_job-1_job: its pod is gone
12m ago  ok  register shop_web-0_web: the agent lacks it

NameReserved  critical  14m  the catalog has another ID
Next: Wait.

InvalidPod  warning  30s  pod shop/cart-0: no port is named "htp"
Next: Correct it.
"#;
        assert_eq!(render(&example::status(), example::now(), Palette::Plain), expected);
    }

    #[test]
    fn unknown_is_not_shown_as_empty() {
        let mut status = example::status();
        status.services.iter_mut().for_each(|service| service.in_catalog = None);
        let text = render(&status, example::now(), Palette::Plain);
        assert!(text.contains("unknown in the catalog") && !text.contains("Differences"), "{text}");
    }
}
