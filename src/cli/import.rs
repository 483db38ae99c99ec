//! `consul-tender import`: writes a node's journal from an agent that has no sidecar yet.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::kubeconfig::Kubeconfig;
use super::layout::{DOUBTFUL, GOOD, HEADING, PLAIN, Page, Palette, row};
use super::output::{Failure, Output, Report};
use super::vetting::vet;
use crate::consul::Consul;
use crate::disk::{Snapshot, read_allow};
use crate::journal::{self, Carried, Imported};
use crate::kubernetes::{Secret, SecretName};
use crate::model::AllowFlags;
use crate::model::kubernetes::{KubeError, Pods};
use crate::util::parse;
use crate::util::text::{count, some_of};

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  kubectl exec -n consul POD -- tar c -C /consul/data . |\n    \
    consul-tender import --node-name NODE --journal-namespace consul-tender --data-dir -\n\n\
    Uses your kubeconfig as kubectl does. You need `get` on nodes, `list` on pods, and `list`, `create` and \
    `update` on the journal's Secrets.\n\n\
    Exit codes: 0 every service will come back; 1 some will not; 2 bad input; 3 the API server did not answer \
    or refused. With 2 and 3 nothing is written.")]
pub struct Args {
    /// The Kubernetes node that the agent runs on
    #[arg(long, env = "TENDER_NODE_NAME", value_name = "NAME", value_parser = parse::name)]
    node_name: String,

    /// The namespace that the sidecars will keep their journals in
    #[arg(long, env = "TENDER_JOURNAL_NAMESPACE", value_name = "NAME", value_parser = parse::name)]
    journal_namespace: String,

    /// The agent's data directory, or - to read a tar archive of it, or of its `services` and `checks`
    #[arg(long, env = "TENDER_DATA_DIR", value_name = "DIR", value_parser = parse::path_or_stdin)]
    data_dir: PathBuf,

    #[command(flatten)]
    allow: AllowFlags,

    #[command(flatten)]
    kubeconfig: Kubeconfig,

    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Outcome {
    journal: String,
    /// Whether the Secret has changed.
    written: bool,
    /// Whether Consul has said which names the token in the environment may register.
    token_checked: bool,
    services: Vec<Service>,
    /// Files and services that could not be taken over as they are.
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Service {
    id: String,
    comes_back: bool,
    pod: Option<String>,
    /// Why not.
    reason: Option<String>,
    /// The journal's entry stays, because it is newer or the agent lacks the service.
    kept: bool,
}

pub async fn run(args: Args) -> Result<Report, Failure> {
    let (snapshot, api) = (read(&args.data_dir)?, args.kubeconfig.connect().await?);
    let allow = read_allow(&args.allow).map_err(Failure::BadInput)?;
    let consul = Consul::from_environment().map_err(|bad| Failure::BadInput(bad.to_string()))?;
    let secret = SecretName { namespace: args.journal_namespace, name: args.node_name };
    let node = api.node(&secret.name).await.map_err(failure)?;
    let pods = Pods::listing(api.pods_on(&secret.name).await.map_err(failure)?);
    let (mut head, stored) = match api.read_secret(&secret).await.map_err(failure)? {
        None => (secret.new_head(), None),
        Some(Secret { head, content: Some(json) }) => (head, Some(json)),
        Some(_) => return Err(Failure::BadInput(format!("the Secret {secret} is not a journal"))),
    };
    let Imported { journal, mut fates, kept } = journal::import(&snapshot, stored.as_deref(), &pods, &allow)
        .map_err(|cause| Failure::BadInput(format!("nothing is written to {secret}: {cause}")))?;
    // A token that is in the operator's shell by chance must not stop the import.
    let token_checked = consul.token().is_some() && vet(&mut fates, &consul).await.is_ok();
    let written = journal.is_some();
    if let Some(json) = journal {
        if stored.is_none() {
            head.set_owner(&secret.name, &node.uid);
        }
        api.write_secret(&secret, head, json).await.map_err(failure)?;
    }

    let service = |(id, fate): (String, Result<Carried, _>)| Service {
        comes_back: fate.is_ok(),
        pod: fate.as_ref().ok().and_then(|carried| Some(carried.pod.as_ref()?.to_string())),
        reason: fate.err(),
        kept: kept.contains(&id),
        id,
    };
    let warnings = snapshot
        .contents()
        .faults()
        .into_iter()
        .filter(|(_, items)| !items.is_empty())
        .map(|(what, items)| format!("{what}: {}", some_of(items)))
        .collect();
    let outcome = Outcome {
        journal: secret.to_string(),
        written,
        token_checked,
        services: fates.into_iter().map(service).collect(),
        warnings,
    };
    let all_well = outcome.warnings.is_empty() && outcome.services.iter().all(|service| service.comes_back);
    Ok(args.output.report(all_well, &outcome, |palette| outcome.render(palette)))
}

fn read(data_dir: &Path) -> Result<Snapshot, Failure> {
    let (input, snapshot) = match (data_dir.to_str(), std::io::stdin()) {
        (Some("-"), stdin) if stdin.is_terminal() => {
            return Err(Failure::BadInput("--data-dir - needs a tar archive on standard input".into()));
        }
        (Some("-"), stdin) => ("the archive on standard input".into(), Snapshot::of_archive(stdin.lock())),
        _ => (format!("--data-dir {}", data_dir.display()), Snapshot::of_directory(data_dir)),
    };
    snapshot.map_err(|error| Failure::BadInput(format!("cannot use {input}: {error}")))
}

fn failure(error: KubeError) -> Failure {
    match error.code {
        // The node or the namespace.
        Some(404) => Failure::BadInput(error.detail),
        Some(409) => {
            Failure::NoAnswer("the journal changed meanwhile, so nothing is written; run this again".into())
        }
        _ => error.into(),
    }
}

impl Outcome {
    fn render(&self, palette: Palette) -> String {
        let mut page = Page::new(palette);
        page.table(self.services.iter().map(|Service { id, pod, reason, kept, .. }| {
            let note = if *kept { " (as the journal already has it)" } else { "" };
            match (reason, pod) {
                (Some(why), _) => row(DOUBTFUL, ["lost", id, &format!("{why}{note}")]),
                (None, Some(pod)) => row(GOOD, ["comes back", id, &format!("pod {pod}{note}")]),
                (None, None) => {
                    row(GOOD, ["comes back", id, &format!("no pod, so critical until its checks pass{note}")])
                }
            }
        }));
        self.warnings.iter().for_each(|warning| page.line(PLAIN, &format!("Warning: {warning}")));
        page.gap();
        let (all, back) =
            (self.services.len(), self.services.iter().filter(|service| service.comes_back).count());
        let done = if self.written { "is written" } else { "is unchanged" };
        page.line(
            HEADING,
            &format!(
                "The journal {} {done}: {back} of {} will come back.",
                self.journal,
                count(all, "service")
            ),
        );
        if !self.token_checked && back > 0 {
            let unseen = "With ACLs, that holds only for the names that the sidecar's token may register. To check, \
                          set CONSUL_HTTP_ADDR, and CONSUL_HTTP_TOKEN to a token with its policy.";
            page.line(PLAIN, unseen);
        }
        page.finish()
    }
}
