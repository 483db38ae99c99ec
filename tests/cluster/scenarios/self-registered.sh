# shellcheck shell=bash
# A client pod is replaced under an application that registered itself. client-deleted.sh shows the loss.
export ONE_NODE=yes

with_sidecar() {
  local node=$1
  register_by_hand "$node" kept
  wait_for 60 "the service to be saved" is kept journaled "$node"
  check "the Node owns its journal" is "$(api "nodes/$node" | jq -r .metadata.uid)" \
    journal_secret "$node" '.metadata.ownerReferences[0].uid'
  delete_client "$node"
  wait_for 120 "the new client" node_registered "$node"
  check "the service is back by the time it is Ready" in_catalog "$node" kept

  agent "$node" agent/service/deregister/kept --request PUT
  wait_for 60 "the journal to forget it" is "" journaled "$node"
  wait_for 60 "the node to be as it was" in_step "$node"
}
