# Prometheus rules. They take the scrape job to be named `weft`.
groups:
  - name: weft
    rules:
      - alert: WeftIsDown
        expr: up{job="weft"} == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "Weft does not answer. Read its log." }
      - alert: WeftFailsRequests
        expr: sum by (instance) (rate(weft_requests_total{status="5xx"}[5m])) / sum by (instance) (rate(weft_requests_total[5m])) > 0.05
        for: 10m
        labels: { severity: critical }
        annotations: { summary: "Over 5% of requests fail. See that the disk is not full, and read the log." }
      - alert: WeftHasABrokenInvariant
        expr: increase(weft_broken_invariants_total[1h]) > 0
        labels: { severity: critical }
        annotations: { summary: "Weft has contained a bug or damage. Read the log, and run weft check." }
      - alert: WeftIsBehind
        expr: sum by (instance) (weft_mailbox_turns) > 1000
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Work is queueing up. The disk or the CPU is the limit." }
      - alert: WeftReachesNoServer
        expr: count by (instance) (weft_link_lag_seconds > 600) > 3 and min by (instance) (weft_link_lag_seconds) > 600
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "No other server takes what Weft sends. Check its DNS and its network." }
      - alert: WeftRefusesConnections
        expr: rate(weft_refused_connections_total[5m]) > 1
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Connections are closed for a limit. Check trusted_proxies and [limits]." }
