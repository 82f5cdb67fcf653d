# The template of the krew manifest. `make dist` fills it in as dist/vmdrain.yaml,
# repeating the entry under "platforms" for each archive.
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: vmdrain
spec:
  version: "@VERSION@"
  homepage: https://github.com/vmdrain/kubectl-vmdrain
  shortDescription: Drain nodes that run KubeVirt virtual machines
  description: |
    Drains a node that runs KubeVirt virtual machines. It forecasts where each VM
    will land and refuses a drain that cannot work, with the cause and a remedy.
    Then it live-migrates the VMs, evicts the other pods, and checks that the node
    is safe to reboot. Nothing is installed in the cluster.
  caveats: |
    For shell completion, add a link in a folder on your PATH:
      ln -s "$(command -v kubectl-vmdrain)" kubectl_complete-vmdrain
  platforms:
    - selector:
        matchLabels:
          os: "@OS@"
          arch: "@ARCH@"
      uri: https://github.com/vmdrain/kubectl-vmdrain/releases/download/@VERSION@/@ARCHIVE@
      sha256: "@SHA256@"
      bin: kubectl-vmdrain@EXE@
