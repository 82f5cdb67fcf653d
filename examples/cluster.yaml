# A small cluster for trying the planner with no cluster at hand:
#
#   kubectl vmdrain n1 -f examples/cluster.yaml    blocked by the Windows VM
#   kubectl vmdrain n2 -f examples/cluster.yaml    drainable
#   kubectl vmdrain check -f examples/cluster.yaml
#
# win/dc01 needs a TSC of 2419.2 MHz. n2 runs at 2592 MHz and cannot scale, and n3,
# which has the right clock, is cordoned. Set n3's "unschedulable" to false, remove
# its taint, and plan again.
#
# The objects are cut down to what a plan reads. Anchors (&name, *name) stand for
# the parts that repeat.
apiVersion: v1
kind: List
items:

# Nodes
- apiVersion: v1
  kind: Node
  metadata:
    name: n1
    uid: node-n1
    annotations: &heartbeat {kubevirt.io/heartbeat: "2026-03-02T09:00:00Z"}
    labels:
      kubernetes.io/hostname: n1
      cpu-timer.node.kubevirt.io/tsc-frequency: "2419200000"
      scheduling.node.kubevirt.io/tsc-frequency-2419200000: "true"
      <<: &node-labels
        kubernetes.io/arch: amd64
        kubernetes.io/os: linux
        kubevirt.io/schedulable: "true"
        cpu-feature.node.kubevirt.io/vmx: "true"
        cpu-model-migration.node.kubevirt.io/Icelake-Server: "true"
        cpu-timer.node.kubevirt.io/name: tsc
        cpu-timer.node.kubevirt.io/tsc-scalable: "false"
        cpu-vendor.node.kubevirt.io/Intel: "true"
        host-model-cpu.node.kubevirt.io/Icelake-Server: "true"
        host-model-required-features.node.kubevirt.io/vmx: "true"
        machine-type.node.kubevirt.io/q35: "true"
  status: &node-status
    allocatable: {cpu: "32", memory: 128Gi, pods: "250", devices.kubevirt.io/kvm: 1k}
    conditions: [{type: Ready, status: "True", lastHeartbeatTime: "2026-03-02T09:00:00Z"}]
- apiVersion: v1
  kind: Node
  metadata:
    name: n2
    uid: node-n2
    annotations: *heartbeat
    labels:
      kubernetes.io/hostname: n2
      cpu-timer.node.kubevirt.io/tsc-frequency: "2592000000"
      scheduling.node.kubevirt.io/tsc-frequency-2592000000: "true"
      <<: *node-labels
  status: *node-status
- apiVersion: v1
  kind: Node
  metadata:
    name: n3
    uid: node-n3
    annotations: *heartbeat
    labels:
      kubernetes.io/hostname: n3
      cpu-timer.node.kubevirt.io/tsc-frequency: "2419200000"
      scheduling.node.kubevirt.io/tsc-frequency-2419200000: "true"
      <<: *node-labels
  spec:
    unschedulable: true
    taints: [{key: node.kubernetes.io/unschedulable, effect: NoSchedule}]
  status: *node-status

# Namespaces and KubeVirt
- {apiVersion: v1, kind: Namespace, metadata: {name: kubevirt}}
- {apiVersion: v1, kind: Namespace, metadata: {name: shop}}
- {apiVersion: v1, kind: Namespace, metadata: {name: win}}
- apiVersion: kubevirt.io/v1
  kind: KubeVirt
  metadata: {namespace: kubevirt, name: kubevirt, uid: kubevirt}
  status: {phase: Deployed, observedKubeVirtVersion: v1.9.0}

# VM shop/db on n1
- apiVersion: kubevirt.io/v1
  kind: VirtualMachine
  metadata: {namespace: shop, name: db, uid: vm-db}
  spec:
    runStrategy: Always
    template:
      spec: &db
        architecture: amd64
        evictionStrategy: LiveMigrate
        domain:
          cpu: {model: host-model, cores: 4}
          machine: {type: q35}
          resources: {requests: {memory: 16Gi}}
  status: {created: true, ready: true, printableStatus: Running}
