# Two replicas of allclear serve on an external NATS cluster. docs/operations/deploy.md has the steps.
# Secrets come from the Nomad variable nomad/jobs/allclear: users, nats_user, nats_password and,
# with ACLs, nomad_token.

variable "nats" {
  type        = string
  description = "NATS URLs, with commas between"
}

variable "nomad_addr" {
  type    = string
  default = "http://127.0.0.1:4646"
}

variable "binary" {
  type        = string
  description = "Where allclear is on each client"
  default     = "/usr/local/bin/allclear"
}

variable "driver" {
  type        = string
  description = "exec or raw_exec"
  default     = "exec"
}

variable "cluster" {
  type    = string
  default = "default"
}

variable "allow_drain" {
  type    = bool
  default = false
}

job "allclear" {
  datacenters = ["*"]

  group "serve" {
    count = 2

    # Not distinct_hosts, so that a drained replica finds a place even when only one node is open.
    spread {
      attribute = "${node.unique.id}"
    }

    update {
      max_parallel = 1
      auto_revert  = true
    }

    restart {
      mode     = "delay"
      delay    = "5s"
      attempts = 10
      interval = "1m"
    }

    network {
      port "http" {}
    }

    service {
      name     = "allclear"
      provider = "nomad"
      port     = "http"

      check {
        type     = "http"
        path     = "/readyz"
        interval = "2s"
        timeout  = "2s"
      }
    }

    task "allclear" {
      driver       = var.driver
      kill_timeout = "30s"

      config {
        command = var.binary
        args    = ["serve"]
      }

      env {
        ALLCLEAR_NATS        = var.nats
        ALLCLEAR_CLUSTER     = var.cluster
        ALLCLEAR_ALLOW_DRAIN = var.allow_drain
        ALLCLEAR_HTTP        = "${NOMAD_ADDR_http}"
        ALLCLEAR_DATA_DIR    = "${NOMAD_TASK_DIR}/data"
        ALLCLEAR_USERS       = "${NOMAD_SECRETS_DIR}/users.yaml"
        NOMAD_ADDR           = var.nomad_addr
        KUBECONFIG           = "/dev/null" # ignore any that the client's user has
      }

      template {
        destination = "secrets/users.yaml"
        data        = "{{ with nomadVar \"nomad/jobs/allclear\" }}{{ .users }}{{ end }}"
      }

      template {
        destination = "secrets/login.env"
        env         = true
        data        = <<-EOT
          {{ with nomadVar "nomad/jobs/allclear" }}
          ALLCLEAR_NATS_USER={{ .nats_user.Value | toJSON }}
          ALLCLEAR_NATS_PASSWORD={{ .nats_password.Value | trimSpace | toJSON }}
          {{ with .nomad_token }}NOMAD_TOKEN={{ .Value }}{{ end }}
          {{ end }}
        EOT
      }

      resources {
        cpu    = 200
        memory = 512 # add 1 for each drain that is open at once
      }
    }
  }
}
