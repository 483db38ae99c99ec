//! What has become of each stock client pod. Pure.

use serde::Serialize;

use super::containers::{Attachment, Fate};
use crate::cli::client_pod::ClientPod;
use crate::cli::layout::{BAD, GOOD, PLAIN, Page, Palette, row};
use crate::util::text::{count, excerpt};

const NODES_SHOWN: usize = 20;

#[derive(Serialize)]
pub struct Node {
    name: String,
    pod: String,
    saved: bool,
    /// Why not. `None` also if the first pod has failed, and this one was not tried.
    cause: Option<String>,
}

impl Node {
    pub fn of((pod, fate): (&ClientPod, &Fate)) -> Self {
        let cause =
            if let Fate::Pending(cause) | Fate::Lost(cause) = fate { Some(cause.clone()) } else { None };
        Self { name: pod.node(), pod: pod.name().to_string(), saved: *fate == Fate::Saved, cause }
    }
}

#[derive(Serialize)]
pub struct AttachReport {
    /// The name of the sidecar's container.
    container: String,
    observe: bool,
    nodes: Vec<Node>,
}

impl AttachReport {
    pub fn of(nodes: impl Iterator<Item = Node>, attachment: &Attachment) -> Self {
        Self { container: attachment.sidecar.clone(), observe: attachment.observe, nodes: nodes.collect() }
    }

    pub fn is_whole(&self) -> bool {
        self.nodes.iter().all(|node| node.saved)
    }

    pub fn progress(&self) -> String {
        let (done, what) = (
            self.nodes.iter().filter(|node| node.saved).count(),
            if self.observe { "observed" } else { "saved" },
        );
        format!("{done} of {} {what}", count(self.nodes.len(), "stock node"))
    }

    pub fn render(&self, accept_loss: bool, palette: Palette) -> String {
        let mut page = Page::new(palette);
        let failed = Vec::from_iter(self.nodes.iter().filter_map(|node| Some((node, node.cause.as_ref()?))));
        page.table(
            failed
                .iter()
                .take(NODES_SHOWN)
                .map(|(node, cause)| row(BAD, [&node.name, &excerpt(cause, 1500)])),
        );
        if let more @ 1.. = failed.len().saturating_sub(NODES_SHOWN) {
            page.line(PLAIN, &format!("and {more} more: --json has them all"));
        }
        page.gap();
        let next = match (self.is_whole(), self.observe) {
            _ if self.nodes.is_empty() => return "No running client pod lacks the sidecar.\n".into(),
            (true, true) => format!(
                "See `consul-tender fleet`, and `kubectl exec POD -c {} -- consul-tender status`.",
                self.container
            ),
            (true, false) => "The client pods can be replaced now.".into(),
            (false, true) => "Mend that, and run this again.".into(),
            _ if accept_loss => "The loss is accepted.".into(),
            _ => "No pod has been replaced. `consul-tender survey` looks at every node at once. To roll on and lose \
                  those services, set --accept-loss (tender.acceptLoss in the chart)."
                .into(),
        };
        page.line(if self.is_whole() { GOOD } else { BAD }, &format!("{}.", self.progress()));
        page.line(PLAIN, &next);
        page.finish()
    }
}