- apiVersion: kubevirt.io/v1
  kind: VirtualMachineInstance
  metadata:
    namespace: shop
    name: db
    uid: vmi-db
    ownerReferences: [{apiVersion: kubevirt.io/v1, kind: VirtualMachine, name: db, uid: vm-db, controller: true}]
  spec: *db
  status:
    phase: Running
    nodeName: n1
    conditions: &migratable [{type: Ready, status: "True"}, {type: LiveMigratable, status: "True"}]
- apiVersion: v1
  kind: Pod
  metadata:
    namespace: shop
    name: virt-launcher-db-x7k2p
    uid: launcher-db
    labels: {kubevirt.io: virt-launcher, kubevirt.io/created-by: vmi-db}
    ownerReferences: [{apiVersion: kubevirt.io/v1, kind: VirtualMachineInstance, name: db, uid: vmi-db, controller: true}]
  spec:
    nodeName: n1
    nodeSelector: &launcher-selector
      kubernetes.io/arch: amd64
      kubevirt.io/schedulable: "true"
      machine-type.node.kubevirt.io/q35: "true"
    containers: [{name: compute, resources: {requests: {cpu: 400m, memory: 16704Mi, devices.kubevirt.io/kvm: "1"}}}]
  status: &running
    phase: Running
    conditions: [{type: Ready, status: "True", lastTransitionTime: "2026-03-01T12:00:00Z"}]

# VM shop/cache on n1
- apiVersion: kubevirt.io/v1
  kind: VirtualMachine
  metadata: {namespace: shop, name: cache, uid: vm-cache}
  spec:
    runStrategy: Always
    template:
      spec: &cache
        architecture: amd64
        evictionStrategy: LiveMigrate
        domain:
          cpu: {model: host-model, cores: 4}
          machine: {type: q35}
          resources: {requests: {memory: 4Gi}}
  status: {created: true, ready: true, printableStatus: Running}
- apiVersion: kubevirt.io/v1
  kind: VirtualMachineInstance
  metadata:
    namespace: shop
    name: cache
    uid: vmi-cache
    ownerReferences: [{apiVersion: kubevirt.io/v1, kind: VirtualMachine, name: cache, uid: vm-cache, controller: true}]
  spec: *cache
  status:
    phase: Running
    nodeName: n1
    conditions: *migratable
- apiVersion: v1
  kind: Pod
  metadata:
    namespace: shop
    name: virt-launcher-cache-m4w9c
    uid: launcher-cache
    labels: {kubevirt.io: virt-launcher, kubevirt.io/created-by: vmi-cache}
    ownerReferences: [{apiVersion: kubevirt.io/v1, kind: VirtualMachineInstance, name: cache, uid: vmi-cache, controller: true}]
  spec:
    nodeName: n1
    nodeSelector: *launcher-selector
    containers: [{name: compute, resources: {requests: {cpu: 400m, memory: 4416Mi, devices.kubevirt.io/kvm: "1"}}}]
  status: *running

# VM win/dc01 on n1, which runs Windows
- apiVersion: kubevirt.io/v1
  kind: VirtualMachine
  metadata: {namespace: win, name: dc01, uid: vm-dc01}
  spec:
    runStrategy: Always
    template:
      spec: &dc01
        architecture: amd64
        evictionStrategy: LiveMigrate
        domain:
          cpu: {model: host-model, cores: 4}
          machine: {type: q35}
          resources: {requests: {memory: 8Gi}}
          features: {hyperv: {reenlightenment: {}, vpindex: {}}}
  status: {created: true, ready: true, printableStatus: Running}
- apiVersion: kubevirt.io/v1
  kind: VirtualMachineInstance
  metadata:
    namespace: win
    name: dc01
    uid: vmi-dc01
    ownerReferences: [{apiVersion: kubevirt.io/v1, kind: VirtualMachine, name: dc01, uid: vm-dc01, controller: true}]
  spec: *dc01
  status:
    phase: Running
    nodeName: n1
    conditions: *migratable
    topologyHints: {tscFrequency: 2419200000}
