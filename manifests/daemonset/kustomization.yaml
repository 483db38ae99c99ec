# Consul client agents with consul-tender, without Helm. See docs/kustomize.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# Not the `namespace` field, which would move the journal's role beside Consul's own Secrets.
transformers:
  - |
    apiVersion: builtin
    kind: NamespaceTransformer
    metadata: {name: agents, namespace: consul}
    unsetOnly: true
resources:
  - agent.yaml
  - rbac.yaml
patches:
  - path: sidecar.yaml
images:
  - name: consul-tender
    newName: consul-tender # your registry's copy
    newTag: 0.3.0
