# manifests/daemonset on the host's network, where a rollout ends no session. See docs/locks.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../daemonset
patches:
  - path: host-network.yaml
    target: {kind: DaemonSet}