- apiVersion: v1
  kind: Pod
  metadata:
    namespace: win
    name: virt-launcher-dc01-q8d5z
    uid: launcher-dc01
    labels: {kubevirt.io: virt-launcher, kubevirt.io/created-by: vmi-dc01}
    ownerReferences: [{apiVersion: kubevirt.io/v1, kind: VirtualMachineInstance, name: dc01, uid: vmi-dc01, controller: true}]
  spec:
    nodeName: n1
    nodeSelector:
      <<: *launcher-selector
      scheduling.node.kubevirt.io/tsc-frequency-2419200000: "true"
    containers: [{name: compute, resources: {requests: {cpu: 400m, memory: 8512Mi, devices.kubevirt.io/kvm: "1"}}}]
  status: *running

# VM shop/build on n2
- apiVersion: kubevirt.io/v1
  kind: VirtualMachine
  metadata: {namespace: shop, name: build, uid: vm-build}
  spec:
    runStrategy: Always
    template:
      spec: &build
        architecture: amd64
        evictionStrategy: LiveMigrate
        domain:
          cpu: {model: host-model, cores: 4}
          machine: {type: q35}
          resources: {requests: {memory: 8Gi}}
  status: {created: true, ready: true, printableStatus: Running}
- apiVersion: kubevirt.io/v1
  kind: VirtualMachineInstance
  metadata:
    namespace: shop
    name: build
    uid: vmi-build
    ownerReferences: [{apiVersion: kubevirt.io/v1, kind: VirtualMachine, name: build, uid: vm-build, controller: true}]
  spec: *build
  status:
    phase: Running
    nodeName: n2
    conditions: *migratable
- apiVersion: v1
  kind: Pod
  metadata:
    namespace: shop
    name: virt-launcher-build-h2v6t
    uid: launcher-build
    labels: {kubevirt.io: virt-launcher, kubevirt.io/created-by: vmi-build}
    ownerReferences: [{apiVersion: kubevirt.io/v1, kind: VirtualMachineInstance, name: build, uid: vmi-build, controller: true}]
  spec:
    nodeName: n2
    nodeSelector: *launcher-selector
    containers: [{name: compute, resources: {requests: {cpu: 400m, memory: 8512Mi, devices.kubevirt.io/kvm: "1"}}}]
  status: *running

# Deployment shop/web: three replicas, and a budget that lets one go at a time
- apiVersion: apps/v1
  kind: Deployment
  metadata: {namespace: shop, name: web, uid: web}
  spec: &web
    replicas: 3
    selector: {matchLabels: {app: web}}
    template:
      metadata: {labels: {app: web}}
      spec: &web-pod
        containers: [{name: web, resources: {requests: {cpu: 250m, memory: 512Mi}}}]
  status: {replicas: 3, readyReplicas: 3}
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata:
    namespace: shop
    name: web-6c9f7d
    uid: web-6c9f7d
    ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, uid: web, controller: true}]
  spec: *web
  status: {replicas: 3, readyReplicas: 3}
- apiVersion: policy/v1
  kind: PodDisruptionBudget
  metadata: {namespace: shop, name: web, uid: budget-web}
  spec: {minAvailable: 2, selector: {matchLabels: {app: web}}}
  status: {expectedPods: 3, currentHealthy: 3, desiredHealthy: 2, disruptionsAllowed: 1}
- apiVersion: v1
  kind: Pod
  metadata:
    namespace: shop
    name: web-6c9f7d-b5n8r
    uid: web-6c9f7d-b5n8r
    labels: {app: web}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-6c9f7d, uid: web-6c9f7d, controller: true}]
  spec: {nodeName: n1, <<: *web-pod}
  status: *running
- apiVersion: v1
  kind: Pod
  metadata:
    namespace: shop
    name: web-6c9f7d-k3t7w
    uid: web-6c9f7d-k3t7w
    labels: {app: web}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-6c9f7d, uid: web-6c9f7d, controller: true}]
  spec: {nodeName: n1, <<: *web-pod}
  status: *running
- apiVersion: v1
  kind: Pod
  metadata:
    namespace: shop
    name: web-6c9f7d-z9c4f
    uid: web-6c9f7d-z9c4f
    labels: {app: web}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-6c9f7d, uid: web-6c9f7d, controller: true}]
  spec: {nodeName: n2, <<: *web-pod}
  status: *running

