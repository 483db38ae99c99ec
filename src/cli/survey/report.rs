//! The whole fleet before the install, with what must be mended last, where the eye lands. Pure.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::node::NodeSurvey;
use crate::cli::layout::{BAD, DOUBTFUL, GOOD, HEADING, PLAIN, Page, Palette, Row, row};
use crate::consul::Session;
use crate::util::text::{count, excerpt, some_of};

const ROWS_SHOWN: usize = 20;

#[derive(Serialize)]
struct Lock {
    node: String,
    session: String,
    name: String,
}

#[derive(Serialize)]
pub struct Survey {
    /// Every node was seen whole, and nothing would stop the first rollout.
    pub ok: bool,
    /// Why ACLs may have hidden services or sessions.
    blind_spot: Option<String>,
    allow: BTreeSet<String>,
    locks: Vec<Lock>,
    /// The agents keep their address, and so their sessions, once they have the sidecar.
    keeps_address: bool,
    nodes: Vec<NodeSurvey>,
}

impl Survey {
    pub fn of(
        mut nodes: Vec<NodeSurvey>,
        sessions: Vec<Session>,
        keeps_address: bool,
        blind_spot: Option<String>,
    ) -> Self {
        nodes.sort_by(|a, b| (a.name.len(), &a.name).cmp(&(b.name.len(), &b.name)));
        let names = BTreeSet::from_iter(nodes.iter().map(|node| &node.name));
        let ours = sessions.into_iter().filter(|session| names.contains(&session.node));
        let locks = ours.map(|Session { id, name, node, .. }| Lock { node, session: id, name }).collect();
        let is_sound =
            |node: &NodeSurvey| node.trouble.is_none() && node.services.iter().all(|it| it.at_risk.is_none());
        let allow = nodes.iter().flat_map(|node| &node.rules).cloned().collect();
        Self {
            ok: blind_spot.is_none() && nodes.iter().all(is_sound),
            blind_spot,
            allow,
            locks,
            keeps_address,
            nodes,
        }
    }

    pub fn render(&self, palette: Palette) -> String {
        let mut page = Page::new(palette);
        let own = |node: &NodeSurvey| node.services.iter().filter(|service| service.self_registered).count();
        let stock = Vec::from_iter(self.nodes.iter().filter(|node| !node.has_sidecar));
        let all = self.nodes.iter().map(|node| node.services.len()).sum();
        let lost: usize = stock.iter().copied().map(own).sum();
        let at_stake = if stock.is_empty() {
            "Every client pod has the sidecar.".into()
        } else {
            format!("Replacing stock clients loses the {lost} self-registered.")
        };
        page.line(
            HEADING,
            &format!("{}, {}. {at_stake}", count(self.nodes.len(), "node"), count(all, "service")),
        );
        let holders = self.nodes.iter().filter(|node| !node.services.is_empty());
        let holdings = holders.map(|node| {
            let counts = format!("{}, {} self-registered", count(node.services.len(), "service"), own(node));
            row(PLAIN, [&node.name, &counts, &some_of(node.services.iter().map(|service| &service.id))])
        });
        section(&mut page, "What the nodes hold", holdings, None);

        let to_come = self.nodes.iter().filter(|node| !node.to_come.is_empty());
        let to_come = to_come.map(|node| row(PLAIN, [&node.name, &some_of(&node.to_come)]));
        section(
            &mut page,
            "What the sidecar will add, for pods with the annotation consul-tender/service",
            to_come,
            None,
        );

        if !self.allow.is_empty() {
            page.gap();
            page.line(HEADING, "The rules that these services need, with ACLs");
            page.line(
                PLAIN,
                &format!("--set 'tender.allow={{{}}}'", Vec::from_iter(self.allow.iter().cloned()).join(",")),
            );
        }

        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for Lock { node, session, name } in &self.locks {
            by_node.entry(node).or_default().push(if name.is_empty() { session } else { name });
        }
        let next = match self.keeps_address {
            true if stock.is_empty() => "A rollout keeps these sessions, unless it brings a new image.",
            true => {
                "The first rollout ends these sessions, so their holders fail over once. Later rollouts keep them, unless they bring a new image."
            }
            false => {
                "Every rollout ends these sessions, so their holders fail over. With client.exposeGossipPorts=true, only the first does."
            }
        };
        section(
            &mut page,
            "Locks",
            by_node.iter().map(|(node, names)| row(DOUBTFUL, [node, &some_of(names)])),
            Some(next),
        );

        let services =
            self.nodes.iter().flat_map(|node| node.services.iter().map(move |service| (node, service)));
        let at_risk = services.filter_map(|(node, it)| {
            Some(row(BAD, [&node.name, &excerpt(&it.id, 120), &excerpt(it.at_risk.as_ref()?, 300)]))
        });
        let next = "Change or deregister those, or the upgrade stops. A service from an agent's configuration file is not at risk.";
        section(&mut page, "At risk in the first rollout", at_risk, Some(next));

        let troubled =
            self.nodes.iter().filter_map(|node| Some(row(BAD, [&node.name, node.trouble.as_ref()?])));
        let next = "Mend or remove those nodes. One whose agent does not answer stops the upgrade.";
        section(&mut page, "Not seen as they are", troubled, Some(next));

        page.gap();
        match &self.blind_spot {
            Some(why) => page.line(BAD, &format!("ACLs may have hidden services and sessions: {why}.")),
            None if stock.is_empty() => page.line(PLAIN, "`consul-tender fleet` shows the sidecars' health."),
            None if self.ok => page.line(GOOD, "The first rollout can save every node."),
            None => page.line(BAD, "Mend the above before the first rollout."),
        }
        page.finish()
    }
}

fn section(page: &mut Page, heading: &str, rows: impl Iterator<Item = Row>, next: Option<&str>) {
    let rows = Vec::from_iter(rows);
    let more = rows.len().saturating_sub(ROWS_SHOWN);
    if !rows.is_empty() {
        page.gap();
        page.line(HEADING, heading);
        page.table(rows.into_iter().take(ROWS_SHOWN));
        (more > 0).then(|| page.line(PLAIN, &format!("and {more} more: --json has them all")));
        next.inspect(|next| page.line(PLAIN, next));
    }
}
