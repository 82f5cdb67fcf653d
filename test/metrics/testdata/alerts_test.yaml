# For promtool test rules. The clock starts at 0, and each series has a sample every five minutes.
rule_files: [../../../deploy/metrics/alerts.yaml]
evaluation_interval: 5m
tests:
  - name: a healthy cluster raises nothing
    interval: 5m
    input_series:
      - {series: 'vmdrain_node_drainable{node="n1"}', values: 1+0x160}
      - {series: 'vmdrain_node_failover_holds{node="n1"}', values: 1+0x160}
      - {series: vmdrain_vms_off, values: 0+0x160}
      - {series: vmdrain_pdbs_open, values: 0+0x160}
      - {series: 'node_textfile_mtime_seconds{file="/metrics/vmdrain-check.prom"}', values: 0+300x160}
      - {series: 'node_textfile_mtime_seconds{file="/metrics/backup.prom"}', values: 0+0x160}
    promql_expr_test:
      - {expr: "count_over_time(ALERTS[13h])", eval_time: 13h, exp_samples: []}

  - name: a node stays blocked while its reason changes, and the margin is another matter
    interval: 5m
    input_series:
      - {series: 'vmdrain_node_blockers{node="n1", reason="NoTargetNode"}', values: 2+0x35 stale}
      - {series: 'vmdrain_node_blockers{node="n1", reason="Quota"}', values: _x36 1+0x40}
      - {series: 'vmdrain_node_blockers{node="n2", reason="Failover"}', values: 1+0x80}
      - {series: 'vmdrain_node_blockers{node="n3", reason="Failover"}', values: 1+0x80}
      - {series: 'vmdrain_node_failover_holds{node="n1"}', values: 1+0x80}
      - {series: 'vmdrain_node_failover_holds{node="n2"}', values: 0+0x80}
      - {series: 'vmdrain_node_failover_holds{node="n3"}', values: 0+0x80}
    alert_rule_test:
      - {alertname: VMDrainNodeBlocked, eval_time: 5h55m, exp_alerts: []}
      - alertname: VMDrainNodeBlocked
        eval_time: 6h
        exp_alerts:
          - exp_labels: {node: n1, severity: warning}
            exp_annotations:
              summary: Node n1 cannot be drained.
              description: For the blockers and their remedies, run kubectl vmdrain check n1.
      - {alertname: VMDrainFailoverMarginLost, eval_time: 5h55m, exp_alerts: []}
      - alertname: VMDrainFailoverMarginLost
        eval_time: 6h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The failover margin would not hold in the maintenance of 2 of the nodes.
              description: For the worst failure and its VMs, run kubectl vmdrain check with your --failover.

  - name: each node that stays out raises one alert, whether or not the cluster tells since when
    interval: 5m
    input_series:
      - {series: 'vmdrain_node_out{node="n1", state="drained"}', values: 1+0x160}
      - {series: 'vmdrain_node_out_since_timestamp_seconds{node="n1"}', values: 0+0x160}
      - {series: 'vmdrain_node_out{node="n2", state="cordoned"}', values: 1+0x35 stale}
      - {series: 'vmdrain_node_out{node="n2", state="down"}', values: _x36 1+0x124}
    alert_rule_test:
      - {alertname: VMDrainNodeOutTooLong, eval_time: 11h55m, exp_alerts: []}
      - alertname: VMDrainNodeOutTooLong
        eval_time: 12h5m
        exp_alerts:
          - exp_labels: {node: n1, severity: warning}
            exp_annotations:
              summary: Node n1 was taken out more than 12 hours ago, and has not been put back.
              description: For who took it out and why, run kubectl vmdrain status n1.
      - {alertname: VMDrainNodeSeenOutTooLong, eval_time: 11h55m, exp_alerts: []}
      - alertname: VMDrainNodeSeenOutTooLong
        eval_time: 12h5m
        exp_alerts:
          - exp_labels: {node: n2, severity: warning}
            exp_annotations:
              summary: Node n2 has been seen out of service for 12 hours.
              description: For its state, run kubectl vmdrain status n2.

  - name: VMs stay off, and a PDB open
    interval: 5m
    input_series:
      - {series: vmdrain_vms_off, values: 2+0x50}
      - {series: vmdrain_pdbs_open, values: 1+0x50}
    alert_rule_test:
      - {alertname: VMDrainVMsOff, eval_time: 3h55m, exp_alerts: []}
      - alertname: VMDrainVMsOff
        eval_time: 4h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A maintenance has kept VMs off for 4 hours.
              description: For the VMs and the nodes to restore, run kubectl vmdrain status.
      - {alertname: VMDrainPDBsOpen, eval_time: 25m, exp_alerts: []}
      - alertname: VMDrainPDBsOpen
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: A drain has left PodDisruptionBudgets open for 30 minutes.
              description: For the PDBs and the nodes to restore, run kubectl vmdrain status.

  - name: only the check has stopped
    interval: 5m
    input_series:
      - {series: 'node_textfile_mtime_seconds{file="/metrics/vmdrain-check.prom"}', values: 0+0x10}
      - {series: 'node_textfile_mtime_seconds{file="/metrics/vmdrain-status.prom"}', values: 0+300x10}
    alert_rule_test:
      - {alertname: VMDrainMetricsStale, eval_time: 25m, exp_alerts: []}
      - alertname: VMDrainMetricsStale
        eval_time: 35m
        exp_alerts:
          - exp_labels: {file: /metrics/vmdrain-check.prom, severity: warning}
            exp_annotations:
              summary: /metrics/vmdrain-check.prom has not been renewed for 30 minutes.
              description: For the cause, run journalctl -u vmdrain-metrics on the machine that writes it.

  - name: the status has never been written
    interval: 5m
    input_series:
      - {series: 'vmdrain_node_drainable{node="n1"}', values: 1+0x10}
    alert_rule_test: &absent
      - {alertname: VMDrainMetricsAbsent, eval_time: 25m, exp_alerts: []}
      - alertname: VMDrainMetricsAbsent
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Prometheus lacks the metrics of kubectl vmdrain check or status.
              description: Make sure that vmdrain-metrics.timer runs, and that the node exporter reads its folder.

  - name: the check has never been written
    interval: 5m
    input_series:
      - {series: vmdrain_vms_off, values: 0+0x10}
    alert_rule_test: *absent
