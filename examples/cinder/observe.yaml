# A trial: Holdfast reports what it would hold, and holds nothing. Pass this after values.yaml.
csi:
  attacher:
    # This replaces the string in values.yaml, so repeat what you have added there.
    extraArgs: |
      - --detach-gate=observe
      - --settle-exempt=drained
      - --http-endpoint=:3303
