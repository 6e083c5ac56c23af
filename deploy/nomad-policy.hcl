# The smallest Nomad ACL policy with which allclear drains a node:
#
#   nomad acl policy apply allclear deploy/nomad-policy.hcl
#   nomad acl token create -name allclear -policy allclear

# Nomad silently leaves unreadable namespaces out of a node's allocations, so this must cover them all.
namespace "*" {
  capabilities = ["read-job"]
}

# For `allclear wait` alone, "read" is enough.
node {
  policy = "write"
}

# Optional: ask a client how many allocations it still holds.
agent {
  policy = "read"
}
