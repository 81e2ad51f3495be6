# Swaps Holdfast into the openstack-cinder-csi chart (checked with 2.37.1).
# Apply rbac.yaml too. For a trial that holds nothing, add observe.yaml.
csi:
  attacher:
    image:
      repository: registry.example.com/holdfast
      tag: devel
    # The chart wants a string that holds a list. Helm warns about that, and does the right thing.
    # With --settle-exempt=drained, drains do not wait for the settle window.
    # Port 8080 is the driver's, if its metrics are on.
    extraArgs: |
      - --detach-gate=enforce
      - --settle-exempt=drained
      - --http-endpoint=:3303
    # To use one of these, add it to the list above. docs/rules.md says more of each.
    # Pods leave a stopped machine unaided. Risk: a wrong shutdown taint evicts them. Needs deploy/opt-in.
    # - --fail-over-stopped-nodes
    # Pods with a dead mount are evicted. Risk: restarts that nobody asked for, and a brief taint. Needs deploy/opt-in.
    # - --restart-pods
    # A deleted Node's volumes stay attached while the backend cannot be queried. Risk: an operator may have to allow each detach.
    # - --unconfirmed-detach=hold
  plugin:
    controllerPlugin:
      # Only the driver's user can open its socket. That is root unless you have
      # changed it, in which case remove this. Holdfast's image is not root by itself.
      podSecurityContext:
        runAsUser: 0
      # Only Holdfast removes this taint, so it must not keep Holdfast from running.
      # Helm replaces lists: add any tolerations that you have set.
      tolerations:
        - {key: holdfast.csi/dead-mount, operator: Exists, effect: NoSchedule}
