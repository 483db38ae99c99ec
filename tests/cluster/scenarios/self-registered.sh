# shellcheck shell=bash
# A client pod is replaced under an application that registered itself: with the node's disk, then with a folder
# that the sidecar cannot use, and then with the disk again. client-deleted.sh shows the loss.
export ONE_NODE=yes

with_sidecar() {
  local node=$1
  register_by_hand "$node" kept
  check "the agent saves it on the node's disk" on_disk "$node" kept
  check "only the agent's user can read that" is "700 100" node_shell "$node" "stat -c '%a %u' $KEPT_FOLDER"
  replace_client "$node"
  check "the service is there by the time the pod is Ready" in_catalog "$node" kept
  check "no journal was needed" has_no_journal "$node"
  deregister "$node" kept

  node_shell "$node" "chown 0 $KEPT_FOLDER"
  replace_client "$node"
  check "the sidecar names the folder" reports "$node" StorageError /consul/registrations
  register_by_hand "$node" carried
  wait_for 60 "the journal to take over" is carried journaled "$node"
  check "the Node owns its journal" is "$(api "nodes/$node" | jq -r .metadata.uid)" \
    journal_secret "$node" '.metadata.ownerReferences[0].uid'

  node_shell "$node" "chown 100 $KEPT_FOLDER"
  replace_client "$node"
  check "the journal has carried the service" in_catalog "$node" carried
  check "the disk has it now" on_disk "$node" carried
  wait_for 60 "the journal to go" has_no_journal "$node"
  deregister "$node" carried
  wait_for 60 "the node to be as it was" in_step "$node"
}
