# Three containers that stop together, once the slowest drain script has ended.
# docs/guides/drain-scripts.md says how to build the allclear-hook image.
apiVersion: v1
kind: ConfigMap
metadata:
  name: router-job
data:
  # A BOSH drain script: a negative answer means "ask again in that many seconds".
  drain: |
    #!/bin/sh
    if [ -e /run/router/busy ]; then
      echo "connections are still open" >&2
      echo -1
    else
      echo 0
    fi
---
apiVersion: v1
kind: Pod
metadata:
  name: gateway
  labels: {app: gateway}
spec:
  terminationGracePeriodSeconds: 120
  volumes:
    - name: allclear
      emptyDir: {}
    - name: router-job
      configMap: {name: router-job, defaultMode: 0555}
  initContainers:
    - name: install-hook
      image: allclear-hook:local
      command: [/allclear-hook, install, /allclear]
      volumeMounts:
        - {name: allclear, mountPath: /allclear}
  containers:
    # Runs /var/vcap/jobs/router/bin/drain.
    - name: router
      image: busybox:1.37
      command: [sh, -c, "trap exit TERM; sleep 86400 & wait"]
      volumeMounts:
        - {name: allclear, mountPath: /allclear}
        - {name: router-job, mountPath: /var/vcap/jobs/router/bin}
      lifecycle:
        preStop:
          exec:
            command: [/allclear/allclear-hook, prestop, --name, router, --peers, "router,worker,metrics", --timeout, 110s]
    # Runs a plain command.
    - name: worker
      image: busybox:1.37
      command: [sh, -c, "trap exit TERM; sleep 86400 & wait"]
      volumeMounts:
        - {name: allclear, mountPath: /allclear}
      lifecycle:
        preStop:
          exec:
            command: [/allclear/allclear-hook, prestop, --name, worker, --peers, "router,worker,metrics", --, echo, queue flushed]
    # Has no script, and stays up for as long as the others need it.
    - name: metrics
      image: busybox:1.37
      command: [sh, -c, "trap exit TERM; sleep 86400 & wait"]
      volumeMounts:
        - {name: allclear, mountPath: /allclear}
      lifecycle:
        preStop:
          exec:
            command: [/allclear/allclear-hook, prestop, --name, metrics, --peers, "router,worker,metrics"]
