# Prometheus alert rules. They expect the nodes to be scraped as the job "meshbroker".
# Test them with: promtool test rules deploy/alerts.test.yml

groups:
  - name: meshbroker
    rules:
      - alert: MeshbrokerNodeDown
        expr: up{job="meshbroker"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"

      - alert: MeshbrokerPublishersBlocked
        expr: meshbroker_alarm == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} blocks publishers: {{ $labels.kind }} alarm"

      - alert: MeshbrokerDiskFilling
        expr: predict_linear(meshbroker_disk_free_bytes[30m], 4 * 3600) < 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "At this rate the disk of {{ $labels.instance }} is full within 4 hours"

      # Not by state, as a link that goes from silent to down would start the wait again.
      - alert: MeshbrokerLinkDown
        expr: meshbroker_link_up == 0 unless ignoring (state) meshbroker_link_state{state=~"paused|stopped"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot borrow from {{ $labels.link }}"

      - alert: MeshbrokerLinkLeftPaused
        expr: meshbroker_link_state{state="paused"} == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "The link from {{ $labels.instance }} to {{ $labels.link }} has been paused for an hour"

      - alert: MeshbrokerLinkFlapping
        expr: increase(meshbroker_link_reconnects_total[15m]) > 5
        labels: { severity: warning }
        annotations:
          summary: "The link from {{ $labels.instance }} to {{ $labels.link }} keeps reconnecting"

      - alert: MeshbrokerLinkSlow
        expr: meshbroker_link_round_trip_seconds > 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A round trip from {{ $labels.instance }} to {{ $labels.link }} takes over a second"

      - alert: MeshbrokerRouteStopped
        expr: meshbroker_route_up == 0 or meshbroker_route_blocked == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Route {{ $labels.route }} at {{ $labels.instance }} moves nothing"

      - alert: MeshbrokerBufferFull
        expr: meshbroker_buffer_full == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses publishes that {{ $labels.borrower }} should get a copy of"

      - alert: MeshbrokerCertificateExpiring
        expr: meshbroker_certificate_expiring == 1
        labels: { severity: warning }
        annotations:
          summary: "A certificate in {{ $labels.setting }} at {{ $labels.instance }} expires soon"

      - alert: MeshbrokerCertificateInvalid
        expr: meshbroker_certificate_valid == 0
        labels: { severity: critical }
        annotations:
          summary: "A certificate in {{ $labels.setting }} at {{ $labels.instance }} is outside its dates"

      - alert: MeshbrokerDeadLettersWaiting
        expr: meshbroker_queue_dead_letters_waiting > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "No queue takes the dead letters of {{ $labels.queue }} at {{ $labels.instance }}"

      # Not "no consumers": a queue that another region empties has none.
      - alert: MeshbrokerQueueStuck
        expr: >
          min_over_time(meshbroker_queue_messages_ready[10m]) > 0
          and increase(meshbroker_queue_acked_total[10m]) == 0
          and increase(meshbroker_queue_delivered_total[10m]) == 0
          unless meshbroker_queue_messages_ready <= meshbroker_queue_messages_backing_off
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Nobody takes the messages in {{ $labels.queue }} at {{ $labels.instance }}"
