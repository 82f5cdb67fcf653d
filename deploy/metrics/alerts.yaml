# Example alerts on the files that vmdrain-metrics writes. List this file under rule_files in Prometheus'
# configuration, or copy its groups into the spec of a PrometheusRule. Set the times to outlast your usual maintenance.
groups:
  - name: vmdrain
    rules:
      # A node is often blocked for as long as another is out. A lost margin has its own alert.
      - alert: VMDrainNodeBlocked
        expr: sum without (reason) (vmdrain_node_blockers{reason!="Failover"}) > 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} cannot be drained.
          description: For the blockers and their remedies, run kubectl vmdrain check {{ $labels.node }}.

      # A full cluster lacks the margin for most of its nodes at once, so they share one alert.
      - alert: VMDrainFailoverMarginLost
        expr: count without (node) (vmdrain_node_failover_holds == 0)
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: The failover margin would not hold in the maintenance of {{ $value }} of the nodes.
          description: For the worst failure and its VMs, run kubectl vmdrain check with your --failover.

      - alert: VMDrainNodeOutTooLong
        expr: time() - vmdrain_node_out_since_timestamp_seconds > 12 * 3600
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} was taken out more than 12 hours ago, and has not been put back.
          description: For who took it out and why, run kubectl vmdrain status {{ $labels.node }}.

      # The cluster does not always tell when another tool took a node out, so this one keeps the time itself.
      - alert: VMDrainNodeSeenOutTooLong
        expr: max without (state) (vmdrain_node_out) unless vmdrain_node_out_since_timestamp_seconds
        for: 12h
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} has been seen out of service for 12 hours.
          description: For its state, run kubectl vmdrain status {{ $labels.node }}.

      - alert: VMDrainVMsOff
        expr: vmdrain_vms_off > 0
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: A maintenance has kept VMs off for 4 hours.
          description: For the VMs and the nodes to restore, run kubectl vmdrain status.

      # A PDB is opened for one eviction, so one that stays open was probably left by a run that was killed.
      - alert: VMDrainPDBsOpen
        expr: vmdrain_pdbs_open > 0
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: A drain has left PodDisruptionBudgets open for 30 minutes.
          description: For the PDBs and the nodes to restore, run kubectl vmdrain status.

      # The exporter serves a file's last values for ever, however old they are.
      - alert: VMDrainMetricsStale
        expr: time() - node_textfile_mtime_seconds{file=~"(.*/)?vmdrain-(check|status)[.]prom"} > 30 * 60
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.file }} has not been renewed for 30 minutes."
          description: For the cause, run journalctl -u vmdrain-metrics on the machine that writes it.

      # Every check prints the first, and every status the second.
      - alert: VMDrainMetricsAbsent
        expr: absent(vmdrain_node_drainable) or absent(vmdrain_vms_off)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Prometheus lacks the metrics of kubectl vmdrain check or status.
          description: Make sure that vmdrain-metrics.timer runs, and that the node exporter reads its folder.
