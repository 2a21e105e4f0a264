# Prometheus rules for a job named rouse that scrapes every node. docs/guides/operations.md says what to do about each.
groups:
  - name: rouse
    rules:
      - alert: RouseNodeDown
        expr: up{job="rouse"} == 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} does not answer"}
      - alert: RousePartition
        expr: rouse_gossip_nodes{state="unreachable"} > 0
        for: 5m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} cannot reach {{ $value }} nodes"}
      - alert: RouseRequestsRefused
        expr: sum by (code) (rate(rouse_proxy_errors_total{code=~"no_capacity|host_unreachable|host_lost|wake_failed|node_overloaded"}[5m])) > 0.1
        for: 5m
        labels: {severity: page}
        annotations: {summary: "Visitors are getting {{ $labels.code }}"}
      - alert: RouseLoadShed
        # The second term catches a series that has only just appeared.
        expr: increase(rouse_shed_total{what!="idle_machine"}[10m]) > 0 or (rouse_shed_total{what!="idle_machine"} unless rouse_shed_total offset 10m)
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.instance }} sheds {{ $labels.what }} of app '{{ $labels.app }}': its log names the client"}
      - alert: RouseMachinesEvicted
        expr: increase(rouse_shed_total{what="idle_machine"}[1h]) > 10
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.instance }} keeps stopping {{ $labels.app }} early, for lack of room"}
      - alert: RouseAppFailing
        expr: sum by (app) (rate(rouse_proxy_requests_total{status="5xx"}[5m])) / sum by (app) (rate(rouse_proxy_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "Over 5% of the requests to {{ $labels.app }} fail"}
      - alert: RouseSlowWakes
        expr: histogram_quantile(0.9, sum by (instance, le) (rate(rouse_gate_wake_seconds_bucket[15m]))) > 5
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "A tenth of the wakes on {{ $labels.instance }} take over 5 s"}
      - alert: RouseOperationsStalled
        expr: sum by (instance) (increase(rouse_host_operations_total{result="stalled"}[5m])) > 0
        for: 10m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} cannot finish operations on machines"}
      - alert: RouseDiskLow
        expr: rouse_node_disk_free_ratio < 0.05
        for: 5m
        labels: {severity: page}
        annotations: {summary: "The disk of {{ $labels.instance }} is nearly full"}
      - alert: RouseVolumeFilling
        # The second term catches a volume that is over half full, and at its present rate has less than a day left.
        expr: >-
          rouse_volume_used_bytes / rouse_volume_size_bytes >= 0.9
          or (rouse_volume_used_bytes / rouse_volume_size_bytes > 0.5 and predict_linear(rouse_volume_used_bytes[6h], 86400) > rouse_volume_size_bytes)
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "Volume {{ $labels.volume }} of {{ $labels.app }} is {{ $value | humanizePercentage }} full"}
      - alert: RouseSnapshotsFailing
        expr: rouse_volume_snapshot_overdue > 0
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "The scheduled snapshots of volume {{ $labels.volume }} of {{ $labels.app }} are failing or late"}
      - alert: RouseMirrorBehind
        expr: rouse_volume_copies_in_sync < 2
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "Volume {{ $labels.volume }} of {{ $labels.app }} has only one good copy"}
      - alert: RouseVolumeCopyStuck
        expr: rouse_volume_copy_problem > 0
        for: 7m
        labels: {severity: page}
        annotations: {summary: "A copy of mirrored volume {{ $labels.volume }} of {{ $labels.app }} is damaged, or cannot do its part"}
      - alert: RouseMoveLeftOpen
        expr: rouse_volume_move_open > 0
        for: 7m
        labels: {severity: page}
        annotations: {summary: "Volume {{ $labels.volume }} of {{ $labels.app }} is not used until the destination of its move answers"}
      - alert: RouseDescriptorsLow
        expr: process_open_fds{job="rouse"} / process_max_fds > 0.7
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.instance }} is running out of descriptors"}
      - alert: RouseCertificateExpiring
        expr: min by (hostname) (rouse_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 1h
        labels: {severity: ticket}
        annotations: {summary: "The certificate of {{ $labels.hostname }} ends within a week"}
      - alert: RouseNotAnnounced
        expr: rouse_bgp_session_up == 0 or rouse_bgp_announced_prefixes == 0
        for: 5m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} gets no visitors by anycast"}
      - alert: RouseBadRecords
        expr: rouse_gossip_bad_records > 0
        for: 30m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.instance }} cannot read {{ $value }} records"}
      - alert: RouseClockAhead
        expr: increase(rouse_gossip_refused_clocks_total[10m]) > 0
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} refuses records that are dated too far ahead"}
      - alert: RousePanics
        expr: increase(rouse_proxy_panics_total[1h]) > 0
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.instance }} dropped a connection because of a bug"}
