# The least that kubectl vmdrain needs. This file binds nothing; account.yaml shows the bindings.
#
# No role may list ConfigMaps, since that would reveal them all. So an active
# and standby pair is recognised only if it elects its leader in a Lease. Add list
# on configmaps if you have a pair that uses one.

# For --dry-run and check.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vmdrain-planner
rules:
  - apiGroups: [""]
    resources: [limitranges, namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods, replicationcontrollers, resourcequotas, services]
    verbs: [list]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [csinodes, volumeattachments]
    verbs: [list]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    verbs: [list]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [list]
  - apiGroups: [kubevirt.io]
    resources: [kubevirts, virtualmachineinstancemigrations, virtualmachineinstances, virtualmachines]
    verbs: [list]
  # Whether a killed run has left a temporary policy.
  - apiGroups: [migrations.kubevirt.io]
    resources: [migrationpolicies]
    verbs: [list]
  # Whether what a VM needs to boot still exists. Only metadata is asked for, by name.
  - apiGroups: [""]
    resources: [configmaps, serviceaccounts]
    verbs: [get]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [get]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates]
    verbs: [get]
  # What a VM's instancetype makes of its template.
  - apiGroups: [subresources.kubevirt.io]
    resources: [virtualmachines/expand-spec]
    verbs: [get]
  # Whether a VM's networks still exist, and which take their addresses from whereabouts.
  - apiGroups: [k8s.cni.cncf.io]
    resources: [network-attachment-definitions]
    verbs: [get, list]
---
# Optional: whether a VM's Secrets still exist. vmdrain asks only for their metadata,
# but RBAC cannot say so: whoever holds this role can read any Secret by its name.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vmdrain-secrets
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
# Optional: whether the API server would admit a VM's next pod. vmdrain creates pods only as a dry run,
# but RBAC cannot say so: whoever holds this role can run any pod, with any service account, in any namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vmdrain-admission
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create]
---
# For a drain, roll, shutdown and restore, together with vmdrain-planner and vmdrain-lock.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vmdrain-drainer
rules:
  # Following the cluster.
  - apiGroups: [""]
    resources: [nodes, persistentvolumeclaims, persistentvolumes, pods, resourcequotas]
    verbs: [watch]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [watch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [watch]
  - apiGroups: [kubevirt.io]
    resources: [virtualmachineinstancemigrations, virtualmachineinstances, virtualmachines]
    verbs: [watch]
  # Cordoning and tainting nodes, and recording what happens to them.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # Learning why a pod does not start.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # Migrating VMs.
  - apiGroups: [kubevirt.io]
    resources: [virtualmachineinstances]
    verbs: [get]
  - apiGroups: [kubevirt.io]
    resources: [virtualmachineinstancemigrations]
    verbs: [create, delete, patch]
  # Restarting, stopping and starting VMs.
  - apiGroups: [kubevirt.io]
    resources: [virtualmachines]
    verbs: [get, patch]
  - apiGroups: [subresources.kubevirt.io]
    resources: [virtualmachines/restart, virtualmachines/start]
    verbs: [update]
  # Calling off the handover of a VM to its external controller, and an evacuation
  # that is stuck. The API server checks the first name, and virt-api the second.
  - apiGroups: [subresources.kubevirt.io]
    resources: [virtualmachineinstances/evacuate, virtualmachineinstances/evacuate/cancel]
    verbs: [update]
  # Evicting pods.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # Shutting down a VMI that has no VM, and --disable-eviction.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  # Relaxing budgets.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, patch]
---
# Optional: the progress of migrations. vmdrain reads only the logs of launchers,
# but RBAC cannot say so: whoever holds this role can read any pod's log.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vmdrain-logs
rules:
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
# Optional: --surge and --auto-converge. vmdrain patches only labels and annotations,
# but RBAC cannot say so: whoever holds this role can change any pod's image.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vmdrain-uptime
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, patch]
  - apiGroups: [kubevirt.io]
    resources: [virtualmachineinstances]
    verbs: [patch]
  - apiGroups: [migrations.kubevirt.io]
    resources: [migrationpolicies]
    verbs: [create, delete]
---
# Optional: the holds with which assist keeps an updater's evictions off VMs. vmdrain deletes only the PDBs that it
# has made, but RBAC cannot say so: whoever holds this role can delete any PDB.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vmdrain-hold
rules:
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [create, delete]
---
# For the locks, which are the Leases vmdrain-NODE, vmdrain.shutdowns and vmdrain.roll-*.
# roll --pause writes to the last of those.
# RBAC cannot match the start of a name, so this also covers the nodes' own Leases.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: vmdrain-lock
  namespace: kube-node-lease
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, delete, get, patch, update]
