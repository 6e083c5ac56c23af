# The smallest Nomad ACL policy with which allclear drains a node:
#
#   nomad acl policy apply allclear deploy/nomad-policy.hcl
#   nomad acl token create -name allclear -policy allclear

# Nomad silently leaves unreadable namespaces out of a node's allocations, so this must cover them all.
# Optional: add "submit-job", and `allclear check` asks the scheduler whether replacements have room.
namespace "*" {
  capabilities = ["read-job"]
}

# For `allclear wait` alone, "read" is enough.
node {
  policy = "write"
}

# Optional: read a client's max_kill_timeout, which shortens the wait after it has been cut off.
agent {
  policy = "read"
}
