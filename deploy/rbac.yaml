# The least that kubectl vmdrain needs. This file binds nothing; account.yaml shows the bindings.
#
# Neither role may list ConfigMaps, since that would reveal them all. So an active
# and standby pair is recognised only if it elects its leader in a Lease. Add list
# on configmaps if you have a pair that uses one.

# For --dry-run and check.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vmdrain-planner
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods, replicationcontrollers, resourcequotas, services]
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
    resources: [volumeattachments]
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
---
# For a drain, roll and restore, together with vmdrain-planner and vmdrain-lock.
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
  # Cordoning the node, and recording what happens to it.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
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
  # Calling off the handover of a VM to its external controller. The API server
  # checks the first name, and virt-api the second.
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
# For the lock on a node, which is the Lease vmdrain-NODE. RBAC cannot match the
# start of a name, so this also covers the nodes' own Leases.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: vmdrain-lock
  namespace: kube-node-lease
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, delete, get, patch, update]
