# Consul client agents with consul-tender, without Helm. See docs/install.md.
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
# The init container runs from the agent's image, so that a missing image of ours cannot keep the agent from starting.
replacements:
  - source: {kind: DaemonSet, fieldPath: "spec.template.spec.containers.[name=consul].image"}
    targets:
      - select: {kind: DaemonSet}
        fieldPaths: ["spec.template.spec.initContainers.[name=tender-registrations].image"]
images:
  - name: consul-tender
    newName: consul-tender # your registry's copy
    newTag: 0.3.0