# Deployment shop/billing: a single replica, and a budget that can never let it go
- apiVersion: apps/v1
  kind: Deployment
  metadata: {namespace: shop, name: billing, uid: billing}
  spec: &billing
    replicas: 1
    selector: {matchLabels: {app: billing}}
    template:
      metadata: {labels: {app: billing}}
      spec: &billing-pod
        containers: [{name: billing, resources: {requests: {cpu: 250m, memory: 512Mi}}}]
  status: {replicas: 1, readyReplicas: 1}
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata:
    namespace: shop
    name: billing-58d4b9
    uid: billing-58d4b9
    ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: billing, uid: billing, controller: true}]
  spec: *billing
  status: {replicas: 1, readyReplicas: 1}
- apiVersion: policy/v1
  kind: PodDisruptionBudget
  metadata: {namespace: shop, name: billing, uid: budget-billing}
  spec: {minAvailable: 1, selector: {matchLabels: {app: billing}}}
  status: {expectedPods: 1, currentHealthy: 1, desiredHealthy: 1, disruptionsAllowed: 0}
- apiVersion: v1
  kind: Pod
  metadata:
    namespace: shop
    name: billing-58d4b9-p6j2x
    uid: billing-58d4b9-p6j2x
    labels: {app: billing}
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: billing-58d4b9, uid: billing-58d4b9, controller: true}]
  spec: {nodeName: n1, <<: *billing-pod}
  status: *running

# DaemonSet kubevirt/virt-handler
- apiVersion: apps/v1
  kind: DaemonSet
  metadata: {namespace: kubevirt, name: virt-handler, uid: virt-handler}
  spec:
    selector: {matchLabels: {kubevirt.io: virt-handler}}
    template:
      metadata: {labels: {kubevirt.io: virt-handler}}
      spec: &handler-pod
        containers: [{name: virt-handler, resources: {requests: {cpu: 10m, memory: 325Mi}}}]
- apiVersion: v1
  kind: Pod
  metadata:
    namespace: kubevirt
    name: virt-handler-4fj7d
    uid: virt-handler-4fj7d
    labels: {kubevirt.io: virt-handler}
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: virt-handler, uid: virt-handler, controller: true}]
  spec: {nodeName: n1, <<: *handler-pod}
  status: *running
- apiVersion: v1
  kind: Pod
  metadata:
    namespace: kubevirt
    name: virt-handler-8sl2m
    uid: virt-handler-8sl2m
    labels: {kubevirt.io: virt-handler}
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: virt-handler, uid: virt-handler, controller: true}]
  spec: {nodeName: n2, <<: *handler-pod}
  status: *running
- apiVersion: v1
  kind: Pod
  metadata:
    namespace: kubevirt
    name: virt-handler-w5r9b
    uid: virt-handler-w5r9b
    labels: {kubevirt.io: virt-handler}
    ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: virt-handler, uid: virt-handler, controller: true}]
  spec: {nodeName: n3, <<: *handler-pod}
  status: *running

# An empty typed list says that the cluster has none of a kind, not that it was left out.
- {apiVersion: v1, kind: ConfigMapList, items: []}
- {apiVersion: v1, kind: PersistentVolumeList, items: []}
- {apiVersion: v1, kind: PersistentVolumeClaimList, items: []}
- {apiVersion: v1, kind: LimitRangeList, items: []}
- {apiVersion: v1, kind: ResourceQuotaList, items: []}
- {apiVersion: v1, kind: ServiceList, items: []}
- {apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfigurationList, items: []}
- {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfigurationList, items: []}
- {apiVersion: apiregistration.k8s.io/v1, kind: APIServiceList, items: []}
- {apiVersion: apps/v1, kind: StatefulSetList, items: []}
- {apiVersion: coordination.k8s.io/v1, kind: LeaseList, items: []}
- {apiVersion: kubevirt.io/v1, kind: VirtualMachineInstanceMigrationList, items: []}
- {apiVersion: storage.k8s.io/v1, kind: VolumeAttachmentList, items: []}
