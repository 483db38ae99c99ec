//! How the operator's commands find their cluster.

use std::path::PathBuf;

use super::output::Failure;
use crate::kubernetes::Kubernetes;
use crate::util::parse;

#[derive(Debug, clap::Args)]
pub struct Kubeconfig {
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE", value_parser = parse::path)]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: the current one]
    #[arg(long, value_name = "NAME", value_parser = |text: &str| Ok::<_, String>(text.trim().to_owned()))]
    context: Option<String>,
}

impl Kubeconfig {
    pub async fn connect(&self) -> Result<Kubernetes, Failure> {
        let api = Kubernetes::for_operator(self.kubeconfig.clone(), self.context.clone()).await;
        api.map_err(|cause| Failure::BadInput(format!("kubeconfig: {cause}")))
    }
}
